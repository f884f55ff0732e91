"""Finds the blocks at which launches start to satisfy filters.

A launch is evaluated at the end of each block in which it traded, and at the head. Launches without a recent trade
change only with time and exchange rates, so a periodic sweep evaluates them.
"""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, groupby
from operator import attrgetter
from typing import NamedTuple

from fly.alerts.creators import CreatorChecker
from fly.alerts.events import Event, build_event, compute_event_id
from fly.alerts.journal import Journal, MatchState, Progress, Subscription
from fly.alerts.lookups import LAUNCHES_PER_REQUEST, LaunchLookup
from fly.amounts import format_amount
from fly.analytics.coverage import parse_window_seconds
from fly.analytics.figures import CREATOR_TRADE_FIELDS, HISTORY_FIELDS, LaunchFigures, MarketView, Rates
from fly.analytics.filters import FIELD_DECIMALS, FieldGetter, evaluate_filters, parse_filters
from fly.analytics.launch_states import LaunchStateLoader
from fly.analytics.market_window import DEFAULT_WINDOW, MarketWindow, WindowRequest
from fly.analytics.screening import fetch_missing_terms
from fly.chain import ChainClient
from fly.evm.abi import to_hex
from fly.index.block_times import estimate_block_time
from fly.index.database import LOG_INDEX_BITS, pack_log_key
from fly.index.launches import Catalog, LaunchFilter, LaunchRow
from fly.index.market.fill import BlockWindow, MarketFill
from fly.index.market.senders import SenderLookup
from fly.index.market.totals import update_totals

_SWEEP_INTERVAL_SECONDS = 30
_WINDOW_SECONDS = parse_window_seconds(DEFAULT_WINDOW)
_WINDOW_FIELDS = frozenset(("volume_usdg", "buyers", "change_pct", *HISTORY_FIELDS))
_SENDER_FIELDS = frozenset(("buyers", *CREATOR_TRADE_FIELDS))
# Counting the buyers at an earlier block reads every trade, so a busier launch has that field only at its last one.
_MAX_RECOUNTED_TRADES = 5000


class _Transition(NamedTuple):
    row: LaunchRow
    block: int
    last_trade_key: int
    figures: dict[str, str]


class MatchJob:
    """One subscription's filters in one scan. After `Matcher.run_jobs`, the public attributes hold the outcome."""

    def __init__(self, subscription: Subscription, progress: Progress, last_block: int) -> None:
        self.subscription_id, self.tokens = subscription.id, subscription.selection.tokens
        self.filters = sorted(parse_filters(subscription.selection.filters))
        self.fields = {each.field for each in self.filters}
        self.progress, self.last_block = progress, last_block
        # The first evaluation only records which launches match already.
        self.baseline_block = progress.start_block if progress.match_key is None else None
        self.start_key = progress.match_key or pack_log_key(progress.start_block + 1)
        self.is_evaluated = self.is_swept = False
        self.stored_states: dict[str, MatchState] = {}
        self.changed_states: dict[str, MatchState] = {}
        self.transitions: list[_Transition] = []
        self.events: list[Event] = []
        self.outcomes: dict[str, bool | None] = dict.fromkeys(self.tokens)  # at `last_block`

    def evaluate_launch(self, figures: LaunchFigures, token: str, block: int, get_value: FieldGetter) -> None:
        """An unknown value changes nothing, so a launch does not match again merely because it was unreadable."""
        state = self.changed_states.get(token) or self.stored_states.get(token) or MatchState(False, 0)
        is_replay = pack_log_key(block + 1) <= self.start_key or block < state.block
        if is_replay and block not in (self.last_block, self.baseline_block):
            return
        is_match = evaluate_filters(self.filters, get_value) if self.tokens or figures.is_active else None
        if self.tokens:
            self.outcomes[token] = is_match
        if is_match is not None and is_match != state.is_match:
            self.changed_states[token] = MatchState(is_match, block)
            if is_match and block != self.baseline_block:
                values = {
                    each: format_amount(get_value(each) or 0, FIELD_DECIMALS[each]) for each in sorted(self.fields)
                }
                self.transitions.append(_Transition(figures.row, block, figures.totals.last_key, values))


