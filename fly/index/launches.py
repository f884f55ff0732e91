"""The indexed launches: look-up, filtering and names."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import batched
from sqlite3 import Connection, Error
from typing import Any, NamedTuple

from fly.core.confusables import normalize_confusables
from fly.core.errors import FlyError
from fly.evm.abi import Log, from_hex, to_hex
from fly.evm.bulk_calls import UNREADABLE, fetch_names
from fly.evm.hashing import ZERO_ADDRESS, to_checksum_address
from fly.evm.logs import LogFilter
from fly.evm.rpc import RpcRequest
from fly.index.backfill import (
    MAX_SPAN,
    LogRange,
    LogSource,
    backfill_ranges,
    fetch_next_batch,
    get_first_common_block,
    get_first_indexed_block,
)
from fly.index.block_times import store_block_times
from fly.index.database import get_log_key, pack_log_key, unpack_log_key
from fly.index.snapshot import Index, IndexSnapshot, LaunchRowChangedError
from fly.launchpads.types import PhaseChanged
from fly.rules.decoders.universal_router import compute_pool_id
from fly.rules.intent import Launch

# One call searches at least this many launches before it returns a cursor.
_MIN_SEARCHED_LAUNCHES = 5000
# About 50 launches on a quiet day and 1,600 on a busy one.
_INITIAL_SPAN = 50_000
_NAMES_PER_REQUEST = 1000
# A search scans the names of this many keys as one string, and then only the rows of the pages that match.
_KEYS_PER_PAGE = pack_log_key(8192)
_COLUMNS = "key, launchpad, token, venue, creator, pair, opening_value, threshold, name, symbol"
_FIRST_ROW = "launches WHERE token = ? AND launchpad = ? ORDER BY key LIMIT 1"
_TOKENS_IN_PHASE = "SELECT token FROM stages WHERE state = ?"
_STILL_GRADUATING = f"{_TOKENS_IN_PHASE} EXCEPT SELECT token FROM stages WHERE state != 'graduating'"
# An upgradeable factory can name any token, any number of times. The first event of the first launchpad counts.
_IS_FIRST_EVENT = (
    "(launchpad = 0 AND threshold NOT NULL OR "  # no event precedes that of a curve on the first launchpad
    "NOT EXISTS (SELECT 1 FROM launches AS other INDEXED BY launches_by_token WHERE other.token = launches.token "
    "AND (other.launchpad, other.key) < (launches.launchpad, launches.key)))"
)

type Condition = tuple[Any, ...]  # an SQL expression, followed by its parameters


class LaunchRow(NamedTuple):
    key: int
    launchpad_index: int  # in the deployment's launchpads
    token: bytes
    venue: bytes  # where trading starts: a curve, or a pool's id
    creator: bytes
    pair: bytes
    opening_value: str
    threshold: str | None
    name: str | None
    symbol: str | None

    @property
    def position(self) -> tuple[int, int]:
        """The block and the log index of the launch's event."""
        return unpack_log_key(self.key)

    @property
    def block(self) -> int:
        return self.position[0]

    @property
    def has_names(self) -> bool:
        return self.name is not None and UNREADABLE not in (self.name, self.symbol)

    @property
    def id(self) -> str:
        return format_launch_id(self.key)


class LaunchFilter(NamedTuple):
    phase: str | None = None
    pair: str | None = None
    creator: str | None = None
    search: str | None = None  # after `normalize_confusables`
    full_curves: Sequence[LaunchRow] = ()  # graduating, although the factory has emitted no event yet
    launchpads: Sequence[str] = ()  # empty for all


_NO_FILTER = LaunchFilter()


