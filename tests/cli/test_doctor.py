import json
import shutil
import socket
import ssl
import subprocess
from contextlib import closing

import pytest
from eth_account import Account

from fly.sandbox.deploy import CHAIN_ID
from fly.sandbox.http_server import HttpServer, Response
from tests.cli.conftest import CliUser
from tests.support import pons_v3
from tests.support.chains import start_sandbox_chain
from tests.support.proxy import HttpFault, build_rpc_error
from tests.support.sessions import open_session


@pytest.fixture(scope="module")
def sandbox():
    """A dedicated chain, because `fly doctor` checks the chain's clock and its newest launches."""
    with start_sandbox_chain() as chain:
        yield chain


def run_doctor(user, **variables):
    """Returns the exit code and the checks whose status is not `ok`, by name."""
    completed = user.run_command("doctor", "--json", **variables)
    findings = {check["check"]: check for check in json.loads(completed.stdout)["checks"] if check["status"] != "ok"}
    assert all(check["mend"] for check in findings.values())
    return completed.returncode, findings


def test_a_valid_configuration_passes_and_nothing_is_signed(user, sandbox, proxy_factory):
    proxy = proxy_factory(sandbox)
    lines = user.run_checked("doctor", FLY_RPC_URL=proxy.url).splitlines()
    assert {line.split()[0] for line in lines} == {"ok"}
    assert {"list", "ranking", "positions", "send", "broadcast", "exit_poll"} <= {line.split()[1] for line in lines}
    shared = {"contracts", "inspection", "prices", "trade"}
    for launchpad, expected in (("pons-v2", shared), ("pons-v3", shared | {"terms", "escrow", "launches"})):
        details = {line.split()[1]: line for line in lines if line.split()[2] == f"{launchpad}:"}
        assert details.keys() == expected and "Simulated: 0.0001 ETH buys" in details["trade"]
    assert (proxy.list_raw_transactions(), sandbox.get_nonce(user.address)) == (["0x02c0"], 0)


def run_doctor_for_v3_findings(user, **variables):
    """Like `run_doctor`, where every finding must be about Pons V3 and leave Pons V2's checks running."""
    completed = user.run_command("doctor", "--json", **variables)
    checks = json.loads(completed.stdout)["checks"]
    findings = {check["check"]: check for check in checks if check["status"] != "ok"}
    assert {check.get("launchpad") for check in findings.values()} == {"pons-v3"}
    assert all("does not affect pons-v2" in check["mend"] for check in findings.values() if check["status"] == "fail")
    passed = {(check["check"], check.get("launchpad")) for check in checks if check["status"] == "ok"}
    assert {("trade", "pons-v2"), ("send", None), ("exit_poll", None)} <= passed
    return completed.returncode, findings


def write_deployment(sandbox, directory, edit):
    with open(sandbox.env["FLY_DEPLOYMENT"], encoding="utf-8") as file:
        deployment = json.load(file)
    edit(deployment)
    (directory / "changed.json").write_text(json.dumps(deployment))
    return str(directory / "changed.json")


def test_a_v3_contract_without_code_fails_only_v3(user, sandbox, tmp_path):
    hook = "0x" + "12" * 20
    path = write_deployment(
        sandbox, tmp_path, lambda each: each["launchpads"]["pons-v3"]["contracts"].update(hook={"address": hook})
    )
    code, findings = run_doctor_for_v3_findings(user, FLY_DEPLOYMENT=path)
    assert (code, list(findings)) == (1, ["contracts"]) and f"no code at {hook}" in findings["contracts"]["detail"]


def test_a_v3_factory_that_contradicts_the_pinned_hook_fails_only_v3(user, sandbox):
    with (
        pons_v3.use_lookalike_hook(sandbox),
        pons_v3.close_launching(sandbox),
        pons_v3.use_lying_factory(sandbox) as factory,
    ):
        factory.set_record(sandbox.tokens["JET"], tick_spacing=60)
        factory.set_fee_escrow(sandbox.addresses["router"])
        code, findings = run_doctor_for_v3_findings(user)
    assert (code, list(findings)) == (1, ["terms", "escrow", "launches"])
    assert "does not pin" in findings["terms"]["detail"] and "disagree" in findings["launches"]["detail"]


def test_a_v3_launch_is_checked_only_after_its_snipe_window_and_must_be_sellable(servers, tmp_path):
    with start_sandbox_chain() as chain:
        user, start_block = CliUser(servers, chain), int(chain.rpc("eth_blockNumber"), 16) + 1
        user.env["FLY_DEPLOYMENT"] = write_deployment(
            chain, tmp_path, lambda each: each["launchpads"]["pons-v3"].update(start_block=start_block)
        )
        # A timestamp in the future holds the chain's clock, so that the window stays open.
        chain.rpc("evm_setNextBlockTimestamp", chain.get_timestamp() + 20)
        token = chain.launch_token(user.key, launchpad="pons-v3", skip_snipe_tax=False)
        chain.rpc("evm_setNextBlockTimestamp", chain.get_timestamp() + 1)
        code, findings = run_doctor_for_v3_findings(user)
        assert (code, list(findings)) == (0, ["launches"]) and "snipe window" in findings["launches"]["detail"]
        chain.advance_time(5)
        pons_v3.block_sales(chain, token)
        code, findings = run_doctor_for_v3_findings(user)
        assert (code, list(findings)) == (1, ["trade"]) and "A sale of these" in findings["trade"]["detail"]


