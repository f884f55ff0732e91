"""Trading an owner's funds through an on-chain session. The contract enforces its limits; this reports their values."""

from collections.abc import Iterator
from functools import partial

from fly.amounts import ETH, Asset
from fly.chain import ChainClient
from fly.core.errors import FlyError
from fly.core.shared_property import shared_property
from fly.evm.batch import CallBatch, Deferred
from fly.evm.hashing import to_checksum_address
from fly.evm.transaction import Step
from fly.rules.decoders.session import TRADE
from fly.rules.evaluate import displaces_exits
from fly.rules.intent import Launch
from fly.rules.policy import UNLIMITED
from fly.session.contract import require_session_support
from fly.session.status import SessionStatus, request_status
from fly.session.terms import to_token_address
from fly.trading.account import AccountLimit
from fly.trading.balance_check import BalanceCheck, request_balance_check
from fly.trading.hot_wallet import HotWallet
from fly.trading.plans import PLACEHOLDER_WALLET, SlippageBounds, StepBuilder
from fly.trading.quoter import Order, Quote
from fly.wallet.ledger import DAY_SECONDS

# For a node that cannot simulate: enough for a graduation and for a long queue of the day's trades.
_TRADE_GAS = 2_000_000


class SessionAccount:
    is_direct = False
    sale_gas = 800_000

    def __init__(self, chain: ChainClient, wallet: HotWallet) -> None:
        self._chain = chain
        self._wallet = wallet

    @shared_property
    def _initial_status(self) -> SessionStatus:
        """For the owner and the launchpads, which never change."""
        require_session_support(self._chain.deployment)
        status = self._request_status(batch := self._chain.create_batch())
        batch.execute()
        status.get_result().require_genuine()
        return status.get_result()

    @property
    def owner_address(self) -> str:
        return self._initial_status.owner

    def require_tradable(self, launch: Launch) -> None:
        self._initial_status.require_launchpad(launch.launchpad)

    def require_direct(self, action: str) -> None:
        message = f"FLY_SESSION is set, and a session cannot {action}. Its owner's wallet can."
        raise FlyError("session_cannot", message)

    def get_sender(self, order: Order) -> str:
        return self._wallet.address or PLACEHOLDER_WALLET

    def get_held_asset(self, asset: str) -> str:
        return to_token_address(self._chain.deployment, asset)

    def request_funds(
        self, batch: CallBatch, order: Order, slippage_bps: int | None, is_exit: bool
    ) -> Deferred[BalanceCheck]:
        paid, received, owner = order.asset_in, order.asset_out, self.owner_address
        if order.launch:
            self.require_tradable(order.launch)
        if order.launch is None or order.launch.pair not in (paid, received):
            self.require_direct("swap, or trade a launch for anything but its pair")
        if {order.payer, order.recipient} != {owner}:
            self.require_direct(f"trade for, or deliver to, anyone but its owner, {to_checksum_address(owner)}")
        decimals_check = request_balance_check(batch, order.payer, paid, received=received)
        deferred_status = self._request_status(batch, paid.address, received.address)

        def build_check(_: BalanceCheck) -> BalanceCheck:
            status = deferred_status.get_result()
            status.require_usable_by(self._wallet.address or status.limits.key)
            max_bps = status.limits.max_slippage_bps
            if (slippage_bps or 0) > max_bps:
                message = f"The session allows a slippage of {max_bps} bps, and the request is {slippage_bps}."
                raise FlyError("session_cap", message, verdict="reject")

            def find_error(amount: int) -> FlyError | None:
                is_other_sale = order.kind == "sell" and not is_exit and self._wallet.can_send
                error = _check_limits(status, order, amount)
                return error or (self._check_exit_reserve(status, paid, amount) if is_other_sale else None)

            balance = status.tokens[paid.address].balance
            return BalanceCheck(balance, {}, find_error, partial(_list_warnings, status, order), max_bps)

        return decimals_check.map(build_check)

    def request_sale_limit(self, batch: CallBatch, token: str) -> Deferred[AccountLimit]:
        def build_limit(status: SessionStatus) -> AccountLimit:
            source, reason = status.tokens[token], ""
            if status.state != "active" or status.limits.key != self._wallet.address:
                reason = f"The session is {'for another key' if status.state == 'active' else status.state}."
            return AccountLimit(
                max_amount=min(source.rule.per_trade or UNLIMITED, source.allowance or UNLIMITED),
                left_today=source.left_today if source.rule.capped else UNLIMITED,
                allowance=source.allowance,
                blocking_reason=reason,
                expires_at=status.limits.expiry,
            )

        return self._request_status(batch, token).map(build_limit)

    def create_step_builder(self, quote: Quote, funds: BalanceCheck | None, is_exit: bool) -> StepBuilder:
        is_buy = quote.order.kind == "buy"
        token = (quote.order.asset_out if is_buy else quote.order.asset_in).address

        def build_steps(bounds: SlippageBounds) -> list[Step]:
            data = TRADE((token, is_buy, quote.amount_in, bounds.expected_out, bounds.slippage_bps, bounds.deadline))
            return [Step(self._wallet.session, data, gas=_TRADE_GAS)]

        return build_steps

    def _request_status(self, batch: CallBatch, *assets: str) -> Deferred[SessionStatus]:
        return request_status(batch, self._chain.deployment, self._wallet.session, assets)

    def _check_exit_reserve(self, status: SessionStatus, token: Asset, amount: int) -> FlyError | None:
        """The owner's approval and the session's daily cap are shared with the token's exits."""
        source, held = status.tokens[token.address], self._wallet.get_position(token.address).tokens
        covered = self._wallet.get_covered_amount(token.address)
        available = min(source.allowance, source.left_today if source.rule.capped else source.allowance)
        if not displaces_exits(amount, available, held, covered):
            return None
        message = (
            f"The session may sell {token.format_with_symbol(available)}, live exits need {token.format(covered)} and "
            f"the request is {token.format(amount)}. Up to {token.format(max(0, available - covered))} would pass."
        )
        return FlyError("exit_reserve", message, verdict="reject")


