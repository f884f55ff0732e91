"""The tools that read a wallet."""

from fly.tools.definition import define_tool
from fly.tools.schema import CURSOR, TOKEN, WALLET, array_schema, nonzero_schema
lazy from fly.analytics.coverage import parse_window_seconds
lazy from fly.analytics.positions import PositionCursor
lazy from fly.app import App
lazy from fly.index.database import pack_log_key
lazy from fly.launchpads.types import parse_launch_id
lazy from fly.tools.arguments import parse_number_pair, parse_offset, resolve_holder
lazy from fly.tools.results.balances import BalancesResult, serialize_balances
lazy from fly.tools.results.fees import FeesResult, serialize_earnings
lazy from fly.tools.results.positions import PositionsResult, serialize_position_page
lazy from fly.tools.results.wallet_report import WalletReportResult, serialize_wallet_report
lazy from fly.trading.arguments import normalize_asset_name, parse_address_argument


@define_tool(
    "fly_positions",
    "What a wallet holds: launch tokens by value, with cost, profit at what selling would return, and totals.",
    {"wallet": WALLET, "window": nonzero_schema("How far back to find tokens; default 7d"), "cursor": CURSOR},
    reads_positions=True,
)
def list_positions(
    app: App, wallet: str | None = None, window: str = "7d", cursor: str | None = None
) -> PositionsResult:
    """Open positions by descending value and then closed ones, with totals for each pair. Dust is only counted."""
    holder, window_seconds = resolve_holder(app, wallet), parse_window_seconds(window)
    start = PositionCursor(*parse_number_pair(cursor)) if cursor else PositionCursor()
    app.own_wallet.reconcile_ledger(holder)
    page = app.positions.fetch_page(holder, window_seconds, start, app.own_wallet.list_bought_tokens(holder))
    protections = app.protection.get_protection(holder, page.open_balances)
    return serialize_position_page(holder, page, protections, app.deployment.stable)


@define_tool(
    "fly_wallet_report",
    "Is a wallet profitable, and what did it trade in window? unrealised includes older buys. "
    "Own wallet: also gas, strategy events, budget.",
    {"wallet": WALLET, "window": nonzero_schema("Default 7d"), "cursor": CURSOR},
    reads_positions=True,
)
def get_wallet_report(
    app: App, wallet: str | None = None, window: str = "7d", cursor: str | None = None
) -> WalletReportResult:
    """A wallet's totals for each pair, win rate and trades. For Fly's own, its gas, strategy events and budget."""
    holder, window_seconds, own_wallet = resolve_holder(app, wallet), parse_window_seconds(window), app.own_wallet
    end_key = pack_log_key(*parse_number_pair(cursor)) if cursor else None
    own_wallet.reconcile_ledger(holder)
    report = app.wallet_reports.fetch_report(holder, window_seconds, end_key, own_wallet.list_bought_tokens(holder))
    activity = None if cursor else own_wallet.read_activity(holder, window_seconds, report.head_time)
    return serialize_wallet_report(holder, report, activity, app.deployment)


@define_tool(
    "fly_balances",
    "Exact balances of listed assets, of tokens that Fly bought and of extra_tokens.",
    {"wallet": WALLET, "extra_tokens": array_schema(20)},
    reads_positions=True,
)
def list_balances(app: App, wallet: str | None = None, extra_tokens: list[str] | None = None) -> BalancesResult:
    """Listed assets and what Fly bought, where the wallet has any, and always ETH, the stable and `extra_tokens`."""
    holder, tokens = resolve_holder(app, wallet), [_resolve_extra_token(app, text) for text in extra_tokens or ()]
    return serialize_balances(holder, app.balances.fetch_balances(holder, tokens))


@define_tool(
    "fly_claimable_fees",
    "A creator's fees: credited, and waiting for a sweep. token adds a launch that another wallet made.",
    {"wallet": WALLET, "token": TOKEN, "cursor": CURSOR},
)
def list_claimable_fees(
    app: App, wallet: str | None = None, token: str | None = None, cursor: str | None = None
) -> FeesResult:
    """What the escrows have credited to a wallet, and what still waits for a sweep, the largest first."""
    offset = parse_offset(cursor)
    creator, launch = resolve_holder(app, wallet), app.resolver.resolve_launch(token) if token else None
    return serialize_earnings(creator, app.claim_planner.fetch_earnings(creator, launch), offset)


def _resolve_extra_token(app: App, text: str) -> str:
    text = normalize_asset_name("extra_tokens", text)
    if asset := app.deployment.find_listed_asset(text):
        return asset.address
    if parse_launch_id(text):
        return app.resolver.resolve_launch(text).token
    return parse_address_argument("extra_tokens", text)
