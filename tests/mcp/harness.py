"""Drives a server over real pipes: the fake one, unless another command is given."""

import json
import sys
import threading
from pathlib import Path
from queue import SimpleQueue

from fly.mcp.protocol import LEGACY, MODERN
from tests.support.fork_client import fork_servers

ROOT = Path(__file__).parents[2]
FAKE_SERVER_COMMAND = [sys.executable, "-m", "tests.mcp.fake_server"]
REVISIONS = [*LEGACY, MODERN]
META_PREFIX = "io.modelcontextprotocol/"
ELICITATION_CAPABILITIES = {"elicitation": {}}
# Only prevents an unresponsive server from blocking the suite.
TIMEOUT_SECONDS = 60


def build_request(request_id, method, /, **params):
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


def build_cancellation(request_id):
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request_id}}


def build_modern_meta(capabilities=None, revision=MODERN):
    return {META_PREFIX + "protocolVersion": revision, META_PREFIX + "clientCapabilities": capabilities or {}}


def parse_tool_result(reply):
    (block,) = reply["result"]["content"]
    return json.loads(block["text"])


class StdioServer:
    def __init__(self, revision, *options, capabilities=None, command=FAKE_SERVER_COMMAND, env=None):
        self.process = fork_servers.start_script([*command, *options], env, cwd=ROOT)
        self.meta = build_modern_meta(capabilities) if revision == MODERN else {}
        self._stdout_lines = _start_line_reader(self.process.stdout)
        self._stderr_lines = _start_line_reader(self.process.stderr)
        if revision in LEGACY:
            self.initialize_response = self.send_request(
                "initialize", protocolVersion=revision, capabilities=capabilities or {}
            )
            self.send_message({"jsonrpc": "2.0", "method": "notifications/initialized"})

    def write_bytes(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def send_message(self, message):
        self.write_bytes(json.dumps(message).encode() + b"\n")

    def read_message(self):
        return json.loads(self._stdout_lines.get(timeout=TIMEOUT_SECONDS).decode("ascii"))

    def read_log_line(self):
        return self._stderr_lines.get(timeout=TIMEOUT_SECONDS).decode().strip()

    def send_request(self, method, /, **params):
        self.send_message(build_request(0, method, **{"_meta": self.meta, **params}))
        return self.read_message()

    def send_tool_call(self, name, /, **arguments):
        return self.send_request("tools/call", name=name, arguments=arguments)

    def start_tool_call(self, request_id, name, action):
        """Starts a call, and returns its first progress notification once it is running."""
        meta = {**self.meta, "progressToken": request_id}
        self.send_message(build_request(request_id, "tools/call", name=name, arguments={"do": action}, _meta=meta))
        return self.read_message()

    def shut_down(self):
        """Closes stdin, and returns the unread replies and log of a clean exit."""
        self.process.stdin.close()
        assert self.process.wait(TIMEOUT_SECONDS) == 0
        replies = [json.loads(line) for line in _iter_remaining_lines(self._stdout_lines)]
        return replies, b"".join(_iter_remaining_lines(self._stderr_lines)).decode()


def _start_line_reader(stream):
    lines = SimpleQueue()

    def read_lines():
        with stream:
            for line in stream:
                lines.put(line)
        lines.put(b"")

    threading.Thread(target=read_lines, daemon=True).start()
    return lines


def _iter_remaining_lines(lines):
    return iter(lambda: lines.get(timeout=TIMEOUT_SECONDS), b"")
