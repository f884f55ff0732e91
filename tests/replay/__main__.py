"""The command line of `bin/replay`."""

import argparse
import gc
import json
import lzma
import signal
import sys
import time
from contextlib import suppress

from tests.replay.server import ReplayServer
from tests.replay.tape import Tape


def main():
    parser = argparse.ArgumentParser(prog="bin/replay", description="Serve a recorded day as a node on loopback.")
    parser.add_argument("tape", metavar="TAPE", help="a .jsonl.xz file")
    parser.add_argument("--unlimited", action="store_true", help="no latency or rate limit; the log limits remain")
    parser.add_argument("--scale", type=int, default=1, metavar="N", help="serve N copies of each launch")
    parser.add_argument("--head", type=int, metavar="BLOCK", help="serve the tape only up to this block")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # so that the deployment file is removed
    gc.disable()  # the tape's objects are never freed, so collections would only traverse them
    try:
        tape = Tape(options.tape)
    except (OSError, EOFError, lzma.LZMAError, ValueError, LookupError, TypeError) as error:
        parser.error(f"TAPE {options.tape} cannot be loaded: {error}")
    gc.freeze()
    gc.enable()
    try:
        server = ReplayServer(tape, is_limited=not options.unlimited, scale=options.scale, head=options.head)
    except ValueError as error:
        parser.error(str(error))
    with suppress(KeyboardInterrupt), server:
        print(json.dumps({"env": server.env}), flush=True)
        while True:
            time.sleep(3600)


main()
