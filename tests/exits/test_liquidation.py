"""A liquidation cancels buying strategies and sells every position, under one approval."""

import json
import threading

import pytest

from fly.evm.erc20 import TRANSFER
from fly.sandbox.deploy import ETHER
from tests.exits.harness import (
    BROADCAST,
    TIMEOUT_SECONDS,
    UNREACHABLE_LIMIT_BUY,
    get_error_code,
    get_plan_text,
    to_base_units,
)
from tests.exits.test_stopping import THRESHOLD, approve_at_terminal
from tests.support.chains import start_sandbox_chain
from tests.support.pons_v3 import block_sales
from tests.support.proxy import build_rpc_error


def prepare_liquidation(harness):
    return harness.server.call_tool_checked("prepare_strategy", kind="liquidate")


def run_liquidate(harness, *options, **settings):
    """Returns the exit code and the printed result."""
    environment = harness.build_environment(**settings)
    completed = harness.servers.run_command(environment, "liquidate", "--json", *options)
    return completed.returncode, json.loads(completed.stdout)


def get_statuses(result):
    return {sale["token"].lower(): sale["status"] for sale in result["sales"]}


def list_alarms(harness):
    return [each for each in harness.webhook.notifications if each["event"] in ("failed", "unguarded", "unwatched")]


def test_it_sells_what_the_plan_showed_beside_live_exits_and_cancels_buying(harness):
    server, chain = harness.start_server(MAX_STRATEGIES=1), harness.chain
    v3_token, later_token = (
        chain.launch_token(harness.creator_key, pair="USDG", launchpad="pons-v3"),
        harness.launch_token(),
    )
    listed_token = chain.resolve_asset("FLY")
    exit_id = harness.buy_with_stop_loss()
    harness.buy_token("10", v3_token)
    harness.send_plan_checked(server.call_tool_checked("prepare_swap", from_asset="ETH", to_asset="FLY", amount="0.01"))
    limit_id = harness.activate_strategy("limit", **UNREACHABLE_LIMIT_BUY)
    chain.send_transaction(harness.trader_key, harness.token, TRANSFER(harness.holder, ETHER))  # not Fly's to sell
    positions = {token: harness.get_balance(token) for token in (harness.token, v3_token, listed_token)}
    positions[harness.token] -= ETHER

    plan = prepare_liquidation(harness)
    shown = {chain.resolve_asset(label): to_base_units(amount) for label, amount in plan["max_spend"].items()}
    assert (shown, plan["cancels"], plan["verdict"]) == (positions, [limit_id], "sign")
    assert all(label in plan["summary"] and label in plan["prepared_id"] for label in plan["max_spend"])
    harness.buy_token("0.01", later_token)
    started = server.call_tool_checked("send_prepared", prepared_id=plan["prepared_id"], op_id="get-out")
    row = harness.wait_for_state(started["strategy_id"], "done")

    assert [harness.get_balance(token) for token in positions] == [ETHER, 0, 0] and harness.get_balance(later_token)
    assert get_statuses(row) == {harness.token: "sold", v3_token: "sold", "fly": "sold", later_token: "not_sold"}
    assert [harness.get_strategy(each)["state"] for each in (exit_id, limit_id)] == ["done", "cancelled"]
    harness.wait_for_notification(event="done", kind="liquidate")
    assert harness.webhook.find_notifications(event="activated", kind="liquidate") and not list_alarms(harness)
    retry = server.call_tool_checked(
        "send_prepared", prepared_id=prepare_liquidation(harness)["prepared_id"], op_id="get-out"
    )
    assert (retry["strategy_id"], retry["replayed"]) == (started["strategy_id"], True)
    assert get_error_code(server.call_tool("send_prepared", prepared_id=plan["prepared_id"])) == "already_used"


