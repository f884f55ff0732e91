"""Imports Fly's dependencies once, then forks a process for each request: `python fork_server.py SOCKET_FD`.

A request holds a script with its arguments, working directory and environment, and carries its three standard streams.
`fork_client.py` sends the requests. The server exits when the socket closes.
"""

import gc
import json
import os
import runpy
import socket
import sys
from importlib import import_module
from pathlib import Path

MAX_REQUEST_BYTES = 2**18
PRELOADED_MODULES = (
    "fly.evm.eth_imports",  # imports eth-abi and eth-keys as the product does
    *("Crypto.Hash.keccak", "argparse", "base64", "contextvars", "encodings.idna", "fractions", "glob", "http.client"),
    *("mmap", "pkgutil", "queue", "sqlite3", "subprocess"),
)


def preload_dependencies():
    """Unloads Fly's own modules, so that each process imports them itself: in its own order, and from its own copy."""
    sys.path[0] = str(Path(__file__).parents[2])
    for name in PRELOADED_MODULES:
        import_module(name)
    for name in [name for name in sys.modules if name.partition(".")[0] == "fly"]:
        del sys.modules[name]
    gc.freeze()  # a collection in a forked process would otherwise copy every page


def serve_requests(connection):
    """Returns only in a forked process, with its request and file descriptors."""
    while True:
        request, descriptors, _, _ = socket.recv_fds(connection, MAX_REQUEST_BYTES, 3)
        if not request:
            os._exit(0)
        # The intermediate process exits at once, so the kernel reparents the new one to the client, a subreaper.
        if (intermediate_pid := os.fork()) == 0:
            if (pid := os.fork()) == 0:
                return json.loads(request), descriptors
            connection.send(str(pid).encode())
            os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)
        if os.waitpid(intermediate_pid, 0)[1]:
            sys.exit("The intermediate process could not fork.")
        connection.send(b"reparented")


def run_script(request, descriptors):
    for target, descriptor in enumerate(descriptors):
        os.dup2(descriptor, target)
        os.close(descriptor)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv = request["argv"]
    sys.path[0] = os.path.dirname(sys.argv[0])
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    preload_dependencies()
    with socket.socket(fileno=int(sys.argv[1])) as connection:
        script = serve_requests(connection)
    run_script(*script)
