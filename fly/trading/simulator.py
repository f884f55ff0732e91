"""Simulates a draft with its probe, and reports what it would move."""

from collections.abc import Sequence
from typing import NamedTuple

from fly.chain import ChainClient
from fly.core.errors import FlyError
from fly.evm.batch import CallBatch, Deferred
from fly.evm.reverts import create_revert_error
from fly.evm.rpc import RpcRequest
from fly.evm.simulation import SimulationResult, simulate_steps
from fly.launchpads.registry import LaunchpadRegistry
from fly.launchpads.types import TradeResult
from fly.rules.intent import Intent
from fly.trading.plans import UNFUNDED_WALLETS, PlanDraft, SlippageBounds
from fly.trading.probes import build_launch_probe, build_receipt_probe, find_outcome_error
lazy from fly.session.contract import ERRORS as SESSION_REVERT_REASONS

ANY_PRICE = SlippageBounds(1, 0, 2**40)

type _Results = list[SimulationResult] | None


class Prediction(NamedTuple):
    """A simulation that was requested before the draft was known."""

    request: RpcRequest[_Results]
    results: Deferred[_Results]


class Simulation(NamedTuple):
    """`results`, one for each step, and `trade` are None unless the steps were simulated and succeeded."""

    results: _Results
    trade: TradeResult | None
    error: FlyError | None = None


class DraftSimulator:
    def __init__(self, chain: ChainClient, launchpads: LaunchpadRegistry) -> None:
        self._chain = chain
        self._launchpads = launchpads

    def request_prediction(self, batch: CallBatch, sender: str, draft: PlanDraft) -> Prediction | None:
        if not self._chain.can_simulate:
            return None
        request = _build_request(sender, draft)
        return Prediction(request, batch.add_request(request))

    def simulate_draft(
        self, sender: str, draft: PlanDraft, intent: Intent, prediction: Prediction | None
    ) -> Simulation:
        simulation = self._run_simulation(sender, draft, intent, prediction)
        is_trusted = self._launchpads.get_intent_adapter(intent).is_trusted
        # A sale stays possible on any node. An unfunded wallet's plans are never signed, and funding it can fail.
        is_exempt = intent.kind not in ("buy", "launch", "claim") or (
            sender in UNFUNDED_WALLETS and not simulation.trade
        )
        if is_trusted or is_exempt or simulation.error:
            return simulation
        return simulation._replace(error=self.check_outcome(sender, draft, intent, simulation.trade))

    def check_outcome(
        self, sender: str, draft: PlanDraft, intent: Intent, trade: TradeResult | None
    ) -> FlyError | None:
        """On an untrusted launchpad. `trade` is from a first simulation, which gives a new token's address."""
        error = find_outcome_error(intent, trade, draft.quoted_out)
        if error or trade is None or intent.kind == "buy":
            return error
        if intent.kind == "launch":
            probe = build_launch_probe(self._chain, intent, trade.asset_out, draft.quoted_out)
        else:
            probe = build_receipt_probe(self._chain.deployment, intent.asset_out, intent.recipient)
        probed = self._run_simulation(sender, draft._replace(probe=probe), intent, None)
        return probed.error or find_outcome_error(intent, probed.trade, draft.quoted_out)

    def _run_simulation(
        self, sender: str, draft: PlanDraft, intent: Intent, prediction: Prediction | None
    ) -> Simulation:
        if not self._chain.can_simulate:
            return Simulation(None, None)
        request, probe = _build_request(sender, draft), draft.probe
        is_predicted = prediction is not None and prediction.request.params == request.params
        results = prediction.results.get_result() if prediction and is_predicted else self._chain.rpc.request(request)
        if results is None:
            self._chain.suspend_simulation()
            return Simulation(None, None)
        probe_results = []
        if len(results) > 1:  # a request that fails as a whole has one result
            if probe:
                start, end = len(probe.before), len(results) - len(probe.after)
                results, probe_results = results[start:end], results[:start] + results[end:]
            if draft.funding_call and sender in UNFUNDED_WALLETS and not results.pop(-2).succeeded:
                return Simulation(None, None)  # no contract holds enough to fund the sender
        if error := find_simulation_error(self._launchpads, results, "The simulation failed"):
            return Simulation(None, None, error)
        trade = self._launchpads.decode_trade_result(intent, results[-1].logs)
        if probe and probe.measure_output:
            trade = trade._replace(amount_out=probe.measure_output(probe_results))
        return Simulation(results, trade, probe.find_error(trade, probe_results) if probe else None)


def find_simulation_error(
    launchpads: LaunchpadRegistry, results: Sequence[SimulationResult], prefix: str
) -> FlyError | None:
    failed = next((result for result in results if not result.succeeded), None)
    return (
        create_revert_error(failed, {**launchpads.revert_reasons, **SESSION_REVERT_REASONS}, prefix) if failed else None
    )


def _build_request(sender: str, draft: PlanDraft) -> RpcRequest[_Results]:
    calls = [(sender, step._replace(gas=0)) for step in draft.build_steps(ANY_PRICE)]
    if is_unfunded := sender in UNFUNDED_WALLETS:
        calls[-1:-1] = [draft.funding_call] if draft.funding_call else []
    if draft.probe:
        calls = [*draft.probe.before, *calls, *draft.probe.after]
    return simulate_steps(calls, sender if is_unfunded else None)
