"""Lets a query that repeats fetch its new logs in the round trip that reads the head."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from sqlite3 import Error

from fly.evm.abi import Log
from fly.evm.logs import LogFilter, is_truncated
from fly.evm.rpc import RpcRequest
from fly.index.backfill import MAX_MARKET_RESPONSE_BYTES, MAX_SPAN, LogRange, store_fetched_logs
from fly.index.database import get_log_key
from fly.index.provisional import TAIL_QUERY, Tail
from fly.index.snapshot import Index, IndexSnapshot

# After a longer pause the new blocks may be too many for one response.
_MAX_PAUSE_SECONDS = 30
# After a failure, since a node that refuses such requests would otherwise cost a wasted one each time.
_RETRY_SECONDS = 15


class _Prefetch:
    """One eth_getLogs up to the node's latest block."""

    def __init__(self, log_filter: LogFilter, first_block: int) -> None:
        self.log_filter, self.first_block = log_filter, first_block
        self.logs: list[Log] | None = None

    def build_request(self) -> RpcRequest[None]:
        request = self.log_filter.build_request(self.first_block, "latest")
        record = partial(setattr, self, "logs")
        return RpcRequest(
            request.method,
            request.params,
            lambda response: record(request.parse(response)),
            lambda _: record(None),
            max_response_bytes=MAX_MARKET_RESPONSE_BYTES,
            is_speculative=True,
        )


class LogPrefetcher:
    """Pass `build_requests` to `Index.run_query`, and call `store_responses` first in the query.

    It predicts each query's ranges from the previous one's. After a wrong prediction the query fetches as usual.
    """

    def __init__(self, index: Index) -> None:
        self._index = index
        self._log_ranges: Sequence[LogRange] = ()
        self._prefetches: dict[int, list[_Prefetch]] = {}  # by stream id
        self._stored_at = self._retry_at = -math.inf

    def build_requests(self) -> list[RpcRequest]:
        self._prefetches, now = {}, time.monotonic()
        if now - self._stored_at <= _MAX_PAUSE_SECONDS and now >= self._retry_at:
            with suppress(Error):  # the query recovers from it
                self._prefetches = self._plan_prefetches()
        unique = dict.fromkeys(each for prefetches in self._prefetches.values() for each in prefetches)
        return [prefetch.build_request() for prefetch in unique]

    def store_responses(self, snapshot: IndexSnapshot, log_ranges: Sequence[LogRange]) -> None:
        """`log_ranges` end at the head."""
        planned, self._prefetches = self._prefetches, {}
        self._log_ranges, self._stored_at = log_ranges, time.monotonic()
        if planned and all(each.logs is None for prefetches in planned.values() for each in prefetches):
            self._retry_at = time.monotonic() + _RETRY_SECONDS
        if not snapshot.has_single_responder:  # another node than the head's may lag by any amount
            return
        for log_range in log_ranges:
            prefetches, source = planned.get(log_range.source.id, []), log_range.source
            if prefetches and all(
                each.logs is not None and not is_truncated(each.logs, MAX_SPAN) for each in prefetches
            ):
                address = source.log_filter.address if source.is_mergeable else None
                logs = {log for each in prefetches for log in each.logs or () if address in (None, log.address)}
                store_fetched_logs(snapshot, log_range, prefetches[0].first_block, sorted(logs, key=get_log_key))

    def _plan_prefetches(self) -> dict[int, list[_Prefetch]]:
        planned = {
            source.id: [_Prefetch(each, first_block) for each in (source.log_filter, *source.joined_filters)]
            for log_range in self._log_ranges
            for source, first_block in [(log_range.source, self._predict_first_block(log_range))]
        }
        mergeable = [each.source for each in self._log_ranges if each.source.is_mergeable]
        if len(mergeable) > 1 and all(each.log_filter.topics == mergeable[0].log_filter.topics for each in mergeable):
            log_filter = LogFilter([str(each.log_filter.address) for each in mergeable], mergeable[0].log_filter.topics)
            merged = _Prefetch(log_filter, min(planned[each.id][0].first_block for each in mergeable))
            planned |= {each.id: [merged] for each in mergeable}
        return planned

    def _predict_first_block(self, log_range: LogRange) -> int:
        read, source = self._index.database.read, log_range.source
        max_span = self._index.logs.clamp_range_size(source.log_filter, MAX_SPAN)
        for tail in map(Tail._make, read(TAIL_QUERY, source.id)):
            if tail.can_reuse(max_span, tail.first):
                return tail.last + 1
        ((covered_block,),) = read("SELECT coalesce(max(last), -1) FROM covered WHERE stream = ?", source.id)
        return max(log_range.first, int(covered_block) + 1)
