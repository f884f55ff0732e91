"""The official TypeScript clients and the Inspector list every tool, and call each one with success."""

import json
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.interop.bridge import start_http_bridge
from tests.mcp.harness import StdioServer, parse_tool_result
from tests.support.sessions import open_session

INSPECTOR = ("@modelcontextprotocol/inspector/clients/launcher/build/index.js", "--cli")


@pytest.fixture
def server_settings(servers, sandbox, webhook):
    """Settings for two servers with every permission flag on. The second has a session, so it can only trade."""
    key, session_key = sandbox.create_funded_key(), sandbox.create_funded_key()
    session = open_session(sandbox, sandbox.create_funded_key(), sandbox.get_address(session_key))
    flags = {f"ALLOW_{name}": 1 for name in ("LAUNCH", "DETAILS", "STRATEGIES", "OTHER_RECIPIENT")}
    flags["NOTIFY_URL"] = webhook.url
    wallet_env = servers.build_environment(sandbox, key, **flags)
    return key, wallet_env, servers.build_environment(sandbox, session_key, SESSION=session, **flags)


def call_every_tool(servers, sandbox, server_settings, connect_client):
    """`connect_client(env)` returns a function that sends a method with its params and returns the response."""
    key, wallet_env, session_env = server_settings
    send_request, send_session_request, called_names = connect_client(wallet_env), connect_client(session_env), set()

    def call_tool(tool, send_request=send_request, /, **arguments):
        called_names.add(f"fly_{tool}")
        reply = send_request("tools/call", name=f"fly_{tool}", arguments=arguments)
        assert "result" in reply and not reply["result"].get("isError"), (tool, reply)
        return parse_tool_result(reply)

    token = sandbox.launch_token(key, creator_tax_bps=100)
    trade, swap = {"token": token, "side": "buy", "amount": "0.01"}, {"from_asset": "ETH", "to_asset": "USDG"}
    assert call_tool("info")["writes"]
    assert call_tool("terms")["launching_open"]
    assert len(call_tool("list_launches", limit=3)["launches"]) == 3
    assert call_tool("quote_trade", **trade)["route"] == "curve"
    assert call_tool("quote_swap", **swap, amount="0.01")["asset_out"] == "USDG"
    buy_result = call_tool("send_prepared", prepared_id=call_tool("prepare_trade", **trade)["prepared_id"])
    assert call_tool("get_operation", id=buy_result["tx_hash"])["status"] == "ok"
    for tool in ("get_launch", "inspect_launch", "price_history"):
        assert call_tool(tool, token=token)["token"].lower() == token
    assert call_tool("market_stats")["launchpads"][0]["trade_count"] > 0
    assert call_tool("backtest", amount="0.01", entry_after="0s", delay="0s")["trade_count"] > 0
    assert call_tool("watch", events=["trade"], tokens=[token], wait_s=0)["next_cursor"]
    assert call_tool("set_alert", action="list")["alerts"] == []
    for tool in ("balances", "positions", "wallet_report", "claimable_fees"):
        assert token in json.dumps(call_tool(tool)).lower()
    for tool, arguments in {
        "prepare_swap": swap | {"amount": "0.01"},
        "prepare_launch": {"name": "Tour", "symbol": "TOUR"},
        "prepare_claim": {},
        "prepare_graduation": {"token": sandbox.tokens["COCO"]},
        "prepare_transfer": {"asset": "ETH", "amount": "0.01", "recipient": sandbox.owner},
    }.items():
        assert call_tool(tool, **arguments)["verdict"] == "sign"
    preview = call_tool("prepare_details", token=token, description="On tour.")
    assert call_tool("save_details", prepared_id=preview["prepared_id"])["status"] == "ok"
    servers.skip_send_interval()
    call_tool(
        "send_prepared",
        prepared_id=call_tool("prepare_strategy", kind="exit", token=token, stop_loss_pct=90)["prepared_id"],
    )
    (strategy,) = call_tool("list_strategies")["strategies"]
    assert call_tool("stop_strategy", id=strategy["id"], action="cancel")["state"] == "cancelled"
    assert session_env["FLY_SESSION"] in json.dumps(call_tool("session_status", send_session_request)).lower()
    return called_names, {tool["name"] for tool in send_session_request("tools/list")["result"]["tools"]}


@pytest.mark.parametrize("major_version", ["1", "2"], ids=["sdk_1_with_a_handshake", "client_2_stateless"])
def test_the_typescript_client_calls_every_tool(servers, sandbox, server_settings, major_version):
    command = ["node", str(Path(__file__).with_name("client.mjs")), major_version, *servers.build_command("mcp")]
    with ExitStack() as stack:

        def connect_client(env):
            relay = StdioServer(None, command=command, env=env)
            stack.callback(relay.shut_down)
            return relay.send_request

        called_names, listed_names = call_every_tool(servers, sandbox, server_settings, connect_client)
    assert called_names == listed_names


def test_the_inspector_calls_every_tool(servers, sandbox, server_settings, node_runner):
    """Through the bridge: over stdio each run starts a new server, which a prepared_id does not survive."""
    with ExitStack() as stack:

        def connect_client(env):
            url = stack.enter_context(start_http_bridge(servers, env))
            return lambda method, **params: _run_inspector(node_runner, [url], method, **params)

        called_names, listed_names = call_every_tool(servers, sandbox, server_settings, connect_client)
    assert called_names == listed_names


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_the_inspector_starts_the_server_and_finds_every_schema_portable(
    servers, sandbox, server_settings, node_runner, era
):
    env = server_settings[2]
    variables = [
        argument for name in env if name.startswith(("FLY_", "HOME")) for argument in ("-e", f"{name}={env[name]}")
    ]
    target = [*servers.build_command("mcp"), *variables, "--protocol-era", era]
    tools = _run_inspector(node_runner, [*target, "--strict"], "tools/list")["result"]["tools"]
    assert [tool["name"] for tool in tools] == list(servers.start_with_environment(env).list_tools())
    reply = _run_inspector(
        node_runner, target, "tools/call", name="fly_get_launch", arguments={"token": sandbox.tokens["MAY"]}
    )
    assert parse_tool_result(reply)["creator_text"]["name"] == "Mayfly"


def _run_inspector(node_runner, target, method, name=None, arguments=None):
    call_options = ["--tool-name", name, "--tool-args-json", json.dumps(arguments)] if name else []
    process = node_runner(*INSPECTOR, *target, "--method", method, *call_options)
    assert process.returncode == 0, process
    return {"result": json.loads(process.stdout)}
