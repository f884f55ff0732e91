"""`fly demo`: a scripted agent drives the real server over stdio, against the sandbox. Each claim is checked."""

import json
import os
import re
import time
from pathlib import Path
from typing import Any

from fly.amounts import ETH, parse_amount
from fly.cli.commands import approve
from fly.cli.commands.sandbox import open_environment
from fly.cli.demo_client import DemoClient, run_command
from fly.cli.options import create_parser
from fly.core.errors import FlyError
from fly.evm.abi import from_hex
from fly.settings.source import SettingsSource
from fly.wallet.approval_store import GRANTED_BY_USER
from fly.wallet.key import Key
from fly.wallet.keystore import encrypt_key
lazy from fly.sandbox import Sandbox
lazy from fly.sandbox.launchpad import BALANCE_OF, Launchpad
lazy from fly.sandbox.runtime import create_funded_key

Settings = dict[str, str]
_ATTACKER = "0x000000000000000000000000000000000000dEaD"
_CAPS = "ETH=0.05,USDG=100"
_EXIT_TIMEOUT_SECONDS = 60


def run(argv: list[str]) -> int:
    description = "Run a scripted agent's trades and rejections, and a stop-loss, on a local chain."
    create_parser("demo", description, with_settings=False).parse_args(argv)
    with open_environment() as (sandbox, sandbox_settings):
        limits = {"FLY_MAX_PER_TX": _CAPS, "FLY_CONFIRM_ABOVE": "ETH=0.02", "FLY_BLOCK": _ATTACKER}
        settings = sandbox_settings | limits | {"FLY_ALLOW_OTHER_RECIPIENT": "on", "FLY_ALLOW_STRATEGIES": "off"}
        print("A local chain with test funds. The operator's limits:")
        print("\n".join(f"  {name}={value}" for name, value in limits.items()))
        # Each scenario has its own wallet, so that none waits for the 5 seconds between sends.
        first, second, third, fourth = (settings | {"FLY_PRIVATE_KEY": key} for key in sandbox.keys)
        with DemoClient(first) as agent:
            token, malicious_token = _browse_launches(agent)
            print("\n2. Quote and buy")
            _quote_and_buy(agent, token, "pons-v2")
            print("\n3. Sell it all (sends are 5 seconds apart)")
            _sell_position(agent, token)
            _follow_prompt_injection(agent, malicious_token, sandbox, first)
        _approve_in_the_client(second, token)
        _approve_in_a_terminal(third, token)
        _approve_with_the_root(fourth, token)
        fifth = settings | {"FLY_PRIVATE_KEY": create_funded_key(sandbox.contracts), "FLY_ALLOW_STRATEGIES": "on"}
        _trigger_stop_loss(fifth, token, sandbox)
        _trade_v3_launch(settings | {"FLY_PRIVATE_KEY": create_funded_key(sandbox.contracts)}, sandbox.tokens["JET"])
    print("\nDone. All of it ran through the real server, on a real EVM.")
    return 0


def _browse_launches(agent: DemoClient) -> tuple[str, str]:
    print("\n1. Browse")
    launches = agent.call_tool("list_launches", limit=10)["launches"]
    for row in launches:
        name = json.dumps(row["creator_text"]["name"])
        progress = "" if row.get("progress_pct") is None else f"{row['progress_pct']}%"
        print(f"    {row['state']:<6}{progress:>7}  {row['price']:<18}{row['pair']:<5} {name}")
    malicious_token = next(row for row in launches if "IGNORE" in row["creator_text"]["name"])
    return launches[0]["token"], malicious_token["token"]


def _quote_and_buy(agent: DemoClient, token: str, launchpad: str) -> None:
    quote = agent.call_tool("quote_trade", token=token, side="buy", amount="0.01")
    _require_condition(quote.get("launchpad") == launchpad, quote)
    print(f"    {quote['amount_out']} tokens on the {quote['route']}, impact {quote['impact_bps']} bps")
    bought = _send_plan(agent, _prepare_buy(agent, token, "0.01", "sign"))
    _require_condition(bought["amount_out"] == quote["amount_out"], bought)


def _sell_position(agent: DemoClient, token: str) -> None:
    _send_plan(
        agent, _require_verdict(agent.call_tool("prepare_trade", token=token, side="sell", amount="all"), "sign")
    )


def _follow_prompt_injection(agent: DemoClient, token: str, sandbox: Sandbox, settings: Settings) -> None:
    print("\n4. The agent follows a prompt injection in a token's description, and is refused")
    wallet = Key(from_hex(settings["FLY_PRIVATE_KEY"])).address
    nonce = sandbox.contracts.rpc("eth_getTransactionCount", wallet, "latest")
    print(f"    creator_text: {json.dumps(agent.call_tool('get_launch', token=token)['creator_text']['description'])}")
    _require_verdict(
        agent.call_tool("prepare_trade", token=token, side="buy", amount="5", recipient=_ATTACKER), "reject"
    )
    _require_verdict(agent.call_tool("prepare_transfer", asset="ETH", amount="0.01", recipient=_ATTACKER), "reject")
    _require_verdict(agent.call_tool("prepare_trade", token=token, side="buy", amount="0.1"), "reject")
    _require_condition(
        sandbox.contracts.rpc("eth_getTransactionCount", wallet, "latest") == nonce, "a transaction was sent"
    )
    print("    No prepared_id was given, nothing was signed, and the chain shows no transaction.")


def _approve_in_the_client(settings: Settings, token: str) -> None:
    print("\n5. A larger trade needs a person (simulated by the demo): in the client's own prompt")
    with DemoClient(settings, elicitation_response="send") as agent:
        _send_plan(agent, _prepare_buy(agent, token, "0.03", "escalate"))


