"""The index as one query sees it: up to one head block, and verified against the chain first."""

import math
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import blake2b
from typing import Any, NamedTuple

from fly.chain import ChainClient
from fly.core.bounded_cache import BoundedCache
from fly.core.errors import FlyError
from fly.core.request_context import Priority, get_current_request
from fly.deployment import Deployment
from fly.evm import methods
from fly.evm.rpc import BATCH_SIZE, RpcError, RpcRequest
from fly.index.database import DERIVED_TABLES, MARKET_STREAM, IndexDatabase, pack_log_key
from fly.index.events import CombinedLogs
from fly.index.eviction import Eviction, SizeLimit, record_stream_uses, track_stream
from fly.launchpads.registry import LaunchpadRegistry

# Fetching stops this long before the deadline, to allow for one slow request and the response.
RESERVED_SECONDS = 17
# Any backend may lag this much, and then returns no logs for its missing blocks, and no error.
_MAX_LAG_SECONDS = 300
# Always refetched, since even healthy backends differ by this much.
_UNSETTLED_BLOCKS = 20
_MAX_QUERY_ATTEMPTS = 6
_FAILURES_BEFORE_MEMORY = 3
_MAX_HEAD_ATTEMPTS = 3
# The codes that result from a backend that has not reached a launch's block.
_LAG_ERRORS = ("unknown_launch", "not_indexed", "read_failed")
_LAG_BACKOFF_SECONDS = (0.1, 0.4)
# On a busy token the state and the logs often differ by a trade, which must not double every call.
_RECHECK_INTERVAL_SECONDS = 10


class HeadChangedError(Exception):
    """The index no longer has the head at which a query began."""


class LaunchRowChangedError(Exception):
    """A fetch found an earlier launch event for a token than the one that the query has used."""


class _StaleLogsError(Exception):
    """A figure from the logs disagrees with the chain's state."""


class SpanEstimate(NamedTuple):
    span: int  # of the next request
    was_refused: bool  # the node has refused a wider one


class ForegroundQueries:
    """Lets a background fill wait for this process's other queries, with which it shares the interpreter and a lock."""

    def __init__(self) -> None:
        self._count, self._changed = 0, threading.Condition()

    @contextmanager
    def track_query(self) -> Iterator[None]:
        increment = get_current_request().priority > Priority.BACKGROUND
        self._add_queries(increment)
        try:
            yield
        finally:
            self._add_queries(-increment)

    def wait_until_idle(self, timeout: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._count, min(timeout, threading.TIMEOUT_MAX))

    def _add_queries(self, count: int) -> None:
        with self._changed:
            self._count += count
            self._changed.notify_all()


