"""No funds move for a false pool, a false record, a false outcome or a token that cannot be sold."""

import json
import os
import time
from contextlib import closing

import pytest

from fly.evm.abi import to_hex
from fly.evm.hashing import ZERO_ADDRESS
from fly.launchpads.pons.abi import CLAIMED
from fly.launchpads.pons_v3.abi import LAUNCHED
from fly.sandbox.deploy import ETHER
from tests.nodes.load_balancer import Backend, LoadBalancer, has_method
from tests.pons_v3.harness import (
    V3,
    StrategyDriver,
    capture_error,
    get_strategy,
    send_plan,
    to_base_units,
    wait_until,
)
from tests.support import pons_v3
from tests.support.proxy import build_rpc_error

# Every call logs Claimed(caller, 1 ETH) and returns 1 ETH as a number. It pays nothing.
FALSE_ESCROW_CODE = f"0x67{ETHER:016x}5f52337f{CLAIMED.topic[2:]}60205fa260205ff3"


def build_event_only_factory(token):
    """Runtime code that accepts any payment and logs TokenLaunchedInstant(token, caller, ETH)."""
    return f"0x5f3373{token[2:]}7f{LAUNCHED.topic[2:]}60605fa400"


def capture_buy_error(fly, token):
    return capture_error(fly.prepare_trade, token, "buy", "0.01")


def assert_external_refusal(harness, transaction, code):
    """Through `fly check` and `Fly.sign_and_send`."""
    (harness.directory / "batch.json").write_text(json.dumps(transaction))
    checked = harness.run_cli("check", "batch.json", "--json", env=harness.build_environment())
    assert (checked.exit_code, json.loads(checked.stdout)["code"]) == (3, code)
    assert capture_error(harness.create_api().sign_and_send, transaction).code == code


def test_a_launch_on_a_lookalike_hook_gets_no_trade_and_no_strategy(harness, fly, sandbox):
    with pons_v3.use_lookalike_hook(sandbox):
        token = harness.launch_token()
        assert capture_error(fly.prepare_launch, "Instant", "NOW", launchpad=V3).code == "contract_changed"
    assert capture_error(fly.quote_trade, token, "buy", "0.01").code == "unpinned_hook"
    assert capture_buy_error(fly, token).code == "unpinned_hook"
    for terms in (
        {"kind": "dca", "token": token, "amount": "0.01", "interval": "1h", "runs": 2},
        {"kind": "limit", "token": token, "side": "buy", "amount": "0.01", "price": "1"},
        {"kind": "rebalance", "targets": ["ETH=50", f"{token}=50"]},
    ):
        assert capture_error(fly.call, "fly_prepare_strategy", terms).code == "unpinned_hook"
    assert_external_refusal(harness, harness.build_router_buy(sandbox.get_launch(token)), "undecodable")
    harness.assert_nothing_signed()


