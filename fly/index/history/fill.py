"""Brings a token's stored history up to one query's head, and extends it backwards. Parallel calls share the work."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from sqlite3 import Connection

from fly.core.request_context import get_current_request
from fly.evm import methods
from fly.evm.abi import Log
from fly.evm.erc20 import TRANSFERRED
from fly.evm.logs import LogFilter
from fly.evm.rpc import RpcRequest
from fly.index.backfill import MAX_SPAN, compute_stream_id
from fly.index.block_times import store_block_times
from fly.index.history.encoding import normalize_activities
from fly.index.history.locks import POLL_SECONDS, FillLocks
from fly.index.history.log_reader import LogBatch, TokenLogReader
from fly.index.history.store import RANGE_COLUMNS, HistoryStore, StoredRange
from fly.index.launches import LaunchRow
from fly.index.provisional import Tail
from fly.index.snapshot import HeadChangedError, IndexSnapshot
from fly.launchpads.payers import list_payment_assets, resolve_payers
from fly.launchpads.prices import get_opening_state
from fly.launchpads.trades import TokenActivity
from fly.launchpads.types import LaunchState
from fly.rules.intent import Launch

# The newest blocks up to this many are fetched without waiting for a long fill, and until closer to the deadline.
_MAX_TAIL_BLOCKS, _TAIL_RESERVED_SECONDS = 10_000, 10
# Keeps a write transaction well below the time for which another instance waits.
_SEGMENTS_PER_TRANSACTION = 50


class TokenHistory:
    def __init__(self, snapshot: IndexSnapshot, locks: FillLocks, launch: Launch, row: LaunchRow) -> None:
        events = snapshot.index.events
        self._snapshot, self._locks, self._launch, self._row = snapshot, locks, launch, row
        self._launchpad_logs, self._head = events.by_launchpad[launch.launchpad], snapshot.head.number
        # The pool's filters are included before graduation, so that a range never depends on when the phase was read.
        self._filters = [
            LogFilter(launch.token, [TRANSFERRED.topic]),
            *events.build_curve_filters(launch),
            *events.build_pool_filters(launch),
        ]
        self._stream_id = compute_stream_id(repr((self._filters, launch.creator, row.key)))
        snapshot.mark_used(self._stream_id)
        self._reader = TokenLogReader(snapshot.index.logs, self._filters)
        self._next_block: int | None = None  # from which this query has yet to fetch up to its head
        self._is_refetching = False

    def is_stored(self) -> bool:
        return self.has_block(self._head + 1)

    def has_block(self, block: int) -> bool:
        query = "SELECT 1 FROM token_histories WHERE stream = ? AND first_block <= ?"
        return bool(self._snapshot.read(query, self._stream_id, block))

    def fetch_tail(self, share_round_trip: Callable[[Sequence[RpcRequest]], object]) -> None:
        """Call first. `share_round_trip` may send the requests for the newest blocks along with its own."""
        with self._locks.lock_token(self._launch.token):
            self._create_range()
            start = self._get_next_block(self._read_range())
            is_short = 0 <= self._head - start < _MAX_TAIL_BLOCKS
            batch = self._reader.plan_batch(start, self._head, is_descending=False) if is_short else None
            share_round_trip(batch.requests if batch else ())
            if batch:
                self._append_batch(batch)

    def fill_from(self, first_block: int) -> bool:
        """Stops before the request's deadline. True if this call, and not a parallel one, fetched older blocks."""
        snapshot, token, is_leader = self._snapshot, self._launch.token, False
        token_locks = self._locks.get_token_locks(token)
        with ExitStack() as stack:
            while True:
                stored = self._read_range()
                start = self._get_next_block(stored)
                if 0 <= self._head - start < _MAX_TAIL_BLOCKS and snapshot.has_time(_TAIL_RESERVED_SECONDS):
                    with self._locks.lock_token(token):
                        self._append_batch(self._reader.plan_batch(start, self._head, is_descending=False))
                elif (start > self._head and stored.first_block <= first_block) or not snapshot.has_time():
                    return is_leader
                elif is_leader:
                    fetch_batch = partial(self._fetch_large_batch, start, first_block, stored.first_block - 1)
                    self._locks.run_large_batch(fetch_batch)
                elif is_leader := token_locks.long_fill.acquire(timeout=POLL_SECONDS):
                    stack.callback(token_locks.long_fill.release)
                    with snapshot.write_transaction() as database:
                        self._reader.limit_span(self._open_store(database).measure_density())
                get_current_request().raise_if_ended()

    def resolve_prices(self, state: LaunchState) -> None:
        """In short transactions."""
        count = _SEGMENTS_PER_TRANSACTION
        while count == _SEGMENTS_PER_TRANSACTION and self._snapshot.has_time(_TAIL_RESERVED_SECONDS):
            with self._write_store() as store:
                count = self._resolve_next_prices(store, state)

    @contextmanager
    def read_store(self, state: LaunchState | None = None) -> Iterator[HistoryStore]:
        """The history as of this query's head, which another call may have passed. Resolved prices need `state`."""
        snapshot = self._snapshot
        with snapshot.write_transaction() as database:
            database.execute("SAVEPOINT read_history")
            store = self._open_store(database)
            store.range = store.range._replace(last_block=min(store.range.last_block, self._head))
            store.delete_blocks_after(store.range.last_block)
            if state:
                self._resolve_next_prices(store, state)
            snapshot.confirmed_to_block = min(snapshot.confirmed_to_block, store.range.confirmed_block)
            yield store
            database.execute("ROLLBACK TO read_history")

    def resolve_payers(self, activities: Sequence[TokenActivity]) -> int:
        """Stores who paid for their indirect buys, in one round trip. Returns how many receipts the node had."""
        index = self._snapshot.index
        receipts = index.logs.rpc.request_batch(*(methods.get_receipt(each.trades[0].tx_hash) for each in activities))
        found = [
            (each, receipt)
            for each, receipt in zip(activities, receipts, strict=True)
            if receipt and receipt.block == each.block
        ]
        assets = list_payment_assets(index.deployment, self._launch)
        with self._write_store() as store:
            for activity, receipt in found:
                store.aggregates.indirect_buys.record_payers(resolve_payers(activity, receipt, assets))
        return len(found)

    def report_mismatch(self) -> None:
        """This query, or else the next, refetches the provisional blocks."""
        if self._snapshot.has_time():
            self._snapshot.report_mismatch(self._launch.token)
        with self._write_store() as store:
            store.write_range(store.range._replace(refetched_at=0))

    def _create_range(self) -> None:
        """An empty one before the provisional blocks, for a new history and for one that was rolled back entirely."""
        confirmed_block = self._snapshot.confirmed_block
        first_block = max(self._row.block, confirmed_block + 1)
        empty_range = StoredRange(first_block, first_block - 1, confirmed_block, 0, 0)
        with self._snapshot.write_transaction() as database:
            insert = f"INSERT OR IGNORE INTO token_histories (stream, {RANGE_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?)"
            database.execute(insert, (self._stream_id, *empty_range))
            store = self._open_store(database)
            store.delete_blocks_after(store.range.last_block)
            store.write_range(empty_range if store.range.last_block < store.range.first_block - 1 else store.range)

    def _read_range(self) -> StoredRange:
        for row in self._snapshot.read(
            f"SELECT {RANGE_COLUMNS} FROM token_histories WHERE stream = ?", self._stream_id
        ):
            return StoredRange._make(row)
        raise HeadChangedError

    def _open_store(self, database: Connection) -> HistoryStore:
        row = database.execute("SELECT id FROM token_histories WHERE stream = ?", (self._stream_id,)).fetchone()
        if row is None:  # evicted
            raise HeadChangedError
        return HistoryStore(database, row[0], self._launch, self._launchpad_logs.get_system_addresses(self._launch))

    @contextmanager
    def _write_store(self, logs: Sequence[Log] = ()) -> Iterator[HistoryStore]:
        """Also stores the timestamps that `logs` have."""
        with self._snapshot.write_transaction() as database:
            store_block_times(database, {log.block: log.timestamp for log in logs if log.timestamp})
            store = self._open_store(database)
            store.delete_blocks_after(store.range.last_block)
            yield store

    def _resolve_next_prices(self, store: HistoryStore, state: LaunchState) -> int:
        opening_state = get_opening_state(state) if store.range.first_block <= self._row.block else None
        return store.resolve_prices(opening_state, _SEGMENTS_PER_TRANSACTION)

    def _get_next_block(self, stored: StoredRange) -> int:
        snapshot = self._snapshot
        if self._next_block is None:
            first_block, log_count = _get_first_provisional_block(stored), stored.provisional_log_count
            tail = Tail(first_block, stored.last_block, stored.refetched_at, log_count)
            max_span = snapshot.index.logs.clamp_range_size(self._filters[0], MAX_SPAN)
            self._is_refetching = snapshot.refetches or not tail.can_reuse(max_span, snapshot.confirmed_block)
            unsettled_count = self._head - snapshot.last_settled_block
            self._next_block = 0 if self._is_refetching else stored.last_block - unsettled_count + 1
        return max(min(self._next_block, stored.last_block + 1), _get_first_provisional_block(stored))

    def _fetch_large_batch(self, next_block: int, first_missing_block: int, last_missing_block: int) -> None:
        """The blocks up to the head come before the older ones that are missing."""
        if not self._snapshot.has_time():
            return
        if next_block <= self._head:
            batch = self._reader.plan_batch(next_block, self._head, is_descending=False)
            is_stored, remaining_count = self._append_batch(batch), self._head - batch.last_block
        else:
            batch = self._reader.plan_batch(first_missing_block, last_missing_block, is_descending=True)
            is_stored, remaining_count = self._prepend_batch(batch), batch.first_block - first_missing_block
        if is_stored:
            self._snapshot.report_progress(batch.last_block - batch.first_block + 1, remaining_count, "Reading trades")

    def _append_batch(self, batch: LogBatch) -> bool:
        if (logs := self._fetch_logs(batch)) is None:
            return False
        activities, confirmed_block = self._decode_logs(logs), self._snapshot.confirmed_block
        with self._write_store(logs) as store:
            stored, provisional_block = store.range, _get_first_provisional_block(store.range)
            if batch.first_block > stored.last_block + 1:  # the history was evicted and started again
                raise HeadChangedError
            # Lag omits only the newest logs, so stored blocks after the last one that the backend has are retained.
            verified_block = min(batch.last_block, max([confirmed_block, *(log.block for log in logs[-1:])]))
            if (start := max(batch.first_block, provisional_block)) <= verified_block:
                store.replace_blocks(start, verified_block, [each for each in activities if each.block >= start])
            counted_block = confirmed_block if self._is_refetching else max(confirmed_block, stored.last_block)
            log_count = sum(log.block > counted_block for log in logs)
            if self._is_refetching and batch.first_block <= provisional_block:
                confirmed_block = max(stored.confirmed_block, min(batch.last_block, confirmed_block))
                stored = StoredRange(stored.first_block, stored.last_block, confirmed_block, time.time(), 0)
            last_block, log_count = max(stored.last_block, batch.last_block), stored.provisional_log_count + log_count
            store.write_range(stored._replace(last_block=last_block, provisional_log_count=log_count))
        self._next_block = batch.last_block + 1
        return True

    def _prepend_batch(self, batch: LogBatch) -> bool:
        if (logs := self._fetch_logs(batch)) is None:
            return False
        activities, confirmed_block = self._decode_logs(logs), self._snapshot.confirmed_block
        with self._write_store(logs) as store:
            stored = store.range
            # Another instance may have stored some or all of these blocks.
            if batch.first_block < stored.first_block <= batch.last_block + 1:
                store.prepend_activities([each for each in activities if each.block < stored.first_block])
                if stored.first_block - 1 > confirmed_block:
                    stored = stored._replace(confirmed_block=min(stored.confirmed_block, confirmed_block))
                log_count = stored.provisional_log_count + sum(log.block > confirmed_block for log in logs)
                store.write_range(stored._replace(first_block=batch.first_block, provisional_log_count=log_count))
        return True

    def _fetch_logs(self, batch: LogBatch) -> list[Log] | None:
        logs = self._reader.fetch_logs(batch)
        self._snapshot.require_current_responders()
        return logs

    def _decode_logs(self, logs: list[Log]) -> list[TokenActivity]:
        return normalize_activities(self._launchpad_logs.replay_logs(self._launch, logs, self._row.position))


def _get_first_provisional_block(stored: StoredRange) -> int:
    return max(stored.first_block, stored.confirmed_block + 1)
