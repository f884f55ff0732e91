"""Writes strategies, their checkpoints and their events to the ledger."""

import json
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from fly.core.errors import FlyError
from fly.core.records import decode_record, define_stored_keys, encode_record
from fly.wallet.database import build_placeholders
from fly.wallet.strategy_records import (
    IS_LIVE,
    JSON_COLUMNS,
    LIVE_STATES,
    STRATEGY_COLUMNS,
    SchedulerPartition,
    StrategyReader,
    StrategyRecord,
)

_MAX_EVENTS = 200
_HAS_LEGS = "kind != 'liquidate'"
_CHECKPOINT_KEYS = define_stored_keys("progress fills leg leg_rule reserved_gas")


class LiveCount(NamedTuple):
    partition: SchedulerPartition
    is_exit: bool
    strategy_count: int
    blocked_count: int  # those with a `last_error`


class StrategyStore(StrategyReader):
    def start_strategy(self, strategy: StrategyRecord, max_count: int) -> None:
        """Adds a strategy, or resumes it. The count is checked in the same transaction."""
        with self._database.write_transaction() as database:
            self.require_quota(strategy, max_count)
            if (stored := self.get_strategy(strategy.id)) and stored.op_id:
                # A resumption or a change overwrites `op_id`, whose retry must still find this strategy.
                row = (_format_op_id_key(stored.op_id, stored.dry_run), json.dumps([stored.id, stored.request]))
                database.execute("INSERT OR REPLACE INTO meta VALUES (?, ?)", row)
            self.save_strategy(strategy)

    def save_strategy(self, strategy: StrategyRecord) -> None:
        with self._database.write_transaction() as database:
            row = _encode_columns(strategy._asdict())
            query = f"INSERT OR REPLACE INTO strategies ({','.join(row)}) VALUES ({build_placeholders(row)})"
            database.execute(query, tuple(row.values()))

    def require_quota(self, strategy: StrategyRecord, max_count: int) -> None:
        """Exits have a quota of their own, in which those of one parent count once. A liquidation never counts."""
        if (stored := self.get_strategy(strategy.id)) and stored.state in LIVE_STATES:
            return  # it is already counted
        with self._database.read_transaction() as database:
            (count,) = database.execute(
                "SELECT count(DISTINCT iif(parent = '', id, parent)) FROM strategies "
                f"WHERE {IS_LIVE} AND dry_run = ? AND (kind = 'exit') = ? AND (parent = '' OR parent != ?) "
                f"AND {_HAS_LEGS} AND terms ->> 'sell_for' IS NULL",
                (strategy.dry_run, strategy.is_exit, strategy.parent),
            ).fetchone()
        if count >= max_count:
            group = "exits" if strategy.is_exit else "strategies other than exits"
            message = f"FLY_MAX_STRATEGIES is {max_count}, and {count} {group} are active. Stop one first."
            raise FlyError("too_many_strategies", message, verdict="reject")

    def count_live(self) -> list[LiveCount]:
        with self._database.read_transaction() as database:
            rows = database.execute(
                "SELECT dry_run, session, kind = 'exit', count(*), sum(trouble != '') "
                f"FROM strategies WHERE {IS_LIVE} AND {_HAS_LEGS} GROUP BY 1, 2, 3"
            )
            return [LiveCount(SchedulerPartition(bool(row[0]), row[1]), bool(row[2]), *row[3:]) for row in rows]

    def list_started_by(self, prepared_id: str, op_id: str | None = None) -> list[StrategyRecord]:
        """One that `op_id` started before its latest activation has the `op_id` and `request` of that time."""
        keys = [op_id and _format_op_id_key(op_id, dry_run) for dry_run in (False, True)]
        with self._database.read_transaction() as database:
            rows = database.execute("SELECT value ->> 0, value ->> 1 FROM meta WHERE key IN (?, ?)", keys).fetchall()
            return self._select("prepared_id = ? OR op_id = ?", prepared_id, op_id) + [
                strategy._replace(op_id=op_id, request=request)
                for strategy_id, request in rows
                for strategy in self._select("id = ?", strategy_id)
            ]

    def list_unacknowledged(self) -> list[StrategyRecord]:
        return self._select("NOT heard")

    def list_live(self, partition: SchedulerPartition) -> list[StrategyRecord]:
        return self._select(f"{IS_LIVE} AND dry_run = ? AND session = ? ORDER BY rowid", *partition)

    def list_runnable(self, partition: SchedulerPartition, exits: bool) -> list[StrategyRecord]:
        """A stopped strategy's last leg may still be mined."""
        condition = f"({IS_LIVE} OR leg != '') AND {_HAS_LEGS} AND dry_run = ? AND session = ? AND (kind = 'exit') = ?"
        return self._select(f"{condition} ORDER BY rowid", *partition, exits)

    def list_children(self, parent_id: str) -> list[StrategyRecord]:
        return self._select("parent = ? ORDER BY rowid", parent_id)

    def list_for_session(self, session: str) -> list[StrategyRecord]:
        return self._select("session = ? ORDER BY rowid", session)

    def list_page(self, limit: int, offset: int) -> list[StrategyRecord]:
        """The live ones first, then the latest."""
        return self._select(f"1 ORDER BY {IS_LIVE} DESC, rowid DESC LIMIT ? OFFSET ?", limit, offset)

    def update_strategy(
        self, strategy: StrategyRecord, from_states: tuple[str, ...] = (), **changes: Any
    ) -> StrategyRecord:
        """Writes only `changes`, and with `from_states` only in those states. Returns the resulting record."""
        with self._database.write_transaction(durable="state" in changes or "leg" in changes) as database:
            current = self.get_strategy(strategy.id) or strategy
            if from_states and current.state not in from_states:
                return current
            row = _encode_columns(changes)
            assignments = ",".join(f"{column} = ?" for column in row)
            database.execute(f"UPDATE strategies SET {assignments} WHERE id = ?", (*row.values(), strategy.id))
        return current._replace(**changes)

    def save_checkpoint(self, strategy: StrategyRecord, operation_id: str) -> None:
        """The state to return to if a reorganisation removes that operation."""
        fields = json.dumps(encode_record(strategy, _CHECKPOINT_KEYS))
        with self._database.write_transaction(durable=False) as database:
            row = (strategy.id, operation_id, time.time(), fields)
            database.execute("INSERT OR IGNORE INTO strategy_checkpoints VALUES (?,?,?,?)", row)

    def restore_checkpoints(self, operation_id: str) -> list[StrategyRecord]:
        """The strategies that had counted the operation. One that it had finished is active again."""
        with self._database.write_transaction() as database:
            query = "DELETE FROM strategy_checkpoints WHERE operation = ? RETURNING strategy, fields"
            restored = []
            for strategy_id, fields in database.execute(query, (operation_id,)).fetchall():
                if strategy := self.get_strategy(strategy_id):
                    reopened = {"state": "active", "reason": ""} if strategy.state == "done" else {}
                    checkpoint: dict[str, Any] = decode_record(dict, _CHECKPOINT_KEYS, json.loads(fields))
                    restored.append(self.update_strategy(strategy, (), **checkpoint, **reopened))
            return restored

    def convert_checkpoints(self, strategy_id: str, convert: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        """Applies `convert` to the progress in each, so that a reorganisation restores no rule of earlier terms."""
        with self._database.write_transaction() as database:
            query = "SELECT rowid, fields -> 'progress' FROM strategy_checkpoints WHERE strategy = ?"
            for rowid, progress in database.execute(query, (strategy_id,)).fetchall():
                database.execute(
                    "UPDATE strategy_checkpoints SET fields = json_set(fields, '$.progress', json(?)) WHERE rowid = ?",
                    (json.dumps(convert(json.loads(progress))), rowid),
                )

    def get_last_checkpoint_time(self) -> float:
        with self._database.read_transaction() as database:
            query = "SELECT created_at FROM strategy_checkpoints ORDER BY rowid DESC LIMIT 1"
            return float((database.execute(query).fetchone() or (0,))[0])

    def add_approved_token(self, token: str, strategy_id: str) -> None:
        with self._database.write_transaction() as database:
            database.execute("INSERT OR REPLACE INTO exit_approvals VALUES (?, ?)", (token, strategy_id))

    def remove_approved_token(self, token: str) -> None:
        with self._database.write_transaction(durable=False) as database:
            database.execute("DELETE FROM exit_approvals WHERE token = ?", (token,))

    def append_event(self, strategy_id: str, event: dict[str, Any]) -> None:
        with self._database.write_transaction(durable=False) as database:
            database.execute("INSERT INTO strategy_events VALUES (?, ?)", (strategy_id, json.dumps(event)))
            old = "SELECT rowid FROM strategy_events WHERE strategy = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?"
            database.execute(f"DELETE FROM strategy_events WHERE rowid IN ({old})", (strategy_id, _MAX_EVENTS))

    def list_events(self, strategy_id: str, max_count: int = _MAX_EVENTS) -> list[dict[str, Any]]:
        """The latest first."""
        with self._database.read_transaction() as database:
            query = "SELECT event FROM strategy_events WHERE strategy = ? ORDER BY rowid DESC LIMIT ?"
            return [json.loads(event) for (event,) in database.execute(query, (strategy_id, max_count))]


def _format_op_id_key(op_id: str, dry_run: bool) -> str:
    return f"op_id:{dry_run:d}:{op_id}"


def _encode_columns(fields: dict[str, Any]) -> dict[str, Any]:
    row = {STRATEGY_COLUMNS[field]: value for field, value in fields.items()}
    return {column: json.dumps(value) if column in JSON_COLUMNS else value for column, value in row.items()}
