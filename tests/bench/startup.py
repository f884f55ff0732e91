"""Spawn to `tools/list`, compared with one-tool servers on the official SDKs, in interleaved runs."""

import json
import random
import shutil
import sys
import time
from statistics import median

from tests.bench.timing import get_peak_mb, print_table, start_environment
from tests.mcp.harness import StdioServer, parse_tool_result
from tests.support.shared_data import ROOT

ROUND_COUNT = 31
FLY_COMMAND = [sys.executable, str(ROOT / "fly_mcp.py")]
PYTHON_SDK_SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("one")
@server.tool()
def echo(text: str) -> str:
    return text
server.run()
"""
TYPESCRIPT_SDK_SERVER = """
const need = require("node:module").createRequire(process.argv[1]);
const { McpServer } = need("@modelcontextprotocol/sdk/server/mcp.js");
const { StdioServerTransport } = need("@modelcontextprotocol/sdk/server/stdio.js");
const server = new McpServer({ name: "one", version: "1" });
server.registerTool("echo", { inputSchema: { text: need("zod").string() } }, ({ text }) => ({
  content: [{ type: "text", text }],
}));
server.connect(new StdioServerTransport());
"""


def measure_startup(command, env, first_action=None):
    started = time.perf_counter()
    server = StdioServer(None, command=command, env=env)
    client_parameters = {"capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
    server.send_request("initialize", protocolVersion="2025-11-25", **client_parameters)
    server.send_message({"jsonrpc": "2.0", "method": "notifications/initialized"})
    listed = server.send_request("tools/list")["result"]
    if first_action:
        first_action(server)
    sample = (
        (time.perf_counter() - started) * 1000,
        get_peak_mb(server.process),
        len(json.dumps(listed, separators=",:")),
    )
    server.process.kill()
    server.process.wait()
    return sample


def run_benchmark():
    with start_environment() as (chain, servers, _):
        signing_environment, order = (
            servers.build_environment(chain, chain.create_funded_key()),
            {"token": chain.tokens["GLOW"], "side": "buy"},
        )
        feature_flags = {f"FLY_ALLOW_{name}": "on" for name in ("STRATEGIES", "DETAILS", "OTHER_RECIPIENT")}

        def request_quote(server):
            assert "amount_out" in parse_tool_result(server.send_tool_call("fly_quote_trade", **order, amount="0.001"))

        def send_trade(server):
            plan = parse_tool_result(server.send_tool_call("fly_prepare_trade", **order, amount="0.001"))
            assert (
                parse_tool_result(server.send_tool_call("fly_send_prepared", prepared_id=plan["prepared_id"]))["status"]
                == "ok"
            )

        cases = {
            "Fly, with a key and limits": lambda: measure_startup(FLY_COMMAND, signing_environment),
            "Fly, read-only": lambda: measure_startup(FLY_COMMAND, servers.build_environment(chain)),
            "Fly, everything on": lambda: measure_startup(
                FLY_COMMAND, signing_environment | feature_flags | {"FLY_SESSION": chain.owner}
            ),
            "Fly, on to a first quote": lambda: measure_startup(FLY_COMMAND, signing_environment, request_quote),
            "Fly, on to a first trade": lambda: measure_startup(
                FLY_COMMAND, signing_environment | {"FLY_PRIVATE_KEY": keys.pop()}, send_trade
            ),
            "One tool on the Python SDK": lambda: measure_startup([sys.executable, "-c", PYTHON_SDK_SERVER], None),
        }
        keys, interop_directory = [chain.create_funded_key() for _ in range(ROUND_COUNT)], ROOT / "tests" / "interop"
        if shutil.which("node") and (interop_directory / "node_modules").exists():
            command = ["node", "-e", TYPESCRIPT_SDK_SERVER, str(interop_directory / "package.json")]
            cases["One tool on the TypeScript SDK"] = lambda: measure_startup(command, None)
        samples_by_case = {name: [] for name in cases}
        for _ in range(ROUND_COUNT):
            # Shuffled, since whichever follows a large process starts on colder caches.
            for name in random.sample([*cases], len(cases)):
                samples_by_case[name].append(cases[name]())
    rows = [[name, *map(median, zip(*samples, strict=True))] for name, samples in samples_by_case.items()]
    print_table(["From spawn", "ms", "Peak MB", "`tools/list` bytes"], rows)
