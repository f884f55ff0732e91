"""One scan brings any number of subscriptions up to the head. Unless it finds an event, it costs one request."""

import math
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from fly.alerts.candidates import Candidate, CandidateReader, build_transfer_ranges
from fly.alerts.creators import CreatorChecker
from fly.alerts.journal import RETENTION_SECONDS, Journal, Progress, ScanResult, Subscription
from fly.alerts.lookups import LaunchLookup, ReceiptLookup
from fly.alerts.matches import Matcher, MatchJob
from fly.alerts.pacing import ScanPacer
from fly.alerts.resolver import EventResolver
from fly.analytics.figures import CREATOR_TRADE_FIELDS
from fly.analytics.market_window import Shortfall
from fly.chain import ChainClient
from fly.core.request_context import Priority, RequestContext
from fly.evm import methods
from fly.index.backfill import LogRange, backfill_ranges, get_first_common_block
from fly.index.launches import Catalog
from fly.index.market.fill import RESERVED_SECONDS, BlockWindow, MarketFill
from fly.index.prefetch import LogPrefetcher
from fly.index.snapshot import Index, IndexSnapshot

_SCAN_TIMEOUT_SECONDS = 30
_MAX_BLOCKS_PER_SCAN = 30_000  # bounds the memory of a subscription that is catching up
_PRUNE_INTERVAL_SECONDS = 3600
_ID_RETENTION_SECONDS, _MATCH_RETENTION_SECONDS = 3600, 30 * 86_400


class ScanStatus(NamedTuple):
    shortfall: Shortfall | None = None  # "time" while it is catching up
    is_expired: bool = False  # its blocks are too old, or do not fit in the index
    outcomes: Mapping[str, bool | None] = {}  # whether each selected token satisfies the filters


class _Task(NamedTuple):
    subscription: Subscription
    progress: Progress
    window: BlockWindow


class _Coverage(NamedTuple):
    first_block: int
    is_finished: bool  # the deadline did not end the fill


