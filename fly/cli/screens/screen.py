"""Assembles a result's screen. A key that no layout takes is still printed, so a new field or warning is never lost."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple, TextIO

from fly.cli.grid import Cell, Column, render_grid
from fly.cli.lookups import ADDRESS, Lookups, NamedToken
from fly.cli.numbers import abbreviate_amounts, format_age
from fly.cli.styles import Style, apply_style
from fly.cli.symbols import SymbolFormatter
from fly.cli.tables import ALERT_KEYS, FOOTNOTE, PAPER_BANNER, render_record
from fly.cli.text import get_terminal_width, make_displayable, quote_text, replace_tool_names, wrap_text

type Row = Mapping[str, Any]
type Layout = Callable[[Screen], None]

# The most urgent are last, next to the prompt.
_NOTICE_KEYS = ("hint", "partial", "left_out", "ledger_error", "warnings", "notice", *ALERT_KEYS)
_LIST_FOOTNOTE = "* Untrusted text, and not unique: anyone can launch under any name or symbol."


class _Field(NamedTuple):
    label: str
    text: str
    style: Style | None


class Screen:
    def __init__(self, result: Row, lookups: Lookups, stream: TextIO) -> None:
        self.result, self.lookups, self.symbols = result, lookups, SymbolFormatter()
        self._stream, self._width = stream, get_terminal_width(stream)
        self._remaining = {key: value for key, value in result.items() if key not in ("note", "paper", "covers")}
        self._entries: list[str | _Field] = []  # a string is a finished line
        self._notices: list[str] = []
        self._footnote = ""

    def take_value(self, key: str) -> Any:
        """None if the result lacks `key`."""
        self.omit_keys(key)
        return self.result.get(key)

    def omit_keys(self, *keys: str) -> None:
        for key in keys:
            self._remaining.pop(key, None)

    def add_text(self, text: str = "", style: Style | None = None) -> None:
        self._entries += self._wrap_text(text, style)

    def add_field(self, label: str, text: str | None, style: Style | None = None) -> None:
        """Consecutive fields are aligned, and an empty one is omitted. A `label` that ends in `*` is untrusted."""
        if text:
            self._entries.append(_Field(label, text, style))
            self._footnote = FOOTNOTE if label.endswith("*") else self._footnote

    def add_grid(self, columns: Sequence[Column], rows: Sequence[Sequence[Cell | str]], empty_text: str = "") -> None:
        if rows:
            lines = render_grid(columns, rows)
            self._entries += ["", *lines, ""]
            self._footnote = self._footnote or (_LIST_FOOTNOTE if "*" in lines[0] else "")
        elif empty_text:
            self._entries += ["", *self._wrap_text(empty_text), ""]

    def add_record(self, record: Row) -> None:
        lines = render_record(record, self._width)
        self._entries += lines
        self._footnote = FOOTNOTE if any("* " in f"{line} " for line in lines) else self._footnote

    def add_notice(self, text: str | None) -> None:
        if text and text not in self._notices:
            self._notices.append(text)

    def add_token(self, token: NamedToken) -> None:
        """The fields that identify a launch."""
        names = token["creator_text"]
        self.add_field("token", "  ".join(filter(None, (token["token"], token.get("id")))))
        self.add_field("name*", f"{quote_text(names.get('name') or '')}, symbol {self.symbols.quote_symbol(token)}")
        if imitated := token.get("imitates"):
            self.add_field("imitates", f"{imitated}, but it is not {imitated}", "warning")

    def add_summary(self, summary: str) -> None:
        """What a confirmation approves, then the address and the names of each token in it."""
        self.add_text(self.shorten_sentence(summary), "strong")
        self.add_text()
        for token in self.load_tokens([summary]).values():
            self.add_token(token)

    def load_tokens(self, texts: Iterable[str | None]) -> dict[str, NamedToken]:
        """By address, the launch tokens that occur in `texts`."""
        tokens = self.lookups.fetch_tokens(texts)
        self.symbols.add_launches(tokens.values())
        return tokens

    def shorten_sentence(self, text: str) -> str:
        """Abbreviates long amounts, and replaces each token's address with its quoted symbol."""
        tokens = self.load_tokens([text])
        self._footnote = FOOTNOTE if tokens else self._footnote
        return ADDRESS.sub(
            lambda match: self.symbols.quote_symbol(tokens[match[0]]) if match[0] in tokens else match[0],
            abbreviate_amounts(text),
        )

    def render(self) -> str:
        for gap in _describe_gaps(self.result):
            self.add_notice(gap)
        for value in map(self.take_value, _NOTICE_KEYS):
            for text in value if isinstance(value, list) else [value]:
                self.add_notice(text)
        cursor = self.take_value("next_cursor")
        self.add_record(self._remaining)
        footnotes = [cursor and f"More: add --cursor {cursor}", self._footnote, *self.symbols.list_footnotes()]
        lines = [
            *(self._wrap_text(PAPER_BANNER, "warning") if self.result.get("paper") else ()),
            *self._render_entries(),
            "",
            *(line for text in filter(None, footnotes) for line in self._wrap_text(text, "dim")),
            *(line for text in self._notices for line in self._wrap_text(_format_notice(text), "warning", "> ")),
        ]
        # No blank line follows another.
        return "\n".join(line for line, previous in zip(lines, ["", *lines], strict=False) if line or previous).rstrip()

    def _render_entries(self) -> Iterator[str]:
        for _, group in groupby(self._entries, type):
            entries = list(group)
            label_width = max((len(each.label) for each in entries if isinstance(each, _Field)), default=0)
            for entry in entries:
                if isinstance(entry, _Field):
                    yield from self._wrap_text(entry.text, entry.style, f"{entry.label:<{label_width}}  ")
                else:
                    yield entry

    def _wrap_text(self, text: str, style: Style | None = None, prefix: str = "") -> list[str]:
        lines = wrap_text(make_displayable(text), self._width, prefix)
        return [apply_style(line, style, self._stream) for line in lines]


def _format_notice(text: str) -> str:
    """A command to copy keeps its exact amounts."""
    return replace_tool_names(text if "fly " in text else abbreviate_amounts(text))


def _describe_gaps(value: Any, subject: str = "this result") -> Iterator[str]:
    """One sentence for each incomplete `covers` at any depth."""
    if not isinstance(value, Mapping):
        return
    if value.get("complete") is False and "from_block" in value:
        duration = f" (about {format_age(value['about_s'])})" if "about_s" in value else ""
        yield f"Incomplete: {subject} covers only blocks {value['from_block']} to {value['to_block']}{duration}."
    for key, item in value.items():
        yield from _describe_gaps(item, subject if key == "covers" else f"the {key.replace('_', ' ')} data")