def describe_missing_approval(token_label: str) -> str:
    return (
        "The owner has not approved enough of this token for the session, so neither a sell nor a stop-loss can take "
        f"all of it. The owner can run: fly session approve {token_label} unlimited"
    )


def _list_warnings(status: SessionStatus, order: Order, amount_out: int) -> Iterator[str]:
    received = status.tokens[order.asset_out.address]
    if order.kind == "buy" and received.allowance < received.bought + amount_out:
        yield describe_missing_approval(order.asset_out.label)
    if (seconds_left := status.limits.expiry - status.now) < DAY_SECONDS:
        yield f"The session expires in {seconds_left // 60} minutes. After that nothing can be sold through it."


def _check_limits(status: SessionStatus, order: Order, amount: int) -> FlyError | None:
    paid, source = order.asset_in, status.tokens[order.asset_in.address]
    held_as = "WETH" if paid == ETH else "tokens"
    limits = [
        ("session_trade_cap", "the session's cap for one trade", source.rule.per_trade, source.rule.capped),
        ("session_cap", "what is left of the session's cap for 24 hours", source.left_today, source.rule.capped),
        ("session_cap", "what the session bought", source.bought, order.kind == "sell" and not source.rule.capped),
        ("session_unfunded", f"the owner's approval of {held_as} for the session", source.allowance, True),
        ("session_unfunded", f"the owner's balance of {held_as}", source.balance, True),
    ]
    for code, name, max_amount, applies in limits:
        if applies and amount > max_amount:
            message = f"The request is {paid.format_with_symbol(amount)}, and {name} is {paid.format(max_amount)}."
            return FlyError(code, f"{message} Up to that would pass.", verdict="reject")
    if order.kind == "buy" and not status.trades_left:
        message = f"The session has made its {status.limits.trades_per_day} trades for these 24 hours."
        return FlyError("session_cap", message, verdict="reject")
    return None