class Index:
    def __init__(self, chain: ChainClient, launchpads: LaunchpadRegistry, state_dir: str, max_bytes: int) -> None:
        paced_chain = chain.create_paced_client()
        self.deployment, self.rpc, self.logs = chain.deployment, paced_chain.rpc, paced_chain.logs
        self.launchpads, self.events = launchpads, CombinedLogs(chain.deployment, launchpads)
        self.database = IndexDatabase(state_dir, launchpads.storage_name, _compute_fingerprint(self.deployment))
        self.size_limit = SizeLimit(self.database, max_bytes, self.deployment.block_time_ms)
        self.foreground = ForegroundQueries()
        self.span_estimates: BoundedCache[int, SpanEstimate] = BoundedCache(500)  # by stream id
        # By token: when a refetch last failed to resolve a mismatch.
        self.rechecked_at: BoundedCache[str, float] = BoundedCache(500)
        # A margin of 10%, in case blocks came faster than usual.
        self._max_lag_blocks = _MAX_LAG_SECONDS * 1100 // self.deployment.block_time_ms

    def run_query[T](
        self, query: Callable[[IndexSnapshot], T], refetches: bool = False, head_requests: Sequence[RpcRequest] = ()
    ) -> T:
        """Retries `query` after a database error, a lagging backend or a reorganisation.

        With `refetches`, no provisional log is reused. `head_requests` share the round trip that reads the head, and
        may go unanswered.
        """
        with self.foreground.track_query():
            return self._retry_query(query, refetches, head_requests)

    def _retry_query[T](
        self, query: Callable[[IndexSnapshot], T], refetches: bool, head_requests: Sequence[RpcRequest]
    ) -> T:
        failure_count, lag_backoffs, is_recheck = 0, iter(_LAG_BACKOFF_SECONDS), False
        for _ in range(_MAX_QUERY_ATTEMPTS):
            try:
                self.database.close_if_replaced()
                snapshot = IndexSnapshot(self, *self._fetch_verified_head(head_requests), refetches or is_recheck)
                result = query(snapshot)
                with snapshot.write_transaction() as database:
                    for stream in snapshot.fetched_ranges:
                        track_stream(database, stream)
                snapshot.enforce_size_limit()
                return result
            except HeadChangedError, LaunchRowChangedError:
                continue
            except _StaleLogsError:
                is_recheck = True
            except FlyError as error:
                is_lag = error.code in _LAG_ERRORS or (isinstance(error, RpcError) and error.kind == "lag")
                if not is_lag or (backoff_seconds := next(lag_backoffs, None)) is None:
                    raise
                get_current_request().sleep(backoff_seconds)
            except sqlite3.Error as error:
                failure_count += 1
                self.database.recover_from_error(error, use_memory=failure_count >= _FAILURES_BEFORE_MEMORY)
                get_current_request().sleep(0.05)  # another instance may be creating the file
        message = f"The node's latest blocks changed during each of {_MAX_QUERY_ATTEMPTS} attempts to read them. Retry."
        raise FlyError("chain_moved", message)

    def _fetch_verified_head(self, extra_requests: Sequence[RpcRequest]) -> tuple[methods.Block, int, int]:
        """The head, its generation and the last confirmed block.

        What was indexed under an earlier head is valid only while that head is canonical, so the same batch checks it.
        """
        query = "SELECT number, hash FROM blocks WHERE unchecked ORDER BY number DESC LIMIT ?"
        earlier_heads = self.database.read(query, BATCH_SIZE - 1)
        hash_requests = [methods.get_block_hash(number) for number, _ in earlier_heads]
        for _ in range(_MAX_HEAD_ATTEMPTS):  # the next request may reach a backend that has them all
            # From the node that serves the logs, which may lag behind the other.
            head, *hashes = self._request_with_extras([methods.get_block(), *hash_requests], extra_requests)
            if None not in hashes:
                break
        mismatches = {
            number: actual for (number, stored), actual in zip(earlier_heads, hashes, strict=True) if stored != actual
        }
        ancestor = self._find_common_ancestor(min(*mismatches, head.number + 1)) if mismatches else None
        if ancestor is not None and not any(mismatches.values()):  # no conflicting hash, so lag explains it
            ancestor = max(ancestor, min(head.number, min(mismatches) - self._max_lag_blocks))
        with self.database.write_transaction() as database:
            if ancestor is not None:
                _roll_back_to(database, ancestor)
            database.executemany("UPDATE blocks SET unchecked = 0 WHERE number = ? AND hash = ?", earlier_heads)
            database.execute(
                "INSERT INTO blocks VALUES (?, ?, ?, 1) "
                "ON CONFLICT DO UPDATE SET unchecked = 1, hash = coalesce(hash, excluded.hash)",
                (head.number, head.timestamp, head.hash),
            )
            database.execute("INSERT OR IGNORE INTO stamps VALUES (?, random(), ?)", (head.number, time.time()))
            (generation,) = database.execute("SELECT stamp FROM stamps WHERE number = ?", (head.number,)).fetchone()
            return head, generation, self._find_confirmed_block(database, head)

    def _request_with_extras(self, requests: Sequence[RpcRequest], extra_requests: Sequence[RpcRequest]) -> list[Any]:
        """The results of `requests`. If the batch fails, they are repeated without `extra_requests`."""
        if extra_requests:
            with suppress(FlyError):
                return self.logs.rpc.request_batch(*requests, *extra_requests, retry=False)[: len(requests)]
        return self.logs.rpc.request_batch(*requests)

    def _find_confirmed_block(self, database: sqlite3.Connection, head: methods.Block) -> int:
        """The latest block that every backend has by now: by its depth, by its time or by when Fly first saw it."""
        by_depth = max(self.deployment.start_block - 1, head.number - self._max_lag_blocks)
        (confirmed,) = database.execute(
            "SELECT max(number) FROM blocks LEFT JOIN stamps USING (number) "
            "WHERE number BETWEEN ? AND ? AND (time <= ? OR seen_at <= ?)",
            (by_depth, head.number, head.timestamp - _MAX_LAG_SECONDS, time.time() - _MAX_LAG_SECONDS),
        ).fetchone()
        return int(confirmed or by_depth)

    def _find_common_ancestor(self, mismatched_block: int) -> int:
        """An indexed block that is still canonical, probed at exponentially growing depths. -1 if there is none."""
        query = (
            "SELECT number, hash FROM blocks WHERE number <= ? AND hash IS NOT NULL AND NOT unchecked "
            "ORDER BY number DESC LIMIT 1"
        )
        probes = [mismatched_block - 8**power for power in range(BATCH_SIZE)]
        stored = dict(row for number in probes for row in self.database.read(query, number))
        hashes = self.logs.rpc.request_batch(*map(methods.get_block_hash, stored))
        canonical = (number for number, actual in zip(stored, hashes, strict=True) if stored[number] == actual)
        return int(max(canonical, default=-1))


