"""Fetches launches and trades, newest first, and says which blocks the market index covers."""

from collections.abc import Sequence
from typing import NamedTuple

from fly.core.allocator import release_large_buffers
from fly.evm.rpc import RpcRequest
from fly.index.backfill import (
    MAX_MERGED_SPAN,
    MAX_SPAN_WITHOUT_ADDRESS,
    LogRange,
    LogSource,
    fetch_next_batch,
    get_first_common_block,
    get_first_indexed_block,
)
from fly.index.database import pack_log_key, unpack_log_key
from fly.index.launches import Catalog
from fly.index.market.totals import update_totals
from fly.index.market.writer import TradeWriter
from fly.index.snapshot import SpanEstimate

# Fetching stops this long before the deadline, to allow for one slow request, the totals and the page.
RESERVED_SECONDS = 10
RECENT_BLOCKS = MAX_SPAN_WITHOUT_ADDRESS
_INITIAL_SPAN = 2000
# The first request for recent trades is sized from the rate of launches, to return about 3,500 logs.
_LAUNCHES_PER_RECENT_WINDOW = 60
_MIN_RECENT_TRADES = 1000
# With this many logs waiting for their launch, only launches are fetched.
_MAX_UNMATCHED_LOGS = 20_000
# A busy day's launches in this many blocks still fit in one response.
_SINGLE_LAUNCHPAD_SPAN = 200_000


class BlockWindow(NamedTuple):
    first: int
    last: int

    @property
    def key_range(self) -> tuple[int, int]:
        return pack_log_key(self.first), pack_log_key(self.last + 1)


