"""Several exits on one token, and several instances on one ledger."""

from fly.sandbox.deploy import ETHER
from fly.session import owner
from tests.exits.harness import BROADCAST, format_units, get_error_code, to_base_units
from tests.invariants.harness import create_http_error_fault
from tests.support.sessions import load_chain_deployment, send_step

LEVELS = ["50:50", "400:50"]


def test_exits_of_separate_buys_share_a_manual_sale_in_proportion(harness):
    harness.start_server()
    exit_ids = [harness.buy_token("0.02", take_profit=LEVELS)["strategy_id"] for _ in range(2)]
    harness.sell_token("50%")
    remainder = harness.get_balance()
    harness.wait_until(lambda: all(harness.list_events(each, "unguarded") for each in exit_ids), step_seconds=1)
    harness.raise_price(1.2)
    harness.wait_until(lambda: all(harness.get_strategy(each)["runs"] for each in exit_ids), step_seconds=1)
    harness.wait_for_polls()
    assert abs(harness.get_balance() - remainder // 2) <= 2
    assert len(harness.webhook.find_notifications(event="unguarded")) == 2


def test_an_exit_whose_tokens_another_exit_sold_reports_no_failure(harness):
    harness.start_server()
    exit_ids = [harness.buy_with_stop_loss(), harness.activate_strategy("exit", trailing_pct=25)]
    harness.wait_for_polls()
    harness.lower_price()
    for exit_id in exit_ids:
        harness.wait_for_state(exit_id, "done", step_seconds=1)
    assert harness.get_balance() == 0
    assert not [event for exit_id in exit_ids for event in harness.list_events(exit_id, "failed")]


def test_a_later_exit_cannot_take_the_daily_cap_that_an_earlier_one_needs(harness):
    quote = harness.start_server().call_tool_checked("quote_trade", token=harness.token, side="buy", amount="0.02")
    harness.server.kill()
    cap = f"{harness.token}={format_units(to_base_units(quote['amount_out']) * 6 // 5)}"
    harness.start_server(MAX_PER_TX=f"ETH=0.05,{cap}", MAX_PER_DAY=cap)
    assert harness.prepare_trade("buy", "0.05", stop_loss_pct=20)["protection"]["status"] == "blocked"
    early_plan = harness.prepare_trade("buy", "0.02", stop_loss_pct=20, slippage_bps=300)
    harness.buy_with_stop_loss("0.02")
    assert get_error_code(harness.prepare_trade("buy", "0.02", stop_loss_pct=20)) == "exit_reserve"
    assert get_error_code(harness.send_plan(early_plan)) == "exit_reserve"


def test_protection_reports_how_much_is_sold_on_a_fall(harness):
    harness.start_server()
    harness.buy_token("0.01", stop_loss_pct=20)
    plan = harness.prepare_trade("buy", "0.04", take_profit=["100"])
    assert any("is sold on a fall" in warning for warning in plan["warnings"])
    harness.send_plan_checked(plan)
    assert harness.get_position()["protection"]["reason"].startswith("Only 20.")


def test_a_sale_prepared_before_an_exit_cannot_use_its_gas(harness):
    harness.start_server(MAX_GAS_PER_DAY="0.00015")
    harness.buy_token("0.000001")
    plans = [harness.prepare_trade("sell", "all", slippage_bps=300) for _ in range(20)]
    harness.buy_token("0.005", stop_loss_pct=20)
    assert "gas_cap" in (get_error_code(harness.send_plan(plan)) for plan in plans)
    harness.lower_price()
    harness.wait_until(lambda: harness.webhook.find_notifications(event="filled"))
    assert not harness.webhook.find_notifications(event="failed")


def test_a_sale_cannot_use_the_session_allowance_that_an_exit_needs(harness):
    harness.open_session()
    harness.start_server()
    harness.buy_with_stop_loss("0.02")
    covered, session = harness.get_balance(), harness.session
    harness.buy_token("0.02")
    for allowance, status in ((0, "blocked"), (covered + ETHER, "ok")):
        approval = owner.approve(load_chain_deployment(harness.chain), session.address, harness.token, allowance)
        send_step(harness.chain, session.owner, approval)
        harness.wait_until(lambda expected=status: harness.get_position()["protection"]["status"] == expected, 1)
    assert harness.prepare_trade("buy", "0.01", stop_loss_pct=20)["protection"]["status"] == "blocked"
    assert get_error_code(harness.prepare_trade("sell", "2")) == "exit_reserve"
    assert harness.sell_token("1")["status"] == "ok"


def test_an_instance_whose_node_is_down_yields_the_exits_to_a_healthy_one(harness, proxy_factory):
    failing_node = proxy_factory(harness.chain)
    harness.start_server(RPC_URL=failing_node.url)
    harness.buy_with_stop_loss()
    harness.start_server()
    failing_node.faults["eth_call"] = create_http_error_fault(503)
    harness.lower_price()
    harness.wait_for_sale(step_seconds=1)
    assert len([each for each in harness.list_broadcasts() if not each.is_approval]) == 1


def test_a_background_process_that_is_replaced_notifies_the_webhook_that_it_drops(harness):
    harness.start_server(BACKGROUND=1)
    harness.buy_token(stop_loss_pct=20)
    harness.server.kill()
    harness.start_server(BACKGROUND=0, NOTIFY_URL=None)
    assert "other settings" in harness.wait_for_notification(event="unwatched")["message"]


def test_only_the_terminal_stops_an_exit_that_fly_stop_allowed(harness):
    harness.start_server()
    exit_id = harness.buy_with_stop_loss()
    harness.run_command("stop", "--allow-exits")
    assert harness.server.call_tool("stop_strategy", id=exit_id, action="cancel")["error"] == "stopped"
    assert harness.get_strategy(exit_id)["state"] == "active"
    harness.run_command("strategies", "cancel", exit_id)
    assert harness.get_strategy(exit_id)["state"] == "cancelled"


def test_a_manual_sale_does_not_shrink_the_exit_of_a_later_buy(harness):
    harness.start_server()
    first_id = harness.buy_with_stop_loss("0.04")
    harness.server.kill()
    # With no instance running exits, the first one has not shrunk by the time of the second buy.
    harness.run_command("sell", harness.token, "all", "--yes")
    harness.advance_clocks(6)
    harness.run_command("buy", harness.token, "0.001", "--stop-loss-pct", "20", "--yes")
    harness.start_server()
    harness.wait_for_state(first_id, "done", step_seconds=1)
    assert harness.get_position()["protection"]["covered_pct"] == "100"
    harness.lower_price()
    harness.wait_for_sale(step_seconds=1)


def test_an_exit_that_triggers_before_it_has_shrunk_does_not_sell_a_later_buy(harness):
    harness.start_server()
    exit_id = harness.buy_with_stop_loss()
    harness.server.kill()
    harness.start_server(ALLOW_STRATEGIES=None)
    harness.sell_token("80%")
    covered = harness.get_balance()
    harness.buy_token("0.005")
    uncovered = harness.get_balance() - covered
    # While a transaction is unsettled, an exit shrinks only when it sells.
    harness.proxy.faults[BROADCAST] = lambda call, forward: {"result": None}
    harness.begin_send(harness.prepare_trade("buy", "0.001"))
    harness.wait_until(lambda: harness.list_broadcasts()[-1].value == ETHER // 1000)
    harness.server.kill()
    harness.proxy.faults.clear()
    harness.advance_clocks(121)
    harness.lower_price()
    harness.start_server()
    harness.wait_for_state(exit_id, "done", step_seconds=1)
    assert harness.get_balance() == uncovered


def test_a_new_server_reports_its_exits_as_watched_from_its_first_call(harness):
    harness.start_server()
    harness.buy_with_stop_loss()
    harness.server.kill()
    harness.start_server()
    assert harness.get_position()["protection"]["status"] == "ok"
