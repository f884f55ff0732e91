"""Backtests the recorded day behind the public RPC's limits, and checks each result against the reference.

The server's CPU time is read from /proc, so this runs on Linux.
"""

import tempfile
from pathlib import Path
from statistics import median

from tests.backtest.reference import (
    ALL_PRICE_RULES,
    FILTERS,
    PUBLISHED_ARGUMENTS,
    PUBLISHED_FIGURES,
    WHOLE_TAPE,
    assert_backtest_equal,
)
from tests.bench.screening import BLOCKS_PER_CALL, measure_call
from tests.bench.timing import get_peak_mb, print_table
from tests.replay.reference import Reference
from tests.replay.server import ReplayServer
from tests.replay.tape import Tape
from tests.support.servers import ServerFactory
from tests.support.shared_data import get_shared_path

CASES = {
    "Entry at 60 s, held 10 min": PUBLISHED_ARGUMENTS,
    "The same with three filters": PUBLISHED_ARGUMENTS | {"filters": FILTERS},
    "The defaults: entry at 5 s, held 1 h": {},
    **{f"The defaults with `{name}`": {name: value} for name, value in ALL_PRICE_RULES.items()},
    "The defaults with all three": ALL_PRICE_RULES,
}
WARM_CALL_COUNT = 3


def fill_index(node, server, arguments):
    """The count of calls until the result is complete, and their seconds."""
    calls = []
    while not (calls and calls[-1][0].get("covers", {}).get("complete")):
        calls.append(measure_call(node, server, "backtest", **WHOLE_TAPE, **arguments))
    return len(calls), sum(call[1] for call in calls)


def run_benchmark():
    path = get_shared_path("chain/tapes/2026-09-27.jsonl.xz")
    tape, reference, rows = Tape(path), Reference(path), []
    head = tape.last_block - len(CASES) * WARM_CALL_COUNT * BLOCKS_PER_CALL
    with (
        tempfile.TemporaryDirectory() as directory,
        ServerFactory(Path(directory)) as servers,
        ReplayServer(tape, head=head) as node,
    ):
        server = servers.start_server(node)
        for label, arguments in CASES.items():
            first_calls, samples = fill_index(node, server, arguments), []
            for _ in range(WARM_CALL_COUNT):
                node.advance_head(node.head + BLOCKS_PER_CALL)
                result, seconds, cpu_ms, counters = measure_call(node, server, "backtest", **WHOLE_TAPE, **arguments)
                samples.append((1000 * seconds, cpu_ms, counters.round_trip_count))
            assert_backtest_equal(result, reference, arguments)
            if arguments == PUBLISHED_ARGUMENTS:
                assert {key: result[key] for key in PUBLISHED_FIGURES} == PUBLISHED_FIGURES, result
            rows.append([label, *first_calls, *map(median, zip(*samples, strict=True)), get_peak_mb(server.process)])
    print_table(["Backtest", "First: calls", "First: s", "Warm: ms", "Warm: CPU ms", "Round trips", "Peak MB"], rows)
    print("The first row starts with an empty index and has the tape's published figures. All equal the reference.")
