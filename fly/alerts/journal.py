"""Each subscription's progress and the events found for it.

Logs can arrive late and move between blocks, so a block number cannot say which events were delivered. Every scan
rereads the unconfirmed blocks, and appends the events whose ids are new. A cursor is a position in that sequence.
"""

import json
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from sqlite3 import Connection
from typing import Any, NamedTuple

from fly.alerts.database import EventDatabase
from fly.alerts.events import Event
from fly.alerts.selection import Selection

RETENTION_SECONDS = 86_400  # of an unused cursor, and of the blocks that a subscription catches up on
_MAX_CURSOR_COUNT = 200
_REPLAY_EVENT_COUNT = 1000  # how far an earlier cursor can go back
_MAX_INHERITED_RANGES = 20


class Progress(NamedTuple):
    start_block: int  # only later events count
    # The head at the first scan. While it is canonical, a log that turns up at or before `start_block` is only late.
    anchor_block: int
    anchor_hash: str
    confirmed_block: int  # every event up to here has been handled
    scanned_block: int
    match_key: int | None = None  # trades from this key have not been evaluated; None before the first evaluation
    match_timestamp: int = 0  # of the latest evaluation, with its block
    match_block: int = 0


class InheritedRange(NamedTuple):
    """Blocks that a cursor passed under an earlier selection, whose events may still arrive late."""

    selection: Selection
    first_block: int
    last_block: int


class Subscription(NamedTuple):
    id: str
    destination: str
    selection: Selection
    created_at: float
    used_at: float
    start_block: int | None  # requested; None for the head at the first scan
    progress: Progress | None
    event_count: int
    read_count: int
    last_error: str
    inherited_ranges: list[InheritedRange]

    @property
    def unread_count(self) -> int:
        return self.event_count - self.read_count


class MatchState(NamedTuple):
    is_match: bool
    block: int  # since which


class ScanResult(NamedTuple):
    progress: Progress
    events: Sequence[Event] = ()
    skipped_blocks: Mapping[str, int] = {}  # by the id of a candidate that is no event for this subscription
    match_states: Mapping[str, MatchState] = {}  # by token; only the changed ones


