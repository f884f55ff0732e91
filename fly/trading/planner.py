"""Turns a draft into a plan: simulates it, fixes its minimum output and its gas, and evaluates it."""

import time

from fly.amounts import ETH
from fly.chain import ChainClient
from fly.core.errors import FlyError
from fly.evm import methods
from fly.evm.batch import CallBatch, Deferred
from fly.evm.hashing import ZERO_ADDRESS, to_checksum_address
from fly.evm.simulation import SimulationResult
from fly.evm.transaction import Step
from fly.launchpads.types import TradeResult
from fly.rules.evaluate import Verdict, decode_plan_or_reject, reject_over_cap
from fly.rules.intent import Intent
from fly.rules.plan import PLAN_TTL_SECONDS, Plan
from fly.rules.root_approval import MAX_APPROVAL_SECONDS
from fly.trading.account import Account
from fly.trading.fingerprints import compute_fingerprint
from fly.trading.hot_wallet import HotWallet
from fly.trading.plans import PLACEHOLDER_WALLET, PlanDraft, PreparedPlan, SlippageBounds, create_prepared_id
from fly.trading.quoter import Quoter
from fly.trading.simulator import ANY_PRICE, DraftSimulator, Simulation
from fly.wallet.authorizer import ChainState
from fly.wallet.signer import PolicyError

# The steps of a plan that is sent in its last second must still be mined.
_DEADLINE_SECONDS = PLAN_TTL_SECONDS + 30
# Root approval is offline, so its deadline is the approval's lifetime less 300 s of clock skew.
ROOT_DEADLINE_SECONDS = MAX_APPROVAL_SECONDS - 300
_GAS_MARGIN = 20_000
# The verdicts that the cap for one transaction takes precedence over.
_LATER_VERDICTS = ("impact_cap", "per_tx_cap", "daily_cap", "gas_cap", "gas_reserve", "confirm_above", "")


