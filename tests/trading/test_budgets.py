"""Budgets for round trips and tool list sizes. The benchmark measures latency."""

import json
import subprocess
import sys

import pytest

from tests.support.chains import start_sandbox_chain
from tests.support.shared_data import ROOT

ALL_FEATURES = {"ALLOW_STRATEGIES": 1, "ALLOW_DETAILS": 1, "ALLOW_OTHER_RECIPIENT": "on", "SESSION": "0x" + "12" * 20}


@pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])
def test_the_tool_list_fits_its_byte_budget(sandbox, servers, webhook, revision):
    def measure_tool_list(server):
        return len(json.dumps(server.send_request("tools/list"), separators=(",", ":")))

    assert measure_tool_list(servers.start_server(sandbox, revision=revision)) <= 12_000
    assert (
        measure_tool_list(
            servers.start_server(sandbox, sandbox.create_funded_key(), revision, NOTIFY_URL=webhook.url, **ALL_FEATURES)
        )
        <= 19_000
    )


def test_listing_tools_imports_no_heavy_module_and_sends_no_rpc_request(sandbox, servers, proxy_factory):
    proxy = proxy_factory(sandbox)
    env = servers.build_environment(sandbox, sandbox.create_funded_key(), RPC_URL=proxy.url)
    requests = '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25"}}\n'
    requests += '{"jsonrpc":"2.0","id":2,"method":"tools/list"}\n'
    command = [sys.executable, "-X", "importtime", ROOT / "fly_mcp.py"]
    completed = subprocess.run(command, env=env, input=requests, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip().partition(".")[0] for line in completed.stderr.splitlines()}
    assert "fly_send_prepared" in completed.stdout
    assert not loaded & {"eth_abi", "eth_keys", "Crypto", "sqlite3", "http", "ssl", "argparse"}
    assert not proxy.calls


@pytest.mark.parametrize(
    ("symbol", "amount", "asset", "buy_steps", "sell_steps"),
    [
        ("GLOW", "0.01", "ETH", 1, 2),
        ("BEE", "10", "USDG", 2, 2),
        ("MAY", "0.01", "ETH", 1, 3),
        ("MAY", "9", "USDG", 3, 3),
        ("JET", "0.01", "ETH", 1, 3),  # Pons V3, as is the next
        ("HOVER", "10", "USDG", 3, 3),
    ],
)
def test_quote_prepare_and_send_stay_within_their_round_trip_budgets(
    chain, servers, proxy_factory, symbol, amount, asset, buy_steps, sell_steps
):
    proxy = proxy_factory(chain)
    server = servers.start_server(chain, chain.create_funded_key(), RPC_URL=proxy.url)

    def call_within_budget(max_round_trips, max_calls, tool, **arguments):
        result, round_trip_count, call_count = proxy.count_round_trips(
            lambda: server.call_tool_checked(tool, **arguments)
        )
        assert round_trip_count <= max_round_trips and call_count <= max_calls, (tool, proxy.round_trips)
        return result

    for side, side_amount, steps, quote_budget in (
        ("buy", amount, buy_steps, (2, 3)),
        ("sell", "all", sell_steps, (1, 1)),
    ):
        order = {"token": chain.tokens[symbol], "side": side, "amount": side_amount, "asset": asset}
        call_within_budget(*quote_budget, "quote_trade", **order)
        plan = call_within_budget(1, 5, "prepare_trade", **order)
        servers.skip_send_interval()
        sent = call_within_budget(3 * steps, 5 + 3 * steps, "send_prepared", prepared_id=plan["prepared_id"])
        assert (sent["status"], plan["steps"]) == ("ok", steps)
    call_within_budget(1, 1, "quote_swap", from_asset="USDG", to_asset="FLY", amount="10")
    call_within_budget(1, 5, "prepare_swap", from_asset="USDG", to_asset="FLY", amount="10")


@pytest.fixture
def isolated_chain():
    with start_sandbox_chain() as chain:
        yield chain


def test_a_plan_keeps_the_quoted_route_at_the_crossover_between_two_routes(isolated_chain, servers, proxy_factory):
    """Gas cost matters less as the amount grows, so the best route has a crossover. Tests both sides of it."""
    proxy = proxy_factory(isolated_chain)
    server = servers.start_server(isolated_chain, isolated_chain.create_funded_key(), RPC_URL=proxy.url)

    def build_order(cents):
        return {"token": isolated_chain.tokens["MAY"], "side": "buy", "amount": f"{cents / 100:.2f}", "asset": "USDG"}

    def quote_route(cents):
        return server.call_tool_checked("quote_trade", **build_order(cents))["route"]

    low, high = 1, 10_000
    low_route = quote_route(low)
    assert quote_route(high) != low_route
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if quote_route(middle) == low_route else (low, middle)
    for cents in (low, high):
        quoted = quote_route(cents)
        plan, round_trip_count, _ = proxy.count_round_trips(
            lambda cents=cents: server.call_tool_checked("prepare_trade", **build_order(cents))
        )
        assert (plan["route"], round_trip_count) == (quoted, 1)


def test_importing_the_api_skips_unused_modules_and_restores_the_lazy_import_mode():
    script = (
        "import sys, fly.api\n"
        "assert not {'pydantic', 'eth_typing.networks'} & sys.modules.keys()\n"
        "assert (sys.get_lazy_imports(), sys.get_lazy_imports_filter()) == ('normal', None)\n"
        "from eth_utils import CamelModel\n"
        "print(CamelModel.__name__)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "CamelModel\n"
