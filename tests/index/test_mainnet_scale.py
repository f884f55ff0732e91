"""A synthetic market at mainnet's height and rate, behind the public RPC's limits."""

import sqlite3
from contextlib import closing
from functools import partial

import pytest

from fly.api import Fly, load_settings
from fly.core.request_context import RequestContext
from fly.evm.abi import from_hex
from fly.index.snapshot import RESERVED_SECONDS
from tests.support.market import (
    HEAD_BLOCK,
    HEAD_TIMESTAMP,
    HIGH_LAUNCH_RATE,
    HOT_LAUNCH_COUNT,
    LAUNCHED_INSTANT,
    LOW_LAUNCH_RATE,
    V3_CONFIG,
    V3_FACTORY,
    SyntheticMarket,
    build_address,
)
from tests.support.proxy import build_rpc_error


def list_launch_numbers(result):
    return [int(row["token"][-8:], 16) for row in result["launches"]]


@pytest.mark.parametrize("per_day", [LOW_LAUNCH_RATE, HIGH_LAUNCH_RATE])
@pytest.mark.parametrize("sort", ["new", "trending", "graduating"])
def test_a_first_and_a_repeated_list_meet_their_budget(servers, tmp_path, per_day, sort):
    with SyntheticMarket(per_day, 50_000, tmp_path) as market:
        server = servers.start_server(market)
        result, trip_count, call_count = market.count_round_trips(
            lambda: server.call_tool_checked("list_launches", sort=sort)
        )
        max_trips, max_calls = (3, 5) if sort == "new" else (4, 8)
        assert trip_count <= max_trips and call_count <= max_calls and not market.refused
        market.head += 50
        _, trip_count, call_count = market.count_round_trips(
            lambda: server.call_tool_checked("list_launches", sort=sort)
        )
        assert sort == "graduating" or (trip_count <= max_trips and call_count <= max_calls)
    launch_numbers = list_launch_numbers(result)
    launchpads = [row["launchpad"] for row in result["launches"]]
    assert launchpads == [market.get_launchpad(n) for n in launch_numbers]
    assert set(launchpads) == ({"pons-v2"} if sort == "graduating" else {"pons-v2", "pons-v3"})
    for row, n in zip(result["launches"], launch_numbers, strict=True):
        assert abs(row["age_s"] - (HEAD_BLOCK - market.get_launch_block(n)) / 10) <= 2
        assert row.get("age_estimated", False) == (row["launchpad"] == "pons-v3" and n > 0)
    assert [row["creator_text"]["name"] for row in result["launches"]] == [market.get_name(n) for n in launch_numbers]
    # A ranked row has more fields, so the size limit ends its page.
    assert len(launch_numbers) >= (20 if sort == "new" else 17) and all(row["price"] for row in result["launches"])
    assert not result["covers"]["complete"]
    assert result["covers"]["from_block"] <= market.get_launch_block(min(200, per_day // 20))
    if sort == "new":
        assert launch_numbers == list(range(20))
    elif sort == "trending":
        assert set(launch_numbers[:5]) <= set(
            range(market.first_hot + HOT_LAUNCH_COUNT - 10, market.first_hot + HOT_LAUNCH_COUNT)
        )
    else:
        assert result["launches"][-1]["progress_pct"] > 55


def test_a_search_covers_a_stated_part_and_its_cursor_continues(servers, tmp_path):
    with SyntheticMarket(HIGH_LAUNCH_RATE, 12_000, tmp_path, limited=False) as market:
        server, searched_name = servers.start_server(market), market.get_name(11_500)
        first = server.call_tool_checked("list_launches", search=searched_name)
        assert (first["launches"], first["covers"]["complete"]) == ([], False)
        assert market.get_launch_block(11_500) < first["covers"]["from_block"] <= market.get_launch_block(4999)
        assert (
            market.count_round_trips(lambda: server.call_tool_checked("list_launches", search=searched_name))[1] == 3
        )  # and no deeper than before
        assert list_launch_numbers(
            server.call_tool_checked("list_launches", search=searched_name, cursor=first["next_cursor"])
        ) == [11_500]


def test_after_a_sync_a_search_covers_everything(servers, tmp_path):
    with SyntheticMarket(LOW_LAUNCH_RATE, 3000, tmp_path, limited=False) as market:
        completed = servers.run_command(servers.build_environment(market), "sync")
        assert (completed.returncode, completed.stdout.split()[1], completed.stderr.split()[-1]) == (0, "3,000", "100%")
        # A shallow reorganisation invalidates only the newest blocks of the cache.
        market.head, market.fork = HEAD_BLOCK + 5000, (HEAD_BLOCK - 5, "f")
        server = servers.start_server(market)
        result, trip_count, _ = market.count_round_trips(
            lambda: server.call_tool_checked("list_launches", search=market.get_name(2999))
        )
        assert (list_launch_numbers(result), result["covers"]["complete"], trip_count) == ([2999], True, 5)
        graduated = server.call_tool_checked("list_launches", state="pool", launchpad="pons-v2", limit=3)
        assert list_launch_numbers(graduated) == [66, 133, 200]
        in_pools = server.call_tool_checked("list_launches", state="pool", limit=5)
        assert list_launch_numbers(in_pools) == [n for n in range(7) if market.get_launchpad(n) == "pons-v3"]


def test_graduated_launches_are_paginated_completely_from_a_large_index(servers, tmp_path):
    with SyntheticMarket(LOW_LAUNCH_RATE, 6000, tmp_path, limited=False) as market:
        assert servers.run_command(servers.build_environment(market), "sync").returncode == 0
        server, pages = servers.start_server(market), []
        while not pages or "next_cursor" in pages[-1]:
            pagination = {"cursor": pages[-1]["next_cursor"]} if pages else {}
            pages.append(
                server.call_tool_checked("list_launches", state="pool", launchpad="pons-v2", limit=3, **pagination)
            )
        assert [n for page in pages for n in list_launch_numbers(page)] == list(
            filter(market.has_graduated, range(6000))
        )


def test_wide_spans_take_one_request_for_each_factory_from_its_own_start(servers, tmp_path):
    with SyntheticMarket(2, 30, tmp_path, limited=False) as market:
        get_all_logs, queries = market.eth_getLogs, []
        market.eth_getLogs = lambda call: queries.append(call["params"][0]) or get_all_logs(call)
        server, launch_numbers = servers.start_server(market), {}
        for launchpad in (None, "pons-v3"):
            result = server.call_tool_checked("list_launches", limit=40, launchpad=launchpad)
            assert "next_cursor" not in result and result["covers"]["complete"]
            launch_numbers[launchpad] = list_launch_numbers(result)
    assert launch_numbers[None] == list(range(30)) and not market.refused
    assert launch_numbers["pons-v3"] == [n for n in range(30) if market.get_launchpad(n) == "pons-v3"]
    v3_starts = [int(query["fromBlock"], 16) for query in queries if V3_FACTORY in query["address"]]
    assert min(v3_starts) == V3_CONFIG["start_block"]


def test_a_v3_launch_takes_no_more_round_trips_than_a_v2_launch(servers, tmp_path):
    with SyntheticMarket(LOW_LAUNCH_RATE, 100, tmp_path, limited=False) as market:
        server, trip_counts = servers.start_server(market), {}
        market.head += 10_000
        server.call_tool_checked("list_launches", sort="trending")
        for number in (market.first_hot, market.first_hot + 1):
            for tool in ("inspect_launch", "get_launch"):
                call_tool = partial(server.call_tool_checked, tool, token=market.get_token(number))
                call_tool()
                result, trip_counts[market.get_launchpad(number), tool], _ = market.count_round_trips(call_tool)
            assert result["launched_at"] == HEAD_TIMESTAMP + (market.get_launch_block(number) - HEAD_BLOCK) // 10
            assert "age_estimated" not in result
    assert all(
        trip_counts["pons-v3", tool] <= trip_counts["pons-v2", tool] for tool in ("inspect_launch", "get_launch")
    )


def test_a_repeated_launch_event_does_not_shorten_the_history(servers, tmp_path):
    with SyntheticMarket(LOW_LAUNCH_RATE, 200, tmp_path, limited=False) as market:
        number, iter_events = market.first_hot + 45, market._iter_factory_events
        token, repeated_block = market.get_token(number), HEAD_BLOCK - 5
        log_topics = (LAUNCHED_INSTANT, token, market.get_creator(number), market.get_pair(number))
        repeated_event = (V3_FACTORY, repeated_block, 30, log_topics, "00" * 96)
        market._iter_factory_events = lambda *arguments: [repeated_event, *iter_events(*arguments)]
        server = servers.start_server(market)
        # This page indexes the repeated event, and not the first.
        server.call_tool_checked("list_launches", limit=1)
        with closing(sqlite3.connect(next(servers.state_directory.glob("index/*.sqlite")))) as database:
            assert database.execute("SELECT count(*) FROM launches WHERE token = ?", (from_hex(token),)).fetchone() == (
                1,
            )
        inspection = server.call_tool_checked("inspect_launch", token=token)
    assert (inspection["id"], inspection["holders"]["count"]) == (f"{market.get_launch_block(number)}-0", 30)


def test_a_synced_wallet_has_positions_from_before_the_window(servers, tmp_path):
    with SyntheticMarket(LOW_LAUNCH_RATE, 100, tmp_path, limited=False) as market:
        market.head, wallet, server = HEAD_BLOCK + 100_000, build_address("buyer", 0), servers.start_server(market)
        recent = server.call_tool_checked("positions", wallet=wallet, window="1h")
        assert (recent["positions"], recent["covers"]["about_s"]) == ([], 3600)
        assert servers.run_command(server.env, "sync", "--window", "4h", "--wallet", wallet).returncode == 0
        synced = server.call_tool_checked("positions", wallet=wallet, window="1h")
        assert (len(synced["positions"]), synced["covers"]["about_s"]) == (12, 4 * 3600)
        assert "longer window" in recent["hint"]
        # This node has no receipts, which a pool's trades need. A cost that could not be read is not shown as zero.
        for row in synced["positions"]:
            is_pending = row["launchpad"] == "pons-v3"
            assert ("pending" in row, row["cost"] is None, row["realised"] is None) == (is_pending,) * 3
        assert synced["pending_count"] > 0 and "Repeat the call" in synced["hint"]


def test_a_node_that_truncates_responses_or_limits_ranges_loses_no_launch(servers, tmp_path):
    with SyntheticMarket(HIGH_LAUNCH_RATE, 400, tmp_path, limited=False) as market:
        get_all_logs = market.eth_getLogs

        def get_truncated_logs(call):
            first, last = (int(call["params"][0][end], 16) for end in ("fromBlock", "toBlock"))
            if last - first >= 10_000:
                return build_rpc_error("eth_getLogs is limited to a 10,000 range", -32005)
            return {"result": get_all_logs(call)["result"][:100]}

        market.eth_getLogs = get_truncated_logs
        server, launch_numbers, pagination = servers.start_server(market), [], {}
        while len(launch_numbers) < 300:
            page = server.call_tool_checked("list_launches", limit=30, **pagination)
            launch_numbers, pagination = launch_numbers + list_launch_numbers(page), {"cursor": page["next_cursor"]}
        assert launch_numbers == list(range(len(launch_numbers)))


def test_a_history_without_log_times_is_dated_from_a_few_headers(servers, tmp_path):
    with SyntheticMarket(HIGH_LAUNCH_RATE, 2000, tmp_path, limited=False) as market:
        history = servers.start_server(market).call_tool_checked(
            "price_history", token=market.get_token(market.first_hot), window="10m"
        )
        header_count = sum(trip.count("eth_getBlockByNumber") for trip in market.round_trips)
    trade_times = [HEAD_TIMESTAMP + -(trade * 6 // 7) // 10 for trade in range(0, 8000, HOT_LAUNCH_COUNT)]
    assert abs(history["trade_count"] - sum(time >= HEAD_TIMESTAMP - 600 for time in trade_times)) <= 1
    tolerance = 1 if history.get("times_estimated") else 0
    assert all(abs(row["time"] - time) <= tolerance for row, time in zip(history["trades"], trade_times, strict=False))
    # Two are for the one refetch: this market's reserves do not follow from its trades.
    assert header_count <= 43


class LimitedRequestContext(RequestContext):
    """Reaches its deadline after `max_report_count` progress reports, and records them."""

    def __init__(self, max_report_count):
        super().__init__()
        self.max_report_count, self.progress_reports = max_report_count, []

    def report_progress(self, done, total, message):
        self.progress_reports.append((done, total))

    def get_remaining_seconds(self):
        return RESERVED_SECONDS + (1 if len(self.progress_reports) < self.max_report_count else -1)


def test_a_long_backfill_reports_progress_stops_before_the_deadline_and_resumes(tmp_path):
    with SyntheticMarket(HIGH_LAUNCH_RATE, 2000, tmp_path, limited=False) as market:
        fly = Fly(load_settings(market.env | {"FLY_STATE_DIR": str(tmp_path / "state")}))
        token, get_all_logs = market.get_token(market.first_hot), market.eth_getLogs
        fly.list_launches()

        def time_out_wide_ranges(call):
            first, last = (int(call["params"][0][end], 16) for end in ("fromBlock", "toBlock"))
            is_wide = call["params"][0]["address"] == token and last - first > 2000
            return build_rpc_error("log query timed out") if is_wide else get_all_logs(call)

        market.eth_getLogs = time_out_wide_ranges
        with LimitedRequestContext(max_report_count=8) as call:
            partial = fly.inspect_launch(token)
        assert [done for done, _ in call.progress_reports] == sorted(
            {done for done, _ in call.progress_reports}
        ) and len(call.progress_reports) >= 8
        assert (partial["covers"]["complete"], partial["holders"]["count"], partial["first_seconds"]) == (
            False,
            None,
            None,
        )
        assert partial["covers"]["from_block"] > market.get_launch_block(market.first_hot)
        resumed = fly.inspect_launch(token)
        assert (resumed["covers"]["complete"], resumed["holders"]["count"]) == (True, 300)
