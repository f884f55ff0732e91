"""Screening, the market's totals and the index's size limit, on the first launches of the recorded day."""

import time
from functools import partial

import pytest

from tests.replay.reference import Reference
from tests.replay.screening import (
    FILTER_SETS,
    assert_row_equal,
    assert_stats_equal,
    compute_active_launches,
    count_matches,
    iter_rows,
)
from tests.replay.server import ReplayServer
from tests.replay.tape import Tape

LAUNCH_COUNT = 120
HOUR_SECONDS = 3600


@pytest.fixture(scope="module")
def tape(tape_path):
    return Tape(tape_path, LAUNCH_COUNT)


@pytest.fixture(scope="module")
def reference(tape_path):
    return Reference(tape_path, LAUNCH_COUNT)


def measure_index_bytes(servers):
    return sum(path.stat().st_size for path in servers.state_directory.glob("index/*"))


def assert_window_equal(node, server, reference, seconds):
    launches, window = compute_active_launches(reference, node.head, seconds), f"{seconds}s"
    rows = list(iter_rows(server, sort="volume", window=window, filters=["drawdown_pct>=0"]))
    assert sorted(row["token"].lower() for row in rows) == sorted(launches)
    for row in rows:
        assert_row_equal(row, launches[row["token"].lower()], node.head)
    volumes = [int(launches[row["token"].lower()].volume_usdg) for row in rows]
    assert volumes == sorted(volumes, reverse=True)
    assert_stats_equal(server.call_tool_checked("market_stats", window=window), reference, node.head, seconds)


def test_figures_equal_the_reference_as_the_head_and_the_window_move(tape, reference, servers):
    with ReplayServer(tape, is_limited=False, head=tape.launches[70].block + 30) as node:
        server = servers.start_server(node)
        assert_window_equal(node, server, reference, 300)
        node.advance_head(tape.launches[-1].block + 200)
        server = servers.start_server(node)
        for seconds in (600, 24 * HOUR_SECONDS):
            assert_window_equal(node, server, reference, seconds)
        launches = compute_active_launches(reference, node.head, 24 * HOUR_SECONDS)
        for filters in (*FILTER_SETS, ["age_s<600"]):
            call_tool = partial(server.call_tool_checked, "list_launches", filters=filters, limit=1)
            result, counters = node.measure_action(call_tool)
            assert (result["match_count"], result["covers"]["complete"]) == (
                count_matches(launches, node.head, filters),
                True,
            )
            assert counters.round_trip_count <= 3, filters
        tokens = list(launches)[:3]
        compared = server.call_tool_checked("list_launches", tokens=[*tokens, tokens[0]], sort="market_cap")
        expected = sorted(tokens, key=lambda token: -launches[token].market_cap_usdg)
        assert ([row["token"].lower() for row in compared["launches"]], compared["match_count"]) == (expected, 3)


def test_a_launch_from_before_the_index_has_its_change_and_no_figures_since_launch(tape, reference, servers):
    with ReplayServer(tape, is_limited=False, head=tape.launches[-1].block) as node:
        launches = compute_active_launches(reference, node.head, 120)
        rows = list(iter_rows(servers.start_server(node), sort="change", window="2m"))
    old_rows = [row for row in rows if launches[row["token"].lower()].block < node.head - 2400]
    assert len(rows) == len(launches) and old_rows
    for row in old_rows:
        expected = launches[row["token"].lower()]
        assert_row_equal(row, expected, node.head, ["buyers"])
        assert row["change_pct"] == pytest.approx(float(expected.change_pct), abs=0.011)
        assert row["drawdown_pct"] is row["creator_sold_pct"] is None


