"""Filters and orders the launches of a window by their figures.

A selection assumes what the index cannot know: a new launch's terms, and that no router traded for a creator. The
round trip that reads the page verifies both, and the selection is repeated only if an assumption was wrong.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from heapq import heappush, heappushpop
from itertools import batched
from typing import NamedTuple

from fly.analytics.figures import CREATOR_TRADE_FIELDS, LaunchFigures, MarketView
from fly.analytics.filters import Filter, evaluate_filters
from fly.analytics.launch_states import LaunchStateLoader
from fly.evm.abi import to_hex
from fly.evm.batch import CallBatch, CallResult
from fly.index.launches import LaunchRow
from fly.index.market.creators import attribute_transfers, check_balances, fetch_creator_balances
from fly.index.market.fill import RESERVED_SECONDS
from fly.index.market.senders import SenderLookup
from fly.index.market.totals import update_totals

UNIT_SCORE = 10**12  # the score of an amount that equals its scale
_UNKNOWN_SCORE = -(10**40)
# More than these are read in round trips of their own.
_MAX_PAGE_TERMS, _MAX_PAGE_BALANCES = 40, 300
_TERMS_PER_REQUEST, _BALANCES_PER_REQUEST = 500, 2000
_BALANCES_PER_PASS = 4000  # bounds the memory of one selection
# Read with a page once a launch has been omitted, since a failing factory affects all of its launches.
_SPARE_ROW_COUNT = 60

type Scorer = Callable[[LaunchFigures], int]


class RankedLaunch(NamedTuple):
    score: int
    row: LaunchRow


class ScreenRules(NamedTuple):
    filters: Sequence[Filter]
    get_score: Scorer
    is_candidate: Callable[[LaunchFigures], bool]
    below: tuple[int, int] | None  # the score and the key after which a later page starts
    row_count: int
    # Without it nothing takes a round trip of its own, and a creator's unexplained balance makes its figures unknown.
    is_thorough: bool


class _Outcome(NamedTuple):
    is_match: bool | None  # as `evaluate_filters` returns it
    score: int = 0


class Selection(NamedTuple):
    ranking: list[RankedLaunch]  # more than `row_count`, if there are that many
    match_count: int
    unknown_count: int  # launches that only an unknown value keeps from matching
    without_terms: dict[LaunchRow, _Outcome]
    unchecked: list[LaunchRow]  # whose creator's trades decided a filter


def compute_score(amount: int, scale: str | None) -> int:
    return amount * UNIT_SCORE // max(1, int(scale or 0))


def _score_trending(figures: LaunchFigures) -> int:
    """Volume is measured in opening market caps, which have about the same value for each pair and launchpad."""
    return compute_score(figures.volume, figures.row.opening_value) * (1 + figures.buyers)


def _score_value(stable_value: int | None, get_amount: Callable[[], int | None], row: LaunchRow) -> int:
    """Launches whose pair has no price come last, in the order of the amount."""
    if stable_value is not None:
        return stable_value
    return _UNKNOWN_SCORE + compute_score(get_amount() or 0, row.opening_value)


def _score_field(value: int | None) -> int:
    return _UNKNOWN_SCORE if value is None else value


SCORERS: Mapping[str, Scorer] = {
    "new": lambda _: 0,
    "trending": _score_trending,
    "graduating": lambda figures: _score_field(figures.progress_pct),
    "volume": lambda figures: _score_value(figures.volume_usdg, lambda: figures.volume, figures.row),
    "change": lambda figures: _score_field(figures.change_pct),
    "market_cap": lambda figures: _score_value(figures.market_cap_usdg, lambda: figures.market_cap, figures.row),
}


def fetch_missing_terms(view: MarketView, loader: LaunchStateLoader, batches: Iterable[Sequence[LaunchRow]]) -> bool:
    """False if the deadline came first."""
    missing = (figures.row for rows in batches for figures in view.build_figures(rows) if not figures.has_terms)
    for rows in batched(missing, _TERMS_PER_REQUEST, strict=False):
        if not view.snapshot.has_time(RESERVED_SECONDS):
            return False
        loader.fetch_terms(rows)
        view.snapshot.report_progress(len(rows), _TERMS_PER_REQUEST, "Reading launches")
    return True


class Screen:
    def __init__(
        self,
        view: MarketView,
        loader: LaunchStateLoader,
        rules: ScreenRules,
        iter_rows: Callable[[], Iterable[Sequence[LaunchRow]]],
    ) -> None:
        self._view, self._snapshot, self._loader = view, view.snapshot, loader
        self._rules, self._iter_rows = rules, iter_rows
        self._other_filters = [each for each in rules.filters if each.field not in CREATOR_TRADE_FIELDS]
        self._filters_by_creator = len(self._other_filters) < len(rules.filters)
        self._has_fetched_terms = False
        self.is_finished = True  # every assumption was verified before the deadline

    def select_page(self) -> Selection:
        """Also loads the summaries of the first `row_count` launches."""
        while True:
            self._has_time()
            selection = self._select_launches()
            if self._verify_selection(selection):
                return selection
            update_totals(self._snapshot, self._view.start_key)

    def _select_launches(self) -> Selection:
        rules, omitted_keys = self._rules, self._loader.omitted_keys
        heap: list[tuple[int, LaunchRow]] = []
        match_count = unknown_count = 0
        spare_count = _SPARE_ROW_COUNT if omitted_keys else 0
        without_terms, unchecked = dict[LaunchRow, _Outcome](), list[LaunchRow]()
        with self._snapshot.read_transaction():
            for rows in self._iter_rows():
                for figures in self._view.build_figures(rows):
                    row = figures.row
                    if row.key in omitted_keys or not rules.is_candidate(figures):
                        continue
                    outcome = self._evaluate_launch(figures)
                    if rules.is_thorough and not figures.has_terms and len(without_terms) <= _MAX_PAGE_TERMS:
                        without_terms[row] = outcome
                    if (
                        self._filters_by_creator
                        and len(unchecked) < _BALANCES_PER_PASS
                        and self._relies_on_creator(figures)
                    ):
                        unchecked.append(row)
                    unknown_count += outcome.is_match is None
                    if outcome.is_match:
                        match_count += 1
                        if rules.below is None or (outcome.score, row.key) < rules.below:
                            has_room = len(heap) <= rules.row_count + spare_count
                            (heappush if has_room else heappushpop)(heap, (outcome.score, row))
        ranking = list(map(RankedLaunch._make, sorted(heap, reverse=True)))
        return Selection(ranking, match_count, unknown_count, without_terms, unchecked)

    def _evaluate_launch(self, figures: LaunchFigures) -> _Outcome:
        is_match = evaluate_filters(self._rules.filters, figures.get_value)
        return _Outcome(is_match, self._rules.get_score(figures) if is_match else 0)

    def _relies_on_creator(self, figures: LaunchFigures) -> bool:
        if not figures.needs_creator_check:
            return False
        return not figures.has_terms or evaluate_filters(self._other_filters, figures.get_value) is not False

    def _verify_selection(self, selection: Selection) -> bool:
        """False if the index or the view has changed in a way that may change the selection."""
        view, loader, rules = self._view, self._loader, self._rules
        if len(selection.without_terms) > _MAX_PAGE_TERMS and not self._has_fetched_terms:
            self._has_fetched_terms = True
            self.is_finished &= fetch_missing_terms(view, loader, self._iter_rows())
            return False
        if len(selection.unchecked) > _MAX_PAGE_BALANCES:
            self._check_many_creators(selection.unchecked)
            return False
        page = [ranked.row for ranked in selection.ranking[: rules.row_count]]
        without_terms = selection.without_terms if len(selection.without_terms) <= _MAX_PAGE_TERMS else {}
        rows = loader.list_unloaded([*{row.key: row for row in (*page, *without_terms)}.values()])
        if loader.omitted_keys and loader.list_unloaded(page):
            rows = [*{*rows, *loader.list_unloaded([ranked.row for ranked in selection.ranking])}]
        page_checks = [figures.row for figures in view.build_figures(page) if figures.needs_creator_check]
        checks = [*{row.key: row for row in (*page_checks, *selection.unchecked)}.values()]
        senders, omitted_count = SenderLookup(self._snapshot), len(loader.omitted_keys)
        if not (rows or checks or senders.requests):
            return True
        calls: dict[LaunchRow, CallResult[int]] = {}

        def add_calls(batch: CallBatch) -> None:
            for row in checks:
                if view.catalog.get_launchpad(row) in self._snapshot.index.events.untrusted_launchpads:
                    batch.isolate_contract(to_hex(row.token))
                calls[row] = batch.request_balance(to_hex(row.token), to_hex(row.creator))

        loader.load_summaries(rows, *senders.requests, add_calls=add_calls, reads_header=rules.is_thorough)
        loader.store_loaded_terms(rows)
        view.states |= {row.venue: loader.summaries[row.key].state for row in rows if row.key in loader.summaries}
        has_changed = senders.store_results()
        balances = {row: call.value for row, call in calls.items() if row.key not in loader.omitted_keys}
        has_changed |= self._check_creators(balances) and self._filters_by_creator
        if has_changed or len(loader.omitted_keys) > omitted_count:
            return False
        outcomes = {**without_terms, **{row: _Outcome(True, score) for score, row in selection.ranking}}
        return all(self._evaluate_launch(figures) == outcomes[figures.row] for figures in view.build_figures(rows))

    def _check_many_creators(self, rows: Sequence[LaunchRow]) -> None:
        for batch in batched(rows, _BALANCES_PER_REQUEST, strict=False):
            if not self._has_time():
                return
            self._check_creators(fetch_creator_balances(self._snapshot, batch))

    def _check_creators(self, balances: Mapping[LaunchRow, int | None]) -> bool:
        """True if a balance disagreed with the creator's known trades."""
        mismatched = check_balances(self._snapshot, balances)
        unresolved = {*(attribute_transfers(self._snapshot, mismatched) if self._rules.is_thorough else mismatched)}
        self._view.creator_checks |= {row.venue: row not in unresolved for row in balances}
        self.is_finished &= not (unresolved and self._rules.is_thorough)
        return bool(mismatched)

    def _has_time(self) -> bool:
        """Once there is none, whatever is unverified becomes unknown, so that one more selection is the last."""
        if self._rules.is_thorough and not self._snapshot.has_time(RESERVED_SECONDS):
            self.is_finished = self._view.assumes_known_creators = False
            self._has_fetched_terms = True
        return self._view.assumes_known_creators
