"""Runs a `fly` command whose stdin is a pseudo-terminal, as the operator's is."""

import os
import subprocess

import pytest

from tests.support.fork_client import fork_servers
from tests.support.servers import COMMAND_TIMEOUT_SECONDS

_PROMPT_SUFFIX = b" to approve: "


def run_at_terminal(servers, env, *arguments, answer=None, on_prompt=None):
    """Types `answer`, by default the command's name. `on_prompt` is called first, while the command waits for it."""
    controller, terminal = pytest.importorskip("pty").openpty()
    servers.skip_send_interval()
    try:
        with fork_servers.start_script(servers.build_command(*arguments), env, stdin=terminal) as process:
            try:
                shown = b""
                while on_prompt and not shown.endswith(_PROMPT_SUFFIX):
                    chunk = os.read(process.stderr.fileno(), 4096)
                    assert chunk, f"The command exited without a prompt: {shown}"
                    shown += chunk
                if on_prompt:
                    on_prompt()
                os.write(controller, f"{arguments[0] if answer is None else answer}\n".encode())
                stdout, stderr = process.communicate(timeout=COMMAND_TIMEOUT_SECONDS)
            finally:
                process.kill()
    finally:
        os.close(controller)
        os.close(terminal)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout.decode(), (shown + stderr).decode())
