"""A token's trades as a sequence. A range of them is aggregated from the summaries of the segments that it spans."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

from fly.index.history.encoding import Ticks, unpack_integers
from fly.index.history.store import HistoryStore, SegmentSummary
from fly.launchpads.trades import Trade


class PriceRange(NamedTuple):
    """Prices are scaled by `PRICE_UNIT`, and `volume` is in the pair asset."""

    volume: int
    high: int
    low: int


class TradeSeries:
    """Valid within the transaction of `store`."""

    def __init__(self, store: HistoryStore, segments: list[SegmentSummary]) -> None:
        self._store, self._segments = store, segments
        self._offsets = list(accumulate((segment.trade_count for segment in segments), initial=0))
        self._ticks: dict[int, Ticks] = {}  # by segment index

    def __len__(self) -> int:
        return self._offsets[-1]

    def find_index(self, is_reached: Callable[[int], bool], start: int = 0) -> int:
        """The first trade from `start` on whose block satisfies `is_reached`, which must be monotonic."""
        first_index = self._locate(start)[0]
        index = bisect_left(self._segments, True, first_index, key=lambda each: is_reached(each.last_trade_block))
        if index == len(self._segments):
            return len(self)
        offset = self._offsets[index]
        return offset + bisect_left(self._get_ticks(index).blocks, True, max(0, start - offset), key=is_reached)

    def get_block(self, trade_index: int) -> int:
        index, position = self._locate(trade_index)
        return self._get_ticks(index).blocks[position]

    def get_prices(self, trade_index: int) -> tuple[int, int]:
        """Before and after the trade."""
        index, position = self._locate(trade_index)
        ticks = self._get_ticks(index)
        return ticks.prices_before[position], ticks.prices_after[position]

    def aggregate_range(self, start: int, end: int) -> PriceRange:
        """Of the prices after the trades from `start` up to, and not including, `end`."""
        parts = []
        for index in range(self._locate(start)[0], self._locate(end - 1)[0] + 1):
            offset, totals = self._offsets[index], self._segments[index].totals
            if totals and start <= offset and self._offsets[index + 1] <= end:
                parts.append(unpack_integers(totals))
            else:
                ticks, selection = self._get_ticks(index), slice(max(0, start - offset), end - offset)
                prices = ticks.prices_after[selection]
                parts.append([sum(ticks.amounts[selection]), max(prices), min(prices)])
        volumes, highs, lows = zip(*parts, strict=True)
        return PriceRange(sum(volumes), max(highs), min(lows))

    def list_trades(self, start: int) -> list[Trade]:
        """From `start` to the latest."""
        first_index, position = self._locate(start)
        trades = [trade for segment in self._segments[first_index:] for trade in self._store.read_trades(segment.id)]
        priced = ((trade, *self.get_prices(index)) for index, trade in enumerate(trades[position:], start))
        return [trade._replace(price_before=before, price_after=after) for trade, before, after in priced]

    def _locate(self, trade_index: int) -> tuple[int, int]:
        """The index of its segment, and its position in that."""
        index = bisect_right(self._offsets, trade_index) - 1
        return index, trade_index - self._offsets[index]

    def _get_ticks(self, index: int) -> Ticks:
        if index not in self._ticks:
            self._ticks[index] = self._store.read_ticks(self._segments[index].id)
        return self._ticks[index]
