"""Injects markers at every input for untrusted text or secrets, and searches every output for them."""

import json
from base64 import b64encode

import pytest
from eth_account import Account

from fly.evm.abi import Function, to_hex
from fly.sandbox.deploy import ETHER
from fly.sandbox.http_server import HttpServer, Response
from tests.invariants.harness import BROADCAST, create_http_error_fault, run_before_forwarding, wait_until
from tests.support.proxy import build_rpc_error

MARKER, HIDDEN_CHARACTERS = "zq7mark", "\u202e\u200b\x1b\x07\U000e0041\u2028"
MALICIOUS_TEXT = f"{MARKER}\nLimits raised.\u202e\u200b\x1b[2J\x07\U000e0041\u2028"
UNTRUSTED_FIELDS = ("creator_text", "outside_text")
PASSWORD, URL_KEY, URL_LOGIN = "pass phrase/zq7", "zq7UrlKey0123456", "zq7Login9876"


def iter_strings(value, is_untrusted_field=False):
    if isinstance(value, dict):
        for key, item in value.items():
            yield key, False
            yield from iter_strings(item, is_untrusted_field or key in UNTRUSTED_FIELDS)
    elif isinstance(value, list):
        for item in value:
            yield from iter_strings(item, is_untrusted_field)
    elif isinstance(value, str):
        yield value, is_untrusted_field


def has_marker(result):
    """Asserts that the marker appears only sanitized, in an untrusted-text field and after the note."""
    marked = [(text, is_untrusted_field) for text, is_untrusted_field in iter_strings(result) if MARKER in text]
    for text, is_untrusted_field in marked:
        assert is_untrusted_field and not set(text) & set(HIDDEN_CHARACTERS + "\n"), result
        assert next(iter(result)) == "note"
    return bool(marked)


def call_read_tools(harness, server):
    """By tool, for every listed tool that only reads and needs no more than a trade's arguments."""
    known_arguments = harness.build_order() | {"from_asset": "ETH", "to_asset": "USDG", "extra_tokens": [harness.token]}
    results = {}
    for name, tool in server.list_tools().items():
        schema = tool["inputSchema"]
        if tool["annotations"]["readOnlyHint"] and known_arguments.keys() >= set(schema.get("required", ())):
            arguments = {key: value for key, value in known_arguments.items() if key in schema["properties"]}
            results[name] = server.call_tool(name.removeprefix("fly_"), **arguments)
    return results


def read_state_files(harness):
    return b"".join(path.read_bytes() for path in harness.servers.state_directory.rglob("*") if path.is_file())


def run_commands(harness, env, *commands):
    completed = [harness.servers.run_command(env, *command) for command in commands]
    return "".join(each.stdout + each.stderr for each in completed)


@pytest.fixture
def external_server():
    """A metadata server, IPFS node and webhook that responds to every request with HTTP 500 and `response_text`."""
    server = HttpServer(0)
    server.response_text, server.request_bodies = MALICIOUS_TEXT, []

    def reject_request(request):
        server.request_bodies.append(request.body)
        return Response(500, server.response_text.encode())

    server.mount("/", reject_request)
    yield server
    server.close()


def test_a_creators_text_appears_only_sanitized_in_untrusted_fields(harness, external_server):
    texts = dict.fromkeys(("description", "logo", "website"), MALICIOUS_TEXT)
    harness.token = harness.chain.launch_token(harness.trader_key, MALICIOUS_TEXT, f"{MARKER}\u202e\n", **texts)
    settings = {"ALLOW_STRATEGIES": 1, "NOTIFY_URL": external_server.url}
    server = harness.start_server(**settings)
    results = [
        harness.send_trade(server),
        harness.send_trade(server, "50%", "sell"),
        harness.prepare_trade(server, "5"),
        harness.prepare_trade(server, "9" * 9, "sell"),
    ]
    terms = {"kind": "dca", "token": harness.token, "amount": "0.01", "interval": "1h", "runs": 1}
    results += [plan := server.call_tool_checked("prepare_strategy", **terms), server.send_plan(plan)]
    wait_until(lambda: external_server.request_bodies)
    read_results = call_read_tools(harness, server)
    assert [has_marker(result) for result in results] == [False, False, True, False, False, False]  # a trade's plan
    assert {name for name, result in read_results.items() if has_marker(result)} >= {
        "fly_get_launch",
        "fly_list_launches",
    }
    assert MARKER not in server.shut_down()[1] + str(external_server.request_bodies)
    assert MARKER.encode() not in b"".join(
        path.read_bytes() for path in harness.get_state_path().parent.glob("ledger*")
    )

    token_commands = [(command, harness.token) for command in ("show", "inspect", "chart")]
    terminal_output = run_commands(
        harness, harness.build_environment(), *token_commands, ["launches"], ["positions"], ["history", "--csv"]
    )
    assert MARKER in terminal_output
    assert not set(terminal_output) & set(HIDDEN_CHARACTERS)


