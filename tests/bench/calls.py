"""Every tool through stdio: its first call in a new process, and warm calls with and without latency."""

import json
from collections import defaultdict
from contextlib import contextmanager
from typing import NamedTuple

from tests.bench.timing import compute_medians, print_table, start_environment
from tests.support.sessions import open_session
from tests.support.webhook import WebhookRecorder

WARM_ROUNDS, SLOW_ROUNDS, LATENCY_SECONDS = 15, 3, 0.05
FEATURE_FLAGS = {f"ALLOW_{name}": "on" for name in ("LAUNCH", "DETAILS", "STRATEGIES", "OTHER_RECIPIENT")}


def call_every_tool(call_tool, chain, own_token):
    """Calls `call_tool(label, tool, **arguments)`. It sells what it buys, so that it can be repeated."""
    curve, pool = chain.tokens["GLOW"], chain.tokens["MAY"]
    for tool in ("info", "terms", "list_launches"):
        call_tool(tool, tool)
    call_tool("list_launches, trending", "list_launches", sort="trending")
    call_tool("list_launches, search", "list_launches", search="fly")
    call_tool("list_launches, screening", "list_launches", filters=["buyers>=1"], sort="volume")
    call_tool("market_stats", "market_stats")
    call_tool("backtest", "backtest", amount="0.01", entry_after="3s", stop_loss_pct=20)
    call_tool("watch", "watch", events=["launch"], wait_s=0)
    call_tool("set_alert, list", "set_alert", action="list")
    for tool in ("get_launch", "inspect_launch", "price_history"):
        call_tool(tool, tool, token=curve)
    for venue, token in (("curve", curve), ("pool", pool)):
        for side, amount in (("buy", "0.001"), ("sell", "all")):
            call_tool(f"quote_trade, {venue} {side}", "quote_trade", token=token, side=side, amount=amount)
            plan = call_tool(f"prepare_trade, {venue} {side}", "prepare_trade", token=token, side=side, amount=amount)
            call_tool(f"send_prepared, {venue} {side}", "send_prepared", prepared_id=plan["prepared_id"])
            if (venue, side) == ("curve", "buy"):
                for tool in ("positions", "wallet_report"):
                    call_tool(tool, tool)
    for tool in ("quote_swap", "prepare_swap"):
        call_tool(tool, tool, from_asset="ETH", to_asset="USDG", amount="0.001")
    for tool in ("balances", "get_operation", "claimable_fees", "prepare_claim"):
        call_tool(tool, tool)
    call_tool("prepare_launch", "prepare_launch", name="Bench", symbol="BENCH", first_buy="0.001")
    call_tool("prepare_graduation", "prepare_graduation", token=chain.tokens["COCO"])
    call_tool("prepare_transfer", "prepare_transfer", asset="ETH", amount="0.001", recipient=chain.owner)
    preview = call_tool("prepare_details", "prepare_details", token=own_token, description="Timed.")
    call_tool("save_details", "save_details", prepared_id=preview["prepared_id"])
    plan = call_tool(
        "prepare_strategy",
        "prepare_strategy",
        kind="limit",
        token=curve,
        side="buy",
        amount="0.001",
        price="0.000000000001",
    )
    active = call_tool("send_prepared, strategy", "send_prepared", prepared_id=plan["prepared_id"])
    call_tool("stop_strategy", "stop_strategy", id=active["strategy_id"], action="cancel")
    call_tool("list_strategies", "list_strategies")
    call_tool("session_status", "session_status")


def create_trade_history(server, chain, trade_count):
    """Fills the day's ledger, and the wallet's history in the token that `call_every_tool` trades."""
    for number in range(trade_count):
        side, amount = ("buy", "0.0001") if (trade_count - number) % 10 != 1 else ("sell", "all")
        chain.advance_time(5)
        server.prepare_and_send("trade", token=chain.tokens["GLOW"], side=side, amount=amount)
    server.shut_down()  # a kill could leave the last result undelivered, and the next send would replay it


class Wallets(NamedTuple):
    own_token: str
    env: dict[str, str]  # with every feature on
    session_env: dict[str, str]


@contextmanager
def start_market(extra_launch_count):
    with start_environment(extra_launch_count) as (chain, servers, timing_proxy), WebhookRecorder() as webhook:
        key, session_key = chain.create_funded_key(), chain.create_funded_key()
        own_token = chain.launch_token(key, creator_tax_bps=100)
        chain.buy_token(key, own_token, 10**17)
        create_trade_history(servers.start_server(chain, key), chain, extra_launch_count // 2)
        session = open_session(chain, chain.create_funded_key(), chain.get_address(session_key))
        urls = {"RPC_URL": timing_proxy.url, "DETAILS_URL": timing_proxy.metadata_url, "NOTIFY_URL": webhook.url}
        env = servers.build_environment(chain, key, **urls, **FEATURE_FLAGS)
        session_env = servers.build_environment(chain, session_key, RPC_URL=timing_proxy.url, SESSION=session)
        yield chain, servers, timing_proxy, Wallets(own_token, env, session_env)


def measure_cases(extra_launch_count):
    with start_market(extra_launch_count) as (chain, servers, timing_proxy, (own_token, *environments)):
        server, session_server = map(servers.start_with_environment, environments)
        samples, sizes, called_tools = defaultdict(list), {}, set()

        def call_tool(label, tool, **arguments):
            if tool == "send_prepared":
                servers.skip_send_interval()
                chain.advance_time(5)
            target = session_server if tool == "session_status" else server
            result, sample = timing_proxy.measure_call(lambda: target.call_tool_checked(tool, **arguments))
            assert not result.get("replayed"), result
            samples[label].append(sample)
            sizes[label] = len(json.dumps(result, separators=",:"))
            called_tools.add(f"fly_{tool}")
            return result

        for number in range(1 + WARM_ROUNDS + SLOW_ROUNDS):
            timing_proxy.latency = LATENCY_SECONDS if number > WARM_ROUNDS else 0
            call_every_tool(call_tool, chain, own_token)
        assert called_tools == server.list_tools().keys() | session_server.list_tools().keys()
    return samples, sizes


def run_benchmark():
    (small, sizes), (large, _) = measure_cases(0), measure_cases(1000)
    rows = []
    for label, (first, *later) in small.items():
        warm, slow = compute_medians(later[:WARM_ROUNDS]), compute_medians(later[WARM_ROUNDS:])
        on_large = compute_medians(large[label][1 : 1 + WARM_ROUNDS])
        trips = f"{first.trip_count} ({first.call_count}); {warm.trip_count} ({warm.call_count})"
        times = [first.own_ms, warm.own_ms, large[label][0].own_ms, on_large.own_ms, round(slow.total_ms)]
        rows.append([label, trips, *times, warm.rpc_bytes, sizes[label]])
    own_time_columns = ["Own ms, first", "Own ms, warm", "Large market, first", "Large market, warm"]
    print_table(
        ["Tool", "Trips (calls): first; warm", *own_time_columns, "Total ms at 50 ms", "RPC bytes", "Result bytes"],
        rows,
    )
