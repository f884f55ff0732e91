from fly.cli.commands.chart import draw_chart
from fly.cli.tables import FOOTNOTE, render_result
from fly.cli.text import measure_width


def test_wide_and_combining_characters_keep_columns_aligned():
    names = ("plain", "飛ぶ蝿", "🪰🚀", "e\u0301te\u0301", "a label longer than all")
    rows = [{"creator_text": {"name": name, "symbol": "S"}, "price": "1"} for name in names]
    lines = render_result({"launches": rows}).splitlines()[2:]
    assert len(set(map(measure_width, lines))) == 1
    assert (measure_width("飛ぶ蝿"), measure_width("🪰🚀"), measure_width("e\u0301")) == (6, 4, 1)


def test_untrusted_text_is_marked_quoted_and_last():
    rows = [{"creator_text": {"name": 'x"  curve'}, "state": "pool"}]
    assert render_result({"note": "", "launches": rows}).splitlines() == [
        "launches",
        "  STATE  NAME*",
        '  pool   "x\\"  curve"',
        "",
        FOOTNOTE,
    ]


def test_numbers_are_aligned_and_truncated_only_if_the_table_would_not_fit(monkeypatch):
    result = {"rows": [{"amount": amount} for amount in ("1200", "3.123456789", "-0.00000123456789")]}
    monkeypatch.setenv("COLUMNS", "80")
    assert render_result(result).splitlines()[2:] == ["  1200", "     3.123456789", "    -0.00000123456789"]
    monkeypatch.setenv("COLUMNS", "15")
    assert render_result(result).splitlines()[2:] == ["  1200", "     3.123~", "    -0.000001234~"]


def test_columns_that_do_not_fit_continue_in_a_second_table(monkeypatch):
    monkeypatch.setenv("COLUMNS", "24")
    rows = [{"id": name, "state": "graduating", "pair": "ETH", "amount": "1.123456789"} for name in "ab"]
    assert render_result({"rows": rows}).splitlines()[1:] == [
        "  #  ID  STATE",
        "  1  a   graduating",
        "  2  b   graduating",
        "",
        "  #  PAIR       AMOUNT",
        "  1  ETH   1.123456789",
        "  2  ETH   1.123456789",
    ]


def build_history(*candles):
    keys = ("time", "open", "high", "low", "close")
    return {"interval_s": 60, "candles": [dict(zip(keys, each, strict=True), volume="1") for each in candles]}


def test_a_candle_body_spans_open_to_close_and_an_interval_without_trades_leaves_a_gap():
    *rows, legend = draw_chart(build_history((0, "3", "15", "1", "13"), (120, "13", "13", "9", "9")), 80).splitlines()
    rendered_columns = ["".join(row.ljust(20)[column] for row in rows) for column in (7, 10, 13)]
    assert rendered_columns == ["││" + "█" * 11 + "││", " " * 15, "  " + "░" * 5 + " " * 8]
    assert (rows[0][:5], rows[-1][:5]) == ("15.00", " 1.00")
    assert "1970-01-01 00:00 to 1970-01-01 00:03" in legend


def test_a_narrow_terminal_shows_the_latest_candles_and_a_flat_price_is_one_row():
    row, legend = draw_chart(
        build_history(*((60 * minute, "2", "2", "2", "2") for minute in range(50))), 17
    ).splitlines()
    assert row == "2.000  " + "█" * 10
    assert "00:40 to 1970-01-01 00:50" in legend
    assert draw_chart(build_history(), 80) == "Nothing was traded in this window."


def test_nested_records_render_as_blocks_instead_of_rows():
    result = {"strategies": [{"id": "a", "legs": [{"at": 60, "outside_text": "no"}]}, {"id": "b", "legs": []}]}
    assert render_result(result).splitlines()[1:] == [
        "  id    a",
        "  legs",
        "    AT                    OUTSIDE TEXT*",
        '    1970-01-01 00:01:00Z  "no"',
        "",
        "  id    b",
        "  legs  -",
    ]
