"""Inspection and price history of one busy token: `python -m tests.bench.token_history [TRADES [LAUNCHPAD]]`.

The server's CPU time is read from /proc, so this runs on Linux. The market is synthetic.
"""

import sys
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import median

from tests.bench.index import get_cpu_ms
from tests.bench.timing import TimingProxy, get_peak_mb, print_table
from tests.support.busy_token import BusyTokenMarket, call_in_parallel, measure_index_bytes
from tests.support.servers import ServerFactory

TOOLS = ("inspect_launch", "price_history")
PARALLEL_CALL_COUNT, REPEAT_COUNT, NEW_PROCESS_COUNT = 20, 15, 3
# Each warm call finds two new trades.
BLOCKS_BETWEEN_CALLS = 8


def measure_cold_fill(servers, market):
    """Rounds of parallel calls from an empty index, until all are complete."""
    server, rounds = servers.start_server(market), []
    while not rounds or not all(result["covers"]["complete"] for result, _ in rounds[-1]):
        rounds.append(call_in_parallel(server, market.token, PARALLEL_CALL_COUNT))
        assert not (errors := [result for result, _ in rounds[-1] if "error" in result]), errors
    durations, trades = [max(seconds for _, seconds in results) for results in rounds], market.list_trades()
    assert rounds[-1][1][0]["trade_count"] == len(trades)
    return {
        "Cold, 20 parallel calls: rounds until complete": len(rounds),
        "Cold: slowest call; all rounds (s)": f"{max(durations):.1f}; {sum(durations):.1f}",
        "Cold: the server's CPU time (s)": get_cpu_ms(server.process.pid) / 1000,
        "Cold: logs fetched for each trade": market.served_log_count / len(trades),
        "Cold: peak memory (MB)": get_peak_mb(server.process),
        "Index size for each trade (bytes)": measure_index_bytes(servers.state_directory) // len(trades),
    }


def measure_warm_calls(servers, market, proxy):
    def measure_call(server, tool):
        market.head += BLOCKS_BETWEEN_CALLS
        result, sample = proxy.measure_call(lambda: server.call_tool_checked(tool, token=market.token))
        assert result["covers"]["complete"]
        return sample

    def start_server():
        """Its first call imports Fly's dependencies and resolves the token."""
        server = servers.start_server(market, RPC_URL=proxy.url)
        server.call_tool_checked("get_launch", token=market.token)
        return server

    figures, server = {}, start_server()
    for tool in TOOLS:
        measure_call(server, tool)
        cpu_ms = get_cpu_ms(server.process.pid)
        samples = [measure_call(server, tool) for _ in range(REPEAT_COUNT)]
        cpu_ms = (get_cpu_ms(server.process.pid) - cpu_ms) / REPEAT_COUNT
        figures[f"Warm `{tool}`: own ms; round trips"] = format_samples(samples)
        figures[f"Warm `{tool}`: CPU ms"] = cpu_ms
        samples = [measure_call(start_server(), tool) for _ in range(NEW_PROCESS_COUNT)]
        figures[f"New process, `{tool}`: own ms; round trips"] = format_samples(samples)
    slowest = max(seconds for _, seconds in call_in_parallel(server, market.token, PARALLEL_CALL_COUNT))
    return figures | {
        "Warm, 20 parallel calls: slowest (s); peak MB": f"{slowest:.1f}; {get_peak_mb(server.process):.0f}"
    }


def format_samples(samples):
    return f"{median(sample.own_ms for sample in samples):.1f}; {max(sample.trip_count for sample in samples)}"


def measure_token(launchpad, trade_count):
    with (
        tempfile.TemporaryDirectory() as directory,
        ServerFactory(Path(directory)) as servers,
        BusyTokenMarket(launchpad, trade_count, Path(directory), limited=True) as market,
        closing(TimingProxy(market.env["FLY_RPC_URL"])) as proxy,
    ):
        market.latency = 0.1
        figures = measure_cold_fill(servers, market)
        market.remove_rate_limit()
        return figures | measure_warm_calls(servers, market, proxy)


def run_benchmark(trade_count=200_000, *launchpads):
    launchpads = launchpads or ("pons-v2", "pons-v3")
    columns = [measure_token(launchpad, int(trade_count)) for launchpad in launchpads]
    rows = ((label, *(column[label] for column in columns)) for label in columns[0])
    print_table((f"A token with {int(trade_count):,} trades", *launchpads), rows)


if __name__ == "__main__":
    run_benchmark(*sys.argv[1:])
