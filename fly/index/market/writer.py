"""Decodes fetched logs into trades. Logs whose venue no indexed launch names wait, undecoded, for that launch."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from sqlite3 import Connection
from typing import Any

from fly.evm.abi import Log, from_hex, to_hex
from fly.index.database import get_log_key, pack_log_key, unpack_log_key
from fly.index.events import VenueLogs
from fly.index.launches import Catalog, LaunchRow
from fly.index.market.trades import compute_transaction_id, encode_amount, mark_changed

_LOGS_PER_TRANSACTION = 2000
_COLUMNS = "key, market, tx, is_buy, trader, sender, amount, tokens, charges, price_before, price_after"
_KNOWN_VENUE = (
    "EXISTS (SELECT 1 FROM launches WHERE launches.venue = unmatched.venue) "
    "OR EXISTS (SELECT 1 FROM stages WHERE pool = unmatched.venue)"
)

type _TradeRow = tuple[Any, ...]  # of `_COLUMNS`


def ensure_market(database: Connection, row: LaunchRow) -> int:
    """Returns the market's id."""
    for (market_id,) in database.execute("SELECT id FROM markets WHERE venue = ?", (row.venue,)):
        return int(market_id)
    insert = "INSERT INTO markets (venue, token, creator, launch_key, last_key) VALUES (?1, ?2, ?3, ?4, ?4)"
    return int(database.execute(insert, (row.venue, row.token, row.creator, row.key)).lastrowid or 0)


