from fractions import Fraction

import pytest

from fly.sandbox.deploy import DOLLAR, ETHER
from tests.pons_v3.harness import StrategyDriver, capture_error, get_strategy, send_plan


def activate_strategy(fly, kind, **terms):
    return send_plan(fly, fly.call("fly_prepare_strategy", {"kind": kind, **terms}))["strategy_id"]


def quote_price(fly, token):
    """In USDG for a whole token, from a buy too small to move it, without the hook's 1% fee."""
    return Fraction("0.99") / Fraction(fly.quote_trade(token, "buy", "1")["amount_out"])


def test_limit_orders_wait_for_their_prices_and_fill_at_them(harness, fly):
    token, driver = harness.launch_token("USDG"), StrategyDriver(fly)
    price = f"{float(quote_price(fly, token)) * 0.6:.12f}"
    buy_id = activate_strategy(fly, "limit", token=token, side="buy", amount="50", price=price)
    with harness.assert_no_transactions():
        driver.run_ticks()
    balance_before = harness.get_balance("USDG")
    harness.lower_price(token)
    driver.run_until_done(buy_id)
    bought = harness.get_balance(token)
    assert balance_before - harness.get_balance("USDG") == 50 * DOLLAR and bought >= 50 / Fraction(price) * ETHER

    sell_id = activate_strategy(fly, "limit", token=token, side="sell", amount="all", price=price)
    with harness.assert_no_transactions():
        driver.run_ticks()
    balance_before = harness.get_balance("USDG")
    harness.raise_price(token, "USDG")
    driver.run_until_done(sell_id)
    assert harness.get_balance(token) == 0
    assert harness.get_balance("USDG") - balance_before >= bought * Fraction(price) * DOLLAR / ETHER


def test_a_dca_fill_gets_an_attached_exit_that_takes_profit_after_a_restart(harness, fly):
    token, balance_before = harness.launch_token(), harness.get_balance("ETH")
    dca_id = activate_strategy(fly, "dca", token=token, amount="0.02", interval="1h", runs=1, take_profit=["50:100"])
    StrategyDriver(fly).run_until_done(dca_id)
    assert balance_before - harness.get_balance("ETH") == ETHER // 50
    restarted = harness.create_api()
    (exit_id,) = (row["id"] for row in restarted.list_strategies()["strategies"] if row.get("parent") == dca_id)
    harness.raise_price(token)
    StrategyDriver(restarted).run_until_done(exit_id)
    assert harness.get_balance(token) == 0 and harness.get_balance("ETH") - balance_before >= ETHER // 100


def test_a_rebalance_buys_a_launch_up_to_its_weight(harness, sandbox):
    harness.key = sandbox.create_funded_key(usdg=100 * DOLLAR)
    harness.wallet = sandbox.get_address(harness.key)
    fly, token = harness.create_api(), harness.launch_token("USDG")
    rebalance_id = activate_strategy(fly, "rebalance", targets=["USDG=60", f"{token}=40"], runs=1)
    StrategyDriver(fly).run_until_done(rebalance_id)
    value = harness.get_balance(token) * quote_price(fly, token) / ETHER
    assert (harness.get_balance("USDG"), float(value)) == (60 * DOLLAR, pytest.approx(40, rel=0.02))
    assert get_strategy(fly, rebalance_id)["runs"] == 1


def test_graduation_is_refused_with_the_reason(harness, fly, sandbox):
    token = sandbox.tokens["JET"]
    terms = {"kind": "dca", "token": token, "amount": "0.01", "interval": "1h", "runs": 1, "at_graduation": True}
    errors = [
        capture_error(fly.prepare_trade, token, "buy", "0.01", at_graduation=True),
        capture_error(fly.call, "fly_prepare_strategy", terms),
        capture_error(fly.prepare_graduation, token),
    ]
    assert [error.code for error in errors] == ["invalid_argument", "invalid_argument", "not_graduating"]
    assert all("pons-v3 launch starts in its pool and never graduates" in error.message for error in errors)
