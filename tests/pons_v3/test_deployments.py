"""Deployment files with one launchpad or two, and instances with different files on one ledger."""

import json
from contextlib import closing

import pytest

from fly.core.request_context import RequestContext
from fly.detached import compute_settings_digest
from fly.sandbox.deploy import ETHER
from tests.nodes.load_balancer import Backend, LoadBalancer
from tests.pons_v3.harness import V3, capture_error, get_strategy, send_plan, to_base_units, wait_until


def test_a_file_in_the_released_format_trades_v2_and_knows_no_v3(harness, sandbox):
    fly, token = harness.create_api(DEPLOYMENT=harness.write_released_deployment()), sandbox.launch_token(harness.key)
    assert fly.info()["launchpads"] == ["pons-v2"]
    bought = send_plan(fly, fly.prepare_trade(token, "buy", "0.01"))
    assert to_base_units(bought["amount_out"]) == harness.get_balance(token)
    assert capture_error(fly.quote_trade, sandbox.tokens["JET"], "buy", "0.01").code == "unknown_launch"
    assert "deployment has: pons-v2" in capture_error(fly.prepare_launch, "Instant", "NOW", launchpad=V3).message


def test_a_bought_token_whose_launchpad_the_file_lacks_is_named_as_unreadable(harness, fly):
    token = harness.launch_token()
    send_plan(fly, fly.prepare_trade(token, "buy", "0.01"))
    instance = harness.create_api(DEPLOYMENT=harness.write_released_deployment())
    for result in (instance.positions(), instance.wallet_report()):
        assert [each.lower() for each in result["unreadable_tokens"]] == [token]
        assert not result["covers"]["complete"] and "FLY_DEPLOYMENT" in result["hint"]


def test_adding_v3_to_the_deployment_file_changes_the_background_process_digest(harness):
    path = harness.write_released_deployment()

    def compute_digest():
        return compute_settings_digest(harness.create_api(DEPLOYMENT=path).app.settings)

    released_digest = compute_digest()
    assert compute_digest() == released_digest
    path.write_text(json.dumps(harness.read_deployment()))
    assert compute_digest() != released_digest


def test_a_listed_asset_is_no_v3_launch_even_with_a_pool_on_the_pinned_hook(harness, fly):
    token, deployment = harness.launch_token(), harness.read_deployment()
    deployment["assets"].append({"symbol": "MINE", "address": token, "decimals": 18})
    (path := harness.directory / "listed.json").write_text(json.dumps(deployment))
    instance = harness.create_api(DEPLOYMENT=path)
    assert capture_error(instance.prepare_trade, token, "buy", "0.01").code == "unknown_launch"
    send_plan(fly, fly.prepare_trade(token, "buy", "0.01"))
    assert "remove it from the assets" in capture_error(instance.prepare_trade, token, "sell", "all").message


def test_an_error_in_the_launchpads_section_names_its_location(harness):
    deployment, path = harness.read_deployment(), harness.directory / "malformed.json"
    v2, v3 = deployment["launchpads"].values()
    allowed_keys = "launchpads must be an object with one or more of the keys pons-v2, pons-v3"
    for changes, expected in (
        ({"launchpads": {}}, allowed_keys),
        ({"launchpads": ["pons-v2"]}, allowed_keys),
        ({"launchpads": {"pons-v4": v3}}, allowed_keys),
        ({"launchpads": {V3: None}}, "launchpads.pons-v3 is missing or malformed"),
        ({"launchpads": {V3: v3 | {"contracts": {}}}}, "'factory' of launchpads.pons-v3 is missing"),
        ({"launchpads": {V3: v3 | {"start_block": -1}}}, "'start_block' of launchpads.pons-v3 is missing"),
        ({"launchpads": {V3: v3 | {"launch": {}}}}, "'config_id' of launchpads.pons-v3 is missing"),
        ({"launchpads": {"pons-v2": v2 | {"contracts": v2["contracts"] | v3["contracts"]}}}, "'code_hash' of"),
        ({"launchpads": {"pons-v2": v2, V3: v2}}, "two launchpads have the same factory"),
        ({"start_block": 0}, "launchpads replaces launchpad, launch and start_block"),
    ):
        path.write_text(json.dumps(deployment | changes))
        message = capture_error(harness.create_api, DEPLOYMENT=path).message
        assert "FLY_DEPLOYMENT" in message and expected in message


@pytest.mark.parametrize("kind", ["launch", "sell", "claim"])
def test_an_instance_without_v3_settles_what_a_lagging_node_left_unknown(harness, fly, sandbox, kind):
    token = sandbox.launch_token(harness.key, launchpad=V3, creator_tax_bps=300, first_buy=ETHER // 10)
    send_plan(fly, fly.prepare_trade(token, "buy", "0.02"))
    with closing(LoadBalancer(harness.proxy.url)) as balancer:
        lagging = harness.create_api(RPC_URL=balancer.url)
        plan = {
            "launch": lambda: lagging.prepare_launch("Instant", "NOW", first_buy="0.01", launchpad=V3),
            "sell": lambda: lagging.prepare_trade(token, "sell", "1000000"),
            "claim": lagging.prepare_claim,
        }[kind]()
        last_nonce, balance_before = sandbox.get_nonce(harness.wallet) + plan["steps"], harness.get_balance("ETH")
        stale_backend = Backend(head=int(sandbox.rpc("eth_blockNumber"), 16))
        with RequestContext() as request:

            def select_backend(calls):
                """Once the last step is mined, hides it and ends the wait for its receipt."""
                if sandbox.get_nonce(harness.wallet) < last_nonce:
                    return Backend()
                request.cancelled.set()
                return stale_backend

            balancer.select_backend = select_backend
            assert lagging.send_prepared(plan["prepared_id"])["status"] == "unknown"
    settled = harness.create_api(DEPLOYMENT=harness.write_released_deployment()).get_operation(plan["prepared_id"])
    received = (
        harness.get_balance(settled["token"]) if kind == "launch" else harness.get_balance("ETH") - balance_before
    )
    assert (settled["status"], settled["amount_out"]) == ("ok", plan["amount_out"])
    assert to_base_units(settled["amount_out"]) == received


def test_a_server_without_v3_keeps_v3_strategies_and_hands_them_over(harness, fly):
    token = harness.launch_token()
    exit_id = send_plan(fly, fly.prepare_trade(token, "buy", "0.02", stop_loss_pct=20))["strategy_id"]
    ordered_token = harness.launch_token()
    terms = {"kind": "dca", "token": ordered_token, "amount": "0.01", "interval": "1h", "runs": 1}
    strategy_ids = (exit_id, send_plan(fly, fly.call("fly_prepare_strategy", terms))["strategy_id"])
    harness.lower_price(token)
    with harness.assert_no_transactions():
        harness.start_server(DEPLOYMENT=harness.write_released_deployment()).call_tool_checked("list_strategies")
        wait_until(lambda: all("not a launch" in get_strategy(fly, each).get("trouble", "") for each in strategy_ids))
    assert [get_strategy(fly, each)["state"] for each in strategy_ids] == ["active", "active"]
    harness.start_server()
    wait_until(lambda: all(get_strategy(fly, each)["state"] == "done" for each in strategy_ids))
    assert harness.get_balance(token) == 0 and harness.get_balance(ordered_token) > 0
