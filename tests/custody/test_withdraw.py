"""`fly withdraw` at a pseudo-terminal, checked against the chain's balances."""

import re

import pytest

from fly.sandbox.deploy import ETHER
from tests.custody.conftest import OperatorHarness
from tests.exits.harness import BROADCAST, format_units, get_error_code, to_base_units
from tests.invariants.harness import create_fault_sequence
from tests.support.anvil import AnvilUnavailableError, start_anvil_chain
from tests.support.proxy import build_rpc_error


def test_it_empties_the_wallet_under_fly_stop_with_writes_off_and_uses_no_budget(harness):
    chain, server = harness.chain, harness.start_server()
    v3_token = chain.launch_token(harness.creator_key, launchpad="pons-v3")
    harness.buy_token("0.01")
    chain.buy_token(harness.key, v3_token, ETHER // 100)  # outside Fly
    balances = {asset: chain.get_balance(harness.signer, asset) for asset in (harness.token, v3_token, "USDG")}
    budget = server.call_tool_checked("info")
    harness.run_command("stop")
    settings = {"ENABLE_WRITES": None, "MAX_PER_TX": None, "MAX_GAS_PER_DAY": "0.000000001"}

    declined = harness.withdraw_funds("ETH", "all", answer="y", **settings)
    assert (declined["error"], declined["exit_code"]) == ("declined", 3)
    stranded = declined["shown"].partition("LEFT WITHOUT GAS")[2].lower()
    assert all(name in stranded for name in (harness.token, v3_token, "usdg")), stranded
    assert "The recipient has sent no transaction" in declined["shown"]

    for asset, balance in balances.items():
        assert harness.withdraw_funds(asset, "all", **settings)["remaining"] == "0"
        assert [chain.get_balance(each, asset) for each in (harness.signer, harness.recipient)] == [0, balance]
    eth_balance, result = chain.get_balance(harness.signer), harness.withdraw_funds("ETH", "all", **settings)
    assert (result["exit_code"], result["remaining"], "No gas is left" in result["shown"]) == (0, "0", False)
    assert chain.get_balance(harness.signer) == 0
    assert chain.get_balance(harness.recipient) == eth_balance - to_base_units(result["gas_paid"])
    assert harness.withdraw_funds("ETH", "all")["error"] == "insufficient_balance"

    info = server.call_tool_checked("info")
    assert (info["left_today"], info["open_positions_cost"]) == (budget["left_today"], {})
    assert info["budget_frees_at"].keys() == budget["budget_frees_at"].keys()
    assert [row["kind"] for row in harness.list_operations()] == ["withdraw"] * 4 + ["buy"]
    assert harness.run_command("history", "--csv").count(",withdraw,ok,") == 4
    withdrawn = server.call_tool_checked("wallet_report")["withdrawn"]
    assert (withdrawn["ETH"], withdrawn["USDG"], len(withdrawn)) == (result["amount_in"], "100000", 4)


def test_all_eth_leaves_zero_wei_on_a_node_whose_base_fee_changes(servers, proxy_factory, webhook, tmp_path):
    try:
        with start_anvil_chain() as chain:
            harness = OperatorHarness(chain, servers, proxy_factory(chain), webhook, tmp_path)
            assert harness.withdraw_funds("ETH", "all", on_prompt=lambda: chain.rpc("evm_mine"))["status"] == "ok"
            assert chain.get_balance(harness.signer) == 0
    except AnvilUnavailableError as reason:
        pytest.skip(str(reason))


def test_a_rejected_sweep_is_repeated_with_a_margin_and_reports_the_refund(harness):
    harness.proxy.faults[BROADCAST] = create_fault_sequence(lambda *_: build_rpc_error("intrinsic gas too low"))
    result = harness.withdraw_funds("ETH", "all")
    exact, padded = harness.list_broadcasts()
    assert (result["status"], exact.gas, exact.nonce) == ("ok", 21_000, padded.nonce)
    remaining = harness.chain.get_balance(harness.signer)
    assert to_base_units(result["remaining"]) == remaining == (padded.gas - 21_000) * padded.max_fee > 0


def test_it_names_the_exits_that_it_affects_and_they_shrink_and_end(harness):
    harness.start_server()
    exit_id, held = harness.buy_with_stop_loss(), harness.get_balance()
    shown = harness.withdraw_funds("ETH", "all", answer="no")["shown"]
    assert exit_id in shown.partition("CANNOT SELL")[2]
    assert "CANNOT SELL" not in harness.withdraw_funds("ETH", "1", answer="no")["shown"]

    shown = harness.withdraw_funds(harness.token, "25%")["shown"]
    assert exit_id in shown.partition("shrink")[2]
    assert re.match(rf'Withdraw \S+ "\w+" to {harness.recipient}', shown)
    assert harness.get_balance() == held - held // 4
    harness.wait_for_advance_approval()
    assert exit_id in harness.withdraw_funds(harness.token, "all")["shown"].partition("These exits end")[2]
    harness.wait_for_state(exit_id, "done", step_seconds=1)
    harness.wait_until(lambda: harness.get_curve_allowance() == 0)


def test_bad_input_a_blocked_recipient_and_a_dry_run_sign_nothing(harness):
    recipient, pool_manager = harness.recipient, harness.chain.addresses["pool_manager"]
    for arguments, settings, exit_code, message in (
        (("ETH", "1", recipient), {"BLOCK": recipient}, 3, "FLY_BLOCK lists"),
        (("ETH", "1", pool_manager), {}, 3, "is no wallet"),
        (("ETH", "1", harness.token), {}, 2, "is a launch's token"),
        (("ETH", "1", harness.signer), {}, 2, "is this wallet itself"),
        (("ETH", "1,5", recipient), {}, 2, "plain decimal"),
        (("1", "ETH", recipient), {}, 2, "listed asset (ETH, USDG, FLY), or a launch's address or id"),
        (("ETH", "100", recipient), {}, 3, "may cost"),
        (("USDG", "100001", recipient), {}, 1, "less than the 100001 needed"),
        ((harness.chain.owner, "1", recipient), {}, 1, "is not a launch"),
        (("ETH", "1", recipient), {"REQUIRE_ENVELOPE": 1}, 1, "FLY_REQUIRE_ENVELOPE"),
        (("ETH", "1", recipient), {"PAPER": "ETH=5"}, 3, "paper trading cannot withdraw"),
        (("ETH", "1", recipient), {"DRY_RUN": 1}, 0, "FLY_DRY_RUN is on"),
    ):
        completed = harness.run_at_terminal("withdraw", *arguments, **settings)
        assert (completed.returncode, message in completed.stderr) == (exit_code, True), completed
    assert harness.list_broadcasts() == []


def test_all_is_refused_where_the_balance_rose_after_it_was_shown(harness):
    def deposit_eth():
        harness.chain.send_transaction(harness.trader_key, harness.signer, value=ETHER)

    assert harness.withdraw_funds("ETH", "all", on_prompt=deposit_eth)["error"] == "balance_changed"
    assert harness.list_broadcasts() == []


def test_an_unsettled_withdrawal_is_neither_resent_by_a_server_nor_mined_twice(harness):
    def drop_transaction(call, forward):
        harness.servers.advance_clocks(monotonic=60)
        return {"result": None}

    harness.proxy.faults[BROADCAST] = create_fault_sequence(drop_transaction)
    assert harness.withdraw_funds("ETH", "1")["exit_code"] == 4
    assert harness.withdraw_funds("ETH", "1")["error"] == "pending"
    harness.start_server()
    assert get_error_code(harness.send_plan(harness.prepare_trade("buy", "0.01"))) == "pending"
    (dropped,) = harness.proxy.list_raw_transactions()

    harness.advance_clocks(121)
    late = harness.withdraw_funds("ETH", "1", on_prompt=lambda: harness.chain.rpc(BROADCAST, dropped))
    assert (late["status"], late["replayed"], late["exit_code"]) == ("ok", True, 1)
    assert "The same withdrawal was mined" in harness.withdraw_funds("ETH", "1", answer="no")["shown"]
    assert harness.chain.get_balance(harness.recipient) == ETHER


def test_under_an_envelope_it_needs_the_root_once_and_the_agent_cannot_use_that_approval(harness):
    settings = harness.sign_envelope()
    server = harness.start_server(**settings)
    for asset, amount in (("USDG", "500"), ("ETH", "all")):
        refused = harness.withdraw_funds(asset, amount, **settings)
        assert (refused["error"], refused["exit_code"]) == ("approval_required", 3)
        prepared_id = harness.run_command("approve", "--list", **settings).split()[-1]
        assert f"{asset} to {harness.recipient}" in harness.approve_as_root(settings).partition("Withdraw ")[2]
        assert server.send_plan({"prepared_id": prepared_id})["error"] == "operator_only"
        assert harness.withdraw_funds(asset, amount, **settings)["status"] == "ok"
        if asset == "USDG":
            assert harness.withdraw_funds(asset, amount, **settings)["error"] == "approval_required"
            harness.advance_clocks(3600)
    assert (len(harness.list_broadcasts()), harness.chain.get_balance(harness.signer)) == (2, 0)


def test_with_a_session_it_moves_only_the_funds_of_the_key(harness):
    harness.open_session()
    owner_balance = harness.chain.get_balance(harness.holder)
    result = harness.withdraw_funds("ETH", format_units(ETHER + 1))
    assert "not those of its owner" in result["shown"]
    balances = [harness.chain.get_balance(each) for each in (harness.recipient, harness.holder)]
    assert balances == [ETHER + 1, owner_balance]


def test_it_is_refused_where_gas_exceeds_the_maximum_that_was_shown(harness):
    def raise_gas_estimate():
        harness.proxy.faults["eth_estimateGas"] = lambda *_: {"result": hex(2_000_000)}

    assert harness.withdraw_funds("ETH", "all", on_prompt=raise_gas_estimate)["error"] == "gas_cap"
    assert harness.list_broadcasts() == []
