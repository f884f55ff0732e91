"""The index's SQLite file. After any failure a query still gets a database: a new file, or else one in memory."""

import math
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate
from typing import Any

from fly.evm.abi import Log
from fly.index.history.schema import HISTORY_SCHEMA

FORMAT = 4
# Each row of these is decoded from the log with the same key.
DERIVED_TABLES = ("launches", "stages", "market_trades", "market_unmatched")
# The stream of all launches' trades. Those of the launches are negative, and one token's or wallet's are positive.
MARKET_STREAM = 0
LOG_INDEX_BITS = 20
# A file that another instance kept locked, as a large eviction can, is opened again after this long.
_BUSY_RETRY_SECONDS = 30
# A head can be rolled back with its logs and then return. Its generation, the `stamp` column, then differs.
# A key is a log's position on the chain. Amounts are decimal text: SQLite's integers overflow at about 9 ETH.
# A launchpad is its position in the deployment's order of precedence.
# A row of any table with a `stream` column is evicted with that stream.
_SCHEMA = """
CREATE TABLE blocks (number INTEGER PRIMARY KEY, time INTEGER NOT NULL, hash TEXT, unchecked INTEGER NOT NULL);
CREATE INDEX blocks_unchecked ON blocks (number) WHERE unchecked;
CREATE TABLE covered (stream INTEGER, first INTEGER, last INTEGER, PRIMARY KEY (stream, first)) WITHOUT ROWID;
CREATE TABLE tails (stream INTEGER PRIMARY KEY, first INTEGER, last INTEGER, refetched_at REAL);
CREATE TABLE provisional_logs (stream INTEGER, key INTEGER, tx TEXT, PRIMARY KEY (stream, key)) WITHOUT ROWID;
CREATE TABLE stamps (number INTEGER PRIMARY KEY, stamp INTEGER NOT NULL, seen_at REAL NOT NULL);
CREATE TABLE stream_uses (stream INTEGER PRIMARY KEY, owner INTEGER NOT NULL, used_at REAL NOT NULL);
CREATE INDEX stream_uses_by_owner ON stream_uses (owner);
CREATE INDEX stream_uses_by_time ON stream_uses (used_at);
CREATE TABLE wallet_events (
    stream INTEGER, key INTEGER, tx BLOB, emitter BLOB, time INTEGER, tokens BLOB, amount BLOB,
    counterparty BLOB, trades TEXT, PRIMARY KEY (stream, key)
) WITHOUT ROWID;
CREATE TABLE page_orders (stream INTEGER UNIQUE, tokens TEXT);
CREATE TABLE launches (
    key INTEGER PRIMARY KEY, launchpad INTEGER, token BLOB, venue BLOB, creator BLOB, pair BLOB,
    opening_value TEXT, threshold TEXT, name TEXT, symbol TEXT, folded_name TEXT, folded_symbol TEXT
);
CREATE INDEX launches_by_token ON launches (token, launchpad);
CREATE INDEX launches_by_venue ON launches (venue);
CREATE INDEX launches_by_creator ON launches (creator);
CREATE INDEX launches_by_pair ON launches (pair);
CREATE INDEX launches_by_name ON launches (folded_name) WHERE folded_name IS NOT NULL;
CREATE INDEX launches_by_symbol ON launches (folded_symbol) WHERE folded_symbol IS NOT NULL;
CREATE INDEX launches_unnamed ON launches (key) WHERE name IS NULL;
CREATE TABLE pages (first INTEGER PRIMARY KEY, names TEXT);
CREATE TABLE stages (key INTEGER PRIMARY KEY, token BLOB, state TEXT, pool BLOB);
CREATE INDEX stages_by_token ON stages (token);
CREATE INDEX stages_by_pool ON stages (pool, state);
CREATE TABLE markets (
    id INTEGER PRIMARY KEY, venue BLOB UNIQUE, token BLOB, creator BLOB, launch_key INTEGER, last_key INTEGER,
    dirty_key INTEGER, totals TEXT, buyer_count INTEGER DEFAULT 0,
    creator_checked_block INTEGER DEFAULT 0, creator_transferred TEXT DEFAULT '0',
    creator_scanned_block INTEGER DEFAULT 0, trade_terms TEXT,
    supply TEXT, virtual_reserve TEXT, creator_tax_bps INTEGER, launched_at INTEGER
);
CREATE INDEX markets_by_last_key ON markets (last_key, launch_key, token);
CREATE INDEX markets_dirty ON markets (last_key) WHERE dirty_key IS NOT NULL;
CREATE TABLE market_trades (
    key INTEGER PRIMARY KEY, market INTEGER, tx INTEGER, is_buy INTEGER, trader BLOB, sender BLOB,
    amount BLOB, tokens BLOB, charges BLOB, price_before BLOB, price_after BLOB, creator_tokens BLOB
);
CREATE INDEX market_trades_by_market ON market_trades (market);
CREATE TABLE market_checkpoints (market INTEGER, key INTEGER, totals TEXT, PRIMARY KEY (market, key)) WITHOUT ROWID;
CREATE TABLE market_traders (
    market INTEGER, wallet BLOB, last_key INTEGER, last_buy_key INTEGER, PRIMARY KEY (market, wallet)
) WITHOUT ROWID;
CREATE TABLE market_senders (
    address BLOB PRIMARY KEY, first_key INTEGER, is_wallet INTEGER, is_final INTEGER DEFAULT 0
) WITHOUT ROWID;
CREATE INDEX market_senders_pending ON market_senders (first_key) WHERE NOT is_final;
CREATE TABLE market_unmatched (key INTEGER PRIMARY KEY, venue BLOB, logs TEXT);
CREATE INDEX market_unmatched_by_venue ON market_unmatched (venue);
CREATE TABLE market_rates (block INTEGER PRIMARY KEY, rates TEXT);
CREATE TABLE market_past_rates (pair TEXT, block INTEGER, rate TEXT, PRIMARY KEY (pair, block)) WITHOUT ROWID
"""
# The cache, in KiB, holds a day's launches and totals.
_PRAGMAS = "PRAGMA auto_vacuum=INCREMENTAL; PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA cache_size=-5000"
# Repairs, reorganisations and evictions delete rows by key, which invalidates what was derived from them.
_TRIGGERS = (
    "CREATE TRIGGER market_trade_deleted AFTER DELETE ON market_trades BEGIN UPDATE markets SET dirty_key = old.key, "
    f"creator_checked_block = min(creator_checked_block, (old.key >> {LOG_INDEX_BITS}) - 1) "
    "WHERE id = old.market AND (dirty_key IS NULL OR dirty_key > old.key); END",
    "CREATE TRIGGER launch_inserted AFTER INSERT ON launches BEGIN "
    "UPDATE markets SET launch_key = new.key WHERE venue = new.venue AND launch_key > new.key; END",
    "CREATE TRIGGER launch_deleted AFTER DELETE ON launches BEGIN "
    "UPDATE markets SET supply = NULL, creator_tax_bps = NULL, launched_at = NULL, trade_terms = NULL "
    "WHERE venue = old.venue; END",
)


