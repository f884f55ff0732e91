import json
import subprocess

from tests.support.chains import HttpRpc


def test_the_demo_passes_and_leaves_no_files(sandbox, servers):
    process = servers.run_command(servers.build_environment(sandbox, RPC_URL="not a URL"), "demo")
    assert process.returncode == 0, process
    assert process.stdout.count("    ok: ") == 8
    assert process.stdout.count("    reject: ") == 3
    (fill,) = (line for line in process.stdout.splitlines() if line.startswith("    filled: "))
    assert "stop-loss" in fill
    assert not list(servers.home.iterdir())


def test_the_sandbox_prints_one_line_and_serves_until_stopped(sandbox, servers):
    command = servers.build_command("sandbox", "--port", 0, "--json")
    with subprocess.Popen(command, env=servers.build_environment(sandbox), stdout=subprocess.PIPE) as process:
        try:
            startup_info = json.loads(process.stdout.readline())
            rpc = HttpRpc(startup_info["env"]["FLY_RPC_URL"])
            assert all(
                int(rpc("eth_getBalance", sandbox.get_address(key), "latest"), 16) for key in startup_info["keys"][:3]
            )
        finally:
            process.terminate()
    assert process.returncode == 0


def test_the_sandbox_server_ignores_real_settings(sandbox, servers, proxy_factory, monkeypatch):
    key, proxy, command = sandbox.create_funded_key(), proxy_factory(sandbox), servers.build_command
    monkeypatch.setattr(servers, "build_command", lambda _: command("mcp", "--sandbox"))
    server = servers.start_server(sandbox, key, RPC_URL=proxy.url)
    token = server.call_tool_checked("list_launches")["launches"][0]["token"]
    server.prepare_and_send("trade", token=token, side="buy", amount="0.01")
    assert server.call_tool_checked("info")["signer"].lower() != sandbox.get_address(key)
    server.shut_down()
    assert (proxy.calls, servers.state_directory.exists()) == ([], False)


def test_an_invalid_setting_or_command_exits_with_2_and_an_empty_stdout(sandbox, servers):
    for arguments, expected_message in ((["mcp"], "FLY_DRY_RUN"), (["sanbox"], "Did you mean sandbox")):
        process = servers.run_command(servers.build_environment(sandbox, DRYRUN=1), *arguments)
        assert (process.returncode, process.stdout, expected_message in process.stderr) == (2, "", True)
