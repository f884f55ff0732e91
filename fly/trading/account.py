"""Whose funds a trade spends: the hot wallet's own, or an owner's through a session."""

from typing import NamedTuple, Protocol

from fly.evm.batch import CallBatch, Deferred
from fly.rules.intent import Launch
from fly.rules.policy import UNLIMITED
from fly.trading.balance_check import BalanceCheck
from fly.trading.plans import StepBuilder
from fly.trading.quoter import Order, Quote


class AccountLimit(NamedTuple):
    """What the account itself allows an exit to sell of one token."""

    max_amount: int = UNLIMITED  # in one sale
    left_today: int = UNLIMITED
    allowance: int = UNLIMITED
    blocking_reason: str = ""
    expires_at: int = UNLIMITED


class Account(Protocol):
    is_direct: bool  # the wallet that signs also holds the funds, pays the gas from them and sends the approvals
    sale_gas: int  # an upper bound of the gas limits of one sale with its approvals

    @property
    def owner_address(self) -> str | None:
        """The wallet that holds the funds."""

    def require_direct(self, action: str) -> None: ...
    def require_tradable(self, launch: Launch) -> None: ...
    def get_sender(self, order: Order) -> str: ...
    def get_held_asset(self, asset: str) -> str:
        """The address under which the owner's balance of `asset` is read."""

    def request_funds(
        self, batch: CallBatch, order: Order, slippage_bps: int | None, is_exit: bool
    ) -> Deferred[BalanceCheck]: ...
    def request_sale_limit(self, batch: CallBatch, token: str) -> Deferred[AccountLimit]: ...
    def create_step_builder(self, quote: Quote, funds: BalanceCheck | None, is_exit: bool) -> StepBuilder:
        """Without `funds` the steps are a prediction."""