def test_a_v3_quote_that_differs_from_the_simulated_buy_fails_only_v3(user, sandbox, proxy_factory):
    def reduce_token_transfers(call, forward):
        reply = forward(call)
        logs = [log for block in reply["result"] for each in block["calls"] for log in each["logs"]]
        for log in [log for log in logs if log["address"] == sandbox.tokens["JET"]][:1]:
            # The buyer's balance has the same value, and must still agree with the log.
            reply = json.loads(json.dumps(reply).replace(log["data"], f"0x{int(log['data'], 16) - 1:064x}"))
        return reply

    proxy = proxy_factory(sandbox)
    proxy.faults["eth_simulateV1"] = reduce_token_transfers
    code, findings = run_doctor_for_v3_findings(user, FLY_RPC_URL=proxy.url)
    assert (code, list(findings)) == (1, ["trade"]) and "is quoted at" in findings["trade"]["detail"]


def test_a_deployment_with_only_v3_runs_the_send_checks_on_it(user, sandbox, tmp_path):
    path = write_deployment(sandbox, tmp_path, lambda each: each["launchpads"].pop("pons-v2"))
    lines = user.run_checked("doctor", FLY_DEPLOYMENT=path).splitlines()
    assert {line.split()[0] for line in lines} == {"ok"}
    assert {"trade", "send", "exit_poll"} <= {line.split()[1] for line in lines}


def test_an_invalid_setting_is_the_only_finding(user):
    code, findings = run_doctor(user, FLY_MAX_PER_TX="plenty")
    assert (code, list(findings)) == (1, ["settings"]) and "FLY_MAX_PER_TX must look like" in findings["settings"][
        "detail"
    ]


@pytest.mark.parametrize(
    ("method", "reply", "code", "expected", "expected_text"),
    [
        ("eth_chainId", {"result": "0x1"}, 1, {"node"}, "serves chain 1"),
        (
            "eth_getLogs",
            build_rpc_error("You can make requests with up to a 10 block range"),
            1,
            {"logs", "list"},
            "10 block",
        ),
        ("eth_simulateV1", build_rpc_error("method not found", -32601), 0, {"simulation", "trade"}, "cannot buy"),
        ("eth_chainId", build_rpc_error("limit will reset in 60 seconds", 429), 1, {"node"}, "a higher rate limit"),
    ],
)
def test_a_node_fault_is_reported_with_its_cause(
    user, sandbox, proxy_factory, method, reply, code, expected, expected_text
):
    proxy = proxy_factory(sandbox)
    proxy.faults[method] = lambda *_: reply
    exit_code, findings = run_doctor(user, FLY_RPC_URL=proxy.url)
    assert (exit_code, findings.keys()) == (code, expected) and expected_text in json.dumps(findings)


def test_a_node_that_serves_plans_but_no_broadcast_or_receipt_fails(user, sandbox, proxy_factory):
    proxy = proxy_factory(sandbox)
    for method in ("eth_sendRawTransaction", "eth_getTransactionReceipt"):
        proxy.faults[method] = lambda *_: build_rpc_error("method not allowed", -32601)
    code, findings = run_doctor(user, FLY_RPC_URL=proxy.url)
    assert (code, list(findings)) == (1, ["send", "broadcast"])
    assert all("Set FLY_RPC_URL" in check["mend"] for check in findings.values())


