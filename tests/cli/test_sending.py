import csv
import json
import os
import re
import subprocess

import pytest

from fly.api import Fly, load_settings
from fly.cli.history_csv import escape_spreadsheet_text
from fly.sandbox.deploy import ETHER


def test_a_buy_shows_its_plan_and_sends_only_on_yes(user, sandbox, token):
    for stdin_text in ("n\n", ""):
        declined = user.run_command("buy", token, "0.01", stdin_text=stdin_text)
        assert (declined.returncode, declined.stdout, sandbox.get_nonce(user.address)) == (3, "", 0)
        assert declined.stderr.index("at least") < declined.stderr.index("Send it? [y/N]")
    bought = json.loads(user.run_checked("buy", token, "0.01", "--json", stdin_text="y\n"))
    assert (bought["status"], bought["amount_in"]) == ("ok", "0.01")
    # The next send is not a replay, so the first was acknowledged.
    assert "replayed" not in user.run_checked("sell", token, "all", "--yes")
    assert sandbox.get_balance(user.address, token) == 0


@pytest.mark.parametrize(
    ("amount", "variables", "expected_reason"),
    [("0.06", {}, "FLY_MAX_PER_TX"), ("0.01", {"FLY_ENABLE_WRITES": "0"}, "FLY_ENABLE_WRITES is off")],
)
def test_a_refusal_prints_its_reason_and_exits_with_3(user, sandbox, token, amount, variables, expected_reason):
    refused = user.run_command("buy", token, amount, "--yes", "--json", **variables)
    assert (refused.returncode, sandbox.get_nonce(user.address)) == (3, 0)
    assert expected_reason in refused.stderr and "Send it?" not in refused.stderr
    assert json.loads(refused.stdout)["amount_in"] == amount


def test_neither_the_yes_flag_nor_piped_input_grants_user_approval(user, sandbox, token):
    refused = user.run_command("buy", token, "0.01", "--yes", stdin_text="send\n", FLY_CONFIRM_ABOVE="0")
    assert (refused.returncode, sandbox.get_nonce(user.address)) == (3, 0)
    assert "A person must approve" in refused.stderr and "prepared_id" not in refused.stderr


def test_the_prompt_names_the_token_and_flags_an_imitation(user, sandbox):
    prompt = user.run_command("buy", sandbox.tokens["USDG"], "0.001", stdin_text="n\n").stderr
    assert re.search(r'symbol !"USDG"\nimitates +USDG.*Untrusted text.*Send it', prompt, re.DOTALL)


def test_a_closed_input_declines(user, servers, token):
    command = servers.build_command("buy", token, "0.01")
    assert subprocess.run(command, env=user.env, preexec_fn=lambda: os.close(0), timeout=60).returncode == 3


def test_an_op_id_replays_only_its_own_trade(user, sandbox, token):
    op_id_arguments = ("--yes", "--json", "--op-id", "first")
    bought = json.loads(user.run_checked("buy", token, "0.01", *op_id_arguments))
    unheld_token = sandbox.tokens["GLOW"]
    others = [("buy", token, "0.02"), ("buy", token, "0.5"), ("sell", unheld_token, "all"), ("sell", "GLOW", "all")]
    for other in others * 2:
        completed = user.run_command(*other, *op_id_arguments)
        assert completed.returncode and "replayed" not in completed.stdout, other
    for amount in ("0.01", "0.010"):
        assert json.loads(user.run_checked("buy", token, amount, *op_id_arguments)) == bought | {"replayed": True}
    assert sandbox.get_nonce(user.address) == 1


@pytest.mark.parametrize(("stdin_text", "code", "sent"), [(b"y\n", 3, 0), (b"send\n", 0, 1)])
def test_the_confirmation_word_entered_at_a_terminal_approves(user, servers, sandbox, token, stdin_text, code, sent):
    controller, terminal = pytest.importorskip("pty").openpty()
    os.write(controller, stdin_text)
    command, env = servers.build_command("buy", token, "0.01", "--yes"), user.env | {"FLY_CONFIRM_ABOVE": "0"}
    completed = subprocess.run(command, env=env, stdin=terminal, capture_output=True, timeout=60)
    os.close(controller), os.close(terminal)
    assert (completed.returncode, sandbox.get_nonce(user.address)) == (code, sent)
    assert b"Type send to approve" in completed.stderr


def test_a_revert_exits_with_1(user, sandbox, token, proxy_factory):
    proxy, front_runner = proxy_factory(sandbox), sandbox.create_funded_key()

    def front_run(call, forward):
        sandbox.buy_token(front_runner, token, ETHER)
        return forward(call)

    proxy.faults["eth_sendRawTransaction"] = front_run
    completed = user.run_command("buy", token, "0.01", "--yes", "--json", FLY_RPC_URL=proxy.url)
    assert (completed.returncode, json.loads(completed.stdout)["status"]) == (1, "reverted")


