"""`fly adopt` at a pseudo-terminal, after the ledger was lost or an older copy restored."""

import shutil
import sqlite3
from contextlib import closing
from decimal import Decimal

from fly.evm.erc20 import TRANSFER
from fly.sandbox.deploy import DOLLAR, ETHER
from tests.exits.harness import get_error_code


def get_position_costs(harness):
    return harness.server.call_tool_checked("info")["open_positions_cost"]


def transfer_gift(harness, amount=1000 * ETHER):
    harness.chain.send_transaction(harness.trader_key, harness.token, TRANSFER(harness.holder, amount))


def test_after_a_lost_ledger_tokens_become_positions_at_their_cost_once(harness):
    chain = harness.chain
    usdg_token = chain.launch_token(harness.creator_key, pair="USDG", launchpad="pons-v3")
    harness.start_server()
    harness.buy_token("0.05")
    harness.buy_token("40", usdg_token)
    harness.delete_ledger()
    harness.start_server()
    for refusal in (harness.prepare_trade("sell", "all"), harness.prepare_strategy("exit", stop_loss_pct=20)):
        assert "`fly adopt`" in str(refusal)
    terminal_env = harness.build_environment() | {"COLUMNS": "200"}
    for command in ("positions", "liquidate"):
        assert "`fly adopt`" in harness.servers.run_command(terminal_env, command).stdout
    # A position in the pair, which the cost of an adoption must not reduce.
    harness.server.prepare_and_send("swap", from_asset="ETH", to_asset="USDG", amount="0.001")
    budget = harness.server.call_tool_checked("info")["left_today"]

    assert harness.run_at_terminal("adopt", answer="y").returncode == 3
    assert "nothing was adopted" in harness.run_at_terminal("adopt", DRY_RUN=1).stdout
    assert "FLY_BLOCK lists" in harness.run_at_terminal("adopt", harness.token, BLOCK=harness.token).stderr
    assert get_position_costs(harness) == {}
    adopted = harness.run_at_terminal("adopt")
    assert "Positions adopted: 2" in adopted.stdout
    assert all(cost in adopted.stderr.partition("new worst case")[2] for cost in ("0.05 ETH", "40 USDG"))
    assert "`fly adopt`" not in harness.servers.run_command(terminal_env, "positions").stdout
    assert "Nothing to adopt" in harness.run_at_terminal("adopt").stdout
    assert get_position_costs(harness) == {"ETH": "0.05", "USDG": "40"}
    assert harness.server.call_tool_checked("info")["left_today"] == budget
    rows = [(row["kind"], row["tx_hash"], row["funds_moved"]) for row in harness.list_operations()[:2]]
    assert rows == [("adopt", None, "no")] * 2
    assert harness.server.call_tool_checked("wallet_report")["gas"]["transaction_count"] == 1

    usdg_before = chain.get_balance(harness.holder, "USDG")
    harness.sell_token("all", usdg_token)
    assert chain.get_balance(harness.holder, "USDG") - usdg_before > 30 * DOLLAR
    exit_id = harness.activate_strategy("exit", stop_loss_pct=20)
    harness.wait_for_advance_approval()
    transfer_gift(harness)
    harness.lower_price()
    harness.wait_for_state(exit_id, "done", step_seconds=1)
    assert harness.get_balance() == 1000 * ETHER
    assert get_error_code(harness.prepare_trade("sell", "all")) == "over_position"


