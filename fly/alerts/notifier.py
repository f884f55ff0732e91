"""Moves alerts' events into the outbox, within a budget that leaves most of a service's limits to exits."""

import json
import time
from collections.abc import Sequence
from operator import attrgetter
from sqlite3 import Connection
from typing import Any

from fly.alerts.digest import build_digest, build_notice
from fly.alerts.events import Event
from fly.alerts.journal import Journal, Subscription
from fly.notifications.outbox import EXIT_EVENT, REFUSED, ROUTINE, Outbox
from fly.notifications.webhook import Webhook
from fly.settings import Settings
from fly.wallet.database import list_databases

# A leaky bucket. Each message raises the level by one, and above `_BURST_LEVEL` the interval before the next grows
# with it. That is under 20 messages in any minute, Telegram's limit for a group, and 160 of ntfy.sh's 250 in a day.
_DRAIN_SECONDS = 720
_BURST_LEVEL, _MAX_LEVEL = 8, 38
_MIN_INTERVAL_SECONDS, _INTERVAL_GROWTH = 1.0, 1.4
# An alert that has been quiet this long does not wait for the interval that the others' floods have built up.
_QUIET_SECONDS, _QUIET_INTERVAL_SECONDS = 3600, 10
MAX_EVENTS_PER_ALERT = 5000  # in a digest, and in the backlog at which an alert's scans pause
_MAX_DIGEST_EVENTS = 10_000  # after this many, the remaining alerts wait for the next digest


def compute_interval(level: float, has_quiet_alert: bool) -> float:
    """The seconds between a message that left the bucket at `level` and the next."""
    interval = min(_DRAIN_SECONDS, _MIN_INTERVAL_SECONDS * _INTERVAL_GROWTH ** max(0.0, level - _BURST_LEVEL))
    return min(interval, _QUIET_INTERVAL_SECONDS) if has_quiet_alert and level < _MAX_LEVEL else interval


def raise_level(level: float, elapsed_seconds: float) -> float:
    return max(0.0, level - elapsed_seconds / _DRAIN_SECONDS) + 1


class AlertNotifier:
    def __init__(self, settings: Settings, journal: Journal, webhook: Webhook) -> None:
        self._settings, self._journal, self._webhook = settings, journal, webhook
        self.outbox = Outbox(journal.database, webhook, adopts_orphans=False, must_wait=self._is_exit_waiting)
        self._budget_key = f"budget:{webhook.digest}"
        self._ledger_outboxes: dict[str, Outbox] = {}  # by path

    def has_backlog(self) -> bool:
        return self._journal.database.exists() and not self.outbox.is_empty()

    def enqueue_events(self) -> None:
        """While a message is undelivered, later events wait and become one digest."""
        if not any(each.unread_count for each in self._journal.list_alerts(self._webhook.digest)):
            return
        with self._journal.database.write_transaction() as database:
            alerts = [each for each in self._journal.list_alerts(self._webhook.digest) if each.unread_count]
            budget, now = self._read_budget(database), time.time()
            has_quiet_alert = any(each.id not in budget["alerts"] for each in alerts)
            # The absolute value covers a clock that was set back.
            is_due = abs(now - budget["at"]) >= compute_interval(budget["level"], has_quiet_alert)
            if not (alerts and is_due) or self.outbox.has_pending(REFUSED + 1):
                return
            self._enqueue(database, build_digest(self._settings.deployment, self._take_events(alerts)))

    def enqueue_notice(self, event_name: str, message: str) -> None:
        with self._journal.database.write_transaction() as database:
            self._enqueue(database, build_notice(event_name, message))

    def _take_events(self, alerts: Sequence[Subscription]) -> dict[str, list[Event]]:
        """By alert, the smallest backlog first. Alerts that select the same event share one copy of it."""
        events_by_alert, events_by_id = dict[str, list[Event]](), dict[str, Event]()
        for alert in sorted(alerts, key=attrgetter("unread_count")):
            events = self._journal.read_events(alert.id, alert.read_count, MAX_EVENTS_PER_ALERT) or []
            events_by_alert[alert.id] = [events_by_id.setdefault(event["id"], event) for event in events]
            self._journal.mark_read(alert.id, alert.read_count + len(events))
            if len(events_by_id) >= _MAX_DIGEST_EVENTS:
                break
        return events_by_alert

    def _enqueue(self, database: Connection, payload: dict[str, Any]) -> None:
        budget, now = self._read_budget(database), time.time()
        level = raise_level(budget["level"], max(0.0, now - budget["at"]))
        notified_at = budget["alerts"] | dict.fromkeys(payload.get("alerts", ()), now)
        stored = json.dumps({"level": level, "at": now, "alerts": notified_at})
        database.execute("REPLACE INTO meta VALUES (?, ?)", (self._budget_key, stored))
        self.outbox.enqueue(payload, ROUTINE)

    def _read_budget(self, database: Connection) -> dict[str, Any]:
        """`alerts` has the time of each alert's latest message, unless the alert has been quiet."""
        row = database.execute("SELECT value FROM meta WHERE key = ?", (self._budget_key,)).fetchone()
        budget: dict[str, Any] = json.loads(row[0]) if row else {"level": 0, "at": 0, "alerts": {}}
        recent = {key: at for key, at in budget["alerts"].items() if time.time() - at < _QUIET_SECONDS}
        return budget | {"alerts": recent}

    def _is_exit_waiting(self) -> bool:
        """After an outage or a 429 reply, an exit's notification gets the first request that the service accepts."""
        self._ledger_outboxes = {
            ledger.path: self._ledger_outboxes.get(ledger.path) or Outbox(ledger, self._webhook)
            for ledger in list_databases(self._settings.state_dir)
        }
        return any(outbox.has_pending(EXIT_EVENT, is_active=True) for outbox in self._ledger_outboxes.values())