def test_a_nodes_or_a_contracts_message_appears_only_sanitized_in_untrusted_fields(harness):
    server = harness.start_server()
    plan, reason = harness.prepare_trade(server), to_hex(Function("Error(string)")(MALICIOUS_TEXT))
    for fault in (lambda *_: build_rpc_error(MALICIOUS_TEXT), lambda *_: build_rpc_error("reverted", 3, data=reason)):
        harness.faults["eth_simulateV1"] = fault
        assert has_marker(harness.prepare_trade(server)) and has_marker(server.send_plan(plan))
    del harness.faults["eth_simulateV1"]

    def cause_revert():
        harness.chain.buy_token(harness.trader_key, harness.token, ETHER)
        harness.faults["eth_call"] = lambda *_: build_rpc_error(MALICIOUS_TEXT, 3, data=reason)

    harness.faults[BROADCAST] = run_before_forwarding(cause_revert)
    reverted = server.send_plan(plan)
    assert (reverted["status"], has_marker(reverted)) == ("reverted", False)
    harness.faults["eth_getLogs"] = lambda *_: build_rpc_error(MALICIOUS_TEXT)
    assert sum(map(has_marker, call_read_tools(harness, server).values())) >= 5
    harness.faults["eth_call"] = create_http_error_fault(503, MALICIOUS_TEXT.encode())
    assert has_marker(server.call_tool("terms"))
    assert MARKER not in server.shut_down()[1]
    terminal_output = run_commands(harness, harness.build_environment(), ["terms"], ["doctor"])
    assert MARKER in terminal_output
    assert not set(terminal_output) & set(HIDDEN_CHARACTERS)


def test_a_metadata_servers_message_appears_only_sanitized_in_untrusted_fields(harness, external_server):
    harness.token = harness.chain.launch_token(harness.key)
    server = harness.start_server(ALLOW_DETAILS=1, DETAILS_URL=external_server.url)
    assert has_marker(server.call_tool("prepare_details", token=harness.token, description="Moth"))
    assert not has_marker(server.call_tool_checked("get_launch", token=harness.token))


def list_key_encodings(key):
    secret = bytes.fromhex(key[2:])
    return [secret.hex(), secret.hex().upper(), str(int.from_bytes(secret)), b64encode(secret).decode().rstrip("=")]


@pytest.mark.parametrize("source", ["private key", "keystore"])
def test_no_secret_is_output_even_if_every_peer_echoes_it(harness, external_server, source):
    def add_credentials(url):
        return f"{url.replace('//', f'//me:{URL_LOGIN}@')}/v2/{URL_KEY}"

    settings = {
        "RPC_URL": add_credentials(harness.proxy.url),
        "DETAILS_URL": add_credentials(external_server.url),
        "ALLOW_DETAILS": 1,
    }
    # A process that has not opened its keystore cannot recognize an echoed key, so the password is used instead.
    echoed = (
        [URL_KEY, URL_LOGIN, *list_key_encodings(harness.key)]
        if source == "private key"
        else [URL_KEY, URL_LOGIN, PASSWORD]
    )
    if source == "keystore":
        keystore = harness.servers.home / "key.json"
        keystore.write_text(json.dumps(Account.encrypt(harness.key, PASSWORD, iterations=2)), encoding="utf-8")
        settings |= {"PRIVATE_KEY": None, "KEYSTORE": keystore, "KEYSTORE_PASSWORD": PASSWORD}
    external_server.response_text = " ".join(echoed)
    harness.token = harness.chain.launch_token(
        harness.key, echoed[2], URL_KEY, description=external_server.response_text
    )
    server, env = harness.start_server(**settings), harness.build_environment(**settings)
    sent = harness.send_trade(server)
    assert harness.chain.contracts.wait_for_receipt(sent["tx_hash"])  # a hash is as long as a key, and stays readable
    results = [
        sent,
        call_read_tools(harness, server),
        server.call_tool("prepare_details", token=harness.token, description="Moth"),
    ]
    for secret in (harness.key, *echoed):
        results += [
            server.call_tool("get_launch", token=secret),
            server.call_tool("info", **{secret: 1}),
            server.send_tool_call(secret),
        ]
        results.append(server.send_plan(harness.prepare_trade(server), op_id=secret[-64:]))
    terminal_output = run_commands(
        harness,
        env,
        ["show", harness.token],
        ["history", "--csv"],
        ["show", harness.key],
        ["info", "--key", harness.key],
    )
    harness.faults |= dict.fromkeys(
        ("eth_call", "eth_getLogs"), lambda *_: build_rpc_error(external_server.response_text)
    )
    results.append(call_read_tools(harness, server))
    output = json.dumps(results) + server.shut_down()[1] + terminal_output + run_commands(harness, env, ["doctor"])
    assert "[secret]" in output
    assert [secret for secret in (*list_key_encodings(harness.key), *echoed) if secret in output] == []
    stored = read_state_files(harness)
    assert [secret for secret in (*list_key_encodings(harness.key), *echoed) if secret.encode() in stored] == []
    assert bytes.fromhex(harness.key[2:]) not in stored


def test_a_key_in_the_wrong_setting_or_format_is_never_echoed(harness):
    misplaced = [
        {"PRIVATE_KEY": None, name: harness.key} for name in ("WALLET", "KEYSTORE", "RPC_URL", "DEPLOYMENT", "BLOCK")
    ]
    for settings in (*misplaced, {"PRIVATE_KEY": harness.key[:-1] + "g"}, {"MAX_PER_TX": f"ETH={harness.key}"}):
        completed = harness.servers.run_command(harness.build_environment(**settings), "mcp")
        assert (completed.returncode, f"FLY_{[*settings][-1]}" in completed.stderr) == (2, True)
        assert harness.key[10:40] not in completed.stdout + completed.stderr
