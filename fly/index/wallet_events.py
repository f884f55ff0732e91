"""A wallet's token transfers and its direct curve trades, with the trades that their receipts show."""

from collections.abc import Iterable, Sequence
from functools import partial
from sqlite3 import Connection
from typing import NamedTuple

from fly.evm.abi import Log, encode_address_topic, from_hex, to_hex
from fly.evm.erc20 import TRANSFERRED
from fly.evm.logs import LogFilter
from fly.evm.multicall import read_uint256
from fly.evm.rpc import BATCH_SIZE
from fly.index.backfill import LogRange, LogSource, fetch_next_batch, get_first_common_block, get_span_limit
from fly.index.database import get_log_key, pack_log_key, unpack_log_key
from fly.index.snapshot import HeadChangedError, IndexSnapshot

# Bounds a query's memory. It applies to each direction.
MAX_EVENT_COUNT = 30_000
# The scan stops this long before the deadline, which leaves time to read the tokens that it found.
_SCAN_RESERVED_SECONDS = 20
_ROWS_PER_READ = 2000


class WalletTrade(NamedTuple):
    log_index: int
    tokens: int  # negative for a sale
    amount: int  # of the pair: paid including fees and taxes, or received net of them
    is_gift: bool = False  # a buy that a third party paid for


class WalletEvent(NamedTuple):
    key: int
    stream: int
    tx_hash: bytes
    emitter: bytes  # any contract can emit these events, so it counts only once a launch names it
    timestamp: int  # 0 where the node gave none
    tokens: int  # the change of the wallet's balance
    amount: int | None  # of the pair in a curve trade; None for a transfer
    trades: list[WalletTrade] | None  # the wallet's in this token and transaction; None until the receipt is read

    @property
    def block(self) -> int:
        return unpack_log_key(self.key)[0]


class WalletScan(NamedTuple):
    events: list[WalletEvent]  # in chain order; they may start before `first_block`
    first_block: int  # from which no event is missing
    is_truncated: bool  # by MAX_EVENT_COUNT


