"""The tools that read launches."""

from fly.tools.definition import define_tool
from fly.tools.schema import (
    ASSET,
    CURSOR,
    LAUNCHPAD,
    TOKEN,
    array_schema,
    enum_schema,
    integer_schema,
    nonzero_schema,
    string_schema,
)
lazy from fly.analytics.coverage import parse_window_seconds
lazy from fly.app import App
lazy from fly.launchpads.types import parse_launch_id
lazy from fly.tools.results.launch import LaunchResult, serialize_launch
lazy from fly.tools.results.launch_list import LaunchListResult, serialize_launch_page
lazy from fly.tools.results.launch_risk import InspectionResult, serialize_risk_report
lazy from fly.tools.results.market_stats import MarketStatsResult, serialize_market_stats
lazy from fly.tools.results.price_history import PriceHistoryResult, serialize_price_history


@define_tool(
    "fly_list_launches",
    "Lists, ranks, searches or screens launches, priced in their pair. Names are not unique: let the user choose.",
    {
        "limit": integer_schema(1, 100, "Default 20"),
        "cursor": CURSOR,
        "sort": enum_schema("new", "trending", "graduating", "volume", "change", "market_cap"),
        "state": enum_schema("curve", "graduating", "pool", "closed", description="graduating: full, no pool yet"),
        "pair": ASSET,
        "creator": string_schema("Address"),
        "search": string_schema("Part of a name or symbol, or an address"),
        "launchpad": LAUNCHPAD,
        "filters": array_schema(
            20,
            'All must hold, like "buyers>=10". Fields: age_s progress_pct market_cap_usdg volume_usdg buyers '
            "change_pct drawdown_pct creator_tax_bps creator_bought_pct creator_sold_pct creator_launches "
            "creator_graduations. Null never matches",
        ),
        "window": nonzero_schema("Launched or traded within; default 24h"),
        "tokens": array_schema(20, "To compare"),
    },
)
def list_launches(
    app: App,
    limit: int = 20,
    cursor: str | None = None,
    sort: str = "new",
    state: str | None = None,
    pair: str | None = None,
    creator: str | None = None,
    search: str | None = None,
    launchpad: str | None = None,
    filters: list[str] | None = None,
    window: str | None = None,
    tokens: list[str] | None = None,
) -> LaunchListResult:
    """Launches with names and prices and, unless they are simply the newest, with their figures in a window."""
    query = app.search.resolve_query(
        limit, cursor, sort, state, pair, creator, search, launchpad, filters or (), window, tokens or ()
    )
    return serialize_launch_page(app.search.fetch_page(query), app.deployment.stable)


@define_tool(
    "fly_market_stats",
    "How busy each launchpad is: launches, graduations, trades, traders, volume, median lifetime.",
    {"window": nonzero_schema("Default 24h")},
)
def get_market_stats(app: App, window: str = "24h") -> MarketStatsResult:
    """Each launchpad's launches, graduations, trades, traders, volume and median lifetime."""
    return serialize_market_stats(app.market_stats.fetch_stats(parse_window_seconds(window)), app.deployment)


@define_tool(
    "fly_get_launch", "One launch: state, price, taxes, creator, description and links.", {"token": TOKEN}, ("token",)
)
def get_launch(app: App, token: str) -> LaunchResult:
    """A launch's state, price, taxes and creator, with its untrusted text set apart."""
    launch, launch_id = app.resolver.resolve_launch(token), token.strip() if parse_launch_id(token.strip()) else None
    return serialize_launch(app.launch_details.fetch_details(launch, launch_id), app.deployment.stable)


@define_tool(
    "fly_inspect_launch",
    "Is it a rug? Who holds it? The fall if all (floor_pct), the creator, snipers or top holders sold, top traders, "
    "bundles, the creator's sales here and in earlier launches, taxes.",
    {"token": TOKEN},
    ("token",),
)
def inspect_launch(app: App, token: str) -> InspectionResult:
    """The downside, holders, traders, early and bundled buys, the creator's record, taxes and a round trip's cost."""
    report = app.launch_risk.inspect_launch(app.resolver.resolve_launch(token))
    return serialize_risk_report(report, app.deployment.stable)


@define_tool(
    "fly_price_history",
    "Candles and the latest trades.",
    {"token": TOKEN, "window": nonzero_schema("Like 1h, 7d or all; default 24h")},
    ("token",),
)
def get_price_history(app: App, token: str, window: str = "24h") -> PriceHistoryResult:
    """Prices are the market's own after each trade, without fees, so that they continue across graduation."""
    window_seconds, launch = parse_window_seconds(window), app.resolver.resolve_launch(token)
    return serialize_price_history(app.price_history.fetch_history(launch, window_seconds))
