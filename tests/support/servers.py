"""Runs the real server as a subprocess on stdio, with a home directory and clocks that the test controls."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

from fly.wallet.locks import try_lock
from tests.mcp.harness import StdioServer, parse_tool_result
from tests.support import launcher
from tests.support.fork_client import fork_servers

DEFAULT_POLICY_SETTINGS = {"ENABLE_WRITES": "1", "MAX_PER_TX": "ETH=0.05,USDG=100"}
SEND_INTERVAL_SECONDS = 5
KILL_TIMEOUT_SECONDS = 60
COMMAND_TIMEOUT_SECONDS = 120


def get_error_message(result):
    """The message of an error result, or the first reason of a rejection."""
    return result.get("message") or result["reasons"][0]


class ServerProcess(StdioServer):
    def __init__(self, servers, env, revision, capabilities, arguments=()):
        super().__init__(revision, capabilities=capabilities, command=servers.build_command("mcp", *arguments), env=env)
        self.servers = servers
        self.env = env

    def list_tools(self):
        return {tool["name"]: tool for tool in self.send_request("tools/list")["result"]["tools"]}

    def call_tool(self, tool, /, **arguments):
        """Returns the parsed result or error. `tool` omits the `fly_` prefix."""
        return parse_tool_result(self.send_tool_call(f"fly_{tool}", **arguments))

    def call_tool_checked(self, tool, /, **arguments):
        result = self.call_tool(tool, **arguments)
        assert "error" not in result, result
        return result

    def send_plan(self, plan, **arguments):
        """Advances the wall clock past the minimum send interval first, so that the test does not wait."""
        assert "prepared_id" in plan, plan
        self.servers.skip_send_interval()
        return self.call_tool("send_prepared", prepared_id=plan["prepared_id"], **arguments)

    def prepare_and_send(self, kind, /, **arguments):
        """Calls `prepare_{kind}`, sends the plan and asserts that its status is `ok`."""
        result = self.send_plan(self.call_tool_checked(f"prepare_{kind}", **arguments))
        assert result.get("status") == "ok", result
        return result

    def kill(self):
        self.process.kill()
        self.process.wait()
        with suppress(OSError):
            self.process.stdin.close()


class ServerFactory:
    def __init__(self, directory):
        self._directory = directory
        self.home = directory / "home"
        self.home.mkdir()
        self.state_directory = self.home / ".fly-mcp"
        self._clock = directory / "clock"
        self._clock.write_bytes(launcher.OFFSETS.pack(0, 0))
        self.wall_offset = self._monotonic_offset = 0
        self._processes = []

    def build_command(self, *arguments):
        return [sys.executable, launcher.__file__, str(self._clock), *map(str, arguments)]

    def build_environment(self, chain, key=None, **settings):
        """`settings` omit the `FLY_` prefix, and None unsets one. `key` adds `DEFAULT_POLICY_SETTINGS`."""
        settings = {"BACKGROUND": 0} | ({"PRIVATE_KEY": key, **DEFAULT_POLICY_SETTINGS} if key else {}) | settings
        inherited = {name: value for name, value in os.environ.items() if not name.upper().startswith("FLY")}
        env = inherited | {"HOME": self.home, "USERPROFILE": self.home} | chain.env
        env |= {f"FLY_{name}": value for name, value in settings.items()}
        return {name: str(value) for name, value in env.items() if value is not None}

    def start_server(self, chain, key=None, revision="2025-11-25", capabilities=None, **settings):
        return self.start_with_environment(self.build_environment(chain, key, **settings), revision, capabilities)

    def start_with_environment(self, env, revision="2025-11-25", capabilities=None, arguments=()):
        self._processes.append(ServerProcess(self, env, revision, capabilities, arguments))
        return self._processes[-1]

    def run_command(self, env, *arguments, stdin_text=""):
        """Runs a `fly` command to completion."""
        with fork_servers.start_script(self.build_command(*arguments), env, encoding="utf-8") as process:
            try:
                stdout, stderr = process.communicate(stdin_text, timeout=COMMAND_TIMEOUT_SECONDS)
            finally:
                process.kill()
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def run_json(self, env, *arguments):
        completed = self.run_command(env, *arguments, "--json")
        assert completed.returncode == 0, completed
        return json.loads(completed.stdout)

    def advance_clocks(self, wall=0, monotonic=0):
        self.wall_offset += wall
        self._monotonic_offset += monotonic
        with self._clock.open("r+b") as file:
            file.write(launcher.OFFSETS.pack(self.wall_offset, self._monotonic_offset))

    def skip_send_interval(self):
        self.advance_clocks(wall=SEND_INTERVAL_SECONDS)

    def kill_background_processes(self):
        """Covers every state directory under the test's directory. Returns once each has released its lock."""
        for record_path in list(self._directory.rglob("background-*.json")):
            lock_path, pid = str(record_path.with_suffix(".lock")), json.loads(record_path.read_bytes())["pid"]
            with try_lock(lock_path, shared=True) as is_free, suppress(ProcessLookupError):
                if not is_free:  # otherwise `pid` may belong to another process by now
                    os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))
            record_path.unlink()  # a process that has not taken its lock yet ends when its record is gone
            with try_lock(lock_path, timeout=KILL_TIMEOUT_SECONDS) as is_held:
                assert is_held, f"Background process {pid} still holds {lock_path}."

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
        self.kill_background_processes()
