"""The long poll. One thread scans for all of a process's waiting calls, so they share its requests."""

import os
import re
import threading
import time
from hashlib import blake2b
from typing import NamedTuple

from fly.alerts.events import Event
from fly.alerts.journal import RETENTION_SECONDS, Journal, Progress
from fly.alerts.scanner import Scanner, ScanStatus
from fly.alerts.selection import Selection
from fly.core.errors import FlyError, create_argument_error
from fly.core.redact import log_crash
from fly.core.request_context import get_current_request

_MAX_PAGE_EVENTS = 40  # no more fit in a result
_MAX_WAITERS = 16  # half of a server's concurrent calls, so that a sale is never refused because of long polls
_CANCELLATION_POLL_SECONDS = 0.05
_RESPONSE_SECONDS = 1.0  # before the call's deadline


class Cursor(NamedTuple):
    subscription_id: str
    event_count: int  # of the events that precede it
    block: int  # after which a call with another selection starts

    def __str__(self) -> str:
        return f"{self.subscription_id}.{self.event_count}.{self.block}"

    def rewind_before(self, events: list[Event]) -> Cursor:
        """`events` are the last ones that precede this cursor."""
        block = min((self.block, *(event["block"] - 1 for event in events)))
        return Cursor(self.subscription_id, self.event_count - len(events), block)


class EventPage(NamedTuple):
    events: list[Event]
    next_cursor: Cursor
    progress: Progress
    status: ScanStatus


class _Waiter:
    def __init__(self, subscription_id: str) -> None:
        self.subscription_id = subscription_id
        self.scanned = threading.Event()
        self.status: ScanStatus | None = None  # of the latest successful scan
        self.error: FlyError | None = None  # of the latest scan


