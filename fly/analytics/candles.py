"""A launch's candles and latest trades, on its curve and in its pool."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from math import inf
from typing import NamedTuple

from fly.analytics.coverage import Coverage, compute_coverage
from fly.analytics.launch_rows import require_known_venue
from fly.chain import ChainClient
from fly.evm.rpc import BATCH_SIZE
from fly.index.block_times import (
    MAX_HEADER_ROUNDS,
    BlockClock,
    build_time_request,
    select_header_sample,
    store_block_times,
)
from fly.index.history.fill import TokenHistory
from fly.index.history.locks import FillLocks
from fly.index.history.series import TradeSeries
from fly.index.launches import Catalog
from fly.index.snapshot import Index, IndexSnapshot
from fly.launchpads.trades import PRICE_UNIT, Trade
from fly.launchpads.types import LaunchState
from fly.rules.intent import Launch

_MAX_CANDLES, _MAX_LISTED_TRADES = 36, 10
_PRICE_TOLERANCE = Fraction(1, 200)
_INTERVALS = (1, 5, 15, 60, 120, 300, 900, 1800, 3600, 7200, 21_600, 43_200, 86_400, 604_800, 2_419_200)
# Every call can afford a header for each trade of a window with up to this many.
_MAX_EXACT_TRADES = MAX_HEADER_ROUNDS * BATCH_SIZE - 1
_HEADER_RESERVED_SECONDS = 12


class Candle(NamedTuple):
    """Prices are scaled by `PRICE_UNIT`, and `volume` is in the pair asset."""

    time: int
    open: int
    high: int
    low: int
    close: int
    volume: int


class ListedTrade(NamedTuple):
    time: int
    trade: Trade


class PriceHistory(NamedTuple):
    state: LaunchState
    interval_seconds: int
    candles: list[Candle]
    latest_trades: list[ListedTrade]  # newest first
    trade_count: int
    coverage: Coverage
    has_estimated_times: bool


class _Layout(NamedTuple):
    """Which trades of a series are in which candle."""

    interval_seconds: int
    ranges: dict[int, range]  # the indexes of each candle's trades, by its start time
    undated_blocks: list[int]  # whose exact timestamps could change the result

    @property
    def trade_count(self) -> int:
        return sum(map(len, self.ranges.values()))


class PriceHistoryService:
    def __init__(self, chain: ChainClient, index: Index, locks: FillLocks) -> None:
        self._chain = chain
        self._index = index
        self._locks = locks

    def fetch_history(self, launch: Launch, window_seconds: int) -> PriceHistory:
        return self._index.run_query(_HistoryQuery(self._chain, self._locks, launch, window_seconds).build_history)


class _HistoryQuery:
    """One call, across its attempts."""

    def __init__(self, chain: ChainClient, locks: FillLocks, launch: Launch, window_seconds: int) -> None:
        self._chain, self._locks, self._launch, self._window_seconds = chain, locks, launch, window_seconds
        self._has_filled = False

    def build_history(self, snapshot: IndexSnapshot) -> PriceHistory:
        """A warm call takes three round trips: the head, the newest logs, and the state with some headers."""
        catalog = Catalog(snapshot)
        with self._locks.lock_token(self._launch.token):
            row = catalog.locate_launch(self._launch)
            history = TokenHistory(snapshot, self._locks, self._launch, row)
            if not history.is_stored():  # a launch that cannot be decoded is refused before its first fill
                require_known_venue(state := self._fetch_state(snapshot), row)
                history, self._has_filled = TokenHistory(snapshot, self._locks, state.launch, row), True
            history.fetch_tail(partial(catalog.backfill_history, [row], (), ()))
        # A margin of 10%, in case blocks came faster than usual.
        required_block = max(row.block, snapshot.get_block_before(self._window_seconds * 11 // 10))
        start_time = snapshot.head.timestamp - self._window_seconds
        self._fill_window(history, required_block, row.block)
        layout = _read_layout(snapshot, history, required_block, start_time)
        state = self._fetch_state(snapshot, select_header_sample(layout.undated_blocks, BATCH_SIZE - 1))
        require_known_venue(state, row)
        if (state.launched_at or 0) >= start_time and required_block > row.block:
            self._fill_window(history, required_block := row.block, row.block)
        history.resolve_prices(state)

        chart = _Chart(snapshot, history, state, required_block, start_time)
        result, undated_blocks = chart.build_history()
        if result.coverage.is_complete and _has_price_mismatch(state, result.latest_trades):
            history.report_mismatch()
        for _ in range(MAX_HEADER_ROUNDS - 1 if self._has_filled or result.trade_count <= _MAX_EXACT_TRADES else 0):
            if not (undated_blocks and snapshot.has_time(_HEADER_RESERVED_SECONDS)):
                break
            snapshot.fetch_blocks(select_header_sample(undated_blocks))
            result, undated_blocks = chart.build_history()
        return result

    def _fill_window(self, history: TokenHistory, first_block: int, launch_block: int) -> None:
        self._has_filled |= history.fill_from(first_block)
        if not history.has_block(launch_block):
            with history.read_store() as store:
                needs_earlier_trades = store.has_unresolved_prices(first_block)  # a curve's logs hold no price
            if needs_earlier_trades:
                self._has_filled |= history.fill_from(launch_block)

    def _fetch_state(self, snapshot: IndexSnapshot, undated_blocks: Sequence[int] = ()) -> LaunchState:
        """The headers of `undated_blocks` share the round trip."""
        batch, times = self._chain.create_batch(), dict[int, int]()
        state = snapshot.index.launchpads.request_state(batch, self._launch)
        headers = (build_time_request(block, times) for block in undated_blocks)
        snapshot.index.rpc.request_batch(batch.build_request(), *headers)
        with snapshot.write_transaction() as database:
            store_block_times(database, times)
        return state.get_result()


class _Chart(NamedTuple):
    snapshot: IndexSnapshot
    history: TokenHistory
    state: LaunchState
    required_block: int
    start_time: int

    def build_history(self) -> tuple[PriceHistory, list[int]]:
        """From the index alone. Also returns the blocks whose timestamps were estimated."""
        clock = BlockClock(self.snapshot)
        with self._read_series() as (series, coverage):
            layout = _compute_layout(series, clock, coverage.from_block, self.start_time)
            candles: list[Candle] = []
            for time, indexes in layout.ranges.items():
                open_price = candles[-1].close if candles else series.get_prices(indexes[0])[0]
                volume, high, low = series.aggregate_range(indexes.start, indexes.stop)
                close = series.get_prices(indexes[-1])[1]
                candles.append(Candle(time, open_price, max(open_price, high), min(open_price, low), close, volume))
            trades = series.list_trades(len(series) - min(layout.trade_count, _MAX_LISTED_TRADES))
        history = PriceHistory(
            state=self.state,
            interval_seconds=layout.interval_seconds,
            candles=candles,
            latest_trades=[ListedTrade(clock.estimate_time(trade.block), trade) for trade in reversed(trades)],
            trade_count=layout.trade_count,
            coverage=coverage,
            has_estimated_times=bool(layout.undated_blocks),
        )
        return history, layout.undated_blocks

    @contextmanager
    def _read_series(self) -> Iterator[tuple[TradeSeries, Coverage]]:
        """The trades after the last one whose price is unresolved."""
        with self.history.read_store(self.state) as store:
            segments = store.list_summaries(self.required_block)
            unresolved_block = max((each.last_trade_block for each in segments if each.totals is None), default=-1)
            first_block = max(self.required_block, store.range.first_block, unresolved_block + 1)
            series = TradeSeries(store, [each for each in segments if each.last_trade_block >= first_block])
            yield series, compute_coverage(self.snapshot, first_block, self.required_block, store.range.last_block)


def _read_layout(snapshot: IndexSnapshot, history: TokenHistory, first_block: int, start_time: int) -> _Layout:
    with history.read_store() as store:
        series = TradeSeries(store, store.list_summaries(first_block))
        return _compute_layout(series, BlockClock(snapshot), first_block, start_time)


def _compute_layout(series: TradeSeries, clock: BlockClock, first_block: int, start_time: int) -> _Layout:
    """Only intervals that had a trade have a candle. The time of a trade matters only at a candle's edge."""

    def find_first_trade(time: int, start: int) -> int:
        return series.find_index(lambda block: clock.estimate_time(block) >= time, start)

    def get_time(index: int) -> int:
        return clock.estimate_time(series.get_block(index))

    def check_time(index: int, min_time: float, max_time: float) -> None:
        earliest, latest = clock.get_bounds(block := series.get_block(index))
        if earliest < min_time or latest > max_time:
            undated_blocks.add(block)

    undated_blocks, ranges, end = set[int](), dict[int, range](), len(series)
    first_index = series.find_index(lambda block: block >= first_block)
    start = find_first_trade(start_time, first_index)
    if start > first_index:
        check_time(start - 1, -inf, start_time - 1)
    for index in {start, *range(max(start, end - _MAX_LISTED_TRADES), end)} - {end}:
        check_time(index, get_time(index), get_time(index))
    duration = get_time(end - 1) - get_time(start) if start < end else 0
    interval = next((seconds for seconds in _INTERVALS if duration // seconds < _MAX_CANDLES - 1), duration)
    while start < end:
        time = get_time(start) // interval * interval
        ranges[time] = indexes = range(start, start := find_first_trade(time + interval, start + 1))
        check_time(indexes[0], time, inf)
        check_time(indexes[-1], -inf, time + interval - 1)
    return _Layout(interval, ranges, sorted(undated_blocks))


def _has_price_mismatch(state: LaunchState, latest_trades: list[ListedTrade]) -> bool:
    """`state` was read one round trip from the logs, so one of the latest trades must have ended at about its price."""
    if not latest_trades or not state.price or state.phase == "graduating":
        return False
    prices = (Fraction(each.trade.price_after, PRICE_UNIT) for each in latest_trades)
    return all(abs(price - state.price) > state.price * _PRICE_TOLERANCE for price in prices)
