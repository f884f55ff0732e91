"""Plans an order: a buy, a sell or a swap."""

from collections.abc import Iterator
from fractions import Fraction
from math import ceil

from fly.amounts import BPS, format_amount
from fly.chain import ChainClient
from fly.core.errors import FlyError
from fly.evm.batch import Deferred
from fly.launchpads.registry import LaunchpadRegistry
from fly.trading.hot_wallet import HotWallet
from fly.trading.plans import DEFAULT_SLIPPAGE_BPS, PlanDraft, PreparedPlan
from fly.trading.quoter import Order, Quote, Quoter
lazy from fly.rules.plan import EXIT_SALE
lazy from fly.trading.account import Account
lazy from fly.trading.balance_check import BalanceCheck, build_funding_call
lazy from fly.trading.fingerprints import format_order_key
lazy from fly.trading.planner import Planner
lazy from fly.trading.probes import build_trade_probe
lazy from fly.wallet.strategy_records import StrategyRecord

_NOTABLE_TAX_BPS = 500


class OrderPlanner:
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

    def plan_order(
        self,
        order: Order,
        slippage_bps: int | None = None,
        default_slippage_bps: int = DEFAULT_SLIPPAGE_BPS,
        min_rate: Fraction = Fraction(0),
        strategy: StrategyRecord | None = None,
    ) -> PreparedPlan:
        """Without `slippage_bps` it takes `default_slippage_bps`, or what the limits allow if that is less."""
        last_quote = self._quoter.get_last_quote(order)
        order = order._replace(quoted_route=last_quote.hops if last_quote else ())
        batch, is_exit = self._chain.create_batch(), strategy is not None and strategy.is_exit
        funds = self._account.request_funds(batch, order, slippage_bps, is_exit)
        names = self._launchpads.request_names(batch, order.launch.token) if order.launch and not strategy else None
        # Last, since it simulates a graduation that later calls would see.
        quote = self._quoter.request_quote(batch, order, is_for_plan=True).map(self._quoter.store_quote)

        def build_draft(quote: Quote, funds: BalanceCheck | None) -> PlanDraft:
            draft = self._build_draft(quote, funds, is_exit)._replace(
                strategy=strategy.id if strategy else "",
                role=EXIT_SALE if is_exit else "",
                limit_out=ceil(quote.amount_in * min_rate),
            )
            max_bps = min(self._wallet.policy.max_slippage_bps, funds.max_slippage_bps if funds else BPS)
            slippage = min(default_slippage_bps, max_bps) if slippage_bps is None else slippage_bps
            return self._complete_draft(draft, quote, funds, slippage, is_exit) if funds else draft

        # The last quote gives the venue and the route, so the simulation need not wait for the new one.
        predicted = None
        if last_quote and not last_quote.swap:
            is_same_amount = last_quote.order.amount_spec == order.amount_spec
            if order.amount_spec.amount or is_same_amount:
                amount = last_quote.amount_in if is_same_amount else order.amount_spec.amount
                output = last_quote.amount_out * amount // (last_quote.amount_in or 1)
                predicted = build_draft(last_quote._replace(order=order, amount_in=amount, amount_out=output), None)
        draft = Deferred(lambda: build_draft(quote.get_result(), funds.get_result()))
        if names:
            draft = draft.map(lambda draft: draft._replace(token_names=names.get_result()))
        try:
            return self._planner.build_plan(self._account.get_sender(order), batch, draft, predicted)
        except FlyError as error:
            # Pools replace a token's revert data with their own, so the simulation alone cannot name the cause.
            if error.code == "reverted" and quote.is_resolved and (cause := quote.get_result().restriction):
                raise cause from None
            raise

    def _build_draft(self, quote: Quote, funds: BalanceCheck | None, is_exit: bool) -> PlanDraft:
        order, launch = quote.order, quote.state.launch if quote.state else None
        graduation_steps = self._launchpads.build_graduation_steps(quote.state) if quote.state else []
        build_trade_steps = self._account.create_step_builder(quote, funds, is_exit)
        curve = launch.curve if launch and quote.fill else None
        deployment, is_direct = self._chain.deployment, self._account.is_direct
        return PlanDraft(
            build_steps=lambda bounds: [*graduation_steps, *build_trade_steps(bounds)],
            request_key=format_order_key(order),
            launches={launch.token: launch} if launch else {},
            quoted_out=quote.amount_out,
            quote=quote,
            funding_call=build_funding_call(deployment, order.payer, order.asset_in, quote.amount_in, curve),
            probe=build_trade_probe(deployment, self._launchpads, quote, is_direct, is_exit),
        )

    def _complete_draft(
        self, draft: PlanDraft, quote: Quote, funds: BalanceCheck, slippage_bps: int, is_exit: bool
    ) -> PlanDraft:
        if quote.restriction and not is_exit:  # an exit is refused only by its simulation
            raise quote.restriction
        self._validate_quote(quote)
        return draft._replace(
            impact_bps=quote.impact_bps,
            slippage_bps=slippage_bps,
            gas_floor=self._quoter.get_gas_floor(quote, slippage_bps),
            warnings=[*list_quote_warnings(self._wallet, quote), *funds.list_warnings(quote.amount_out)],
            blocking_error=funds.find_error(quote.offered),
            requested_in=quote.offered,
            balance=funds.balance,
            sells_balance=quote.order.kind == "sell" and quote.amount_in >= funds.balance,
        )

    def _validate_quote(self, quote: Quote) -> None:
        require_no_snipe_tax(quote)
        if quote.swap:
            swap, is_buy = quote.swap, quote.order.kind == "buy"
            paid, received = swap.order.asset_in, swap.order.asset_out
            arguments = {"from_asset": paid.label, "to_asset": received.label, "amount": paid.format(swap.amount_in)}
            step = f"swap {paid.format_with_symbol(swap.amount_in)} for {received.label} with fly_prepare_swap"
            if is_buy:
                advice = (
                    f"takes only {received.label}. First {step}, then buy with the {received.label} that it returns"
                )
            else:
                advice = f"pays only {paid.label}. First sell for {paid.label}, then {step}"
            pair = received if is_buy else paid
            if self._wallet.can_send and pair.address not in self._wallet.policy.max_per_tx:
                advice += f". But FLY_MAX_PER_TX has no cap for {pair.label}, so the second step would be refused"
            raise FlyError("swap_first" if is_buy else "swap_after", f"This launch's curve {advice}.", swap=arguments)


