"""Measures, truncates and wraps text in terminal columns."""

import json
import os
import re
import sys
import unicodedata
from contextlib import suppress
from typing import TextIO

# A terminal that implements the bidirectional algorithm would reorder the figures next to these.
_RIGHT_TO_LEFT_CLASSES = ("R", "AL", "AN")
_WORD = re.compile(r"( *)([^ ]+)")
_MIN_WRAP_WIDTH, _DEFAULT_WIDTH = 10, 80
_COMMANDS_BY_TOOL = {
    "fly_balances": "balances",
    "fly_claimable_fees": "fees",
    "fly_get_operation": "history",
    "fly_info": "info",
    "fly_list_launches": "launches",
    "fly_list_strategies": "strategies",
    "fly_positions": "positions",
    "fly_prepare_swap": "swap",
    "fly_prepare_graduation": "graduate",
    "fly_terms": "terms",
}


def get_terminal_width(stream: TextIO | None = None) -> int | None:
    """Of `stream`, stdout by default. None if that is a pipe or a file and COLUMNS is unset."""
    stream = stream or sys.stdout
    with suppress(KeyError, ValueError):
        if (columns := int(os.environ["COLUMNS"])) > 0:
            return columns
    with suppress(OSError, ValueError):
        return os.get_terminal_size(stream.fileno()).columns or _DEFAULT_WIDTH
    return None


def measure_width(text: str) -> int:
    """In terminal columns."""
    return len(text) if text.isascii() else sum(map(_measure_character, text))


def make_encodable(text: str) -> str:
    encoding = sys.stdout.encoding or "ascii"
    return text.encode(encoding, "replace").decode(encoding)


def make_displayable(text: str) -> str:
    """Replaces control, format, right-to-left and unencodable characters with `?`."""
    return make_encodable("".join(each if _is_displayable(each) else "?" for each in text))


def quote_text(untrusted: str) -> str:
    """As a JSON string, whose quotes delimit `untrusted` and whose escapes keep what cannot be displayed."""
    quoted = json.dumps(untrusted, ensure_ascii=False)
    return make_encodable("".join(each if _is_displayable(each) else json.dumps(each)[1:-1] for each in quoted))


def replace_tool_names(message: str) -> str:
    """The tools' messages advise an agent, and the user has commands instead."""
    return re.sub(
        r"\bfly_[a-z_]+",
        lambda match: f"`fly {command}`" if (command := _COMMANDS_BY_TOOL.get(match[0])) else match[0],
        message,
    )


def get_ellipsis() -> str:
    return "…" if make_encodable("…") == "…" else "~"


def truncate_text(text: str, max_width: int) -> str:
    """A truncated text ends in an ellipsis."""
    if measure_width(text) <= max_width:
        return text
    return _take_prefix(text, max_width - 1) + get_ellipsis()


def wrap_text(text: str, max_width: int | None, prefix: str = "") -> list[str]:
    """`prefix` starts the first line, and the others are indented by its width. A `max_width` of None never wraps.

    So that it can be copied, a word is split only if it is wider than the terminal, and a URL never.
    """
    if max_width is None:
        return [prefix + text]
    max_width = max(max_width, _MIN_WRAP_WIDTH)
    lines, indent_width = [prefix], min(measure_width(prefix), max_width // 2)
    for spaces, word in _WORD.findall(text):
        is_kept_whole = measure_width(word) <= max_width or word.startswith(("http://", "https://"))
        if is_kept_whole and measure_width(lines[-1] + spaces + word) > max_width:
            lines.append(" " * min(indent_width, max_width - measure_width(word)) + word)
            continue
        rest = spaces + word
        while measure_width(lines[-1] + rest) > max_width:
            head = _take_prefix(rest, max_width - measure_width(lines[-1]))
            lines[-1] += head
            lines.append(" " * indent_width)
            rest = rest.removeprefix(head)
        lines[-1] += rest
    return [line.rstrip() for line in lines if line.strip()] or [""]


def wrap_paragraphs(text: str, max_width: int | None) -> str:
    """Redact `text` first, since a secret that wrapping splits would not be found."""
    return "\n".join(line for paragraph in text.split("\n") for line in wrap_text(paragraph, max_width))


def _is_displayable(character: str) -> bool:
    return character.isprintable() and unicodedata.bidirectional(character) not in _RIGHT_TO_LEFT_CLASSES


def _take_prefix(text: str, max_width: int) -> str:
    width = 0
    for index, character in enumerate(text):
        width += _measure_character(character)
        if width > max_width:
            return text[:index]
    return text


def _measure_character(character: str) -> int:
    # Hangul vowels and final consonants combine with the preceding initial consonant.
    if unicodedata.category(character) in ("Mn", "Me", "Cf") or "\u1160" <= character <= "\u11ff":
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1
