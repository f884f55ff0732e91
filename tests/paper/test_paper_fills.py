"""Paper fills, judged by the same trades that a real wallet makes in an identical launch."""

from decimal import Decimal

import pytest

from fly.sandbox.deploy import ETHER
from tests.exits.harness import get_error_code, to_base_units
from tests.support.pons_v3 import block_sales, burn_on_sale, set_hook_fault
from tests.support.proxy import build_rpc_error

RECIPIENT = "0x" + "12" * 20


def sum_field(results, name):
    return sum(Decimal(result[name]) for result in results)


@pytest.mark.parametrize(
    ("launchpad", "pair", "amount", "is_graduated", "tolerance"),
    [
        ("pons-v2", "ETH", "0.1", False, "1e-12"),
        ("pons-v2", "USDG", "100", True, "2e-3"),
        ("pons-v3", "ETH", "0.05", False, "1e-6"),
    ],
)
def test_repeated_buys_and_partial_sales_match_real_ones(harness, launchpad, pair, amount, is_graduated, tolerance):
    chain, paper = harness.chain, harness.start_server()
    real = harness.start_real_server(MAX_PER_TX="ETH=0.2,USDG=200", ALLOW_STRATEGIES=0)
    results = []
    for server in (paper, real):
        token = chain.launch_token(harness.creator_key, pair=pair, launchpad=launchpad, creator_tax_bps=200)
        if is_graduated:
            chain.graduate_token(token)
        orders = (("buy", amount), ("buy", amount), ("sell", "25%"), ("sell", "all"))
        results.append([server.prepare_and_send("trade", token=token, side=side, amount=size) for side, size in orders])

    paper_results, real_results = results
    for simulated, mined in zip(*results, strict=True):
        assert abs(Decimal(simulated["amount_out"]) / Decimal(mined["amount_out"]) - 1) < Decimal(tolerance)
        assert len(simulated.get("earlier_steps", ())) == len(mined.get("earlier_steps", ()))
        assert simulated["paper"] and simulated["id"].startswith("paper:") and simulated["tx_hash"].startswith("paper:")
        assert "paper" not in mined and "explorer" not in simulated
    assert 0.7 < sum_field(paper_results, "gas_paid") / sum_field(real_results, "gas_paid") < 1.4

    profit = sum_field(paper_results[2:], "amount_out") - 2 * Decimal(amount)
    expected = {"eth": 1 - sum_field(paper_results, "gas_paid"), "usdg": Decimal(1000)}
    expected[pair.lower()] += profit
    assert harness.get_paper_balances() == expected
    report = paper.call_tool_checked("wallet_report")
    assert (report["trade_count"], Decimal(report["totals"][pair]["realised"])) == (4, profit)


def test_fill_uses_the_state_after_the_delay_and_slippage_costs_gas(harness):
    harness.start_server(ALLOW_STRATEGIES=0)
    plan = harness.prepare_trade("buy", "0.05")
    harness.run_before_fill(lambda: harness.raise_price(0.005))
    filled = harness.send_plan_checked(plan)
    assert Decimal(plan["min_out"]) < Decimal(filled["amount_out"]) < Decimal(plan["amount_out"])

    before, plan = harness.get_paper_balances(), harness.prepare_trade("buy", "0.05")
    harness.run_before_fill(lambda: harness.raise_price(0.2))
    reverted = harness.send_plan(plan)
    assert (reverted["status"], reverted["funds_moved"]) == ("reverted", "gas_only")
    assert Decimal(reverted["gas_paid"]) > 0
    after = harness.get_paper_balances()
    assert after == before | {"eth": before["eth"] - Decimal(reverted["gas_paid"])}

    plan = harness.prepare_trade("buy", "0.05")
    harness.raise_price(0.2)
    refused = harness.send_plan(plan)
    assert (refused["error"], refused["funds_moved"], refused["paper"]) == ("price_moved", "no", True)
    assert harness.get_paper_balances() == after


def test_position_is_held_across_graduation_and_sold_for_another_asset(harness):
    server = harness.start_server(ALLOW_STRATEGIES=0)
    bought = harness.buy_token("0.05")
    position = harness.get_position()
    assert Decimal(position["exit_value"]) == pytest.approx(Decimal("0.05") * Decimal("0.99") ** 2)

    plan = harness.prepare_trade("sell", "all")
    harness.run_before_fill(lambda: harness.chain.graduate_token(harness.token))
    assert harness.send_plan(plan)["status"] == "reverted"

    exit_value = Decimal(harness.get_position()["exit_value"])
    assert exit_value > 2 * Decimal(position["exit_value"])
    quoted = server.call_tool_checked("quote_swap", from_asset="ETH", to_asset="USDG", amount=str(exit_value))
    sold = server.prepare_and_send("trade", token=harness.token, side="sell", amount="all", asset="USDG")
    assert (sold["amount_in"], sold["amount_out"]) == (bought["amount_out"], quoted["amount_out"])
    assert Decimal(server.call_tool_checked("wallet_report")["totals"]["ETH"]["sold"]) == exit_value


