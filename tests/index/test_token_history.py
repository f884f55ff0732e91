"""A token whose history spans many segments, against figures computed from its trades."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import pytest

from fly.api import Fly, load_settings
from tests.analytics.recorder import parse_units
from tests.index.test_mainnet_scale import LimitedRequestContext
from tests.support.busy_token import SUPPLY, BusyTokenMarket, call_in_parallel, measure_index_bytes
from tests.support.market import HEAD_BLOCK, HEAD_TIMESTAMP

TRADE_COUNT = 5000


def get_trade_time(trade):
    return HEAD_TIMESTAMP + (trade.block - HEAD_BLOCK) // 10


def assert_inspection(market, result):
    trades, balances, volumes = market.list_trades(), market.compute_balances(), Counter()
    for trade in trades:
        volumes[trade.wallet] += trade.amount
    assert (result["covers"]["complete"], result["covers"]["to_block"]) == (True, market.head)
    assert result["holders"]["count"] == len(balances)
    assert [(row["address"].lower(), parse_units(row["amount"])) for row in result["holders"]["top"]] == (
        balances.most_common(10)
    )
    assert [
        (row["address"].lower(), parse_units(row["paid"]) + parse_units(row["received"]))
        for row in result["top_traders"]
    ] == volumes.most_common(10)
    assert result["floor_pct"] == pytest.approx(100 - 100 * (trades[-1].token_reserve / SUPPLY) ** 2, abs=0.011)


def assert_candles(result, trades):
    """An estimated time can be off by a second, which moves a trade at a candle's edge into the next."""
    assert result["trade_count"] == len(trades)
    assert sum(parse_units(candle["volume"]) for candle in result["candles"]) == sum(each.amount for each in trades)
    assert [parse_units(row["amount"]) for row in result["trades"]] == [each.amount for each in trades[:-11:-1]]
    start, interval, close = 0, result["interval_s"], None
    for candle in result["candles"]:
        end, volume = start, parse_units(candle["volume"])
        while volume > 0:
            volume, end = volume - trades[end].amount, end + 1
        prices = [close or Fraction(candle["open"]), *(trade.price for trade in trades[start:end])]
        expected = [float(price) for price in (prices[0], max(prices), min(prices), prices[-1])]
        assert [float(candle[key]) for key in ("open", "high", "low", "close")] == pytest.approx(expected, 1e-5, 0)
        assert volume == 0
        assert all(-1 <= get_trade_time(trades[index]) - candle["time"] <= interval for index in (start, end - 1))
        start, close = end, prices[-1]


def check_results(server, market):
    """Returns the round trips of both calls."""
    inspection, inspection_trips, _ = market.count_round_trips(
        lambda: server.call_tool_checked("inspect_launch", token=market.token)
    )
    history, history_trips, _ = market.count_round_trips(
        lambda: server.call_tool_checked("price_history", token=market.token)
    )
    assert_inspection(market, inspection)
    assert history["covers"]["complete"]
    assert_candles(history, market.list_trades())
    return inspection_trips, history_trips


@pytest.mark.parametrize(("launchpad", "logs_per_trade"), [("pons-v2", 2), ("pons-v3", 3)])
def test_parallel_calls_share_one_fill_and_later_calls_apply_only_changes(servers, tmp_path, launchpad, logs_per_trade):
    with BusyTokenMarket(launchpad, TRADE_COUNT, tmp_path) as market:
        server = servers.start_server(market)
        results = [result for result, _ in call_in_parallel(server, market.token, 20)]
        for inspection, history in zip(results[::2], results[1::2], strict=True):
            assert_inspection(market, inspection)
            assert_candles(history, market.list_trades())
        # The first request is too wide, and each call refetches the provisional blocks.
        assert market.served_log_count < 2.5 * logs_per_trade * TRADE_COUNT
        assert measure_index_bytes(servers.state_directory) < 200 * TRADE_COUNT + 150_000  # with the empty tables

        new_server = servers.start_server(market)
        new_server.call_tool_checked("get_launch", token=market.token)
        assert check_results(new_server, market) == (3, 3)
        for block_count in (1500, 9):  # more than a segment, and then a tail that is too large to refetch
            market.head += block_count
            trip_counts = check_results(server, market)
        assert trip_counts == (3, 3)

        # The new branch is shorter, and its latest buy has another buyer.
        market.fork, market.head = (HEAD_BLOCK + 50, "f"), HEAD_BLOCK + 104
        market.replace_latest_buyer()
        check_results(server, market)


def test_two_instances_fill_one_file_and_an_evicted_history_is_fetched_again(servers, tmp_path):
    with BusyTokenMarket("pons-v2", TRADE_COUNT, tmp_path) as market:
        instances = [servers.start_server(market) for _ in range(2)]
        with ThreadPoolExecutor() as executor:
            list(executor.map(lambda server: check_results(server, market), instances))
        full_size = measure_index_bytes(servers.state_directory)
        servers.start_server(market, INDEX_MAX_MB=1).call_tool_checked("list_launches")
        assert measure_index_bytes(servers.state_directory) < full_size / 4
        check_results(instances[0], market)


def test_a_chart_states_what_it_covers_until_its_window_is_filled(tmp_path):
    with BusyTokenMarket("pons-v3", TRADE_COUNT, tmp_path) as market:
        fly = Fly(load_settings(market.env | {"FLY_STATE_DIR": str(tmp_path / "state")}))
        hour = fly.price_history(market.token, "1h")
        assert hour["covers"]["complete"] and market.served_log_count < TRADE_COUNT / 4
        assert_candles(hour, [each for each in market.list_trades() if get_trade_time(each) >= HEAD_TIMESTAMP - 3600])

        with LimitedRequestContext(max_report_count=1):
            partial = fly.price_history(market.token)
        covers = partial["covers"]
        assert not covers["complete"] and covers["about_s"] == (HEAD_BLOCK - covers["from_block"] + 1) // 10 > 4000
        assert_candles(partial, [each for each in market.list_trades() if each.block >= covers["from_block"]])
        assert partial["times_estimated"]
        assert_candles(fly.price_history(market.token), market.list_trades())
