"""Each amount that Fly quotes, reports or records equals the change in the wallet's balance."""

import pytest

from fly.evm.abi import encode_address_topic
from fly.launchpads.pons_v3.abi import LAUNCHED
from fly.sandbox.deploy import ETHER
from fly.sandbox.launchpad import LAUNCH_FEE
from fly.trading.allowances import PERMIT_ALLOWANCE
from tests.pons_v3.harness import BUY_AMOUNTS, V3, capture_error, send_plan, to_base_units, wait_until
from tests.support.pons_v3 import launch_in_address_order


def assert_exact_trade(harness, call_tool, send, token, side, amount, asset, **exit_rules):
    """Returns the send's result."""
    order = {"token": token, "side": side, "amount": amount, "asset": asset}
    assets = (asset, token) if side == "buy" else (token, asset)
    before = [harness.get_balance(each) for each in assets]
    quote, plan = call_tool("quote_trade", **order), call_tool("prepare_trade", **order, **exit_rules)
    result = send(plan)
    paid, received = before[0] - harness.get_balance(assets[0]), harness.get_balance(assets[1]) - before[1]
    assert (quote["launchpad"], quote["state"], plan["simulated"], result["status"]) == (V3, "pool", True, "ok")
    for reported in (quote, plan, result):
        assert to_base_units(reported["amount_in"], assets[0]) == paid > 0
        assert to_base_units(reported["amount_out"], assets[1]) == received > 0
    return result


@pytest.mark.parametrize("pair", ["ETH", "USDG"])
def test_launch_buy_sell_stop_loss_and_claim_match_the_chain(chain, build_harness, pair):
    harness = build_harness(chain)
    server, amount = harness.start_server(), BUY_AMOUNTS[pair]
    units, launch_fee = to_base_units(amount, pair), chain.call_contract(chain.addresses["pons_v3_factory"], LAUNCH_FEE)

    for first_buy in ({}, {"first_buy": amount}):
        expected = {asset: harness.get_balance(asset) for asset in ("ETH", "USDG")}
        expected["ETH"] -= launch_fee
        expected[pair] -= units if first_buy else 0
        terms = {"name": "Instant", "symbol": "NOW", "pair": pair, "creator_tax_bps": 200, "launchpad": V3}
        with chain.disable_snipe_tax(V3):
            plan = server.call_tool_checked("prepare_launch", **terms, **first_buy)
            launched = server.send_plan(plan)
        token = launched["token"].lower()
        assert {asset: harness.get_balance(asset) for asset in expected} == expected
        for reported in (plan, launched):
            assert to_base_units(reported["launch_fee"]) == launch_fee
            assert to_base_units(reported["amount_in"], pair) == (units if first_buy else 0)
            assert to_base_units(reported["amount_out"]) == harness.get_balance(token)
        launch = chain.get_launch(token)
        assert (launch.launchpad, launch.fee_recipient, launch.creator_tax_bps) == (V3, harness.wallet, 200)

    def trade_token(side, amount, **exit_rules):
        arguments = (token, side, amount, pair)
        return assert_exact_trade(harness, server.call_tool_checked, server.send_plan, *arguments, **exit_rules)

    trade_token("buy", amount)
    assert to_base_units(server.call_tool_checked("info")["open_positions_cost"][pair], pair) == 2 * units
    trade_token("sell", "all")

    harness.raise_price(token, pair)
    strategy_id = trade_token("buy", amount, stop_loss_pct=20)["strategy_id"]
    permit = (chain.addresses["permit2"], PERMIT_ALLOWANCE, harness.wallet, token, chain.addresses["router"])
    wait_until(lambda: chain.call_contract(*permit)[0] == harness.get_balance(token))  # the last advance approval
    balance_before = harness.get_balance(pair)
    harness.lower_price(token)

    def find_finished_exit():
        (strategy,) = server.call_tool_checked("list_strategies", id=strategy_id)["strategies"]
        return strategy if strategy["state"] == "done" else None

    (fill,) = (leg for leg in wait_until(find_finished_exit)["legs"] if leg["event"] == "filled")
    proceeds = to_base_units(server.call_tool_checked("get_operation", id=fill["tx_hash"])["amount_out"], pair)
    assert "stop-loss" in fill["message"] and harness.get_balance(token) == 0
    assert proceeds == harness.get_balance(pair) - balance_before

    (credited,) = server.call_tool_checked("claimable_fees")["credited"]
    plan = server.call_tool_checked("prepare_claim")
    claimed = server.send_plan(plan)
    received = harness.get_balance(pair) - balance_before - proceeds
    assert (credited["launchpad"], credited["asset"], plan["launchpad"]) == (V3, pair, V3)
    assert credited["amount"] == plan["amount_out"] == claimed["amount_out"]
    assert to_base_units(claimed["amount_out"], pair) == received > 0