class TradeWriter:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._snapshot = catalog, catalog.snapshot
        self._events, deployment = catalog.snapshot.index.events, catalog.snapshot.index.deployment
        self._routers = {from_hex(address) for address in deployment.list_contracts().values()}

    def write_logs(self, database: Connection, logs: list[Log]) -> None:
        """`logs` are in chain order, and may repeat or correct earlier ones."""
        groups = list(self._events.group_trade_logs(logs))
        if not groups:
            return
        launches = self._catalog.find_rows_by_venue({group.venue for group in groups})
        final_block = self._catalog.get_last_final_block()
        unmatched = [
            (group.key, group.venue, _serialize_logs(group.logs))
            for group in groups
            if group.venue not in launches and group.may_be_launch and group.logs[0].block > final_block
        ]
        database.executemany("REPLACE INTO market_unmatched VALUES (?, ?, ?)", unmatched)
        rows = self._decode_rows(database, groups, launches)
        query = f"SELECT {_COLUMNS} FROM market_trades WHERE key BETWEEN ? AND ?"
        stored = {row[0]: row for row in database.execute(query, (get_log_key(logs[0]), get_log_key(logs[-1])))}
        changed = [row for row in rows if stored.get(row[0]) != row]
        database.executemany(
            "DELETE FROM market_trades WHERE key = ?", [row[:1] for row in changed if row[0] in stored]
        )
        _insert_rows(database, changed)

    def match_waiting_logs(self) -> None:
        """Decodes the logs whose launch has since been indexed, and discards those that cannot have one."""
        snapshot = self._snapshot
        if not snapshot.read("SELECT 1 FROM market_unmatched LIMIT 1"):
            return
        venues = "SELECT DISTINCT venue FROM market_unmatched"
        matched = f"market_unmatched WHERE venue IN (SELECT venue FROM ({venues}) AS unmatched WHERE {_KNOWN_VENUE})"
        while True:
            with snapshot.write_transaction() as database:
                rows = snapshot.read(f"SELECT key, venue, logs FROM {matched} LIMIT {_LOGS_PER_TRANSACTION}")
                groups = [VenueLogs(venue, _parse_logs(text), key) for key, venue, text in rows]
                launches = self._catalog.find_rows_by_venue({group.venue for group in groups})
                _insert_rows(database, self._decode_rows(database, groups, launches))
                database.executemany("DELETE FROM market_unmatched WHERE key = ?", [row[:1] for row in rows])
                if len(rows) < _LOGS_PER_TRANSACTION:
                    end_key = pack_log_key(self._catalog.get_last_final_block() + 1)
                    database.execute("DELETE FROM market_unmatched WHERE key < ?", (end_key,))
                    return

    def _decode_rows(
        self, database: Connection, groups: Iterable[VenueLogs], launches: Mapping[bytes, LaunchRow]
    ) -> list[_TradeRow]:
        by_venue: dict[bytes, list[list[Log]]] = {}
        for group in groups:
            by_venue.setdefault(group.venue, []).append(group.logs)
        rows: list[_TradeRow] = []
        for venue in by_venue.keys() & launches.keys():
            launch_row = launches[venue]
            is_curve = venue == launch_row.venue and launch_row.threshold is not None
            decode = self._decode_curve_rows if is_curve else self._decode_pool_rows
            rows += decode(launch_row, ensure_market(database, launch_row), by_venue[venue])
        return sorted(rows)

    def _decode_curve_rows(self, row: LaunchRow, market_id: int, groups: list[list[Log]]) -> Iterator[_TradeRow]:
        decode_fill = self._events.curves[self._catalog.get_launchpad(row)].decode_fill
        for (log,) in groups:
            if fill := decode_fill(log):
                is_buy, sender, recipient, amount, tokens, charges = fill
                sender = None if sender == recipient or sender in self._routers else sender
                amounts = encode_amount(amount), encode_amount(tokens), encode_amount(charges)
                transaction = compute_transaction_id(log.tx_hash)
                yield get_log_key(log), market_id, transaction, is_buy, recipient, sender, *amounts, None, None

    def _decode_pool_rows(self, row: LaunchRow, market_id: int, groups: list[list[Log]]) -> Iterator[_TradeRow]:
        launch = self._catalog.build_launch(row)
        launchpad_logs = self._events.by_launchpad[launch.launchpad]
        system_addresses = launchpad_logs.get_system_addresses(launch)
        for logs in groups:
            # `row` may be a repeated event, which no opening buy precedes.
            position = row.position if row.block == logs[0].block else (0, 0)
            for trade in launchpad_logs.decode_receipt(launch, logs, position).trades:
                trader = None if trade.trader in system_addresses else from_hex(trade.trader)
                key, transaction = pack_log_key(trade.block, trade.log_index), compute_transaction_id(trade.tx_hash)
                amounts = map(encode_amount, (max(0, trade.amount), abs(trade.tokens)))
                prices = map(encode_amount, (trade.price_before, trade.price_after))
                yield key, market_id, transaction, trade.tokens > 0, trader, None, *amounts, None, *prices


def _insert_rows(database: Connection, rows: Sequence[_TradeRow]) -> None:
    """`rows` are in chain order."""
    database.executemany(f"INSERT OR IGNORE INTO market_trades ({_COLUMNS}) VALUES ({', '.join('?' * 11)})", rows)
    first_keys, last_keys = {row[1]: row[0] for row in reversed(rows)}, {row[1]: row[0] for row in rows}
    for market_id, key in first_keys.items():
        mark_changed(database, market_id, key)
    database.executemany(
        "UPDATE markets SET last_key = max(last_key, ?), creator_checked_block = min(creator_checked_block, ?) "
        "WHERE id = ?",
        [(key, unpack_log_key(first_keys[market_id])[0] - 1, market_id) for market_id, key in last_keys.items()],
    )
    database.executemany(
        "INSERT INTO market_senders (address, first_key) VALUES (?1, ?2) "
        "ON CONFLICT DO UPDATE SET first_key = ?2 WHERE first_key > ?2",
        {row[5]: row[0] for row in reversed(rows) if row[5]}.items(),
    )


def _serialize_logs(logs: list[Log]) -> str:
    return json.dumps([(*log[:2], to_hex(log.data), *log[3:]) for log in logs], separators=(",", ":"))


def _parse_logs(text: str) -> list[Log]:
    return [Log(address, tuple(topics), from_hex(data), *rest) for address, topics, data, *rest in json.loads(text)]
