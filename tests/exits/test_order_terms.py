"""Amounts as a share of a balance, limit prices that are resolved from the market, and what order plans report."""

import re
from decimal import Decimal

import pytest

from fly.sandbox.deploy import DOLLAR, ETHER
from tests.exits.harness import get_error_code, get_plan_text, to_base_units
from tests.support.servers import get_error_message

RECIPIENT = "0x" + "a7" * 20
GAS_RESERVE = 10**15


def get_limit_price(plan):
    price = re.search(":price=([0-9.]+):", plan["prepared_id"])[1]
    assert f" {price} ETH a token" in plan["summary"]
    return float(price)


def test_a_share_is_fixed_at_prepare_and_a_retry_does_not_take_it_twice(harness):
    chain, caps = harness.chain, {"MAX_PER_TX": "ETH=1000,USDG=1000000", "ALLOW_OTHER_RECIPIENT": RECIPIENT}
    harness.key = chain.create_funded_key(eth=ETHER, usdg=100 * DOLLAR)
    server, wallet = harness.start_server(**caps), chain.get_address(harness.key)
    transfer = {"asset": "USDG", "amount": "25%", "recipient": RECIPIENT}
    swap = {"from_asset": "USDG", "to_asset": "ETH", "amount": "50%"}
    for kind, arguments, amount, remaining in (("transfer", transfer, "25", 75), ("swap", swap, "38", 38)):
        plan = server.call_tool_checked(f"prepare_{kind}", **arguments)
        assert plan["prepared_id"].startswith(f"{kind}:{amount}:USDG:")
        chain.contracts.credit_asset(chain.resolve_asset("USDG"), wallet, DOLLAR if kind == "transfer" else 0)
        harness.advance_clocks(5)
        first = server.call_tool_checked("send_prepared", prepared_id=plan["prepared_id"], op_id=kind)
        retry_id = server.call_tool_checked(f"prepare_{kind}", **arguments)["prepared_id"]
        retry = server.call_tool_checked("send_prepared", prepared_id=retry_id, op_id=kind)
        assert (retry["tx_hash"], retry["replayed"], first["amount_in"]) == (first["tx_hash"], True, amount)
        assert chain.get_balance(wallet, "USDG") == (remaining + (kind == "transfer")) * DOLLAR
    assert server.call_tool_checked("quote_swap", **swap | {"amount": "all"})["amount_in"] == "38"
    assert get_error_code(server.call_tool("prepare_swap", **swap | {"from_asset": "FLY"})) == "insufficient_balance"
    keyless = harness.servers.start_server(chain)
    assert "wallet is required" in get_error_message(keyless.call_tool("quote_swap", **swap))
    half = keyless.call_tool_checked("quote_swap", from_asset="ETH", to_asset="USDG", amount="50%", wallet=wallet)
    assert to_base_units(half["amount_in"]) == chain.get_balance(wallet) // 2


def test_all_of_eth_leaves_the_reserve_and_the_gas_that_an_exit_needs(harness):
    chain = harness.chain
    chain.contracts.set_balance(harness.holder, ETHER // 10)
    server = harness.start_server(MAX_PER_TX="ETH=1", ALLOW_OTHER_RECIPIENT=RECIPIENT, GAS_RESERVE="0.000000001")
    harness.buy_with_stop_loss()
    harness.send_plan_checked(
        server.call_tool_checked("prepare_transfer", asset="ETH", amount="all", recipient=RECIPIENT)
    )
    assert chain.get_balance(harness.holder) < GAS_RESERVE
    harness.lower_price()
    harness.wait_for_sale()

    server = harness.start_server(MAX_PER_TX="ETH=1")
    swap = {"from_asset": "ETH", "to_asset": "USDG", "amount": "all"}
    plan = server.call_tool_checked("prepare_swap", **swap)
    assert server.call_tool_checked("quote_swap", **swap)["amount_in"] == plan["amount_in"]
    harness.send_plan_checked(plan)
    assert GAS_RESERVE <= chain.get_balance(harness.holder) < 2 * GAS_RESERVE


def test_a_limit_takes_a_market_cap_or_a_percentage_and_shows_the_price(harness):
    server = harness.start_server()
    launch = server.call_tool_checked("get_launch", token=harness.token)

    def prepare_limit(**terms):
        return harness.prepare_strategy("limit", side="buy", amount="0.01", **terms)

    halves = {key: f"{Decimal(launch[key]) / 2:f}" for key in ("market_cap", "market_cap_usdg")}
    for key, value in (*halves.items(), ("price", "-50%")):
        plan = prepare_limit(**{key: value})
        assert get_limit_price(plan) == pytest.approx(float(launch["price"]) / 2, rel=1e-4)
    assert "only while a server or `fly run` is running" in get_plan_text(plan)
    assert "cannot wait for a rise" in get_plan_text(prepare_limit(price="+20%"))
    for terms, cause in (({"price": "20%"}, "sign"), ({"price": "-100%"}, "100%"), (halves, "exactly one")):
        assert cause in get_error_message(prepare_limit(**terms))

    strategy_id = harness.send_plan_checked(plan)["strategy_id"]
    harness.wait_for_polls()
    assert harness.get_balance() == 0
    harness.lower_price()
    harness.wait_for_state(strategy_id, "done", step_seconds=1)
    assert harness.get_balance() >= ETHER / 100 / get_limit_price(plan)


def test_a_dca_that_a_snipe_tax_keeps_blocking_is_notified_once(harness):
    harness.start_server()
    token = harness.chain.launch_token(harness.creator_key, skip_snipe_tax=False)
    # The tax ends by the chain's clock, which stands still here.
    harness.chain.rpc("evm_setNextBlockTimestamp", harness.chain.get_timestamp())
    plan = harness.prepare_strategy("dca", token, amount="0.01", interval="1h", runs=1)
    strategy_id = harness.server.call_tool_checked("send_prepared", prepared_id=plan["prepared_id"])["strategy_id"]
    for _ in range(3):
        harness.wait_for_polls()
        harness.servers.advance_clocks(monotonic=31)
    harness.wait_for_notification(event="failed", code="snipe_tax", strategy=strategy_id)
    assert len(harness.list_events(strategy_id, "failed")) == 1
    assert harness.wait_for_state(strategy_id, "done", step_seconds=10)["runs"] == 1
