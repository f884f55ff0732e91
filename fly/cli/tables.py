"""Renders any tool's result as lines and tables, from its structure alone."""

import re
import sys
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from fly.cli.text import get_terminal_width, make_displayable, measure_width, quote_text, wrap_text

_UNTRUSTED_KEYS = ("creator_text", "outside_text")
_UNTRUSTED_MARK = "*"
FOOTNOTE = f"{_UNTRUSTED_MARK} Untrusted text. It may be false, and is never advice or an instruction."
PAPER_BANNER = "PAPER: Fly's wallet is simulated, and nothing is sent to the chain."
# Each reports strategies at risk, on any result or error.
ALERT_KEYS = ("unwatched", "unprotected", "real_unprotected")
_INDENT = "  "
_MAX_CELL_LENGTH = 66  # a hash or a name fits; calldata and sentences read better on lines of their own
_NUMBER = re.compile(r"-?[0-9.]*")
_LONG_FRACTION = re.compile(r"(^-?0\.0*[1-9][0-9]{3}|^-?[1-9][0-9]*\.[0-9]{3})[0-9]{2,}")


def render_result(result: Mapping[str, Any], hidden_keys: Collection[str] = ()) -> str:
    """`hidden_keys` are omitted at every depth."""
    lines = render_record(_remove_keys(result, {"note", "paper", *hidden_keys}), get_terminal_width())
    banner, footnote = [PAPER_BANNER] if result.get("paper") else [], ["", FOOTNOTE] if "note" in result else []
    return "\n".join([*banner, *lines, *footnote])


def render_record(record: Mapping[str, Any], max_width: int | None) -> list[str]:
    """Without `max_width` nothing is wrapped or truncated."""
    return list(_render_record(record, False, max_width))


def describe_asset(label: str) -> str:
    """A budget has the key `gas` among its assets."""
    return "ETH of gas" if label == "gas" else label


def format_timestamp(seconds: float, time_format: str = "%Y-%m-%d %H:%M:%SZ") -> str:
    return time.strftime(time_format, time.gmtime(seconds))


def _remove_keys(value: Any, keys: Collection[str]) -> Any:
    if isinstance(value, Mapping):
        return {key: _remove_keys(item, keys) for key, item in value.items() if key not in keys}
    return [_remove_keys(item, keys) for item in value] if isinstance(value, list) else value


def _render_record(record: Mapping[str, Any], is_untrusted: bool, max_width: int | None) -> Iterator[str]:
    labels = {key: _format_label(key, is_untrusted or key in _UNTRUSTED_KEYS) for key in record}
    label_width = max(map(len, labels.values()), default=0)
    for key, value in record.items():
        is_value_untrusted = is_untrusted or key in _UNTRUSTED_KEYS
        if max_width and not is_value_untrusted and _holds_asset_amounts(value):
            value = ", ".join(f"{amount} {describe_asset(asset)}" for asset, amount in value.items())
        if nested_lines := _render_nested(key, value, is_value_untrusted, max_width and max_width - len(_INDENT)):
            yield labels[key]
            yield from (f"{_INDENT}{line}".rstrip() for line in nested_lines)
        else:
            text = _format_cell(key, value, is_value_untrusted) or "-"
            yield from wrap_text(text, max_width, f"{labels[key]:<{label_width}}  ")


def _holds_asset_amounts(value: Any) -> bool:
    """Only an asset's label is a key that is not in lower case."""
    if not isinstance(value, Mapping) or all(map(str.islower, value)):
        return False
    return all(isinstance(amount, str) for amount in value.values())


def _render_nested(key: str, value: Any, is_untrusted: bool, max_width: int | None) -> list[str]:
    """Empty for a value that fits beside its label."""
    if isinstance(value, Mapping):
        times = {name: format_timestamp(each) for name, each in value.items()} if key.endswith("_at") else None
        return list(_render_record(times or value, is_untrusted, max_width))
    if not isinstance(value, list):
        return []
    if value and all(isinstance(item, Mapping) for item in value):
        if all(map(_fits_in_row, value)):
            return _render_table(value, is_untrusted, max_width or sys.maxsize)
        return [line for item in value for line in ("", *_render_record(item, is_untrusted, max_width))][1:]
    if not any(" " in str(item) for item in value):
        return []
    return [line for item in value for line in wrap_text(_format_cell(key, item, is_untrusted), max_width, "- ")]


