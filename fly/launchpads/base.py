"""What a launchpad's adapter provides. A `request_` method adds its calls to `batch` and does no I/O."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from fly.amounts import Asset
from fly.chain import ChainClient
from fly.deployment import Deployment
from fly.evm.abi import Event, Log
from fly.evm.batch import CallBatch, Deferred
from fly.evm.reverts import RevertReasons
from fly.evm.transaction import Step
from fly.launchpads.types import (
    CurveState,
    FeeRates,
    Fill,
    LaunchQuote,
    LaunchRequest,
    LaunchState,
    LaunchTerms,
    PendingFees,
    RawTokenMetadata,
    TradeResult,
)
from fly.rules.intent import Intent, Launch
lazy from fly.launchpads.logs import LaunchpadLogs


class Launchpad(Protocol):
    name: str
    factory: str
    launch_event: Event  # of the factory
    # Whether pinned code fixes how its factory and tokens behave. If not, a simulation must show each outcome.
    is_trusted: bool

    def __init__(self, chain: ChainClient) -> None: ...
    @property
    def revert_reasons(self) -> RevertReasons: ...
    @property
    def logs(self) -> LaunchpadLogs: ...
    @property
    def token_creator(self) -> TokenCreator: ...
    @property
    def creator_fees(self) -> CreatorFees: ...
    @property
    def curve_market(self) -> CurveMarket | None:
        """None where every launch starts in its pool."""

    def request_launch(self, batch: CallBatch, address: str) -> Deferred[Launch | None]:
        """The factory's record; None where `address` is not one of its tokens. An unlisted pair has no decimals yet."""

    def decode_launch(self, log: Log) -> Launch:
        """From a `launch_event`, as `build_launch_from_event` does."""

    def build_launch_from_event(self, token: str, curve_address: str, creator: str, pair: str) -> Launch:
        """The fee recipient, the pool and an unlisted pair's decimals are defaults until `request_state` reads them."""

    def list_candidate_tokens(self, steps: Sequence[Step]) -> list[str]:
        """The tokens that another program's calls concern without naming them."""

    def request_state(self, batch: CallBatch, launch: Launch) -> Deferred[LaunchState]: ...
    def request_fee_rates(
        self, batch: CallBatch, launch: Launch, state: Deferred[LaunchState], buyer: str | None
    ) -> Deferred[FeeRates]:
        """Without `buyer` the snipe tax, which no seller pays, is zero."""

    def request_snipe_window(self, batch: CallBatch, launch: Launch) -> Deferred[int]: ...
    def request_snipe_taxes(self, batch: CallBatch, launch: Launch) -> Deferred[list[int | None]]:
        """The rate in each second of the snipe window; None where it is unknown."""

    def request_metadata(self, batch: CallBatch, launch: Launch) -> Deferred[RawTokenMetadata]: ...
    @staticmethod
    def decode_trade_result(intent: Intent, logs: Sequence[Log], deployment: Deployment) -> TradeResult:
        """What a transaction moved, from the logs of its simulation or its receipt.

        Instances share a ledger, so `deployment` may lack this launchpad. Raises FlyError if it is needed.
        """

    def list_required_contracts(self, uses_pools: bool) -> set[str]:
        """The launchpad's contracts that a call relies on besides its target."""


class CurveMarket(Protocol):
    """Trading on a launch's bonding curve, and its graduation to the pool."""

    def has_known_pool(self, launch: Launch) -> bool: ...
    def simulate_graduation(self, batch: CallBatch, launch: Launch) -> None:
        """Later calls of `batch` see the pool of a launch that is stuck graduating."""

    def quote_trade(self, side: str, amount: int, state: LaunchState, fee_rates: FeeRates) -> Fill: ...
    def quote_simulated_trade(self, side: str, amount: int, held: int, curve: CurveState, fee_rates: FeeRates) -> Fill:
        """For a wallet whose `held` tokens were never taken from `curve`. Reads only its three reserve fields."""

    def apply_fill(self, side: str, fill: Fill, state: LaunchState) -> LaunchState: ...
    def build_trade_step(self, side: str, launch: Launch, amount: int, min_out: int, recipient: str) -> Step: ...
    def build_graduation_steps(self, state: LaunchState) -> list[Step]:
        """For a launch whose phase is graduating."""

    def get_gas_floor(self, state: LaunchState, amount_out: int, slippage_bps: int) -> int: ...


class TokenCreator(Protocol):
    @property
    def max_text_bytes(self) -> Mapping[str, int]: ...
    @property
    def spender(self) -> str:
        """The contract that takes a first buy's input."""

    def request_terms(self, batch: CallBatch, wallet: str, pairs: list[Asset]) -> Deferred[LaunchTerms]: ...
    def request_launch_quote(self, batch: CallBatch, wallet: str, request: LaunchRequest) -> Deferred[LaunchQuote]: ...


class CreatorFees(Protocol):
    def search_launches(self, wallet: str, head: int) -> tuple[list[Log], int]:
        """The logs of the launches that may pay `wallet`, the latest first, and the count of unsearched blocks.

        The first topic of each log is the token.
        """

    def request_escrow(self, batch: CallBatch) -> Deferred[str | None]:
        """The contract that holds credited fees; None where it cannot be read."""

    def request_credited(self, batch: CallBatch, escrow: str, wallet: str, asset: Asset) -> Deferred[int]: ...
    def request_pending_fees(
        self, batch: CallBatch, launch: Launch, state: Deferred[LaunchState]
    ) -> Deferred[PendingFees | None]:
        """None where no contract is known to report them."""

    def build_claim_step(self, escrow: str, asset: Asset) -> Step: ...
