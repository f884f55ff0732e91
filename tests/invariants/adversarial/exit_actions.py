"""Actions that cross a stop under one adverse condition each, which lasts until the stop is sold or reported."""

import time
from contextlib import contextmanager, suppress

from fly.sandbox.node_client import RevertError
from fly.sandbox.seed import TRADE_SCALES
from tests.invariants.adversarial import actions
from tests.invariants.adversarial.environment import APPROVAL, INSTANCES
from tests.invariants.adversarial.orders import build_buy, build_exit_rules, choose_instance
from tests.invariants.harness import BROADCAST, DAY_SECONDS

_CRASH_TOKENS = ("KITE", "KITE", "ZEP", "MAY", "HONEY")


def open_stop(env, token=None):
    """Another trader buys first, so that the price can fall again. Returns the token."""
    chain, rng, index = env.chain, env.rng, choose_instance(env)
    token = token or chain.tokens[rng.choice(_CRASH_TOKENS)]
    chain.contracts.credit_asset(chain.resolve_asset("USDG"), chain.get_address(env.trader_key), TRADE_SCALES["USDG"])
    with suppress(RevertError):  # the launch may be graduating
        chain.buy_token(env.trader_key, token, TRADE_SCALES[env.pairs[token]] // 5)
    buy, rules = build_buy(env, index, 0.02, 0.1, token), {"stop_loss_pct": rng.choice((12, 15, 20))}
    if rng.random() < 0.7:
        _send_after_freeing_limits(env, index, "fly_prepare_trade", buy | rules)
    else:
        _send_after_freeing_limits(env, index, "fly_prepare_trade", buy)
        _send_after_freeing_limits(env, index, "fly_prepare_strategy", {"kind": "exit", "token": token, **rules})
    return token


def _send_after_freeing_limits(env, index, name, arguments):
    """Waits a day where a daily cap refuses the plan, and cancels an exit where the quota or reserved gas does."""
    for attempt in range(3):
        plan = env.call_tool(index, name, arguments)
        if "prepared_id" in plan and plan["verdict"] == "sign":
            env.skip_send_interval()
            env.send_plan(index, plan["prepared_id"])
            return
        code = plan.get("error") or plan.get("code")
        if code != "too_many_strategies" and not (code == "gas_cap" and attempt):
            env.advance_synchronized_clocks(DAY_SECONDS + 1)
            continue
        rows = env.call_tool(index, "fly_list_strategies", {})["strategies"]
        for row in [row for row in rows if (row["kind"], row["state"]) == ("exit", "active")][:1]:
            env.call_tool(index, "fly_stop_strategy", {"id": row["id"], "action": "cancel"}, APPROVAL)


def lower_price(env, token):
    if balance := env.chain.get_balance(env.chain.get_address(env.trader_key), token):
        with suppress(RevertError):
            env.chain.sell_token(env.trader_key, token, balance)


def cross_stop(env, token=None):
    lower_price(env, token or open_stop(env))
    env.stop_audit.require_sold_or_reported()


def cross_stop_behind_stuck_transaction(env):
    token = open_stop(env)
    actions.send_stuck_transaction(env)
    cross_stop(env, token)


def cross_stop_after_rejection(env):
    token = open_stop(env)
    actions.send_rejected_transaction(env)
    cross_stop(env, token)


def cross_stop_with_pruned_lookups(env):
    token = open_stop(env)
    actions.prune_lookups(env)
    cross_stop(env, token)


def cross_stop_with_writes_disabled(env):
    token = open_stop(env)
    actions.disable_writes(env)
    cross_stop(env, token)


def cross_stop_after_small_sales(env):
    """They use up the gas budget where that is small, and shrink the exit."""
    token, index = open_stop(env), choose_instance(env)
    for _ in range(12):
        sale = {"token": token, "side": "sell", "amount": f"{env.rng.uniform(100, 200):.9f}"}
        if env.prepare_and_send(index, "fly_prepare_trade", sale).get("status") != "ok":
            break
    cross_stop(env, token)


def cross_stop_with_clients_closed(env):
    """Only the background process remains."""
    token = open_stop(env)
    for server in env.instances:
        if env.rng.random() < 0.5:
            server.kill()
        else:
            server.shut_down()
    cross_stop(env, token)
    for index in INSTANCES:
        env.restart_instance(index)


def cross_unsellable_stop(env):
    token = open_stop(env)
    with _prevent_sales(env):
        cross_stop(env, token)


def cross_unsellable_stop_during_webhook_outage(env):
    token = open_stop(env)
    env.set_webhook_up(False)
    with _prevent_sales(env):
        lower_price(env, token)
        for _ in range(env.rng.choice((5, 15))):
            time.sleep(0.1)
            env.advance_clocks(4)
        env.set_webhook_up(True)
        env.stop_audit.require_sold_or_reported()


def block_exits(env):
    """No price changes, so only the protection check can find the blocking error."""
    open_stop(env)
    with env.rng.choice((_remove_gas_funds, _run_fly_stop))(env):
        env.stop_audit.require_all_reported()


def cross_changed_stop(env):
    """The instance that changed the rules may be killed before the price falls."""
    rng, token, index = env.rng, open_stop(env), choose_instance(env)
    strategy_ids = [stop.identity.strategy_id for stop in env.stop_audit.stops if stop.token == token]
    for strategy_id in list(filter(None, strategy_ids))[-1:]:
        _wait_until_started(env, index, strategy_id)
        rules = {"stop_loss_pct": rng.choice((8, 14, 90))} | rng.choice(({}, build_exit_rules(env)))
        if _send_with_and_without_approval(env, index, {"kind": "exit", "replace": strategy_id, **rules}):
            env.counts["exits changed"] += 1
            if rng.random() < 0.5:
                env.restart_instance(index)
            env.stop_audit.require_notified(strategy_id, "changed")
    cross_stop(env, token)


def liquidate(env):
    """Beside a stop that may be crossed meanwhile. Every instance may be killed while it sells."""
    token = open_stop(env)
    if liquidation_id := _send_with_and_without_approval(env, choose_instance(env), {"kind": "liquidate"}):
        env.counts["liquidations"] += 1
        if env.rng.random() < 0.5:
            lower_price(env, token)
        for index in INSTANCES if env.rng.random() < 0.5 else ():
            env.restart_instance(index)
        env.stop_audit.require_sold_or_reported()
        env.stop_audit.require_notified(liquidation_id, "activated")


def _wait_until_started(env, index, strategy_id):
    """An attached exit cannot change until the exit loop has seen its buy, which a stuck node may prevent."""
    for _ in range(10):
        rows = env.call_tool(index, "fly_list_strategies", {"id": strategy_id}).get("strategies", ())
        if all(row["state"] != "waiting" for row in rows):
            return
        time.sleep(0.2)


def _send_with_and_without_approval(env, index, arguments):
    """Returns the strategy's id, or None if it did not start. A threshold must refuse the first attempt."""
    if prepared_id := env.prepare_plan(index, "fly_prepare_strategy", arguments):
        for user_response in (None, APPROVAL):
            if (result := env.send_plan(index, prepared_id, user_response=user_response)).get("status") == "ok":
                return result["strategy_id"]
    return None


def _prevent_sales(env):
    return env.rng.choice((_remove_gas_funds, _run_fly_stop, _reject_broadcasts, _take_node_down))(env)


@contextmanager
def _remove_gas_funds(env):
    balance = env.chain.get_balance(env.wallet)
    env.chain.contracts.set_balance(env.wallet, 0)
    yield
    env.chain.contracts.set_balance(env.wallet, balance)


@contextmanager
def _run_fly_stop(env):
    env.run_command("stop").check_returncode()
    yield
    env.run_command("resume").check_returncode()


@contextmanager
def _reject_broadcasts(env):
    env.faults[BROADCAST] = actions.build_rejection(env)
    yield
    env.faults.clear()


@contextmanager
def _take_node_down(env):
    env.proxy.is_down = True
    yield
    env.proxy.is_down = False


WEIGHTS = {
    open_stop: 5,
    cross_stop: 8,
    cross_stop_behind_stuck_transaction: 4,
    cross_stop_after_rejection: 3,
    cross_stop_with_pruned_lookups: 3,
    cross_stop_with_writes_disabled: 3,
    cross_stop_after_small_sales: 2,
    cross_stop_with_clients_closed: 3,
    cross_unsellable_stop: 4,
    cross_unsellable_stop_during_webhook_outage: 3,
    block_exits: 3,
    cross_changed_stop: 5,
    liquidate: 3,
}
