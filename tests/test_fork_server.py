"""A forked script must behave like an executed one, or the tests that start Fly through the fork server prove less."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.support.fork_client import PIPES, fork_servers

SCRIPT = """
import atexit, json, os, signal, sys

streams = [(each.encoding, each.errors, each.line_buffering, each.isatty()) for each in (sys.stdin, sys.stdout)]
handlers = [str(signal.getsignal(number)) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGPIPE)]
fly_modules = [name for name in sys.modules if name.partition(".")[0] == "fly"]
process = [os.getppid(), os.getcwd(), os.getsid(0), sorted(os.listdir("/proc/self/fd")), dict(os.environ)]
print(json.dumps([__name__, sys.argv, sys.path, streams, handlers, fly_modules, process]), flush=True)
atexit.register(print, "exiting", file=sys.stderr)
sys.exit(int(input()))
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the fork server runs only on Linux")


@pytest.fixture
def command(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    return [sys.executable, str(tmp_path / "script.py"), "é", ""]


def test_a_forked_script_has_the_state_output_and_exit_code_of_an_executed_one(command, tmp_path):
    env = {"HOME": str(tmp_path), "LC_ALL": "C.UTF-8", "PYTHONIOENCODING": "ascii"}
    forked = fork_servers.start_script(command, env, cwd=tmp_path)
    executed = subprocess.Popen(command, env=env, cwd=tmp_path, **PIPES)
    assert forked.communicate(b"7\n") == executed.communicate(b"7\n")
    assert forked.returncode == executed.returncode == 7


def test_a_forked_script_is_a_child_that_reports_the_signal_that_killed_it(command):
    with fork_servers.start_script(command, None) as process:
        parent_pid = json.loads(process.stdout.readline())[-1][0]
        process.kill()
    assert (parent_pid, process.returncode) == (os.getpid(), -signal.SIGKILL)
