"""Joins indexed launches with their current state."""

from collections.abc import Mapping, Sequence

from fly.evm.abi import to_hex
from fly.evm.rpc import RpcRequest
from fly.index.block_times import BlockTime, build_time_request, estimate_block_time, store_block_times
from fly.index.launches import Catalog, LaunchRow
from fly.launchpads.types import LaunchState, require_tradable


class LaunchTimes:
    """The timestamps of launch blocks, for launchpads whose contracts do not report them."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._snapshot = catalog, catalog.snapshot
        self._fetched_times: dict[int, int] = {}  # by block
        self._reported_times: dict[int, int] = {}  # by block

    def build_requests(self, rows: Sequence[LaunchRow]) -> list[RpcRequest]:
        """At most one header: that of the oldest undated row, which also bounds the later ones."""
        blocks = sorted(row.block for row in rows if not self._reports_time(row))
        undated = (block for block in blocks if not estimate_block_time(self._snapshot, block, {}).is_exact)
        block = next(undated, None)
        return [] if block is None else [build_time_request(block, self._fetched_times)]

    def record_times(self, states: Mapping[LaunchRow, LaunchState]) -> None:
        """Call after the requests. A launch that reports its time bounds those of its neighbours."""
        self._reported_times = {row.block: state.launched_at for row, state in states.items() if state.launched_at}
        if self._fetched_times:
            with self._snapshot.write_transaction() as database:
                store_block_times(database, self._fetched_times)

    def estimate_time(self, row: LaunchRow) -> BlockTime | None:
        """None where the launch's state has its time."""
        return None if self._reports_time(row) else estimate_block_time(self._snapshot, row.block, self._reported_times)

    def _reports_time(self, row: LaunchRow) -> bool:
        return self._snapshot.index.events.by_launchpad[self._catalog.get_launchpad(row)].reports_launch_time


def has_known_venue(state: LaunchState) -> bool:
    """Whether Fly knows where the launch trades and what it charges, and so can decode its trades."""
    return state.phase not in ("unpinned_hook", "unverified")


def require_known_venue(state: LaunchState, row: LaunchRow | None = None) -> None:
    """A record whose pair differs from that of the launch's event, in `row`, names a second pool."""
    if not has_known_venue(state):
        require_tradable(state)
    if row and to_hex(row.pair) != state.launch.pair.address:
        require_tradable(state._replace(phase="unverified"))