class Scanner:
    """For one thread at a time."""

    def __init__(self, chain: ChainClient, index: Index, journal: Journal) -> None:
        self.pacer = ScanPacer()
        self._index, self._journal = index, journal
        self._launches, self._receipts, self._creators = LaunchLookup(chain), ReceiptLookup(), CreatorChecker()
        self._matcher = Matcher(chain, journal, self._launches, self._creators)
        self._prefetcher = LogPrefetcher(index)
        self._is_behind = False
        self._pruned_at = -math.inf

    def scan_subscriptions(self, ids: Collection[str], cancelled: threading.Event) -> dict[str, ScanStatus]:
        """Appends new events to the journal. Catching up yields to tool calls in the node's rate budget."""
        request = RequestContext(_SCAN_TIMEOUT_SECONDS, Priority.BACKGROUND if self._is_behind else Priority.TOOL)
        request.cancelled, self._is_behind, started_at = cancelled, False, time.monotonic()
        try:
            with request:
                statuses = self._index.run_query(
                    partial(self._scan, ids), head_requests=self._prefetcher.build_requests()
                )
            self._is_behind = any(status.shortfall == "time" for status in statuses.values())
            self._prune_history(ids)
            return statuses
        finally:
            self.pacer.record_scan(started_at, request.rpc_request_count, self._is_behind)

    def _scan(self, ids: Collection[str], snapshot: IndexSnapshot) -> dict[str, ScanStatus]:
        tasks = self._create_tasks(ids, snapshot)
        oldest_block = snapshot.get_block_before(RETENTION_SECONDS)
        statuses = {task.subscription.id: ScanStatus(is_expired=True) for task in tasks}
        if not (tasks := [task for task in tasks if task.window.first >= oldest_block]):
            return statuses
        catalog, head = Catalog(snapshot), snapshot.head.number
        fill, window = MarketFill(catalog), BlockWindow(min(head, *(task.window.first for task in tasks)), head)
        wallets = {wallet for task in tasks for wallet in task.subscription.selection.wallets}
        transfer_ranges = build_transfer_ranges(wallets, window)
        needs_trades = any(task.subscription.selection.needs_trades for task in tasks)
        coverage = self._fill_index(catalog, fill if needs_trades else None, window, transfer_ranges)
        if not coverage.is_finished:
            statuses |= {task.subscription.id: ScanStatus("time") for task in tasks}
        if tasks := [task for task in tasks if task.window.first >= coverage.first_block]:
            statuses |= self._run_tasks(catalog, fill, CandidateReader(catalog, transfer_ranges), tasks, coverage)
        return statuses

    def _create_tasks(self, ids: Collection[str], snapshot: IndexSnapshot) -> list[_Task]:
        """A new subscription's start is stored at once, so that a failure of this scan does not move it."""
        head, subscriptions = snapshot.head, self._journal.list_subscriptions(ids)
        starts = []
        for subscription in (each for each in subscriptions if not each.progress):
            start = head.number if subscription.start_block is None else subscription.start_block
            before_inherited = (each.first_block - 1 for each in subscription.inherited_ranges)
            confirmed_block = min(start, snapshot.confirmed_block, *before_inherited)
            progress = Progress(start, head.number, head.hash, confirmed_block, start)
            starts.append((subscription, ScanResult(progress)))
        if starts:
            self._journal.store_results(starts)
            subscriptions = self._journal.list_subscriptions(ids)
        return [
            _Task(each, each.progress, BlockWindow(first_block, min(head.number, first_block + _MAX_BLOCKS_PER_SCAN)))
            for each in subscriptions
            if each.progress
            for first_block in [max(snapshot.start_block, each.progress.confirmed_block + 1)]
        ]

    def _fill_index(
        self, catalog: Catalog, fill: MarketFill | None, window: BlockWindow, transfer_ranges: Sequence[LogRange]
    ) -> _Coverage:
        """A trade counts only once its launch is known, so with `fill` every launch is indexed."""
        snapshot = catalog.snapshot
        source_ranges = fill.list_ranges() if fill else catalog.build_lifecycle_ranges()
        log_ranges = [each._replace(first=max(each.first, window.first)) for each in (*source_ranges, *transfer_ranges)]
        self._prefetcher.store_responses(snapshot, log_ranges)
        is_finished = backfill_ranges(snapshot, transfer_ranges if fill else log_ranges, RESERVED_SECONDS)
        is_finished &= fill is None or fill.fill_blocks(window.first)
        return _Coverage(get_first_common_block(snapshot, log_ranges), is_finished)

    def _run_tasks(
        self, catalog: Catalog, fill: MarketFill, reader: CandidateReader, tasks: Sequence[_Task], coverage: _Coverage
    ) -> dict[str, ScanStatus]:
        snapshot = catalog.snapshot
        jobs = {
            task.subscription.id: MatchJob(task.subscription, task.progress, task.window.last)
            for task in tasks
            if task.subscription.selection.filters
        }
        has_creator_trades = self._check_creators(catalog, tasks, jobs)
        has_matches = coverage.is_finished and self._matcher.run_jobs(catalog, fill, [*jobs.values()])
        candidates = [self._list_new_candidates(snapshot, reader, task) for task in tasks]
        resolver = EventResolver(catalog, self._launches, self._receipts)
        resolver.fetch_details(
            (candidate for new, _ in candidates for candidate in new), self._creators.build_requests(snapshot)
        )
        has_creator_trades |= self._creators.check_responses(snapshot)
        results, statuses = [], {}
        for (subscription, progress, window), (new, earlier_blocks) in zip(tasks, candidates, strict=True):
            selection, job = subscription.selection, jobs.get(subscription.id)
            events, skipped_blocks, pending_block, is_truncated = resolver.resolve_events(selection, new)
            result = ScanResult(progress, events, skipped_blocks | (earlier_blocks or {}))
            if job and job.is_evaluated:
                events = sorted((*events, *job.events), key=lambda event: event["block"])
                result = ScanResult(job.progress, events, result.skipped_blocks, job.changed_states)
            is_filled = (coverage.is_finished or not selection.needs_trades) and (has_matches or not job)
            is_checked = has_creator_trades or "creator_sell" not in selection.events
            confirmed_block = progress.confirmed_block
            if is_filled and is_checked and earlier_blocks is not None and (not job or job.is_evaluated):
                last_block = window.last if pending_block is None else pending_block - 1
                confirmed_block = max(confirmed_block, min(last_block, snapshot.confirmed_to_block))
            progress = result.progress._replace(confirmed_block=confirmed_block, scanned_block=window.last)
            results.append((subscription, result._replace(progress=progress)))
            has_later_blocks = window.last < snapshot.head.number
            shortfall: Shortfall | None = "size" if fill.is_size_limited and selection.needs_trades else None
            statuses[subscription.id] = ScanStatus(
                "time" if is_truncated or has_later_blocks or not is_filled else shortfall,
                outcomes=job.outcomes if job and job.is_evaluated else {},
            )
        snapshot.require_head()  # another process may have rolled the index back or evicted from it
        self._journal.store_results(results)
        return statuses

    def _check_creators(self, catalog: Catalog, tasks: Sequence[_Task], jobs: Mapping[str, MatchJob]) -> bool:
        """False while a creator may have traded through a router unnoticed."""
        filtered_ids = {key for key, job in jobs.items() if job.fields & {*CREATOR_TRADE_FIELDS}}
        tasks = [
            task
            for task in tasks
            if "creator_sell" in task.subscription.selection.events or task.subscription.id in filtered_ids
        ]
        if not tasks:
            return True
        token_sets = [task.subscription.selection.tokens.keys() for task in tasks]
        tokens = set[str]().union(*token_sets) if all(token_sets) else set()
        is_behind = any(task.window.last < catalog.snapshot.head.number for task in tasks)
        return self._creators.check_recent(catalog, min(task.window.first for task in tasks), tokens, is_behind)

    def _list_new_candidates(
        self, snapshot: IndexSnapshot, reader: CandidateReader, task: _Task
    ) -> tuple[list[Candidate], dict[str, int] | None]:
        """Also the blocks, by id, of the candidates that precede the start; None if the node cannot tell."""
        subscription, progress, window = task
        candidates = {each.id: each for each in reader.iter_candidates(subscription.selection, window)}
        handled_ids = self._journal.list_handled_ids(subscription.id, candidates) if candidates else set()
        new = sorted((each for each in candidates.values() if each.id not in handled_ids), key=lambda each: each.key)
        earlier_blocks = {each.id: each.block for each in new if each.block <= progress.start_block}
        for selection, first_block, last_block in subscription.inherited_ranges if earlier_blocks else ():
            for candidate in reader.iter_candidates(selection, BlockWindow(first_block, last_block)):
                earlier_blocks.pop(candidate.id, None)
        anchor_hash: str | None = progress.anchor_hash
        if earlier_blocks and snapshot.head.hash != anchor_hash:
            anchor_hash = snapshot.index.logs.rpc.request(methods.get_block_hash(progress.anchor_block))
        if anchor_hash not in (None, progress.anchor_hash):  # a reorganisation has put them there since the start
            return new, {}
        return [each for each in new if each.id not in earlier_blocks], earlier_blocks if anchor_hash else None

    def _prune_history(self, ids: Collection[str]) -> None:
        if time.monotonic() - self._pruned_at >= _PRUNE_INTERVAL_SECONDS:
            self._pruned_at, block_time_ms = time.monotonic(), self._index.deployment.block_time_ms
            block_counts = [each * 1000 // block_time_ms for each in (_ID_RETENTION_SECONDS, _MATCH_RETENTION_SECONDS)]
            for subscription in self._journal.list_subscriptions(ids):
                self._journal.prune_history(subscription, *block_counts)
