"""Fetches all of a token's log filters for the same blocks, so that each transaction can be decoded at once."""

from collections.abc import Sequence
from functools import partial
from operator import attrgetter

from fly.core.errors import FlyError
from fly.evm.abi import Log
from fly.evm.logs import LogFilter, LogReader, is_truncated
from fly.evm.rpc import BATCH_SIZE, RpcRequest
from fly.index.backfill import MAX_SPAN

# More than a day, so that most tokens take one round trip.
_INITIAL_SPAN = 1_000_000
# Parsing takes about six times a response's size in memory.
_LOGS_PER_BATCH, _MAX_RESPONSE_BYTES = 5000, 7_000_000
_GROWTH_AFTER_REFUSAL, _MAX_GROWTH = 1.25, 500.0


class LogBatch:
    """Its requests record their own responses, so they can be part of any round trip."""

    def __init__(self, filters: Sequence[LogFilter], first_block: int, last_block: int, max_width: int) -> None:
        self.first_block, self.last_block = first_block, last_block
        self.width = min(max_width, last_block - first_block + 1)  # of one request
        self.requests: list[RpcRequest[None]] = []
        self.responses: dict[int, tuple[LogFilter, list[Log] | FlyError]] = {}  # by request index
        for start in range(first_block, last_block + 1, max_width):
            for log_filter in filters:
                self._add_request(log_filter, start, min(last_block, start + max_width - 1))

    def _add_request(self, log_filter: LogFilter, first_block: int, last_block: int) -> None:
        request = log_filter.build_request(first_block, last_block)
        record = partial(self._record_response, len(self.requests), log_filter)
        recording = RpcRequest(request.method, request.params, lambda result: record(request.parse(result)), record)
        self.requests.append(recording._replace(max_response_bytes=_MAX_RESPONSE_BYTES))

    def _record_response(self, index: int, log_filter: LogFilter, response: list[Log] | FlyError) -> None:
        self.responses[index] = log_filter, response


class TokenLogReader:
    """Sizes each batch by the previous one."""

    def __init__(self, reader: LogReader, filters: Sequence[LogFilter]) -> None:
        self._reader, self._filters = reader, filters
        self._span, self._growth, self._has_succeeded = _INITIAL_SPAN, _MAX_GROWTH, False

    def limit_span(self, transactions_per_block: float) -> None:
        """Avoids a first response that is too large. A trade has one log for each filter, or fewer."""
        if transactions_per_block:
            self._span = min(self._span, int(_LOGS_PER_BATCH / len(self._filters) / transactions_per_block) + 1)

    def plan_batch(self, first_block: int, last_block: int, is_descending: bool) -> LogBatch:
        """For as much of the range as one round trip allows, from its end if `is_descending`."""
        max_width = min(self._reader.clamp_range_size(log_filter, MAX_SPAN) for log_filter in self._filters)
        span = min(self._span, max_width * (BATCH_SIZE // len(self._filters)), last_block - first_block + 1)
        start = last_block - span + 1 if is_descending else first_block
        return LogBatch(self._filters, start, start + span - 1, max_width)

    def fetch_logs(self, batch: LogBatch) -> list[Log] | None:
        """In chain order, with no request if `batch` has been sent. None if a smaller batch must be planned."""
        span, logs = batch.last_block - batch.first_block + 1, list[Log]()
        try:
            if len(batch.responses) < len(batch.requests):
                self._reader.rpc.request_batch(*batch.requests)
            responses = list(batch.responses.values())
        except FlyError as error:
            responses = [(self._filters[0], error)]
        finally:
            batch.responses.clear()  # `batch` is in a reference cycle, which would retain its logs
        for log_filter, response in responses:
            if isinstance(response, FlyError):
                self._reader.reduce_range_size(log_filter, batch.width, response)
                if self._reader.clamp_range_size(log_filter, batch.width) == batch.width:  # no limit was stated
                    self._reduce_span(span)
                return None
            if is_truncated(response, batch.width):
                self._reduce_span(span)
                return None
            logs += response
        target_span = max(1, min(int(span * self._growth) + 1, span * _LOGS_PER_BATCH // max(1, len(logs))))
        if len(logs) > _LOGS_PER_BATCH or target_span > self._span:
            self._span = target_span
        self._growth, self._has_succeeded = min(_MAX_GROWTH, self._growth**2), True
        return sorted(logs, key=attrgetter("block", "log_index"))

    def _reduce_span(self, refused_span: int) -> None:
        """The first span is a guess, and may be far too wide."""
        self._span, self._growth = max(1, refused_span // (2 if self._has_succeeded else 4)), _GROWTH_AFTER_REFUSAL
