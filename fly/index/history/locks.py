"""Coordinates the history fills of a process's parallel calls."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from weakref import WeakValueDictionary

from fly.core.request_context import get_current_request
from fly.core.shared_property import shared_property

POLL_SECONDS = 0.1

type _Job = tuple[Callable[[], None], Future[None]]


class TokenLocks:
    def __init__(self) -> None:
        self.short_reads = threading.RLock()
        self.long_fill = threading.Lock()


class FillLocks:
    def __init__(self) -> None:
        self._tokens: WeakValueDictionary[str, TokenLocks] = WeakValueDictionary()
        self._guard = threading.Lock()

    def get_token_locks(self, token: str) -> TokenLocks:
        with self._guard:
            return self._tokens.setdefault(token, TokenLocks())

    @contextmanager
    def lock_token(self, token: str) -> Iterator[None]:
        """For reads whose results are stored, so that the calls that wait do not repeat them."""
        locks = self.get_token_locks(token)
        while not locks.short_reads.acquire(timeout=POLL_SECONDS):
            get_current_request().raise_if_ended()
        try:
            yield
        finally:
            locks.short_reads.release()

    def run_large_batch(self, fetch_batch: Callable[[], None]) -> None:
        """Batches run in order on one thread, which bounds memory: allocators retain freed memory for each thread."""
        future = Future[None]()
        self._jobs.put((partial(copy_context().run, fetch_batch), future))
        try:
            while wait([future], POLL_SECONDS).not_done:
                get_current_request().raise_if_ended()
        finally:
            future.cancel()
        future.result()

    @shared_property
    def _jobs(self) -> SimpleQueue[_Job]:
        jobs = SimpleQueue[_Job]()
        # A daemon, so that a slow node cannot keep the process alive.
        threading.Thread(target=_run_jobs, args=(jobs,), daemon=True).start()
        return jobs


def _run_jobs(jobs: SimpleQueue[_Job]) -> None:
    while True:
        job, future = jobs.get()
        if future.set_running_or_notify_cancel():
            try:
                job()
            except Exception as error:
                future.set_exception(error)
            else:
                future.set_result(None)