@pytest.mark.parametrize("sort", ["change", "trending"])
def test_later_pages_keep_the_window_of_the_first(tape, reference, servers, sort):
    first_head, arguments = tape.launches[40].block, {"sort": sort, "window": "1h", "limit": 10}
    launches = compute_active_launches(reference, first_head, HOUR_SECONDS)
    with ReplayServer(tape, is_limited=False, head=first_head) as node:
        server, pages = servers.start_server(node), []
        while not pages or "next_cursor" in pages[-1]:
            cursor = pages[-1]["next_cursor"] if pages else None
            pages.append(server.call_tool_checked("list_launches", **arguments, cursor=cursor))
            node.advance_head(node.head + 1000)
    rows = [row for page in pages for row in page["launches"]]
    assert sorted(row["token"].lower() for row in rows) == sorted(launches)
    assert {(page["match_count"], page["covers"]["to_block"]) for page in pages} == {(len(launches), first_head)}
    for row in rows:
        assert_row_equal(row, launches[row["token"].lower()], first_head, ["buyers", "change_pct", "drawdown_pct"])


def test_the_size_limit_evicts_the_oldest_data_and_results_say_so(tape, reference, servers):
    with ReplayServer(tape, is_limited=False, head=tape.launches[-1].block, scale=2) as node:
        server = servers.start_server(node)
        server.call_tool_checked("price_history", token=next(iter(reference.compute_launches())))
        assert server.call_tool_checked("market_stats")["covers"]["complete"]
        server.kill()
        other_file = servers.state_directory / "index" / "4663-other.v3.sqlite"
        other_file.write_bytes(bytes(500_000))
        assert measure_index_bytes(servers) > 1_500_000

        server = servers.start_server(node, INDEX_MAX_MB=1)
        limited = server.call_tool_checked("market_stats")
        assert not limited["covers"]["complete"] and "FLY_INDEX_MAX_MB" in limited["partial"]
        assert measure_index_bytes(servers) <= 10**6 and not other_file.exists()
        repeated, counters = node.measure_action(lambda: server.call_tool_checked("market_stats"))
        assert repeated == limited and counters.round_trip_count == 2
        assert_stats_equal(server.call_tool_checked("market_stats", window="60s"), reference, node.head, 60, scale=2)

        restored = servers.start_server(node).call_tool_checked("market_stats")
        assert_stats_equal(restored, reference, node.head, 24 * HOUR_SECONDS, scale=2)


def test_a_fill_that_runs_out_of_time_continues_in_the_background(tape, reference, servers, monkeypatch):
    with ReplayServer(tape, is_limited=False, head=tape.launches[-1].block) as node:
        server, find_logs, first_blocks = servers.start_server(node), node.chain.find_logs, []

        def find_logs_slowly(first_block, last_block, emitters, topics):
            if not emitters:
                first_blocks.append(first_block)
                servers.advance_clocks(monotonic=11 if len(first_blocks) in (1, 4, 7) else 0)
            return find_logs(first_block, last_block, emitters, topics)

        monkeypatch.setattr(node.chain, "find_logs", find_logs_slowly)
        result = server.call_tool_checked("market_stats", window="3h")
        assert not result["covers"]["complete"] and "Repeat" in result["partial"]
        assert tape.launches[0].block < result["covers"]["from_block"] < node.head
        deadline = time.monotonic() + 30
        while min(first_blocks) > node.head - 3 * HOUR_SECONDS * 10 + 1:
            assert time.monotonic() < deadline, "The background fill did not reach the window's first block."
            time.sleep(0.05)
        result = server.call_tool_checked("market_stats", window="3h")
        assert_stats_equal(result, reference, node.head, 3 * HOUR_SECONDS)


def test_sync_fills_the_market_index(tape, reference, servers):
    with ReplayServer(tape, is_limited=False, head=tape.launches[30].block) as node:
        environment = servers.build_environment(node)
        completed = servers.run_command(environment, "sync", "--window", "2h")
        trade_count = reference.compute_totals(node.head).trade_count
        assert f"Indexed {trade_count:,} trades" in completed.stdout, completed
        result, counters = node.measure_action(lambda: servers.run_json(environment, "stats", "--window", "2h"))
        assert_stats_equal(result, reference, node.head, 2 * HOUR_SECONDS)
        assert counters.round_trip_count == 2