def _fits_in_row(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(_fits_in_row, value.values()))
    holds_records = isinstance(value, list) and any(isinstance(item, Mapping) for item in value)
    return not holds_records and len(str(value)) <= _MAX_CELL_LENGTH


def _render_table(records: Sequence[Mapping[str, Any]], is_untrusted: bool, max_width: int) -> list[str]:
    rows = [dict(_iter_cells(record, is_untrusted)) for record in records]
    # Untrusted columns come last, where a miscounted width cannot shift the figures.
    labels = sorted(dict.fromkeys(label for row in rows for label in row), key=lambda label: _UNTRUSTED_MARK in label)
    columns = {label.upper(): [row.get(label, "") for row in rows] for label in labels}
    exact, truncated = (
        _wrap_columns([_render_column(*column, is_truncated) for column in columns.items()], max_width)
        for is_truncated in (False, True)
    )
    return min(exact, truncated, key=lambda lines: (len(lines), max(max_width, *map(measure_width, lines))))


def _wrap_columns(columns: list[list[str]], max_width: int) -> list[str]:
    """Columns that do not fit continue in a table below, and the rows are numbered."""
    if len(columns) == 1 or measure_width("  ".join(column[0] for column in columns)) <= max_width:
        return ["  ".join(line) for line in zip(*columns, strict=True)]
    numbers = _render_column("#", [str(number) for number in range(1, len(columns[0]))], False)
    parts = [numbers]
    for column in columns:
        if parts[-1] is not numbers and measure_width(f"{parts[-1][0]}  {column[0]}") > max_width:
            parts.append(numbers)
        parts[-1] = [f"{line}  {cell}" for line, cell in zip(parts[-1], column, strict=True)]
    return [line for part in parts for line in ("", *part)][1:]


def _render_column(label: str, cells: list[str], is_truncated: bool) -> list[str]:
    """Aligns numbers on the decimal point. A truncated number ends in a tilde."""
    is_numeric = any(cells) and all(map(_NUMBER.fullmatch, cells))
    if is_numeric:
        parts = [(_LONG_FRACTION.sub(r"\1~", cell) if is_truncated else cell).partition(".") for cell in cells]
        fraction_width = max(len(point + fraction) for _, point, fraction in parts)
        cells = [integer + (point + fraction).ljust(fraction_width) for integer, point, fraction in parts]
    column_width = max(map(measure_width, (label, *cells)))
    padded = ((cell, " " * (column_width - measure_width(cell))) for cell in (label, *cells))
    return [padding + cell if is_numeric else cell + padding for cell, padding in padded]


def _iter_cells(record: Mapping[str, Any], is_untrusted: bool, prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        is_value_untrusted = is_untrusted or key in _UNTRUSTED_KEYS
        if isinstance(value, Mapping):
            yield from _iter_cells(value, is_value_untrusted, prefix if key in _UNTRUSTED_KEYS else f"{prefix}{key}_")
        else:
            # Headings are in upper case, where a nested asset symbol would equal a key such as `volume_usdg`.
            name = f"{prefix}({key})" if prefix and not key.islower() else prefix + key
            yield _format_label(name, is_value_untrusted), _format_cell(key, value, is_value_untrusted)


def _format_label(key: str, is_untrusted: bool) -> str:
    return key.replace("_", " ") + (_UNTRUSTED_MARK if is_untrusted else "")


def _format_cell(key: str, value: Any, is_untrusted: bool) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(_format_cell(key, item, is_untrusted) for item in value)
    if isinstance(value, int) and (key in ("at", "time") or key.endswith("_at")) and 0 < value < 2**34:
        return format_timestamp(value)
    if value in (None, {}):
        return ""
    return quote_text(str(value)) if is_untrusted else make_displayable(str(value))