class Catalog:
    def __init__(self, snapshot: IndexSnapshot) -> None:
        self.snapshot = snapshot
        self._events = snapshot.index.events
        self._launchpads = list(self._events.by_launchpad)

    def build_lifecycle_ranges(
        self, launchpads: Sequence[str] = (), initial_span: int = _INITIAL_SPAN
    ) -> list[LogRange]:
        """The complete history of launches and phase changes, for each of `launchpads` or else of all."""
        return [
            self._build_range(name, self._events.by_launchpad[name].lifecycle_filter, initial_span, is_mergeable=True)
            for name in launchpads or self._launchpads
        ]

    def build_creator_ranges(self, creator: str, launchpads: Sequence[str] = ()) -> list[LogRange]:
        return [
            self._build_range(name, self._events.by_launchpad[name].build_creator_filter(creator))
            for name in launchpads or self._launchpads
        ]

    def get_launchpad(self, row: LaunchRow) -> str:
        return self._launchpads[row.launchpad_index]

    def build_launch(self, row: LaunchRow) -> Launch:
        launchpad, token, creator, pair = self.get_launchpad(row), *map(to_hex, (row.token, row.creator, row.pair))
        curve = to_hex(row.venue) if launchpad in self._events.curves else ZERO_ADDRESS
        return self.snapshot.index.launchpads.build_launch_from_event(launchpad, token, curve, creator, pair)

    def find_newest(self, filters: LaunchFilter, end_key: int, count: int) -> tuple[list[LaunchRow], int]:
        """Up to `count` + 1 matches below `end_key`, and the lowest key that was searched."""
        snapshot, creator = self.snapshot, filters.creator
        if creator:  # those filters match no phase changes
            log_ranges, filters = self.build_creator_ranges(creator, filters.launchpads), filters._replace(phase=None)
        else:
            log_ranges = self.build_lifecycle_ranges(filters.launchpads)
        if not filters.phase:
            log_ranges = [each._replace(last=min(each.last, unpack_log_key(end_key)[0])) for each in log_ranges]
        while True:
            start_key = min(end_key, pack_log_key(get_first_common_block(snapshot, log_ranges)))
            if filters.search:
                start_key = self.backfill_names(start_key, end_key, filters)
            rows = self._select_nearest(filters, start_key, end_key, count + 1)
            has_enough = len(rows) >= count or (not creator and self.has_min_launches(start_key, end_key))
            if has_enough or start_key <= pack_log_key(snapshot.start_block) or not snapshot.has_time():
                return rows, start_key
            fetch_next_batch(snapshot, log_ranges)

    def _select_nearest(self, filters: LaunchFilter, start_key: int, end_key: int, limit: int) -> list[LaunchRow]:
        """Tries narrower ranges first: each match costs a look-up, about 50 ms in all with 500,000 launches."""
        query = "SELECT key FROM stages WHERE key >= ? AND key < ? ORDER BY key DESC LIMIT 1 OFFSET ?"
        for offset in (8 * limit, 64 * limit) if filters.phase == "pool" else ():
            for (nearer_key,) in self.snapshot.read(query, start_key, end_key, offset):
                if len(rows := self.select_rows(filters, nearer_key, end_key, limit)) == limit:
                    return rows
        return self.select_rows(filters, start_key, end_key, limit)

    def has_min_launches(self, start_key: int, end_key: int) -> bool:
        query = "SELECT 1 FROM launches WHERE key >= ? AND key < ? LIMIT 1 OFFSET ?"
        return bool(self.snapshot.read(query, start_key, end_key, _MIN_SEARCHED_LAUNCHES - 1))

    def is_empty(self) -> bool:
        return not self.snapshot.read("SELECT 1 FROM launches LIMIT 1")

    def count_launches(self, first_block: int) -> int:
        query = "SELECT count(DISTINCT token) FROM launches WHERE key >= ?"
        return int(self.snapshot.read(query, pack_log_key(first_block))[0][0])

    def count_creator_launches(self, creator: bytes, end_key: int) -> tuple[int, int]:
        """Before `end_key`: all of them, and those that have left their curve."""
        has_graduated = "EXISTS (SELECT 1 FROM stages WHERE stages.token = launches.token AND stages.key < ?2)"
        source = f"launches INDEXED BY launches_by_creator WHERE creator = ?1 AND key < ?2 AND {_IS_FIRST_EVENT}"
        query = f"SELECT count(*), count(*) FILTER (WHERE {has_graduated}) FROM {source}"
        ((launch_count, graduation_count),) = self.snapshot.read(query, creator, end_key)
        return launch_count, graduation_count

    def count_graduations(self, launchpad: str, start_key: int, end_key: int) -> int:
        query = (
            "SELECT count(DISTINCT token) FROM stages CROSS JOIN launches USING (token) "
            "WHERE stages.key >= ? AND stages.key < ? AND state = 'graduating' AND launchpad = ?"
        )
        return int(self.snapshot.read(query, start_key, end_key, self._launchpads.index(launchpad))[0][0])

    def get_last_final_block(self) -> int:
        """Every launch and pool up to this block is indexed and confirmed."""
        query = "SELECT last FROM covered WHERE stream = ? AND first <= ?"
        last_blocks = (
            next((last for (last,) in self.snapshot.read(query, each.source.id, each.first)), each.first - 1)
            for each in self.build_lifecycle_ranges()
        )
        return int(min(last_blocks))

    def find_rows_by_venue(self, venues: Collection[bytes]) -> dict[bytes, LaunchRow]:
        """A venue is a curve or a pool's id. Omits those that no indexed launch names."""
        rows: dict[bytes, LaunchRow] = {}
        for batch in batched(venues, 900, strict=False):
            values = ",".join("?" * len(batch))
            rows |= {
                row.venue: row
                for row in self._read_rows(f"launches WHERE venue IN ({values}) ORDER BY key DESC", *batch)
            }
            for token, pool_id in self.snapshot.read(
                f"SELECT token, pool FROM stages WHERE pool IN ({values})", *batch
            ):
                for row in self._read_rows("launches WHERE token = ? AND threshold NOT NULL LIMIT 1", token):
                    rows[pool_id] = row
        return rows

    def select_rows(
        self, filters: LaunchFilter, start_key: int, end_key: int, limit: int, *extra_conditions: Condition
    ) -> list[LaunchRow]:
        """Newest first, with no request to the node."""
        launchpads = filters.launchpads or self._launchpads
        start_key = max(start_key, pack_log_key(min(map(self._get_start_block, launchpads))))
        conditions = [("key >= ? AND key < ?", start_key, end_key), *extra_conditions]
        source, order = "launches", "key DESC"
        if filters.launchpads:
            indexes = ", ".join(str(self._launchpads.index(name)) for name in filters.launchpads)
            conditions.append((f"launchpad IN ({indexes})",))
        for column, address in (("pair", filters.pair), ("creator", filters.creator)):
            if address:
                conditions.append((f"{column} = ?", from_hex(address)))
        if filters.phase == "curve":
            conditions.append(("NOT EXISTS (SELECT 1 FROM stages WHERE stages.token = launches.token)",))
        elif filters.phase == "graduating":
            full_curves = "".join(f" UNION SELECT x'{row.token.hex()}'" for row in filters.full_curves[:200])
            conditions.append((f"token IN ({_STILL_GRADUATING}{full_curves})", filters.phase))
        elif filters.phase:
            has_changed = f"token IN ({_TOKENS_IN_PHASE} AND key >= ?)"  # a launch precedes its phase changes
            if filters.phase == "pool" and not self._events.curves.keys() >= {*launchpads}:
                has_changed = f"(threshold IS NULL OR {has_changed})"
            conditions.append((has_changed, filters.phase, start_key))
        if search := filters.search:
            conditions.append(("(instr(folded_name, ?) OR instr(folded_symbol, ?))", search, search))
        # Without a hint SQLite scans the range of keys, which may hold every launch.
        if filters.creator:
            source += " INDEXED BY launches_by_creator"
        elif any(expression.startswith("token IN") for expression, *_ in conditions):
            source += " INDEXED BY launches_by_token"
        elif search and not extra_conditions:
            source, order = "pages CROSS JOIN launches NOT INDEXED", "first DESC, key DESC"
            conditions[0] = (f"key >= max(first, ?) AND key < min(first + {_KEYS_PER_PAGE}, ?)", start_key, end_key)
            first_page = start_key - _KEYS_PER_PAGE
            conditions.append(("first > ? AND first < ? AND instr(names, ?)", first_page, end_key, search))
        where = " AND ".join([*(expression for expression, *_ in conditions), _IS_FIRST_EVENT])
        parameters = [value for _, *values in conditions for value in values]
        return self._read_rows(f"{source} WHERE {where} ORDER BY {order} LIMIT {limit}", *parameters)

    def locate_launch(self, launch: Launch) -> LaunchRow:
        if row := self.locate_tokens({launch.token: launch.launchpad}).get(launch.token):
            return row
        raise _create_not_indexed_error(launch.token)

    def locate_tokens(self, launchpads: Mapping[str, str]) -> dict[str, LaunchRow]:
        """The row of each token, which `launchpads` maps to its launchpad. Fetches those that are missing.

        Omits a token for which an untrusted factory has emitted no event.
        """
        snapshot = self.snapshot
        while True:
            rows = {token: row for token, name in launchpads.items() if (row := self.find_row(token, name))}
            log_ranges = {}
            for token in (token for token in launchpads if token not in rows):
                log_range = self._build_token_range(token, launchpads[token])
                if get_first_indexed_block(snapshot, log_range) > log_range.first:
                    log_ranges[token] = log_range
                elif launchpads[token] not in self._events.untrusted_launchpads:
                    raise _create_not_indexed_error(token)
            if not log_ranges:
                return rows
            if not snapshot.has_time():
                raise _create_not_indexed_error(next(iter(log_ranges)))
            fetch_next_batch(snapshot, list(log_ranges.values()))

    def backfill_history(
        self,
        rows: Iterable[LaunchRow],
        log_ranges: Sequence[LogRange],
        optional_ranges: Sequence[LogRange] = (),
        extra_requests: Sequence[RpcRequest] = (),
    ) -> None:
        """Backfills `log_ranges`, the history of `rows`. The other arguments share only the first round trip.

        An untrusted factory may have repeated an event, so the same requests search for an earlier one.
        """
        snapshot = self.snapshot
        untrusted = [row for row in rows if self.get_launchpad(row) in self._events.untrusted_launchpads]
        log_ranges = [*log_ranges, *map(self._build_earlier_range, untrusted)]
        if optional_ranges or extra_requests:
            fetch_next_batch(snapshot, [*log_ranges, *optional_ranges], *extra_requests)
        backfill_ranges(snapshot, log_ranges)
        for row in untrusted:
            first_row = self.find_row(to_hex(row.token), self.get_launchpad(row))
            if first_row and first_row.key < row.key:
                raise LaunchRowChangedError

    def find_name_collisions(self, row: LaunchRow, limit: int) -> list[LaunchRow]:
        """Other launches whose name or symbol is confusable with that of `row`, oldest first."""
        collisions: set[LaunchRow] = set()
        for column, text in (("folded_name", row.name), ("folded_symbol", row.symbol)):
            if text and text != UNREADABLE:
                source = f"launches WHERE {column} = ? AND token != ? AND {_IS_FIRST_EVENT} ORDER BY key LIMIT ?"
                collisions.update(self._read_rows(source, normalize_confusables(text), row.token, limit))
        return sorted(collisions)[:limit]

    def load_names(self, rows: Sequence[LaunchRow], *extra_requests: RpcRequest) -> list[LaunchRow]:
        """Names are immutable, so only the missing ones are fetched. `extra_requests` share that round trip."""
        snapshot, index = self.snapshot, self.snapshot.index
        unnamed = [row for row in rows if not row.has_names]
        tokens = [to_hex(row.token) for row in unnamed]
        names = fetch_names(index.rpc, index.deployment.contracts["multicall"], tokens, *extra_requests)
        named = {
            row.key: row._replace(name=name, symbol=symbol) for row, (name, symbol) in zip(unnamed, names, strict=True)
        }
        # A lagging backend has no such token yet, and a search does not fetch a stored name again.
        if final := [row for row in named.values() if row.name != UNREADABLE or row.block <= snapshot.confirmed_block]:
            with snapshot.write_transaction() as database:
                _write_names(database, final)
        return [named.get(row.key, row) for row in rows]

    def backfill_names(self, start_key: int, end_key: int, filters: LaunchFilter = _NO_FILTER) -> int:
        """Fetches names, newest launch first. Returns the key from which every launch has its name."""
        filters = LaunchFilter(creator=filters.creator, launchpads=filters.launchpads)
        while unnamed := self.select_rows(filters, start_key, end_key, _NAMES_PER_REQUEST, ("name IS NULL",)):
            if not self.snapshot.has_time():
                return unnamed[0].key + 1
            self.load_names(unnamed)
            self.snapshot.report_progress(len(unnamed), _NAMES_PER_REQUEST, "Reading names")
            end_key = unnamed[-1].key
        return start_key

    def find_row(self, token: str, launchpad: str) -> LaunchRow | None:
        return next(iter(self._read_rows(_FIRST_ROW, from_hex(token), self._launchpads.index(launchpad))), None)

    def _get_start_block(self, launchpad: str) -> int:
        return self.snapshot.index.deployment.launchpads[launchpad].start_block

    def _build_range(
        self, launchpad: str, log_filter: LogFilter, initial_span: int = 8 * MAX_SPAN, is_mergeable: bool = False
    ) -> LogRange:
        source = LogSource(log_filter, initial_span, partial(self._write_logs, launchpad), is_mergeable, True)
        return LogRange(source, self._get_start_block(launchpad), self.snapshot.head.number)

    def _build_token_range(self, token: str, launchpad: str) -> LogRange:
        return self._build_range(launchpad, self._events.by_launchpad[launchpad].build_launch_filter(token))

    def _build_earlier_range(self, row: LaunchRow) -> LogRange:
        """The blocks before `row` in which another event for its token would not have been indexed."""
        launchpad = self.get_launchpad(row)
        (lifecycle_range,) = self.build_lifecycle_ranges([launchpad])
        first_indexed = get_first_indexed_block(self.snapshot, lifecycle_range._replace(last=row.block - 1))
        return self._build_token_range(to_hex(row.token), launchpad)._replace(last=first_indexed - 1)

    def _read_rows(self, source: str, *parameters: Any) -> list[LaunchRow]:
        return list(map(LaunchRow._make, self.snapshot.read(f"SELECT {_COLUMNS} FROM {source}", *parameters)))

    def _write_logs(self, launchpad: str, database: Connection, logs: list[Log]) -> None:
        launchpad_logs, launchpad_index = self._events.by_launchpad[launchpad], self._launchpads.index(launchpad)
        rows = [
            (get_log_key(log), launchpad_index, *addresses, str(value), None if threshold is None else str(threshold))
            for log, *addresses, value, threshold in launchpad_logs.decode_launches(logs)
        ]
        insert = "INSERT OR IGNORE INTO launches VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL, NULL, NULL)"
        database.executemany(insert, rows)
        if not launchpad_logs.reports_launch_time:
            store_block_times(database, {log.block: log.timestamp for log in logs if log.timestamp})
        if launchpad_logs.curves:
            self._write_phase_changes(launchpad_index, database, launchpad_logs.curves.decode_phase_changes(logs))

    def _write_phase_changes(self, launchpad_index: int, database: Connection, events: Iterable[PhaseChanged]) -> None:
        changes = [(get_log_key(each.log), each.token, each.phase) for each in events]
        database.executemany("INSERT OR IGNORE INTO stages VALUES (?, ?, ?, NULL)", changes)
        # A pool's id depends on the launch's pair, and either of the two events may be indexed first.
        without_pool_id = "SELECT token FROM stages WHERE pool IS NULL AND state = 'pool'"
        for row in self._read_rows(f"launches WHERE launchpad = ? AND token IN ({without_pool_id})", launchpad_index):
            pool_id = compute_pool_id(self.build_launch(row).pool)
            database.execute("UPDATE stages SET pool = ? WHERE token = ?", (pool_id, row.token))


