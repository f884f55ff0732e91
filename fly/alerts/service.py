"""Adds, removes and lists alerts. An alert belongs to the webhook under which it was added, and goes to no other."""

import math
import os
import threading
from collections.abc import Callable
from typing import NamedTuple

from fly.alerts.journal import Journal, Subscription
from fly.alerts.runner import AlertRunner, get_runner_lock_path
from fly.alerts.selection import Selection
from fly.core.errors import FlyError
from fly.detached import ALERTS, ProcessLauncher, explain_unavailable
from fly.settings import Settings
from fly.wallet.locks import is_locked_exclusively
lazy from fly.alerts.feed import EventFeed
lazy from fly.alerts.scanner import ScanStatus

MAX_ALERTS = 50
_HAS_PROCESS = "A background process with no key checks it, also with no client open."
_NEEDS_PROCESS = "alerts are checked only while a server or `fly alerts run` is running"


class AddedAlert(NamedTuple):
    alert: Subscription
    status: ScanStatus
    message: str  # how it runs


class AlertService:
    def __init__(
        self,
        settings: Settings,
        journal: Journal,
        destination: str,
        get_feed: Callable[[], EventFeed],
        starts_background: bool,
        is_terminal: bool,
    ) -> None:
        """`destination` is the digest of FLY_NOTIFY_URL, or empty without one."""
        self._settings, self._journal, self._destination, self._get_feed = settings, journal, destination, get_feed
        self._is_terminal = is_terminal
        self._unavailable_reason = explain_unavailable(settings, starts_background)
        self._launcher = ProcessLauncher(
            ALERTS, settings, lambda: journal.database.get_lock_path(f"background-{destination}")
        )

    def add_alert(self, selection: Selection) -> AddedAlert:
        """Adding the same selection again returns the existing alert, so that a retry is safe."""
        if not self._destination:
            raise FlyError("bad_setting", "An alert needs FLY_NOTIFY_URL, which is not set.")
        alert_id, is_new = self._store_alert(selection)
        try:
            status = self._get_feed().wait_for_scan(alert_id, math.inf, 0, is_urgent=True)
            if not ((alert := self._journal.find_subscription(alert_id)) and alert.progress):
                raise FlyError("timeout", "The node did not return its latest block, so the alert was not added.")
        except FlyError:
            if is_new:
                self._journal.delete_subscription(alert_id)
            raise
        return AddedAlert(alert, status, self._start_process())

    def remove_alert(self, alert_id: str) -> Subscription:
        self._journal.delete_subscription((alert := self.get_alert(alert_id)).id)
        return alert

    def get_alert(self, alert_id: str) -> Subscription:
        """The terminal also has the alerts of another webhook, such as the one that FLY_NOTIFY_URL had before."""
        alerts = self._journal.list_alerts(None if self._is_terminal else self._destination)
        if not (alert := next((each for each in alerts if each.id == alert_id.strip()), None)):
            raise FlyError("unknown_alert", "No alert has this id. The list of alerts has their ids.")
        return alert

    def list_alerts(self) -> list[Subscription]:
        return self._journal.list_alerts(self._destination)

    def list_foreign_alerts(self) -> list[Subscription]:
        """Those of other webhooks."""
        return [alert for alert in self._journal.list_alerts() if alert.destination != self._destination]

    def is_running(self) -> bool:
        lock_path = get_runner_lock_path(self._journal, self._destination)
        return self._launcher.is_running() or is_locked_exclusively(lock_path)

    def has_failed_delivery(self) -> bool:
        with self._journal.database.read_transaction() as database:
            query = "SELECT 1 FROM notifications WHERE destination = ? AND attempts"
            return bool(database.execute(query, (self._destination,)).fetchone())

    def serve_alerts(self, runner: AlertRunner, stop_event: threading.Event) -> None:
        """For a server: keeps the background process running, and runs the alerts itself while there is none."""

        def should_start(_is_first: bool) -> bool:
            return bool(self.list_alerts())

        if not self._unavailable_reason:
            threading.Thread(
                target=self._launcher.supervise_process, args=(stop_event, should_start), daemon=True
            ).start()
        elif self._journal.database.exists():
            self._launcher.end_process()
        runner.run_alerts(stop_event, lambda: self._journal.database.exists() and not self._launcher.is_running())

    def _store_alert(self, selection: Selection) -> tuple[str, bool]:
        """Its id, and whether it is new."""
        with self._journal.database.write_transaction():
            alerts = self.list_alerts()
            if existing := next((alert for alert in alerts if alert.selection == selection), None):
                return existing.id, False
            if len(alerts) >= MAX_ALERTS:
                raise FlyError("too_many_alerts", f"There are {MAX_ALERTS} alerts, the maximum. Remove one first.")
            self._journal.create_subscription(alert_id := f"a-{os.urandom(4).hex()}", selection, self._destination)
            return alert_id, True

    def _start_process(self) -> str:
        """Returns how the alerts are checked."""
        if reason := self._unavailable_reason:
            # The Python API starts none, but one that is running takes its alerts too.
            is_running = self._settings.background and self._launcher.is_running()
            return (
                _HAS_PROCESS
                if is_running
                else f"No background process is started, because {reason}, so {_NEEDS_PROCESS}."
            )
        if self._launcher.try_start(replaces=self._is_terminal):
            return _HAS_PROCESS
        return f"The background process could not be started, so {_NEEDS_PROCESS}."