def test_another_programs_calldata_is_sent_only_to_the_launchs_own_pool(harness, fly, sandbox):
    token = harness.launch_token()
    second_pool = pons_v3.open_hookless_pool(sandbox, token)
    assert_external_refusal(harness, harness.build_router_buy(second_pool), "undecodable")
    harness.assert_nothing_signed()
    quoted = to_base_units(fly.quote_trade(token, "buy", "0.01")["amount_out"])
    transaction = harness.build_router_buy(sandbox.get_launch(token), min_out=quoted * 99 // 100)
    with pons_v3.use_lying_factory(sandbox) as factory:
        factory.set_record(harness.wallet, copy_from=token)  # must not make the recipient invalid
        assert fly.sign_and_send(transaction)["status"] == "ok"
    assert harness.get_balance(token) == quoted


def test_no_false_record_gets_a_buy(harness, sandbox):
    token, v2_token = harness.launch_token(), sandbox.tokens["GLOW"]
    usdg, listed_token, other_token = (sandbox.addresses[name] for name in ("USDG", "FLY", "weth"))
    for target, fields, hook, code in (
        (token, {"pair": usdg}, None, "unverified_launch"),
        (token, {"pool_fee": 3000}, None, "unverified_launch"),
        (token, {"tick_spacing": 60}, None, "unverified_launch"),
        (token, {}, ZERO_ADDRESS, "unpinned_hook"),
        (token, {}, sandbox.addresses["hook"], "unpinned_hook"),
        (token, {"token": v2_token}, None, "unknown_launch"),
        (token, {"exists": False}, None, "unknown_launch"),
        (other_token, {"copy_from": token}, None, "unverified_launch"),
        (to_hex(os.urandom(20)), {"copy_from": token}, None, "unverified_launch"),
        (usdg, {"copy_from": token}, None, "unknown_launch"),
        (listed_token, {"copy_from": token}, None, "unknown_launch"),
    ):
        with pons_v3.use_lying_factory(sandbox) as factory:
            factory.set_record(target, **fields)
            factory.set_hook(target, hook or sandbox.addresses["pons_v3_hook"])
            assert capture_buy_error(harness.create_api(), target).code == code, (fields, hook)
    with pons_v3.use_lying_factory(sandbox) as factory:
        factory.set_record(v2_token, copy_from=token)
        factory.set_record(token, creator_tax_bps=500)
        fly = harness.create_api()
        assert fly.quote_trade(v2_token, "buy", "0.01")["launchpad"] == "pons-v2"
        assert fly.quote_trade(token, "buy", "0.01")["fees"]["creator_tax_bps"] == 0  # from the hook
    harness.assert_nothing_signed()


def test_a_second_pool_on_the_pinned_hook_neither_trades_nor_triggers_across_a_restart(harness, fly, sandbox):
    held, ordered = harness.launch_token(), harness.launch_token()
    exit_id = send_plan(fly, fly.prepare_trade(held, "buy", "0.02", stop_loss_pct=20))["strategy_id"]
    terms = {"kind": "dca", "token": ordered, "amount": "0.00000000001", "interval": "1h", "runs": 1}
    order_id = send_plan(fly, fly.call("fly_prepare_strategy", terms))["strategy_id"]  # as USDG, this would be 10
    restarted, token_balance = harness.create_api(), harness.get_balance(held)
    driver = StrategyDriver(restarted)
    with pons_v3.use_lying_factory(sandbox) as factory, harness.assert_no_transactions():
        for token in (held, ordered):
            factory.open_second_pool(token, "USDG")
            factory.set_record(token, pair=sandbox.addresses["USDG"])
        for instance in (fly, restarted):
            assert capture_buy_error(instance, held).code == "unverified_launch"
            assert capture_error(instance.prepare_trade, held, "sell", "all").code == "unverified_launch"
        terms = {"kind": "exit", "token": held, "stop_loss_pct": 50}
        assert capture_error(restarted.call, "fly_prepare_strategy", terms).code == "unverified_launch"
        driver.run_ticks(2)
        for strategy_id in (exit_id, order_id):
            assert "contradicts the chain" in get_strategy(restarted, strategy_id)["trouble"]
    restarted.stop_strategy(order_id, "cancel")
    driver.run_ticks(2)
    strategy = get_strategy(restarted, exit_id)
    assert (strategy["state"], "trouble" in strategy, harness.get_balance(held)) == ("active", False, token_balance)


def test_a_token_with_two_pools_on_the_pinned_hook_is_not_traded_before_a_first_buy(harness, fly, sandbox):
    token = harness.launch_token()
    sandbox.buy_token(holder_key := sandbox.create_funded_key(), token, ETHER // 10)
    keyless = harness.create_api(PRIVATE_KEY=None, WALLET=sandbox.get_address(holder_key))
    with pons_v3.use_lying_factory(sandbox) as factory:
        factory.open_second_pool(token, "USDG")
        factory.set_record(token, pair=sandbox.addresses["USDG"])
        terms = {"kind": "dca", "token": token, "amount": "1", "interval": "1h", "runs": 1}
        for error in (
            capture_buy_error(fly, token),
            capture_error(fly.call, "fly_prepare_strategy", terms),
            capture_error(keyless.prepare_trade, token, "sell", "all"),
        ):
            assert (error.code, "both USDG and ETH" in error.message) == ("unverified_launch", True)
    harness.assert_nothing_signed()


@pytest.mark.parametrize("launch_fault", pons_v3.LAUNCH_FAULTS)
def test_a_launch_with_another_outcome_is_refused_at_prepare_and_at_send(harness, fly, sandbox, launch_fault):
    pair, first_buy = ("USDG", "50") if launch_fault == "keeps_first_buy" else ("ETH", "0.01")
    terms = {"name": "Instant", "symbol": "NOW", "pair": pair, "first_buy": first_buy, "launchpad": V3}
    plan = fly.prepare_launch(**terms)
    with pons_v3.use_lying_factory(sandbox, launch_fault):
        assert capture_error(fly.prepare_launch, **terms).code in ("unexpected_outcome", "zero_minimum")
        assert capture_error(fly.send_prepared, plan["prepared_id"]).code == "unexpected_outcome"
    harness.assert_nothing_signed()


def test_a_launch_that_reports_an_existing_token_is_refused(harness, fly, sandbox):
    token = sandbox.launch_token(harness.key, launchpad=V3)
    plan = fly.prepare_launch("Instant", "NOW", launchpad=V3)
    with harness.replace_code("pons_v3_factory", build_event_only_factory(token)), harness.assert_no_transactions():
        assert "already exists" in capture_error(fly.send_prepared, plan["prepared_id"]).message


def test_an_escrow_that_logs_a_payment_and_pays_nothing_gets_no_claim(harness, fly, sandbox):
    harness.raise_price(token := sandbox.launch_token(harness.key, launchpad=V3))
    harness.lower_price(token)
    plan, false_escrow = fly.prepare_claim(), to_hex(os.urandom(20))
    with harness.assert_no_transactions():
        with harness.replace_code("pons_v3_fee_escrow", FALSE_ESCROW_CODE):
            assert capture_error(fly.send_prepared, plan["prepared_id"]).code == "unexpected_outcome"
        with pons_v3.use_lying_factory(sandbox) as factory, harness.replace_code(false_escrow, FALSE_ESCROW_CODE):
            factory.set_fee_escrow(false_escrow)
            for asset in ("ETH", "USDG"):
                assert capture_error(fly.prepare_claim, asset).code == "unexpected_outcome"
            assert fly.check({"to": false_escrow, "data": "0x4e71d92d"})["code"] == "unexpected_outcome"


def test_a_buy_is_refused_in_the_snipe_window_even_on_a_lagging_node_and_succeeds_after_it(harness, sandbox):
    token = harness.launch_token(skip_snipe_tax=False)
    launch_block = Backend(head=int(sandbox.rpc("eth_blockNumber"), 16))
    window_end = sandbox.get_timestamp() + 3
    with closing(LoadBalancer(harness.proxy.url)) as balancer:
        fly = harness.create_api(RPC_URL=balancer.url)
        balancer.set_backend(launch_block)
        error = capture_buy_error(fly, token)
        assert (error.code, error.details["retry_after_s"]) == ("snipe_tax", 3)
        assert fly.check(harness.build_router_buy(sandbox.get_launch(token)))["code"] == "snipe_tax"
        harness.assert_nothing_signed()

        wait_until(lambda: time.time() >= window_end)
        sandbox.rpc("evm_mine")
        balancer.set_backend(Backend())
        plan = fly.prepare_trade(token, "buy", "0.01")
        balancer.set_backend(launch_block)
        assert capture_buy_error(fly, token).code == "snipe_tax"
        balancer.select_backend = lambda calls: Backend() if has_method(calls, "eth_call") else launch_block
        assert capture_error(fly.prepare_trade, token, "buy", "0.02", "USDG").code == "price_moved"
        balancer.set_backend(Backend())
        send_plan(fly, plan)
    assert (plan["fees"]["snipe_tax_bps"], harness.get_balance(token)) == (0, to_base_units(plan["amount_out"]))


def test_a_token_whose_sale_reverts_or_loses_its_value_is_not_bought(chain, build_harness):
    harness = build_harness(chain)
    fly, token = harness.create_api(), harness.launch_token()
    for loss_bps in (10_000, 9000, 1000):
        pons_v3.burn_on_sale(chain, token, loss_bps)
        assert capture_buy_error(fly, token).code == "unsellable"
    quoted = to_base_units(fly.quote_trade(token, "buy", "0.01")["amount_out"])
    assert fly.check(harness.build_router_buy(chain.get_launch(token), min_out=quoted))["code"] == "unsellable"
    harness.assert_nothing_signed()


def test_a_token_whose_logs_overstate_a_buy_is_not_bought(harness, fly, sandbox):
    pons_v3.overstate_transfers(sandbox, token := harness.launch_token())
    assert capture_buy_error(fly, token).code == "unexpected_outcome"
    harness.assert_nothing_signed()


@pytest.mark.parametrize("reported_bps", [0, 20_000])
def test_a_hook_that_misreports_its_charge_stops_trades_but_not_an_exit(harness, fly, sandbox, reported_bps):
    token = harness.launch_token(creator_tax_bps=500)
    exit_id = send_plan(fly, fly.prepare_trade(token, "buy", "0.02", stop_loss_pct=30))["strategy_id"]
    with harness.assert_no_transactions():
        pons_v3.set_hook_fault(sandbox, token, extra_sale_fee_bps=1000)
        assert capture_buy_error(fly, token).code == "unsellable"
        pons_v3.set_hook_fault(sandbox, token, reported_bps)
        assert capture_buy_error(fly, token).code == "unexpected_outcome"
        assert capture_error(fly.prepare_trade, token, "sell", "all").code == "unexpected_outcome"
    harness.lower_price(token)
    StrategyDriver(fly).run_until_done(exit_id)
    assert harness.get_balance(token) == 0


def test_a_node_without_simulation_allows_only_sales_and_exits(harness, fly, sandbox):
    harness.raise_price(token := sandbox.launch_token(harness.key, launchpad=V3))
    exit_id = send_plan(fly, fly.prepare_trade(token, "buy", "0.02", stop_loss_pct=20))["strategy_id"]
    launch_plan, claim_plan = fly.prepare_launch("Instant", "NOW", launchpad=V3), fly.prepare_claim()
    harness.proxy.faults["eth_simulateV1"] = lambda call, forward: build_rpc_error("method not found", -32601)
    with harness.assert_no_transactions():
        errors = [
            *(capture_error(fly.send_prepared, plan["prepared_id"]) for plan in (launch_plan, claim_plan)),
            capture_buy_error(fly, token),
            capture_error(fly.prepare_launch, "Instant", "NOW", launchpad=V3),
            capture_error(fly.prepare_claim),
        ]
    assert {error.code for error in errors} == {"simulation_required"}
    balance_before, plan = harness.get_balance("ETH"), fly.prepare_trade(token, "sell", "50%")
    assert (plan["simulated"], send_plan(fly, plan)["amount_out"]) == (False, plan["amount_out"])
    assert harness.get_balance("ETH") - balance_before == to_base_units(plan["amount_out"])
    harness.lower_price(token)
    StrategyDriver(fly).run_until_done(exit_id)
    assert harness.get_balance(token) == 0
