"""A backtest's equity curve as a PNG. Only `fly backtest --png` imports this, and with it matplotlib."""

import textwrap
from collections.abc import Sequence
from itertools import accumulate

from matplotlib.figure import Figure

from fly.backtest.service import BacktestReport
from fly.backtest.trades import BacktestTrade, compute_statistics
from fly.cli.chart_png import save_figure
from fly.cli.numbers import format_percent

_TITLE_WIDTH = 125
_HOUR_MS = 3_600_000


def save_equity_curve(
    report: BacktestReport, title: str, warnings: Sequence[str], block_time_ms: int, path: str
) -> None:
    """Each trade counts at its last sale. The floats are used only for drawing."""
    asset, coverage, trades = report.request.asset, report.coverage, report.trades
    # A window may start long before its first launch.
    first_block = report.baseline[0].row.block if report.baseline else coverage.from_block
    figure = Figure(figsize=(11, 6), layout="constrained")
    axes = figure.subplots()

    def convert_block(block: int) -> float:
        return (block - coverage.to_block) * block_time_ms / _HOUR_MS

    def draw_curve(group: Sequence[BacktestTrade], name: str, color: str) -> None:
        ordered = sorted(group, key=lambda trade: trade.sales[-1].block)
        totals = list(accumulate((each.proceeds - each.buy.spent - (each.gas or 0) for each in ordered), initial=0))
        blocks = [first_block, *(trade.sales[-1].block for trade in ordered), coverage.to_block]
        values = [total / 10**asset.decimals for total in (*totals, totals[-1])]
        mean_pct = compute_statistics(group).mean_return_pct
        mean = format_percent(mean_pct and round(mean_pct, 2), is_signed=True)  # rounded first, as the table's is
        label = f"{name}: {values[-1]:+.4g} {asset.symbol} in {len(group):,} trades, mean return {mean}"
        axes.step([*map(convert_block, blocks)], values, where="post", color=color, label=label)

    if len(trades) < len(report.baseline):
        draw_curve(report.baseline, "Every launch", "#9a9a9a")
    draw_curve(trades, "With the filters" if report.request.filters else "Every launch", "#2464b4")
    axes.axhline(0, color="black", linewidth=0.8)
    has_gas = all(trade.gas is not None for trade in report.baseline)
    axes.set_title(textwrap.fill(title, _TITLE_WIDTH), loc="left", fontsize=10, parse_math=False)
    axes.set_xlabel(f"Hours from block {coverage.to_block:,}")
    axes.set_ylabel(f"Profit in {asset.symbol}, {'after' if has_gas else 'before'} gas")
    notices = (
        [*warnings] if coverage.is_complete else [f"Incomplete: it starts at block {coverage.from_block:,}.", *warnings]
    )
    caption = "\n".join(textwrap.fill(notice, _TITLE_WIDTH) for notice in notices)
    figure.supxlabel(caption, x=0.01, ha="left", fontsize=9, parse_math=False)
    axes.grid(alpha=0.25)
    axes.legend()
    save_figure(figure, path)
