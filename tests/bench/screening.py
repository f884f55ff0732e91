"""Screens the recorded day behind the public RPC's limits, and checks the figures against the reference.

The server's CPU time is read from /proc, so this runs on Linux.
"""

import sys
import tempfile
import time
from itertools import islice
from pathlib import Path
from statistics import median

from tests.bench.index import get_cpu_ms
from tests.bench.timing import get_peak_mb, print_table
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
from tests.support.servers import ServerFactory
from tests.support.shared_data import get_shared_path

WHOLE_TAPE_SECONDS, DAY_SECONDS = 31 * 3600, 86_400
QUERY = {"filters": ["market_cap_usdg>=4000", "creator_sold_pct=0"], "sort": "volume", "window": "31h"}
WARM_CALL_COUNT, BLOCKS_PER_CALL = 7, 10


def measure_call(node, server, tool, **arguments):
    """The result, the seconds, the server's CPU milliseconds and the node's counters."""
    started_at, started_cpu = time.monotonic(), get_cpu_ms(server.process.pid)
    result, counters = node.measure_action(lambda: server.call_tool(tool, **arguments))
    assert result.get("error") in (None, "timeout", "rpc_timeout"), result
    return result, time.monotonic() - started_at, get_cpu_ms(server.process.pid) - started_cpu, counters


def measure_warm_calls(node, server, tool, **arguments):
    """The medians of the round trips and of the server's CPU time."""
    samples = []
    for _ in range(WARM_CALL_COUNT):
        node.advance_head(node.head + BLOCKS_PER_CALL)
        result, _, cpu_ms, counters = measure_call(node, server, tool, **arguments)
        assert result["covers"]["complete"], result
        samples.append((counters.round_trip_count, cpu_ms))
    return [median(column) for column in zip(*samples, strict=True)]


def check_figures(node, server, reference, scale):
    for seconds in (WHOLE_TAPE_SECONDS, DAY_SECONDS) if scale == 1 else (WHOLE_TAPE_SECONDS,):
        launches, window = compute_active_launches(reference, node.head, seconds), f"{seconds}s"
        for filters in FILTER_SETS:
            result = server.call_tool_checked("list_launches", filters=filters, window=window, limit=1)
            expected = scale * count_matches(launches, node.head, filters)
            assert (result["match_count"], result["covers"]["complete"]) == (expected, True), (
                filters,
                expected,
                result,
            )
        assert_stats_equal(
            server.call_tool_checked("market_stats", window=window), reference, node.head, seconds, scale
        )
        for sort in ("volume", "change") if scale == 1 else ():
            is_exhaustive = (sort, seconds) == ("volume", WHOLE_TAPE_SECONDS)
            rows = list(islice(iter_rows(server, sort=sort, window=window), None if is_exhaustive else 50))
            for row in rows:
                assert_row_equal(row, launches[row["token"].lower()], node.head)
            assert len({row["token"] for row in rows}) == len(rows) == (len(launches) if is_exhaustive else 50)


def measure_scale(tape, reference, scale):
    head = tape.last_block - 2 * WARM_CALL_COUNT * BLOCKS_PER_CALL
    with (
        tempfile.TemporaryDirectory() as directory,
        ServerFactory(Path(directory)) as servers,
        ReplayServer(tape, scale=scale, head=head) as node,
    ):
        server, calls = servers.start_server(node), []
        while not (calls and calls[-1][0].get("covers", {}).get("complete")):
            calls.append(measure_call(node, server, "list_launches", **QUERY))
            print(
                f"Call {len(calls)}: {calls[-1][1]:.1f} s, {calls[-1][0].get('covers') or calls[-1][0]}",
                file=sys.stderr,
            )
        results, seconds, cpu_ms, counters = zip(*calls, strict=True)
        index_bytes = sum(path.stat().st_size for path in servers.state_directory.glob("index/*"))
        trade_count = scale * reference.compute_totals(head, WHOLE_TAPE_SECONDS).trade_count
        figures = {
            "Trades": trade_count,
            "Cold: tool calls": len(calls),
            "Cold: calls that timed out": sum("error" in result for result in results),
            "Cold: seconds": sum(seconds),
            "Cold: the slowest call, seconds": max(seconds),
            "Cold: the server's CPU seconds": sum(cpu_ms) / 1000,
            "Cold: round trips": sum(each.round_trip_count for each in counters),
            "Index bytes for each trade": index_bytes / trade_count,
        }
        for label, tool, arguments in (("Warm", "list_launches", QUERY), ("Stats", "market_stats", {})):
            trip_count, cpu_ms = measure_warm_calls(node, server, tool, **arguments)
            figures |= {f"{label}: round trips": trip_count, f"{label}: the server's CPU ms": cpu_ms}
        figures["Peak MB"] = get_peak_mb(server.process)
        print_table(["Measure", f"Scale {scale}"], figures.items())
        node.remove_limits()  # they would only slow the many pages
        server = servers.start_server(node)
        check_figures(node, server, reference, scale)
        print("Match counts, rows and totals equal the reference, in a new process on the same index.")


def run_benchmark(scale=1):
    path = get_shared_path("chain/tapes/2026-09-27.jsonl.xz")
    measure_scale(Tape(path), Reference(path), scale)
