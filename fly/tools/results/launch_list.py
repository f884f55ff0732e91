"""A page of launches."""

from typing import NotRequired, TypedDict

from fly.amounts import Asset, format_amount
from fly.analytics.filters import PERCENT_DECIMALS
from fly.analytics.market_window import Shortfall
from fly.analytics.search import LaunchPage, ListedLaunch
from fly.tools.results.common import ToolResult
from fly.tools.results.size import SIZE_BUDGET, measure_size
from fly.tools.results.summary import (
    CoverageFields,
    SummaryFields,
    format_rounded,
    serialize_coverage,
    serialize_summary,
)

_SHORTFALL_SENTENCES: dict[Shortfall, str] = {
    "time": "The index has not read all of this window yet. Repeat the call to continue.",
    "size": "Older data does not fit in FLY_INDEX_MAX_MB. Use a shorter window, or raise that setting.",
}


class _FigureFields(TypedDict, total=False):
    volume: str | None
    volume_usdg: str
    buyers: int | None
    change_pct: float | None
    drawdown_pct: float | None
    creator_tax_bps: int | None
    creator_bought_pct: float | None
    creator_sold_pct: float | None
    creator_launches: int | None
    creator_graduations: int | None


class LaunchListRow(SummaryFields, _FigureFields):
    pass


class PartialFields(TypedDict, total=False):
    partial: str


class _Pagination(TypedDict, total=False):
    next_cursor: str


class LaunchListResult(_Pagination, PartialFields, ToolResult):
    launches: list[LaunchListRow]
    covers: CoverageFields
    match_count: NotRequired[int]
    unknown_count: NotRequired[int]
    unverified_count: NotRequired[int]


def serialize_launch_page(page: LaunchPage, stable: Asset) -> LaunchListResult:
    """The page ends at the first launch that exceeds the size budget."""
    rows, next_cursor, size = [], page.next_cursor, 0
    for launch in page.launches:
        row = _serialize_row(launch, stable)
        size += measure_size(row)
        if size > SIZE_BUDGET:
            next_cursor = launch.cursor
            break
        rows.append(row)
    coverage = serialize_coverage(page.coverage)
    if page.trade_coverage:
        coverage["trades"] = serialize_coverage(page.trade_coverage)
    pagination: _Pagination = {"next_cursor": str(next_cursor)} if next_cursor else {}
    result: LaunchListResult = {"launches": rows, **pagination, "covers": coverage}
    if page.match_count is not None:
        result["match_count"] = page.match_count
    if page.unknown_count:
        result["unknown_count"] = page.unknown_count
    if page.unverified_count:
        result["unverified_count"] = page.unverified_count
    return {**result, **serialize_shortfall(None if page.coverage.is_complete else page.shortfall)}


def serialize_shortfall(shortfall: Shortfall | None) -> PartialFields:
    return {"partial": _SHORTFALL_SENTENCES[shortfall]} if shortfall else {}


def _serialize_row(launch: ListedLaunch, stable: Asset) -> LaunchListRow:
    summary, figures = launch.summary, launch.figures
    row: LaunchListRow = {**serialize_summary(launch.id, summary, stable)}
    if figures is None:
        return row
    row["volume"] = None if figures.volume is None else summary.state.launch.pair.format(figures.volume)
    if summary.stable_rate and figures.volume is not None:
        row["volume_usdg"] = format_rounded(figures.volume * summary.stable_rate, stable)
    return {
        **row,
        "buyers": figures.buyers,
        "change_pct": _format_percent(figures.change_pct),
        "drawdown_pct": _format_percent(figures.drawdown_pct),
        "creator_tax_bps": figures.creator_tax_bps,
        "creator_bought_pct": _format_percent(figures.creator_bought_pct),
        "creator_sold_pct": _format_percent(figures.creator_sold_pct),
        "creator_launches": figures.creator_launches,
        "creator_graduations": figures.creator_graduations,
    }


def _format_percent(scaled: int | None) -> float | None:
    return None if scaled is None else float(format_amount(scaled, PERCENT_DECIMALS))