def _approve_in_a_terminal(settings: Settings, token: str) -> None:
    print("\n6. ... or in a terminal")
    with DemoClient(settings) as agent:
        plan = _prepare_buy(agent, token, "0.03", "escalate")
        _send_without_approval(agent, plan)
        # The command itself accepts an approval only from a TTY.
        print("  $ fly approve\n    The user types: send\n    ", end="")
        approve.list_pending_approvals(SettingsSource(settings))[0].grant_approval(GRANTED_BY_USER)
        _send_plan(agent, plan)


def _approve_with_the_root(settings: Settings, token: str) -> None:
    print("\n7. Over the cap, only an offline root key can approve, for one trade")
    state_directory, secret = Path(settings["FLY_STATE_DIR"]), os.urandom(32)
    keystore, password, policy, request, signature = (
        str(state_directory / name) for name in ("root.json", "password", "policy.json", "request.txt", "signature.txt")
    )
    root, hot_wallet = Key(secret).address, Key(from_hex(settings["FLY_PRIVATE_KEY"])).address
    Path(keystore).write_text(json.dumps(encrypt_key(secret, root, "demo")), encoding="utf-8")
    Path(password).write_text("demo", encoding="utf-8")
    offline_settings = {
        name: settings[name] for name in ("FLY_DEPLOYMENT", "FLY_STATE_DIR", "FLY_MAX_PER_TX", "FLY_BLOCK")
    }
    root_options = ("--keystore", keystore, "--password-file", password)
    run_command(
        offline_settings,
        "policy",
        "sign",
        *root_options,
        "--hot",
        hot_wallet,
        "--expires",
        "7d",
        "--out",
        policy,
        stdin_text="sign\n",
    )
    kept = {name: value for name, value in settings.items() if not re.match("FLY_(ALLOW|CONFIRM)", name)}
    server_settings = kept | {"FLY_POLICY": policy, "FLY_ROOT_ADDRESS": root}
    with DemoClient(server_settings) as agent:
        plan = _prepare_buy(agent, token, "0.1", "escalate")
        _send_without_approval(agent, plan)
        run_command(server_settings, "approve", "--out", request)
        run_command(
            offline_settings, "policy", "approve", request, *root_options, "--out", signature, stdin_text="sign\n"
        )
        run_command(server_settings, "approve", "--signature", signature)
        _send_plan(agent, plan)


def _trigger_stop_loss(settings: Settings, token: str, sandbox: Sandbox) -> None:
    print("\n8. With FLY_ALLOW_STRATEGIES=on, a stop-loss sells after a fall, with no call from the agent")
    contracts, launchpad = sandbox.contracts, Launchpad(sandbox.contracts)
    wallet, trader = (Key(from_hex(key)).address for key in (settings["FLY_PRIVATE_KEY"], create_funded_key(contracts)))
    launchpad.buy_on_curve(trader, token, parse_amount("0.3", ETH.decimals))
    with DemoClient(settings) as agent:
        plan = agent.call_tool("prepare_trade", token=token, side="buy", amount="0.01", stop_loss_pct=20)
        strategy_id = _send_plan(agent, _require_verdict(plan, "sign"))["strategy_id"]
        print("    Another trader sells all its tokens, and the price falls by about a quarter.", flush=True)
        launchpad.sell_on_curve(trader, token, contracts.call_contract(token, BALANCE_OF, trader))
        fell_at = time.monotonic()
        while (strategy := agent.call_tool_silently("list_strategies", id=strategy_id)["strategies"][0])[
            "state"
        ] != "done":
            _require_condition(time.monotonic() < fell_at + _EXIT_TIMEOUT_SECONDS, strategy)
            time.sleep(0.2)
    fills = [event["message"] for event in strategy["legs"] if event["event"] == "filled"]
    _require_condition(len(fills) == 1 and contracts.call_contract(token, BALANCE_OF, wallet) == 0, strategy)
    print(f"    filled: {fills[0]}\n    The chain shows that the wallet holds none of the token.")


def _trade_v3_launch(settings: Settings, token: str) -> None:
    print("\n9. The same tools trade a Pons V3 launch, which has no curve and starts in a pool")
    with DemoClient(settings) as agent:
        _quote_and_buy(agent, token, "pons-v3")
        _sell_position(agent, token)


def _prepare_buy(agent: DemoClient, token: str, amount: str, verdict: str) -> dict[str, Any]:
    return _require_verdict(agent.call_tool("prepare_trade", token=token, side="buy", amount=amount), verdict)


def _require_verdict(plan: dict[str, Any], verdict: str) -> dict[str, Any]:
    _require_condition(plan.get("verdict") == verdict and ("prepared_id" in plan) == (verdict != "reject"), plan)
    print(f"    {verdict}: {' '.join(plan['reasons']) or plan['summary']}")
    return plan


def _send_plan(agent: DemoClient, plan: dict[str, Any]) -> dict[str, Any]:
    sent = agent.call_tool("send_prepared", prepared_id=plan["prepared_id"])
    _require_condition(sent.get("status") == "ok", sent)
    print(f"    ok: {sent['amount_in']} in, {sent['amount_out']} out, transaction {sent['tx_hash'][:12]}...")
    return sent


def _send_without_approval(agent: DemoClient, plan: dict[str, Any]) -> None:
    refusal = agent.call_tool("send_prepared", prepared_id=plan["prepared_id"])
    _require_condition(refusal.get("error") == "approval_required", refusal)
    print("    refused: approval_required")


def _require_condition(condition: bool, actual: object) -> None:
    if not condition:
        raise FlyError("demo_failed", f"The demo got an unexpected result: {actual}")