def test_position_larger_than_the_pool_has_a_bounded_value(harness):
    server = harness.start_server(ALLOW_STRATEGIES=0, MAX_PER_TX="ETH=0.5", MAX_IMPACT_BPS=5000)
    token = harness.chain.launch_token(harness.creator_key)
    harness.buy_token("0.5", token)
    harness.chain.graduate_token(token)  # into a pool with 4.2 ETH
    assert 5 < Decimal(harness.get_position(server)["exit_value"]) < 6
    assert get_error_code(harness.prepare_trade("buy", "0.01", token)) == "no_route"


@pytest.mark.parametrize(("pair", "amount"), [("ETH", "0.05"), ("USDG", "100")])
def test_sale_pays_an_undeclared_fee_and_fails_while_the_token_is_unsellable(harness, pair, amount):
    chain, server = harness.chain, harness.start_server(ALLOW_STRATEGIES=0)
    token = chain.launch_token(harness.creator_key, pair=pair, launchpad="pons-v3")
    harness.buy_token(amount, token)
    plan, balances = harness.prepare_trade("sell", "all", token), harness.get_paper_balances()
    block_sales(chain, token)
    for refused in (harness.send_plan(plan), harness.prepare_trade("sell", "all", token)):
        assert (refused["error"], refused["funds_moved"]) == ("reverted", "no")
    assert harness.get_paper_balances() == balances

    burn_on_sale(chain, token, 0)
    set_hook_fault(chain, token, extra_sale_fee_bps=5000)
    chain.buy_token(harness.trader_key, token, ETHER // 10**4 if pair == "ETH" else 10**6)
    sold = server.prepare_and_send("trade", token=token, side="sell", amount="all")
    assert Decimal(sold["amount_out"]) / Decimal(amount) == pytest.approx(Decimal("0.485"), abs=Decimal("0.002"))


def test_untrusted_buy_is_refused_where_the_node_cannot_simulate(harness):
    harness.proxy.faults["eth_simulateV1"] = lambda *_: build_rpc_error("method not found", -32601)
    harness.start_server(ALLOW_STRATEGIES=0)
    token = harness.chain.launch_token(harness.creator_key, launchpad="pons-v3")
    assert get_error_code(harness.prepare_trade("buy", "0.01", token)) == "simulation_required"
    assert harness.prepare_trade("buy", "0.01")["verdict"] == "sign"


def test_swaps_transfers_limits_and_refusals(harness):
    server = harness.start_server(ALLOW_STRATEGIES=0, ALLOW_OTHER_RECIPIENT=1, ALLOW_LAUNCH=1, ALLOW_DETAILS=1)
    quoted = server.call_tool_checked("quote_swap", from_asset="USDG", to_asset="ETH", amount="100")
    swap = server.prepare_and_send("swap", from_asset="USDG", to_asset="ETH", amount="100")
    transfer = server.prepare_and_send("transfer", asset="ETH", amount="0.1", recipient=RECIPIENT)
    assert swap["amount_out"] == quoted["amount_out"] and not harness.chain.get_balance(RECIPIENT)
    ether = Decimal("0.9") + Decimal(swap["amount_out"]) - sum_field([swap, transfer], "gas_paid")
    assert harness.get_paper_balances() == {"eth": ether, "usdg": 900}
    assert harness.get_remaining_budget("ETH") == 2 * ETHER - to_base_units("0.1")

    refusals = [
        (harness.prepare_trade("buy", "0.21"), "per_tx_cap"),
        (harness.prepare_trade("sell", "all"), "insufficient_balance"),
        (harness.prepare_trade("buy", "0.01", wallet=RECIPIENT), "not_on_paper"),
        (server.call_tool("prepare_launch", name="A", symbol="A"), "not_on_paper"),
        (server.call_tool("prepare_claim"), "not_on_paper"),
        (server.call_tool("prepare_trade", side="hold"), "invalid_argument"),
    ]
    for result, code in refusals:
        assert (get_error_code(result), result["paper"]) == (code, True) and "transactions" not in result
    tools = server.list_tools()
    assert "fly_save_details" not in tools and tools["fly_send_prepared"]["description"].startswith("Paper")


def test_lagging_or_failing_node_gives_no_fill(harness):
    harness.start_server(ALLOW_STRATEGIES=0)
    harness.buy_token("0.05")  # a holder's quote has other calls than the first one
    plan, stale_replies = harness.prepare_trade("buy", "0.05"), []

    def record_reply(call, forward):
        stale_replies.append(forward(call))
        return stale_replies[-1]

    harness.proxy.faults["eth_call"] = record_reply
    harness.send_plan_checked(plan)
    del harness.proxy.faults["eth_call"]
    balances = harness.get_paper_balances()
    for reply, code in ((stale_replies[-1], "stale_price"), (build_rpc_error("unavailable"), "rpc_error")):
        harness.advance_clocks(10)
        plan = harness.prepare_trade("buy", "0.05")
        harness.run_before_fill(lambda reply=reply: harness.proxy.faults.update(eth_call=lambda *_: reply))
        failed = harness.send_plan(plan)
        harness.proxy.faults.clear()
        assert (failed["error"], failed["funds_moved"]) == (code, "no")
        assert harness.get_paper_balances() == balances

    plan = harness.prepare_trade("buy", "0.05")
    harness.proxy.faults["eth_call"] = lambda *_: stale_replies[-1]  # older than the plan, at both of the send's quotes
    assert harness.send_plan(plan)["error"] == "stale_price"
