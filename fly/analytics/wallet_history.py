"""A wallet's transactions in each launch token, from the token's launch onwards."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import batched, groupby
from operator import attrgetter

from fly.core.bounded_cache import BoundedCache
from fly.core.errors import FlyError
from fly.evm.abi import from_hex, to_hex
from fly.index.backfill import LogRange, backfill_ranges, get_first_indexed_block
from fly.index.database import unpack_log_key
from fly.index.launches import Catalog, LaunchRow
from fly.index.wallet_events import MAX_EVENT_COUNT, WalletEvent, WalletEventTable, WalletScan, WalletTrade
from fly.rules.intent import Launch

# For more tokens than this, reading every launch of the period takes fewer requests than one look-up each.
_MAX_SINGLE_LOOKUPS = 100
# Most tokens are traded only within hours of their launch.
_LAUNCH_MARGIN_BLOCKS = 100_000
_TOKENS_PER_BACKFILL, _TOKENS_PER_RECORD_CALL = 32, 200
_RECORD_ERRORS = ("unknown_launch", "unsupported_asset", "read_failed")


@dataclass(slots=True)
class WalletTransaction:
    """One transaction's effect on the wallet's balance of one token."""

    event: WalletEvent  # the transfer in whose row the receipt's trades are stored
    change: int
    trades: list[WalletTrade] | None  # None until the receipt is read


@dataclass(slots=True)
class TokenHistory:
    row: LaunchRow
    launch: Launch
    transactions: list[WalletTransaction]  # the oldest first
    has_all_logs: bool

    @property
    def is_complete(self) -> bool:
        return self.has_all_logs and all(each.trades is not None for each in self.transactions)

    @property
    def balance(self) -> int:
        return max(0, sum(each.change for each in self.transactions))

    @property
    def last_key(self) -> int:
        return self.transactions[-1].event.key if self.transactions else self.row.key

    @property
    def was_only_received(self) -> bool:
        """Nothing was sent, and no purchase is known."""
        return all(each.change > 0 and all(trade.is_gift for trade in each.trades or ()) for each in self.transactions)


class HistoryLoader:
    def __init__(self, table: WalletEventTable, scan: WalletScan, first_events: BoundedCache[int, bool]) -> None:
        """`first_events` has the keys of the launch rows that are known to be their token's first."""
        self._table, self._snapshot, self._catalog = table, table.snapshot, Catalog(table.snapshot)
        self._first_block, self._first_events = scan.first_block, first_events
        self._curve_trades: defaultdict[tuple[bytes, bytes], list[WalletTrade]] = defaultdict(list)  # by curve and hash
        self._earlier_event_budget = MAX_EVENT_COUNT  # for the blocks before the scan, in all tokens
        # An earlier curve trade is read with its token's history, and must not count twice.
        events = (each for each in scan.events if each.amount is None or each.block >= scan.first_block)
        transfers = self._separate_transfers(events)
        self.transfers = {to_hex(emitter): events for emitter, events in transfers.items()}  # by emitter
        self._called_curves = {curve for curve, _ in self._curve_trades}
        self.unlocated_tokens: set[str] = set()  # for which the deadline came first

    def load_histories(self, launchpads: Mapping[str, str]) -> dict[str, TokenHistory]:
        """`launchpads` is by token, the most relevant first. Omits a token without a launch event or a usable pair."""
        rows = self._locate_tokens(launchpads)
        earlier_ranges = {
            token: self._build_earlier_ranges(row) for token, row in rows.items() if row.block < self._first_block
        }
        self._backfill_histories(rows, earlier_ranges)
        histories = {token: self._build_history(row, earlier_ranges.get(token, [])) for token, row in rows.items()}
        for token in self._load_records(histories):
            del histories[token]
        return histories

    def _separate_transfers(self, events: Iterable[WalletEvent]) -> dict[bytes, list[WalletEvent]]:
        """Returns the transfers by emitter, and adds the other events to `_curve_trades`."""
        transfers: dict[bytes, list[WalletEvent]] = {}
        for event in events:
            if event.amount is None:
                transfers.setdefault(event.emitter, []).append(event)
            else:
                trade = WalletTrade(unpack_log_key(event.key)[1], event.tokens, event.amount)
                self._curve_trades[event.emitter, event.tx_hash].append(trade)
        return transfers

    def _locate_tokens(self, launchpads: Mapping[str, str]) -> dict[str, LaunchRow]:
        snapshot, catalog = self._snapshot, self._catalog
        rows = {token: row for token, name in launchpads.items() if (row := catalog.find_row(token, name))}
        missing = {token: name for token, name in launchpads.items() if token not in rows}
        first_blocks = [self.transfers[token][0].block for token in missing if token in self.transfers]
        if len(first_blocks) > _MAX_SINGLE_LOOKUPS:
            first_block = max(self._first_block, min(first_blocks)) - _LAUNCH_MARGIN_BLOCKS
            log_ranges = catalog.build_lifecycle_ranges(sorted(set(missing.values())))
            backfill_ranges(snapshot, [each._replace(first=max(each.first, first_block)) for each in log_ranges])
        for group in map(dict, batched(missing.items(), _TOKENS_PER_BACKFILL, strict=False)):
            try:
                rows |= catalog.locate_tokens(group)
            except FlyError as error:
                if error.code != "not_indexed" or snapshot.has_time():
                    raise
                rows |= {token: row for token, name in group.items() if (row := catalog.find_row(token, name))}
                self.unlocated_tokens |= group.keys() - rows.keys()
        return {token: rows[token] for token in launchpads if token in rows}

    def _build_earlier_ranges(self, row: LaunchRow) -> list[LogRange]:
        """Where the wallet calls the curve itself, that curve's logs spare the receipts."""
        blocks = (row.block, self._first_block - 1)
        is_called = row.venue in self._called_curves
        curve_ranges = self._table.build_curve_ranges(to_hex(row.venue), *blocks) if is_called else []
        return [*self._table.build_token_ranges(to_hex(row.token), *blocks), *curve_ranges]

    def _backfill_histories(self, rows: Mapping[str, LaunchRow], earlier_ranges: Mapping[str, list[LogRange]]) -> None:
        for tokens in batched(rows, _TOKENS_PER_BACKFILL, strict=False):
            unverified = [rows[token] for token in tokens if not self._first_events.get(rows[token].key)]
            log_ranges = [each for token in tokens for each in earlier_ranges.get(token, ())]
            self._catalog.backfill_history(unverified, log_ranges)
            if self._snapshot.has_time():  # so the search for earlier events was finished
                for row in unverified:
                    self._first_events.put(row.key, True)

    def _build_launch(self, row: LaunchRow) -> Launch:
        launch = self._catalog.build_launch(row)
        if from_hex(launch.pair.address) == row.pair:
            return launch
        # A cached record contradicts the event.
        adapter = self._snapshot.index.launchpads.get_adapter(launch.launchpad)
        return adapter.build_launch_from_event(launch.token, launch.curve, launch.creator, to_hex(row.pair))

    def _build_history(self, row: LaunchRow, earlier_ranges: list[LogRange]) -> TokenHistory:
        launch = self._build_launch(row)
        earlier_events = self._table.read_events(earlier_ranges, self._earlier_event_budget)
        self._earlier_event_budget -= len(earlier_events)
        earlier = self._separate_transfers(earlier_events).get(row.token, [])
        recent = [event for event in self.transfers.get(launch.token, ()) if event.block >= self._first_block]
        transactions = self._group_transfers([*earlier, *recent], row.venue)
        has_all_logs = all(get_first_indexed_block(self._snapshot, each) <= each.first for each in earlier_ranges)
        return TokenHistory(row, launch, transactions, has_all_logs)

    def _group_transfers(self, transfers: Iterable[WalletEvent], venue: bytes) -> list[WalletTransaction]:
        transactions = []
        for tx_hash, group in groupby(transfers, attrgetter("tx_hash")):
            events = list(group)
            change, trades = sum(event.tokens for event in events), events[0].trades
            direct_trades = self._curve_trades.get((venue, tx_hash))
            if trades is None and direct_trades and sum(trade.tokens for trade in direct_trades) == change:
                trades = direct_trades
            transactions.append(WalletTransaction(events[0], change, trades))
        return transactions

    def _load_records(self, histories: Mapping[str, TokenHistory]) -> Collection[str]:
        """Completes each launch that lacks its pair's decimals, or its pool's key for decoding a receipt.

        Returns the tokens of which an untrusted factory gives no usable record.
        """
        index, unusable = self._snapshot.index, []
        untrusted = index.events.untrusted_launchpads
        incomplete = [
            token
            for token, each in histories.items()
            if not each.launch.pair.symbol or not (each.launch.launchpad in untrusted or each.is_complete)
        ]
        for tokens in batched(incomplete, _TOKENS_PER_RECORD_CALL, strict=False):
            for token, record in index.launchpads.fetch_launches(tokens).items():
                history = histories[token]
                try:
                    if record.get_result().pair.address == history.launch.pair.address:
                        history.launch = record.get_result()
                except FlyError as error:
                    if history.launch.launchpad not in untrusted or error.code not in _RECORD_ERRORS:
                        raise
                    unusable.append(token)
        return unusable
