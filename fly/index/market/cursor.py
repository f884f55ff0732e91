"""Moves forwards through one market's closing prices, and decodes only the columns that determine them."""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from fly.index.database import LOG_INDEX_BITS, pack_log_key
from fly.index.market.totals import Market, Totals, read_latest_totals
from fly.index.snapshot import IndexSnapshot
from fly.launchpads.prices import compute_swap_prices

# A scan often ends after a few trades, and a query costs as much as reading four rows.
_ROWS_PER_READ = 48
_QUERY = (
    "SELECT key, is_buy, amount, tokens, charges, price_before, price_after FROM market_trades "
    f"INDEXED BY market_trades_by_market WHERE market = ? AND key >= ? AND key < ? ORDER BY key LIMIT {_ROWS_PER_READ}"
)

type _Row = tuple[int, int, bytes, bytes, bytes, bytes, bytes | None]


class MarketState(NamedTuple):
    """As in `Totals`."""

    raised: int = 0
    sold: int = 0
    pool_price: int = 0

    @property
    def level(self) -> int:
        """Rises with the price, on one venue."""
        return self.pool_price or self.sold


class MarketCursor:
    __slots__ = ("_end_key", "_market", "_next_row", "_rows", "_snapshot", "block", "state")

    def __init__(self, snapshot: IndexSnapshot, market: Market, last_block: int) -> None:
        self._snapshot, self._market = snapshot, market
        self._end_key = min(pack_log_key(last_block + 1), market.last_key + 1)
        self.block, self.state = -1, MarketState()  # at the end of that block
        self._rows: Iterator[_Row] | None = None  # from the first scan onwards
        self._next_row: _Row | None = None

    def seek_block(self, block: int, earlier_totals: Totals | None = None) -> None:
        """`earlier_totals`, of any block up to `block`, save the read of a checkpoint."""
        if self._rows is not None:
            self._apply_rows(self._rows, block, -inf, inf)
        elif block > self.block and self._market.last_key >= pack_log_key(self.block + 1):
            end_key = pack_log_key(block + 1)
            totals = earlier_totals or read_latest_totals(self._snapshot, self._market, end_key)
            self.state = MarketState(totals.raised, totals.sold, totals.pool_price)
            if totals.last_key < self._market.last_key:
                self._apply_rows(self._open_rows(totals.last_key + 1, end_key), block, -inf, inf)
        self.block = block

    def scan_levels(self, last_block: int, min_level: int, max_level: int) -> bool:
        """Stops at the first block that closes outside the levels, and returns True; or else at `last_block`."""
        if self._rows is None:
            self._rows = self._open_rows(pack_log_key(self.block + 1), self._end_key)
        return self._apply_rows(self._rows, last_block, min_level, max_level)

    def _open_rows(self, start_key: int, end_key: int) -> Iterator[_Row]:
        rows = self._iter_rows(start_key, end_key)
        self._next_row = next(rows, None)
        return rows

    def _iter_rows(self, start_key: int, end_key: int) -> Iterator[_Row]:
        while start_key < end_key:
            rows = self._snapshot.read(_QUERY, self._market.id, start_key, end_key)
            yield from rows
            start_key = rows[-1][0] + 1 if len(rows) == _ROWS_PER_READ else end_key

    def _apply_rows(self, rows: Iterator[_Row], last_block: int, min_level: float, max_level: float) -> bool:
        (raised, sold, pool_price), row, decode = self.state, self._next_row, int.from_bytes
        end_key, is_outside = pack_log_key(last_block + 1), False
        while row and row[0] < end_key:
            key, is_buy, amount, tokens, charges, price_before, price_after = row
            if price_after is None:
                raised += (decode(amount) if is_buy else -decode(amount)) - decode(charges)
                sold += decode(tokens) if is_buy else -decode(tokens)
            elif price_before:
                pool_price = decode(price_after)
            else:
                _, pool_price = compute_swap_prices(pool_price, decode(price_after))
            row = next(rows, None)
            if not min_level <= (pool_price or sold) <= max_level:
                block = key >> LOG_INDEX_BITS
                if not row or row[0] >> LOG_INDEX_BITS > block:
                    last_block, is_outside = block, True
                    break
        self.block, self.state, self._next_row = last_block, MarketState(raised, sold, pool_price), row
        return is_outside