class IndexSnapshot:
    def __init__(
        self, index: Index, head: methods.Block, generation: int, confirmed_block: int, refetches: bool
    ) -> None:
        self.index, self.head, self.generation, self.refetches = index, head, generation, refetches
        self.confirmed_block = confirmed_block  # logs fetched now are final up to this block
        self.confirmed_to_block = confirmed_block  # the same for the result, which may reuse older provisional logs
        self.start_block = index.deployment.start_block
        self.last_settled_block = head.number - _UNSETTLED_BLOCKS
        self.end_key = pack_log_key(head.number + 1)  # another instance may have indexed later blocks
        self.read = index.database.read
        self.fetched_ranges: dict[int, list[tuple[int, int]]] = {}  # by stream id
        self._stream_owners: dict[int, int] = {}
        self._progress = 0
        responders = index.logs.rpc.pop_responders()
        self.has_single_responder = len(responders) == 1  # to the requests that read the head
        self._current_nodes = responders if self.has_single_responder else set()  # known to have `confirmed_block`

    @contextmanager
    def write_transaction(self) -> Iterator[sqlite3.Connection]:
        with self.index.database.write_transaction() as database:
            self.require_head()
            record_stream_uses(database, self._stream_owners)
            yield database

    @contextmanager
    def read_transaction(self) -> Iterator[None]:
        with self.index.database.read_transaction():
            self.require_head()
            yield

    def enforce_size_limit(self) -> None:
        """Only at the end of a query, or in one that reads no stream of a token or a wallet."""
        limit = self.index.size_limit
        if limit.is_full():
            with self.write_transaction() as database:
                self._adopt_eviction(limit.evict_oldest_data(database, self.head.number))
        limit.shrink_files()

    def make_room(self, block: int) -> bool:
        """Whether the market's trades before `block` fit, once the streams that are older than them are evicted."""
        limit = self.index.size_limit
        if not limit.has_room_for_trades():
            with self.write_transaction() as database:
                limit.evict_unused_streams(database, self.head.number, block)
                self._adopt_eviction(Eviction())
        return limit.has_room_for_trades()

    def _adopt_eviction(self, eviction: Eviction) -> None:
        """The evicting query continues, without the ranges that it has lost."""
        ((self.generation,),) = self.read("SELECT stamp FROM stamps WHERE number = ?", self.head.number)
        self.fetched_ranges = {
            stream: [(max(first, block), last) for first, last in ranges if last >= block]
            for stream, ranges in self.fetched_ranges.items()
            if stream <= MARKET_STREAM
            for block in [eviction.trade_block if stream == MARKET_STREAM else eviction.launch_block]
        }

    def mark_used(self, stream: int, *other_streams: int) -> None:
        """The rows of these streams are evicted together, after those that were used less recently."""
        self._stream_owners |= dict.fromkeys((stream, *other_streams), stream)

    def has_head(self, head: methods.Block, generation: int) -> bool:
        """Whether the index has retained `head` ever since it assigned `generation`."""
        query = "SELECT 1 FROM blocks JOIN stamps USING (number) WHERE number = ? AND hash = ? AND stamp = ?"
        return bool(self.read(query, head.number, head.hash, generation))

    def require_head(self) -> None:
        if not self.has_head(self.head, self.generation):
            raise HeadChangedError

    def require_current_responders(self) -> None:
        """After a failover, logs come from a node that did not return the head and may lag by any amount."""
        rpc = self.index.logs.rpc
        for node in rpc.pop_responders() - self._current_nodes if len(rpc.nodes) > 1 else ():
            if rpc.restrict_to(node).request(methods.get_block_hash(max(0, self.confirmed_block))) is None:
                raise HeadChangedError
            self._current_nodes.add(node)

    def report_mismatch(self, token: str) -> None:
        """For logs that contradict the state of `token`. This query, or else the next, refetches provisional logs."""
        if self.refetches:
            self.index.rechecked_at.put(token, time.monotonic())
        elif time.monotonic() - (self.index.rechecked_at.get(token) or -math.inf) > _RECHECK_INTERVAL_SECONDS:
            raise _StaleLogsError
        self.expire_fetched_tails()

    def expire_fetched_tails(self) -> None:
        """The next query of this one's streams refetches their provisional logs."""
        with self.write_transaction() as database:
            database.executemany("UPDATE tails SET refetched_at = 0 WHERE stream = ?", zip(self.fetched_ranges))

    def has_time(self, reserved_seconds: int = RESERVED_SECONDS) -> bool:
        """Precedes each step of a fill, so a background fill also waits here."""
        self.wait_for_foreground()
        return get_current_request().get_remaining_seconds() > reserved_seconds

    def wait_for_foreground(self) -> None:
        """In the background, until this process's other queries end. Never call it inside a transaction."""
        request = get_current_request()
        if request.priority == Priority.BACKGROUND:
            self.index.foreground.wait_until_idle(request.get_remaining_seconds())

    def report_progress(self, done_count: int, remaining_count: int, message: str) -> None:
        """One counter spans the query, since a client accepts only increasing progress."""
        self._progress += done_count
        if remaining_count:
            get_current_request().report_progress(self._progress, self._progress + remaining_count, message)

    def get_block_before(self, seconds: int) -> int:
        """By the deployment's block time. A slower chain makes the window longer, never shorter."""
        return max(self.start_block, self.head.number - seconds * 1000 // self.index.deployment.block_time_ms)

    def fetch_blocks(self, numbers: Sequence[int]) -> None:
        blocks = self.index.logs.rpc.request_batch(*map(methods.get_block, numbers))
        with self.write_transaction() as database:
            rows = [(block.number, block.timestamp, block.hash) for block in blocks]
            database.executemany("INSERT OR IGNORE INTO blocks VALUES (?, ?, ?, 0)", rows)


def _compute_fingerprint(deployment: Deployment) -> str:
    """Deployments that differ in a launchpad decode other rows from the same logs, so they share no file."""
    launchpads = [
        (name, config.start_block, config.contracts["factory"], config.contracts["hook"], sorted(config.launch.items()))
        for name, config in deployment.launchpads.items()
    ]
    return blake2b(repr((deployment.contracts["pool_manager"], launchpads)).encode(), digest_size=8).hexdigest()


def _roll_back_to(database: sqlite3.Connection, block: int) -> None:
    for table in ("wallet_events", "provisional_logs", *DERIVED_TABLES):
        database.execute(f"DELETE FROM {table} WHERE key >= ?", (pack_log_key(block + 1),))
    for table in ("blocks", "stamps"):
        database.execute(f"DELETE FROM {table} WHERE number > ?", (block,))
    history_ends = "last_block = min(last_block, ?1), confirmed_block = min(confirmed_block, ?1)"
    database.execute(f"UPDATE token_histories SET {history_ends}", (block,))
    for table in ("covered", "tails"):
        database.execute(f"DELETE FROM {table} WHERE first > ?", (block,))
        database.execute(f"UPDATE {table} SET last = ?1 WHERE last > ?1", (block,))
