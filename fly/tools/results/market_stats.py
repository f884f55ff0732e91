"""The launchpads' totals."""

from typing import NotRequired, TypedDict

from fly.amounts import format_ratio
from fly.analytics.market_stats import LaunchpadStats, MarketStats
from fly.deployment import Deployment
from fly.tools.results.common import ToolResult
from fly.tools.results.launch_list import PartialFields, serialize_shortfall
from fly.tools.results.summary import CoverageFields, serialize_coverage


class LaunchpadStatsRow(TypedDict):
    launchpad: str
    launch_count: int
    graduation_count: int | None
    trade_count: int
    trader_count: int
    volume_usdg: str
    median_lifetime_s: int | None
    volume: dict[str, str]
    unpriced_trade_count: NotRequired[int]


class MarketStatsResult(PartialFields, ToolResult):
    launchpads: list[LaunchpadStatsRow]
    covers: CoverageFields


def serialize_market_stats(stats: MarketStats, deployment: Deployment) -> MarketStatsResult:
    return {
        "launchpads": [_serialize_row(each, deployment) for each in stats.launchpads],
        "covers": serialize_coverage(stats.coverage),
        **serialize_shortfall(None if stats.coverage.is_complete else stats.shortfall),
    }


def _serialize_row(stats: LaunchpadStats, deployment: Deployment) -> LaunchpadStatsRow:
    """An unlisted pair's decimals are unknown, so `volume` omits it."""
    volumes = stats.volumes
    row: LaunchpadStatsRow = {
        "launchpad": stats.launchpad,
        "launch_count": stats.launch_count,
        "graduation_count": stats.graduation_count,
        "trade_count": stats.trade_count,
        "trader_count": stats.trader_count,
        "volume_usdg": format_ratio(*stats.stable_volume.as_integer_ratio()),
        "median_lifetime_s": stats.median_lifetime_seconds,
        "volume": {
            asset.symbol: asset.format(volumes[pair]) for pair, asset in deployment.assets.items() if pair in volumes
        },
    }
    if stats.unpriced_trade_count:
        row["unpriced_trade_count"] = stats.unpriced_trade_count
    return row
