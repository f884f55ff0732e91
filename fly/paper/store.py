"""The paper wallet's balances and allowances. They are rows of its ledger, so they commit with their trade."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field

from fly.amounts import ETH
from fly.core.errors import FlyError
from fly.rules.intent import Intent
from fly.settings.paper import PAPER_WALLET, get_paper_state_dir
from fly.wallet.database import Database
from fly.wallet.locks import try_lock
from fly.wallet.records import TransactionRecord

_STATE_KEY = "paper:wallet"
_RESET_LOCK_SECONDS = 10


@dataclass
class PaperState:
    """Amounts are base units, by asset address."""

    starting_balances: dict[str, int]
    balances: dict[str, int]
    # The amount and Permit2's expiry, by `token:spender`. Only a launch's token has any.
    allowances: dict[str, list[int]] = field(default_factory=dict)

    def get_balance(self, asset: str) -> int:
        return self.balances.get(asset, 0)

    def get_allowance(self, token: str, spender: str) -> tuple[int, int]:
        amount, expiry = self.allowances.get(f"{token}:{spender}", (0, 0))
        return amount, expiry

    def set_allowance(self, token: str, spender: str, amount: int, expiry: int) -> None:
        self.allowances[f"{token}:{spender}"] = [amount, expiry]
        if amount <= 0:
            del self.allowances[f"{token}:{spender}"]

    def apply_transaction(self, record: TransactionRecord, intent: Intent) -> None:
        """`intent` is that of the transaction's own step."""
        self._add_amount(ETH.address, -record.gas)
        if record.status == "ok":
            self._add_amount(record.asset_in, -record.amount_in)
            self._add_amount(record.asset_out, record.amount_out if intent.recipient == PAPER_WALLET else 0)

    def _add_amount(self, asset: str, change: int) -> None:
        self.balances[asset] = self.get_balance(asset) + change
        if self.balances[asset] < 0:
            raise FlyError("insufficient_balance", "The paper wallet no longer holds this plan's input and gas.")
        if not self.balances[asset]:
            del self.balances[asset]


class PaperStore:
    def __init__(self, database: Database, configured_balances: Mapping[str, int]) -> None:
        """`configured_balances` apply until the first transaction stores them."""
        self.database = database
        self._configured_balances = configured_balances

    def load_state(self) -> PaperState:
        if self.database.exists():
            with self.database.read_transaction() as connection:
                for (stored,) in connection.execute("SELECT value FROM meta WHERE key = ?", (_STATE_KEY,)):
                    return PaperState(**json.loads(stored))
        return PaperState(dict(self._configured_balances), dict(self._configured_balances))

    def describe_changed_setting(self) -> str:
        """Empty unless FLY_PAPER differs from what the wallet started with."""
        if not self._configured_balances or self.load_state().starting_balances == self._configured_balances:
            return ""
        return "FLY_PAPER has changed since the first paper trade. Its new amounts apply after `fly paper reset`."

    def save_state(self, state: PaperState) -> None:
        self._save_value(_STATE_KEY, json.dumps(asdict(state)))

    def save_pair_amount(self, tx_hash: str, amount: int) -> None:
        """For a trade that paid or received another asset than its launch's pair."""
        self._save_value(f"pair_amount:{tx_hash}", str(amount))

    def load_pair_amounts(self) -> dict[str, int]:
        """By transaction hash."""
        with self.database.read_transaction() as connection:
            rows = connection.execute("SELECT key, value FROM meta WHERE key GLOB 'pair_amount:*'")
            return {key.partition(":")[2]: int(value) for key, value in rows}

    def reset_ledger(self) -> None:
        """Empties the file in place, so that running instances continue on it. A damaged one is removed."""
        database = self.database
        if not database.exists():
            return
        try:
            with (
                try_lock(database.get_lock_path("send"), timeout=_RESET_LOCK_SECONDS),
                database.write_transaction() as connection,
            ):
                for (table,) in connection.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall():
                    connection.execute(f"DELETE FROM {table}")
        except FlyError as error:
            if error.code != "ledger_damaged":
                raise
            with suppress(FileNotFoundError):
                os.remove(database.path)

    def _save_value(self, key: str, value: str) -> None:
        with self.database.write_transaction() as connection:
            connection.execute("INSERT OR REPLACE INTO meta VALUES (?, ?)", (key, value))


def open_paper_database(state_dir: str, chain_id: int) -> Database:
    return Database(get_paper_state_dir(state_dir), chain_id, PAPER_WALLET)
