"""No tool, API call, pipe or flag withdraws or adopts. `test_layers.py` checks the imports that keep it so."""

import json

import pytest

from fly.api import Fly, FlyError, load_settings
from fly.evm.erc20 import TRANSFER
from fly.sandbox.deploy import ETHER
from fly.tools import DEFINITIONS
from tests.exits.harness import get_error_code


def test_a_pipe_or_a_flag_does_nothing(harness):
    env = harness.build_environment()
    for arguments in (("withdraw", "ETH", "1", harness.recipient), ("adopt",)):
        piped = harness.servers.run_command(env, *arguments, stdin_text=f"{arguments[0]}\n")
        assert (piped.returncode, "needs a person at a terminal" in piped.stderr) == (3, True)
        for flag in ("--yes", "-y"):
            assert harness.run_at_terminal(*arguments, flag).returncode == 2
    assert harness.proxy.calls == []


def test_no_tool_or_api_call_does_either_whatever_its_caller(harness, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(harness.servers.home))
    assert [name for name in (*DEFINITIONS, *dir(Fly)) if "withdraw" in name or "adopt" in name] == []
    harness.chain.buy_token(harness.key, harness.token, ETHER // 100)
    withdrawal = {"to": harness.recipient, "value": hex(ETHER)}
    adoption = {"to": harness.token, "data": "0x" + TRANSFER(harness.signer, ETHER).hex()}
    for caller in ("operator", "terminal", "withdraw", "exit"):
        fly = Fly(load_settings(harness.build_environment()), caller)
        for transaction in (withdrawal, adoption):
            assert fly.check(transaction)["verdict"] == "reject"
            with pytest.raises(FlyError, match="FLY_ALLOW_OTHER_RECIPIENT"):
                fly.sign_and_send(transaction, op_id="withdraw:1")
        with pytest.raises(FlyError) as raised:
            fly.send_prepared(f"withdraw:ETH:to:{harness.recipient}:{'0' * 20}")
        assert raised.value.code == "unknown_prepared_id"
        assert get_error_code(fly.prepare_trade(harness.token, "sell", "all")) == "over_position"

    path = harness.directory / "plan.json"
    path.write_text(
        json.dumps(
            {"verdict": "sign", "prepared_id": "withdraw:ETH:0", "summary": "Withdraw", "transactions": [withdrawal]}
        )
    )
    assert harness.run_at_terminal("check", path).returncode == 3
    assert harness.list_broadcasts() == []
