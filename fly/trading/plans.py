"""A plan before and after its simulation."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from fly.amounts import subtract_bps_floor
from fly.core.errors import FlyError
from fly.evm.hashing import ZERO_ADDRESS
from fly.evm.transaction import Step
from fly.launchpads.types import TradeResult
from fly.rules.intent import Intent, Launch
from fly.settings.paper import PAPER_WALLET
lazy from fly.evm.simulation import SimulationResult
lazy from fly.rules.evaluate import Verdict
lazy from fly.rules.plan import Plan
lazy from fly.trading.quoter import Quote
lazy from fly.wallet.authorizer import ChainState

# Used where no wallet is set. Nobody holds its key.
PLACEHOLDER_WALLET = "0x" + "f1" * 20
# These hold nothing on the chain, so a simulation gives them its input.
UNFUNDED_WALLETS = (PLACEHOLDER_WALLET, PAPER_WALLET)
DEFAULT_SLIPPAGE_BPS = 100


class SlippageBounds(NamedTuple):
    expected_out: int
    slippage_bps: int
    deadline: int

    @property
    def min_out(self) -> int:
        return subtract_bps_floor(self.expected_out, self.slippage_bps)


type StepBuilder = Callable[[SlippageBounds], list[Step]]


type SimulatedCall = tuple[str, Step]  # with its sender


class Probe(NamedTuple):
    """Calls that are simulated around a plan's steps to check its outcome. They are never signed."""

    before: Sequence[SimulatedCall]
    after: Sequence[SimulatedCall]
    # Takes what the plan's logs show, and the results of `before` and `after`.
    find_error: Callable[[TradeResult, Sequence[SimulationResult]], FlyError | None]
    # Where set, it gives the plan's output from those results, in place of the logs.
    measure_output: Callable[[Sequence[SimulationResult]], int] | None = None


class PlanDraft(NamedTuple):
    """The gas limits of its steps are those for a node that cannot simulate."""

    build_steps: StepBuilder
    request_key: str  # from fingerprints.py: what was requested, whatever the market then did
    launches: Mapping[str, Launch] = {}
    quoted_out: int = 0
    requested_in: int = 0  # where a nearly full curve takes less than was requested
    filled_in: int = 0  # what such a curve takes of steps that offer more
    impact_bps: int = 0
    slippage_bps: int = 0
    limit_out: int = 0  # a limit price's output, where it is above what the slippage allows
    gas_floor: int = 0
    warnings: Sequence[str] = ()
    blocking_error: FlyError | None = None  # raised unless the rules reject the plan anyway
    funding_call: SimulatedCall | None = None  # gives an unfunded wallet its input in a simulation
    logo: bytes = b""
    quote: Quote | None = None
    balance: int = 0  # of the input asset, for a trade
    token_names: tuple[str, str] | None = None  # untrusted: the name and the symbol of the traded launch
    probe: Probe | None = None
    # These four are copied to the plan.
    escrow: str = ZERO_ADDRESS
    strategy: str = ""
    role: str = ""
    sells_balance: bool = False


class PreparedPlan(NamedTuple):
    plan: Plan
    intent: Intent
    verdict: Verdict
    chain_state: ChainState
    draft: PlanDraft
    gas_used: int  # 0 where nothing was simulated
    launch_state: str

    def add_warnings(self, *warnings: str) -> PreparedPlan:
        return self._replace(draft=self.draft._replace(warnings=[*self.draft.warnings, *warnings]))


def create_prepared_id(*fields: str) -> str:
    """A client's approval prompt shows the id, so `fields` state what it approves."""
    return ":".join((*fields, os.urandom(10).hex()))
