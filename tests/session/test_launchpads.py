"""Which launchpads a session trades, through the server and the owner's commands."""

import time

import pytest

from fly.amounts import parse_amount
from fly.core.errors import FlyError
from fly.deployment import load_deployment
from fly.evm.hashing import to_checksum_address
from fly.sandbox.deploy import DOLLAR, ETHER
from fly.session import owner
from tests.session.test_cli import CREATE, SessionCli
from tests.support.sessions import SessionHarness, ensure_factory, replace_code, write_deployment

TIMEOUT_SECONDS = 60


@pytest.fixture
def cli(sandbox, monkeypatch, capsys, tmp_path):
    ensure_factory(sandbox)
    return SessionCli(sandbox, monkeypatch, capsys, tmp_path)


@pytest.mark.parametrize(
    ("chain", "pair", "held_asset", "decimals", "amount"),
    [("sandbox", "ETH", "weth", 18, "0.02"), ("anvil", "USDG", "USDG", 6, "50")],
    indirect=["chain"],
)
def test_a_v3_buy_sale_and_stop_loss_move_the_owners_funds_exactly(chain, servers, pair, held_asset, decimals, amount):
    key, trader = chain.create_funded_key(), chain.create_funded_key()
    token = chain.launch_token(chain.create_funded_key(), pair=pair, launchpad="pons-v3", creator_tax_bps=150)
    chain.buy_token(trader, token, ETHER if pair == "ETH" else 2500 * DOLLAR)
    session = SessionHarness(chain, chain.get_address(key), approve=[token])
    server = servers.start_server(chain, key, SESSION=session.address, ALLOW_STRATEGIES=1)
    assert server.call_tool_checked("session_status")["launchpads"] == ["pons-v2", "pons-v3"]

    def get_balances():
        return chain.get_balance(session.owner, held_asset), chain.get_balance(session.owner, token)

    def fetch_quote(side, amount):
        return server.call_tool_checked("quote_trade", token=token, side=side, amount=amount)["amount_out"]

    (funds, _), quoted = get_balances(), fetch_quote("buy", amount)
    assert server.prepare_and_send("trade", token=token, side="buy", amount=amount)["amount_out"] == quoted
    funds, held = funds - parse_amount(amount, decimals), parse_amount(quoted, 18)
    assert get_balances() == (funds, held)

    quoted = fetch_quote("sell", "1000000")
    assert server.prepare_and_send("trade", token=token, side="sell", amount="1000000")["amount_out"] == quoted
    funds, held = funds + parse_amount(quoted, decimals), held - 10**6 * ETHER
    assert get_balances() == (funds, held)

    plan = server.call_tool_checked("prepare_strategy", kind="exit", token=token, stop_loss_pct=20)
    assert "strategy_id" in server.send_plan(plan)
    server.kill()  # so that the sale can be quoted before the exit makes it
    chain.sell_token(trader, token, chain.get_balance(chain.get_address(trader), token))
    proceeds, deadline = session.quote_trade(token, "sell", held), time.monotonic() + TIMEOUT_SECONDS
    servers.start_with_environment(server.env)
    # Both are awaited, since anvil can answer one call from the state before a block that it is mining.
    while get_balances() != (funds + proceeds, 0) and time.monotonic() < deadline:
        time.sleep(0.2)
        chain.rpc("evm_mine")
    assert get_balances() == (funds + proceeds, 0)
    assert session.get_residual_balances(token) == {}


def test_a_v2_only_session_trades_v2_and_refuses_v3_once_the_deployment_has_both(sandbox, servers, cli, tmp_path):
    v2_deployment, key = load_deployment(write_deployment(sandbox, tmp_path, "pons-v2")), sandbox.create_funded_key()
    v2_token, v3_token = (sandbox.launch_token(key, launchpad=launchpad) for launchpad in ("pons-v2", "pons-v3"))
    signer_key = sandbox.create_funded_key()
    session = SessionHarness(sandbox, sandbox.get_address(signer_key), deployment=v2_deployment)
    server = servers.start_server(sandbox, signer_key, SESSION=session.address, ALLOW_STRATEGIES=1)
    assert server.call_tool_checked("session_status")["launchpads"] == ["pons-v2"]
    for tool, arguments in (
        ("trade", {"token": v3_token, "side": "buy", "amount": "0.01"}),
        ("trade", {"token": v3_token, "side": "sell", "amount": "1"}),
        ("strategy", {"kind": "exit", "token": v3_token, "stop_loss_pct": 20}),
        ("strategy", {"kind": "dca", "token": v3_token, "amount": "0.01", "interval": "1h", "runs": 2}),
        ("strategy", {"kind": "limit", "token": v3_token, "side": "buy", "amount": "0.01", "price": "1"}),
        ("strategy", {"kind": "rebalance", "targets": ["ETH=50", f"{v3_token}=50"]}),
    ):
        result = server.call_tool(f"prepare_{tool}", **arguments)
        assert result["error"] == "session_launchpad" and "must create a new session" in result["message"]
    assert sandbox.get_nonce(session.key) == 0
    server.prepare_and_send("trade", token=v2_token, side="buy", amount="0.01")

    options = ("--session", session.address, *cli.write_keystore(session.owner_key))
    with pytest.raises(FlyError, match="launches that the session can trade"):
        cli("set", "--list", v3_token, *options)
    sandbox.contracts.credit_asset(sandbox.resolve_asset("USDG"), session.address, DOLLAR)
    for command in (
        ("approve", v2_token, "1"),
        ("set", "--min-price", f"{v2_token}=1"),
        ("rescue", "USDG"),
        ("revoke",),
    ):
        result = cli(*command, *options)
        assert result["status"] == "ok" and "warnings" not in result
    status = cli("status", "--session", session.address)
    assert (status["state"], status["launchpads"], status["token_rules"][0]["min_price"]) == (
        "revoked",
        ["pons-v2"],
        "1",
    )
    assert session.get_residual_balances() == {}