class Matcher:
    def __init__(self, chain: ChainClient, journal: Journal, launches: LaunchLookup, creators: CreatorChecker) -> None:
        self._chain, self._journal, self._launches, self._creators = chain, journal, launches, creators
        self._rates: Rates = {}
        self._swept_at = -math.inf
        self._swept_ids: set[str] = set()

    def run_jobs(self, catalog: Catalog, fill: MarketFill, jobs: Sequence[MatchJob]) -> bool:
        """False if the deadline came before the index had the trades that the filters need."""
        if not (jobs := [job for job in jobs if _is_current(catalog, job)]):
            return True
        is_due = time.monotonic() - self._swept_at >= _SWEEP_INTERVAL_SECONDS
        for job in jobs:
            job.is_swept = is_due or job.baseline_block is not None or job.subscription_id not in self._swept_ids
        if (view := self._open_view(catalog, fill, jobs)) is None:
            return False
        for _, group in groupby(sorted(jobs, key=attrgetter("last_block")), attrgetter("last_block")):
            if not self._run_group(view, [*group]):
                return False
        if is_due:
            self._swept_at, self._swept_ids = time.monotonic(), set()
        self._swept_ids |= {job.subscription_id for job in jobs}
        return True

    def _open_view(self, catalog: Catalog, fill: MarketFill, jobs: Sequence[MatchJob]) -> MarketView | None:
        """Exchange rates are read only with a sweep, so that other scans need no request."""
        snapshot, fields = catalog.snapshot, {field for job in jobs for field in job.fields}
        if any(job.is_swept for job in jobs):
            needs_window = fields & _WINDOW_FIELDS or not all(job.tokens for job in jobs)
            lookback_seconds = _WINDOW_SECONDS if fields & {*HISTORY_FIELDS} else 0
            window = MarketWindow(
                self._chain, catalog, WindowRequest(_WINDOW_SECONDS if needs_window else 1, lookback_seconds)
            )
            self._rates = window.fetch_view().rates
            if not window.is_finished:
                return None
        first_block = max(
            snapshot.get_block_before(_WINDOW_SECONDS), fill.get_first_trade_block(), fill.get_first_launch_block()
        )
        view = MarketView(catalog, fill, BlockWindow(first_block, snapshot.head.number), {})
        view.rates = self._rates
        if fields & _SENDER_FIELDS:
            senders = SenderLookup(snapshot)
            snapshot.index.rpc.request_batch(*senders.requests)
            if senders.store_results():
                update_totals(snapshot, view.start_key)
        return view

    def _run_group(self, head_view: MarketView, jobs: Sequence[MatchJob]) -> bool:
        """`jobs` end at the same block."""
        catalog, snapshot, last_block = head_view.catalog, head_view.snapshot, jobs[0].last_block
        view = _rewind_view(head_view, last_block)
        named = self._launches.locate_tokens(catalog, {key: name for job in jobs for key, name in job.tokens.items()})
        swept_rows = {named[token] for job in jobs if job.is_swept for token in job.tokens if token in named}
        # A launch with no indexed trade takes its price from its state.
        unpriced = [row for row in swept_rows if row.key < view.first_history_key]
        self._launches.load_summaries(catalog, unpriced)
        view.states = {row.venue: each.state for row in named.values() if (each := self._launches.get_summary(row))}
        batches = [([*named.values()], [job for job in jobs if job.tokens])]
        market_jobs = [job for job in jobs if not job.tokens]
        for rows, batch_jobs in chain(batches, ((rows, market_jobs) for rows in _iter_rows(view, market_jobs))):
            if not self._evaluate_rows(view, rows, batch_jobs):
                return False
        rows = [*{each.row.venue: each.row for job in jobs for each in job.transitions}.values()]
        self._launches.load_summaries(catalog, [row for row in rows if not self._launches.get_summary(row)])
        ((last_key,),) = snapshot.read("SELECT coalesce(max(key), 0) FROM market_trades WHERE key < ?", view.end_key)
        for job in jobs:
            self._build_events(catalog, job)
            # A lagging backend omits only the newest trades, so the late ones come after `last_key`.
            match_key = max(last_key + 1, pack_log_key(max(job.progress.start_block, job.progress.confirmed_block) + 1))
            timestamp = snapshot.head.timestamp if last_block == snapshot.head.number else 0
            job.progress = job.progress._replace(match_key=match_key, match_timestamp=timestamp, match_block=last_block)
            job.is_evaluated = True
        return True

    def _evaluate_rows(self, view: MarketView, rows: Sequence[LaunchRow], jobs: Sequence[MatchJob]) -> bool:
        if not rows:
            return True
        if not self._load_terms(view, rows) or not self._check_creators(view, rows, jobs):
            return False
        tokens, start_key = [to_hex(row.token) for row in rows], min(job.start_key for job in jobs)
        for job in jobs:
            job.stored_states = self._journal.read_match_states(job.subscription_id, job.tokens or tokens)
        baselines = {job.baseline_block for job in jobs if job.baseline_block is not None}
        get_view = cache(partial(_rewind_view, view))
        for token, latest in zip(tokens, view.build_figures(rows), strict=True):
            row, token_jobs = latest.row, [job for job in jobs if not job.tokens or token in job.tokens]
            blocks = {view.window.last, *baselines, *_list_changed_blocks(view, latest, start_key)}
            for block in sorted(each for each in blocks if latest.has_terms and each >= row.block):
                is_last = block == view.window.last
                figures = latest if is_last else LaunchFigures(get_view(block), row, latest.market)
                get_value = cache(partial(_get_value, figures, is_last or block in baselines))
                for job in token_jobs:
                    job.evaluate_launch(figures, token, block, get_value)
        return True

    def _load_terms(self, view: MarketView, rows: Sequence[LaunchRow]) -> bool:
        """A launch without terms is not evaluated, since its event may be false."""
        missing = [figures.row for figures in view.build_figures(rows) if not figures.has_terms]
        missing = [row for row in missing if not self._launches.is_unverifiable(row.token)]
        if len(missing) > LAUNCHES_PER_REQUEST:
            return fetch_missing_terms(view, LaunchStateLoader(self._chain, view.catalog), [missing])
        if missing:
            self._launches.load_summaries(view.catalog, missing, *self._creators.build_requests(view.snapshot))
        return True

    def _check_creators(self, view: MarketView, rows: Sequence[LaunchRow], jobs: Sequence[MatchJob]) -> bool:
        """Between sweeps, a creator's figures are unknown from a trade until the scanner's next check."""
        if not (jobs := [job for job in jobs if job.fields & {*CREATOR_TRADE_FIELDS}]):
            return True
        last_keys = {
            figures.row: figures.market.last_key
            for figures in view.build_figures(rows)
            if figures.market and figures.needs_creator_check
        }
        unchecked = {row: key for row, key in last_keys.items() if not self._creators.is_checked(row, key)}
        if any(job.is_swept for job in jobs) and not self._creators.check_launches(view.catalog, unchecked):
            return False
        view.creator_checks |= {row.venue: self._creators.is_checked(row, key) for row, key in last_keys.items()}
        return True

    def _build_events(self, catalog: Catalog, job: MatchJob) -> None:
        """The id names the launch's last trade, so that a transition which is evaluated twice is one event."""
        snapshot = catalog.snapshot
        for row, block, last_trade_key, figures in job.transitions:
            if summary := self._launches.get_summary(row):
                transaction = snapshot.read("SELECT tx FROM market_trades WHERE key = ?", last_trade_key)
                event_id = compute_event_id("match", row.token, [*map(tuple, job.filters)], transaction)
                job.events.append(build_event(snapshot, event_id, "match", block, row, summary, {"figures": figures}))
            else:
                job.changed_states.pop(to_hex(row.token), None)


