"""Lists, ranks, searches and screens launches."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from fly.analytics.coverage import Coverage, compute_coverage, parse_window_seconds
from fly.analytics.figures import CREATOR_COUNT_FIELDS, HISTORY_FIELDS, LaunchFigures, MarketView
from fly.analytics.filters import Filter, parse_filters
from fly.analytics.launch_states import LaunchStateLoader
from fly.analytics.market_window import DEFAULT_WINDOW, MarketWindow, Shortfall, WindowRequest
from fly.analytics.prefetch import Prefetcher
from fly.analytics.rankings import Rankings
from fly.analytics.screening import SCORERS, RankedLaunch, Scorer, Screen, ScreenRules
from fly.analytics.summaries import LaunchSummary
from fly.chain import ChainClient
from fly.core.confusables import normalize_confusables
from fly.core.errors import ParseError, create_argument_error
from fly.index.backfill import backfill_ranges
from fly.index.database import pack_log_key, unpack_log_key
from fly.index.launches import Catalog, LaunchFilter, LaunchRow
from fly.index.market.fill import RECENT_BLOCKS, RESERVED_SECONDS, BlockWindow
from fly.index.snapshot import Index, IndexSnapshot
from fly.rules.intent import Launch
from fly.trading.arguments import ArgumentResolver, normalize_asset_name, parse_address_argument

_MAX_ROWS = 40  # no more fit in a result
# The chain is authoritative for a launch's phase, so a filter on the phase reads some extra rows.
_EXTRA_ROWS = 4
# A list of the newest reads further rows, up to this many, in place of those that it omits.
_MAX_READ_ROWS = 400
_NO_WINDOW = BlockWindow(0, 0)
_WINDOW_SORTS = ("volume", "change", "market_cap")
_MIN_HISTORY_SECONDS = 86_400  # before the window, where a filter needs every trade of its older launches


class Cursor(NamedTuple):
    """The next page starts below `score` and `key`. Every page of a ranking uses the `window` of its first."""

    sort: str
    score: int
    key: int
    window: BlockWindow = _NO_WINDOW

    def __str__(self) -> str:
        return f"{self.sort}.{self.score}.{self.key}.{self.window.first}.{self.window.last}"


class SearchQuery(NamedTuple):
    sort: str
    filters: LaunchFilter
    limit: int
    cursor: Cursor | None
    # The launches of `tokens`, or the one that the search text names by its address or id. None for any launch.
    launches: list[Launch] | None
    field_filters: list[Filter]
    window: WindowRequest | None  # None for a list that needs no more than the latest trades


class RowFigures(NamedTuple):
    """Percentages are scaled as in `filters`."""

    volume: int | None
    buyers: int | None
    change_pct: int | None
    drawdown_pct: int | None
    creator_tax_bps: int | None
    creator_bought_pct: int | None
    creator_sold_pct: int | None
    creator_launches: int | None
    creator_graduations: int | None


class ListedLaunch(NamedTuple):
    id: str
    summary: LaunchSummary
    figures: RowFigures | None  # not in a plain list of the newest
    cursor: Cursor | None  # of a page that starts with this launch


class LaunchPage(NamedTuple):
    launches: list[ListedLaunch]
    next_cursor: Cursor | None
    coverage: Coverage
    unverified_count: int  # launch events that this page omits, because the chain does not confirm them
    trade_coverage: Coverage | None = None  # only in a ranking by the latest trades
    match_count: int | None = None
    unknown_count: int = 0
    shortfall: Shortfall | None = None


class _Candidates(NamedTuple):
    launches: list[RankedLaunch]
    coverage: Coverage
    window: BlockWindow = _NO_WINDOW
    resume_key: int | None = None  # where the search continues after the last of `launches`

    def build_cursor(self, sort: str, index: int) -> Cursor | None:
        """The cursor of a page that starts at `launches[index]`."""
        if index == len(self.launches):
            return None if self.resume_key is None else Cursor(sort, 0, self.resume_key)
        if index == 0:
            return None
        previous = self.launches[index - 1]
        return Cursor(sort, previous.score, previous.row.key, self.window)


class SearchService:
    def __init__(self, chain: ChainClient, index: Index, resolver: ArgumentResolver, prefetcher: Prefetcher) -> None:
        self._chain = chain
        self._index = index
        self._resolver = resolver
        self._prefetcher = prefetcher

    def resolve_query(
        self,
        limit: int,
        cursor: str | None,
        sort: str,
        phase: str | None,
        pair: str | None,
        creator: str | None,
        search: str | None,
        launchpad: str | None,
        filter_texts: Sequence[str],
        window: str | None,
        tokens: Sequence[str],
    ) -> SearchQuery:
        try:
            field_filters = parse_filters(filter_texts)
        except ParseError as error:
            raise create_argument_error("filters", str(error)) from None
        if tokens and search:
            raise create_argument_error("search", "must be left out with tokens, which names the launches itself")
        if sort == "graduating" and phase not in (None, "curve"):
            raise create_argument_error("state", "must be curve or left out, since sort=graduating ranks open curves")
        if search is not None and not normalize_confusables(search):
            raise create_argument_error("search", "must hold a visible character")
        launchpads = self._select_launchpads(launchpad, sort, phase)
        exact_launch = self._resolver.find_searched_launch(search) if search else None
        launches = [exact_launch] if exact_launch else self._resolver.resolve_launches("tokens", tokens) or None
        filters = LaunchFilter(
            phase="curve" if sort == "graduating" else phase,
            pair=pair and self._resolve_pair(pair),
            creator=creator and parse_address_argument("creator", creator),
            search=None
            if exact_launch
            else search and normalize_confusables(search.strip().removeprefix("$") or search),
            launchpads=launchpads,
        )
        parsed_cursor = _parse_cursor(cursor, sort) if cursor else None
        has_window = field_filters or window or tokens or sort in _WINDOW_SORTS
        if parsed_cursor and bool(has_window or sort != "new") == (parsed_cursor.window == _NO_WINDOW):
            raise create_argument_error("cursor", "must be the next_cursor of a list with the same arguments")
        request = _build_window_request(window, field_filters, parsed_cursor) if has_window else None
        return SearchQuery(sort, filters, min(limit, _MAX_ROWS), parsed_cursor, launches, field_filters, request)

    def fetch_page(self, query: SearchQuery) -> LaunchPage:
        with self._prefetcher.continue_after_timeout(query.window):
            page = self._index.run_query(lambda snapshot: self._fetch_page(snapshot, query))
        if query.window and page.shortfall == "time":
            self._prefetcher.submit_window(query.window)
        return page

    def _select_launchpads(self, launchpad: str | None, sort: str, phase: str | None) -> list[str]:
        """The launchpads that can have a match; empty for all."""
        selected = [self._index.launchpads.get_adapter(launchpad).name] if launchpad else []
        if sort != "graduating" and phase in (None, "pool"):
            return selected
        candidates = selected or list(self._index.launchpads.adapters)
        if with_curves := [name for name in candidates if name in self._index.events.curves]:
            return with_curves
        argument, value = ("sort", sort) if sort == "graduating" else ("state", phase)
        problem = f"cannot be {value} for {' or '.join(candidates)}, whose launches start in a pool and never graduate"
        raise create_argument_error(argument, problem)

    def _resolve_pair(self, text: str) -> str:
        """The launchpad may accept a pair that the deployment does not list."""
        if normalize_asset_name("pair", text)[:2].lower() == "0x":
            return parse_address_argument("pair", text)
        return self._resolver.resolve_listed_asset("pair", text).address

    def _fetch_page(self, snapshot: IndexSnapshot, query: SearchQuery) -> LaunchPage:
        catalog, phase = Catalog(snapshot), query.filters.phase
        loader = LaunchStateLoader(self._chain, catalog)
        count = _MAX_ROWS if phase and query.filters.creator else query.limit + (_EXTRA_ROWS if phase else 0)
        if query.window:
            return self._screen_window(catalog, loader, query, query.window, count)
        if query.sort != "new":
            return self._rank_recent(catalog, loader, query, count)
        if not query.launches:
            return _list_newest(catalog, loader, query, count)
        rows, first_block = _locate_launches(catalog, query), catalog.locate_launch(query.launches[0]).block
        coverage = compute_coverage(snapshot, first_block, first_block)
        loader.load_summaries(rows)
        return _build_page(query, loader, _Candidates([RankedLaunch(0, row) for row in rows], coverage), count, None)

    def _screen_window(
        self, catalog: Catalog, loader: LaunchStateLoader, query: SearchQuery, request: WindowRequest, count: int
    ) -> LaunchPage:
        fields, filters = {each.field for each in query.field_filters}, query.filters
        window = MarketWindow(self._chain, catalog, request)
        view = window.fetch_view()
        iter_rows: Callable[[], Iterable[Sequence[LaunchRow]]]
        if query.launches:
            rows, has_names = _locate_launches(catalog, query), True
            loader.load_summaries(rows)
            loader.store_loaded_terms(rows)
            view.states |= {row.venue: loader.summaries[row.key].state for row in rows if row.key in loader.summaries}
            iter_rows = partial(list, [rows])
        else:
            has_names = _fetch_names(view, filters)
            if filters.phase == "graduating":
                curves = map(view.build_figures, view.iter_active_rows(filters._replace(phase="curve")))
                filters = filters._replace(full_curves=[each.row for batch in curves for each in batch if each.is_full])
            iter_rows = partial(view.iter_active_rows, filters)
        screen = Screen(view, loader, _build_rules(query, view, SCORERS[query.sort], count), iter_rows)
        selection = screen.select_page()
        if not query.cursor:
            _check_reserves(view, loader, [ranked.row for ranked in selection.ranking[:count]])
        has_counts = window.fill.has_all_launches() or not fields & {*CREATOR_COUNT_FIELDS}
        is_finished = has_names and screen.is_finished
        has_histories = not (selection.unknown_count and window.get_shortfall())
        coverage = window.compute_coverage(view, is_finished and has_counts and has_histories)
        page = _build_page(query, loader, _Candidates(selection.ranking, coverage, view.window), count, view)
        shortfall = window.get_shortfall() if is_finished else "time"
        return page._replace(
            match_count=selection.match_count, unknown_count=selection.unknown_count, shortfall=shortfall
        )

    def _rank_recent(self, catalog: Catalog, loader: LaunchStateLoader, query: SearchQuery, count: int) -> LaunchPage:
        snapshot, filters, cursor = catalog.snapshot, query.filters, query.cursor
        rankings = Rankings(catalog, filters.launchpads)
        head, is_trending = snapshot.head.number, query.sort == "trending"
        window = BlockWindow(cursor.window.first, min(cursor.window.last, head)) if cursor else None
        if window and (window.first < head - 2 * RECENT_BLOCKS or window.last - window.first >= RECENT_BLOCKS):
            raise create_argument_error("cursor", "is from a ranking that is too old; start again without it")
        if creator := filters.creator:
            backfill_ranges(snapshot, catalog.build_creator_ranges(creator, filters.launchpads))
        exact_rows = _locate_launches(catalog, query) if query.launches else None
        view = rankings.fetch_view(is_trending, window)
        if filters.phase == "graduating":
            filters = filters._replace(full_curves=rankings.list_full_curves(view))
        rows = rankings.list_candidates(filters, view) if exact_rows is None else exact_rows
        scores = {} if is_trending else rankings.fetch_progress_scores(rows)
        get_score = SCORERS["trending"] if is_trending else lambda figures: scores.get(figures.row.key, 0)
        selection = Screen(view, loader, _build_rules(query, view, get_score, count), lambda: [rows]).select_page()
        if rankings.fill.needs_launch_history():
            self._prefetcher.submit_launch_history()
        first_block = max(
            rankings.fill.get_first_launch_block(), 0 if is_trending else rankings.get_first_candidate_block(filters)
        )
        coverage = compute_coverage(snapshot, first_block, snapshot.start_block)
        trade_coverage = compute_coverage(snapshot, view.window.first, snapshot.start_block)
        page = _build_page(query, loader, _Candidates(selection.ranking, coverage, view.window), count, view)
        return page._replace(
            trade_coverage=trade_coverage._replace(to_block=view.window.last), match_count=selection.match_count
        )


def _build_window_request(window: str | None, filters: Sequence[Filter], cursor: Cursor | None) -> WindowRequest:
    seconds = parse_window_seconds(window or DEFAULT_WINDOW)
    needs_history = any(each.field in HISTORY_FIELDS for each in filters)
    lookback_seconds = max(seconds, _MIN_HISTORY_SECONDS) if needs_history else seconds
    return WindowRequest(seconds, lookback_seconds, cursor.window if cursor else None)


def _build_rules(query: SearchQuery, view: MarketView, get_score: Scorer, count: int) -> ScreenRules:
    phase, is_thorough = query.filters.phase, query.window is not None

    def is_candidate(figures: LaunchFigures) -> bool:
        if query.launches:
            state = view.states.get(figures.row.venue)
            return phase is None or state is None or state.phase == phase
        if phase == "pool" and not figures.has_known_venue:
            return False
        return (figures.is_active or not is_thorough) and not (phase == "curve" and figures.is_full)

    below = (query.cursor.score, query.cursor.key) if query.cursor else None
    return ScreenRules(query.field_filters, get_score, is_candidate, below, count, is_thorough)


def _check_reserves(view: MarketView, loader: LaunchStateLoader, rows: Sequence[LaunchRow]) -> None:
    """On a busy market the state is usually a trade ahead of the logs, so only the next call refetches them."""
    if any(each.contradicts_state(loader.summaries[each.row.key].state) for each in view.build_figures(rows)):
        view.snapshot.expire_fetched_tails()


def _fetch_names(view: MarketView, filters: LaunchFilter) -> bool:
    """Of the window's launches, if `filters` search them. False if the deadline came first."""
    unnamed = view.iter_active_rows(filters._replace(phase=None, search=None), ("name IS NULL",))
    for rows in unnamed if filters.search else ():
        if not view.snapshot.has_time(RESERVED_SECONDS):
            return False
        view.catalog.load_names(rows)
    return True


