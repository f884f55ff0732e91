"""Displays a launch's untrusted symbol so that it cannot pass for a listed asset or for another launch."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from fly.cli.grid import Cell, Column
from fly.cli.numbers import UNKNOWN
from fly.cli.text import make_displayable, quote_text, truncate_text
from fly.core.confusables import compute_skeleton

SYMBOL_COLUMN = Column("SYMBOL*", min_width=8)
_MAX_SYMBOL_WIDTH = 12
# The marks precede the symbol, where truncation cannot remove them. A symbol that contains one is quoted.
_IMITATION_MARK, _LOOKALIKE_MARK = "!", "~"
_QUOTED_CHARACTERS = frozenset((" ", '"', _IMITATION_MARK, _LOOKALIKE_MARK))


class SymbolFormatter:
    """A launch is a result's row with `token`, `creator_text` and perhaps `imitates`."""

    def __init__(self, launches: Iterable[Mapping[str, Any]] = ()) -> None:
        """`launches` are those on the same screen."""
        self._tokens_by_skeleton: defaultdict[str, set[str]] = defaultdict(set)
        self._used_marks: set[str] = set()
        self.add_launches(launches)

    def add_launches(self, launches: Iterable[Mapping[str, Any]]) -> None:
        for launch in launches:
            self._add_launch(launch)

    def create_cell(self, launch: Mapping[str, Any]) -> Cell:
        if not (symbol := _get_symbol(launch)) and not launch.get("imitates"):
            return Cell(UNKNOWN)
        mark, is_plain = self._select_mark(launch), not _QUOTED_CHARACTERS.intersection(symbol)
        text = truncate_text(mark + (make_displayable(symbol) if is_plain else quote_text(symbol)), _MAX_SYMBOL_WIDTH)
        return Cell(text, "warning" if mark else "strong")

    def quote_symbol(self, launch: Mapping[str, Any]) -> str:
        """For a sentence, in which a bare word would read as Fly's own."""
        return self._select_mark(launch) + quote_text(_get_symbol(launch))

    def list_footnotes(self) -> list[str]:
        """Explains the marks in the cells created so far."""
        footnotes = {
            _IMITATION_MARK: "Its name or symbol imitates a listed asset. It is not that asset.",
            _LOOKALIKE_MARK: "Its symbol can be mistaken for another launch's. Check the id or address.",
        }
        return [f"{mark} {text}" for mark, text in footnotes.items() if mark in self._used_marks]

    def _select_mark(self, launch: Mapping[str, Any]) -> str:
        symbol, is_shared = _get_symbol(launch), len(self._add_launch(launch)) > 1
        has_homoglyphs = not symbol.isascii() and symbol.isalnum() and compute_skeleton(symbol).isascii()
        mark = _IMITATION_MARK if launch.get("imitates") else _LOOKALIKE_MARK if is_shared or has_homoglyphs else ""
        self._used_marks.add(mark)
        return mark

    def _add_launch(self, launch: Mapping[str, Any]) -> set[str]:
        """Returns the tokens whose symbols are confusable with this launch's."""
        symbol = _get_symbol(launch)
        tokens = self._tokens_by_skeleton[compute_skeleton(symbol) or symbol]
        tokens.add(launch.get("token", ""))
        return tokens


def _get_symbol(launch: Mapping[str, Any]) -> str:
    return str((launch.get("creator_text") or {}).get("symbol") or "")
