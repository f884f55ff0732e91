"""An exit's rules change in one step, and it keeps its cost and the progress that still applies."""

import pytest

from fly.strategies.base import LegFill
from fly.strategies.kinds.exit_change import convert_progress, replace_rules
from fly.strategies.kinds.exit_rules import parse_exit_rules
from tests.exits.harness import get_error_code, get_plan_text
from tests.exits.test_stopping import THRESHOLD, approve_at_terminal
from tests.support.chains import ETH


def prepare_change(harness, strategy_id, **rules):
    return harness.server.call_tool("prepare_strategy", kind="exit", replace=strategy_id, **rules)


def build_exit(**rules):
    return parse_exit_rules(ETH, rules)._replace(amount=1000, cost=10**9)


def change_rules(current, progress, **rules):
    changed = replace_rules(current, parse_exit_rules(ETH, rules))
    return changed, convert_progress(current, changed, progress)


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        (["50:50", "100"], {"50": 0, "100": 500}),
        (["40:50", "100:25"], {"40": 0, "100": 250}),
        (["50:75"], {"50": 250}),
        (["200"], {"200": 500}),
        (["200:30", "300"], {"200": 300, "300": 200}),
    ],
)
def test_what_take_profit_has_sold_counts_towards_the_levels_up_to_its_gain(levels, expected):
    current = build_exit(take_profit=["50:50", "100"])
    progress = current.apply_fill({}, LegFill("50", 500, 1, 0))
    format_1_progress = {key: value for key, value in progress.items() if key != "sold"}
    without_levels = change_rules(current, progress, stop_loss_pct=5)
    for state in ((current, progress), (current, format_1_progress), without_levels):
        assert change_rules(*state, take_profit=levels)[1]["levels"] == expected


def test_a_peak_is_kept_only_with_its_rule_and_a_trigger_is_evaluated_again():
    current, progress = build_exit(trailing_pct=10), {"peak": [3, 1], "closing": "trailing stop", "proceeds": 7}
    kept, dropped = (change_rules(current, progress, **{rule: 5})[1] for rule in ("trailing_pct", "stop_loss_pct"))
    assert (kept["peak"], kept["proceeds"]) == ([3, 1], 7)
    assert "closing" not in kept and "peak" not in dropped


def test_a_change_keeps_the_cost_and_a_filled_level_across_a_kill(harness):
    harness.start_server(MAX_STRATEGIES=1)
    buy = harness.prepare_trade("buy", "0.05", take_profit=["10:50", "900"], stop_loss_pct=95)
    assert buy["protection"]["reason"].startswith("Once this plan is sent")
    strategy_id = harness.send_plan_checked(buy)["strategy_id"]
    remaining = harness.get_balance() - harness.get_balance() // 2
    stale_plan = prepare_change(harness, harness.wait_for_state(strategy_id, "active")["id"], stop_loss_pct=50)
    assert "This removes take_profit." in get_plan_text(stale_plan)
    harness.raise_price(1)
    harness.wait_until(lambda: harness.get_strategy(strategy_id)["runs"] == 1)
    assert get_error_code(harness.send_plan(stale_plan)) == "strategy_changed"
    assert get_error_code(prepare_change(harness, strategy_id, take_profit=["10:50"])) == "invalid_argument"

    plan = prepare_change(harness, strategy_id, take_profit=["10:50", "800"], stop_loss_pct=20)
    assert "cost 0.05 ETH" in plan["summary"] and "at once" not in get_plan_text(plan)
    assert f":stop_loss=20:take_profit=10/50,800/50:replace={strategy_id}:" in plan["prepared_id"]
    assert harness.send_plan_checked(plan)["strategy_id"] == strategy_id
    harness.server.kill()
    harness.start_server()
    harness.wait_for_notification(event="changed", strategy=strategy_id, step_seconds=1)
    harness.wait_for_polls()
    assert (harness.get_balance(), len(harness.list_exits())) == (remaining, 1)
    harness.lower_price()
    harness.wait_for_sale()


def test_a_change_needs_a_person_under_a_stored_threshold_and_does_not_remove_it(harness):
    harness.start_server(**THRESHOLD)
    strategy_id = harness.buy_with_stop_loss()
    harness.server.shut_down()
    server = harness.start_server()
    plan = prepare_change(harness, strategy_id, stop_loss_pct=99)
    assert (plan["verdict"], get_error_code(harness.send_plan(plan))) == ("escalate", "approval_required")
    assert "loss of 20%" in harness.get_strategy(strategy_id)["summary"]
    approve_at_terminal(harness)
    assert "loss of 99%" in harness.send_plan_checked(plan)["summary"]
    assert get_error_code(server.call_tool("stop_strategy", id=strategy_id)) == "approval_required"
    command = ("strategies", "start", "exit", "--replace", strategy_id, "--trailing-pct", 5, "--yes")
    harness.run_command(*command)
    assert "5% below the peak" in harness.get_strategy(strategy_id)["summary"]


def test_a_used_plan_is_refused_after_the_earlier_rules_are_restored(harness):
    harness.start_server()
    strategy_id = harness.buy_token(max_hold="1h")["strategy_id"]
    harness.wait_for_state(strategy_id, "active")
    plans = []
    for stop_loss_pct in (20, 99, 20):
        # The creator rule keeps its start time, so the restored terms equal the earlier ones.
        plans.append(prepare_change(harness, strategy_id, stop_loss_pct=stop_loss_pct, on_creator_sell=True))
        harness.server.call_tool_checked("send_prepared", prepared_id=plans[-1]["prepared_id"])
    result = harness.server.call_tool("send_prepared", prepared_id=plans[1]["prepared_id"])
    assert get_error_code(result) == "strategy_changed"


def test_an_op_id_is_replayed_after_later_changes_of_its_exit(harness):
    server = harness.start_server()
    harness.buy_token("0.01")

    def send_exit(op_id, **arguments):
        plan = server.call_tool_checked("prepare_strategy", kind="exit", **arguments)
        return server.call_tool("send_prepared", prepared_id=plan["prepared_id"], op_id=op_id)

    strategy_id = send_exit("first", token=harness.token, stop_loss_pct=50)["strategy_id"]
    for op_id, percentage in (("second", 40), ("third", 30)):
        assert send_exit(op_id, replace=strategy_id, stop_loss_pct=percentage)["status"] == "ok"
    assert send_exit("first", token=harness.token, stop_loss_pct=50)["replayed"]
    assert send_exit("second", replace=strategy_id, stop_loss_pct=40)["replayed"]
    assert get_error_code(send_exit("second", replace=strategy_id, stop_loss_pct=45)) == "op_id_conflict"
    (only_exit,) = harness.list_exits()
    assert "a loss of 30%" in str(only_exit)