def _is_current(catalog: Catalog, job: MatchJob) -> bool:
    """False for a lagging backend's head, at which launches would seem to stop matching and then to start again."""
    head, progress = catalog.snapshot.head, job.progress
    if progress.match_key is None:
        return job.last_block >= progress.start_block
    return (head.timestamp, head.number) >= (progress.match_timestamp, progress.match_block)


def _rewind_view(view: MarketView, block: int) -> MarketView:
    earlier = view.rewind_to(block, view.rates)
    earlier.timestamp, earlier.states = estimate_block_time(view.snapshot, block, {}).timestamp, view.states
    return earlier


def _iter_rows(view: MarketView, jobs: Sequence[MatchJob]) -> Iterator[list[LaunchRow]]:
    """In batches: the launches of the whole window for a sweep, and otherwise those with unconfirmed activity."""
    if not jobs:
        return
    source = _rewind_view(view, view.window.last)
    recent_key = pack_log_key(min(job.progress.confirmed_block for job in jobs) + 1)
    source.start_key = min(view.start_key, recent_key) if any(job.is_swept for job in jobs) else recent_key
    yield from source.iter_active_rows(LaunchFilter())


def _list_changed_blocks(view: MarketView, figures: LaunchFigures, start_key: int) -> Iterable[int]:
    """Those of the launch and of its trades, from `start_key`."""
    blocks = [figures.row.block] if figures.row.key >= start_key else []
    if figures.market and figures.market.last_key >= start_key:
        query = f"SELECT key >> {LOG_INDEX_BITS} FROM market_trades WHERE market = ? AND key >= ? AND key < ?"
        blocks += (block for (block,) in view.snapshot.read(query, figures.market.id, start_key, view.end_key))
    return (block for block in blocks if block <= view.window.last)


def _get_value(figures: LaunchFigures, counts_buyers: bool, field: str) -> int | None:
    is_costly = field == "buyers" and not counts_buyers and figures.totals.trade_count > _MAX_RECOUNTED_TRADES
    return None if is_costly else figures.get_value(field)
