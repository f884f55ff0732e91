"""Fetches logs in ranges that the node accepts, learning its limits from its errors."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fly.core.errors import FlyError
from fly.core.request_context import get_current_request
from fly.evm.abi import Log
from fly.evm.methods import format_block_tag
from fly.evm.rpc import RpcClient, RpcError, RpcRequest

_STATED_RANGE = re.compile(r"(?:only|up to an?|limited to an?|range:?|ranges over) ([0-9][0-9,]*)(?: are| block| ra|$)")
# Where a node states no range limit, or a wrong one, the known limits of providers are tried in descending order.
_COMMON_RANGE_SIZES = (100_000, 10_000, 5000, 2000, 1000, 500, 100, 10)
# Below this range size even the last minutes would take hundreds of requests.
_MIN_RANGE_SIZE = 100
_TRUNCATION_COUNTS = (100, 500, 1000, 2000, 5000, 10_000)


class LogFilter(NamedTuple):
    address: str | Sequence[str] | None
    topics: Sequence[str | Sequence[str] | None]

    def build_request(self, from_block: int, to_block: int | str) -> RpcRequest[list[Log]]:
        params = {"topics": self.topics, "fromBlock": hex(from_block), "toBlock": format_block_tag(to_block)}
        if self.address:
            params["address"] = self.address
        return RpcRequest("eth_getLogs", [params], _parse_logs)

    @property
    def range_limit_name(self) -> str:
        """The public RPC's range limit depends on the filter's shape."""
        has_alternatives = any(isinstance(topic, list | tuple) for topic in self.topics)
        return f"log_span:{type(self.address).__name__}:{has_alternatives}"


class LogPage(NamedTuple):
    first: int
    last: int
    logs: list[Log]


def _parse_logs(entries: list[dict[str, Any]]) -> list[Log]:
    logs = (Log.from_rpc(entry) for entry in entries if not entry.get("removed"))
    return sorted(logs, key=lambda log: (log.block, log.log_index))


def is_truncated(logs: list[Log], range_size: int) -> bool:
    """Some nodes silently truncate at a round number of logs. Requesting each half of the range detects that."""
    return range_size > 1 and len(logs) in _TRUNCATION_COUNTS


class LogReader:
    def __init__(self, rpc: RpcClient) -> None:
        self.rpc = rpc

    def iter_logs_descending(
        self, log_filter: LogFilter, from_block: int, to_block: int, range_size: int = 10_000_000
    ) -> Iterator[LogPage]:
        """Adjacent ranges from `to_block` down to `from_block`. The range size grows while responses are small."""
        while to_block >= from_block:
            get_current_request().raise_if_ended()
            range_size = self.clamp_range_size(log_filter, min(range_size, to_block - from_block + 1))
            try:
                logs = self.rpc.request(log_filter.build_request(to_block - range_size + 1, to_block))
            except FlyError as error:
                range_size = self.reduce_range_size(log_filter, range_size, error)
                continue
            if is_truncated(logs, range_size):
                range_size //= 2
                continue
            yield LogPage(to_block - range_size + 1, to_block, logs)
            to_block -= range_size
            range_size *= 4 if len(logs) < 1000 else 1

    def get_max_range_size(self, log_filter: LogFilter) -> int | None:
        """The learned limit of the current node."""
        range_size = self.rpc.select_node().get_limit(log_filter.range_limit_name)
        return int(range_size) if range_size else None

    def clamp_range_size(self, log_filter: LogFilter, range_size: int) -> int:
        return min(range_size, self.get_max_range_size(log_filter) or range_size)

    def reduce_range_size(self, log_filter: LogFilter, range_size: int, error: FlyError) -> int:
        """The range size to retry with. Raises `error` if a smaller range would not help."""
        kind, text = (error.kind, error.text.lower()) if isinstance(error, RpcError) else (error.code, "")
        stated = _STATED_RANGE.search(text) if kind in ("range", "too_large") else None
        max_size = int(stated[1].replace(",", "")) if stated else 0
        if kind == "range" and not 0 < max_size < range_size:
            max_size = next((size for size in _COMMON_RANGE_SIZES if size < range_size), 0)
        if 0 < max_size < range_size:
            if max_size < _MIN_RANGE_SIZE:
                raise FlyError(
                    "log_span_too_small",
                    f"{self.rpc.endpoint.host} serves logs for fewer than {_MIN_RANGE_SIZE} blocks at a time. "
                    "Set FLY_LOGS_RPC_URL to a node that allows wider ranges.",
                    outside_text=error.details.get("outside_text"),
                ) from None
            self.rpc.select_node().set_limit(log_filter.range_limit_name, self.clamp_range_size(log_filter, max_size))
            return max_size
        if range_size > 1 and kind in ("too_large", "rpc_reply_too_large", "rpc_timeout"):
            return range_size // 2
        raise error