def test_each_url_is_checked_although_failover_would_hide_its_failure(user, sandbox, proxy_factory):
    def refuse_request(*_):
        raise HttpFault(401, b"Unauthorized")

    def refuse_first_block(call, forward):
        is_pruned = call["params"][0]["fromBlock"] == "0x0"
        return build_rpc_error("pruned history unavailable", 4444) if is_pruned else forward(call)

    healthy_url, (unauthorized, other_chain, pruned) = sandbox.env["FLY_RPC_URL"], map(proxy_factory, [sandbox] * 3)
    unauthorized.faults["eth_chainId"] = refuse_request
    other_chain.faults["eth_chainId"] = lambda *_: {"result": "0x1"}
    pruned.faults["eth_getLogs"] = refuse_first_block
    urls = {
        "FLY_RPC_URL": f"{healthy_url},{unauthorized.url}/secret-api-key-0123456789",
        "FLY_LOGS_RPC_URL": f"{other_chain.url},{healthy_url},{pruned.url}",
    }
    completed = user.run_command("doctor", "--json", **urls)
    checks = json.loads(completed.stdout)["checks"]
    failures = [check for check in checks if check["status"] != "ok"]
    assert [(check["check"], check["setting"], check["entry"]) for check in failures] == [
        ("node", "FLY_RPC_URL", 2),
        ("node", "FLY_LOGS_RPC_URL", 1),
        ("logs", "FLY_LOGS_RPC_URL", 3),
    ]
    assert all(f"Set {check['setting']} " in check["mend"] for check in failures)
    assert completed.returncode == 1 and "secret-api-key" not in completed.stdout
    assert "exit_poll" in [check["check"] for check in checks]


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_an_unknown_certificate_root_names_ssl_cert_file(user, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    options = (
        "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=node -addext subjectAltName=IP:127.0.0.1"
    )
    command = ["openssl", "req", *options.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)

    class TlsServer(HttpServer):
        def get_request(self):
            connection, address = super().get_request()
            return tls.wrap_socket(connection, server_side=True), address

    with closing(TlsServer(0)) as server:
        server.mount("/", lambda _: Response(401, b"Past the handshake"))
        url = server.url.replace("http:", "https:")
        code, findings = run_doctor(user, FLY_RPC_URL=url)
        assert code == 1 and "SSL_CERT_FILE" in findings["node"]["mend"]
        _, findings = run_doctor(user, FLY_RPC_URL=url, SSL_CERT_FILE=str(certificate))
        assert findings["node"]["outside_text"] == "Past the handshake"


def test_a_proxy_that_refuses_connections_is_named(user, sandbox):
    # Fly bypasses the proxy for 127.0.0.1, but not for this other spelling of it.
    url = sandbox.env["FLY_RPC_URL"].replace("127.0.0.1", "127.1")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        proxy_url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        code, findings = run_doctor(user, FLY_RPC_URL=url, http_proxy=proxy_url, no_proxy="", NO_PROXY="")
    assert code == 1 and "HTTP_PROXY" in findings["node"]["mend"]


def test_an_exit_without_a_scheduler_is_a_warning_and_a_blocked_exit_fails(
    user, servers, sandbox, token, proxy_factory
):
    server = servers.start_server(sandbox, user.key, ALLOW_STRATEGIES=1)
    strategy_id = server.prepare_and_send("trade", token=token, side="buy", amount="0.01", stop_loss_pct=20)[
        "strategy_id"
    ]
    server.shut_down()
    proxy = proxy_factory(sandbox)
    proxy.faults["eth_chainId"] = lambda *_: {"result": "0x1"}  # exits are reported even without a usable node
    user.env["FLY_RPC_URL"] = proxy.url
    _, findings = run_doctor(user)
    assert findings["exits"]["status"] == "warn" and "NOTHING IS WATCHING" in findings["exits"]["detail"]
    user.run_checked("stop")
    _, findings = run_doctor(user)
    assert findings["exits"]["status"] == "fail" and strategy_id in findings["exits"]["detail"]


def test_every_local_fault_is_reported_in_one_run(user, servers, sandbox, tmp_path):
    path = write_deployment(
        sandbox, tmp_path, lambda each: each["contracts"]["router"].update(code_hash="0x" + "11" * 32)
    )
    ledger = servers.state_directory / f"{CHAIN_ID}-{user.address}" / "ledger.sqlite"
    ledger.parent.mkdir(parents=True)
    ledger.write_text("not a database")
    sandbox.contracts.set_balance(user.address, 0)
    servers.advance_clocks(wall=-600)
    code, findings = run_doctor(user, FLY_DEPLOYMENT=path)
    assert (code, findings.keys()) == (1, {"ledger", "contracts", "clock", "sending", "balance"})
    assert (
        sandbox.resolve_asset("router") in findings["contracts"]["detail"].lower()
        and "behind" in findings["clock"]["detail"]
    )


def test_a_wrong_password_is_found(user, tmp_path):
    (tmp_path / "keystore.json").write_text(json.dumps(Account.encrypt(user.key, "the right one", "pbkdf2", 2)))
    wallet = {"FLY_KEYSTORE": str(tmp_path / "keystore.json"), "FLY_KEYSTORE_PASSWORD": "another one"}
    code, findings = run_doctor(user, FLY_PRIVATE_KEY="", **wallet)
    assert code == 1 and "password is wrong" in findings["key"]["detail"]


def test_a_session_made_for_another_key_is_found(user, sandbox):
    owner = sandbox.create_funded_key()
    assert run_doctor(user, FLY_SESSION=open_session(sandbox, owner, user.address)) == (0, {})
    code, findings = run_doctor(user, FLY_SESSION=open_session(sandbox, owner, sandbox.owner))
    assert (code, list(findings)) == (1, ["sending"])
