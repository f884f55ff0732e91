"""What the index needs from a launchpad's adapter."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from fly.evm.abi import Log
from fly.evm.batch import CallBatch, CallResult
from fly.evm.logs import LogFilter
from fly.evm.multicall import CallResults
from fly.evm.rpc import RpcClient
from fly.launchpads.trades import TokenActivity
from fly.launchpads.types import CurveFill, LaunchCreated, Phase, PhaseChanged
from fly.rules.intent import Launch


class LaunchpadLogs(Protocol):
    """Log filters, their decoders, and bulk reads for many launches at once."""

    lifecycle_filter: LogFilter  # every launch and phase change
    pool_charge_topic: str  # of the hook's event for a swap's charges, whose next topic is the pool's id
    reports_launch_time: bool  # in `LaunchState.launched_at`; if not, the launch block's timestamp is used
    charges_buy_input: bool  # a pool buy's charges come off its input, and not off the tokens

    @property
    def curves(self) -> CurveLogs | None:
        """None where every launch starts in its pool."""

    def build_creator_filter(self, creator: str) -> LogFilter:
        """Matches the launches that `creator` made."""

    def build_launch_filter(self, token: str) -> LogFilter: ...
    def build_pool_filters(self, launch: Launch) -> list[LogFilter]: ...
    def get_reserved_holders(self, launch: Launch) -> dict[str, str]:
        """The launchpad's contracts that hold the token, by role."""

    def request_vault(self, batch: CallBatch) -> CallResult[str]:
        """The contract that locks the tokens that fees buy back. The call fails where there is none."""

    def get_system_addresses(self, launch: Launch) -> set[str]:
        """The addresses that count as neither holders nor traders."""

    def decode_launches(self, logs: list[Log]) -> Iterator[LaunchCreated]: ...
    def replay_logs(
        self, launch: Launch, logs: Iterable[Log], launch_position: tuple[int, int]
    ) -> Iterator[TokenActivity]:
        """One item per transaction. `logs` are in chain order. `resolve_prices` completes the trades' prices.

        `launch_position` is the block and the log index of the launch's event.
        """

    def decode_receipt(self, launch: Launch, logs: list[Log], launch_position: tuple[int, int]) -> TokenActivity:
        """From all logs of one transaction, at least one."""

    def build_phase_calls(self, token: str) -> list[tuple[str, bytes]]:
        """Targets and calldata, whose results `decode_phase` takes."""

    def decode_phase(self, token: str, results: CallResults) -> Phase | None:
        """None where `token` is not a launch. A full curve that nobody has swept still counts as a curve."""


class CurveLogs(Protocol):
    trade_topics: Sequence[str]  # of the events that `decode_fill` takes

    def build_filter(self, launch: Launch) -> LogFilter: ...
    def decode_phase_changes(self, logs: list[Log]) -> Iterator[PhaseChanged]: ...
    def decode_fill(self, log: Log) -> CurveFill | None: ...
    def fetch_raised_amounts(self, rpc: RpcClient, curves: Sequence[str]) -> list[int]: ...
