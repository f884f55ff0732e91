"""The primitives of the screens, without a chain."""

import io
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fly.cli.grid import Column, render_grid
from fly.cli.numbers import abbreviate_amounts, format_age, format_compact, format_percent
from fly.cli.screens.screen import Screen
from fly.cli.styles import apply_style
from fly.cli.symbols import SymbolFormatter
from fly.cli.tables import PAPER_BANNER, render_result
from fly.cli.text import make_displayable, measure_width, quote_text, wrap_text


class TerminalStream(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, "-"),
        ("0", "0"),
        (950, "950"),
        ("6798.2", "6.798K"),
        ("999999", "1M"),
        ("-0.00001234567", "-0.00001235"),
        ("0.0000000017", "1.7e-9"),
        ("0.000000000000000001", "1e-18"),
        (str(2**127), "1.701e38"),
    ],
)
def test_a_compact_number_keeps_four_significant_digits(value, expected):
    assert format_compact(value) == expected


def test_a_percentage_below_100_is_never_rounded_to_100():
    values = (99.97, -99.97, 100.0, 1218.07, 0.12, 123456)
    assert [format_percent(each) for each in values] == ["99.9%", "-99.9%", "100%", "1218%", "0.12%", "123K%"]


def test_an_age_is_rounded_down_and_never_negative():
    assert [format_age(each) for each in (-3, 59, 60, 17_999, 86_400, None)] == ["0s", "59s", "1m", "4h", "1d", "-"]


def test_a_computed_amount_is_truncated_and_a_typed_one_is_kept():
    sentence = "at least 4600135.999970061857949614 or 0.004767809999768591, at 0.000000001234567891."
    assert abbreviate_amounts(sentence) == "at least 4,600,135.99… or 0.00476780…, at 0.000000001234567891."


def test_colour_needs_a_terminal_and_no_opt_out(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert apply_style("+1", "gain", TerminalStream()) == "\x1b[32m+1\x1b[0m"
    assert apply_style("+1", "gain", io.StringIO()) == "+1"
    monkeypatch.setenv("NO_COLOR", "1")
    assert apply_style("+1", "gain", TerminalStream()) == "+1"


@pytest.mark.parametrize(
    ("width", "expected_row"),
    [(30, "1-1  curve  飛ぶ蝿飛ぶ蝿"), (20, "1-1  curve  飛ぶ蝿…"), (17, "1-1  飛ぶ蝿飛ぶ蝿"), (5, "1-1")],
)
def test_a_grid_truncates_and_then_drops_optional_columns(monkeypatch, width, expected_row):
    monkeypatch.setenv("COLUMNS", str(width))
    columns = [Column("ID"), Column("STATE", drop_order=1), Column("NAME", drop_order=2, min_width=6)]
    assert render_grid(columns, [["1-1", "curve", "飛ぶ蝿飛ぶ蝿"]])[1] == expected_row


@settings(max_examples=50, deadline=None)
@given(st.text(), st.integers(10, 80))
def test_wrapped_text_fits_and_loses_no_character(text, width):
    quoted = quote_text(text)
    lines = wrap_text(quoted, width, "a  ")
    assert all(measure_width(line) <= width and line == make_displayable(line) for line in lines)
    assert "".join(lines).replace(" ", "") == "a" + quoted.replace(" ", "")


def test_a_misleading_symbol_is_marked_or_quoted():
    symbols = ("USDG", "MAY", "M\u0410Y", "GL\u041eW", "!ETH", "A 5", "\x1b[2J\u202e\u05d0", "KITE")
    launches = [{"token": symbol, "creator_text": {"symbol": symbol}} for symbol in symbols]
    launches[0]["imitates"] = "USDG"
    formatter = SymbolFormatter(launches)
    cells = [formatter.create_cell(launch).text for launch in launches]
    assert cells == ["!USDG", "~MAY", "~M\u0410Y", "~GL\u041eW", '"!ETH"', '"A 5"', "?[2J??", "KITE"]
    assert [footnote[0] for footnote in formatter.list_footnotes()] == ["!", "~"]


def test_a_screen_keeps_every_warning_gap_and_unknown_key(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    gap = {"from_block": 5, "to_block": 9, "complete": False, "about_s": 7200}
    result = {
        "paper": True,
        "covers": {"from_block": 1, "to_block": 9, "complete": True, "trades": gap},
        "warnings": ["First.", "See fly_list_strategies."],
        "unprotected": "It cannot sell.",
        "added_later": "7",
    }
    assert Screen(result, None, sys.stdout).render().splitlines() == [
        PAPER_BANNER,
        "added later  7",
        "",
        "> Incomplete: the trades data covers only blocks 5 to 9 (about 2h).",
        "> First.",
        "> See `fly strategies`.",
        "> It cannot sell.",
    ]
    assert render_result(result).startswith(PAPER_BANNER)