def test_predict_also_gives_the_address_under_a_deployment_without_v3(sandbox, cli, monkeypatch, tmp_path):
    key = sandbox.create_funded_key()
    predicted = cli("predict", "--owner", sandbox.get_address(key), "--salt", "4")
    monkeypatch.setenv("FLY_DEPLOYMENT", path := write_deployment(sandbox, tmp_path, "pons-v2"))
    ensure_factory(sandbox, load_deployment(path))
    created = cli(*CREATE, "--salt", "4", *cli.write_keystore(key))
    assert (created["session"], created["launchpads"]) == (predicted["v2_only_session"], ["pons-v2"])
    assert cli("status", "--session", created["session"])["state"] == "active"
    assert created["session"] != predicted["session"]


def test_a_session_still_trades_v2_once_v3_is_removed_from_the_deployment(sandbox, servers, cli, monkeypatch, tmp_path):
    key, path = sandbox.create_funded_key(), write_deployment(sandbox, tmp_path, "pons-v2")
    session = SessionHarness(sandbox, sandbox.get_address(key))
    server = servers.start_server(sandbox, key, SESSION=session.address, DEPLOYMENT=path)
    server.prepare_and_send("trade", token=sandbox.launch_token(session.owner_key), side="buy", amount="0.01")
    status, hook = server.call_tool_checked("session_status"), to_checksum_address(sandbox.addresses["pons_v3_hook"])
    assert (status["launchpads"], status["unverified_launchpad"]["hook"]) == (["pons-v2"], hook)
    monkeypatch.setenv("FLY_DEPLOYMENT", path)
    assert "warnings" not in cli("revoke", "--session", session.address, *cli.write_keystore(session.owner_key))
    assert session.get_status().state == "revoked"


def test_a_deployment_with_only_v3_can_revoke_a_session_but_not_use_one(sandbox, servers, cli, monkeypatch, tmp_path):
    session = SessionHarness(sandbox)
    key_options = cli.write_keystore(session.owner_key)
    monkeypatch.setenv("FLY_DEPLOYMENT", path := write_deployment(sandbox, tmp_path, "pons-v3"))
    for action in (lambda: cli(*CREATE, *key_options), lambda: owner.deploy_factory(load_deployment(path))):
        with pytest.raises(FlyError, match="FLY_DEPLOYMENT must include that launchpad"):
            action()
    server = servers.start_server(sandbox, sandbox.create_funded_key(), SESSION=session.address, DEPLOYMENT=path)
    token = sandbox.launch_token(session.owner_key, launchpad="pons-v3")
    assert server.call_tool("prepare_trade", token=token, side="buy", amount="0.01")["error"] == "sessions_unsupported"
    cli("revoke", "--session", session.address, *key_options)
    assert session.get_status().state == "revoked"


def test_the_commands_fix_a_v3_pair_and_then_need_no_v3_contract(sandbox, cli, monkeypatch):
    key = sandbox.create_funded_key()
    token, key_options = sandbox.launch_token(key, pair="USDG", launchpad="pons-v3"), cli.write_keystore(key)
    monkeypatch.setenv("FLY_SESSION", cli(*CREATE, "--max-price", f"{token}=0.5", *key_options)["session"])
    factory, hook = sandbox.addresses["pons_v3_factory"], sandbox.addresses["pons_v3_hook"]
    with replace_code(sandbox, factory, "0xfe"), replace_code(sandbox, hook, "0xfe"):
        cli("set", "--min-price", f"{token}=0.25", "--cap", "ETH=0/0", *key_options)
        cli("approve", token, "unlimited", *key_options)
        cli("revoke", *key_options)
        status = cli("status")
    (rule,) = status["token_rules"]
    assert (status["state"], rule["pair"], rule["min_price"], rule["max_price"]) == ("revoked", "USDG", "0.25", "0.5")


def test_the_server_trades_v2_while_the_v3_factory_consumes_all_gas(anvil, servers):
    key = anvil.create_funded_key()
    session = SessionHarness(anvil, anvil.get_address(key))
    token = anvil.launch_token(session.owner_key)
    with replace_code(anvil, anvil.addresses["pons_v3_factory"], "0xfe"):
        server = servers.start_server(anvil, key, SESSION=session.address)
        result = server.prepare_and_send("trade", token=token, side="buy", amount="0.01")
        assert server.call_tool_checked("session_status")["positions"][0]["bought"] == result["amount_out"]
