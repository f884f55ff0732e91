"""The rows of one token's history, within one transaction. The aggregates always equal the sum of the segments."""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from sqlite3 import Connection
from typing import NamedTuple

from fly.index.history.aggregates import HistoryAggregates
from fly.index.history.encoding import (
    SEGMENT_WEIGHT,
    Ticks,
    decode_activities,
    decode_ticks,
    encode_activities,
    encode_ticks,
    measure_weight,
    pack_integers,
    split_into_segments,
    unpack_integers,
)
from fly.launchpads.prices import PriceState, resolve_prices
from fly.launchpads.trades import TokenActivity, Trade
from fly.rules.intent import Launch


class StoredRange(NamedTuple):
    """The blocks that a history covers, without a gap. Segments after `last_block` were rolled back."""

    first_block: int
    last_block: int
    confirmed_block: int  # later blocks are provisional
    refetched_at: float  # when the provisional blocks were last fetched from their start
    provisional_log_count: int


RANGE_COLUMNS = ", ".join(StoredRange._fields)


class SegmentSummary(NamedTuple):
    """Of a segment that has trades."""

    id: int
    last_trade_block: int
    trade_count: int
    totals: bytes | None  # the volume, the high and the low. None until its prices are resolved


class HistoryStore:
    def __init__(
        self, database: Connection, history_id: int, launch: Launch, system_addresses: Collection[str]
    ) -> None:
        self._database, self._id = database, history_id
        self.aggregates = HistoryAggregates(database, history_id, launch, system_addresses)
        query = f"SELECT {RANGE_COLUMNS} FROM token_histories WHERE id = ?"
        self.range = StoredRange._make(database.execute(query, (history_id,)).fetchone())

    def write_range(self, stored_range: StoredRange) -> None:
        update = f"UPDATE token_histories SET ({RANGE_COLUMNS}) = (?, ?, ?, ?, ?) WHERE id = ?"
        self._database.execute(update, (*stored_range, self._id))
        self.range = stored_range

    def prepend_activities(self, activities: Sequence[TokenActivity]) -> None:
        self.aggregates.apply_changes(activities)
        self._insert_segments(activities)

    def replace_blocks(self, first_block: int, last_block: int, activities: list[TokenActivity]) -> None:
        """Rewrites every segment from `first_block` on, since later prices may depend on these blocks."""
        condition, parameters = "history = ? AND last_block >= ?", (self._id, first_block)
        query = f"SELECT activities FROM token_segments WHERE {condition} ORDER BY last_block"
        stored = [each for (data,) in self._database.execute(query, parameters) for each in decode_activities(data)]
        replaced = [each for each in stored if first_block <= each.block <= last_block]
        if replaced == activities:
            return
        old_blocks, new_blocks = _group_by_block(replaced), _group_by_block(activities)
        self.aggregates.apply_changes(
            [each for each in activities if new_blocks[each.block] != old_blocks.get(each.block)],
            [each for each in replaced if old_blocks[each.block] != new_blocks.get(each.block)],
        )
        self._database.execute(f"DELETE FROM token_segments WHERE {condition}", parameters)
        earlier = [each for each in stored if each.block < first_block] or self._pop_last_segment(SEGMENT_WEIGHT)
        self._insert_segments([*earlier, *activities, *(each for each in stored if each.block > last_block)])

    def delete_blocks_after(self, block: int) -> None:
        """One segment at a time, since a rollback may be deep."""
        query = "SELECT 1 FROM token_segments WHERE history = ? AND last_block > ?"
        while self._database.execute(query, (self._id, block)).fetchone():
            activities = self._pop_last_segment()
            self.aggregates.apply_changes((), [each for each in activities if each.block > block])
            self._insert_segments([each for each in activities if each.block <= block])

    def resolve_prices(self, opening_state: PriceState | None, max_count: int = -1) -> int:
        """For up to `max_count` segments; returns how many. `opening_state` precedes the first stored trade."""
        unresolved = (
            "SELECT id, last_block FROM token_segments INDEXED BY token_segments_unresolved "
            "WHERE history = ? AND totals IS NULL ORDER BY last_block"
        )
        previous = (
            "SELECT closing_state FROM token_segments WHERE history = ? AND last_block < ? AND trade_count "
            "ORDER BY last_block DESC LIMIT 1"
        )
        count = 0
        for segment_id, last_block in self._database.execute(unresolved, (self._id,)).fetchall():
            row = self._database.execute(previous, (self._id, last_block)).fetchone()
            state = opening_state if row is None else row[0] and PriceState._make(unpack_integers(row[0]))
            if state and count != max_count:
                update = "UPDATE token_segments SET (totals, closing_state, ticks) = (?, ?, ?) WHERE id = ?"
                self._database.execute(update, (*_encode_prices(self.read_trades(segment_id), state), segment_id))
                count += 1
        return count

    def measure_density(self) -> float:
        """About the transactions in a block, among the oldest that are stored."""
        oldest = "SELECT weight, last_block FROM token_segments WHERE history = ? ORDER BY last_block LIMIT 4"
        query = f"SELECT total(weight), max(last_block) FROM ({oldest})"
        weight, last_block = self._database.execute(query, (self._id,)).fetchone()
        return float(weight and weight / (last_block - self.range.first_block + 1))

    def list_summaries(self, first_block: int) -> list[SegmentSummary]:
        query = (
            "SELECT id, last_trade_block, trade_count, totals FROM token_segments "
            "WHERE history = ?1 AND last_block >= ?2 AND last_trade_block >= ?2 ORDER BY last_block"
        )
        return list(map(SegmentSummary._make, self._database.execute(query, (self._id, first_block))))

    def has_unresolved_prices(self, first_block: int) -> bool:
        query = (
            "SELECT 1 FROM token_segments INDEXED BY token_segments_unresolved "
            "WHERE history = ? AND totals IS NULL AND last_trade_block >= ?"
        )
        return bool(self._database.execute(query, (self._id, first_block)).fetchone())

    def read_ticks(self, segment_id: int) -> Ticks:
        return decode_ticks(self._read_column("ticks", segment_id))

    def read_trades(self, segment_id: int) -> list[Trade]:
        """Their resolved prices are in the ticks."""
        return _list_trades(decode_activities(self._read_column("activities", segment_id)))

    def read_block(self, block: int) -> list[TokenActivity]:
        """For a block that has any."""
        query = "SELECT activities FROM token_segments WHERE history = ? AND last_block >= ? ORDER BY last_block"
        (data,) = self._database.execute(f"{query} LIMIT 1", (self._id, block)).fetchone()
        return [activity for activity in decode_activities(data) if activity.block == block]

    def iter_segments(self) -> Iterator[list[TokenActivity]]:
        """Oldest first."""
        query = "SELECT id FROM token_segments WHERE history = ? ORDER BY last_block"
        for (segment_id,) in self._database.execute(query, (self._id,)).fetchall():
            yield decode_activities(self._read_column("activities", segment_id))

    def _read_column(self, column: str, segment_id: int) -> bytes:
        query = f"SELECT {column} FROM token_segments WHERE id = ?"
        return bytes(self._database.execute(query, (segment_id,)).fetchone()[0])

    def _pop_last_segment(self, max_weight: float = float("inf")) -> list[TokenActivity]:
        """Deletes and returns it if its weight is below `max_weight`. The aggregates still include it."""
        query = "SELECT id, weight FROM token_segments WHERE history = ? ORDER BY last_block DESC LIMIT 1"
        row = self._database.execute(query, (self._id,)).fetchone()
        if row is None or row[1] >= max_weight:
            return []
        activities = decode_activities(self._read_column("activities", row[0]))
        self._database.execute("DELETE FROM token_segments WHERE id = ?", row[:1])
        return activities

    def _insert_segments(self, activities: Sequence[TokenActivity]) -> None:
        for segment in split_into_segments(activities):
            trades = _list_trades(segment)
            is_resolved = all(trade.price_before for trade in trades)
            prices = _encode_prices(trades, PriceState()) if is_resolved else (None, None, encode_ticks(trades))
            counts = (measure_weight(segment), trades[-1].block if trades else None, len(trades))
            row = (self._id, segment[-1].block, *counts, *prices, encode_activities(segment))
            self._database.execute("INSERT INTO token_segments VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)


def _encode_prices(trades: list[Trade], previous: PriceState) -> tuple[bytes, bytes, bytes]:
    """The `totals`, `closing_state` and `ticks` columns."""
    trades, closing_state = resolve_prices(trades, previous)
    prices = [trade.price_after for trade in trades]
    totals = (sum(trade.amount for trade in trades), max(prices, default=0), min(prices, default=0))
    return pack_integers(totals), pack_integers(closing_state), encode_ticks(trades)


def _list_trades(activities: Sequence[TokenActivity]) -> list[Trade]:
    return [trade for activity in activities for trade in activity.trades]


def _group_by_block(activities: Sequence[TokenActivity]) -> dict[int, list[TokenActivity]]:
    return {block: list(group) for block, group in groupby(activities, attrgetter("block"))}
