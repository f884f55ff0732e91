"""A table with one line for each row, fitted to the terminal's width."""

from collections.abc import Sequence
from typing import NamedTuple

from fly.cli.numbers import Number, format_compact, format_percent
from fly.cli.styles import Style, apply_style, get_change_style
from fly.cli.text import get_terminal_width, make_displayable, measure_width, truncate_text

_GAP = "  "


class Column(NamedTuple):
    heading: str
    is_numeric: bool = False  # aligned to the right
    drop_order: int = 0  # if the table is too wide, 1 is dropped first, then 2; 0 is never dropped
    min_width: int | None = None  # if it is still too wide, cells are truncated to this; None never truncates


class Cell(NamedTuple):
    text: str
    style: Style | None = None


def create_change_cell(change: Number | None, is_percent: bool = False) -> Cell:
    """A signed gain or loss, in its colour."""
    text = format_percent(change, is_signed=True) if is_percent else format_compact(change, is_signed=True)
    return Cell(text, get_change_style(change))


def render_grid(columns: Sequence[Column], rows: Sequence[Sequence[Cell | str]]) -> list[str]:
    """The heading line, then one line for each row. A column whose cells are all empty is omitted."""
    table = [[Cell(column.heading, "dim") for column in columns], *([*map(_create_cell, row)] for row in rows)]
    widths = {
        index: max(measure_width(row[index].text) for row in table)
        for index in range(len(columns))
        if any(row[index].text for row in table[1:])
    }
    if max_width := get_terminal_width():
        _fit_widths(widths, columns, max_width)
    return [
        _GAP.join(_render_cell(row[index], columns[index], width) for index, width in widths.items()).rstrip()
        for row in table
    ]


def _create_cell(value: Cell | str) -> Cell:
    text, style = value if isinstance(value, Cell) else (value, None)
    return Cell(make_displayable(text), style)


def _fit_widths(widths: dict[int, int], columns: Sequence[Column], max_width: int) -> None:
    """`widths` are by column index. Required columns may still exceed `max_width`, and the terminal then wraps."""

    def measure_excess() -> int:
        return sum(widths.values()) + len(_GAP) * (len(widths) - 1) - max_width

    for _, index in sorted((columns[index].drop_order, index) for index in widths if columns[index].drop_order):
        # Truncating an optional column is better than dropping it.
        truncatable = (each for each in widths if columns[each].drop_order)
        if measure_excess() > sum(
            max(0, widths[each] - (columns[each].min_width or widths[each])) for each in truncatable
        ):
            del widths[index]
    for index in reversed(widths):
        if (min_width := columns[index].min_width) is not None and measure_excess() > 0:
            widths[index] = max(min(min_width, widths[index]), widths[index] - measure_excess())


def _render_cell(cell: Cell, column: Column, width: int) -> str:
    text = truncate_text(cell.text, width)
    padding, styled = " " * (width - measure_width(text)), apply_style(text, cell.style)
    return padding + styled if column.is_numeric else styled + padding