def test_a_tool_needs_a_person_under_a_stored_threshold_and_a_triggered_stop_sells_once(harness):
    harness.start_server(**THRESHOLD)
    harness.buy_with_stop_loss()
    harness.buy_token("0.01")
    harness.server.kill()
    server = harness.start_server()
    assert (
        get_error_code(server.call_tool("prepare_strategy", kind="liquidate", token=harness.token))
        == "invalid_argument"
    )
    plan = prepare_liquidation(harness)
    assert (plan["verdict"], get_error_code(harness.send_plan(plan))) == ("escalate", "approval_required")
    assert harness.token in approve_at_terminal(harness).lower()

    is_started = threading.Event()
    harness.proxy.faults[BROADCAST] = lambda call, forward: is_started.wait(TIMEOUT_SECONDS) and forward(call)
    broadcast_count = len(harness.list_broadcasts())
    harness.lower_price()
    harness.wait_until(lambda: len(harness.list_broadcasts()) > broadcast_count)  # the stop's sale is in flight
    liquidation_id = server.call_tool_checked("send_prepared", prepared_id=plan["prepared_id"])["strategy_id"]
    is_started.set()
    harness.wait_for_state(liquidation_id, "done", step_seconds=0.5)
    harness.wait_for_notification(event="done", kind="liquidate")
    assert harness.get_balance() == 0 and not list_alarms(harness)
    assert {row["status"] for row in harness.list_operations()} == {"ok"}


def test_the_command_reports_an_unsellable_token_and_needs_no_strategies(harness):
    harness.start_server(ALLOW_STRATEGIES=None)
    unsellable = harness.chain.launch_token(harness.creator_key, launchpad="pons-v3")
    for token in (harness.token, unsellable):
        harness.buy_token("0.01", token)
    block_sales(harness.chain, unsellable)
    assert run_liquidate(harness, ALLOW_STRATEGIES=None)[1]["error"] == "declined"

    exit_code, result = run_liquidate(harness, "--yes", ALLOW_STRATEGIES=None)
    assert (exit_code, result["status"]) == (1, "incomplete")
    assert get_statuses(result) == {unsellable: "blocked", harness.token: "sold"} and harness.get_balance() == 0
    assert to_base_units(result["sales"][0]["unsold"]) == harness.get_balance(unsellable)
    assert unsellable in harness.wait_for_notification(event="failed")["text"].lower()
    assert "unwatched" not in harness.server.call_tool_checked("info")


def test_the_command_signs_only_its_own_sales_once_strategies_are_turned_off(harness):
    harness.settings["STATE_DIR"] = harness.directory / "state"
    harness.start_server()
    exit_id = harness.buy_with_stop_loss()
    harness.server.kill()
    harness.lower_price()
    settings_path = harness.directory / "settings.toml"
    settings_path.write_text('FLY_ALLOW_STRATEGIES = "1"')

    def turn_strategies_off(call, forward):
        settings_path.write_text('FLY_ALLOW_STRATEGIES = "0"')
        return forward(call)

    harness.proxy.faults["eth_simulateV1"] = turn_strategies_off  # first requested for the stop-loss's sale
    options = ("--yes", "--settings", settings_path)
    exit_code, result = run_liquidate(harness, *options, ALLOW_STRATEGIES=None)
    assert (exit_code, get_statuses(result), harness.get_balance()) == (0, {harness.token: "sold"}, 0)
    assert not harness.webhook.find_notifications(event="filled", strategy=exit_id)


