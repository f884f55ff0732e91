"""Every tool through the Python API, and through its command, where each call is a new process."""

import json
import time
from collections import defaultdict
from unittest.mock import patch

from fly.api import Fly, load_settings
from tests.bench.calls import call_every_tool, start_market
from tests.bench.timing import compute_medians, print_table

API_ROUNDS, COMMAND_ROUNDS = 7, 3


def measure_api(chain, servers, timing_proxy, wallets):
    state = {"FLY_STATE_DIR": str(servers.state_directory)}
    fly, session_fly = (Fly(load_settings(env | state)) for env in (wallets.env, wallets.session_env))
    samples, get_real_time = defaultdict(list), time.time

    def call_tool(label, tool, **arguments):
        if tool == "send_prepared":
            servers.skip_send_interval()
            chain.advance_time(5)
        method = getattr(session_fly if tool == "session_status" else fly, tool)
        result, sample = timing_proxy.measure_call(lambda: method(**arguments))
        samples[label].append(sample)
        return result

    # The send interval is a rule, not a cost, so this process's clock skips it as the servers' does.
    with patch("time.time", lambda: get_real_time() + servers.wall_offset):
        for _ in range(1 + API_ROUNDS):
            call_every_tool(call_tool, chain, wallets.own_token)
    return {label: compute_medians(each[1:]).own_ms for label, each in samples.items()}


def run_every_command(run_command, chain, wallets):
    """Calls `run_command(name, *arguments, env=...)`. What cannot be repeated is a dry run."""
    token, dry_run_env = chain.tokens["GLOW"], wallets.env | {"FLY_DRY_RUN": "1"}
    for name in ("info", "terms", "launches", "stats", "alerts", "balances", "fees", "history", "report", "positions"):
        run_command(name)
    for name in ("show", "inspect", "chart"):
        run_command(name, token)
    run_command("backtest", "0.01", "--entry-after", "3s", "--stop-loss-pct", "20")
    run_command("watch", "--wait-s", "0")
    run_command("quote buy", token, "0.001")
    run_command("quote swap", "ETH", "USDG", "0.001")
    run_command("buy", token, "0.001", "--yes")
    run_command("sell", token, "all", "--yes")
    run_command("swap", "ETH", "USDG", "0.001", "--yes")
    run_command("transfer", "ETH", "0.001", chain.owner, "--yes")
    run_command("launch", "Bench", "BENCH", "--yes")
    run_command("claim", "--yes", env=dry_run_env)
    run_command("graduate", chain.tokens["COCO"], "--yes", env=dry_run_env)
    run_command("details", wallets.own_token, "--description", "Timed.", "--yes")
    terms = ("--token", token, "--side", "buy", "--amount", "0.001", "--price", "0.000000000001")
    run_command("strategies cancel", run_command("strategies start", "limit", *terms, "--yes")["strategy_id"])
    run_command("strategies")
    run_command("session status", env=wallets.session_env)


def measure_commands(chain, servers, timing_proxy, wallets):
    samples = defaultdict(list)

    def run_command(name, *arguments, env=wallets.env):
        if "--yes" in arguments:
            servers.skip_send_interval()
            chain.advance_time(5)
        command = (*name.split(), *arguments, *(() if name == "session status" else ("--json",)))  # always JSON
        completed, sample = timing_proxy.measure_call(lambda: servers.run_command(env, *command))
        assert completed.returncode == 0, completed
        samples[f"`fly {name}`"].append(sample)
        return json.loads(completed.stdout or "{}")

    for _ in range(COMMAND_ROUNDS):
        run_every_command(run_command, chain, wallets)
    return {label: compute_medians(each).own_ms for label, each in samples.items()}


def measure_market(extra_launch_count):
    with start_market(extra_launch_count) as market:
        return measure_api(*market), measure_commands(*market)


def run_benchmark():
    for title, small, large in zip(("Method", "Command"), measure_market(0), measure_market(1000), strict=True):
        rows = [[label, own_ms, large[label]] for label, own_ms in small.items()]
        print_table([title, "Own ms, warm", "Large market, warm"], rows)
