"""Colours text on a terminal. A style never carries information that the text lacks."""

import os
import sys
from typing import Literal, TextIO

from fly.cli.numbers import Number

type Style = Literal["gain", "loss", "warning", "strong", "dim"]

_SGR_CODES: dict[Style, int] = {"gain": 32, "loss": 31, "warning": 33, "strong": 1, "dim": 2}


def apply_style(text: str, style: Style | None, stream: TextIO | None = None) -> str:
    """`stream` is where the text will be printed, stdout by default. Pad `text` first: the escapes have no width."""
    if not (style and text.strip() and _supports_color(stream or sys.stdout)):
        return text
    return f"\x1b[{_SGR_CODES[style]}m{text}\x1b[0m"


def get_change_style(change: Number | None) -> Style | None:
    if not (value := float(change or 0)):
        return None
    return "gain" if value > 0 else "loss"


def _supports_color(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb" or not stream.isatty():
        return False
    # The legacy Windows console prints escapes literally; the terminals that interpret them set one of these.
    return os.name != "nt" or any(name in os.environ for name in ("WT_SESSION", "TERM", "TERM_PROGRAM"))