def _build_page(
    query: SearchQuery, loader: LaunchStateLoader, candidates: _Candidates, count: int, view: MarketView | None
) -> LaunchPage:
    """From the matches among the first `count` candidates, whose summaries `loader` has."""
    rows = [ranked.row for ranked in candidates.launches[:count]]
    figures = view.build_figures(rows) if view else None
    launches: list[ListedLaunch] = []
    next_index = len(rows)
    for index, row in enumerate(rows):
        summary = loader.summaries.get(row.key)
        if summary and query.filters.phase in (None, summary.state.phase):
            if len(launches) == query.limit:
                next_index = index
                break
            row_figures = RowFigures._make(map(figures[index].get_value, RowFigures._fields)) if figures else None
            launches.append(ListedLaunch(row.id, summary, row_figures, candidates.build_cursor(query.sort, index)))
    unverified_keys = loader.unverified_keys.difference(row.key for row in rows[next_index:])
    return LaunchPage(
        launches, candidates.build_cursor(query.sort, next_index), candidates.coverage, len(unverified_keys)
    )


def _parse_cursor(text: str, sort: str) -> Cursor:
    match = re.fullmatch(rf"{sort}\.(-?[0-9]{{1,60}})\.([0-9]{{1,18}})\.([0-9]{{1,12}})\.([0-9]{{1,12}})", text.strip())
    if not match:
        raise create_argument_error("cursor", "must be the next_cursor of a list with the same sort")
    score, key, first, last = map(int, match.groups())
    return Cursor(sort, score, key, BlockWindow(first, last))


