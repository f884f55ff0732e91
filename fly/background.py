"""The main of the detached processes, which fly/detached.py starts."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from fly.app import App
from fly.core.errors import FlyError
from fly.detached import ALERTS, DetachedProcess
from fly.wallet.strategy_records import SchedulerPartition

_POLL_SECONDS = 0.25
# After the last exit: to see a reorganisation of its sale, to clear its allowances, and to deliver its notifications.
_LINGER_SECONDS, _MAX_CLEARING_SECONDS, _MAX_DELIVERY_SECONDS = 4, 20, 3600
_WEBHOOK_DROPPED = (
    "An instance with other settings has replaced or ended the background process, so this webhook may receive no "
    "more events of the live exits. Start a server or `fly run` with your usual settings to run them again."
)


def main() -> None:
    # A client that ends its server's whole process tree must not find this one in it.
    if sys.platform != "win32" and os.fork():
        os._exit(0)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    process = DetachedProcess()
    (_AlertProcess if process.role is ALERTS else _ExitProcess)(process).run()


def _wait_until_idle(
    process: DetachedProcess, has_work: Callable[[], bool], has_cleanup: Callable[[float], bool]
) -> None:
    """Or until another process replaces this one. `has_cleanup` receives the seconds since the last work."""
    process.signal_ready()
    idle_seconds = 0.0
    while process.is_current():
        idle_seconds = 0 if process.is_parent_waiting() or has_work() else idle_seconds + _POLL_SECONDS
        if idle_seconds > _LINGER_SECONDS and not has_cleanup(idle_seconds):
            return
        time.sleep(_POLL_SECONDS)


class _AlertProcess:
    def __init__(self, process: DetachedProcess) -> None:
        self._process, self._runner = process, App.from_settings(process.settings).alert_runner

    def run(self) -> None:
        self._process.write_record()
        with suppress(KeyboardInterrupt):
            self._process.run_locked(self._run_alerts, self._runner.has_alerts)

    def _run_alerts(self) -> None:
        stop_event, runner = threading.Event(), self._runner
        threading.Thread(target=runner.run_alerts, args=(stop_event,), daemon=True).start()
        _wait_until_idle(
            self._process, runner.has_alerts, lambda seconds: seconds < _MAX_DELIVERY_SECONDS and runner.has_backlog()
        )
        stop_event.set()


class _ExitProcess:
    """Runs live or paper exits, as its settings say."""

    def __init__(self, process: DetachedProcess) -> None:
        self._process = process
        self._app = App.from_settings(process.settings, "strategy", exits_only=True)
        self._partition = SchedulerPartition(False, self._app.wallet.session)
        self._store = self._app.event_log.store

    def run(self) -> None:
        scheduler = self._app.scheduler
        self._process.write_record(webhook=self._app.outbox.destination)
        try:
            self._process.run_locked(
                lambda: scheduler.run_exits(threading.Event(), self._wait_until_done), self._has_live_exits
            )
            self._notify_if_webhook_dropped()
        except KeyboardInterrupt:
            scheduler.notify_if_unwatched()

    def _has_live_exits(self) -> bool:
        with suppress(FlyError):
            return any(strategy.is_exit for strategy in self._store.list_live(self._partition))
        return True

    def _notify_if_webhook_dropped(self) -> None:
        """Otherwise a user who relies on this webhook would assume that the exits are still monitored."""
        outbox = self._app.outbox
        with suppress(FlyError):
            exits = [strategy for strategy in self._store.list_live(self._partition) if strategy.is_exit]
            if exits and outbox.destination and self._process.read_record().get("webhook") != outbox.destination:
                self._app.event_log.record_event(exits[0], "unwatched", _WEBHOOK_DROPPED)
                deadline = time.monotonic() + _MAX_DELIVERY_SECONDS
                while not outbox.is_empty() and time.monotonic() < deadline:
                    outbox.deliver_due()
                    time.sleep(_POLL_SECONDS)

    def _wait_until_done(self) -> None:
        _wait_until_idle(self._process, self._has_live_exits, self._has_cleanup)

    def _has_cleanup(self, idle_seconds: float) -> bool:
        with suppress(FlyError):
            if idle_seconds < _MAX_CLEARING_SECONDS and self._store.list_approved_tokens():
                return True
        return idle_seconds < _MAX_DELIVERY_SECONDS and not self._app.outbox.is_empty()
