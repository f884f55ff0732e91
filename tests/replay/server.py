"""Serves a tape over HTTP on loopback, with the public RPC's latency and rate limits. Replies are not compressed."""

import json
import tempfile
import threading
import time
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

from fly.sandbox.http_server import HttpServer, Response
from tests.replay.addresses import format_address, shift_address
from tests.replay.chain import Chain
from tests.replay.methods import RpcError, RpcMethods, render_error
from tests.support.market import MAINNET
from tests.support.providers import PUBLIC
from tests.support.rate_limiter import RateLimiter

LATENCY_SECONDS = 0.1


@dataclass
class Counters:
    """Rejected requests and calls count too."""

    round_trip_count: int = 0
    calls: list[dict] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # a message for each failed call or rejected request
    response_bytes: int = 0
    cpu_seconds: float = 0.0  # spent building replies
    overrun_seconds: float = 0.0  # the node's wall time that the latency did not cover

    @property
    def call_count(self):
        return len(self.calls)


class ReplayServer:
    """Without `is_limited` there is no latency, rate limit or batch limit. `head` defaults to the tape's last block."""

    def __init__(self, tape, is_limited=True, scale=1, head=None):
        self.chain, self.counters = Chain(tape, scale, head), Counters()
        self._methods, self._counters_lock = RpcMethods(self.chain), threading.Lock()
        self._limiter = RateLimiter(PUBLIC.max_requests, PUBLIC.max_cost) if is_limited else None
        self._latency_seconds = LATENCY_SECONDS if is_limited else 0
        self._directory = tempfile.TemporaryDirectory(prefix="fly-replay-")
        self._server = HttpServer(0)
        self._server.mount("/", self._serve_request)
        self.url = self._server.url
        self.env = {"FLY_RPC_URL": self.url, "FLY_DEPLOYMENT": str(self._write_deployment())}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._server.close()
        self._directory.cleanup()

    @property
    def head(self):
        return self.chain.head

    def advance_head(self, block):
        """Timestamps are stable, so the new head's is ahead of the wall clock by the skipped time."""
        self.chain.advance_head(block)

    def remove_limits(self):
        """For servers that start after this call."""
        self._limiter, self._latency_seconds = None, 0
        self._write_deployment()

    def get_copy_address(self, address, copy_index):
        """The counterpart of a tape's token, curve or wallet."""
        return format_address(shift_address(int(address, 16), copy_index))

    def measure_action(self, action):
        """Runs `action` and returns its result and the `Counters` of the requests that arrived meanwhile."""
        counters = self.counters = Counters()
        try:
            return action(), counters
        finally:
            self.counters = Counters()

    def _write_deployment(self):
        deployment = deepcopy(MAINNET) | {"rpc_url": self.url}
        if not self._limiter:
            deployment["requests_per_second"] = 0
        # A launchpad that starts after the tape would never be queried, which would understate the request count.
        for launchpad in deployment["launchpads"].values():
            launchpad["start_block"] = min(launchpad["start_block"], self.chain.tape.first_block)
        path = Path(self._directory.name) / "deployment.json"
        path.write_text(json.dumps(deployment), encoding="utf-8")
        return path

    def _serve_request(self, request):
        """The node's own time is part of the latency, so a reply that is built within it adds nothing."""
        due_at, started_cpu, counters = time.monotonic() + self._latency_seconds, time.thread_time(), self.counters
        response, calls, errors = self._build_response(request.body)
        remaining_seconds = due_at - time.monotonic()
        with self._counters_lock:
            counters.round_trip_count += 1
            counters.calls += calls
            counters.errors += errors
            counters.response_bytes += len(response.body)
            counters.cpu_seconds += time.thread_time() - started_cpu
            counters.overrun_seconds += max(0.0, -remaining_seconds)
        time.sleep(max(0.0, remaining_seconds))
        return response

    def _build_response(self, body):
        """Returns the response, the request's calls and the error messages."""
        try:
            payload = json.loads(body)
        except ValueError:
            return _reject_request(200, -32700, "parse error", [])
        is_batch = isinstance(payload, list)
        calls = payload if is_batch else [payload]
        if not calls or not all(isinstance(call, dict) and isinstance(call.get("method"), str) for call in calls):
            return _reject_request(200, -32600, "invalid request", [])
        if self._limiter and (len(calls) > PUBLIC.max_batch_size or not self._limiter.try_acquire(len(calls))):
            return _reject_request(*PUBLIC.rate_error, calls)
        replies, errors = zip(*map(self._methods.render_reply, calls), strict=True)
        chunks = [chunk for reply in replies for chunk in (b",", *reply)][1:]
        return Response(200, b"".join([b"[", *chunks, b"]"] if is_batch else chunks)), calls, list(filter(None, errors))


def _reject_request(http_status, code, message, calls):
    return Response(http_status, render_error(None, RpcError(message, code))), calls, [message]
