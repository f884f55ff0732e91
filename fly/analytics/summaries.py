"""The figures that accompany a launch in every result."""

from collections.abc import Iterable
from decimal import Context
from fractions import Fraction
from math import prod
from typing import NamedTuple

from fly.chain import ChainClient
from fly.core.errors import FlyError
from fly.deployment import Deployment
from fly.evm.batch import CallBatch, Deferred
from fly.index.block_times import BlockTime
from fly.launchpads.imitation import find_imitated_asset
from fly.launchpads.registry import LaunchpadRegistry
from fly.launchpads.types import LaunchState
from fly.rules.intent import Launch
from fly.uniswap.routing import list_paths, request_price

# A pool stores the square root of its price, so a round rate would otherwise be slightly off.
_RATE_PRECISION = Context(prec=12)


class LaunchSummary(NamedTuple):
    state: LaunchState
    name: str | None
    symbol: str | None
    launch_time: BlockTime | None  # None where the launch's block is unknown
    age_seconds: int | None
    imitated_symbol: str | None  # of a listed asset
    stable_rate: Fraction | None  # base units of the stable asset for one of the pair, at the pools' spot price


class LaunchSummaryLoader:
    """Request each launch's state, execute `batch`, then call `build_summary`."""

    def __init__(self, chain: ChainClient, launchpads: LaunchpadRegistry) -> None:
        self.batch = chain.create_batch()
        self._launchpads, self._deployment = launchpads, chain.deployment
        self._timestamp = self.batch.request_timestamp()
        self._stable_rates: dict[str, Deferred[Fraction | None]] = {}  # by pair

    def request_state(self, launch: Launch) -> Deferred[LaunchState]:
        if launch.pair.address not in self._stable_rates:
            self._stable_rates[launch.pair.address] = request_stable_rate(
                self.batch, self._deployment, launch.pair.address
            )
        return self._launchpads.request_state(self.batch, launch)

    def request_row_state(self, launch: Launch) -> Deferred[LaunchState]:
        """For one of several launches. An untrusted one whose state cannot be read is `unverified`, and no error."""
        state = self.request_state(launch)
        if self._launchpads.get_adapter(launch.launchpad).is_trusted:
            return state
        return Deferred(lambda: _resolve_untrusted_state(launch, state))

    def build_summary(
        self, state: LaunchState, name: str | None, symbol: str | None, block_time: BlockTime | None = None
    ) -> LaunchSummary:
        """`block_time` is that of the launch's block, for a `state` that has no launch time."""
        imitated_symbol = find_imitated_asset(self._deployment, state.launch.token, name, symbol)
        launch_time = block_time if state.launched_at is None else BlockTime(state.launched_at)
        age_seconds = max(0, self._timestamp.get_result() - launch_time.timestamp) if launch_time else None
        rate = self._stable_rates.get(state.launch.pair.address)
        stable_rate = rate.get_result() if rate else None
        return LaunchSummary(state, name, symbol, launch_time, age_seconds, imitated_symbol, stable_rate)


def request_stable_rate(batch: CallBatch, deployment: Deployment, pair: str) -> Deferred[Fraction | None]:
    paths = list_paths(deployment, pair, deployment.stable.address)
    if not paths:
        return Deferred.from_value(None)
    # The first path uses the pools that the deployment lists first.
    prices = [request_price(batch, deployment, hop) for hop in paths[0]]
    return Deferred(lambda: compute_path_rate(price.get_result() for price in prices))


def compute_path_rate(prices: Iterable[Fraction | None]) -> Fraction | None:
    """From the price of each hop."""
    exact = Fraction(prod(price or 0 for price in prices))
    return Fraction(_RATE_PRECISION.divide(*exact.as_integer_ratio())) or None


def _resolve_untrusted_state(launch: Launch, deferred_state: Deferred[LaunchState]) -> LaunchState:
    try:
        return deferred_state.get_result()
    except FlyError:
        return LaunchState(launch, "unverified", None, 0, 0)
