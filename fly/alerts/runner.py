"""Scans one webhook's alerts and delivers their notifications, in whichever process holds their lock."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from fly.alerts.journal import Journal
from fly.alerts.notifier import MAX_EVENTS_PER_ALERT, AlertNotifier
from fly.core.errors import FlyError
from fly.core.redact import log_crash, log_warning, redact_text
from fly.wallet.locks import try_lock
lazy from fly.alerts.scanner import Scanner

_POLL_SECONDS = 0.25
_OUTAGE_SECONDS, _NOTICE_INTERVAL_SECONDS = 300, 6 * 3600
_GAP_NOTICE = (
    "They were not checked or delivered for over a day, or FLY_INDEX_MAX_MB has no room for the blocks since, so "
    "events were missed. They continue from now."
)


def get_runner_lock_path(journal: Journal, destination: str) -> str:
    return journal.database.get_lock_path(f"runner-{destination}")


class AlertRunner:
    def __init__(self, journal: Journal, notifier: AlertNotifier, get_scanner: Callable[[], Scanner]) -> None:
        self._journal, self._notifier, self._get_scanner = journal, notifier, get_scanner
        self._destination = notifier.outbox.destination
        self._failing_since: float | None = None
        self._notified_at: dict[str, float] = {}  # by the notice's event name

    def has_alerts(self) -> bool:
        with suppress(FlyError):
            return bool(self._journal.list_alerts(self._destination))
        return True

    def has_backlog(self) -> bool:
        return self._notifier.has_backlog()

    def run_alerts(self, stop_event: threading.Event, may_run: Callable[[], bool] = lambda: True) -> None:
        """Returns once `stop_event` is set. No `FlyError` ends the loop."""
        while not stop_event.is_set():
            with suppress(FlyError):
                if may_run() and (self.has_alerts() or self.has_backlog()):
                    with try_lock(
                        get_runner_lock_path(self._journal, self._destination), timeout=_POLL_SECONDS
                    ) as is_held:
                        if is_held:
                            self._run_as_leader(stop_event, may_run)
            stop_event.wait(_POLL_SECONDS)

    def _run_as_leader(self, stop_event: threading.Event, may_run: Callable[[], bool]) -> None:
        """Delivery has its own thread, so that a slow webhook delays no scan."""
        delivery_ended, scanner = threading.Event(), self._get_scanner()
        threading.Thread(target=self._notifier.outbox.run_worker, args=(delivery_ended,), daemon=True).start()
        try:
            while not stop_event.is_set() and may_run() and (self.has_alerts() or self.has_backlog()):
                if not scanner.pacer.get_delay_seconds():
                    self._scan_alerts(scanner, stop_event)
                self._notifier.enqueue_events()
                stop_event.wait(min(_POLL_SECONDS, scanner.pacer.get_delay_seconds() or _POLL_SECONDS))
        finally:
            delivery_ended.set()

    def _scan_alerts(self, scanner: Scanner, stop_event: threading.Event) -> None:
        """An alert with a full backlog catches up later, so that a failing webhook cannot fill the disk."""
        alerts = self._journal.list_alerts(self._destination)
        if not (ids := [alert.id for alert in alerts if alert.unread_count < MAX_EVENTS_PER_ALERT]):
            return
        try:
            statuses = scanner.scan_subscriptions(ids, stop_event)
        except FlyError as error:
            if not stop_event.is_set():
                self._report_failure(redact_text(error.message))
        except Exception:
            log_crash()
            self._report_failure("Fly had an internal error.")
        else:
            self._failing_since = None
            if expired_ids := [key for key, status in statuses.items() if status.is_expired]:
                with self._journal.database.write_transaction():
                    for alert_id in expired_ids:
                        self._journal.restart_subscription(alert_id)
                    self._send_notice("gap", _GAP_NOTICE)

    def _report_failure(self, message: str) -> None:
        if self._failing_since is None:
            self._failing_since = time.monotonic()
            log_warning(f"Fly cannot check its alerts and will retry: {message}")
        self._journal.record_error(self._destination, message)
        if time.monotonic() - self._failing_since >= _OUTAGE_SECONDS:
            self._send_notice("unchecked", f"They cannot be checked, and will catch up when they can. {message}")

    def _send_notice(self, event_name: str, message: str) -> None:
        if time.monotonic() - self._notified_at.get(event_name, -math.inf) >= _NOTICE_INTERVAL_SECONDS:
            self._notified_at[event_name] = time.monotonic()
            self._notifier.enqueue_notice(event_name, message)
