"""The ledger's queries that no verdict depends on: those for reports, and notes kept beside the operations."""

from fly.evm.hashing import ZERO_ADDRESS
from fly.wallet.ledger import DAY_SECONDS, IS_BUDGETED, Ledger
from fly.wallet.records import Operation

_GAS = "gas"


def get_expiry_times(ledger: Ledger, now: float, chain_time: int) -> tuple[dict[str, int], int | None]:
    """When the oldest spend that still counts expires: for each asset, and for gas."""
    with ledger.database.read_transaction() as database:
        rows = database.execute(
            "SELECT iif(status = 'reverted' OR amount_in = '0', '', asset_in), "
            "status != 'reverted' AND fee != '0', min(max(signed_at, block_time + ?1)) FROM transactions "
            "WHERE (signed_at >= ?2 OR block_time >= ?3) AND +status IN ('ok', 'reverted', 'lost') "
            f"AND {IS_BUDGETED} GROUP BY 1, 2 ORDER BY 3 DESC",
            (now - chain_time, now - DAY_SECONDS, chain_time - DAY_SECONDS),
        ).fetchall()
    times: dict[str, int] = {}
    for asset, paid_fee, oldest in rows:
        times |= dict.fromkeys((asset, _GAS, ZERO_ADDRESS if paid_fee else ""), int(oldest) + DAY_SECONDS + 1)
    times.pop("", None)
    return times, times.pop(_GAS, None)


def list_recent_operations(ledger: Ledger, limit: int, before: int | None = None) -> tuple[list[Operation], int | None]:
    """The latest first and, where more follow, the `before` that gets them."""
    with ledger.database.read_transaction() as database:
        query = "SELECT rowid, id FROM operations WHERE rowid < ? ORDER BY rowid DESC LIMIT ?"
        rows = database.execute(query, (before or 2**62, limit + 1)).fetchall()
        page = list(filter(None, (ledger.get_operation(plan_id) for _, plan_id in rows[:limit])))
    return page, rows[limit - 1][0] if len(rows) > limit else None


def set_command(ledger: Ledger, plan_id: str, command: str) -> None:
    """Which terminal command made a plan."""
    with ledger.database.write_transaction(durable=False) as database:
        database.execute("INSERT OR REPLACE INTO meta VALUES (?, ?)", (f"command:{plan_id}", command))


def get_command(ledger: Ledger, plan_id: str) -> str | None:
    with ledger.database.read_transaction() as database:
        row = database.execute("SELECT value FROM meta WHERE key = ?", (f"command:{plan_id}",)).fetchone()
        return str(row[0]) if row else None


def claim_once(ledger: Ledger, key: str) -> bool:
    """True only for the first caller with this `key`."""
    with ledger.database.write_transaction(durable=False) as database:
        return database.execute("INSERT OR IGNORE INTO meta VALUES (?, 1)", (f"once:{key}",)).rowcount == 1