def _locate_launches(catalog: Catalog, query: SearchQuery) -> list[LaunchRow]:
    """Those of `query.launches` that have its pair, creator and launchpad."""
    filters, rows = query.filters, []
    located = catalog.locate_tokens({launch.token: launch.launchpad for launch in query.launches or ()})
    for named in {launch.token: launch for launch in query.launches or ()}.values():
        launch = catalog.build_launch(row := located.get(named.token) or catalog.locate_launch(named))
        is_match = filters.pair in (None, launch.pair.address) and filters.creator in (None, launch.creator)
        if is_match and (not filters.launchpads or launch.launchpad in filters.launchpads):
            rows.append(row)
    return rows


def _list_newest(catalog: Catalog, loader: LaunchStateLoader, query: SearchQuery, count: int) -> LaunchPage:
    while True:
        candidates = _find_newest(catalog, query, count)
        loader.load_summaries(loader.list_unloaded([ranked.row for ranked in candidates.launches[:count]]))
        page = _build_page(query, loader, candidates, count, None)
        can_continue = len(candidates.launches) >= count and count < _MAX_READ_ROWS and catalog.snapshot.has_time()
        if len(page.launches) == query.limit or not (page.next_cursor and can_continue):
            return page
        count += _MAX_ROWS


def _find_newest(catalog: Catalog, query: SearchQuery, count: int) -> _Candidates:
    snapshot, filters = catalog.snapshot, query.filters
    if filters.phase == "graduating" and not filters.creator:
        rankings = Rankings(catalog, filters.launchpads)
        filters = filters._replace(full_curves=rankings.list_full_curves(rankings.fetch_view(is_trending=False)))
    end_key = min(query.cursor.key, snapshot.end_key) if query.cursor else snapshot.end_key
    rows, start_key = catalog.find_newest(filters, end_key, count)
    coverage = compute_coverage(snapshot, unpack_log_key(start_key)[0], snapshot.start_block)
    if query.cursor:
        coverage = coverage._replace(to_block=unpack_log_key(end_key)[0])
    resume_key = start_key if start_key > pack_log_key(snapshot.start_block) else None
    return _Candidates([RankedLaunch(0, row) for row in rows], coverage, resume_key=resume_key)
