"""The logs of all of the deployment's launchpads, as one source."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from operator import attrgetter
from typing import NamedTuple

from fly.amounts import BPS
from fly.deployment import Deployment
from fly.evm.abi import Log, encode_address_topic, from_hex
from fly.evm.bulk_calls import call_contracts
from fly.evm.erc20 import TRANSFERRED
from fly.evm.logs import LogFilter
from fly.evm.rpc import RpcClient, RpcRequest
from fly.index.database import get_log_key
from fly.launchpads.pool_logs import read_address, read_int256
from fly.launchpads.registry import LaunchpadRegistry
from fly.launchpads.types import Phase
from fly.rules.intent import Launch
from fly.uniswap.routing import V4_SWAPPED


class VenueLogs(NamedTuple):
    """A curve's trade, or one transaction's logs for one pool. They count only once a launch names `venue`."""

    venue: bytes  # a curve, or a pool's id
    logs: list[Log]
    key: int  # of the first trade
    may_be_launch: bool = True


class CombinedLogs:
    def __init__(self, deployment: Deployment, launchpads: LaunchpadRegistry) -> None:
        self.by_launchpad = {name: adapter.logs for name, adapter in launchpads.adapters.items()}  # by precedence
        self.curves = {name: logs.curves for name, logs in self.by_launchpad.items() if logs.curves}  # by launchpad
        self.untrusted_launchpads = {name for name, adapter in launchpads.adapters.items() if not adapter.is_trusted}
        self._deployment, self._pool_manager = deployment, deployment.contracts["pool_manager"]
        self._curve_topics = {topic for curves in self.curves.values() for topic in curves.trade_topics}
        self._charge_topics = {logs.pool_charge_topic for logs in self.by_launchpad.values()}
        # Every launch's trades.
        self.trade_filter = LogFilter(None, [sorted({*self._curve_topics, *self._charge_topics, V4_SWAPPED.topic})])
        # These identify the traders whom a pool's events omit.
        pool_manager = encode_address_topic(self._pool_manager)
        self.pool_transfer_filters = (
            LogFilter(None, [TRANSFERRED.topic, pool_manager]),
            LogFilter(None, [TRANSFERRED.topic, None, pool_manager]),
        )

    def build_curve_filters(self, launch: Launch) -> list[LogFilter]:
        return [self.curves[launch.launchpad].build_filter(launch)] if launch.has_curve else []

    def build_pool_filters(self, launch: Launch) -> list[LogFilter]:
        return self.by_launchpad[launch.launchpad].build_pool_filters(launch)

    def group_trade_logs(self, logs: list[Log]) -> Iterator[VenueLogs]:
        """`logs` match `trade_filter` or `pool_transfer_filters`, and are in chain order."""
        pool_logs = []
        for log in logs:
            if log.topics and log.topics[0] in self._curve_topics:
                yield VenueLogs(from_hex(log.address), [log], get_log_key(log))
            elif len(log.topics) > 1:
                pool_logs.append(log)
        for _, transaction_logs in groupby(pool_logs, attrgetter("block", "tx_hash")):
            yield from self._group_pool_logs(list(transaction_logs))

    def _group_pool_logs(self, logs: list[Log]) -> Iterator[VenueLogs]:
        hooks, transfers = self._deployment.launchpads_by_hook, list(filter(TRANSFERRED.matches, logs))
        swaps = [log for log in logs if log.address == self._pool_manager and V4_SWAPPED.matches(log)]
        charges = [log for log in logs if log.address in hooks and log.topics[0] in self._charge_topics]
        for pool_id in {swap.topics[1] for swap in swaps}:
            own_swaps, own_charges = ([log for log in each if log.topics[1] == pool_id] for each in (swaps, charges))
            # A launchpad's hook charges every swap but its own, unless the charge rounds to zero.
            may_be_launch = bool(own_charges) or any(
                read_address(swap, 2) in hooks or min(abs(read_int256(swap.data, offset)) for offset in (0, 32)) < BPS
                for swap in own_swaps
            )
            pool_logs = sorted((*own_swaps, *own_charges, *transfers), key=attrgetter("log_index"))
            yield VenueLogs(from_hex(pool_id), pool_logs, get_log_key(own_swaps[0]), may_be_launch)

    def fetch_phases(
        self, rpc: RpcClient, tokens: Sequence[str], *extra_requests: RpcRequest
    ) -> dict[str, tuple[str, Phase]]:
        """Each token's launchpad and phase, in the order of `tokens`. Omits those that no factory records."""
        # Trusted factories are called first, so that another one cannot consume their gas.
        launchpads = sorted(self.by_launchpad, key=self.untrusted_launchpads.__contains__)
        reads = {
            (name, token): self.by_launchpad[name].build_phase_calls(token) for name in launchpads for token in tokens
        }
        calls = [call for read in reads.values() for call in read]
        required_count = sum(len(read) for (name, _), read in reads.items() if name not in self.untrusted_launchpads)
        multicall = self._deployment.contracts["multicall"]
        results = iter(call_contracts(rpc, multicall, calls, *extra_requests, required_count=required_count))
        phases = {
            (name, token): self.by_launchpad[name].decode_phase(token, list(islice(results, len(read))))
            for (name, token), read in reads.items()
        }
        # The launchpad with the highest precedence comes last, and replaces the others.
        return {
            token: (name, phase)
            for token in tokens
            for name in reversed(self.by_launchpad)
            if (phase := phases[name, token])
        }
