"""Builds a plan from transactions that another program built, so that the same limits can evaluate them."""

from fly.amounts import ETH, AmountSpec
from fly.chain import ChainClient
from fly.core.errors import FlyError, create_argument_error
from fly.evm import methods
from fly.evm.batch import CallBatch, Deferred
from fly.evm.hashing import ZERO_ADDRESS, to_checksum_address
from fly.evm.transaction import Step
from fly.execution.unsigned import UnsignedBatch
from fly.launchpads.registry import LaunchpadRegistry
from fly.launchpads.types import LaunchRequest
from fly.rules.evaluate import Verdict, decode_plan_or_reject
from fly.rules.intent import DecodeContext, Intent
from fly.trading.account import Account
from fly.trading.balance_check import request_balance_check
from fly.trading.fingerprints import compute_fingerprint, format_steps_key
from fly.trading.hot_wallet import HotWallet
from fly.trading.planner import Planner
from fly.trading.plans import PlanDraft, PreparedPlan
from fly.trading.probes import build_trade_probe
from fly.trading.quoter import Order, Quoter
from fly.trading.swap import require_no_snipe_tax
from fly.wallet.signer import PolicyError


class ExternalPlanner:
    def __init__(
        self,
        chain: ChainClient,
        launchpads: LaunchpadRegistry,
        quoter: Quoter,
        wallet: HotWallet,
        account: Account,
        planner: Planner,
    ) -> None:
        self._chain = chain
        self._launchpads = launchpads
        self._quoter = quoter
        self._wallet = wallet
        self._account = account
        self._planner = planner

    def compute_fingerprint(self, unsigned: UnsignedBatch) -> str:
        return compute_fingerprint(self._get_sender(unsigned), format_steps_key(unsigned.steps))

    def plan_transactions(self, unsigned: UnsignedBatch) -> PreparedPlan:
        chain, sender = self._chain, self._get_sender(unsigned)
        chain_id, nonce = chain.rpc.request_batch(
            methods.get_chain_id(), methods.get_transaction_count(sender, "pending")
        )
        chain.require_chain_id(chain_id)
        escrow = self._find_escrow(unsigned.steps[-1])
        launches = self._launchpads.find_launches_in_steps(unsigned.steps)
        payer = sender if self._account.is_direct else str(self._account.owner_address)
        context = DecodeContext(chain.deployment, payer, launches, self._wallet.session, escrow=escrow)
        intent = decode_plan_or_reject(unsigned.steps, context, self._wallet.policy)
        if isinstance(intent, Verdict):
            raise PolicyError(intent)
        if unsigned.first_nonce not in (None, nonce):
            raise FlyError("wrong_nonce", f"The wallet's next nonce is {nonce}. Omit the nonce, and Fly chooses it.")
        batch = chain.create_batch()
        draft = PlanDraft(lambda _: list(unsigned.steps), format_steps_key(unsigned.steps), launches, escrow=escrow)
        prepared = self._planner.build_plan(sender, batch, self._request_market(batch, intent, context, draft))

        # Whoever signs these may use the gas and the fee that they name, so the higher figures are evaluated.
        pairs = zip(prepared.plan.steps, unsigned.steps, strict=True)
        plan = prepared.plan._replace(steps=tuple(step._replace(gas=max(step.gas, given.gas)) for step, given in pairs))
        # The impact is that of the best route, so what a worse one loses counts as slippage, which binds exits too.
        expected = plan.expected_out if intent.kind == "launch" else max(plan.expected_out, prepared.draft.quoted_out)
        # On a curve the minimum is a price limit, so a partial fill is evaluated as if all of the input were spent.
        filled_in = prepared.draft.filled_in
        plan = plan._replace(expected_out=expected * intent.amount_in // filled_in if filled_in else expected)
        chain_state = prepared.chain_state._replace(max_fee=max(prepared.chain_state.max_fee, unsigned.highest_fee))
        verdict = self._wallet.create_authorizer(sender).authorize_plan(plan, chain_state).verdict
        if verdict.outcome != "reject" and not all(step.gas for step in plan.steps):
            raise create_argument_error("gas", "is required in each transaction, because this node cannot simulate")
        return prepared._replace(plan=plan, intent=intent, verdict=verdict)

    def _find_escrow(self, step: Step) -> str:
        """The step's target, if a factory that is not trusted names it as its escrow. Otherwise zero."""
        batch, adapters = self._chain.create_batch(), self._launchpads.adapters.values()
        if self._chain.deployment.is_contract(step.to):
            return ZERO_ADDRESS
        escrows = [adapter.creator_fees.request_escrow(batch) for adapter in adapters if not adapter.is_trusted]
        batch.execute()
        return step.to if any(escrow.get_result() == step.to for escrow in escrows) else ZERO_ADDRESS

    def _get_sender(self, unsigned: UnsignedBatch) -> str:
        sender = self._wallet.address or unsigned.sender
        if sender is None:
            raise create_argument_error("from", "is required, because neither a key nor FLY_WALLET is set")
        if unsigned.sender not in (None, sender):
            problem = f"is another wallet than {to_checksum_address(sender)}, whose limits these are"
            raise create_argument_error("from", problem)
        return sender

    def _request_market(
        self, batch: CallBatch, intent: Intent, context: DecodeContext, draft: PlanDraft
    ) -> Deferred[PlanDraft]:
        """Adds the quote that the caps on slippage and impact need."""
        is_launch, payer = intent.kind == "launch", context.wallet
        funds = request_balance_check(batch, payer, intent.asset_in, received=ETH if is_launch else intent.asset_out)
        trade_quote = launch_quote = None
        if intent.is_trade and is_launch:
            creator = self._launchpads.get_intent_adapter(intent).token_creator
            # Quoted with no creator tax, which can only overstate the impact.
            texts = dict.fromkeys(creator.max_text_bytes, "")
            request = LaunchRequest(texts, intent.asset_in, 0, ZERO_ADDRESS, intent.amount_in, intent.launchpad)
            launch_quote = creator.request_launch_quote(batch, payer, request)
        elif intent.is_trade:
            amount, launch = AmountSpec(intent.amount_in), context.launches.get(intent.token)
            order = Order(intent.asset_in, intent.asset_out, amount, payer, intent.recipient, launch)
            trade_quote = self._quoter.request_quote(batch, order, is_for_plan=True)

        def complete_draft() -> PlanDraft:
            error = funds.get_result().find_error(intent.amount_in)
            # A session spends WETH for ETH, so the ETH balance says nothing about it.
            funded = draft._replace(blocking_error=error if intent.session == ZERO_ADDRESS else None)
            if launch_quote:
                fill = launch_quote.get_result().first_buy
                return funded._replace(quoted_out=fill.received, impact_bps=fill.impact_bps, filled_in=fill.spent)
            if not trade_quote:
                return funded
            quote = trade_quote.get_result()
            require_no_snipe_tax(quote)
            return funded._replace(
                launches={**draft.launches, **({intent.token: quote.state.launch} if quote.state else {})},
                quoted_out=quote.amount_out,
                impact_bps=quote.impact_bps,
                filled_in=quote.amount_in,
                probe=build_trade_probe(self._chain.deployment, self._launchpads, quote, self._account.is_direct),
                gas_floor=self._quoter.get_gas_floor(quote, self._wallet.policy.max_slippage_bps),
            )

        return Deferred(complete_draft)
