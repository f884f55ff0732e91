"""Arguments whose defaults depend on the configured wallet, and the types of keyword arguments."""

import re
from typing import TypedDict

from fly.app import App
from fly.core.errors import create_argument_error
from fly.settings.paper import create_paper_refusal
from fly.trading.arguments import parse_address_argument
from fly.trading.plans import PLACEHOLDER_WALLET


class ExitRules(TypedDict, total=False):
    stop_loss_pct: int
    trailing_pct: int
    take_profit: list[str]
    recover_stake_pct: int
    max_hold: str
    on_creator_sell: bool
    at_graduation: bool


class StrategyArguments(ExitRules, total=False):
    token: str
    side: str
    amount: str
    price: str
    market_cap: str
    market_cap_usdg: str
    expires: str
    interval: str
    runs: int
    targets: list[str]
    drift_pct: int


class BacktestArguments(ExitRules, total=False):
    asset: str
    filters: list[str]
    window: str
    entry_after: str
    delay: str


def resolve_holder(app: App, wallet: str | None) -> str:
    """The wallet whose funds are read."""
    holder = parse_address_argument("wallet", wallet) if wallet else app.account.owner_address
    if holder is None:
        raise create_argument_error("wallet", "is required, because neither a key nor FLY_WALLET is set")
    return holder


def resolve_payer(app: App, wallet: str | None) -> str:
    """The wallet whose funds a trade spends."""
    return parse_address_argument("wallet", wallet) if wallet else app.account.owner_address or PLACEHOLDER_WALLET


def resolve_sender(app: App, wallet: str | None) -> str:
    """The wallet that would sign."""
    sender = parse_address_argument("wallet", wallet) if wallet else app.wallet.address or PLACEHOLDER_WALLET
    require_plannable(app, sender)
    return sender


def require_plannable(app: App, payer: str) -> None:
    if app.settings.is_paper and payer != app.wallet.address:
        raise create_paper_refusal("plan for another wallet", "it returns no transaction to sign. Omit wallet")


def parse_offset(cursor: str | None) -> int:
    """For a list whose cursor is a number."""
    if cursor is not None and not re.fullmatch("[0-9]{1,15}", cursor):
        raise create_argument_error("cursor", "must be a next_cursor from this tool")
    return int(cursor or 0)


def parse_number_pair(cursor: str) -> tuple[int, int]:
    """For a list whose cursor is two numbers with a hyphen between them."""
    if not (match := re.fullmatch("([0-9]{1,12})-([0-9]{1,15})", cursor)):
        raise create_argument_error("cursor", "must be a next_cursor from this tool")
    return int(match[1]), int(match[2])
