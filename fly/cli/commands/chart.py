"""`fly chart`: a launch's candles, in the terminal or as a PNG."""

import shutil
from argparse import Namespace
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import NamedTuple

from fly.cli.commands.read import call_read_tool, create_api
from fly.cli.extras import require_extra
from fly.cli.options import create_tool_parser, get_tool_arguments
from fly.cli.output import print_json_errors, print_line, print_result, print_screen
from fly.cli.styles import Style, apply_style
from fly.cli.tables import format_timestamp
from fly.cli.text import make_encodable, quote_text, wrap_text
from fly.core.errors import FlyError
from fly.core.redact import log_warning
from fly.tools.launches import get_launch, get_price_history
lazy from fly.api import Fly, Result
lazy from fly.cli.lookups import Lookups
lazy from fly.cli.screens.launches import build_price_summary

_ROW_COUNT = 15
_MAX_CANDLE_WIDTH = 3
# The wick, a rising body and a falling one; then the same for a terminal without block characters.
_GLYPHS, _ASCII_GLYPHS = ("│", "█", "░"), ("|", "#", "o")


class Candle(NamedTuple):
    """The floats are used only for drawing."""

    slot: int  # intervals since the first, so that an interval without trades leaves a gap
    open: float
    high: float
    low: float
    close: float
    volume: float


def run(argv: list[str]) -> int:
    parser = create_tool_parser("chart", get_price_history.tool)
    parser.add_argument("--png", metavar="FILE", help="draw into this file; needs the charts extra")
    parser.add_argument("--market-cap", action="store_true", help="draw the market cap instead of the price")
    return _print_chart(parser.parse_args(argv))


def parse_candles(history: Result) -> list[Candle]:
    rows, interval = history["candles"], history["interval_s"]
    return [
        Candle((row["time"] - rows[0]["time"]) // interval, *(float(row[key] or 0) for key in Candle._fields[1:]))
        for row in rows
    ]


def format_axis_price(price: float, max_price: float) -> str:
    """Uses the decimal places that give `max_price` four significant digits, so that all labels align."""
    exponent = int(f"{max_price:e}".partition("e")[2])
    return f"{price:.{max(0, 3 - exponent)}f}"


def format_slot_time(slot: float, history: Result) -> str:
    interval = history["interval_s"]
    return format_timestamp(
        history["candles"][0]["time"] + slot * interval, "%Y-%m-%d %H:%M" + (":%S" if interval < 60 else "")
    )


@print_json_errors
def _print_chart(options: Namespace) -> int:
    if options.png:
        with require_extra("charts"):
            from fly.cli.chart_png import save_chart
    fly = create_api(options)
    history = call_read_tool(fly, options.tool.name, get_tool_arguments(options))
    if options.json and not options.png:
        print_result(options, history)
        return 0
    launch = _fetch_launch(fly, history["token"], is_required=options.market_cap)
    series = _convert_to_market_cap(history, launch["supply"]) if options.market_cap else history
    title, axis_label = (
        _format_title(history, launch),
        f"{'Market cap' if options.market_cap else 'Price'} in {history['pair']}",
    )
    if options.png:
        if not history["candles"]:
            raise FlyError("no_trades", "Nothing was traded in this window, so nothing is drawn. Try --window.")
        save_chart(series, title, axis_label, options.png)
        log_warning(f"Wrote {options.png}.")
    else:
        columns = shutil.get_terminal_size().columns
        heading = [*(line for text in title for line in wrap_text(text, columns)), axis_label]
        print_line("\n".join([*heading, "", draw_chart(series, columns), ""]))
    print_screen(options, history, partial(build_price_summary, launch=launch), Lookups(fly.app), ("candles", "trades"))
    return 0


def _fetch_launch(fly: Fly, token: str, is_required: bool) -> Result:
    """Empty if it cannot be read and is not required."""
    with suppress(*(() if is_required else (FlyError,))):
        return call_read_tool(fly, get_launch.name, {"token": token})
    return {}


def _convert_to_market_cap(history: Result, supply: str | None) -> Result:
    if supply is None:
        raise FlyError("read_failed", "The token's supply cannot be read, so --market-cap cannot be drawn.")
    candles = [
        candle | {key: Decimal(candle[key] or 0) * Decimal(supply) for key in ("open", "high", "low", "close")}
        for candle in history["candles"]
    ]
    return history | {"candles": candles}


def _format_title(history: Result, launch: Result) -> list[str]:
    lines = ["  ".join(filter(None, (history.get("paper") and "PAPER", history["token"], launch.get("id"))))]
    if names := launch.get("creator_text"):
        name, symbol = (quote_text(names[key] or "") for key in ("name", "symbol"))
        lines.append(f"Its creator calls it {name}, symbol {symbol}")
    if imitated := launch.get("imitates"):
        lines.append(f"It imitates {imitated}, but it is not {imitated}.")
    return lines


def draw_chart(history: Result, columns: int) -> str:
    candles = parse_candles(history)
    if not candles:
        return "Nothing was traded in this window."
    max_price, min_price = max(candle.high for candle in candles), min(candle.low for candle in candles)
    tick = (max_price - min_price) / (_ROW_COUNT - 1)
    labels = [
        format_axis_price(max_price - row * tick, max_price) if row % 2 == 0 else ""
        for row in range(_ROW_COUNT if tick else 1)
    ]
    margin = max(map(len, labels))
    plot_width = max(1, columns - margin - 2)
    skipped = max(0, candles[-1].slot + 1 - plot_width)  # a narrow terminal shows the latest
    step = min(_MAX_CANDLE_WIDTH, plot_width // (candles[-1].slot + 1 - skipped))
    wick, rising, falling = _GLYPHS if tuple(map(make_encodable, _GLYPHS)) == _GLYPHS else _ASCII_GLYPHS
    grid = [[" "] * plot_width for _ in labels]
    for candle in candles:
        prices = (candle.high, candle.low, candle.open, candle.close)
        high, low, *body = (round((max_price - price) / tick) if tick else 0 for price in prices)
        for row in range(high, low + 1) if candle.slot >= skipped else ():
            glyph = (rising if candle.close >= candle.open else falling) if min(body) <= row <= max(body) else wick
            style: Style = "gain" if candle.close >= candle.open else "loss"
            grid[row][(candle.slot - skipped) * step] = apply_style(glyph, style)
    time_range = " to ".join(format_slot_time(slot, history) for slot in (skipped, candles[-1].slot + 1))
    lines = [f"{label:>{margin}}  {''.join(row)}".rstrip() for label, row in zip(labels, grid, strict=True)]
    legend = f"{time_range} UTC   {rising} up  {falling} down"
    return "\n".join([*lines, " " * min(margin + 2, columns - len(legend)) + legend])