class Planner:
    def __init__(
        self, chain: ChainClient, simulator: DraftSimulator, quoter: Quoter, wallet: HotWallet, account: Account
    ) -> None:
        self._chain = chain
        self._simulator = simulator
        self._quoter = quoter
        self._wallet = wallet
        self._account = account

    def build_fixed_plan(self, sender: str, draft: PlanDraft) -> PreparedPlan:
        """For a draft that depends on no further read."""
        return self.build_plan(sender, self._chain.create_batch(), Deferred.from_value(draft), draft)

    def build_plan(
        self, sender: str, batch: CallBatch, deferred_draft: Deferred[PlanDraft], predicted: PlanDraft | None = None
    ) -> PreparedPlan:
        """Executes `batch`. Where `predicted` has the same steps as the draft, that is the only round trip."""
        chain, wallet = self._chain, self._wallet
        eth_balance = batch.request_balance(ZERO_ADDRESS, sender)
        chain_id, deferred_head = batch.add_request(methods.get_chain_id()), batch.add_request(methods.get_block())
        prediction = self._simulator.request_prediction(batch, sender, predicted) if predicted else None
        batch.execute()
        chain.require_chain_id(chain_id.get_result())
        head = deferred_head.get_result()
        self._quoter.base_fee = head.base_fee
        draft = deferred_draft.get_result()
        balance = 2**128 if sender == PLACEHOLDER_WALLET else eth_balance.get_result()
        chain_state = ChainState(head.number, head.timestamp, compute_max_fee(head), balance)
        plan = self._create_plan(sender, draft)
        context = plan.build_decode_context(chain.deployment)
        intent = decode_plan_or_reject(draft.build_steps(ANY_PRICE), context, wallet.policy)
        if isinstance(intent, Verdict):
            raise PolicyError(intent)

        simulation = Simulation(None, None, draft.blocking_error)
        if not draft.blocking_error:
            simulation = self._simulator.simulate_draft(sender, draft, intent, prediction)
        results, error = simulation.results, simulation.error
        trade = simulation.trade or TradeResult(intent.amount_in, draft.quoted_out, intent.asset_out.address)
        if trade.amount_out < draft.limit_out and not error:
            output, limit = (intent.asset_out.format(amount) for amount in (trade.amount_out, draft.limit_out))
            error = FlyError("price_moved", f"The output {output} is below the limit price's minimum {limit}.")

        plan = plan._replace(id=wallet.id_prefix + _format_prepared_id(intent, plan), expected_out=trade.amount_out)
        now = max(int(time.time()), head.timestamp)
        for seconds in (_DEADLINE_SECONDS, ROOT_DEADLINE_SECONDS):
            bounds = SlippageBounds(trade.amount_out, draft.slippage_bps, now + seconds)
            if bounds.min_out < draft.limit_out:
                bounds = SlippageBounds(draft.limit_out, 0, bounds.deadline)
            plan = plan._replace(steps=_set_gas_limits(draft.build_steps(bounds), results, draft.gas_floor))
            verdict = self.evaluate_plan(plan, chain_state)
            if verdict.needs != "root":
                break
        # The plan may fit the caps only because the curve is nearly full, while the request had the wrong unit.
        cap = wallet.policy.max_per_tx.get(intent.asset_in.address, draft.requested_in)
        if (
            draft.requested_in > max(cap, intent.amount_in)
            and verdict.code in _LATER_VERDICTS
            and verdict.needs != "root"
        ):
            verdict = reject_over_cap(intent.asset_in, draft.requested_in, cap, cap)
        # A rejection by the operator's limits takes precedence over an insufficient balance.
        is_rejected = (
            wallet.can_send and verdict.outcome == "reject" and verdict.code not in ("gas_reserve", "zero_minimum")
        )
        if intent.is_trade and not bounds.min_out and not is_rejected:
            raise FlyError("zero_minimum", "The amount is so small that the minimum output would be zero. Trade more.")
        if error and not is_rejected:
            raise error
        intent = intent._replace(min_out=bounds.min_out) if intent.is_trade else intent
        gas_used = sum(result.gas_used for result in results or ())
        return PreparedPlan(plan, intent, verdict, chain_state, draft, gas_used, trade.launch_state)

    def evaluate_plan(self, plan: Plan, chain_state: ChainState) -> Verdict:
        """The verdict that the signer would give now."""
        wallet = self._wallet
        try:
            verdict, intent, _ = wallet.create_authorizer(plan.wallet).authorize_plan(plan, chain_state)
            if wallet.can_send_from(plan.wallet):
                wallet.signer.require_plan_allowed(plan, intent, wallet.caller, wallet.settings)
            return verdict
        except FlyError as error:  # a damaged ledger stops writes, not reads
            return Verdict("reject", error.code, error.message)

    def _create_plan(self, sender: str, draft: PlanDraft) -> Plan:
        return Plan(
            id="",
            wallet=sender,
            steps=(),
            launches=draft.launches,
            impact_bps=draft.impact_bps,
            fingerprint=compute_fingerprint(sender, draft.request_key),
            logo=draft.logo,
            session=self._wallet.session,
            owner=ZERO_ADDRESS if self._account.is_direct else str(self._account.owner_address),
            escrow=draft.escrow,
            strategy=draft.strategy,
            role=draft.role,
            dry_run=self._wallet.settings.dry_run,
            sells_balance=draft.sells_balance,
        )


def compute_max_fee(head: methods.Block) -> int:
    """The chain orders by arrival, so there is no priority fee. Only the base fee is paid; this allows it to double."""
    return 2 * head.base_fee


def add_gas_margin(gas_used: int) -> int:
    """`gas_used` is net of refunds and may omit the chain's data fee, which varies."""
    return gas_used * 3 // 2 + _GAS_MARGIN


def compute_gas_used(gas_limit: int) -> int:
    """What the simulation that set `gas_limit` used."""
    return -(-(gas_limit - _GAS_MARGIN) * 2 // 3)


def _set_gas_limits(steps: list[Step], results: list[SimulationResult] | None, gas_floor: int) -> tuple[Step, ...]:
    if results:
        steps = [step._replace(gas=add_gas_margin(each.gas_used)) for step, each in zip(steps, results, strict=True)]
    return (*steps[:-1], steps[-1]._replace(gas=max(steps[-1].gas, gas_floor)))


def _format_prepared_id(intent: Intent, plan: Plan) -> str:
    paid = [intent.asset_in.format(intent.amount_in), intent.asset_in.label]
    fields = {
        "launch": [*paid, "fee", ETH.format(intent.fee), "ETH", f"tax_bps={intent.creator_tax_bps}"],
        "transfer": paid,
        "claim": [intent.asset_out.label],
        "graduate": [to_checksum_address(intent.token)],
    }.get(intent.kind, [*paid, intent.asset_out.label])
    for payee in dict.fromkeys((intent.recipient, *intent.beneficiaries)):
        if payee != plan.payer:
            fields += ["to", to_checksum_address(payee)]
    return create_prepared_id(intent.kind, *fields)
