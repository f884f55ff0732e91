"""The live strategies, unchanged, on a paper wallet."""

from decimal import Decimal

import pytest


def test_stop_loss_outlives_its_client_in_a_keyless_process(harness):
    harness.start_server(BACKGROUND=1, PRIVATE_KEY=harness.key)
    plan = harness.prepare_trade("buy", "0.05", stop_loss_pct=20)
    assert any("with no key" in warning for warning in plan["warnings"])
    strategy_id = harness.send_plan_checked(plan)["strategy_id"]
    harness.wait_for_state(strategy_id, "active")
    info = harness.server.call_tool_checked("info")
    assert info["signer"] is None and "pid" in info["paper_background"] and "background" not in info
    assert harness.get_position()["protection"]["status"] == "ok"
    harness.server.kill()

    harness.lower_price()
    notification = harness.wait_for_notification(step_seconds=1, event="filled")
    assert notification["paper"] is True and notification["text"].startswith("PAPER") and "loss" in notification["text"]
    balances = harness.servers.run_json(harness.build_environment(), "paper")["balances"]
    assert [row["asset"] for row in balances] == ["ETH", "USDG"]
    assert Decimal("0.96") < Decimal(balances[0]["amount"]) < Decimal("0.98")


def test_limit_order_dca_and_rebalance_fill(harness):
    server = harness.start_server(MAX_PER_TX="ETH=0.5,USDG=1000")
    plans = [
        harness.prepare_strategy("limit", side="buy", amount="0.01", price="1"),
        harness.prepare_strategy("dca", amount="0.01", interval="5s", runs=2),
        server.call_tool("prepare_strategy", kind="rebalance", targets=["ETH=50", "USDG=50"], interval="5s"),
    ]
    assert all(plan.get("prepared_id", "").startswith("paper:strategy:") for plan in plans), plans
    limit_id, dca_id, rebalance_id = (harness.send_plan_checked(plan)["strategy_id"] for plan in plans)
    for strategy_id in (limit_id, dca_id):
        harness.wait_for_state(strategy_id, "done", step_seconds=1)
    harness.wait_until(lambda: harness.list_events(rebalance_id, "filled"), step_seconds=1)
    assert Decimal(harness.get_position()["cost"]) == Decimal("0.03")
    assert harness.get_paper_balances()["usdg"] != 1000


def test_take_profit_and_trailing_stop_sell_in_a_pool(harness):
    token = harness.launch_token(launchpad="pons-v3")
    harness.start_server()
    bought = harness.buy_token("0.05", token, take_profit=["20:50"], trailing_pct=30)
    harness.wait_for_state(bought["strategy_id"], "active")
    harness.raise_price(1, token)
    assert "profit" in harness.wait_for_notification(step_seconds=1, event="filled")["text"]
    assert harness.get_paper_balances()[token] == pytest.approx(Decimal(bought["amount_out"]) / 2)

    harness.lower_price(token)  # the real pool is then too empty to quote this sale
    harness.wait_for_state(bought["strategy_id"], "done", step_seconds=1)
    assert token not in harness.get_paper_balances()


def test_manual_sale_is_quoted_again_after_an_exit_sells_during_its_delay(harness):
    token = harness.launch_token(launchpad="pons-v3")
    harness.start_server()
    harness.buy_token("0.1", token, take_profit=["20:50"])
    harness.wait_until(lambda: len(harness.list_operations()) == 2)  # the buy and the advance approval
    plan = harness.prepare_trade("sell", "25%", token)

    def trigger_take_profit():
        harness.raise_price(1, token)
        harness.wait_for_notification(event="filled")

    harness.run_before_fill(trigger_take_profit)
    harness.send_plan_checked(plan)
    sales = [row for row in harness.list_operations() if row["kind"] == "sell"]
    manual_price, exit_price = (
        Decimal(row["amount_out"]) / Decimal(row["amount_in"])
        for row in sorted(sales, key=lambda row: Decimal(row["amount_in"]))
    )
    assert manual_price < exit_price


def test_liquidation_sells_on_both_launchpads_and_a_share_resolves(harness):
    server, pool_token = harness.start_server(), harness.launch_token(launchpad="pons-v3")
    swap = server.prepare_and_send("swap", from_asset="ETH", to_asset="USDG", amount="10%")
    assert swap["amount_in"] == "0.1"
    harness.buy_token("0.02", pool_token)
    harness.buy_token("0.02", stop_loss_pct=50)
    plan = server.call_tool_checked("prepare_strategy", kind="liquidate")
    assert plan["prepared_id"].startswith("paper:")
    harness.wait_for_state(harness.send_plan_checked(plan)["strategy_id"], "done", step_seconds=1)
    assert not {harness.token, pool_token} & harness.get_paper_balances().keys()