class EventFeed:
    def __init__(self, journal: Journal, scanner: Scanner) -> None:
        self._journal, self._scanner = journal, scanner
        self._lock = threading.Lock()
        self._waiters: list[_Waiter] = []
        self._is_running = False
        self._wake, self._cancelled = threading.Event(), threading.Event()

    def wait_for_events(self, selection: Selection, cursor_text: str | None, wait_seconds: float) -> EventPage:
        """Without a cursor it starts now. A cursor that is passed twice gives the same events twice."""
        subscription_id, event_count = self._open_subscription(selection, cursor_text)
        status = ScanStatus()
        if not self._read_events(subscription_id, event_count, 1):
            status = self.wait_for_scan(subscription_id, event_count, wait_seconds, is_urgent=not cursor_text)
        if status.is_expired:
            self._journal.delete_subscription(subscription_id)
        with self._journal.database.read_transaction():
            events = self._read_events(subscription_id, event_count, _MAX_PAGE_EVENTS + 1)
            subscription = self._journal.find_subscription(subscription_id)
        if not (subscription and subscription.progress):
            raise _create_timeout_error()
        cursor = Cursor(subscription_id, event_count + len(events), subscription.progress.scanned_block)
        next_cursor = cursor.rewind_before(events[_MAX_PAGE_EVENTS:])
        return EventPage(events[:_MAX_PAGE_EVENTS], next_cursor, subscription.progress, status)

    def wait_for_scan(
        self, subscription_id: str, event_count: float, wait_seconds: float, is_urgent: bool
    ) -> ScanStatus:
        """Until there are more than `event_count` events, or a scan has reached the head and the time is over.

        With `is_urgent` or no time to wait, a scan starts at once.
        """
        request, waiter, deadline = get_current_request(), _Waiter(subscription_id), time.monotonic() + wait_seconds
        self._add_waiter(waiter, is_urgent or not wait_seconds)
        try:
            while request.get_remaining_seconds() > _RESPONSE_SECONDS:
                if waiter.scanned.wait(_CANCELLATION_POLL_SECONDS):
                    waiter.scanned.clear()
                    subscription = self._journal.find_subscription(subscription_id)
                    if subscription is None or subscription.event_count > event_count:
                        return waiter.status or ScanStatus()
                request.raise_if_ended()
                status = waiter.status
                has_outcome = waiter.error or (status and status.shortfall != "time")
                if (status and status.is_expired) or (has_outcome and time.monotonic() >= deadline):
                    break
        finally:
            self._remove_waiter(waiter)
        if waiter.status is None and (error := waiter.error):
            raise FlyError(error.code, error.message, **error.details)
        return waiter.status or ScanStatus("time")

    def _open_subscription(self, selection: Selection, cursor_text: str | None) -> tuple[str, int]:
        """Its id, and the number of its events that the caller has had."""
        if not cursor_text:
            self._journal.create_subscription(subscription_id := f"w{os.urandom(6).hex()}", selection)
            return subscription_id, 0
        cursor = parse_cursor(cursor_text)
        subscription = self._journal.find_subscription(cursor.subscription_id)
        if not subscription or time.time() - subscription.used_at > RETENTION_SECONDS:
            raise _create_expired_error()
        self._read_events(subscription.id, cursor.event_count, 0)
        if subscription.selection == selection:
            self._journal.mark_read(subscription.id, cursor.event_count)
            return subscription.id, cursor.event_count
        # Derived from both, so that a retry of this call continues the same subscription.
        subscription_id = "w" + blake2b(f"{cursor}{selection.to_json()}".encode(), digest_size=6).hexdigest()
        self._journal.continue_subscription(subscription, cursor.event_count, cursor.block, subscription_id, selection)
        return subscription_id, 0

    def _read_events(self, subscription_id: str, event_count: int, limit: int) -> list[Event]:
        if (events := self._journal.read_events(subscription_id, event_count, limit)) is None:
            raise _create_expired_error()
        return events

    def _add_waiter(self, waiter: _Waiter, is_urgent: bool) -> None:
        with self._lock:
            if len(self._waiters) >= _MAX_WAITERS:
                raise FlyError(
                    "busy", f"{_MAX_WAITERS} calls are waiting for events already. Retry when one has ended."
                )
            self._waiters.append(waiter)
            if is_urgent:
                self._wake.set()
            if not self._is_running:
                threading.Thread(target=self._run_scans, daemon=True).start()
                self._is_running = True

    def _remove_waiter(self, waiter: _Waiter) -> None:
        with self._lock:
            self._waiters.remove(waiter)
            if not self._waiters:
                self._cancelled.set()

    def _run_scans(self) -> None:
        while True:
            self._wake.wait(self._scanner.pacer.get_delay_seconds())
            with self._lock:
                self._wake.clear()
                waiters, self._cancelled, self._is_running = [*self._waiters], threading.Event(), bool(self._waiters)
            if not waiters:
                return
            statuses, error = dict[str, ScanStatus](), None
            try:
                statuses = self._scanner.scan_subscriptions({each.subscription_id for each in waiters}, self._cancelled)
            except FlyError as raised:
                error = raised
            except Exception:
                log_crash()
                error = FlyError("internal", "Fly had an internal error. The details are in the server's log.")
            for waiter in waiters:
                waiter.status, waiter.error = statuses.get(waiter.subscription_id, waiter.status), error
                waiter.scanned.set()


def parse_cursor(text: str) -> Cursor:
    if not (match := re.fullmatch(r"(w[0-9a-f]{12})\.([0-9]{1,12})\.([0-9]{1,12})", text.strip())):
        raise create_argument_error("cursor", "must be a next_cursor from this tool")
    return Cursor(match[1], int(match[2]), int(match[3]))


def _create_expired_error() -> FlyError:
    return FlyError(
        "cursor_expired",
        "The cursor has expired, so the events since it cannot be listed: it is over a day old, from another "
        "FLY_STATE_DIR, or older than the index has room for. Call again without it to start from now.",
    )


def _create_timeout_error() -> FlyError:
    return FlyError("timeout", "The node did not return its latest block before the call's timeout.")
