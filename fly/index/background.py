"""Continues, on a thread of the lowest priority, a fill for which a call had no time."""

import threading
import time
from collections.abc import Callable

from fly.core.errors import FlyError
from fly.core.redact import log_crash
from fly.core.request_context import Priority, RequestContext
from fly.index.snapshot import Index, IndexSnapshot

_MAX_JOBS = 4
_RETRY_SECONDS = (1, 5, 30, 120)

type FillJob = Callable[[IndexSnapshot], bool]  # returns False if its deadline came first


class BackgroundFill:
    """The thread is a daemon, and each response is stored as it arrives, so the process may end at any moment."""

    def __init__(self, index: Index, is_enabled: bool) -> None:
        self._index, self._is_enabled = index, is_enabled
        self._lock = threading.Lock()
        self._jobs: dict[object, FillJob] = {}
        self._is_running = False

    def submit_job(self, key: object, job: FillJob) -> None:
        """Replaces a job with the same `key`. The latest job runs first."""
        if not self._is_enabled:
            return
        with self._lock:
            self._jobs.pop(key, None)
            self._jobs = dict([*self._jobs.items(), (key, job)][-_MAX_JOBS:])
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._run_jobs, daemon=True).start()

    def _run_jobs(self) -> None:
        delays = iter(_RETRY_SECONDS)
        while entry := self._select_job():
            key, job = entry
            try:
                with RequestContext(priority=Priority.BACKGROUND):
                    is_finished = self._index.run_query(job)
                delays = iter(_RETRY_SECONDS)
            except FlyError:  # the next call reports a lasting error
                delay = next(delays, 0)
                is_finished = not delay
                time.sleep(delay)
            except Exception:
                log_crash()
                is_finished = True
            if is_finished:
                with self._lock:
                    self._jobs.pop(key, None)

    def _select_job(self) -> tuple[object, FillJob] | None:
        with self._lock:
            self._is_running = bool(self._jobs)
            return next(reversed(self._jobs.items()), None)
