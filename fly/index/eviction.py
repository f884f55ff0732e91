"""Keeps the index directory within FLY_INDEX_MAX_MB by deleting the oldest data first."""

import math
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from sqlite3 import Connection
from typing import NamedTuple

from fly.index.database import MARKET_STREAM, IndexDatabase, pack_log_key, unpack_log_key

# Shares of the limit. Eviction starts above the first, which leaves room for the write-ahead log and one response.
_FULL_SHARE = 0.9
# It restarts every running query, so it frees enough for many more writes.
_TARGET_SHARE = 0.75
# A fill goes further back only below this, so that it never refetches what was just evicted.
_FILL_SHARE = 0.65
_LOG_SHARE, _MAX_LOG_BYTES = 0.05, 1_000_000
# A trade counts only once its launch is known, so launches outlive newer trades while they take less than this.
_LAUNCH_SHARE = 0.5
_STEP_SHARE = 0.03
_TRADE_BYTES, _LAUNCH_BYTES = 150, 350  # estimates, with indexes
_MAX_MEMORY_BYTES = 20_000_000
_HEAD_RETENTION_SECONDS = 86_400
_STREAM_TABLES = (
    "SELECT tables.name FROM sqlite_schema AS tables, pragma_table_info(tables.name) AS columns "
    "WHERE tables.type = 'table' AND columns.name = 'stream'"
)
_USED_BYTES = (
    "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
)


class Eviction(NamedTuple):
    """The first blocks that were retained."""

    trade_block: int = 0
    launch_block: int = 0


def track_stream(database: Connection, stream: int) -> None:
    """Makes the rows of `stream` evictable, in every table that has a `stream` column."""
    if stream > MARKET_STREAM:
        upsert = "INSERT INTO stream_uses VALUES (?1, ?1, ?2) ON CONFLICT DO UPDATE SET used_at = ?2"
        database.execute(upsert, (stream, time.time()))


def record_stream_uses(database: Connection, owners: Mapping[int, int]) -> None:
    """`owners` maps each stream to the first of its group. A group is evicted as a whole."""
    rows = [(stream, owner, time.time()) for stream, owner in owners.items() if stream > MARKET_STREAM]
    database.executemany("REPLACE INTO stream_uses VALUES (?, ?, ?)", rows)


