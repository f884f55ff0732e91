"""Block timestamps, which the public RPC omits from logs."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Mapping, Sequence
from sqlite3 import Connection
from typing import NamedTuple

from fly.evm import methods
from fly.evm.rpc import BATCH_SIZE, RpcRequest
from fly.index.snapshot import HeadChangedError, IndexSnapshot

MAX_HEADER_ROUNDS = 5


class BlockTime(NamedTuple):
    timestamp: int
    is_exact: bool = True


def build_time_request(block: int, times: dict[int, int]) -> RpcRequest[None]:
    """For a batch that discards responses: adds the timestamp to `times`, unless the node lacks `block`."""
    request = methods.get_block(block)

    def record_time(response: object) -> None:
        if response:
            times[block] = request.parse(response).timestamp

    return RpcRequest(request.method, request.params, record_time, lambda _: None)


def store_block_times(database: Connection, times: Mapping[int, int]) -> None:
    database.executemany("INSERT OR IGNORE INTO blocks VALUES (?, ?, NULL, 0)", times.items())


def estimate_block_time(snapshot: IndexSnapshot, block: int, extra_times: Mapping[int, int]) -> BlockTime:
    """Without a request: from the nearest blocks that the index or `extra_times` has."""
    known_times = sorted((*_read_known_times(snapshot, block)[1:], *extra_times.items()))
    index = bisect_left(known_times, (block, 0))
    high, latest = known_times[index]
    if high == block:
        return BlockTime(latest)
    if index == 0:
        return BlockTime(latest - (high - block) * snapshot.index.deployment.block_time_ms // 1000, False)
    low, earliest = known_times[index - 1]
    return BlockTime(earliest + (latest - earliest) * (block - low) // (high - low), earliest == latest)


class BlockClock:
    """Bounds each block's timestamp by the nearest stored blocks. Timestamps never decrease."""

    def __init__(self, snapshot: IndexSnapshot) -> None:
        self._snapshot = snapshot
        self._intervals: list[tuple[int, int, int, int]] = []  # two adjacent stored blocks, then their timestamps

    def get_bounds(self, block: int) -> tuple[int, int]:
        """The earliest and the latest possible timestamp."""
        return self._find_interval(block)[2:]

    def estimate_time(self, block: int) -> int:
        low, high, earliest, latest = self._find_interval(block)
        if low < 0:
            return latest - (high - block) * self._snapshot.index.deployment.block_time_ms // 1000
        return earliest + (latest - earliest) * (block - low) // (high - low or 1)

    def _find_interval(self, block: int) -> tuple[int, int, int, int]:
        index = bisect_left(self._intervals, (block,))
        for interval in self._intervals[max(0, index - 1) : index + 1]:
            if interval[0] < block < interval[1] or interval[0] == block == interval[1]:
                return interval
        (low, earliest), (high, latest) = _read_known_times(self._snapshot, block)[-2:]
        insort(
            self._intervals,
            interval := (high, high, latest, latest) if high == block else (low, high, earliest, latest),
        )
        return interval


def select_header_sample(blocks: Sequence[int], count: int = BATCH_SIZE) -> list[int]:
    """Spread over the sorted `blocks`, since each header narrows the bounds of its neighbours too."""
    return sorted({blocks[(len(blocks) - 1) * index // (count - 1)] for index in range(count)}) if blocks else []


def fetch_block_times(
    snapshot: IndexSnapshot, blocks: Iterable[int], needs_exact_time: Callable[[int, int], bool]
) -> tuple[dict[int, int], list[int]]:
    """Each block's timestamp, and the blocks that need an exact one but have an interpolated one.

    `needs_exact_time` receives the bounds of a block's timestamp.
    """
    unresolved = all_blocks = sorted(set(blocks))
    for rounds_left in range(MAX_HEADER_ROUNDS, -1, -1):
        clock = BlockClock(snapshot)
        bounds = ((block, *clock.get_bounds(block)) for block in unresolved)
        unresolved = [block for block, low, high in bounds if low != high and needs_exact_time(low, high)]
        if not unresolved or not rounds_left:
            break
        snapshot.fetch_blocks(select_header_sample(unresolved))
    return {block: clock.estimate_time(block) for block in all_blocks}, unresolved


def filter_blocks_until(snapshot: IndexSnapshot, blocks: Sequence[int], end_time: int) -> list[int]:
    """Those of `blocks` whose timestamp is at most `end_time`."""
    times, _ = fetch_block_times(snapshot, blocks, lambda earliest, latest: earliest <= end_time < latest)
    return [block for block, time in times.items() if time <= end_time]


def _read_known_times(snapshot: IndexSnapshot, block: int) -> list[tuple[int, int]]:
    """A placeholder, and then `block` itself or the nearest stored block on each side."""
    lower_bound = "SELECT coalesce(max(number), 0) FROM blocks WHERE number <= ?1"
    upper_bound = "SELECT min(number) FROM blocks WHERE number >= ?1"
    query = f"SELECT number, time FROM blocks WHERE number BETWEEN ({lower_bound}) AND ({upper_bound}) ORDER BY 1"
    if not (known_times := snapshot.read(query, block)):  # the head is stored until it is rolled back
        raise HeadChangedError
    return [(-1, 0), *known_times]
