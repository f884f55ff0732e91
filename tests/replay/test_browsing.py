"""The real server reads the replay node, and reports the figures that the reference computes from the tape."""

from fractions import Fraction

import pytest

from tests.replay.reference import ETH, SUPPLY, USDG
from tests.replay.server import ReplayServer

HEAD = 73_520_000
UNITS = {ETH: 10**18, USDG: 10**6}


def assert_rounded(text, expected):
    """Results have six significant digits."""
    assert float(text) == pytest.approx(float(expected), rel=1e-5, abs=0)


def assert_market_fields(row, expected):
    assert row["state"] == ("graduating" if expected.graduation_block else "curve")
    assert row["progress_pct"] == int(expected.progress * 10_000) / 100
    assert row["age_s"] == (HEAD - expected.block) // 10
    assert_rounded(row["price"], expected.price * 10**18 / UNITS[expected.pair])
    assert_rounded(row["market_cap_usdg"], expected.market_cap_usdg / UNITS[USDG])


def test_fly_lists_inspects_charts_and_quotes_with_the_reference_figures(tape, reference, servers):
    launches = reference.compute_launches(HEAD)
    busiest = max(launches.values(), key=lambda launch: launch.trade_count)
    with ReplayServer(tape, is_limited=False, head=HEAD) as node:
        server = servers.start_server(node)
        rows = server.call_tool_checked("list_launches")["launches"]
        assert [row["token"].lower() for row in rows] == list(reversed(launches))
        assert {"curve", "graduating"} == {row["state"] for row in rows}
        for row in rows:
            assert_market_fields(row, launches[row["token"].lower()])

        ranked_rows = server.call_tool_checked("list_launches", sort="trending")["launches"]
        assert len(ranked_rows) == len(launches)
        for row in ranked_rows:
            expected = launches[row["token"].lower()]
            assert Fraction(row["volume"]) * UNITS[expected.pair] == expected.volume
            assert row["buyers"] == expected.buyer_count

        report = server.call_tool_checked("inspect_launch", token=busiest.token)
        assert_market_fields(report, busiest)
        assert Fraction(report["creator"]["bought"]) * 10**18 == busiest.creator_bought
        assert Fraction(report["creator"]["sold"]) * 10**18 == busiest.creator_sold
        assert report["earlier_launches"]["count"] < busiest.creator_launch_count
        assert report["round_trip"]["cost_bps"] == pytest.approx(2 * (100 + busiest.creator_tax_bps), rel=0.05)

        history = server.call_tool_checked("price_history", token=busiest.token)
        candles = history["candles"]
        assert history["trade_count"] == busiest.trade_count
        assert sum(Fraction(candle["volume"]) for candle in candles) * UNITS[ETH] == busiest.volume
        assert_rounded(candles[0]["open"], busiest.start_price)
        assert_rounded(max(Fraction(candle["high"]) for candle in candles), busiest.peak_price)
        assert_rounded(candles[-1]["close"], busiest.price)

        # Paying ETH for a USDG launch takes the pools' quoters.
        launch = next(launch for launch in launches.values() if launch.pair == USDG)
        quote = server.call_tool_checked("quote_trade", token=launch.token, side="buy", amount="0.0001", asset="ETH")
        net_amount = Fraction(250_000) * (9999 - 100 - launch.creator_tax_bps) / 10_000
        assert float(quote["amount_out"]) == pytest.approx(net_amount / launch.price / 10**18, rel=1e-3)
        assert Fraction(server.call_tool_checked("get_launch", token=launch.token)["supply"]) * 10**18 == SUPPLY
        assert node.counters.errors == []
