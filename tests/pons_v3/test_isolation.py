"""A failing V3 contract affects only what depends on it."""

import pytest

from fly.sandbox.deploy import ETHER
from tests.pons_v3.harness import CONSUME_ALL_GAS, StrategyDriver, capture_error, get_strategy, send_plan
from tests.support import pons_v3

REVERT = "0x5f5ffd"


def buy_with_stop_loss(fly, token):
    return send_plan(fly, fly.prepare_trade(token, "buy", "0.02", stop_loss_pct=20))["strategy_id"]


@pytest.mark.parametrize(("chain", "code"), [("sandbox", REVERT), ("anvil", CONSUME_ALL_GAS)], indirect=["chain"])
def test_a_failing_v3_factory_stops_nothing_on_v2(chain, build_harness, code):
    harness = build_harness(chain)
    fly, v3_token, v2_token = harness.create_api(), harness.launch_token(), chain.launch_token(harness.key)
    harness.raise_price(v2_token)
    v3_exit_id, v2_exit_id = (buy_with_stop_loss(fly, token) for token in (v3_token, v2_token))
    driver = StrategyDriver(fly)
    driver.run_ticks()
    with harness.replace_code("pons_v3_factory", code):
        harness.lower_price(v2_token)
        driver.run_ticks()  # the first snapshot still has the V3 launch, from the cache
        assert (get_strategy(fly, v2_exit_id)["state"], harness.get_balance(v2_token)) == ("done", 0)
        driver.run_ticks()
        assert "no price" in get_strategy(fly, v3_exit_id)["trouble"]

        restarted = harness.create_api(ALLOW_OTHER_RECIPIENT="on")
        assert capture_error(restarted.quote_trade, v3_token, "buy", "0.01").code == "unknown_launch"
        quote = restarted.quote_trade(v2_token, "buy", "0.01")
        unsigned = harness.create_api(PRIVATE_KEY=None, WALLET=harness.wallet).prepare_trade(v2_token, "buy", "0.01")
        assert restarted.sign_and_send(unsigned)["amount_out"] == quote["amount_out"]
        send_plan(restarted, restarted.prepare_trade(v2_token, "sell", "all"))
        claim_plan = restarted.prepare_claim()
        assert send_plan(restarted, claim_plan)["amount_out"] == claim_plan["amount_out"]
        assert any("escrow of pons-v3 could not be read" in warning for warning in claim_plan["warnings"])
        recipient = chain.get_address(chain.create_funded_key(eth=0, usdg=0))
        send_plan(restarted, restarted.prepare_transfer("ETH", "0.01", recipient))
        assert chain.get_balance(recipient) == ETHER // 100
    harness.lower_price(v3_token)
    driver.run_until_done(v3_exit_id)
    assert harness.get_balance(v3_token) == 0


def test_bad_v3_tokens_do_not_stop_the_exits_of_other_tokens(harness, fly, sandbox):
    gas_consumer, unsellable, *others = [harness.launch_token(launchpad=f"pons-v{n}") for n in (3, 3, 3, 2)]
    exit_ids = {token: buy_with_stop_loss(fly, token) for token in (gas_consumer, unsellable, *others)}
    for token in (unsellable, *others):
        harness.lower_price(token)
    pons_v3.block_sales(sandbox, unsellable)
    with harness.replace_code(gas_consumer, CONSUME_ALL_GAS):
        StrategyDriver(fly).run_ticks(2)
        for token in others:
            assert (get_strategy(fly, exit_ids[token])["state"], harness.get_balance(token)) == ("done", 0)
        for token in (gas_consumer, unsellable):
            strategy = get_strategy(fly, exit_ids[token])
            assert strategy["state"] == "active" and "CANNOT SELL" in strategy["trouble"]
