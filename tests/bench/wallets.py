"""Reports and positions of the recorded day's busiest wallets, from an empty index, behind the public RPC's limits."""

import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.bench.index import get_cpu_ms
from tests.bench.timing import get_peak_mb, print_table
from tests.replay.addresses import format_address
from tests.replay.server import ReplayServer
from tests.replay.tape import SOLD, Tape
from tests.support.market import BOUGHT
from tests.support.servers import ServerFactory
from tests.support.shared_data import get_shared_path

MAX_COLD_CALLS, WARM_CALLS = 2, 5


def select_wallets(tape):
    """By label: an address and its trade count."""
    buys, sales = (Counter(log.addresses[1] for log in tape.logs_by_event[event]) for event in (BOUGHT, SOLD))
    trade_counts = buys + sales
    wallets = {
        "A usual one": next(wallet for wallet, count in buys.items() if count == sales[wallet] == 10),
        **{f"Busiest {rank}": wallet for rank, (wallet, _) in enumerate(trade_counts.most_common(2), 1)},
    }
    return {label: (format_address(wallet), trade_counts[wallet]) for label, wallet in wallets.items()}


def measure_wallet(node, label, wallet, trade_count):
    """Yields a row for each call until the report is complete, and then the means of warm calls."""
    with tempfile.TemporaryDirectory() as directory, ServerFactory(Path(directory)) as servers:
        server = servers.start_server(node)

        def measure_calls(description, tool, call_count):
            started_at, cpu_ms = time.monotonic(), get_cpu_ms(server.process.pid)
            results, counters = node.measure_action(
                lambda: [server.call_tool_checked(tool, wallet=wallet) for _ in range(call_count)]
            )
            seconds, cpu_ms = time.monotonic() - started_at, get_cpu_ms(server.process.pid) - cpu_ms
            trips = f"{counters.round_trip_count // call_count} ({counters.call_count // call_count})"
            covered = f"{results[-1]['trade_count']} of {trade_count}" if tool == "wallet_report" else ""
            figures = [seconds / call_count, round(cpu_ms / call_count), get_peak_mb(server.process)]
            return results[-1], [label, description, covered, trips, *figures]

        for number in range(1, MAX_COLD_CALLS + 1):
            report, row = measure_calls(f"report {number}", "wallet_report", 1)
            yield row
            if report["covers"]["complete"]:
                for tool in ("wallet_report", "positions"):
                    server.call_tool_checked(tool, wallet=wallet)
                    yield measure_calls(f"{tool}, warm", tool, WARM_CALLS)[1]
                return


def run_benchmark():
    tape = Tape(get_shared_path("chain/tapes/2026-09-27.jsonl.xz"))
    with ReplayServer(tape) as node:
        rows = (row for label, each in select_wallets(tape).items() for row in measure_wallet(node, label, *each))
        print_table(["Wallet", "Call", "Trades covered", "Trips (calls)", "Seconds", "CPU ms", "Peak MB"], rows)
