"""CPU time, memory and `fly sync` request rate on a large index: `python -m tests.bench.index [LAUNCHES...]`.

The server's CPU time is read from /proc, so this runs on Linux. The market is synthetic.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.market import HIGH_LAUNCH_RATE, MAINNET, SyntheticMarket
from tests.support.servers import ServerFactory

REPEAT_COUNT = 30
LATENCY_SECONDS = 0.3


def get_cpu_ms(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().split()[13:15]
    return (int(user) + int(system)) * 1000 / os.sysconf("SC_CLK_TCK")


def get_peak_mb(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def measure_sync_rate(servers, market):
    """Requests per second, from the first one to the end."""
    null_streams = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    command = servers.build_command("sync", "--trades", "5m")  # a busy day's trades belong to another benchmark
    with subprocess.Popen(command, env=servers.build_environment(market), **null_streams) as process:
        while not market.round_trips and process.poll() is None:
            time.sleep(0.01)
        started_at = time.monotonic()
    assert process.returncode == 0
    return len(market.round_trips) / (time.monotonic() - started_at)


def build_queries(market):
    hot_token = market.get_token(market.first_hot)
    return {
        "list, newest": ("list_launches", {}),
        "list, trending": ("list_launches", {"sort": "trending"}),
        "list, graduating": ("list_launches", {"sort": "graduating"}),
        "list, state=pool": ("list_launches", {"state": "pool"}),
        "list, state=graduating": ("list_launches", {"state": "graduating"}),
        "list, by creator": ("list_launches", {"creator": market.get_creator(5)}),
        "search, a common word": ("list_launches", {"search": "frog"}),
        "search, the oldest launch": ("list_launches", {"search": market.get_name(market.launches - 1)}),
        "inspect, 930 trades": ("inspect_launch", {"token": hot_token}),
        "price history, 930 trades": ("price_history", {"token": hot_token}),
        "inspect, V3": ("inspect_launch", {"token": market.get_token(market.first_hot + 1)}),
        "price history, V3": ("price_history", {"token": market.get_token(market.first_hot + 1)}),
    }


def measure_cases(launch_count):
    with tempfile.TemporaryDirectory() as directory, ServerFactory(Path(directory)) as servers:
        with SyntheticMarket(HIGH_LAUNCH_RATE, launch_count, Path(directory), limited=False) as market:
            measure_sync_rate(servers, market)
            server, figures = servers.start_server(market), {}
            for label, (tool, arguments) in build_queries(market).items():
                for repeat in range(-4, REPEAT_COUNT):
                    if not repeat:
                        before = get_cpu_ms(server.process.pid)
                    market.head += 1
                    server.call_tool_checked(tool, **arguments)
                figures[f"{label} (ms)"] = (get_cpu_ms(server.process.pid) - before) / REPEAT_COUNT
        figures["peak memory (MB)"] = get_peak_mb(server.process.pid)
        return figures | {
            "index (MB)": sum(file.stat().st_size for file in servers.state_directory.glob("index/*")) / 2**20
        }


def measure_cold_start():
    with (
        tempfile.TemporaryDirectory() as directory,
        ServerFactory(Path(directory)) as servers,
        SyntheticMarket(HIGH_LAUNCH_RATE, 50_000, Path(directory)) as market,
    ):
        server = servers.start_server(market, STATE_DIR=Path(directory) / "empty")
        server.call_tool_checked("list_launches", sort="trending")
        print(f"Peak memory of a first trending list on a busy day: {get_peak_mb(server.process.pid):.0f} MB")
        time.sleep(1)
        market.round_trips.clear()
        market.latency = LATENCY_SECONDS
        rate, allowed = measure_sync_rate(servers, market), MAINNET["requests_per_second"]
        request_count = len(market.round_trips)
        print(f"fly sync, 50,000 launches, {LATENCY_SECONDS} s latency: {request_count} requests at {rate:.2f}/s")
        print(f"That is {rate / allowed:.0%} of the {allowed} allowed; {len(market.refused)} were refused")


def main(sizes):
    columns = [measure_cases(size) for size in sizes]
    print(f"{'launches indexed':<32}" + "".join(f"{size:>10,}" for size in sizes))
    for label in columns[0]:
        print(f"{label:<32}" + "".join(f"{column[label]:>10.1f}" for column in columns))
    measure_cold_start()


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [50_000, 500_000])
