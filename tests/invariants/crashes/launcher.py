"""Runs the real server and kills it partway through a send: `python launcher.py TRIGGER_FILE CLOCK_FILE ARGUMENTS...`.

The trigger file, read when the signer is next entered, holds n. The process dies just before the nth line of the send
path that it has not yet run in the present step, so that counting up from 0 visits every line of every step.
A send that ends before that line removes the file.
"""

import os
import runpy
import signal
import sys
import threading
from pathlib import Path

SEND_PATH = {
    *("execution/sender.py", "execution/executor.py", "execution/tracker.py", "execution/idempotency.py"),
    *("strategies/legs.py", "strategies/bookkeeping.py", "custody/withdrawal.py", "cli/commands/withdraw.py"),
    *("wallet/signer.py", "wallet/ledger.py", "mcp/dispatcher.py", "notifications/outbox.py"),
}
_ENDS = ("_execute_call", "send_leg", "_run_withdrawal")  # of a call, a strategy's leg and a command


class CrashTrigger:
    def __init__(self, path):
        self._path = path
        self._thread = None
        self._lines_left = 0
        self._seen = set()

    def on_call(self, frame, event, argument):
        code = frame.f_code
        if code.co_filename.replace(os.sep, "/").rpartition("/fly/")[2] not in SEND_PATH:
            return None
        if code.co_qualname == "Signer.sign_step":
            self._seen.clear()
            if self._thread is None and self._path.exists():
                self._thread, self._lines_left = threading.get_ident(), int(self._path.read_text())
        return self._on_line

    def _on_line(self, frame, event, argument):
        location = (frame.f_code.co_filename, frame.f_lineno)
        is_armed = threading.get_ident() == self._thread
        if is_armed and event == "line" and location not in self._seen:
            self._seen.add(location)
            if self._lines_left == 0:
                os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
            self._lines_left -= 1
        if is_armed and event == "return" and frame.f_code.co_name in _ENDS:
            self._thread = None
            self._path.unlink()
        return self._on_line


if __name__ == "__main__":
    set_trace = sys.settrace if "withdraw" in sys.argv else threading.settrace  # a command sends on its main thread
    set_trace(CrashTrigger(Path(sys.argv.pop(1))).on_call)
    runpy.run_path(str(Path(__file__).parents[2] / "support" / "launcher.py"), run_name="__main__")
