"""What a plan says about its token, and what a refused send says about the price."""

import pytest

from fly.amounts import parse_amount
from fly.sandbox.deploy import ETHER


@pytest.mark.parametrize("launchpad", ["pons-v2", "pons-v3"])
def test_a_plan_names_its_token_and_a_moved_price_has_a_size_and_a_next_step(sandbox, servers, launchpad):
    key, other = sandbox.create_funded_key(), sandbox.create_funded_key()
    token = sandbox.launch_token(other, "Dollar\u200b", "USDG", launchpad=launchpad)
    server, order = servers.start_server(sandbox, key), {"token": token, "side": "buy", "amount": "0.01"}
    plan = server.call_tool_checked("prepare_trade", **order)
    assert (plan["creator_text"], plan["imitates"]) == ({"name": "Dollar", "symbol": "USDG"}, "USDG")
    assert any("imitates USDG" in warning for warning in plan["warnings"])

    sandbox.buy_token(other, token, ETHER // 10)
    refusal, current = server.send_plan(plan), server.call_tool_checked("quote_trade", **order)["amount_out"]
    assert (refusal["error"], refusal["funds_moved"]) == ("price_moved", "no")
    assert refusal["moved_bps"] == 10_000 - parse_amount(current, 18) * 10_000 // parse_amount(plan["amount_out"], 18)
    assert all(text in refusal["message"] for text in (current, plan["min_out"], "Prepare the trade again"))
    assert sandbox.get_nonce(sandbox.get_address(key)) == 0
