"""Optional arguments as models and gateways fill them, and tools that the settings turn off."""

import re

import pytest

from fly.api import Fly, FlyError, load_settings

PLACEHOLDERS = {"string": "", "integer": 0, "boolean": False, "array": []}


@pytest.fixture(scope="module")
def placeholder_caller(server):
    """Calls a tool with a placeholder in each argument that is not given."""
    tools = server.list_tools()

    def call_with_placeholders(tool, /, **arguments):
        properties = tools[f"fly_{tool}"]["inputSchema"]["properties"]
        return server.call_tool_checked(
            tool, **{name: PLACEHOLDERS[schema["type"]] for name, schema in properties.items()} | arguments
        )

    return call_with_placeholders


def test_placeholders_do_not_change_a_read(server, placeholder_caller, token):
    for tool, arguments, key in (
        ("list_launches", {}, "launches"),
        ("market_stats", {}, "launchpads"),
        ("price_history", {"token": token}, "token"),
        ("backtest", {"amount": "0.01"}, "summary"),
        ("positions", {}, "positions"),
        ("wallet_report", {}, "trades"),
        ("balances", {}, "balances"),
        ("claimable_fees", {}, "credited"),
        ("quote_trade", {"token": token, "side": "buy", "amount": "0.01"}, "amount_out"),
        ("get_operation", {}, "operations"),
        ("list_strategies", {}, "strategies"),
    ):
        filled, plain = (call(tool, **arguments)[key] for call in (placeholder_caller, server.call_tool_checked))
        assert (len(filled) == len(plain) > 1) if tool == "list_launches" else filled == plain, tool


def test_placeholders_do_not_change_a_plan(server, placeholder_caller, sandbox, token):
    for tool, arguments in (
        ("trade", {"token": token, "side": "buy", "amount": "0.01", "slippage_bps": None}),
        ("swap", {"from_asset": "ETH", "to_asset": "USDG", "amount": "0.01", "slippage_bps": None}),
        ("launch", {"name": "Placeholder", "symbol": "PLC"}),
        ("claim", {}),
        ("transfer", {"asset": "ETH", "amount": "0.01", "recipient": sandbox.owner}),
        ("strategy", {"kind": "dca", "token": token, "amount": "0.001", "interval": "1h", "runs": 2}),
        ("strategy", {"kind": "limit", "token": token, "side": "buy", "amount": "0.001", "price": "0.0000000001"}),
        ("strategy", {"kind": "rebalance", "targets": ["ETH=60", "USDG=40"]}),
    ):
        assert (
            placeholder_caller(f"prepare_{tool}", **arguments)["summary"]
            == server.call_tool_checked(f"prepare_{tool}", **arguments)["summary"]
        )


def test_placeholders_affect_neither_a_retry_nor_a_resume(server, placeholder_caller, token):
    bought = server.prepare_and_send("trade", token=token, side="buy", amount="0.01")
    terms = {"kind": "exit", "token": bought["asset_out"], "stop_loss_pct": 50}
    started = server.send_plan(server.call_tool_checked("prepare_strategy", **terms), op_id="placeholder-retry")
    zeros = {"amount": "0", "price": 0, "max_hold": "0s", "take_profit": [""], "trailing_pct": "0"}
    retried = server.send_plan(placeholder_caller("prepare_strategy", **terms, **zeros), op_id="placeholder-retry")
    assert (retried.get("strategy_id"), retried.get("replayed")) == (started["strategy_id"], True), retried

    placeholder_caller("stop_strategy", id=started["strategy_id"])
    resumed = server.send_plan(placeholder_caller("prepare_strategy", kind="exit", resume=started["strategy_id"]))
    assert resumed["state"] == "active"
    server.call_tool_checked("stop_strategy", id=started["strategy_id"], action="cancel")


def test_zero_slippage_is_used_and_warns(server, token):
    for tool, arguments in (
        ("prepare_trade", {"token": token, "side": "buy"}),
        ("prepare_swap", {"from_asset": "ETH", "to_asset": "USDG"}),
    ):
        plan = server.call_tool_checked(tool, **arguments, amount="0.001", slippage_bps=0)
        assert plan["min_out"] == plan["amount_out"]
        assert any("slippage_bps is 0" in warning for warning in plan["warnings"])
        assert server.call_tool_checked(tool, **arguments, amount="0.001")["warnings"] == []


@pytest.mark.parametrize("name", ["stop_loss_pct", "trailing_pct", "recover_stake_pct", "slippage_bps"])
@pytest.mark.parametrize("value", [-20, 200_000])
def test_a_range_error_suggests_no_bound(server, token, name, value):
    message = server.call_tool("prepare_trade", token=token, side="buy", amount="0.01", **{name: value})["message"]
    assert message.startswith(f"{name} is out of range") and "Omit it" in message
    assert not re.search(r"\b(0|1|99|9999|100000)\b(?!%)", message)


@pytest.mark.parametrize(
    "change",
    [
        *({"amount": amount} for amount in (0, "0", "", 0.01, "0,01", "$10", "0.01 ETH")),
        *({"slippage_bps": False}, {"stop_loss_pct": False}, {"at_graduation": 0}, {"recipient": 0}),
        *({"stop_loss": 0}, {"stop_loss_pct": 0.2}, {"max_hold": 60}),
    ],
    ids=str,
)
def test_unknown_names_wrong_types_and_ambiguous_amounts_are_refused(server, token, change):
    refusal = server.call_tool("prepare_trade", **{"token": token, "side": "buy", "amount": "0.01"} | change)
    assert refusal["error"] == "invalid_argument" and refusal["message"].startswith(tuple(change))


def test_a_disabled_tool_or_argument_names_the_missing_setting(sandbox, servers, token):
    server = servers.start_server(sandbox, sandbox.create_funded_key())
    buy = {"token": token, "side": "buy", "amount": "0.01"}
    refusal = server.call_tool("prepare_trade", **buy, stop_loss_pct=20)
    assert refusal["message"].startswith("stop_loss_pct is not available: it needs FLY_ALLOW_STRATEGIES.")
    assert (
        server.call_tool_checked("prepare_trade", **buy, stop_loss_pct=0, take_profit=[], at_graduation=False)[
            "verdict"
        ]
        == "sign"
    )
    for tool, message in (
        ("fly_prepare_strategy", "fly_prepare_strategy is not available: it needs FLY_ALLOW_STRATEGIES."),
        ("fly_prepare_transfer", "fly_prepare_transfer is not available: it needs FLY_ALLOW_OTHER_RECIPIENT."),
        ("fly_bogus_strategy", "Unknown tool."),
    ):
        assert server.send_tool_call(tool)["error"] == {"code": -32602, "message": message}


def test_the_api_names_only_the_settings_that_are_missing(sandbox, tmp_path):
    fly = Fly(load_settings(sandbox.env | {"FLY_ALLOW_STRATEGIES": "on", "FLY_STATE_DIR": str(tmp_path)}))
    for tool, expected in (
        ("fly_bogus", r"^Unknown tool\.$"),
        ("fly_list_launch", r"^Unknown tool\. Did you mean fly_list_launches\?$"),
        ("fly_prepare_strategy", r"^fly_prepare_strategy is not available: no key is set"),
    ):
        with pytest.raises(FlyError, match=expected):
            fly.call(tool, {})