class Journal:
    def __init__(self, database: EventDatabase) -> None:
        self.database = database

    def create_subscription(
        self, subscription_id: str, selection: Selection, destination: str = "", start_block: int | None = None
    ) -> bool:
        """False if it exists already."""
        now = time.time()
        with self.database.write_transaction() as database:
            unused = "SELECT id FROM subscriptions WHERE destination = '' ORDER BY used_at DESC LIMIT -1 OFFSET ?"
            condition = f"destination = '' AND used_at < ? OR id IN ({unused})"
            database.execute(
                f"DELETE FROM subscriptions WHERE {condition}", (now - RETENTION_SECONDS, _MAX_CURSOR_COUNT)
            )
            columns = "id, destination, selection, created_at, used_at, start_block"
            row = (subscription_id, destination, selection.to_json(), now, now, start_block)
            return bool(
                database.execute(f"INSERT OR IGNORE INTO subscriptions ({columns}) VALUES (?,?,?,?,?,?)", row).rowcount
            )

    def continue_subscription(
        self, source: Subscription, event_count: int, block: int, target_id: str, selection: Selection
    ) -> None:
        """Creates `target_id`, which follows `selection` after `block`.

        It repeats none of the first `event_count` events of `source`, and takes over those that are still due.
        """
        with self.database.write_transaction() as database:
            if not (self.create_subscription(target_id, selection, start_block=block) and source.progress):
                return
            query = "SELECT block - 1 FROM events WHERE subscription = ? AND number > ? ORDER BY block LIMIT 1"
            before_unread = database.execute(query, (source.id, event_count)).fetchone() or ()
            settled_block = min(block, source.progress.confirmed_block, *before_unread)
            ranges = [*source.inherited_ranges, (source.selection, source.progress.start_block + 1, block)]
            clipped = [
                (each.to_json(), first, last)
                for each, first_block, last_block in ranges
                if (first := max(first_block, settled_block + 1)) <= (last := min(last_block, block))
            ]
            query = "UPDATE subscriptions SET inherited_ranges = ? WHERE id = ?"
            database.execute(query, (json.dumps(clipped[-_MAX_INHERITED_RANGES:]), target_id))
            database.execute(
                "INSERT INTO events SELECT ?, id, block, 0, NULL FROM events WHERE subscription = ? "
                "AND coalesce(number <= ?, block <= ?) AND block > ?",
                (target_id, source.id, event_count, block, settled_block),
            )

    def delete_subscription(self, subscription_id: str) -> None:
        with self.database.write_transaction() as database:
            database.execute("DELETE FROM subscriptions WHERE id = ?", (subscription_id,))

    def restart_subscription(self, subscription_id: str) -> None:
        """Its next scan starts at the head."""
        with self.database.write_transaction() as database:
            database.execute("UPDATE subscriptions SET progress = NULL WHERE id = ?", (subscription_id,))
            database.execute("DELETE FROM matches WHERE subscription = ?", (subscription_id,))

    def find_subscription(self, subscription_id: str) -> Subscription | None:
        return next(iter(self.list_subscriptions([subscription_id])), None)

    def list_subscriptions(self, ids: Collection[str]) -> list[Subscription]:
        return self._select_subscriptions("id IN (SELECT value FROM json_each(?))", json.dumps([*ids]))

    def list_alerts(self, destination: str | None = None) -> list[Subscription]:
        """Of one webhook, or else of all."""
        return self._select_subscriptions("destination != '' AND destination = coalesce(?, destination)", destination)

    def list_handled_ids(self, subscription_id: str, event_ids: Collection[str]) -> set[str]:
        with self.database.read_transaction() as database:
            query = "SELECT id FROM events WHERE subscription = ? AND id IN (SELECT value FROM json_each(?))"
            return {row[0] for row in database.execute(query, (subscription_id, json.dumps([*event_ids])))}

    def read_match_states(self, subscription_id: str, tokens: Iterable[str]) -> dict[str, MatchState]:
        with self.database.read_transaction() as database:
            query = "SELECT token, is_match, block FROM matches WHERE subscription = ? AND token IN "
            rows = database.execute(
                f"{query}(SELECT value FROM json_each(?))", (subscription_id, json.dumps([*tokens]))
            )
            return {token: MatchState(bool(is_match), block) for token, is_match, block in rows}

    def read_events(self, subscription_id: str, after_count: int, limit: int) -> list[Event] | None:
        """The events after the first `after_count`. None if they are no longer stored."""
        with self.database.read_transaction() as database:
            query = "SELECT 1 FROM subscriptions WHERE id = ? AND ? BETWEEN pruned_count AND event_count"
            if not database.execute(query, (subscription_id, after_count)).fetchone():
                return None
            query = "SELECT payload FROM events WHERE subscription = ? AND number > ? ORDER BY number LIMIT ?"
            return [json.loads(row[0]) for row in database.execute(query, (subscription_id, after_count, limit))]

    def mark_read(self, subscription_id: str, read_count: int) -> None:
        """Drops the payloads that no cursor is likely to need again. Their ids remain."""
        with self.database.write_transaction(durable=False) as database:
            database.execute(
                "UPDATE subscriptions SET read_count = ?2, pruned_count = max(pruned_count, ?2 - ?3) WHERE id = ?1",
                (subscription_id, read_count, _REPLAY_EVENT_COUNT),
            )
            database.execute(
                "UPDATE events SET number = NULL, payload = NULL WHERE subscription = ? AND number <= ?",
                (subscription_id, read_count - _REPLAY_EVENT_COUNT),
            )

    def record_error(self, destination: str, message: str) -> None:
        with self.database.write_transaction(durable=False) as database:
            database.execute("UPDATE subscriptions SET last_error = ? WHERE destination = ?", (message, destination))

    def store_results(self, results: Sequence[tuple[Subscription, ScanResult]]) -> None:
        """Discards a result if another process has scanned its subscription meanwhile; the next scan repeats it."""
        with self.database.write_transaction(durable=any(result.events for _, result in results)) as database:
            for subscription, result in results:
                previous = subscription.progress and json.dumps(subscription.progress)
                if database.execute(
                    "UPDATE subscriptions SET progress = ?, used_at = ?, last_error = '' "
                    "WHERE id = ? AND progress IS ? AND event_count = ?",
                    (json.dumps(result.progress), time.time(), subscription.id, previous, subscription.event_count),
                ).rowcount:
                    _append_result(database, subscription, result)

    def prune_history(self, subscription: Subscription, id_block_count: int, match_block_count: int) -> None:
        """Forgets the ids and the match states that are older than these numbers of blocks."""
        block = subscription.progress.confirmed_block if subscription.progress else 0
        with self.database.write_transaction(durable=False) as database:
            query = "DELETE FROM events WHERE subscription = ? AND payload IS NULL AND block < ?"
            database.execute(query, (subscription.id, block - id_block_count))
            if not subscription.selection.tokens:
                query = "DELETE FROM matches WHERE subscription = ? AND block < iif(is_match, ?, ?)"
                database.execute(query, (subscription.id, block - match_block_count, block))

    def _select_subscriptions(self, condition: str, parameter: str | None) -> list[Subscription]:
        if not self.database.exists():
            return []
        with self.database.read_transaction() as database:
            query = f"SELECT {', '.join(Subscription._fields)} FROM subscriptions WHERE {condition} ORDER BY rowid"
            return [*map(_parse_subscription, database.execute(query, (parameter,)))]


def _parse_subscription(row: Sequence[Any]) -> Subscription:
    ranges = [InheritedRange(Selection.from_json(text), *blocks) for text, *blocks in json.loads(row[-1])]
    progress = row[6] and Progress(*json.loads(row[6]))
    return Subscription._make(row)._replace(
        selection=Selection.from_json(row[2]), progress=progress, inherited_ranges=ranges
    )


def _append_result(database: Connection, subscription: Subscription, result: ScanResult) -> None:
    insert, count = "INSERT OR IGNORE INTO events VALUES (?,?,?,?,?)", subscription.event_count
    for event in result.events:
        payload = json.dumps(event, separators=(",", ":"))
        count += database.execute(insert, (subscription.id, event["id"], event["block"], count + 1, payload)).rowcount
    database.executemany(insert, ((subscription.id, *entry, None, None) for entry in result.skipped_blocks.items()))
    database.execute("UPDATE subscriptions SET event_count = ? WHERE id = ?", (count, subscription.id))
    rows = ((subscription.id, token, *state) for token, state in result.match_states.items())
    database.executemany("REPLACE INTO matches VALUES (?,?,?,?)", rows)