def require_no_snipe_tax(quote: Quote) -> None:
    if (rates := quote.fee_rates) and (wait_seconds := rates.snipe_wait_s):
        extent = f"of {rates.snipe_tax_bps} bps applies" if rates.snipe_tax_bps else "may apply"
        message = f"A snipe tax {extent} to this buyer. Wait {wait_seconds} s and prepare again."
        if quote.state and quote.state.launched_at is None:  # the tax was measured, and the launch's age is unknown
            message += " If this persists, the pool's price or fees differ from its record, and Fly cannot buy there."
        raise FlyError("snipe_tax", message, retry_after_s=wait_seconds)


def list_quote_warnings(wallet: HotWallet, quote: Quote) -> Iterator[str]:
    order, rates = quote.order, quote.fee_rates
    if quote.amount_in < quote.offered:
        yield describe_partial_fill(order.asset_in.format_with_symbol(quote.amount_in))
    if quote.impact_bps > wallet.policy.max_impact_bps:
        yield f"This moves the price by {format_amount(quote.impact_bps, 2)}%."
    if rates and rates.snipe_tax_bps:
        yield f"A snipe tax of {rates.snipe_tax_bps} bps applies for {rates.snipe_wait_s} s more."
    if rates and rates.creator_tax_bps >= _NOTABLE_TAX_BPS:
        yield f"The creator takes {format_amount(rates.creator_tax_bps, 2)}% of every buy and every sell."
    if wallet.can_send and order.kind == "sell" and order.asset_out.address not in wallet.policy.max_per_tx:
        yield f"{order.asset_out.label} has no cap, so Fly cannot spend the proceeds. In a pool, asset names another."
    if quote.state and quote.state.phase == "graduating":
        yield "The launch has no pool yet. A plan opens it first, which costs more gas."


def describe_partial_fill(amount: str) -> str:
    return f"The curve has capacity for only {amount}, so only that is spent."
