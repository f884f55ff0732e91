"""Reads from the index what may be a selection's events. `resolver.py` confirms them against the node."""

from collections.abc import Collection, Iterable, Iterator
from functools import partial
from sqlite3 import Connection
from typing import NamedTuple

from fly.alerts.events import compute_event_id
from fly.alerts.selection import Selection
from fly.evm.abi import Log, encode_address_topic, from_hex, to_hex
from fly.evm.erc20 import TRANSFERRED
from fly.evm.logs import LogFilter
from fly.index.backfill import LogRange, LogSource
from fly.index.database import LOG_INDEX_BITS, get_log_key, unpack_log_key
from fly.index.launches import Catalog, LaunchFilter
from fly.index.market.fill import BlockWindow
from fly.index.market.trades import compute_transaction_id

_NO_LIMIT = -1
_BLOCK = f"trade.key >> {LOG_INDEX_BITS}"
# The last column is the trade's position among its transaction's trades in that market.
_TRADES_QUERY = (
    "SELECT trade.key, token, venue, tx, is_buy, amount, tokens, creator_tokens, "
    "coalesce(sender, trader) = creator, (SELECT count(*) FROM market_trades AS other NOT INDEXED "
    f"WHERE other.key >= ({_BLOCK}) << {LOG_INDEX_BITS} AND other.key < trade.key "
    "AND other.market = trade.market AND other.tx = trade.tx) "
    "FROM market_trades AS trade NOT INDEXED CROSS JOIN markets ON markets.id = trade.market "
    "WHERE trade.key >= ? AND trade.key < ? AND trader NOT NULL"
)


class IndexedTrade(NamedTuple):
    is_buy: bool
    amount: int
    tokens: int
    creator_tokens: int  # the part of `tokens` that the index credits to the creator
    is_routed: bool  # only the creator's transfers show that part
    is_token_selected: bool  # otherwise it counts only if its receipt names a selected wallet


class Candidate(NamedTuple):
    key: int
    id: str
    type: str
    token: bytes
    venue: bytes | None  # None while the index lacks the launch
    trade: IndexedTrade | None = None

    @property
    def block(self) -> int:
        return unpack_log_key(self.key)[0]


def build_transfer_ranges(wallets: Collection[str], window: BlockWindow) -> list[LogRange]:
    """A trade through a third-party router names only the router, so the wallets' transfers lead to it."""
    topics = sorted(map(encode_address_topic, wallets))
    filters = [LogFilter(None, [TRANSFERRED.topic, *parties]) for parties in ([topics], [None, topics]) if topics]
    return [
        LogRange(
            LogSource(each, write_logs=partial(_write_transfers, LogSource(each).id, len(each.topics) - 1)), *window
        )
        for each in filters
    ]


def _write_transfers(stream: int, topic_index: int, database: Connection, logs: list[Log]) -> None:
    """In these streams `counterparty` is the selected wallet."""
    rows = (
        (stream, get_log_key(log), from_hex(log.tx_hash), from_hex(log.topics[topic_index])[12:])
        for log in filter(TRANSFERRED.matches, logs)
    )
    database.executemany("REPLACE INTO wallet_events (stream, key, tx, counterparty) VALUES (?, ?, ?, ?)", rows)


class CandidateReader:
    def __init__(self, catalog: Catalog, transfer_ranges: Iterable[LogRange]) -> None:
        self._catalog, self._snapshot = catalog, catalog.snapshot
        self._transfer_streams = ", ".join(str(each.source.id) for each in transfer_ranges)

    def iter_candidates(self, selection: Selection, window: BlockWindow) -> Iterator[Candidate]:
        """Of every selected type but `match`."""
        tokens = _format_blobs(selection.tokens)
        is_selected = f"token IN ({tokens})" if tokens else "1"
        if "launch" in selection.events:
            for row in self._catalog.select_rows(LaunchFilter(), *window.key_range, _NO_LIMIT):
                yield Candidate(row.key, compute_event_id("launch", row.token), "launch", row.token, row.venue)
        if "graduation" in selection.events:
            venue = "SELECT venue FROM launches WHERE launches.token = stages.token AND threshold NOT NULL"
            query = f"SELECT key, token, ({venue}) FROM stages WHERE key >= ? AND key < ? AND state = 'graduating'"
            for key, token, venue_id in self._snapshot.read(f"{query} AND {is_selected}", *window.key_range):
                yield Candidate(key, compute_event_id("graduation", token), "graduation", token, venue_id)
        if "trade" in selection.events:
            condition = f"token IN ({tokens}) OR {self._build_wallet_condition(selection.wallets, window)}"
            yield from self._iter_trades("trade", condition, selection, window)
        if "creator_sell" in selection.events:
            is_creators = "(creator IN (trader, sender) OR length(creator_tokens))"
            yield from self._iter_trades(
                "creator_sell", f"NOT is_buy AND {is_creators} AND {is_selected}", selection, window
            )

    def _build_wallet_condition(self, wallets: Collection[str], window: BlockWindow) -> str:
        if not (addresses := _format_blobs(wallets)):
            return "0"
        transfers = self._snapshot.read(
            f"SELECT key, tx FROM wallet_events WHERE stream IN ({self._transfer_streams}) "
            f"AND key >= ? AND key < ? AND counterparty IN ({addresses})",
            *window.key_range,
        )
        ids = {str(unpack_log_key(key)[0] << 32 | compute_transaction_id(to_hex(tx))) for key, tx in transfers}
        return f"trader IN ({addresses}) OR sender IN ({addresses}) OR (({_BLOCK}) << 32 | tx) IN ({', '.join(ids)})"

    def _iter_trades(
        self, event_type: str, condition: str, selection: Selection, window: BlockWindow
    ) -> Iterator[Candidate]:
        rows = self._snapshot.read(f"{_TRADES_QUERY} AND ({condition})", *window.key_range)
        for key, token, venue, transaction, is_buy, *amounts, is_creator_named, position in rows:
            amount, tokens, routed = (int.from_bytes(each or b"") for each in amounts)
            is_selected = event_type == "creator_sell" or to_hex(token) in selection.tokens
            creator_tokens = routed or tokens * is_creator_named
            trade = IndexedTrade(bool(is_buy), amount, tokens, creator_tokens, bool(routed), is_selected)
            # The index keeps 32 bits of a transaction's hash, so the input, which its sender fixed, extends them.
            event_id = compute_event_id(event_type, token, transaction, position, amount if is_buy else -tokens)
            yield Candidate(key, event_id, event_type, token, venue, trade)


def _format_blobs(addresses: Iterable[str]) -> str:
    return ", ".join(f"x'{from_hex(address).hex()}'" for address in addresses)