def test_in_a_session_only_the_terminal_liquidates_under_allow_exits_and_a_dry_run_changes_nothing(harness):
    harness.open_session()
    server = harness.start_server()
    exit_id, limit_id = harness.buy_with_stop_loss(), harness.activate_strategy("limit", **UNREACHABLE_LIMIT_BUY)
    broadcasts, earlier_plan = harness.list_broadcasts(), prepare_liquidation(harness)
    exit_code, result = run_liquidate(harness, "--yes", DRY_RUN=1)
    assert (exit_code, result["status"], harness.list_broadcasts()) == (0, "dry_run", broadcasts)
    assert to_base_units(result["sales"][0]["amount_in"]) == harness.get_balance()
    assert [harness.get_strategy(each)["state"] for each in (exit_id, limit_id)] == ["active", "active"]

    harness.run_command("stop", "--allow-exits")
    assert get_error_code(prepare_liquidation(harness)) == get_error_code(harness.send_plan(earlier_plan)) == "stopped"
    exit_code, result = run_liquidate(harness, "--yes")
    assert (exit_code, get_statuses(result), harness.get_balance()) == (0, {harness.token: "sold"}, 0)
    assert run_liquidate(harness)[1]["nothing_to_liquidate"]
    assert "unprotected" not in server.call_tool_checked("info")


def test_a_lagging_node_leaves_no_buy_out_of_a_liquidation_or_an_exit(harness):
    server, tokens = harness.start_server(), (harness.token, harness.launch_token())
    harness.buy_token("0.01")
    lagging_block = harness.chain.rpc("eth_blockNumber")
    for token in tokens:
        harness.buy_token("0.01", token)
    balances = [harness.get_balance(token) for token in tokens]

    def forward_to_lagging_backend(call, forward):
        return forward(call | {"params": [lagging_block if each == "latest" else each for each in call["params"]]})

    state_methods = ("eth_call", "eth_simulateV1", "eth_getBalance", "eth_getBlockByNumber")
    harness.proxy.faults.update(dict.fromkeys(state_methods, forward_to_lagging_backend))
    plan, exit_plan = prepare_liquidation(harness), harness.prepare_strategy("exit", stop_loss_pct=20)
    assert sorted(map(to_base_units, plan["max_spend"].values())) == sorted(balances)
    assert get_error_code(exit_plan) == "stale_price"
    liquidation_id = server.call_tool_checked("send_prepared", prepared_id=plan["prepared_id"])["strategy_id"]
    harness.wait_until(lambda: harness.get_balance() < balances[0])
    harness.wait_for_polls()
    harness.proxy.faults.clear()
    row = harness.wait_for_state(liquidation_id, "done", step_seconds=1)
    assert [harness.get_balance(token) for token in tokens] == [0, 0]
    assert sorted(to_base_units(sale["amount_in"]) for sale in row["sales"]) == sorted(balances)
    assert {each["status"] for each in harness.list_operations()} == {"ok"}


def test_the_plan_names_the_launches_of_a_rebalance_and_an_unsettled_buy(harness):
    server = harness.start_server()
    harness.proxy.faults[BROADCAST] = lambda call, forward: build_rpc_error("unavailable")
    harness.send_plan(harness.prepare_trade("buy", "0.01"))
    assert f"a buy of {harness.token} is unsettled" in get_plan_text(prepare_liquidation(harness)).lower()
    targets = ["ETH=99", f"{harness.token}=1"]
    harness.send_plan_checked(server.call_tool_checked("prepare_strategy", kind="rebalance", targets=targets))
    assert f"strategies buy of {harness.token} before" in prepare_liquidation(harness)["summary"].lower()


@pytest.fixture
def real_time_harness(build_harness):
    """The background process has the real clocks."""
    with start_sandbox_chain() as chain:
        yield build_harness(chain)


def test_it_finishes_in_the_background_after_its_server_is_killed_mid_sale(real_time_harness):
    harness = real_time_harness
    server, tokens = harness.start_server(BACKGROUND=None), (harness.token, harness.launch_token())
    for token in tokens:
        harness.buy_token("0.01", token)
    is_activated = threading.Event()

    def kill_server(call, forward):
        is_activated.wait(TIMEOUT_SECONDS)
        server.process.kill()
        return forward(call)

    harness.proxy.faults[BROADCAST] = kill_server
    harness.send_plan_checked(prepare_liquidation(harness))
    is_activated.set()
    harness.webhook.wait_for_notification(event="done", kind="liquidate")
    assert [harness.get_balance(token) for token in tokens] == [0, 0] and not list_alarms(harness)
