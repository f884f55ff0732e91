"""A queue in a database, which any instance with a webhook delivers. It falls back to memory if a write fails."""

import json
import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from sqlite3 import Connection
from typing import Any, NamedTuple, Protocol

from fly.core.errors import FlyError
from fly.core.redact import log_warning
lazy from fly.notifications.webhook import Webhook

# Higher priorities are delivered first and each has its own capacity, so nothing evicts an exit's failure.
REFUSED, ROUTINE, EXIT_EVENT, EXIT_FAILURE = -1, 0, 1, 2
_CAPACITY = 1000
_POLL_SECONDS = 1.0
_LEASE_SECONDS = 7.0  # longer than the webhook's timeout
_MAX_BACKOFF_SECONDS = 16
_MAX_DELAY_SECONDS = 120  # whatever a service's Retry-After says
# A message for another webhook with no attempt for this long was left by an instance that has exited.
_ORPHAN_SECONDS = 120


class OutboxDatabase(Protocol):
    """It has the tables `notifications` and `meta`. A failure raises FlyError."""

    def exists(self) -> bool: ...
    def read_transaction(self) -> AbstractContextManager[Connection]: ...
    def write_transaction(self, durable: bool = True) -> AbstractContextManager[Connection]: ...


class _Message(NamedTuple):
    id: str
    priority: int
    destination: str  # a webhook's digest; empty for any
    payload: str
    attempts: int
    due_at: float


class Outbox:
    def __init__(
        self,
        database: OutboxDatabase,
        webhook: Webhook | None,
        adopts_orphans: bool = True,
        must_wait: Callable[[], bool] = lambda: False,
    ) -> None:
        """Without `adopts_orphans` a message goes only to its own webhook. `must_wait` postpones each delivery."""
        self._orphan_seconds = _ORPHAN_SECONDS if adopts_orphans else math.inf
        self._must_wait = must_wait
        self._database = database
        self._webhook = webhook
        self.destination = webhook.digest if webhook else ""
        self._unsaved: dict[str, _Message] = {}
        self._delivered: set[str] = set()  # rows that could not be deleted
        self._wake = threading.Event()
        self._delivering = threading.Lock()
        self._has_worker = False

    def enqueue(self, payload: dict[str, Any], priority: int) -> None:
        """Joins the caller's transaction, so that a change and its notification are stored together."""
        message_id, destination = f"n-{os.urandom(8).hex()}", self.destination
        message = _Message(message_id, priority, destination, json.dumps({"id": message_id, **payload}), 0, time.time())
        try:
            self._store(message)
        except FlyError:
            # Any other event is recorded again when its transaction is retried.
            if self._webhook and priority == EXIT_FAILURE and len(self._unsaved) < _CAPACITY:
                self._unsaved[message.id] = message
        self._wake.set()
        if self._webhook and not self._has_worker:  # a command or a program makes one attempt before it ends
            threading.Thread(target=self.deliver_due).start()

    def run_worker(self, until: threading.Event) -> None:
        self._has_worker, is_registered = True, False
        while self._webhook and not until.is_set():
            self._wake.clear()
            if self._unsaved or self._database.exists():
                is_registered = is_registered or self._register_webhook()
                self.deliver_due()
            self._wake.wait(_POLL_SECONDS)

    def deliver_due(self) -> None:
        """In order: a message that waits for its retry blocks those after it."""
        with self._delivering:
            while self._webhook and (message := self._claim_next()):
                try:
                    self._webhook.post_notification(json.loads(message.payload))
                except FlyError as error:
                    self._schedule_retry(message, error)
                    return
                self._remove(message)

    def is_empty(self) -> bool:
        return self._find_next() is None

    def has_pending(self, min_priority: int, is_active: bool = False) -> bool:
        """Whether such a message awaits this webhook. With `is_active`, not one that its sender has abandoned."""
        min_due_at = time.time() - _ORPHAN_SECONDS if is_active else -math.inf
        with suppress(FlyError), self._database.read_transaction() as database:
            query = "SELECT 1 FROM notifications WHERE destination IN ('', ?) AND priority >= ? AND due_at > ?"
            return bool(database.execute(query, (self.destination, min_priority, min_due_at)).fetchone())
        return False

    def _store(self, message: _Message) -> None:
        with self._database.write_transaction() as database:
            # Where no instance has a webhook, a backlog would only flood the first that gets one.
            if message.destination or database.execute("SELECT 1 FROM meta WHERE key = 'has_webhook'").fetchone():
                database.execute("INSERT INTO notifications VALUES (?,?,?,?,?,?)", message)
                excess = "SELECT rowid FROM notifications WHERE priority = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?"
                database.execute(f"DELETE FROM notifications WHERE rowid IN ({excess})", (message.priority, _CAPACITY))

    def _register_webhook(self) -> bool:
        with suppress(FlyError), self._database.write_transaction(durable=False) as database:
            database.execute("INSERT OR IGNORE INTO meta VALUES ('has_webhook', 1)")
            return True
        return False

    def _find_next(self) -> _Message | None:
        if self._webhook is None:
            return None
        stored: list[_Message] = []
        with suppress(FlyError), self._database.read_transaction() as database:
            rows = database.execute(
                "SELECT * FROM notifications WHERE destination IN ('', ?) OR due_at < ? "
                "ORDER BY priority DESC, rowid LIMIT ?",
                (self.destination, time.time() - self._orphan_seconds, len(self._delivered) + 1),
            )
            stored = [self._unsaved.get(row[0], _Message(*row)) for row in rows if row[0] not in self._delivered]
        return max((*stored, *tuple(self._unsaved.values())), key=lambda message: message.priority, default=None)

    def _claim_next(self) -> _Message | None:
        """The lease keeps other instances from sending it too, and expires if this one crashes."""
        message, now = self._find_next(), time.time()
        # The upper bound covers a clock that was set back.
        if message is None or now < message.due_at <= now + _MAX_DELAY_SECONDS or self._must_wait():
            return None
        if message.id not in self._unsaved:
            with suppress(FlyError), self._database.write_transaction(durable=False) as database:
                query = "UPDATE notifications SET due_at = ? WHERE id = ? AND due_at = ?"
                if not database.execute(query, (now + _LEASE_SECONDS, message.id, message.due_at)).rowcount:
                    return None
        return message

    def _schedule_retry(self, message: _Message, error: FlyError) -> None:
        if not message.attempts:
            log_warning(f"Fly could not deliver a notification and will retry: {error.message}")
        backoff_seconds = min(2 ** min(message.attempts, 10), _MAX_BACKOFF_SECONDS)
        delay_seconds = min(max(backoff_seconds, error.details.get("retry_after_s") or 0), _MAX_DELAY_SECONDS)
        message = message._replace(
            priority=REFUSED if error.code == "notify_refused" else message.priority,
            attempts=message.attempts + 1,
            due_at=time.time() + delay_seconds,
        )
        self._unsaved[message.id] = message
        with suppress(FlyError):
            with self._database.write_transaction(durable=False) as database:
                upsert = "ON CONFLICT DO UPDATE SET priority = ?2, attempts = ?5, due_at = ?6"
                database.execute(f"INSERT INTO notifications VALUES (?1,?2,?3,?4,?5,?6) {upsert}", message)
            del self._unsaved[message.id]

    def _remove(self, message: _Message) -> None:
        self._unsaved.pop(message.id, None)
        self._delivered.add(message.id)
        with suppress(FlyError):
            with self._database.write_transaction(durable=False) as database:
                database.executemany("DELETE FROM notifications WHERE id = ?", zip(self._delivered))
            self._delivered.clear()
