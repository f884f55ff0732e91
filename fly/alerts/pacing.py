"""Spaces scans so that they average at most one request a second."""

import math
import time

# With two round trips of the public RPC, an event is noticed within 2 seconds.
_SCAN_INTERVAL_SECONDS = 1.5
_SECONDS_PER_REQUEST = 1.0
_BURST_REQUEST_COUNT = 20
_MAX_DELAY_SECONDS, _CATCH_UP_DELAY_SECONDS = 10, 0.1


class ScanPacer:
    def __init__(self) -> None:
        self._next_scan_at = self._drained_at = -math.inf  # the second is that of a leaky bucket of requests

    def get_delay_seconds(self) -> float:
        return max(0.0, self._next_scan_at - time.monotonic())

    def record_scan(self, started_at: float, request_count: int, is_behind: bool) -> None:
        """A scan that `is_behind` is a fill, which the node's own rate budget paces."""
        now, burst_seconds = time.monotonic(), _BURST_REQUEST_COUNT * _SECONDS_PER_REQUEST
        if is_behind:
            self._next_scan_at = now + _CATCH_UP_DELAY_SECONDS
            return
        drained_at = max(self._drained_at, started_at) + request_count * _SECONDS_PER_REQUEST
        self._drained_at = min(drained_at, now + burst_seconds + _MAX_DELAY_SECONDS)
        self._next_scan_at = max(started_at + _SCAN_INTERVAL_SECONDS, self._drained_at - burst_seconds)
