"""Starts servers whose background processes share the test's clocks and end with the test."""

import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.mcp.harness import TIMEOUT_SECONDS
from tests.support.servers import ServerFactory
from tests.support.shared_data import ROOT

_STARTUP_DIRECTORY = Path(__file__).with_name("startup")


class SupervisedServerFactory(ServerFactory):
    def __init__(self, directory, root=ROOT):
        """`root` holds the `fly` package to run, and tests/support/launcher.py."""
        super().__init__(directory)
        self._root = root
        self._options = ()
        self._supervisor = socket.create_server(("127.0.0.1", 0), backlog=128)
        self._supervisor.setblocking(False)
        self._connections = []  # one for each background process that has started

    def build_command(self, *arguments):
        launcher = self._root / "tests" / "support" / "launcher.py"
        return [sys.executable, str(launcher), *super().build_command(*arguments, *self._options)[2:]]

    def build_environment(self, chain, key=None, **settings):
        return super().build_environment(chain, key, **settings) | {
            "PYTHONPATH": os.pathsep.join(map(str, (_STARTUP_DIRECTORY, self._root))),
            "TEST_CLOCK_FILE": str(self._clock),
            "TEST_SUPERVISOR_PORT": str(self._supervisor.getsockname()[1]),
        }

    def start_with_options(self, options, *arguments):
        """`options` follow `fly mcp`; `arguments` are those of `start_with_environment`."""
        self._options = options
        try:
            return self.start_with_environment(*arguments)
        finally:
            self._options = ()

    def run_external_sender(self, env, transactions):
        command, stdin_text = [sys.executable, _STARTUP_DIRECTORY / "external_sender.py"], json.dumps(transactions)
        completed = subprocess.run(command, env=env, input=stdin_text, capture_output=True, text=True, timeout=120)
        assert completed.returncode == 0, completed
        return json.loads(completed.stdout)

    def accept_background_processes(self):
        """Returns how many have started so far."""
        with suppress(BlockingIOError):
            while True:
                self._connections.append(self._supervisor.accept()[0])
        return len(self._connections)

    def __exit__(self, *details):
        super().__exit__(*details)
        self.accept_background_processes()
        self._supervisor.close()
        for connection in self._connections:
            with connection, suppress(OSError):
                connection.settimeout(TIMEOUT_SECONDS)
                connection.shutdown(socket.SHUT_WR)
                connection.recv(1)  # returns once the process has ended