def test_after_an_older_copy_it_adopts_the_later_buy_and_values_a_gift_at_its_sale(harness):
    state_directory, backup = harness.servers.state_directory, harness.directory / "backup"
    harness.start_server()
    harness.buy_token("0.01")
    harness.server.shut_down()
    shutil.copytree(state_directory, backup)
    harness.raise_price(1)
    harness.start_server()
    harness.buy_token("0.03")
    harness.delete_ledger()
    shutil.copytree(backup, state_directory)
    assert "Cost 0.03 ETH" in harness.run_at_terminal("adopt").stderr

    transfer_gift(harness)
    assert "no purchase of it" in harness.run_at_terminal("adopt", harness.token).stderr
    harness.start_server()
    quote = harness.server.call_tool_checked("quote_trade", token=harness.token, side="sell", amount="1000")
    gift_cost = Decimal(get_position_costs(harness)["ETH"]) - Decimal("0.04")
    assert Decimal("0.95") < gift_cost / Decimal(quote["amount_out"]) <= 1
    harness.sell_token("all")


def test_it_adopts_only_launch_tokens_at_the_confirmed_amount(harness):
    assert "is not a launch" in harness.run_at_terminal("adopt", harness.chain.addresses["USDG"]).stderr
    transfer_gift(harness)
    assert harness.run_at_terminal("adopt", on_prompt=lambda: transfer_gift(harness, 5 * ETHER)).returncode == 0
    harness.start_server()
    assert get_error_code(harness.prepare_trade("sell", "1001")) == "over_position"
    assert harness.prepare_trade("sell", "1000")["verdict"] == "sign"

    concurrent = harness.run_at_terminal("adopt", on_prompt=lambda: harness.run_at_terminal("adopt"))
    assert (concurrent.returncode, "nothing was adopted" in concurrent.stderr) == (1, True)
    transfer_gift(harness)
    assert get_error_code(harness.prepare_trade("sell", "1006")) == "over_position"
    assert harness.prepare_trade("sell", "1005")["verdict"] == "sign"


def test_under_an_envelope_it_needs_the_root(harness):
    settings = harness.sign_envelope()
    transfer_gift(harness)
    assert harness.run_at_terminal("adopt", **settings).returncode == 3
    prepared_id = harness.run_command("approve", "--list", **settings).split()[-1]
    assert "Adopt 1000 0x" in harness.approve_as_root(settings)
    assert harness.start_server(**settings).send_plan({"prepared_id": prepared_id})["error"] == "operator_only"
    assert get_position_costs(harness) == {}
    assert "Positions adopted: 1" in harness.run_at_terminal("adopt", **settings).stdout
    harness.sell_token("all")


def test_with_a_session_it_adopts_only_what_the_session_bought(harness):
    harness.open_session()
    harness.start_server()
    harness.buy_token("0.01")
    bought = harness.get_balance()
    transfer_gift(harness)
    harness.delete_ledger()
    assert "Cost 0.01 ETH" in harness.run_at_terminal("adopt").stderr
    harness.start_server()
    harness.sell_token(f"{Decimal(bought) / ETHER:f}")
    assert harness.get_balance() == 1000 * ETHER


def test_a_liquidation_sells_adopted_tokens_and_no_others(harness):
    transfer_gift(harness, 100_000 * ETHER)
    assert harness.run_at_terminal("adopt").returncode == 0
    transfer_gift(harness)
    harness.servers.skip_send_interval()
    harness.run_command("liquidate", "--yes")
    assert harness.get_balance() == 1000 * ETHER


def test_it_skips_the_tokens_of_a_buy_whose_receipt_may_still_arrive(harness):
    harness.start_server()
    harness.buy_token("0.01")
    harness.server.shut_down()
    (path,) = harness.servers.state_directory.rglob("ledger.sqlite")
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE transactions SET status = 'lost'")
    for method in ("eth_getTransactionReceipt", "eth_getTransactionByHash"):
        harness.proxy.faults[method] = lambda *_: {"result": None}
    skipped = harness.run_at_terminal("adopt")

    harness.proxy.faults.clear()
    assert "Nothing to adopt" in harness.run_at_terminal("adopt").stdout
    harness.start_server()
    assert get_position_costs(harness) == {"ETH": "0.01"}
    assert (skipped.returncode, "has no receipt" in skipped.stderr) == (1, True)