class WalletEventTable:
    def __init__(self, snapshot: IndexSnapshot, wallet: str) -> None:
        self.snapshot, self.wallet = snapshot, wallet
        deployment = snapshot.index.deployment
        self._topic, self._curves = encode_address_topic(wallet), list(snapshot.index.events.curves.values())
        self._ignored_emitters = (deployment.stable.address, deployment.contracts["weth"])

    def build_scan_ranges(self, first_block: int) -> list[LogRange]:
        """For all tokens. The outgoing filter also matches the wallet's own calls to curves, which need no receipt."""
        topics = [TRANSFERRED.topic, *(topic for curves in self._curves for topic in curves.trade_topics)]
        filters = (LogFilter(None, [TRANSFERRED.topic, None, self._topic]), LogFilter(None, [topics, self._topic]))
        return self._build_ranges(filters, first_block, self.snapshot.head.number)

    def build_token_ranges(self, token: str, first_block: int, last_block: int) -> list[LogRange]:
        """With an address, a request may span far more blocks."""
        filters = (LogFilter(token, [TRANSFERRED.topic, *parties]) for parties in ([None, self._topic], [self._topic]))
        return self._build_ranges(filters, first_block, last_block)

    def build_curve_ranges(self, curve: str, first_block: int, last_block: int) -> list[LogRange]:
        """The wallet's own calls to one curve."""
        return self._build_ranges([LogFilter(curve, [None, self._topic])], first_block, last_block)

    def scan_events(self, first_block: int) -> WalletScan:
        """Fetches from the head towards `first_block`. What it fetched is stored, so the next call continues."""
        snapshot, log_ranges = self.snapshot, self.build_scan_ranges(first_block)
        all_ranges = self.build_scan_ranges(snapshot.start_block)
        snapshot.mark_used(*(log_range.source.id for log_range in log_ranges))
        while (covered_from := get_first_common_block(snapshot, all_ranges)) > first_block:
            if not snapshot.has_time(_SCAN_RESERVED_SECONDS) or self._has_max_events(log_ranges, covered_from):
                break
            fetch_next_batch(snapshot, log_ranges)
        streams = [self._read_stream(log_range) for log_range in all_ranges]
        limit_block = max((each[-1].block + 1 for each in streams if len(each) == MAX_EVENT_COUNT), default=0)
        events = sorted(event for stream in streams for event in stream if event.block >= limit_block)
        return WalletScan(events, max(covered_from, limit_block), limit_block > first_block)

    def read_events(self, log_ranges: Sequence[LogRange], max_count: int) -> list[WalletEvent]:
        """In chain order. Empty where there are `max_count` or more, since a part would give a wrong cost."""
        events = sorted(event for log_range in log_ranges for event in self._read_stream(log_range))
        return events if len(events) < max_count else []

    def read_counterparty(self, transfer: WalletEvent) -> str:
        query = "SELECT counterparty FROM wallet_events WHERE stream = ? AND key = ? AND tx = ?"
        if not (rows := self.snapshot.read(query, transfer.stream, transfer.key, transfer.tx_hash)):
            raise HeadChangedError  # another instance has rolled it back or evicted it
        return to_hex(rows[0][0])

    def store_trades(self, events: Iterable[WalletEvent]) -> None:
        rows = [
            (_encode_trades(each.trades or ()), each.timestamp, each.stream, each.key, each.tx_hash) for each in events
        ]
        update = "UPDATE wallet_events SET trades = ?, time = ? WHERE stream = ? AND key = ? AND tx = ?"
        with self.snapshot.write_transaction() as database:
            database.executemany(update, rows)

    def _build_ranges(self, filters: Iterable[LogFilter], first_block: int, last_block: int) -> list[LogRange]:
        """Most wallets have few logs, so each source starts with a full batch of ranges of the maximum span."""
        log_ranges = []
        for log_filter in filters:
            span = BATCH_SIZE * get_span_limit(log_filter)
            write_logs = partial(self._write_logs, LogSource(log_filter).id)
            log_ranges.append(LogRange(LogSource(log_filter, span, write_logs), first_block, last_block))
        return log_ranges

    def _has_max_events(self, log_ranges: Sequence[LogRange], first_block: int) -> bool:
        query = f"SELECT 1 FROM wallet_events WHERE stream = ? AND key >= ? LIMIT 1 OFFSET {MAX_EVENT_COUNT}"
        return any(self.snapshot.read(query, each.source.id, pack_log_key(first_block)) for each in log_ranges)

    def _read_stream(self, log_range: LogRange) -> list[WalletEvent]:
        """The latest first. It is read in pages, and equal emitters share one object, to save memory."""
        query = (
            "SELECT key, tx, emitter, time, tokens, amount, trades FROM wallet_events "
            f"WHERE stream = ? AND key >= ? AND key < ? ORDER BY key DESC LIMIT {_ROWS_PER_READ}"
        )
        stream, start_key, end_key = (
            log_range.source.id,
            pack_log_key(log_range.first),
            pack_log_key(log_range.last + 1),
        )
        events, emitters = list[WalletEvent](), dict[bytes, bytes]()
        while len(events) < MAX_EVENT_COUNT and (rows := self.snapshot.read(query, stream, start_key, end_key)):
            events += (
                WalletEvent(
                    key,
                    stream,
                    tx_hash,
                    emitters.setdefault(emitter, emitter),
                    timestamp,
                    int.from_bytes(tokens, signed=True),
                    None if amount is None else int.from_bytes(amount),
                    None if trades is None else _decode_trades(trades),
                )
                for key, tx_hash, emitter, timestamp, tokens, amount, trades in rows
            )
            end_key = events[-1].key
        return events[:MAX_EVENT_COUNT]

    def _write_logs(self, stream: int, database: Connection, logs: list[Log]) -> None:
        rows = []
        for log in logs:
            tokens, amount = self._decode_amounts(log)
            if tokens and log.address not in self._ignored_emitters:
                origin = (stream, get_log_key(log), from_hex(log.tx_hash), from_hex(log.address), log.timestamp)
                counterparty = from_hex(log.topics[1 if tokens > 0 else 2])[12:]
                details = (None, counterparty) if amount is None else (_encode_integer(amount), None)
                rows.append((*origin, _encode_integer(tokens), *details))
        database.executemany("INSERT OR IGNORE INTO wallet_events VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL)", rows)

    def _decode_amounts(self, log: Log) -> tuple[int, int | None]:
        if TRANSFERRED.matches(log):
            return read_uint256(log.data) * ((log.topics[2] == self._topic) - (log.topics[1] == self._topic)), None
        fill = next(filter(None, (curves.decode_fill(log) for curves in self._curves)), None)
        return (fill.tokens if fill.is_buy else -fill.tokens, fill.amount) if fill and fill.sender else (0, None)


def _encode_integer(value: int) -> bytes:
    return value.to_bytes(value.bit_length() // 8 + 1, signed=True)


def _encode_trades(trades: Iterable[WalletTrade]) -> str:
    return " ".join(",".join(f"{value:x}" for value in trade) for trade in trades)


def _decode_trades(text: str) -> list[WalletTrade]:
    fields = ([int(value, 16) for value in entry.split(",")] for entry in text.split())
    return [WalletTrade(log_index, tokens, amount, bool(is_gift)) for log_index, tokens, amount, is_gift in fields]
