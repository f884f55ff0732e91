"""What this wallet has signed, and what that counts for against the limits."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from fly.evm.hashing import ZERO_ADDRESS
from fly.rules.evaluate import SpendTotals
from fly.rules.intent import OPERATOR_ACTIONS
from fly.rules.plan import EXIT_APPROVAL, EXIT_SALE
from fly.wallet.database import Database, build_placeholders, insert_row, select_rows
from fly.wallet.records import OPERATION_COLUMNS, STATUS_TRANSITIONS, TRANSACTION_COLUMNS, Operation, TransactionRecord

DAY_SECONDS = 86_400
IS_BUDGETED = f"kind NOT IN {OPERATOR_ACTIONS}"
_GAS = "gas"
_LAST_STEP_MINED = (
    "SELECT 1 FROM transactions WHERE operation = id AND step = steps - 1 AND status IN ('ok', 'reverted')"
)


class Ledger:
    def __init__(self, database: Database) -> None:
        self.database = database

    def get_spend_totals(
        self,
        now: float,
        chain_time: int,
        tokens: Iterable[str] = (),
        superseded: Collection[str] = (),
        session: str = ZERO_ADDRESS,
    ) -> SpendTotals:
        """Spend expires only when a day has passed on both clocks, and never while it is unsettled.

        Of the transactions that share a nonce only one can be mined, so they count once, at their maximum.
        `superseded` are those whose nonce the plan being evaluated takes: it is counted instead of them.
        """
        is_recent, cutoffs = "signed_at >= ? OR block_time >= ?", (now - DAY_SECONDS, chain_time - DAY_SECONDS)
        assets: Counter[str] = Counter()
        gas = 0
        with self.database.read_transaction() as database:
            # SQLite gathers the amounts, which is quick, and Python adds them up, which is exact.
            rows = database.execute(
                "SELECT status, asset_in, group_concat(gas), group_concat(fee), group_concat(amount_in) "
                f"FROM transactions WHERE rowid IN (SELECT rowid FROM transactions WHERE {is_recent}) "
                f"AND +status IN ('ok', 'reverted') AND {IS_BUDGETED} GROUP BY 1, 2",
                cutoffs,
            )
            for status, asset, gas_costs, fees, amounts in rows:
                gas += _sum_amounts(gas_costs)
                if status != "reverted":
                    assets[asset] += _sum_amounts(amounts)
                    assets[ZERO_ADDRESS] += _sum_amounts(fees)
            by_nonce: defaultdict[int, Counter[str]] = defaultdict(Counter)
            may_be_mined = f"(status = 'unknown' OR (status = 'lost' AND ({is_recent}))) AND {IS_BUDGETED}"
            for record in self._select_transactions(may_be_mined, *cutoffs):
                if record.hash not in superseded:
                    costs = Counter({ZERO_ADDRESS: record.fee, _GAS: record.gas})
                    by_nonce[record.nonce] |= Counter({record.asset_in: record.amount_in}) + costs
            unsettled = sum(by_nonce.values(), Counter[str]())
            gas += unsettled.pop(_GAS, 0)
            assets.update(unsettled)
            held = {token: self._get_position(token, session, now, superseded) for token in tokens}
        positions = {token: uncapped for token, (uncapped, _) in held.items()}
        return SpendTotals(assets, gas, positions, {token: total for token, (_, total) in held.items()})

    def _get_position(self, token: str, session: str, now: float, superseded: Collection[str]) -> tuple[int, int]:
        """What is left of the buys made while `token` had no cap, and of all buys."""
        bought = "asset_out = ?1 AND opens_position AND +status = 'ok'"
        may_be_mined = "kind != 'adopt' AND (+status IN ('ok', 'unknown') OR (+status = 'lost' AND signed_at >= ?3))"
        uncapped = total = 0
        sold_by_nonce: dict[int, int] = {}
        with self.database.read_transaction() as database:
            for tx_hash, nonce, is_buy, was_uncapped, text in database.execute(
                f"SELECT hash, nonce, {bought}, was_uncapped IS NOT 0, iif({bought}, amount_out, amount_in) FROM "
                f"transactions WHERE session = ?2 AND ({bought} OR asset_in = ?1 AND ({may_be_mined})) ORDER BY +rowid",
                (token, session, now - DAY_SECONDS),
            ):
                amount, counted = int(text), sold_by_nonce.get(nonce, 0)
                if is_buy:
                    uncapped, total = uncapped + amount * was_uncapped, total + amount
                elif tx_hash not in superseded and amount > counted:
                    sold_by_nonce[nonce] = amount
                    uncapped, total = max(0, uncapped - amount + counted), max(0, total - amount + counted)
        return uncapped, total

    def classify_format_1_buys(self, capped_assets: Collection[str]) -> None:
        """Format 1 did not store whether an asset had a cap, so the first policy that may sign decides."""
        with self.database.write_transaction(durable=False) as database:
            query = f"UPDATE transactions SET was_uncapped = asset_out NOT IN ({build_placeholders(capped_assets)})"
            database.execute(f"{query} WHERE was_uncapped IS NULL", tuple(capped_assets))

    def list_bought_tokens(self) -> list[str]:
        """The latest first."""
        with self.database.read_transaction() as database:
            query = "SELECT asset_out FROM transactions WHERE opens_position AND status = 'ok' GROUP BY 1 ORDER BY "
            return [token for (token,) in database.execute(query + "max(rowid) DESC")]

    def record_operation(self, operation: Operation, record: TransactionRecord | None) -> None:
        """Adds a transaction and, with its first one, the operation."""
        with self.database.write_transaction() as database:
            if record is None or record.step == 0:
                insert_row(database, "operations", operation.to_row())
            if record:
                insert_row(database, "transactions", record.to_row())

    def update_transaction_status(self, record: TransactionRecord) -> None:
        """Stores a transaction's new status, unless another process has already changed it."""
        sources = [source for source, targets in STATUS_TRANSITIONS.items() if record.status in targets]
        row = record.to_row()
        with self.database.write_transaction(durable=False) as database:
            cursor = database.execute(
                f"UPDATE transactions SET ({','.join(row)}) = ({build_placeholders(row)}) "
                f"WHERE hash = ? AND status IN ({build_placeholders(sources)})",
                (*row.values(), record.hash, *sources),
            )
            # The others with its nonce are replaced while it is mined, and unknown again after a reorganisation.
            if cursor.rowcount and record.status in ("ok", "reverted", "unknown"):
                database.execute(
                    "UPDATE transactions SET status = ? WHERE nonce = ? AND hash != ?",
                    ("unknown" if record.status == "unknown" else "replaced", record.nonce, record.hash),
                )

    def set_node_error(self, tx_hash: str, node_error: str, is_rejected: bool) -> None:
        with self.database.write_transaction(durable=False) as database:
            query = "UPDATE transactions SET node_error = ?, is_rejected = ? WHERE hash = ? AND status = 'unknown'"
            database.execute(query, (node_error, is_rejected, tx_hash))

    def get_transaction(self, tx_hash: str) -> TransactionRecord | None:
        return next(iter(self._select_transactions("hash = ?", tx_hash)), None)

    def list_pending_transactions(self) -> list[TransactionRecord]:
        """The unsettled transactions that a node may hold."""
        return self._select_transactions("status = 'unknown' AND NOT is_rejected")

    def is_superseded(self, record: TransactionRecord) -> bool:
        return self._select_transactions("nonce = ?", record.nonce)[-1].hash != record.hash

    def is_abandoned(self, record: TransactionRecord, now: float) -> bool:
        """Whether Fly will never broadcast this unsettled transaction again."""
        if record.is_rejected:
            return True
        operation = self.get_operation(record.operation)
        return operation is not None and operation.is_expired(now)

    def list_unsettled_transactions(self) -> list[TransactionRecord]:
        return self._select_transactions("status = 'unknown'")

    def list_transactions_to_poll(self, now: float) -> list[TransactionRecord]:
        return self._select_transactions(
            "status = 'unknown' OR (status = 'lost' AND signed_at >= ?)", now - DAY_SECONDS
        )

    def get_last_mined(self) -> TransactionRecord | None:
        """Of this wallet. What an earlier key of its session signed has a negative nonce here."""
        mined = "SELECT hash FROM transactions WHERE +status IN ('ok', 'reverted') AND nonce >= 0"
        return next(iter(self._select_transactions(f"hash = ({mined} ORDER BY nonce DESC LIMIT 1)")), None)

    def get_operation(self, plan_id: str) -> Operation | None:
        return next(iter(self._select_operations("id = ?", plan_id)), None)

    def list_by_op_id(self, op_id: str) -> list[Operation]:
        return self._select_operations("op_id = ? ORDER BY rowid DESC", op_id)

    def list_by_hash(self, tx_hash: str) -> list[Operation]:
        return self._select_operations("id = (SELECT operation FROM transactions WHERE hash = ?)", tx_hash)

    def count_signed_from_nonce(self, nonce: int) -> int:
        with self.database.read_transaction() as database:
            return int(database.execute("SELECT count(*) FROM transactions WHERE nonce >= ?", (nonce,)).fetchone()[0])

    def find_unreported(self, caller: str) -> Operation | None:
        """An operation that was mined, but whose result was not delivered to `caller`."""
        condition = f"NOT reported AND caller = ? AND EXISTS ({_LAST_STEP_MINED}) ORDER BY rowid LIMIT 1"
        return next(iter(self._select_operations(condition, caller)), None)

    def set_reported(self, plan_id: str, reported: bool) -> None:
        with self.database.write_transaction(durable=False) as database:
            database.execute("UPDATE operations SET reported = ? WHERE id = ?", (reported, plan_id))

    def get_last_send_time(self) -> float:
        """The time from which the spacing counts. An exit's transactions neither wait for it nor restart it."""
        with self.database.read_transaction() as database:
            signed = database.execute(
                "SELECT signed_at FROM transactions CROSS JOIN operations ON id = operation WHERE caller NOT IN (?, ?) "
                "ORDER BY transactions.rowid DESC LIMIT 1",
                (EXIT_SALE, EXIT_APPROVAL),
            ).fetchone()
            return max(float(signed[0]) if signed else 0.0, self.get_send_end_time())

    def get_send_end_time(self) -> float:
        with self.database.read_transaction() as database:
            ended = database.execute("SELECT value FROM meta WHERE key = 'send_ended_at'").fetchone()
            return float(ended[0]) if ended else 0.0

    def set_send_end_time(self, now: float) -> None:
        with self.database.write_transaction(durable=False) as database:
            database.execute("INSERT OR REPLACE INTO meta VALUES ('send_ended_at', ?)", (now,))

    def get_serial(self, subject: str) -> int:
        """The highest serial recorded for `subject`, a root's or a token's address. Zero where there is none."""
        with self.database.read_transaction() as database:
            row = database.execute("SELECT value FROM meta WHERE key = ?", (f"serial:{subject}",)).fetchone()
            return int(row[0]) if row else 0

    def record_serial(self, subject: str, serial: int) -> int:
        """Returns the highest serial recorded for `subject`, `serial` included."""
        with self.database.write_transaction() as database:
            key = f"serial:{subject}"
            on_conflict = "ON CONFLICT DO UPDATE SET value = excluded.value WHERE value < excluded.value"
            database.execute(f"INSERT INTO meta VALUES (?, ?) {on_conflict}", (key, serial))
            return int(database.execute("SELECT value FROM meta WHERE key = ?", (key,)).fetchone()[0])

    def _select_transactions(self, condition: str, *parameters: Any) -> list[TransactionRecord]:
        with self.database.read_transaction() as database:
            rows = select_rows(database, "transactions", TRANSACTION_COLUMNS, f"{condition} ORDER BY rowid", parameters)
            return [TransactionRecord.from_row(row) for row in rows]

    def _select_operations(self, condition: str, *parameters: Any) -> list[Operation]:
        with self.database.read_transaction() as database:
            rows = select_rows(database, "operations", OPERATION_COLUMNS, condition, parameters)
            return [Operation.from_row(row, self._select_transactions("operation = ?", row["id"])) for row in rows]


def _sum_amounts(amounts: str) -> int:
    return sum(map(int, amounts.split(",")))
