"""The file of cursors, alerts and their events. Unlike the index it is no cache, and it needs no key."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from fly.core.errors import FlyError
from fly.wallet.locks import try_lock

FORMAT = 1
# `destination` is a webhook's digest for an alert, and empty for a cursor.
# A subscription's events are numbered from 1. A row of `events` without a number only records that its id was handled,
# and one with the number 0 that it was delivered under an earlier selection.
_SCHEMA = """
CREATE TABLE meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE subscriptions (
    id TEXT PRIMARY KEY, destination TEXT NOT NULL, selection TEXT NOT NULL, created_at REAL NOT NULL,
    used_at REAL NOT NULL, start_block INTEGER, progress TEXT, event_count INTEGER NOT NULL DEFAULT 0,
    read_count INTEGER NOT NULL DEFAULT 0, pruned_count INTEGER NOT NULL DEFAULT 0, last_error TEXT NOT NULL DEFAULT '',
    inherited_ranges TEXT NOT NULL DEFAULT '[]'
);
CREATE TABLE events (
    subscription TEXT REFERENCES subscriptions ON DELETE CASCADE, id TEXT, block INTEGER NOT NULL, number INTEGER,
    payload TEXT, PRIMARY KEY (subscription, id)
);
CREATE INDEX events_by_number ON events (subscription, number);
CREATE TABLE matches (
    subscription TEXT REFERENCES subscriptions ON DELETE CASCADE, token TEXT, is_match INTEGER NOT NULL,
    block INTEGER NOT NULL, PRIMARY KEY (subscription, token)
) WITHOUT ROWID;
CREATE TABLE notifications (
    id TEXT PRIMARY KEY, priority INTEGER NOT NULL, destination TEXT NOT NULL, payload TEXT NOT NULL,
    attempts INTEGER NOT NULL, due_at REAL NOT NULL
);
"""
_BUSY_TIMEOUT_SECONDS = 10


class EventDatabase:
    def __init__(self, state_dir: str, name: str) -> None:
        """`name` identifies the chain and its factory."""
        parent = os.path.join(state_dir, "watch")
        self._directories = (state_dir, parent, os.path.join(parent, name))
        self.path = os.path.join(self._directories[-1], "events.sqlite")
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._inode = 0

    def read_transaction(self) -> AbstractContextManager[sqlite3.Connection]:
        return self._run_transaction("BEGIN", is_durable=False)

    def write_transaction(self, durable: bool = True) -> AbstractContextManager[sqlite3.Connection]:
        """A transaction that is not `durable` survives a kill, but may be lost in a power failure."""
        return self._run_transaction("BEGIN IMMEDIATE", durable)

    def exists(self) -> bool:
        return os.path.exists(self.path)

    def get_lock_path(self, name: str) -> str:
        try:
            for directory in self._directories:
                os.makedirs(directory, 0o700, exist_ok=True)
        except OSError as error:
            raise self._translate_error(error) from None
        return os.path.join(self._directories[-1], f"{name}.lock")

    @contextmanager
    def _run_transaction(self, begin: str, is_durable: bool) -> Iterator[sqlite3.Connection]:
        """A nested transaction joins the outer one."""
        with self._lock:
            if self._connection and self._connection.in_transaction:
                yield self._connection
                return
            try:
                with self._connect() as connection:
                    connection.execute(f"PRAGMA synchronous={'FULL' if is_durable else 'NORMAL'}")
                    connection.execute(begin)
                    if connection.execute("PRAGMA user_version").fetchone() != (FORMAT,):
                        raise sqlite3.DatabaseError(f"its format is not {FORMAT}")
                    yield connection
            except (sqlite3.Error, OSError) as error:
                raise self._translate_error(error) from None

    def _connect(self) -> sqlite3.Connection:
        with suppress(FileNotFoundError):
            if self._connection and os.stat(self.path).st_ino == self._inode:
                return self._connection
        if self._connection:
            self._connection.close()
        self._connection = None
        with try_lock(self.get_lock_path("create"), timeout=_BUSY_TIMEOUT_SECONDS):
            if not self.exists():
                for suffix in ("-wal", "-shm"):
                    with suppress(FileNotFoundError):
                        os.remove(self.path + suffix)
                os.close(os.open(self.path, os.O_CREAT | os.O_WRONLY, 0o600))
            connection = sqlite3.connect(
                self.path, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._connection, self._inode = connection, 0
            connection.executescript("PRAGMA journal_mode=WAL; PRAGMA foreign_keys=ON")
            if connection.execute("PRAGMA user_version").fetchone() == (0,):
                with connection:
                    connection.executescript(f"BEGIN; {_SCHEMA} PRAGMA user_version={FORMAT}")
        self._inode = os.stat(self.path).st_ino
        return connection

    def _translate_error(self, error: Exception) -> FlyError:
        advice = "Check FLY_STATE_DIR and its disk."
        if type(error) is sqlite3.DatabaseError:
            advice = "Upgrade Fly, or move the file away, which removes every alert and expires every cursor."
        reason = error.strerror if isinstance(error, OSError) else error
        return FlyError("events_unavailable", f"{self.path} cannot be used: {reason}. {advice}")
