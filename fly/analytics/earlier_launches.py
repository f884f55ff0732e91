"""A creator's earlier launches, and what the creator did with their tokens."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from fly.analytics.launch_rows import LaunchTimes, has_known_venue
from fly.analytics.summaries import LaunchSummary, LaunchSummaryLoader
from fly.analytics.wallet_history import HistoryLoader, TokenHistory
from fly.analytics.wallet_receipts import ReceiptReader
from fly.core.bounded_cache import BoundedCache
from fly.evm.abi import to_hex
from fly.evm.rpc import RpcRequest
from fly.index.backfill import LogRange, backfill_ranges, get_first_common_block
from fly.index.launches import Catalog, LaunchFilter, LaunchRow
from fly.index.wallet_events import WalletEventTable, WalletScan
from fly.launchpads.types import Phase

MAX_LISTED_LAUNCHES, MAX_COUNTED_LAUNCHES = 5, 500
# Each of the creator's transactions in a listed launch costs a receipt.
_MAX_CREATOR_TRANSACTIONS = 40
# The creator's own filters advance in steps, so that most calls need no request for them.
_SPLIT_STEP_BLOCKS = 8192


class CreatorRecord(NamedTuple):
    bought: int
    sold: int
    balance: int
    paid: int  # in the pair asset
    proceeds: int


class EarlierLaunch(NamedTuple):
    id: str
    summary: LaunchSummary
    creator_record: CreatorRecord | None  # None where its transactions have not all been read


class EarlierLaunches(NamedTuple):
    phase_counts: Counter[Phase]
    has_more: bool
    latest: list[EarlierLaunch]
    is_complete: bool


class EarlierLaunchLoader:
    """Call `fetch_logs` and then `fetch_launches`. Each takes one round trip when warm, which other requests share."""

    def __init__(self, catalog: Catalog, row: LaunchRow) -> None:
        self._catalog, self._snapshot, self._row, self._creator = catalog, catalog.snapshot, row, to_hex(row.creator)
        self._events = WalletEventTable(self._snapshot, self._creator)
        self._records: dict[int, CreatorRecord] = {}  # by the launch's key
        # The factories' own logs are fetched anyway, and they cover the recent blocks.
        split_block = min(row.block, self._snapshot.confirmed_block // _SPLIT_STEP_BLOCKS * _SPLIT_STEP_BLOCKS - 1)
        self._creator_ranges = [each._replace(last=split_block) for each in catalog.build_creator_ranges(self._creator)]
        self._recent_ranges = [
            each._replace(first=max(each.first, split_block + 1), last=row.block)
            for each in catalog.build_lifecycle_ranges()
        ]

    def fetch_logs(self, extra_requests: Sequence[RpcRequest]) -> None:
        catalog = self._catalog
        optional_ranges = [*catalog.build_lifecycle_ranges(), *self._list_transfer_ranges()]
        catalog.backfill_history([self._row], self._creator_ranges, optional_ranges, extra_requests)
        backfill_ranges(self._snapshot, self._recent_ranges)
        backfill_ranges(self._snapshot, self._list_transfer_ranges())
        self._records = self._fetch_records()

    def fetch_launches(self, loader: LaunchSummaryLoader, *extra_requests: RpcRequest) -> EarlierLaunches:
        """Also executes `loader.batch`."""
        catalog, index = self._catalog, self._snapshot.index
        rows, times = self._select_rows(MAX_COUNTED_LAUNCHES + 1), LaunchTimes(catalog)
        listed_rows = rows[:MAX_LISTED_LAUNCHES]
        deferred_states = [loader.request_row_state(catalog.build_launch(each)) for each in listed_rows]
        launchpads = {to_hex(each.token): catalog.get_launchpad(each) for each in rows[:MAX_COUNTED_LAUNCHES]}
        requests = (loader.batch.build_request(), *extra_requests, *times.build_requests(listed_rows))
        records = index.events.fetch_phases(index.rpc, list(launchpads), *requests)
        phase_counts = Counter[Phase]()
        for token, launchpad in launchpads.items():
            recorded_launchpad, phase = records.get(token, (launchpad, "unverified"))
            if recorded_launchpad == launchpad:
                phase_counts[phase] += 1
        named_states = zip(catalog.load_names(listed_rows), deferred_states, strict=True)
        states = {each: state.get_result() for each, state in named_states}
        times.record_times(states)
        latest = [
            EarlierLaunch(
                each.id,
                loader.build_summary(state, each.name, each.symbol, times.estimate_time(each)),
                self._records.get(each.key) if has_known_venue(state) else None,
            )
            for each, state in states.items()
            if state.phase != "unverified"
        ]
        is_complete = self._is_indexed([*self._creator_ranges, *self._recent_ranges])
        return EarlierLaunches(phase_counts, len(rows) > MAX_COUNTED_LAUNCHES, latest, is_complete)

    def _select_rows(self, count: int) -> list[LaunchRow]:
        return self._catalog.select_rows(LaunchFilter(creator=self._creator), 0, self._row.key, count)

    def _is_indexed(self, log_ranges: Sequence[LogRange]) -> bool:
        return get_first_common_block(self._snapshot, log_ranges) <= self._snapshot.start_block

    def _list_transfer_ranges(self) -> list[LogRange]:
        """Mergeable, so that a warm call takes one request for each direction."""
        head, rows = self._snapshot.head.number, self._select_rows(MAX_LISTED_LAUNCHES)
        log_ranges = (
            each for row in rows for each in self._events.build_token_ranges(to_hex(row.token), row.block, head)
        )
        return [each._replace(source=replace(each.source, is_mergeable=True)) for each in log_ranges]

    def _fetch_records(self) -> dict[int, CreatorRecord]:
        """By the key of each listed launch in which all of the creator's transactions could be read."""
        rows = self._select_rows(MAX_LISTED_LAUNCHES)
        empty_scan = WalletScan([], self._snapshot.head.number + 1, False)
        loader = HistoryLoader(self._events, empty_scan, BoundedCache(MAX_LISTED_LAUNCHES))
        loaded = loader.load_histories({to_hex(row.token): self._catalog.get_launchpad(row) for row in rows})
        histories = [each for each in loaded.values() if len(each.transactions) <= _MAX_CREATOR_TRANSACTIONS]
        ReceiptReader(self._events).read_receipts(histories)
        return {each.row.key: _build_record(each) for each in histories if each.is_complete}


def _build_record(history: TokenHistory) -> CreatorRecord:
    trades = [trade for each in history.transactions for trade in each.trades or () if not trade.is_gift]
    buys, sales = [each for each in trades if each.tokens > 0], [each for each in trades if each.tokens < 0]
    return CreatorRecord(
        bought=sum(each.tokens for each in buys),
        sold=-sum(each.tokens for each in sales),
        balance=history.balance,
        paid=sum(each.amount for each in buys),
        proceeds=sum(each.amount for each in sales),
    )
