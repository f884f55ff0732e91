"""A backtest's statistics, and what limits their meaning."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NotRequired, TypedDict

from fly.amounts import Asset
from fly.backtest.service import BacktestReport
from fly.backtest.trades import BacktestTrade, Statistics, compute_statistics
from fly.core.durations import format_duration
from fly.evm.abi import to_hex
from fly.evm.hashing import to_checksum_address
from fly.tools.results.common import ToolResult
from fly.tools.results.launch_list import PartialFields, serialize_shortfall
from fly.tools.results.summary import CoverageFields, serialize_coverage

_MIN_SAMPLE_SIZE = 100
_MAX_OPEN_ROWS = 10
_ADVICE_BY_SKIP_REASON = {
    "filtered": "Loosen the filters, which are evaluated at an age of entry_after.",
    "unknown_field": "A filter's field is unknown; remove that filter.",
    "too_recent": "Try a window longer than entry_after plus delay.",
    "snipe_tax_unknown": "Try a longer entry_after.",
    "amount_too_small": "Try a larger amount.",
}
_HISTOGRAM_BOUNDS_PCT = (-100, -75, -50, -25, -10, -5, 0, 10, 25, 50, 100, 500)


class StatisticsFields(TypedDict):
    trade_count: int
    mean_return_pct: float | None
    mean_interval_pct: list[float] | None
    median_return_pct: float | None
    win_pct: float | None
    pnl: str | None


class HalfFields(StatisticsFields):
    from_block: int
    to_block: int


class HistogramRow(TypedDict):
    from_pct: int  # up to that of the next row
    count: int


class OpenPositionRow(TypedDict):
    id: str
    token: str
    return_pct: float


class BacktestResult(StatisticsFields, PartialFields, ToolResult):
    summary: str
    asset: str
    spent: str
    gas: str | None
    exits: dict[str, int]
    halves: list[HalfFields]
    baseline: StatisticsFields
    histogram: list[HistogramRow]
    launch_count: int
    skipped: dict[str, int]
    approximate_count: int
    open_count: int
    open_positions: NotRequired[list[OpenPositionRow]]
    warnings: list[str]
    covers: CoverageFields


def serialize_backtest(report: BacktestReport) -> BacktestResult:
    trades, asset, coverage = report.trades, report.request.asset, report.coverage
    statistics = compute_statistics(trades)
    baseline = statistics if len(trades) == len(report.baseline) else compute_statistics(report.baseline)
    middle = (coverage.from_block + coverage.to_block + 1) // 2
    split_index = bisect_right(trades, middle - 1, key=lambda trade: trade.row.block)
    halves = compute_statistics(trades[:split_index]), compute_statistics(trades[split_index:])
    block_ranges = (coverage.from_block, middle - 1), (middle, coverage.to_block)
    unmatched = (
        "filtered" if each.is_match is False else "unknown_field" for each in report.baseline if not each.is_match
    )
    skipped = Counter([*unmatched, *report.skipped.elements()])
    sample_warnings = (
        _list_sample_warnings(trades, statistics, halves) if trades else [_explain_empty_result(report, skipped)]
    )
    open_trades = [trade for trade in trades if trade.is_open]
    result: BacktestResult = {
        "summary": _describe_request(report),
        **_serialize_statistics(statistics, asset),
        "asset": asset.symbol,
        "spent": asset.format(sum(trade.buy.spent for trade in trades)),
        "gas": None if statistics.pnl is None else asset.format(sum(trade.gas or 0 for trade in trades)),
        "exits": dict(Counter(trade.exit_reason for trade in trades).most_common()),
        "halves": [
            {"from_block": first, "to_block": last, **_serialize_statistics(half, asset)}
            for (first, last), half in zip(block_ranges, halves, strict=True)
        ],
        "baseline": _serialize_statistics(baseline, asset),
        "histogram": _build_histogram(trades),
        "launch_count": len(report.baseline) + report.skipped.total(),
        "skipped": dict(skipped.most_common()),
        "approximate_count": sum(trade.is_approximate for trade in trades),
        "open_count": len(open_trades),
        "warnings": [*sample_warnings, *_list_model_warnings(trades)],
        "covers": serialize_coverage(coverage),
        **serialize_shortfall(None if coverage.is_complete else report.shortfall),
    }
    if open_trades:
        largest = sorted(open_trades, key=lambda trade: -abs(trade.return_pct))[:_MAX_OPEN_ROWS]
        result["open_positions"] = [
            {"id": each.row.id, "token": format_token(each), "return_pct": round(each.return_pct, 2)}
            for each in largest
        ]
    return result


def format_token(trade: BacktestTrade) -> str:
    return to_checksum_address(to_hex(trade.row.token))


def _describe_request(report: BacktestReport) -> str:
    request = report.request
    entry, delay = (format_duration(each) if each else "0s" for each in (request.entry_seconds, request.delay_seconds))
    selection = "each launch that meets the filters" if request.filters else "every launch"
    return (
        f"Spend {request.asset.format_with_symbol(request.amount)} on {selection} at an age of {entry}; "
        f"{request.rules.describe_rules()}. Each order fills after {delay}."
    )


def _serialize_statistics(statistics: Statistics, asset: Asset) -> StatisticsFields:
    mean, median, win_pct = (None if each is None else round(each, 2) for each in statistics[1:4])
    interval = statistics.mean_interval_pct
    return {
        "trade_count": statistics.trade_count,
        "mean_return_pct": mean,
        "mean_interval_pct": [round(bound, 2) for bound in interval] if interval else None,
        "median_return_pct": median,
        "win_pct": win_pct,
        "pnl": None if statistics.pnl is None else asset.format(statistics.pnl),
    }


def _build_histogram(trades: Sequence[BacktestTrade]) -> list[HistogramRow]:
    counts = Counter(bisect_right(_HISTOGRAM_BOUNDS_PCT, trade.return_pct) - 1 for trade in trades)
    return [{"from_pct": bound, "count": counts[index]} for index, bound in enumerate(_HISTOGRAM_BOUNDS_PCT) if trades]


def _explain_empty_result(report: BacktestReport, skipped: Counter[str]) -> str:
    if not report.coverage.is_complete:
        return "No launch was traded in the part of the window that this result covers."
    advice = _ADVICE_BY_SKIP_REASON.get(max(skipped, key=skipped.__getitem__, default=""))
    return f"No launch was traded. {advice or 'Try a longer window or another asset.'}"


def _list_sample_warnings(
    trades: Sequence[BacktestTrade], statistics: Statistics, halves: Sequence[Statistics]
) -> Iterator[str]:
    mean, interval = statistics.mean_return_pct or 0, statistics.mean_interval_pct
    if len(trades) < _MIN_SAMPLE_SIZE:
        yield f"The sample is too small to mean anything: trade_count is {len(trades)}, below {_MIN_SAMPLE_SIZE}."
    if interval and interval[0] <= 0 <= interval[1]:
        yield "The 95% interval of the mean includes zero, so chance may explain its sign."
    if mean > 0:
        if statistics.pnl is not None and statistics.pnl < 0:
            yield "The mean is positive, but pnl, which is after gas, is a loss."
        if not all(half.trade_count for half in halves):
            yield "All trades are in one half of the window, so the other cannot confirm the result."
        elif any((half.mean_return_pct or 0) <= 0 for half in halves):
            yield "The mean is positive in only one half of the window."
        if len(trades) > 1 and max(trade.return_pct for trade in trades) >= mean * len(trades):
            yield "Without its best trade, the result is a loss."


def _list_model_warnings(trades: Sequence[BacktestTrade]) -> Iterator[str]:
    if count := sum(trade.is_approximate for trade in trades):
        yield f"Fills in a pool or on a full curve are approximate: {count} of the trades."
    if count := sum(trade.is_open for trade in trades):
        yield f"Open positions count at their sale value in the last block: {count} of the trades."
    if count := sum(trade.is_oversized for trade in trades):
        yield (
            "A position above a tenth of the token reserve has an overstated gain, possibly above what its market "
            f"could pay: {count} of the trades. Try a smaller amount."
        )
