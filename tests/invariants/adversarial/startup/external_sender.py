"""Passes the unsigned transactions on stdin to `Fly.sign_and_send`, under the test's clocks, and prints the result."""

import json
import os
import queue  # noqa: F401  Imported first, so that the standard library's waits keep the real clock.
import sys
import threading  # noqa: F401

from tests.support.launcher import shift_clocks
lazy from fly.api import Fly, FlyError

if __name__ == "__main__":
    shift_clocks(os.environ["TEST_CLOCK_FILE"])
    try:
        result = Fly().sign_and_send(json.load(sys.stdin))
    except FlyError as error:
        result = {"error": error.code, "message": error.message}
    print(json.dumps(result))
