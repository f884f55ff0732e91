"""A backtest's statistics and the histogram of its returns."""

import math
from collections.abc import Mapping

from fly.cli.grid import Cell, Column, create_change_cell
from fly.cli.numbers import UNKNOWN, format_percent
from fly.cli.screens.phrases import format_quantity
from fly.cli.screens.screen import Screen
from fly.cli.text import get_terminal_width, make_encodable
from fly.tools.results.backtest import StatisticsFields

_MAX_BAR_WIDTH, _HISTOGRAM_LABEL_WIDTH = 40, 26


def build_backtest(screen: Screen) -> None:
    result, take_value = screen.result, screen.take_value
    asset, covers = take_value("asset"), result["covers"]
    screen.omit_keys(*StatisticsFields.__annotations__, "halves", "baseline", "histogram")
    screen.omit_keys("approximate_count", "open_count")  # the warnings state them
    screen.add_text(take_value("summary"))
    if result["baseline"]["trade_count"]:
        _add_statistics(screen)
    if result["trade_count"]:
        _add_histogram(screen, result["histogram"])
    blocks = f"in blocks {covers['from_block']:,} to {covers['to_block']:,}"
    screen.add_field("launches", f"{take_value('launch_count'):,} {blocks}")
    screen.add_field("skipped", _format_counts(take_value("skipped")))
    screen.add_field("exits", _format_counts(take_value("exits")))
    positions = take_value("open_positions") or ()
    screen.add_field("open", ", ".join(f"{row['id']} ({format_percent(row['return_pct'], True)})" for row in positions))
    for key in ("spent", "gas"):
        screen.add_field(key, format_quantity(take_value(key), asset))


def _add_statistics(screen: Screen) -> None:
    result = screen.result
    groups = {"All": result, "First half": result["halves"][0], "Second half": result["halves"][1]}
    if result["baseline"]["trade_count"] != result["trade_count"]:
        groups["Every launch"] = result["baseline"]
    columns = [
        Column(""),
        *(Column(heading, True) for heading in ("TRADES", "MEAN")),
        Column("95% INTERVAL", True, drop_order=1),
        *(Column(heading, True) for heading in ("MEDIAN", "WINS", f"PNL {result['asset']}")),
    ]
    rows: list[list[Cell | str]] = [
        [
            label,
            f"{group['trade_count']:,}",
            create_change_cell(group["mean_return_pct"], is_percent=True),
            " to ".join(format_percent(bound, is_signed=True) for bound in group["mean_interval_pct"] or ()) or UNKNOWN,
            create_change_cell(group["median_return_pct"], is_percent=True),
            format_percent(group["win_pct"]),
            create_change_cell(group["pnl"]),
        ]
        for label, group in groups.items()
    ]
    screen.add_grid(columns, rows)


def _add_histogram(screen: Screen, rows: list[Mapping[str, int]]) -> None:
    """From the lowest range that has a trade to the highest."""
    max_count, glyph = max(row["count"] for row in rows), "█" if make_encodable("█") == "█" else "#"
    bar_width = max(1, min(_MAX_BAR_WIDTH, (get_terminal_width() or 80) - _HISTOGRAM_LABEL_WIDTH))
    used, table = [index for index, row in enumerate(rows) if row["count"]], list[list[Cell | str]]()
    for index in range(used[0], used[-1] + 1):
        start, count = rows[index]["from_pct"], rows[index]["count"]
        label = f"{start}% to {rows[index + 1]['from_pct']}%" if index + 1 < len(rows) else f"{start}% or more"
        bar = glyph * math.ceil(bar_width * count / max_count)
        table.append([label, f"{count:,}", Cell(bar, "loss" if start < 0 else "gain")])
    screen.add_grid([Column("RETURN", True), Column("TRADES", True), Column("")], table)


def _format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in counts.items())
