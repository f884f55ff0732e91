"""Fetches the block ranges of a log filter that the index lacks, newest first and in batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from itertools import islice, zip_longest
from sqlite3 import Connection
from typing import NamedTuple

from fly.core.errors import FlyError
from fly.evm.abi import Log
from fly.evm.logs import LogFilter, is_truncated
from fly.evm.rpc import BATCH_SIZE, RpcRequest
from fly.index.database import MARKET_STREAM, get_log_key
from fly.index.eviction import track_stream
from fly.index.provisional import TAIL_QUERY, Tail, reconcile_logs, update_tail
from fly.index.snapshot import RESERVED_SECONDS, IndexSnapshot, SpanEstimate

# The public RPC's span limits, with one address, with a list of values and without an address.
MAX_SPAN, MAX_MERGED_SPAN, MAX_SPAN_WITHOUT_ADDRESS = 10_000_000, 100_000, 30_000
# Well under its limit of 10,000, which allows for a busier block range and keeps memory use low.
_LOGS_PER_RESPONSE = 3000
# A response takes about six times its size in memory while it is parsed, so a burst of trades is fetched in halves.
MAX_MARKET_RESPONSE_BYTES, _MAX_LAUNCH_RESPONSE_BYTES = 5_000_000, 3_000_000


@dataclass(frozen=True)
class LogSource:
    log_filter: LogFilter
    initial_span: int = MAX_SPAN
    write_logs: Callable[[Connection, list[Log]], None] | None = None  # needed to fetch it
    is_mergeable: bool = False  # may share a request with sources whose filters differ only in the address
    is_catalog: bool = False  # of launches, which are evicted by their block and not by their last use
    # Only the market's: fetched for the same blocks in the same round trip, and written with those of `log_filter`.
    joined_filters: Sequence[LogFilter] = ()

    @cached_property
    def id(self) -> int:
        """The value of the `stream` column."""
        if self.joined_filters:
            return MARKET_STREAM
        return compute_stream_id(repr(self.log_filter)) * (-1 if self.is_catalog else 1)


class LogRange(NamedTuple):
    source: LogSource
    first: int
    last: int


class _LogRequest(NamedTuple):
    """One eth_getLogs for each filter, for chunks that end at the same block."""

    log_filter: LogFilter
    chunks: list[LogRange]

    @property
    def width(self) -> int:
        return self.chunks[0].last - min(chunk.first for chunk in self.chunks) + 1

    def build_calls(self) -> list[RpcRequest]:
        """An error is returned as the response."""
        last, filters = self.chunks[0].last, (self.log_filter, *self.chunks[0].source.joined_filters)
        calls: list[RpcRequest] = [each.build_request(last - self.width + 1, last) for each in filters]
        return [call._replace(on_error=lambda error: error) for call in calls]

    def select_logs(self, chunk: LogRange, logs: list[Log]) -> list[Log]:
        address = chunk.source.log_filter.address if len(self.chunks) > 1 else None
        return [log for log in logs if chunk.first <= log.block <= chunk.last and address in (None, log.address)]


def compute_stream_id(name: str) -> int:
    return int.from_bytes(blake2b(name.encode(), digest_size=7).digest())


def get_span_limit(log_filter: LogFilter) -> int:
    return MAX_SPAN if log_filter.address else MAX_SPAN_WITHOUT_ADDRESS


def get_first_indexed_block(snapshot: IndexSnapshot, log_range: LogRange) -> int:
    """The start of the contiguous indexed range that ends at `log_range.last`; `last` + 1 if there is none."""
    gap = _find_newest_gap(snapshot, log_range)
    return gap.last + 1 if gap else log_range.first


def get_first_common_block(snapshot: IndexSnapshot, log_ranges: Sequence[LogRange]) -> int:
    """The block from which none of `log_ranges` has a gap; the deployment's first block if they are complete."""
    return max((gap.last + 1 for gap in _list_gaps(snapshot, log_ranges)), default=snapshot.start_block)


def backfill_ranges(
    snapshot: IndexSnapshot, log_ranges: Sequence[LogRange], reserved_seconds: int = RESERVED_SECONDS
) -> bool:
    """False if the request's deadline came first. The fetched logs are stored, so a retry resumes from them."""
    while gaps := _list_gaps(snapshot, log_ranges):
        if not snapshot.has_time(reserved_seconds):
            return False
        fetch_next_batch(snapshot, gaps)
    return True


