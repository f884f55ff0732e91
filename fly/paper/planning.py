"""Plans for the paper wallet: what is refused, and the gas of each step."""

from fly.amounts import ETH
from fly.evm.batch import CallBatch
from fly.evm.hashing import ZERO_ADDRESS
from fly.evm.simulation import SimulationResult
from fly.evm.transaction import Step
from fly.paper.sale_simulation import find_sale_error
from fly.rules.decoders.plan import decode_step
from fly.rules.intent import DecodeContext, Intent
from fly.settings.paper import create_paper_refusal
from fly.trading.direct_account import DirectAccount
from fly.trading.plans import PlanDraft
from fly.trading.probes import find_outcome_error
from fly.trading.simulator import ANY_PRICE, DraftSimulator, Prediction, Simulation
from fly.trading.typical_gas import ETH_TRANSFER_GAS, GAS_BY_KIND, estimate_trade_gas

_UNSUPPORTED = "its result would have to exist on the real chain"


class PaperAccount(DirectAccount):
    def require_direct(self, action: str) -> None:
        if action in ("launch", "claim fees"):
            raise create_paper_refusal(action, _UNSUPPORTED)


class PaperSimulator(DraftSimulator):
    """The node simulates a buy or a swap, with every check of a real one. Amounts come from the paper quote."""

    def request_prediction(self, batch: CallBatch, sender: str, draft: PlanDraft) -> Prediction | None:
        order = draft.quote.order if draft.quote else None
        return super().request_prediction(batch, sender, draft) if order and order.kind != "sell" else None

    def simulate_draft(
        self, sender: str, draft: PlanDraft, intent: Intent, prediction: Prediction | None
    ) -> Simulation:
        if intent.kind in ("graduate", "launch", "claim"):
            raise create_paper_refusal(intent.kind, _UNSUPPORTED)
        simulation = Simulation(None, None)
        if intent.kind in ("buy", "swap"):
            simulation = super().simulate_draft(sender, draft, intent, prediction)
            # Other unfunded wallets are exempt from this refusal, since their plans are never sent.
            if not (self._chain.can_simulate or self._launchpads.get_intent_adapter(intent).is_trusted):
                simulation = Simulation(None, None, find_outcome_error(intent, None, draft.quoted_out))
        elif draft.quote:
            simulation = Simulation(None, None, find_sale_error(self._chain, self._launchpads, draft.quote))
        context = DecodeContext(self._chain.deployment, sender, draft.launches)
        hop_count = len(draft.quote.hops) if draft.quote else 0
        results = simulation.results or [
            SimulationResult(True, b"", _estimate_gas(step, context, hop_count))
            for step in draft.build_steps(ANY_PRICE)
        ]
        return Simulation(results, None, simulation.error)


def _estimate_gas(step: Step, context: DecodeContext, hop_count: int) -> int:
    intent = decode_step(step, context)
    if intent.is_trade:
        return estimate_trade_gas(intent.curve != ZERO_ADDRESS, hop_count)
    return ETH_TRANSFER_GAS if (intent.kind, intent.asset_in) == ("transfer", ETH) else GAS_BY_KIND[intent.kind]