def test_an_unknown_status_exits_with_4_and_history_does_not_acknowledge_it(
    user, servers, sandbox, token, proxy_factory
):
    proxy = proxy_factory(sandbox)

    def time_out_receipt(*_):
        servers.advance_clocks(monotonic=60)
        return {"result": None}

    proxy.faults["eth_getTransactionReceipt"] = time_out_receipt
    timed_out = user.run_command("buy", token, "0.01", "--yes", FLY_RPC_URL=proxy.url)
    (operation,) = servers.run_json(user.env, "history")["operations"]
    assert timed_out.returncode == 4 and operation["tx_hash"] in timed_out.stdout
    assert operation["status"] == "ok"
    retry = user.run_command("buy", token, "0.01", "--yes")
    assert (retry.returncode, sandbox.get_nonce(user.address)) == (1, 1)
    assert "nothing new was signed" in retry.stdout

    op_id_arguments = ("buy", token, "0.01", "--yes", "--op-id", "second")
    assert user.run_command(*op_id_arguments, FLY_RPC_URL=proxy.url).returncode == 4
    assert "replayed" in user.run_checked(*op_id_arguments)
    assert "replayed" not in user.run_checked("sell", token, "all", "--yes")


def test_creator_commands_are_mined_and_export_with_the_name_as_text(user, sandbox):
    user.env |= {f"FLY_ALLOW_{name}": "1" for name in ("LAUNCH", "DETAILS", "OTHER_RECIPIENT")}

    def send_command(*command):
        outcome = json.loads(user.run_checked(*command, "--yes", "--json"))
        assert outcome["status"] == "ok"
        return outcome

    assert "nothing to claim" in user.run_checked("claim")
    launched = send_command("launch", '=1+1,"飛"', "SUM", "--creator-tax-bps", "100", "--first-buy", "0.01")
    swept_token = sandbox.launch_token(sandbox.create_funded_key())
    sandbox.graduate_token(swept_token, "swept")
    others = [
        send_command("claim"),
        send_command("swap", "ETH", "USDG", "0.01"),
        send_command("transfer", "USDG", "1.000001", sandbox.owner),
    ]
    sent = [launched, *others, send_command("graduate", swept_token)]
    send_command("details", launched["token"], "--description", "Adds up.")

    exported = user.run_checked("history", "--csv", PYTHONIOENCODING="ascii")
    assert exported.startswith("\ufefftime,"), "Excel needs the byte-order mark to decode UTF-8"
    rows = list(csv.DictReader(exported[1:].splitlines()))
    for key in ("kind", "tx_hash", "amount_in", "amount_out", "gas_paid"):
        assert [row[key] for row in rows] == [outcome[key] for outcome in sent]
    assert (rows[0]["token"], rows[0]["token_name"]) == (launched["token"], '\'=1+1,"飛"')
    assert rows[0]["time"].endswith("Z") and rows[2]["token_name"] == ""


def test_a_semicolon_cannot_start_a_formula():
    assert escape_spreadsheet_text("1e5;=A1") == "'1e5;'=A1"


def test_history_reads_every_page(user, servers, token):
    env = user.env | {"FLY_DRY_RUN": "1", "FLY_STATE_DIR": str(servers.state_directory)}
    fly = Fly(load_settings(env))
    ids = [fly.send_prepared(fly.prepare_trade(token, "buy", "0.01")["prepared_id"])["id"] for _ in range(10)]
    assert [operation["id"] for operation in servers.run_json(env, "history")["operations"]] == ids[::-1]
    assert user.run_checked("history").count("dry_run") == 10
    assert ids[3] in user.run_checked("history", "--id", ids[3])


def test_a_strategy_is_started_listed_and_stopped(user, servers, token):
    user.env["FLY_ALLOW_STRATEGIES"] = "1"
    terms = ("--token", token, "--side", "buy", "--amount", "0.01", "--price", "0.000000000001")
    assert user.run_command("strategies", "start", "limit", *terms).returncode == 3
    strategy_id = json.loads(user.run_checked("strategies", "start", "limit", *terms, "--json", stdin_text="y\n"))[
        "strategy_id"
    ]
    assert strategy_id in user.run_checked("strategies")
    assert "paused" in user.run_checked("strategies", "pause", strategy_id)
    assert "cancelled" in user.run_checked("strategies", "cancel", strategy_id)


def test_a_command_does_not_acknowledge_an_operation_of_the_mcp_client(sandbox, servers, proxy_factory):
    key, proxy, token = (
        sandbox.create_funded_key(),
        proxy_factory(sandbox),
        sandbox.launch_token(sandbox.create_funded_key()),
    )
    server, order = (
        servers.start_server(sandbox, key, RPC_URL=proxy.url),
        {"token": token, "side": "buy", "amount": "0.01"},
    )
    proxy.faults["eth_sendRawTransaction"] = lambda call, forward: (forward(call), server.process.kill())[0]
    with pytest.raises(ValueError):
        server.send_plan(server.call_tool_checked("prepare_trade", **order))
    env = servers.build_environment(sandbox, key)
    servers.skip_send_interval()
    sale = ("sell", token, "all", "--yes", "--op-id", "by-hand")
    servers.run_json(env, "history")
    sold = servers.run_json(env, *sale)
    assert (sold["kind"], servers.run_json(env, *sale)["tx_hash"]) == ("sell", sold["tx_hash"])
    retried = servers.start_server(sandbox, key).prepare_and_send("trade", **order)
    assert (retried["replayed"], sandbox.get_balance(sandbox.get_address(key), token)) == (True, 0)