def fetch_next_batch(snapshot: IndexSnapshot, log_ranges: Sequence[LogRange], *extra_requests: RpcRequest) -> bool:
    """One round trip of the backfill of `log_ranges`. True if there was one and it also served `extra_requests`."""
    gaps = _list_gaps(snapshot, log_ranges)
    if not gaps:
        return False
    calls, requests, is_served = list[RpcRequest](), list[_LogRequest](), True
    for request in _plan_requests(snapshot, gaps):
        if len(calls) + len(request_calls := request.build_calls()) <= BATCH_SIZE:
            calls += request_calls
            requests.append(request)
    if any(request.chunks[0].source.id == MARKET_STREAM and request.width > 1 for request in requests):
        max_bytes = MAX_MARKET_RESPONSE_BYTES + (_MAX_LAUNCH_RESPONSE_BYTES if len(requests) > 1 else 0)
        calls[0] = calls[0]._replace(max_response_bytes=max_bytes)
    try:
        responses = iter(snapshot.index.logs.rpc.request_batch(*calls, *extra_requests))
    except FlyError as error:
        responses, is_served = iter([error] * len(calls)), False
    snapshot.require_current_responders()
    with snapshot.write_transaction() as database:
        for request in requests:
            call_count = 1 + len(request.chunks[0].source.joined_filters)
            _store_responses(snapshot, database, request, list(islice(responses, call_count)))
    chunks = [chunk for request in requests for chunk in request.chunks]
    fetched_count, gap_count = (sum(each.last - each.first + 1 for each in ranges) for ranges in (chunks, gaps))
    snapshot.report_progress(fetched_count, gap_count - fetched_count, "Reading logs")
    return is_served


def store_fetched_logs(snapshot: IndexSnapshot, log_range: LogRange, first_block: int, logs: list[Log]) -> None:
    """For `logs` from `first_block` to at least the head, which are used if they cover the newest gap."""
    gap = _find_newest_gap(snapshot, log_range)
    if gap and gap.first >= first_block:
        with snapshot.write_transaction() as database:
            _store_chunk(snapshot, database, gap, [log for log in logs if gap.first <= log.block <= gap.last])


def _store_responses(
    snapshot: IndexSnapshot, database: Connection, request: _LogRequest, responses: list[list[Log] | FlyError]
) -> None:
    logs: list[Log] = []
    for response in responses:
        if isinstance(response, FlyError) or is_truncated(response, request.width):
            _reduce_span_estimates(snapshot, request, response)
            return
        if response:
            logs = sorted({*logs, *response}, key=get_log_key) if logs else response
    for chunk in request.chunks:
        chunk_logs = request.select_logs(chunk, logs)
        _update_span_estimate(snapshot, chunk, len(chunk_logs))
        _store_chunk(snapshot, database, chunk, chunk_logs)


def expire_tails(snapshot: IndexSnapshot) -> None:
    """The next query of any stream refetches its provisional logs."""
    with snapshot.write_transaction() as database:
        for table in ("tails", "token_histories"):
            database.execute(f"UPDATE {table} SET refetched_at = 0")


def get_span_estimate(snapshot: IndexSnapshot, source: LogSource) -> SpanEstimate:
    # The market's rate of logs varies widely, so its span grows gradually from the start.
    return snapshot.index.span_estimates.get(source.id) or SpanEstimate(source.initial_span, source.id == MARKET_STREAM)


def _list_gaps(snapshot: IndexSnapshot, log_ranges: Sequence[LogRange]) -> list[LogRange]:
    return [gap for log_range in log_ranges if (gap := _find_newest_gap(snapshot, log_range))]


def _find_newest_gap(snapshot: IndexSnapshot, log_range: LogRange) -> LogRange | None:
    source, gap_first, gap_last = log_range.source, log_range.first, log_range.last
    covered = snapshot.read("SELECT first, last FROM covered WHERE stream = ?", source.id)
    for first, last in sorted(covered + _list_fetched_ranges(snapshot, source), key=lambda bounds: -bounds[1]):
        if last < gap_last:
            gap_first = max(gap_first, last + 1)
            break
        gap_last = min(gap_last, first - 1)
    return LogRange(source, gap_first, gap_last) if gap_first <= gap_last else None


def _list_fetched_ranges(snapshot: IndexSnapshot, source: LogSource) -> list[tuple[int, int]]:
    """The ranges that this query has fetched, and the provisional one where it may be reused."""
    if source.id not in snapshot.fetched_ranges:
        max_span, reused = snapshot.index.logs.clamp_range_size(source.log_filter, MAX_SPAN), []
        for tail in map(Tail._make, snapshot.read(TAIL_QUERY, source.id)):
            if not snapshot.refetches and tail.can_reuse(max_span, snapshot.confirmed_block):
                reused.append((tail.first, tail.last))
                snapshot.confirmed_to_block = min(snapshot.confirmed_to_block, tail.first - 1)
        snapshot.fetched_ranges.setdefault(source.id, reused)
    return snapshot.fetched_ranges[source.id]