class SizeLimit:
    """A trade is as old as its block, and one token's or wallet's data is as old as its last use."""

    def __init__(self, database: IndexDatabase, max_bytes: int, block_time_ms: int) -> None:
        self._database, self._max_file_bytes, self._block_time_ms = database, max_bytes, block_time_ms

    def is_full(self) -> bool:
        return self._measure_share() > _FULL_SHARE

    def has_room_for_trades(self) -> bool:
        return self._measure_share() < _FILL_SHARE

    def has_room_for_launches(self) -> bool:
        return self._measure_launch_share() < _LAUNCH_SHARE - _STEP_SHARE and self._measure_share() < _TARGET_SHARE

    def evict_oldest_data(self, database: Connection, head: int) -> Eviction:
        trade_block = launch_block = 0
        expired = f"stamps WHERE seen_at < {time.time() - _HEAD_RETENTION_SECONDS} AND number < {head}"
        database.execute(f"DELETE FROM blocks WHERE NOT unchecked AND number IN (SELECT number FROM {expired})")
        database.execute(f"DELETE FROM {expired}")
        while self._measure_share() > _TARGET_SHARE:
            if self._measure_launch_share() > _LAUNCH_SHARE and (block := self._evict_launches(database)):
                launch_block = block
                continue
            oldest_trade_time = self._estimate_time(head, _find_oldest_trade_block(database))
            if _evict_stream(database, oldest_trade_time):
                continue
            if block := self._evict_trades(database):
                trade_block = block
            elif block := self._evict_launches(database):
                launch_block = block
            else:
                break
        if trade_block:
            senders = "SELECT sender FROM market_trades WHERE sender NOT NULL"
            database.execute(f"DELETE FROM market_senders WHERE address NOT IN ({senders})")
        _restart_queries(database)
        return Eviction(trade_block, launch_block)

    def evict_unused_streams(self, database: Connection, head: int, block: int) -> None:
        """Makes room for the trades before `block`, at the cost of streams that have not been used since then."""
        stream_count = 0
        while self._measure_share() > _FILL_SHARE - 3 * _STEP_SHARE:
            if not _evict_stream(database, self._estimate_time(head, block)):
                break
            stream_count += 1
        if stream_count:
            _restart_queries(database)

    def shrink_files(self) -> None:
        """Outside a transaction. Indexes of other formats and deployments go, the least recently written first."""
        spare_bytes = (_FULL_SHARE - self._measure_share()) * self._max_bytes
        for paths, total_bytes in self._database.list_other_files():
            for path in paths if total_bytes > spare_bytes else ():
                with suppress(OSError):
                    os.remove(path)
        ((free_bytes,),) = self._database.read(
            "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
        )
        if free_bytes + self._database.measure_log_bytes() > min(_MAX_LOG_BYTES, _LOG_SHARE * self._max_bytes):
            self._database.release_free_pages()

    @property
    def _max_bytes(self) -> int:
        return self._max_file_bytes if self._database.path else min(self._max_file_bytes, _MAX_MEMORY_BYTES)

    def _measure_share(self) -> float:
        return int(self._database.read(_USED_BYTES)[0][0]) / self._max_bytes

    def _measure_launch_share(self) -> float:
        return int(self._database.read("SELECT count(*) FROM launches")[0][0]) * _LAUNCH_BYTES / self._max_bytes

    def _estimate_time(self, head: int, block: int | None) -> float:
        return math.inf if block is None else time.time() - (head - block) * self._block_time_ms / 1000

    def _evict_trades(self, database: Connection) -> int:
        """Returns the first block that is retained, or 0 if there was no trade."""
        keys = "SELECT key FROM market_trades UNION ALL SELECT key FROM market_unmatched ORDER BY 1"
        if not (block := _find_cutoff_block(database, keys, _STEP_SHARE * self._max_bytes / _TRADE_BYTES)):
            return 0
        for table in ("market_trades", "market_unmatched", "market_checkpoints"):
            database.execute(f"DELETE FROM {table} WHERE key < ?", (pack_log_key(block),))
        for table in ("market_traders", "markets"):
            database.execute(f"DELETE FROM {table} WHERE last_key < ?", (pack_log_key(block),))
        _trim_streams(database, f"stream = {MARKET_STREAM}", block)
        return block

    def _evict_launches(self, database: Connection) -> int:
        """Like `_evict_trades`. A launch with an indexed trade is retained."""
        has_trades = "EXISTS (SELECT 1 FROM markets WHERE markets.venue = launches.venue AND last_key != launches.key)"
        keys = f"SELECT key FROM launches WHERE NOT {has_trades} ORDER BY 1"
        if not (block := _find_cutoff_block(database, keys, _STEP_SHARE * self._max_bytes / _LAUNCH_BYTES)):
            return 0
        evicted, key = f"launches WHERE key < ?1 AND NOT {has_trades}", pack_log_key(block)
        database.execute(f"DELETE FROM markets WHERE venue IN (SELECT venue FROM {evicted})", (key,))
        database.execute(f"DELETE FROM {evicted}", (key,))
        database.execute("DELETE FROM stages WHERE key < ? AND token NOT IN (SELECT token FROM launches)", (key,))
        next_page = "SELECT min(later.first) FROM pages AS later WHERE later.first > pages.first"
        has_launches = f"EXISTS (SELECT 1 FROM launches WHERE key >= first AND key < coalesce(({next_page}), 1 << 62))"
        database.execute(f"DELETE FROM pages WHERE first < ? AND NOT {has_launches}", (key,))
        _trim_streams(database, f"stream < {MARKET_STREAM}", block)
        return block


def _find_oldest_trade_block(database: Connection) -> int | None:
    query = "SELECT key FROM market_trades UNION ALL SELECT key FROM market_unmatched ORDER BY 1 LIMIT 1"
    return next((unpack_log_key(key)[0] for (key,) in database.execute(query).fetchall()), None)


def _find_cutoff_block(database: Connection, keys_query: str, row_count: float) -> int:
    """The block after that of the first `row_count` keys; 0 if there is none."""
    (key,) = database.execute(f"SELECT max(key) FROM ({keys_query} LIMIT {math.ceil(row_count)})").fetchone()
    return 0 if key is None else unpack_log_key(key)[0] + 1


def _trim_streams(database: Connection, condition: str, block: int) -> None:
    for table in ("covered", "tails"):
        database.execute(f"DELETE FROM {table} WHERE {condition} AND last < ?", (block,))
        database.execute(f"UPDATE {table} SET first = ?1 WHERE {condition} AND first < ?1", (block,))
    # A retained launch may still be provisional, so only the records of evicted rows go.
    is_evicted = "key < ? AND key NOT IN (SELECT key FROM launches UNION ALL SELECT key FROM stages)"
    database.execute(f"DELETE FROM provisional_logs WHERE {condition} AND {is_evicted}", (pack_log_key(block),))


def _evict_stream(database: Connection, used_before: float) -> bool:
    oldest = "SELECT owner FROM stream_uses WHERE used_at < ? ORDER BY used_at LIMIT 1"
    streams = database.execute(f"SELECT stream FROM stream_uses WHERE owner = ({oldest})", (used_before,)).fetchall()
    for (table,) in database.execute(_STREAM_TABLES).fetchall() if streams else ():
        database.executemany(f"DELETE FROM {table} WHERE stream = ?", streams)
    return bool(streams)


def _restart_queries(database: Connection) -> None:
    """A query that began before the eviction may rely on the evicted rows."""
    database.execute("UPDATE stamps SET stamp = random()")
