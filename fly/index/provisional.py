"""Logs that were fetched while a lagging backend could still have omitted them, and their repair on a later fetch."""

import time
from sqlite3 import Connection
from typing import NamedTuple

from fly.evm.abi import Log
from fly.index.database import DERIVED_TABLES, get_log_key, pack_log_key

# A tail with up to this many logs is refetched by every query, in the request for the new blocks.
# A larger one is refetched after `_REFETCH_SECONDS`.
_MAX_ALWAYS_REFETCHED_LOGS = 200
_REFETCH_SECONDS = 60


class Tail(NamedTuple):
    """The blocks of one stream that have been fetched but not confirmed."""

    first: int
    last: int
    refetched_at: float
    log_count: int

    def can_reuse(self, max_span: int, confirmed_block: int) -> bool:
        is_costly = self.log_count > _MAX_ALWAYS_REFETCHED_LOGS or self.last - self.first >= max_span
        return is_costly and confirmed_block < self.last and 0 <= time.time() - self.refetched_at < _REFETCH_SECONDS


TAIL_QUERY = (
    "SELECT first, last, refetched_at, (SELECT count(*) FROM provisional_logs WHERE stream = ?1) "
    "FROM tails WHERE stream = ?1"
)


def reconcile_logs(database: Connection, stream: int, first: int, last: int, logs: list[Log], confirmed: int) -> None:
    """Call before storing `logs`, the response for blocks `first` to `last`.

    Lag omits only the newest logs, so a stored log that this response lacks is deleted only up to the last block
    that the backend is known to have. Such a log came from a block that was reorganised away.
    """
    in_range, start_key = "FROM provisional_logs WHERE stream = ? AND key >= ? AND key < ?", pack_log_key(first)
    earlier = set(database.execute(f"SELECT key, tx {in_range}", (stream, start_key, pack_log_key(last + 1))))
    current = {(get_log_key(log), log.tx_hash) for log in logs if earlier or log.block > confirmed}
    verified_end_key = pack_log_key(min(last, max([confirmed, *(log.block for log in logs[-1:])])) + 1)
    orphans = [(key,) for key, _ in earlier - current if key < verified_end_key]
    for table in DERIVED_TABLES:
        database.executemany(f"DELETE FROM {table} WHERE key = ?", orphans)
    for table in ("wallet_events", "provisional_logs"):
        database.executemany(f"DELETE FROM {table} WHERE stream = ? AND key = ?", ((stream, key) for (key,) in orphans))
    database.execute(f"DELETE {in_range}", (stream, start_key, pack_log_key(min(last, confirmed) + 1)))
    rows = ((stream, key, tx) for key, tx in current if key >= pack_log_key(confirmed + 1))
    database.executemany("INSERT OR IGNORE INTO provisional_logs VALUES (?, ?, ?)", rows)


def update_tail(database: Connection, stream: int, first: int, last: int, confirmed: int) -> None:
    """Call after fetching blocks `first` to `last`."""
    tail = next(map(Tail._make, database.execute(TAIL_QUERY, (stream,))), None)
    is_adjacent = tail is not None and first <= tail.last + 1 and last >= tail.first - 1
    if tail and is_adjacent and first > tail.first:
        row = (tail.first, max(tail.last, last), tail.refetched_at)
    elif tail and is_adjacent:
        row = (max(first, min(confirmed, last) + 1), max(tail.last, last), time.time())
    elif last > confirmed and (tail is None or last > tail.last):
        row = (max(first, confirmed + 1), last, time.time())
    else:
        return
    database.execute("REPLACE INTO tails VALUES (?, ?, ?, ?)", (stream, *row))