def pack_log_key(block: int, log_index: int = 0) -> int:
    return block << LOG_INDEX_BITS | log_index


def get_log_key(log: Log) -> int:
    return pack_log_key(log.block, log.log_index)


def unpack_log_key(key: int) -> tuple[int, int]:
    """The block and the log index."""
    return divmod(key, 1 << LOG_INDEX_BITS)


class IndexDatabase:
    def __init__(self, state_dir: str, name: str, fingerprint: str) -> None:
        """`fingerprint` covers the settings on which the stored rows depend."""
        self._directories = (state_dir, os.path.join(state_dir, "index"))
        self._path_prefix = os.path.join(self._directories[-1], name)
        self._file_path = f"{self._path_prefix}.{fingerprint}.v{FORMAT}.sqlite"
        self.path: str | None = self._file_path  # None in memory
        self._retry_file_at = math.inf
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._inode = 0

    def read(self, query: str, *parameters: Any) -> list[Any]:
        with self._lock:
            return self._get_connection().execute(query, parameters).fetchall()

    @contextmanager
    def write_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._get_connection() as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def read_transaction(self) -> Iterator[None]:
        """The reads inside it see none of the writes that other instances make meanwhile."""
        with self._lock, self._get_connection() as connection:
            connection.execute("BEGIN")
            yield

    def measure_log_bytes(self) -> int:
        """The size of the write-ahead log."""
        with suppress(OSError):
            return os.path.getsize(f"{self.path}-wal")
        return 0

    def release_free_pages(self) -> None:
        """Shrinks the file to its used pages, and empties the write-ahead log."""
        with self._lock:
            self._get_connection().executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")

    def list_other_files(self) -> list[tuple[list[str], int]]:
        """Each other index's files, the latest written first, with the total size of it and those before it."""
        groups: dict[str, dict[str, os.stat_result]] = {}
        with suppress(OSError), os.scandir(self._directories[-1]) as entries:
            for entry in entries:
                path = entry.path.removesuffix("-wal").removesuffix("-shm")
                if self.path and path != self.path and path.endswith(".sqlite"):
                    groups.setdefault(path, {})[entry.path] = entry.stat()
        ordered = sorted(groups.values(), key=lambda files: -max(status.st_mtime for status in files.values()))
        sizes = accumulate(sum(status.st_size for status in files.values()) for files in ordered)
        return [(list(files), size) for files, size in zip(ordered, sizes, strict=True)]

    def close_if_replaced(self) -> None:
        with self._lock:
            if time.monotonic() >= self._retry_file_at:
                self._close()
                self.path, self._retry_file_at = self._file_path, math.inf
            elif self.path and self._connection and _get_inode(self.path) != self._inode:
                self._close()

    def recover_from_error(self, error: Exception, use_memory: bool) -> None:
        """SQLITE_BUSY means an intact file that other processes are using. Any other error deletes the file."""
        is_busy = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
        with self._lock:
            self._close()
            if use_memory:
                self.path = None
                self._retry_file_at = time.monotonic() + _BUSY_RETRY_SECONDS if is_busy else math.inf
            elif self.path and not is_busy:
                _remove_files(self.path, "")

    def _get_connection(self) -> sqlite3.Connection:
        try:
            return self._connection or self._connect()
        except (sqlite3.Error, OSError) as error:
            self._close()
            raise (sqlite3.OperationalError(error) if isinstance(error, OSError) else error) from None

    def _connect(self) -> sqlite3.Connection:
        if self.path and not os.path.exists(self.path):
            for directory in self._directories:
                os.makedirs(directory, 0o700, exist_ok=True)
            _remove_files(self.path, "-wal", "-shm")
            for earlier_format in range(1, FORMAT):
                _remove_files(f"{self._path_prefix}.v{earlier_format}.sqlite", "", "-wal", "-shm")
            with suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        path = self.path or ":memory:"
        self._connection = sqlite3.connect(path, timeout=3, isolation_level=None, check_same_thread=False)
        self._inode = _get_inode(path)
        self._connection.executescript(_PRAGMAS)
        with self.write_transaction() as connection:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version not in (0, FORMAT):
                raise sqlite3.DatabaseError(f"The index has format {version}; expected {FORMAT}.")
            for statement in (
                () if version else (*_SCHEMA.split(";"), *_TRIGGERS, *HISTORY_SCHEMA, f"PRAGMA user_version={FORMAT}")
            ):
                connection.execute(statement)
        return self._connection

    def _close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None


def _get_inode(path: str) -> int:
    with suppress(OSError):
        return os.stat(path).st_ino
    return 0


def _remove_files(path: str, *suffixes: str) -> None:
    for suffix in suffixes:
        with suppress(OSError):
            os.remove(path + suffix)
