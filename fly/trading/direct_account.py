"""Trading the hot wallet's own funds."""

import time
from contextlib import suppress

from fly.amounts import ETH
from fly.core.errors import FlyError
from fly.evm.batch import CallBatch, Deferred
from fly.evm.transaction import Step
from fly.launchpads.registry import LaunchpadRegistry
from fly.rules.decoders.universal_router import PERMIT, Swap, build_swap
from fly.rules.intent import Launch
from fly.trading.account import AccountLimit
from fly.trading.allowances import APPROVAL_GAS, PERMIT_ALLOWANCE, build_approval_steps
from fly.trading.balance_check import BalanceCheck, request_balance_check
from fly.trading.hot_wallet import HotWallet
from fly.trading.plans import SlippageBounds, StepBuilder
from fly.trading.quoter import Order, Quote
lazy from fly.wallet.strategy_records import StrategyReader

_HOP_GAS = 350_000  # for a node that cannot simulate
_PERMIT_MARGIN_SECONDS = 3600


class DirectAccount:
    is_direct = True
    sale_gas = 600_000

    def __init__(self, launchpads: LaunchpadRegistry, wallet: HotWallet) -> None:
        self._launchpads = launchpads
        self._wallet = wallet
        self._deployment = wallet.settings.deployment
        self._permit2, self._router = (self._deployment.contracts[name] for name in ("permit2", "router"))

    @property
    def owner_address(self) -> str | None:
        return self._wallet.address

    def require_direct(self, action: str) -> None:
        pass

    def require_tradable(self, launch: Launch) -> None:
        pass

    def get_sender(self, order: Order) -> str:
        return order.payer

    def get_held_asset(self, asset: str) -> str:
        return asset

    def request_funds(
        self, batch: CallBatch, order: Order, slippage_bps: int | None, is_exit: bool
    ) -> Deferred[BalanceCheck]:
        spenders = [self._permit2, *([order.launch.curve] if order.launch and order.launch.has_curve else [])]
        funds = request_balance_check(batch, order.payer, order.asset_in, spenders, order.asset_out)
        if not is_exit:
            return funds
        permit = batch.add_call(self._permit2, PERMIT_ALLOWANCE, order.payer, order.asset_in.address, self._router)

        def add_permit(funds: BalanceCheck) -> BalanceCheck:
            amount, expiry, _ = permit.get_result()
            is_current = expiry > time.time() + _PERMIT_MARGIN_SECONDS
            return funds._replace(has_permit=is_current and amount >= order.amount_spec.amount)

        return funds.map(add_permit)

    def request_sale_limit(self, batch: CallBatch, token: str) -> Deferred[AccountLimit]:
        return Deferred.from_value(AccountLimit())

    def create_step_builder(self, quote: Quote, funds: BalanceCheck | None, is_exit: bool) -> StepBuilder:
        order, amount = quote.order, quote.amount_in
        curve_launch = quote.state.launch if quote.state and quote.fill else None
        spender = curve_launch.curve if curve_launch else self._permit2
        allowance = self._get_usable_allowance(quote, funds.allowances.get(spender, 0) if funds else None, is_exit)
        has_permit = funds.has_permit if funds else is_exit and allowance > 0

        def build_steps(bounds: SlippageBounds) -> list[Step]:
            steps = build_approval_steps(order.asset_in, spender, amount, allowance, is_launch=order.kind == "sell")
            if curve_launch:
                market = self._launchpads.get_curve_market(curve_launch)
                trade = market.build_trade_step(order.kind, curve_launch, amount, bounds.min_out, order.recipient)
                return [*steps, trade]
            if order.asset_in != ETH and not has_permit:
                permit = PERMIT(order.asset_in.address, self._router, amount, bounds.deadline)
                steps.append(Step(self._permit2, permit, gas=APPROVAL_GAS))
            swap = Swap(quote.hops, amount, bounds.min_out, order.recipient, bounds.deadline)
            return [*steps, build_swap(swap, self._deployment)._replace(gas=_HOP_GAS * len(quote.hops))]

        return build_steps

    def _get_usable_allowance(self, quote: Quote, allowance: int | None, is_exit: bool) -> int:
        """An exit relies on its advance approval. No other plan does, since the exit may clear it before the send."""
        if is_exit and allowance is None:
            return quote.amount_in if self._has_advance_approval(quote) else 0
        if is_exit:
            return min(quote.amount_in, allowance or 0)
        with suppress(FlyError):
            if allowance and quote.order.kind == "sell" and self._wallet.can_send:
                return 0 if self._has_advance_approval(quote) else allowance
        return allowance or 0

    def _has_advance_approval(self, quote: Quote) -> bool:
        return quote.order.asset_in.address in StrategyReader(self._wallet.ledger.database).list_approved_tokens()
