"""The candle chart as a PNG. Only `fly chart --png` imports this, and with it matplotlib."""

import warnings
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fly.cli.commands.chart import format_axis_price, format_slot_time, parse_candles
from fly.core.errors import create_argument_error

_RISING, _FALLING = "#1b8a6b", "#d1495b"
_MIN_SLOT_COUNT = 20  # so that a single candle does not fill the image


def save_chart(history: dict[str, Any], title_lines: Sequence[str], axis_label: str, path: str) -> None:
    slots, opens, highs, lows, closes, volumes = zip(*parse_candles(history), strict=True)
    changes = [close - start for start, close in zip(opens, closes, strict=True)]
    colours = [_RISING if change >= 0 else _FALLING for change in changes]
    figure = Figure(figsize=(11, 6), layout="constrained")
    price, volume = figure.subplots(2, sharex=True, height_ratios=(4, 1))
    price.use_sticky_edges = False
    price.vlines(slots, lows, highs, colors=colours, linewidth=1)
    price.bar(slots, changes, 0.7, opens, color=colours, edgecolor=colours)
    volume.bar(slots, volumes, 0.7, color=colours)

    price.set_title("\n".join(title_lines), loc="left", fontsize=10, parse_math=False)
    price.set_ylabel(axis_label)
    price.yaxis.set_major_formatter(lambda value, _: format_axis_price(value, max(highs)))
    price.grid(alpha=0.25)
    price.set_axisbelow(True)
    volume.set_ylabel(f"Volume in {history['pair']}")
    padding = max(0, _MIN_SLOT_COUNT - slots[-1])
    volume.set(xlabel="UTC", xlim=(-1 - padding / 2, slots[-1] + 1 + padding / 2))
    volume.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    volume.xaxis.set_major_formatter(lambda slot, _: format_slot_time(slot, history))
    save_figure(figure, path)


def save_figure(figure: Figure, path: str) -> None:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # a glyph that the font lacks is drawn as a box
            figure.savefig(path, format="png", dpi=110)
    except OSError as error:
        raise create_argument_error("--png", f"names a file that cannot be written: {error.strerror}") from None
