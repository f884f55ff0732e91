"""The screens at 80 columns and the CSV's gains, for one wallet that has traded on both launchpads."""

import csv
import os
import re
import subprocess
from contextlib import suppress

import pytest

from fly.amounts import parse_amount
from fly.cli.tables import PAPER_BANNER
from fly.cli.text import make_displayable, measure_width
from fly.sandbox.deploy import ETHER
from tests.cli.conftest import CliUser
from tests.support.servers import ServerFactory

WIDE_SYMBOL = "飛ぶ蝿飛ぶ"


@pytest.fixture(scope="module")
def trader(sandbox, tmp_path_factory):
    with ServerFactory(tmp_path_factory.mktemp("screens")) as servers:
        user = CliUser(servers, sandbox)
        user.env |= {"FLY_ALLOW_STRATEGIES": "1", "FLY_ALLOW_OTHER_RECIPIENT": "1"}
        name = "\x1b[2J\u202e\u05d0\u05d1 " + "蝿" * 15
        user.token = sandbox.launch_token(sandbox.create_funded_key(), name=name, symbol=WIDE_SYMBOL)
        server = servers.start_with_environment(user.env)
        user.paid_amounts = [ETHER // 100, ETHER // 50]
        # The first buy is outside Fly, so the ledger alone would give a wrong cost.
        sandbox.buy_token(user.key, user.token, user.paid_amounts[0])
        server.prepare_and_send("trade", token=user.token, side="buy", amount="0.02")
        user.balance_before_sale = sandbox.get_balance(user.address, user.token)
        user.sale = server.prepare_and_send("trade", token=user.token, side="sell", amount="30%")
        user.balance_after_sale = sandbox.get_balance(user.address, user.token)
        user.imitation_buy = server.prepare_and_send("trade", token=sandbox.tokens["USDG"], side="buy", amount="0.001")
        server.prepare_and_send("trade", token=sandbox.tokens["HOVER"], side="buy", amount="5")
        pool_token = sandbox.tokens["HOVER"]
        bought_amount = sandbox.get_balance(user.address, pool_token)
        withdraw_share(user, pool_token, "25%", sandbox.owner)
        user.withdrawn_cost = (
            5 * 10**6 * (bought_amount - sandbox.get_balance(user.address, pool_token)) // bought_amount
        )
        server.prepare_and_send("trade", token=sandbox.tokens["HOVER"], side="sell", amount="all")
        server.kill()
        started = servers.run_json(
            user.env, "strategies", "start", "exit", "--token", user.token, "--stop-loss-pct", "90", "-y"
        )
        user.strategy_id = started["strategy_id"]
        yield user


def withdraw_share(user, token, share, recipient):
    controller, terminal = pytest.importorskip("pty").openpty()
    os.write(controller, b"withdraw\n")
    user.servers.skip_send_interval()
    command = user.servers.build_command("withdraw", token, share, recipient)
    subprocess.run(command, env=user.env, stdin=terminal, stderr=terminal, timeout=120, check=True)
    os.close(controller), os.close(terminal)


def read_screen(user, *arguments):
    lines = user.run_checked(*arguments, COLUMNS="80").splitlines()
    assert all(measure_width(line) <= 80 and line == make_displayable(line) for line in lines), lines
    assert "NOTHING IS WATCHING" in "".join(lines)
    return lines


def find_row(lines, text):
    return next(line for line in lines if text in line).split()


@pytest.mark.parametrize(
    "command",
    ["launches --sort volume --tokens TOKEN", "report", "balances", "show TOKEN", "inspect TOKEN", "quote buy TOKEN 1"],
)
def test_a_screen_fits_and_names_the_token(trader, command):
    assert any(WIDE_SYMBOL in line for line in read_screen(trader, *command.replace("TOKEN", trader.token).split()))


@pytest.mark.parametrize(("command", "expected"), [("info", "worst case"), ("stats", "pons-v3"), ("fees", "nothing")])
def test_a_screen_without_a_token_fits(trader, command, expected):
    assert any(expected in line for line in read_screen(trader, command))


def test_a_position_is_one_row_in_the_stable_asset_with_an_id_that_commands_accept(trader):
    lines = read_screen(trader, "positions")
    launch_id, _, _, _, value, *_, protection = find_row(lines, WIDE_SYMBOL)
    positions = {row["id"]: row for row in trader.servers.run_json(trader.env, "positions")["positions"]}
    assert float(value) == pytest.approx(float(positions[launch_id]["exit_value_usdg"]), rel=1e-3)
    assert trader.servers.run_json(trader.env, "show", launch_id)["token"].lower() == trader.token
    assert protection == "UNWATCHED"
    assert find_row(lines, "!USDG")[0] in positions and "closed" in find_row(lines, "HOVER")


def test_a_history_row_has_a_reference_that_history_accepts(trader):
    reference, _, kind, _, paid, asset, *_ = find_row(read_screen(trader, "history"), "!USDG")
    assert (kind, paid, asset) == ("buy", "0.001", "ETH")
    assert find_row(read_screen(trader, "history", "--id", reference), "hash")[1] == trader.imitation_buy["tx_hash"]


def test_a_withdrawal_shows_its_recipient_and_its_token(trader, sandbox):
    reference = find_row(read_screen(trader, "history"), "withdraw")[0]
    assert find_row(read_screen(trader, "history", "--id", reference), "to  ")[1].lower() == sandbox.owner.lower()
    assert find_row(read_screen(trader, "report"), "withdrawn")[-1] == '"HOVER"'


def test_a_strategy_is_one_row_with_its_symbol_and_terms(trader):
    row = find_row(read_screen(trader, "strategies"), trader.strategy_id)
    assert row[:4] + row[-1:] == [trader.strategy_id, "exit", WIDE_SYMBOL, "active", "stop_loss=90"]


def test_the_prompt_shows_every_term_and_a_minimum_that_is_not_overstated(trader):
    arguments = ("buy", trader.token, "0.01", "--stop-loss-pct", "20", "--slippage-bps", "150")
    prompt = " ".join(trader.run_command(*arguments, COLUMNS="80").stderr.split())
    for term in ("0.01 ETH", trader.token, trader.address, "a loss of 20%", "slippage up to 1.5%", "price impact"):
        assert term.lower() in prompt.lower()
    minimum = parse_amount(re.search("at least ([0-9,.]+)", prompt)[1].replace(",", ""), 18)
    quoted = parse_amount(trader.servers.run_json(trader.env, "quote", *arguments[:3])["amount_out"], 18)
    assert 0 <= quoted * 9850 // 10_000 - minimum < ETHER // 100


def test_a_chart_names_the_token_and_scales_to_the_market_cap(trader):
    lines = read_screen(trader, "chart", trader.token, "--market-cap")
    history = trader.servers.run_json(trader.env, "chart", trader.token)
    assert any(WIDE_SYMBOL in line for line in lines)
    axis_maximum = float(lines[lines.index("Market cap in ETH") + 2].split()[0])
    assert axis_maximum == pytest.approx(max(float(each["high"]) for each in history["candles"]) * 10**9, rel=1e-3)


def test_a_terminal_gets_a_loss_in_red(trader):
    controller, terminal = pytest.importorskip("pty").openpty()
    env = trader.env | {"TERM": "xterm", "NO_COLOR": ""}
    with subprocess.Popen(trader.servers.build_command("positions"), env=env, stdout=terminal):
        os.close(terminal)
        output = b""
        with suppress(OSError):  # Linux reports the end of a terminal's output as EIO
            while chunk := os.read(controller, 4096):
                output += chunk
    os.close(controller)
    assert re.search(rb"\x1b\[31m-[0-9.]+%\x1b\[0m", output)


def test_the_csv_has_the_average_cost_of_each_sale_on_the_chain(trader):
    rows = list(csv.DictReader(trader.run_checked("history", "--csv")[1:].splitlines()))
    assert list(rows[0])[11:14] == ["token_name", "cost_basis", "realised_gain"]
    assert all(row["cost_basis"] == row["realised_gain"] == "" for row in rows if row["kind"] == "buy")
    partial_sale, withdrawal, full_sale = (row for row in rows if row["kind"] in ("sell", "withdraw"))
    sold_amount = trader.balance_before_sale - trader.balance_after_sale
    cost = sum(trader.paid_amounts) * sold_amount // trader.balance_before_sale
    loss = cost - parse_amount(trader.sale["amount_out"], 18)
    assert (parse_amount(partial_sale["cost_basis"], 18), partial_sale["cost_asset"]) == (cost, "ETH")
    assert (partial_sale["realised_gain"][0], parse_amount(partial_sale["realised_gain"][1:], 18)) == ("-", loss)
    assert (parse_amount(withdrawal["cost_basis"], 6), withdrawal["realised_gain"]) == (trader.withdrawn_cost, "")
    remaining_cost = 5 * 10**6 - trader.withdrawn_cost
    assert (parse_amount(full_sale["cost_basis"], 6), full_sale["cost_asset"]) == (remaining_cost, "USDG")
    assert parse_amount(full_sale["realised_gain"][1:], 6) == remaining_cost - parse_amount(full_sale["amount_out"], 6)


def test_paper_trading_is_marked_on_every_screen_and_exports_its_gains(trader):
    paper = {"FLY_PAPER": "ETH=1", "COLUMNS": "80"}
    bought = trader.run_command("buy", trader.token, "0.02", stdin_text="y\n", **paper)
    assert bought.stderr.startswith(PAPER_BANNER) and "PAPER: Send it?" in bought.stderr
    assert bought.stdout.startswith(PAPER_BANNER)
    trader.run_checked("sell", trader.token, "all", "--yes", **paper)
    assert trader.run_checked("history", **paper).startswith(PAPER_BANNER)
    exported = trader.run_command("history", "--csv", **paper)
    _, sale = csv.DictReader(exported.stdout[1:].splitlines())
    assert PAPER_BANNER in exported.stderr and sale["cost_basis"] == "0.02"
