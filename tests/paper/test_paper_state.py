"""The paper ledger, and its separation from real state."""

import json
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from fly.api import Fly
from fly.core.errors import FlyError
from fly.core.request_context import RequestContext
from fly.rules.plan import Plan
from fly.settings import load_settings
from fly.settings.paper import PAPER_WALLET
from fly.wallet.authorizer import ChainState
from fly.wallet.signer import Expiry, SendAttempt
from tests.exits.harness import get_error_code


def write_settings(path, **settings):
    path.write_text("".join(f"FLY_{name} = {json.dumps(value)}\n" for name, value in settings.items()))


def test_balances_survive_a_kill_cannot_be_overspent_and_reset(harness):
    settings = {"PAPER": "ETH=0.3", "ALLOW_STRATEGIES": 0}
    killed = harness.start_server(**settings)
    plan = harness.prepare_trade("buy", "0.2")
    harness.run_before_fill(killed.kill)
    harness.begin_send(plan)
    harness.wait_until(lambda: killed.process.poll() is not None)

    instances = [harness.start_server(**settings) for _ in range(2)]
    assert harness.get_paper_balances()["eth"] == Decimal("0.3") and not harness.list_operations()
    order = {"token": harness.token, "side": "buy", "amount": "0.2", "slippage_bps": 300}
    plans = [each.call_tool_checked("prepare_trade", **order) for each in instances]
    bought, refused = (each.send_plan(plan) for each, plan in zip(instances, plans, strict=True))
    assert (bought["status"], refused["error"]) == ("ok", "gas_reserve")
    expected = Decimal("0.1") - Decimal(bought["gas_paid"])
    for each in instances:
        each.kill()

    changed = harness.build_environment(PAPER="ETH=5")
    server = harness.start_server(PAPER="ETH=5")
    assert harness.get_paper_balances()["eth"] == expected
    assert "fly paper reset" in harness.servers.run_json(changed, "paper")["warnings"][0]
    harness.activate_strategy("exit", stop_loss_pct=50)
    assert harness.servers.run_json(changed, "paper", "reset")["live_strategy_count"] == 0
    assert harness.get_paper_balances() == {"eth": 5, "usdg": 0}
    assert not harness.list_operations() and not server.call_tool_checked("positions")["positions"]
    harness.buy_token()


def test_paper_and_real_instances_share_nothing_on_one_state_directory(harness):
    real, paper = harness.start_real_server(), harness.start_server(CONFIRM_ABOVE=0)
    order = {"token": harness.token, "side": "buy", "amount": "0.01"}
    real_plan = real.call_tool_checked("prepare_trade", **order, stop_loss_pct=90)
    assert real.send_plan(real_plan, op_id="shared-id")["status"] == "ok"
    plan = paper.call_tool_checked("prepare_trade", **order)
    assert "paper plan" in real.send_plan(plan)["message"]
    assert paper.send_plan(real_plan)["error"] == "unknown_prepared_id"
    assert paper.send_plan(plan, op_id="shared-id")["error"] == "approval_required"
    assert "PAPER" in harness.run_command("approve", "--list", PAPER=None)
    assert not harness.list_operations() and not harness.list_exits()
    assert paper.call_tool_checked("balances", wallet=harness.signer)["real_wallet"] is True
    assert "real_wallet" not in paper.call_tool_checked("balances")

    harness.wait_until(lambda: "real_unprotected" not in paper.call_tool_checked("balances"))
    real.kill()
    assert "REAL" in paper.call_tool_checked("balances")["real_unprotected"]
    harness.run_command("paper", "reset")
    assert len(harness.servers.run_json(harness.build_real_environment(), "strategies")["strategies"]) == 1
    harness.run_command("stop")
    assert get_error_code(harness.prepare_trade("buy", "0.01")) == "stopped"


