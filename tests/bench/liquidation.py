"""How long `fly liquidate` takes to sell ten curve positions behind the public RPC's limits."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from fly.sandbox.launchpad import SELL
from tests.bench.reaction import TIMEOUT_SECONDS, launch_token, set_up_stops
from tests.bench.timing import print_table
from tests.support.anvil import start_anvil_chain
from tests.support.clocks import synchronize_clocks
from tests.support.rate_limiter import RateLimitedProxy
from tests.support.servers import ServerFactory
from tests.support.shared_data import ROOT

POSITION_COUNT, TARGET_SECONDS = 10, 20


def measure_liquidation(has_exits):
    """With no other instance running. Without an exit's advance approval, each sale is two transactions."""
    with (
        start_anvil_chain() as chain,
        tempfile.TemporaryDirectory() as directory,
        closing(RateLimitedProxy(chain.env["FLY_RPC_URL"])) as proxy,
        ServerFactory(Path(directory)) as servers,
    ):
        key, trader_key = chain.create_funded_key(), chain.create_funded_key()
        tokens = [launch_token(chain, trader_key, "curve") for _ in range(POSITION_COUNT)]
        synchronize_clocks(chain, servers)
        server = servers.start_server(chain, key, ALLOW_STRATEGIES=1)
        if has_exits:
            set_up_stops(chain, server, key, "curve", tokens)
        for token in () if has_exits else tokens:
            server.prepare_and_send("trade", token=token, side="buy", amount="0.05")
        server.shut_down()
        settings = proxy.build_settings(chain, Path(directory)) | {"ALLOW_STRATEGIES": 1, "BACKGROUND": None}
        command = [
            sys.executable,
            "-c",
            "import sys, fly.cli; sys.exit(fly.cli.main())",
            "liquidate",
            "--yes",
            "--json",
        ]
        environment, started_at = servers.build_environment(chain, key, **settings), time.monotonic()
        output = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, timeout=TIMEOUT_SECONDS)
        ended_at = time.monotonic()
        assert output.returncode == 0 and json.loads(output.stdout)["status"] == "ok", output
        assert not any(chain.get_balance(chain.get_address(key), token) for token in tokens)
        sold_at = max(arrived_at for arrived_at, raw in proxy.list_broadcasts() if SELL.selector.hex() in raw)
        exchanges = [each for each in proxy.exchanges if each.arrived_at <= sold_at]
    times = (f"{sold_at - started_at:.1f}", f"{ended_at - started_at:.1f}")
    return [
        "yes" if has_exits else "no",
        TARGET_SECONDS,
        *times,
        len(exchanges),
        sum(each.is_refused for each in exchanges),
    ]


def run_benchmark():
    headings = ["Live exits", "Target, s", "To the last sale's broadcast, s", "To the command's end, s"]
    print_table([*headings, "Requests", "HTTP 429"], map(measure_liquidation, (False, True)))
