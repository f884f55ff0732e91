"""Sends several log queries together."""

from collections.abc import Iterator, Sequence

from fly.core.errors import FlyError
from fly.evm.abi import Log
from fly.evm.logs import LogFilter, LogReader, is_truncated
from fly.evm.rpc import RpcRequest
from fly.index.backfill import MAX_MARKET_RESPONSE_BYTES

type LogQuery = tuple[LogFilter, int, int]  # with its first and last block


def iter_responses(reader: LogReader, queries: Sequence[LogQuery]) -> Iterator[list[Log]]:
    """In one round trip. A query that the node refuses or may have truncated is repeated in narrower ranges."""
    requests: list[RpcRequest] = [log_filter.build_request(first, last) for log_filter, first, last in queries]
    try:
        responses = reader.rpc.request_batch(
            *(
                request._replace(on_error=lambda _: None, max_response_bytes=MAX_MARKET_RESPONSE_BYTES)
                for request in requests
            )
        )
    except FlyError:
        responses = [None] * len(queries)
    for (log_filter, first, last), logs in zip(queries, responses, strict=True):
        if logs is None or is_truncated(logs, last - first + 1):
            yield from (page.logs for page in reader.iter_logs_descending(log_filter, first, last))
        else:
            yield logs