def test_real_signer_refuses_a_paper_plan(harness):
    fly = Fly(load_settings(harness.build_real_environment(STATE_DIR=harness.directory / "state")))
    for plan in (Plan("buy:1", PAPER_WALLET, (), {}), Plan("paper:buy:1", harness.signer, (), {})):
        with RequestContext(), pytest.raises(FlyError) as raised:
            fly.app.wallet.signer.sign_step(SendAttempt(plan, Expiry.from_now()), 0, ChainState(1, 1, 1, 1, 0))
        assert raised.value.code == "wrong_wallet"


@pytest.mark.parametrize("starts_on_paper", [True, False])
def test_settings_file_cannot_change_the_mode_of_a_running_instance(harness, starts_on_paper):
    file = harness.directory / "settings.toml"
    real = {"PRIVATE_KEY": harness.key, "ENABLE_WRITES": "1", "ALLOW_STRATEGIES": "1"}
    real |= {"MAX_PER_TX": "ETH=0.05", "STATE_DIR": str(harness.directory / "state")}
    contents = [real, real | {"PAPER": "ETH=1"}]
    write_settings(file, **contents[starts_on_paper])
    environment = harness.servers.build_environment(harness.chain, NOTIFY_URL=harness.webhook.url)
    harness.server = harness.servers.start_with_environment(environment, arguments=("--settings", str(file)))
    harness.wait_for_state(harness.buy_token(stop_loss_pct=20)["strategy_id"], "active")

    write_settings(file, **contents[not starts_on_paper])
    plan = harness.prepare_trade("buy", "0.01")
    assert plan["code"] == "bad_setting" and "FLY_PAPER" in plan["reasons"][0]
    harness.lower_price()
    assert harness.wait_for_notification(step_seconds=1, event="filled").get("paper", False) is starts_on_paper
    assert (harness.chain.get_nonce(harness.signer) == 0) is starts_on_paper


def test_doctor_passes_without_loading_a_key_or_running_its_password_command(harness):
    marker = harness.directory / "marker"
    command = json.dumps([sys.executable, "-c", f"open({str(marker)!r}, 'w')"])
    key_settings = {"KEYSTORE": harness.directory / "missing.json", "KEYSTORE_PASSWORD_COMMAND": command}
    output = harness.run_command("doctor", **key_settings)
    assert "every trade is simulated" in output and "The paper wallet holds 1 ETH" in output
    assert not marker.exists()
    session = harness.servers.run_command(harness.build_environment(), "session", "status")
    assert session.returncode == 3 and "FLY_PAPER" in session.stderr


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"FLY_PAPER": "1"}, "must list starting balances"),
        ({"FLY_PAPER": "off"}, "to turn it off, remove it"),
        ({"FLY_PAPER": "1000 USDG"}, "must include some ETH"),
        ({"FLY_PAPER": "ETH=-1"}, "must look like"),
        ({"FLY_PAPER": f"0x{'12' * 20}=5"}, "only listed assets"),
        ({"FLY_PAPER": "ETH=1", "FLY_SESSION": f"0x{'12' * 20}"}, "not simulated"),
        ({"FLY_PAPER_TRADING": "ETH=1"}, "did you mean FLY_PAPER"),
    ],
)
def test_invalid_setting_aborts_the_start(settings, expected):
    with pytest.raises(FlyError, match=expected):
        load_settings(settings)


def test_init_offers_paper_last_and_defaults_to_no(servers, paper_chain):
    environment = servers.build_environment(paper_chain)
    for name, answers, is_paper in (("declined", "\nn\n\n", False), ("accepted", "\nn\n\ny\n2 ETH\n", True)):
        file = Path(servers.home, f"{name}.toml")
        assert servers.run_command(environment, "init", "--settings", str(file), stdin_text=answers).returncode == 0
        settings = load_settings({}, str(file))
        assert settings.is_paper is settings.runs_strategies is is_paper
    assert list(settings.paper_balances.values()) == [2 * 10**18]