def _write_names(database: Connection, rows: list[LaunchRow]) -> None:
    values = [
        (row.name, row.symbol, normalize_confusables(row.name or ""), normalize_confusables(row.symbol or ""), row.key)
        for row in rows
    ]
    update = "UPDATE launches SET (name, symbol, folded_name, folded_symbol) = (?, ?, ?, ?) WHERE key = ?"
    database.executemany(update, values)
    in_page = f"FROM launches WHERE key >= ?1 AND key < ?1 + {_KEYS_PER_PAGE}"
    names = f"SELECT group_concat(folded_name || ' ' || folded_symbol, ' ') {in_page}"
    page_keys = {(row.key - row.key % _KEYS_PER_PAGE,) for row in rows}
    database.executemany(f"REPLACE INTO pages VALUES (?1, ({names}))", page_keys)


def _create_not_indexed_error(token: str) -> FlyError:
    message = f"The node has not returned the launch log of {to_checksum_address(token)} yet. Retry."
    return FlyError("not_indexed", message)


def format_launch_id(key: int) -> str:
    return "{}-{}".format(*unpack_log_key(key))


def find_launch_block(index: Index, launch: Launch) -> int | None:
    """Only a hint, since it is not verified against the chain."""
    launchpad_index = list(index.deployment.launchpads).index(launch.launchpad)
    with suppress(Error):
        for (key,) in index.database.read(f"SELECT key FROM {_FIRST_ROW}", from_hex(launch.token), launchpad_index):
            return unpack_log_key(key)[0]
    return None
