"""Starts Python scripts from `fork_server.py`, which saves each one the import of Fly's dependencies.

A script runs as a child of this process, so signals, exit codes and pipes are the kernel's own, as after an exec.
"""

import ctypes
import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

from tests.support import fork_server

PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
PR_SET_CHILD_SUBREAPER = 36
# The interpreter reads these at startup, so each combination of their values has its own fork server.
STARTUP_VARIABLE_PREFIXES = ("PYTHON", "LANG", "LC_", "TZ", "LD_")


class ForkServerPool:
    """Forks only inside a `with` block. Benchmarks use none, so they measure a full startup."""

    def __init__(self):
        self._is_enabled = False
        self._servers = {}
        self._lock = threading.Lock()

    def start_script(self, command, env, **options):
        """Like `subprocess.Popen` with three pipes. `command` is the interpreter, a script and its arguments."""
        if self._is_enabled and command[0] == sys.executable and os.path.isabs(command[1]):
            return _ForkedProcess(self._fork_script, command, env=env, **PIPES | options)
        return subprocess.Popen(command, env=env, **PIPES | options)

    def _fork_script(self, argv, cwd, env, descriptors):
        variables = frozenset(item for item in env.items() if item[0].startswith(STARTUP_VARIABLE_PREFIXES))
        with self._lock:
            if variables not in self._servers:
                self._servers[variables] = _start_fork_server(dict(variables))
            process, connection = self._servers[variables]
            with _adopt_orphans():
                socket.send_fds(connection, [json.dumps({"argv": argv, "cwd": cwd, "env": env}).encode()], descriptors)
                pid, confirmation = connection.recv(32), connection.recv(32)
        assert confirmation, f"The fork server exited: {process.communicate()[1].decode()}"
        return int(pid)

    def __enter__(self):
        self._is_enabled = sys.platform == "linux" and not os.environ.get("NO_FORK_SERVER")
        return self

    def __exit__(self, *_):
        self._is_enabled = False
        while self._servers:
            _, (process, connection) = self._servers.popitem()
            connection.close()
            process.communicate()


class _ForkedProcess(subprocess.Popen):
    """Replaces only the step of `Popen` that forks and executes, for which it has no public hook."""

    def __init__(self, fork_script, command, **options):
        self._fork_script = fork_script
        super().__init__(command, **options)

    def _execute_child(self, args, _executable, _preexec_fn, _close_fds, _pass_fds, cwd, env, *parameters):
        stdin, _, _, stdout, _, stderr = pipe_descriptors = parameters[3:9]
        env = {name: os.fsdecode(value) for name, value in (os.environ if env is None else env).items()}
        argv = [os.fsdecode(argument) for argument in args[1:]]
        self.pid = self._fork_script(argv, os.path.abspath(cwd or os.curdir), env, [stdin, stdout, stderr])
        self._child_created = True
        self._close_pipe_fds(*pipe_descriptors)


def _start_fork_server(env):
    """Its standard streams are pipes, because forked processes inherit the buffering that Python chose for them."""
    connection, server_socket = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with server_socket:
        command = [sys.executable, fork_server.__file__, str(server_socket.fileno())]
        return subprocess.Popen(command, env=env, pass_fds=[server_socket.fileno()], **PIPES), connection


@contextmanager
def _adopt_orphans():
    """Makes this process a subreaper only for the block, so that Fly's background process is still orphaned."""
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    if prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1)):
        raise OSError(ctypes.get_errno(), "prctl(PR_SET_CHILD_SUBREAPER) failed; set NO_FORK_SERVER=1")
    try:
        yield
    finally:
        prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(0))


fork_servers = ForkServerPool()