def _split_gap(snapshot: IndexSnapshot, gap: LogRange) -> list[LogRange]:
    """Where logs are so sparse that the node's span is the limit, several chunks share a batch."""
    log_filter, span = gap.source.log_filter, get_span_estimate(snapshot, gap.source).span
    width = snapshot.index.logs.clamp_range_size(log_filter, min(span, get_span_limit(log_filter)))
    if gap.source.joined_filters:  # a sparse range may be followed by a dense one, whose responses must fit in memory
        span = min(span, get_span_limit(log_filter))
    last_blocks = range(gap.last, gap.first - 1, -width)[: min(BATCH_SIZE, span // width)]
    return [LogRange(gap.source, max(gap.first, last - width + 1), last) for last in last_blocks]


def _plan_requests(snapshot: IndexSnapshot, gaps: Sequence[LogRange]) -> list[_LogRequest]:
    """The newest chunk of every gap, then the next of each, and so on."""
    requests = []
    for chunks in zip_longest(*(_split_gap(snapshot, gap) for gap in gaps)):
        groups: dict[object, list[LogRange]] = {}
        for index, chunk in enumerate(filter(None, chunks)):
            key = (repr(chunk.source.log_filter.topics), chunk.last) if chunk.source.is_mergeable else index
            groups.setdefault(key, []).append(chunk)
        requests += [request for group in groups.values() for request in _merge_chunks(snapshot, group)]
    return requests


def _merge_chunks(snapshot: IndexSnapshot, chunks: list[LogRange]) -> list[_LogRequest]:
    """One request with a list of addresses where the node allows that span, else one request for each."""
    filters = [chunk.source.log_filter for chunk in chunks]
    merged = _LogRequest(LogFilter([str(each.address) for each in filters], filters[0].topics), chunks)
    if len(chunks) > 1 and merged.width <= snapshot.index.logs.clamp_range_size(merged.log_filter, MAX_MERGED_SPAN):
        return [merged]
    return [_LogRequest(log_filter, [chunk]) for log_filter, chunk in zip(filters, chunks, strict=True)]


def _reduce_span_estimates(snapshot: IndexSnapshot, request: _LogRequest, response: list[Log] | FlyError) -> None:
    """After a response that is an error or may be truncated."""
    reader, log_filter, width = snapshot.index.logs, request.log_filter, request.width
    span = reader.reduce_range_size(log_filter, width, response) if isinstance(response, FlyError) else width // 2
    if reader.clamp_range_size(log_filter, width) == width:  # the node stated no narrower limit
        for chunk in request.chunks:
            if chunk.last - chunk.first >= span:
                snapshot.index.span_estimates.put(chunk.source.id, SpanEstimate(span, True))


def _update_span_estimate(snapshot: IndexSnapshot, chunk: LogRange, log_count: int) -> None:
    """Sizes the source's next request by a complete response."""
    span, was_refused = get_span_estimate(snapshot, chunk.source)
    target_span = max(1, (chunk.last - chunk.first + 1) * _LOGS_PER_RESPONSE // max(log_count, 10))
    if log_count > _LOGS_PER_RESPONSE or target_span > span:
        estimate = SpanEstimate(min(target_span, 2 * span) if was_refused else target_span, was_refused)
        snapshot.index.span_estimates.put(chunk.source.id, estimate)


def _store_chunk(snapshot: IndexSnapshot, database: Connection, chunk: LogRange, logs: list[Log]) -> None:
    source, confirmed_block = chunk.source, snapshot.confirmed_block
    track_stream(database, source.id)
    reconcile_logs(database, source.id, chunk.first, chunk.last, logs, confirmed_block)
    update_tail(database, source.id, chunk.first, min(chunk.last, snapshot.last_settled_block), confirmed_block)
    if source.write_logs:
        source.write_logs(database, logs)
    snapshot.fetched_ranges.setdefault(source.id, []).append((chunk.first, chunk.last))
    first, last = chunk.first, min(chunk.last, confirmed_block)
    if first <= last:
        adjacent = "FROM covered WHERE stream = ? AND first <= ? AND last >= ?"
        parameters = (source.id, last + 1, first - 1)
        for other_first, other_last in database.execute(f"SELECT first, last {adjacent}", parameters).fetchall():
            first, last = min(first, other_first), max(last, other_last)
        database.execute(f"DELETE {adjacent}", parameters)
        database.execute("INSERT INTO covered VALUES (?, ?, ?)", (source.id, first, last))
