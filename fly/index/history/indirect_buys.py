"""The buys whose logs do not show who paid. Receipts resolve them, only for the wallets that a result lists."""

from collections.abc import Iterable, Iterator
from sqlite3 import Connection
from typing import NamedTuple

from fly.index.backfill import compute_stream_id
from fly.index.database import pack_log_key, unpack_log_key
from fly.index.history.encoding import pack_integers, unpack_integers
from fly.launchpads.trades import TokenActivity, Trade

_ROW = "history = ? AND wallet_hash = ? AND key = ?"


class Gifts(NamedTuple):
    """The buys for one wallet that third parties paid for."""

    trade_count: int = 0
    tokens: int = 0
    paid: int = 0
    unresolved: tuple[tuple[int, int], ...] = ()  # the block and the log index of each buy without a receipt yet


class IndirectBuys:
    def __init__(self, database: Connection, history_id: int) -> None:
        self._database, self._id = database, history_id

    def apply_changes(self, added: Iterable[TokenActivity], removed: Iterable[TokenActivity]) -> None:
        self._database.executemany(f"DELETE FROM token_indirect_buys WHERE {_ROW}", self._iter_keys(removed))
        self._database.executemany("REPLACE INTO token_indirect_buys VALUES (?, ?, ?, NULL)", self._iter_keys(added))

    def record_payers(self, trades: Iterable[Trade]) -> None:
        """`trades` have their payers."""
        rows = (
            (pack_integers((1, trade.tokens, trade.amount) if trade.is_gift else ()), *self._build_key(trade))
            for trade in trades
        )
        self._database.executemany(f"UPDATE token_indirect_buys SET gift = ? WHERE {_ROW}", rows)

    def read_gifts(self, wallet: str) -> Gifts:
        query = "SELECT key, gift FROM token_indirect_buys WHERE history = ? AND wallet_hash = ?"
        rows = self._database.execute(query, (self._id, compute_stream_id(wallet))).fetchall()
        gifts = [unpack_integers(gift) for _, gift in rows if gift]
        trade_count, tokens, paid = map(sum, zip((0, 0, 0), *gifts, strict=True))
        return Gifts(trade_count, tokens, paid, tuple(unpack_log_key(key) for key, gift in rows if gift is None))

    def _iter_keys(self, activities: Iterable[TokenActivity]) -> Iterator[tuple[int, int, int]]:
        trades = (trade for activity in activities for trade in list_wallet_trades(activity))
        return map(self._build_key, filter(is_indirect_buy, trades))

    def _build_key(self, trade: Trade) -> tuple[int, int, int]:
        return self._id, compute_stream_id(trade.trader), pack_log_key(trade.block, trade.log_index)


def list_wallet_trades(activity: TokenActivity) -> list[Trade]:
    """Without those of an address whose balance did not move, which only routed them."""
    return [trade for trade in activity.trades if trade.trader in activity.balance_changes]


def is_indirect_buy(trade: Trade) -> bool:
    return trade.tokens > 0 and not trade.payer
