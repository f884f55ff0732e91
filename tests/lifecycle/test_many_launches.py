from fly.amounts import parse_amount
from fly.sandbox.deploy import ETHER

LAUNCH_COUNT, EARNING_COUNT = 52, 22  # more than one eth_call reads, and more than one page holds


def test_waiting_fees_cover_every_launch_and_a_claim_sweeps_the_largest(anvil, servers):
    key = anvil.create_funded_key()
    creator = anvil.get_address(key)
    tokens = [anvil.launchpad.launch_token(creator, "Serial", "SER") for _ in range(LAUNCH_COUNT)]
    amounts = [ETHER, *(index * 10**12 for index in range(EARNING_COUNT - 1, 0, -1))]  # the oldest earns most
    for token, amount in zip(tokens, amounts, strict=False):
        anvil.launchpad.buy_on_curve(creator, token, amount)
    shares = [amount * 7 // 1000 for amount in amounts]  # 70% of the 1% fee
    server = servers.start_server(anvil, key)

    first = server.call_tool_checked("claimable_fees")
    second = server.call_tool_checked("claimable_fees", cursor=first["next_cursor"])
    rows = [(row["token"].lower(), parse_amount(row["amount"], 18)) for row in first["waiting"] + second["waiting"]]
    assert rows == list(zip(tokens, shares, strict=False))
    assert "next_cursor" not in second
    assert (parse_amount(first["waiting_total"]["ETH"], 18), first["waiting_count"]) == (sum(shares), EARNING_COUNT)

    plan, balance = server.call_tool_checked("prepare_claim"), anvil.get_balance(creator)
    assert any("waits on 17 more" in warning for warning in plan["warnings"])
    sent = server.send_plan(plan)
    assert anvil.get_balance(creator) - balance + parse_amount(sent["gas_paid"], 18) == sum(shares[:5])