class MarketFill:
    def __init__(self, catalog: Catalog, launchpads: Sequence[str] = ()) -> None:
        """`launchpads` is empty for all. Trades are always fetched for all."""
        self._catalog, self._snapshot, self._writer = catalog, catalog.snapshot, TradeWriter(catalog)
        self.is_size_limited = False  # a fill stopped because older data would not fit
        self._has_lost_launches = False  # to an eviction, which fetching them again would only repeat
        events = self._snapshot.index.events
        span = _SINGLE_LAUNCHPAD_SPAN if len(launchpads or events.by_launchpad) == 1 else MAX_MERGED_SPAN
        self._launch_ranges = catalog.build_lifecycle_ranges(launchpads, span)
        self._source = LogSource(
            events.trade_filter, _INITIAL_SPAN, self._writer.write_logs, joined_filters=events.pool_transfer_filters
        )

    def list_ranges(self) -> list[LogRange]:
        """Of all launches and all trades."""
        return [*self._launch_ranges, self._build_range(self._snapshot.start_block)]

    def get_first_launch_block(self) -> int:
        """The block from which all launches are indexed."""
        return get_first_common_block(self._snapshot, self._launch_ranges)

    def get_first_trade_block(self) -> int:
        """The block from which all trades are indexed."""
        return get_first_indexed_block(self._snapshot, self._build_range(self._snapshot.start_block))

    def has_all_launches(self) -> bool:
        return self.get_first_launch_block() <= self._snapshot.start_block

    def has_unmatched_logs(self, first_block: int, min_count: int = 1) -> bool:
        query = "SELECT 1 FROM market_unmatched WHERE key >= ? LIMIT 1 OFFSET ?"
        return bool(self._snapshot.read(query, pack_log_key(first_block), min_count - 1))

    def needs_launch_history(self) -> bool:
        """Without it, the logs of other venues cannot be discarded."""
        return not self.has_all_launches() and self.has_unmatched_logs(0, _MAX_UNMATCHED_LOGS)

    def fill_blocks(self, first_block: int, *extra_requests: RpcRequest) -> bool:
        """All launches, and the trades from `first_block`. False if the deadline came first.

        `extra_requests` share the first round trip, unless another node serves the logs.
        """
        release_large_buffers()
        snapshot = self._snapshot
        is_one_node = snapshot.index.logs.rpc is snapshot.index.rpc
        while has_time := snapshot.has_time(RESERVED_SECONDS):
            launch_block = self.get_first_launch_block()
            snapshot.enforce_size_limit()
            self._has_lost_launches |= self.get_first_launch_block() > launch_block
            if not (log_ranges := self._select_ranges(first_block)):
                break
            if fetch_next_batch(snapshot, log_ranges, *(extra_requests if is_one_node else ())) and is_one_node:
                extra_requests = ()
            self._writer.match_waiting_logs()
            # An older market's totals would be recomputed after each response, since its earlier trades come later.
            update_totals(snapshot, pack_log_key(first_block), pack_log_key(self.get_first_trade_block()))
        snapshot.index.rpc.request_batch(*extra_requests)
        self._update_totals(first_block)
        return has_time

    def fill_recent_blocks(self, is_quick: bool, window: BlockWindow | None = None) -> BlockWindow:
        """In at most two round trips, or one with `is_quick` and an empty index. Returns the blocks that it covers.

        A later page passes the `window` of the first.
        """
        snapshot, head, was_empty = self._snapshot, self._snapshot.head.number, self._catalog.is_empty()
        first_block = window.first if window else max(snapshot.start_block, head - RECENT_BLOCKS + 1)
        trade_range = self._build_range(first_block)
        has_estimate = is_quick or snapshot.index.span_estimates.get(self._source.id) is not None
        self._fetch_head([*self._launch_ranges, trade_range] if has_estimate else self._launch_ranges)
        if not has_estimate:
            self._estimate_span()
        if not (is_quick and was_empty):
            has_enough = self._catalog.has_min_launches(pack_log_key(self.get_first_launch_block()), snapshot.end_key)
            log_ranges = [] if has_enough else [self._select_shortest_history()]
            query = "SELECT 1 FROM market_trades WHERE key >= ? LIMIT 1 OFFSET ?"
            has_trades = snapshot.read(query, pack_log_key(self.get_first_trade_block()), _MIN_RECENT_TRADES)
            fetch_next_batch(snapshot, log_ranges if has_trades else [*log_ranges, trade_range])
            self._fetch_head([trade_range])
        while window and self.get_first_trade_block() > first_block and snapshot.has_time():
            fetch_next_batch(snapshot, [trade_range])
        self._writer.match_waiting_logs()
        self._update_totals(first_block)
        return BlockWindow(max(first_block, self.get_first_trade_block()), window.last if window else head)

    def find_oldest_active_launch(self, start_key: int, min_block: int) -> int | None:
        """The first block from `min_block` with a launch that has traded since `start_key`."""
        query = "SELECT min(launch_key) FROM markets WHERE last_key >= ? AND launch_key >= ?"
        ((key,),) = self._snapshot.read(query, start_key, pack_log_key(max(0, min_block)))
        return None if key is None else unpack_log_key(key)[0]

    def _build_range(self, first_block: int) -> LogRange:
        return LogRange(self._source, first_block, self._snapshot.head.number)

    def _select_ranges(self, first_block: int) -> list[LogRange]:
        """Those that are incomplete and that the size limit has room for."""
        snapshot, launch_block, trade_block = (
            self._snapshot,
            self.get_first_launch_block(),
            self.get_first_trade_block(),
        )
        needs_launches, needs_trades = launch_block > snapshot.start_block, trade_block > first_block
        has_launch_room = (
            needs_launches
            and not self._has_lost_launches
            and (
                launch_block > max(first_block, trade_block)
                or self._is_gap([log_range.source.id for log_range in self._launch_ranges], launch_block)
                or snapshot.index.size_limit.has_room_for_launches()
            )
        )
        has_trade_room = needs_trades and (
            self._is_gap([self._source.id], trade_block) or snapshot.make_room(trade_block)
        )
        self.is_size_limited = (needs_launches, needs_trades) != (has_launch_room, has_trade_room)
        log_ranges = self._launch_ranges if has_launch_room else []
        if has_trade_room and not (has_launch_room and self.has_unmatched_logs(0, _MAX_UNMATCHED_LOGS)):
            return [*log_ranges, self._build_range(first_block)]
        return log_ranges

    def _is_gap(self, streams: Sequence[int], block: int) -> bool:
        """Whether the blocks before `block` are recent or lie between indexed ones, and so may displace older data."""
        query = f"SELECT 1 FROM covered WHERE last < ? AND stream IN ({','.join(map(str, streams))}) LIMIT 1"
        return block > self._snapshot.last_settled_block or bool(self._snapshot.read(query, block))

    def _update_totals(self, first_block: int) -> None:
        update_totals(self._snapshot, pack_log_key(first_block))

    def _fetch_head(self, log_ranges: Sequence[LogRange]) -> None:
        """Until each of `log_ranges` has its newest blocks."""
        snapshot = self._snapshot
        while unfetched := [
            each for each in log_ranges if get_first_indexed_block(snapshot, each) > each.last >= each.first
        ]:
            fetch_next_batch(snapshot, unfetched)

    def _estimate_span(self) -> None:
        snapshot, head = self._snapshot, self._snapshot.head.number
        first_block = max(self.get_first_launch_block(), head - MAX_MERGED_SPAN)
        # A young chain has fewer blocks than the window, and so needs only the one request.
        block_count = MAX_MERGED_SPAN if self.has_all_launches() else head - first_block
        span = block_count * _LAUNCHES_PER_RECENT_WINDOW // max(1, self._catalog.count_launches(first_block))
        snapshot.index.span_estimates.put(self._source.id, SpanEstimate(max(100, min(span, RECENT_BLOCKS)), True))

    def _select_shortest_history(self) -> LogRange:
        """A wide span costs a call for each factory, so successive calls extend their histories in turn."""
        return max(reversed(self._launch_ranges), key=lambda each: get_first_common_block(self._snapshot, [each]))
