"""The time window that a query requests, and the blocks that its result covers."""

from typing import NamedTuple

from fly.core.durations import parse_duration
from fly.core.errors import parse_argument
from fly.index.snapshot import IndexSnapshot

_ALL_HISTORY_SECONDS = 2**40


class Coverage(NamedTuple):
    from_block: int
    to_block: int
    confirmed_to_block: int
    is_complete: bool  # no earlier block could change the result
    duration_seconds: int  # estimated, from `from_block` to `to_block`


def compute_coverage(
    snapshot: IndexSnapshot, from_block: int, required_from_block: int, to_block: int | None = None
) -> Coverage:
    """`to_block` is the head by default, and any earlier one is incomplete."""
    to_block = snapshot.head.number if to_block is None else to_block
    duration_seconds = max(0, to_block - from_block + 1) * snapshot.index.deployment.block_time_ms // 1000
    is_complete = from_block <= required_from_block and to_block == snapshot.head.number
    return Coverage(from_block, to_block, max(0, snapshot.confirmed_to_block), is_complete, duration_seconds)


def parse_window_seconds(window: str) -> int:
    return _ALL_HISTORY_SECONDS if window.strip().lower() == "all" else parse_argument("window", parse_duration, window)