@pytest.mark.parametrize("is_token_first", [True, False, None])
def test_trades_in_another_asset_than_the_pair_match_the_chain(chain, build_harness, is_token_first):
    """None is for an ETH pair, in which the token is always second."""
    harness = build_harness(chain)
    fly = harness.create_api()
    if is_token_first is None:
        token, asset = harness.launch_token(creator_tax_bps=300), "USDG"
    else:
        token, asset = launch_in_address_order(chain, harness.trader_key, is_token_first, creator_tax_bps=300), "ETH"

    def call_tool(tool, **arguments):
        return fly.call(f"fly_{tool}", arguments)

    for side, amount in (("buy", BUY_AMOUNTS[asset]), ("sell", "50%")):
        assert_exact_trade(harness, call_tool, lambda plan: send_plan(fly, plan), token, side, amount, asset)


def test_the_placeholder_wallet_gets_simulated_plans_by_launch_id(harness, sandbox):
    fly = harness.create_api(PRIVATE_KEY=None)
    for pair, amount in BUY_AMOUNTS.items():
        token = harness.launch_token(pair)
        (log,) = sandbox.rpc(
            "eth_getLogs", {"fromBlock": "0x0", "topics": [LAUNCHED.topic, encode_address_topic(token)]}
        )
        launch_id = f"{int(log['blockNumber'], 16)}-{int(log['logIndex'], 16)}"
        for order in ((launch_id, "buy", amount), (launch_id, "sell", "1000000")):
            quote, plan = fly.quote_trade(*order), fly.prepare_trade(*order)
            assert (plan["simulated"], plan["launchpad"], plan["amount_out"]) == (True, V3, quote["amount_out"])
            assert plan["transactions"][-1]["to"].lower() == sandbox.addresses["router"]
        plan = fly.prepare_launch("Instant", "NOW", pair=pair, first_buy=amount, launchpad=V3)
        assert plan["simulated"] and plan["transactions"][-1]["to"].lower() == sandbox.addresses["pons_v3_factory"]


def test_terms_describe_each_launchpad_and_omit_what_does_not_apply(fly):
    v2_terms, v3_terms = fly.terms(), fly.terms(V3)
    assert (v2_terms["launchpad"], v3_terms["launchpad"], v3_terms["launching_open"]) == ("pons-v2", V3, True)
    assert v2_terms["curve_fee_bps"] and all(pair["graduation_threshold"] for pair in v2_terms["pairs"])
    assert v3_terms["curve_fee_bps"] is v3_terms["snipe_tax_bps"] is None
    assert [(pair["asset"], pair["graduation_threshold"]) for pair in v3_terms["pairs"]] == [
        ("ETH", None),
        ("USDG", None),
    ]
    assert to_base_units(v3_terms["pairs"][0]["virtual_reserve"]) == pytest.approx(1.689 * ETHER, rel=1e-3)


def test_a_closed_v2_names_v3(fly, sandbox):
    sandbox.send_as_owner("factory", "setLaunchEnabled(bool)", False)
    try:
        error = capture_error(fly.prepare_launch, "Instant", "NOW")
    finally:
        sandbox.send_as_owner("factory", "setLaunchEnabled(bool)", True)
    assert error.code == "launch_closed" and 'launchpad="pons-v3"' in error.message


def test_an_op_id_replays_on_its_launchpad_and_conflicts_on_the_other(harness, fly):
    first = send_plan(fly, fly.prepare_launch("Instant", "NOW", launchpad=V3), op_id="launch-1")
    with harness.assert_no_transactions():
        replayed = send_plan(fly, fly.prepare_launch("Instant", "NOW", launchpad=V3), op_id="launch-1")
        assert (replayed["replayed"], replayed["token"]) == (True, first["token"])
        plan = fly.prepare_launch("Instant", "NOW")
        assert capture_error(fly.send_prepared, plan["prepared_id"], "launch-1").code == "op_id_conflict"


def test_the_root_approves_a_buy_offline_and_a_new_instance_sends_it(harness):
    token = harness.launch_token()
    harness.pin_root()
    plan = harness.create_api().prepare_trade(token, "buy", "0.02")
    assert plan["verdict"] == "escalate"
    signature = harness.sign_pending_request()
    assert (harness.directory / "request.txt").read_text().startswith("FLY1:")
    assert harness.run_cli("approve", stdin_text=signature, terminal=True).exit_code == 0
    result = harness.create_api().send_prepared(plan["prepared_id"])
    assert to_base_units(result["amount_out"]) == to_base_units(plan["amount_out"]) == harness.get_balance(token)
