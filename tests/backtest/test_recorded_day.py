"""The recorded day, through the replay node."""

import csv
import json
from decimal import Decimal

import pytest

from tests.backtest.reference import (
    ALL_PRICE_RULES,
    FILTERS,
    PUBLISHED_ARGUMENTS,
    PUBLISHED_FIGURES,
    WHOLE_TAPE,
    assert_backtest_equal,
)
from tests.replay.reference import Reference
from tests.replay.server import ReplayServer
from tests.replay.tape import Tape
from tests.support.shared_data import get_shared_path

TAPE = "chain/tapes/2026-09-27.jsonl.xz"
LAUNCH_COUNT = 90
PUBLISHED_SALE_AGE_BLOCKS = 10 * (60 + 1 + 600 + 1)


@pytest.fixture(scope="module")
def short_tape():
    return Tape(get_shared_path(TAPE), LAUNCH_COUNT)


def test_the_whole_day_equals_the_published_figures(servers):
    """A launch's trades after the sale cannot change the figures, so they are not served. The benchmark has them."""
    tape = Tape(get_shared_path(TAPE), max_age_blocks=PUBLISHED_SALE_AGE_BLOCKS)
    with ReplayServer(tape, is_limited=False) as node:
        environment = servers.build_environment(node)
        # The command has no deadline, so a loaded machine cannot make its result partial.
        options = (f"--{name.replace('_', '-')}={value}" for name, value in PUBLISHED_ARGUMENTS.items())
        result = servers.run_json(environment, "backtest", "0.01", "--window", "31h", *options)
        assert {key: result[key] for key in PUBLISHED_FIGURES} == PUBLISHED_FIGURES
        assert (result["launch_count"], result["skipped"], result["open_count"]) == (3054, {"curve_full": 10}, 0)
        assert sum(row["count"] for row in result["histogram"]) == 3044
        assert sum(Decimal(half["pnl"]) for half in result["halves"]) == Decimal(result["pnl"])


def test_filters_and_price_rules_equal_the_reference(short_tape, servers):
    with ReplayServer(short_tape, is_limited=False) as node:
        server, reference = servers.start_server(node), Reference(get_shared_path(TAPE), LAUNCH_COUNT)
        for arguments in (ALL_PRICE_RULES | {"filters": FILTERS}, {"trailing_pct": 10, "entry_after": "20s"}):
            assert_backtest_equal(server.call_tool_checked("backtest", **WHOLE_TAPE, **arguments), reference, arguments)


def test_the_command_prints_progress_a_histogram_a_chart_and_every_trade(short_tape, servers, tmp_path):
    with ReplayServer(short_tape, is_limited=False, head=short_tape.launches[-1].block + 20) as node:
        environment, arguments = servers.build_environment(node), ("backtest", "0.01", "--max-hold", "5m")
        shown = servers.run_command(environment | {"COLUMNS": "80"}, *arguments, "--png", tmp_path / "equity.png")
        listed = servers.run_command(environment, *arguments, "--csv")
        result = servers.run_json(environment, *arguments)
        failed = servers.run_command(environment, *arguments, "--json", "--png", tmp_path)
    assert failed.returncode and "--png" in json.loads(failed.stdout)["message"]
    assert "Simulating trades" in shown.stderr and "-5% to 0%" in shown.stdout and "too small" in shown.stdout, shown
    assert max(map(len, shown.stdout.splitlines())) <= 80
    assert (tmp_path / "equity.png").read_bytes().startswith(b"\x89PNG")
    rows = list(csv.DictReader(listed.stdout.splitlines()))
    assert len(rows) == result["trade_count"] == result["launch_count"] - result["skipped"]["too_recent"]
    assert sum(Decimal(row["received"]) - Decimal(row["spent"]) - Decimal(row["gas"]) for row in rows) == Decimal(
        result["pnl"]
    )
    open_ids = {row["id"] for row in rows if row["exit_reason"] == "open"}
    assert len(open_ids) == result["open_count"] > 0 and {row["id"] for row in result["open_positions"]} <= open_ids


def test_a_call_that_runs_out_of_time_says_so_and_the_next_completes_it(short_tape, servers, monkeypatch):
    with ReplayServer(short_tape, is_limited=False, head=short_tape.launches[-1].block + 100) as node:
        server, find_logs, delays = servers.start_server(node), node.chain.find_logs, [11, 11, 11]

        def find_logs_slowly(first_block, last_block, emitters, topics):
            if not emitters and delays and len(topics) == 1:
                servers.advance_clocks(monotonic=delays.pop())
            return find_logs(first_block, last_block, emitters, topics)

        monkeypatch.setattr(node.chain, "find_logs", find_logs_slowly)
        partial = server.call_tool_checked("backtest", amount="0.01", window="3h")
        assert not partial["covers"]["complete"] and "Repeat" in partial["partial"]
        first_block = partial["covers"]["from_block"]
        assert partial["launch_count"] == sum(
            not each.pair and each.block >= first_block for each in short_tape.launches
        )
        result = server.call_tool_checked("backtest", amount="0.01", window="3h")
        assert result["covers"]["complete"] and "partial" not in result


def test_bad_arguments_are_refused_by_name(short_tape, servers):
    with ReplayServer(short_tape, is_limited=False) as node:
        server = servers.start_server(node)
        for name, value in (
            *(("amount", "50%"), ("amount", "0"), ("asset", "DOGE"), ("filters", ["holders>1"]), ("window", "5")),
            *(("entry_after", "-5s"), ("delay", "0.5s"), ("take_profit", ["50:80", "90:80"]), ("stop_loss_pct", -20)),
        ):
            result = server.call_tool("backtest", **{"amount": "0.01", name: value})
            assert (result["error"], name in result["message"]) == ("invalid_argument", True), result
        assert node.counters.round_trip_count == 0
        empty = server.call_tool_checked("backtest", amount="0.01", window="1m")
        unmatched = server.call_tool_checked("backtest", **WHOLE_TAPE, filters=["age_s>60"])
        too_recent = server.call_tool_checked("backtest", **WHOLE_TAPE, entry_after="2d")
    assert "Loosen the filters" in unmatched["warnings"][0] and "entry_after plus delay" in too_recent["warnings"][0]
    assert (empty["trade_count"], empty["mean_return_pct"], empty["pnl"]) == (0, None, "0")
    assert "No launch" in empty["warnings"][0]
