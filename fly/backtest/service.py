"""Fetches what a backtest needs and simulates its launches, newest first, until they or the time run out."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fly.analytics.coverage import Coverage, compute_coverage
from fly.analytics.figures import CREATOR_COUNT_FIELDS, CREATOR_TRADE_FIELDS, STABLE_FIELDS, MarketView, Rates
from fly.analytics.launch_states import LaunchStateLoader
from fly.analytics.market_window import MarketWindow, Shortfall, WindowRequest
from fly.analytics.past_rates import PastRates
from fly.analytics.prefetch import Prefetcher
from fly.analytics.trade_terms import list_rows_without_terms
from fly.backtest.request import BacktestRequest
from fly.backtest.simulation import Simulation, SkipReason
from fly.backtest.trades import BacktestTrade
from fly.chain import ChainClient
from fly.core.request_context import get_current_request
from fly.index.database import unpack_log_key
from fly.index.launches import Catalog, LaunchFilter, LaunchRow
from fly.index.market.creators import attribute_transfers
from fly.index.market.senders import resolve_senders
from fly.index.market.totals import Market, read_markets, update_totals
from fly.index.snapshot import Index, IndexSnapshot

_LAUNCHES_PER_BATCH = 400
# No batch starts this close to the deadline. The fill stops earlier, so a cold call still has time for some.
_RESERVED_SECONDS = 4


class BacktestReport(NamedTuple):
    request: BacktestRequest
    baseline: list[BacktestTrade]  # one for each launch that was not skipped, the oldest first
    skipped: Counter[SkipReason]
    coverage: Coverage
    shortfall: Shortfall | None

    @property
    def trades(self) -> list[BacktestTrade]:
        return [trade for trade in self.baseline if trade.is_match]


class BacktestService:
    def __init__(self, chain: ChainClient, index: Index, prefetcher: Prefetcher) -> None:
        self._chain, self._index, self._prefetcher = chain, index, prefetcher

    def run_backtest(self, request: BacktestRequest) -> BacktestReport:
        window = WindowRequest(request.window_seconds)
        with self._prefetcher.continue_after_timeout(window):
            report = self._index.run_query(lambda snapshot: _BacktestQuery(self._chain, snapshot, request).run())
        if report.shortfall == "time":
            self._prefetcher.submit_window(window)
        return report


class _BacktestQuery:
    def __init__(self, chain: ChainClient, snapshot: IndexSnapshot, request: BacktestRequest) -> None:
        self._snapshot, self._request, catalog = snapshot, request, Catalog(snapshot)
        self._window = MarketWindow(chain, catalog, WindowRequest(request.window_seconds))
        self._view: MarketView = self._window.fetch_view()
        self._simulation, self._loader = Simulation(self._view, request), LaunchStateLoader(chain, catalog)
        self._past_rates = PastRates(chain, snapshot, request.asset.address)
        self._watches_creator = request.rules.creator_balance is not None
        self._needs_creators = self._watches_creator or request.has_filter_on(CREATOR_TRADE_FIELDS)

    def run(self) -> BacktestReport:
        snapshot, view, request = self._snapshot, self._view, self._request
        if self._needs_creators or request.has_filter_on(["buyers"]):
            resolve_senders(snapshot)
            update_totals(snapshot, view.start_key)
        outcomes, first_block = self._simulate_window()
        outcomes = [(block, outcome) for block, outcome in reversed(outcomes) if block >= first_block]
        trades = [outcome for _, outcome in outcomes if isinstance(outcome, BacktestTrade)]
        skipped = Counter(outcome for _, outcome in outcomes if not isinstance(outcome, BacktestTrade))
        coverage = compute_coverage(snapshot, first_block, self._window.required_block)
        if request.has_filter_on(CREATOR_COUNT_FIELDS) and not self._window.fill.has_all_launches():
            coverage = coverage._replace(is_complete=False)
        shortfall = "time" if first_block > view.window.first else self._window.get_shortfall()
        return BacktestReport(request, trades, skipped, coverage, shortfall)

    def _simulate_window(self) -> tuple[list[tuple[int, BacktestTrade | SkipReason]], int]:
        """Each launch's block and outcome, newest first, and the block from which none is missing."""
        snapshot, view, outcomes = self._snapshot, self._view, list[tuple[int, BacktestTrade | SkipReason]]()
        filters, end_key = LaunchFilter(pair=self._request.asset.address), view.end_key
        while rows := view.catalog.select_rows(filters, view.start_key, end_key, _LAUNCHES_PER_BATCH):
            if not (snapshot.has_time(_RESERVED_SECONDS) and self._fetch_missing_data(rows)):
                return outcomes, rows[0].block + 1
            rates = self._fetch_rates(rows)
            get_current_request().raise_if_ended()
            with snapshot.read_transaction():
                markets = read_markets(snapshot, [row.venue for row in rows])
                outcomes += [
                    (row.block, self._simulation.simulate_launch(row, markets.get(row.venue), rates.get(row.key, {})))
                    for row in rows
                ]
            done_blocks = unpack_log_key(end_key)[0] - rows[-1].block
            snapshot.report_progress(done_blocks, rows[-1].block - view.window.first, "Simulating trades")
            end_key = rows[-1].key
        return outcomes, view.window.first

    def _fetch_missing_data(self, rows: Sequence[LaunchRow]) -> bool:
        """False if the deadline came first."""
        rows = [row for row in rows if not self._simulation.is_too_recent(row)]
        if without_terms := list_rows_without_terms(self._snapshot, rows):
            self._loader.fetch_terms(without_terms, with_trade_terms=True)
        if not self._needs_creators:
            return True
        markets = read_markets(self._snapshot, [row.venue for row in rows])
        unscanned = [row for row in rows if row.venue in markets and self._needs_transfers(row, markets[row.venue])]
        return not attribute_transfers(self._snapshot, unscanned)

    def _needs_transfers(self, row: LaunchRow, market: Market) -> bool:
        """Screening's check of the balance would miss a routed buy that a later sale cancels, which is look-ahead."""
        get_block = (
            self._simulation.get_deadline_block if self._watches_creator else self._simulation.get_decision_block
        )
        needed_block = min(get_block(row), unpack_log_key(market.last_key)[0])
        return min(market.creator_scanned_block, market.creator_checked_block) < needed_block

    def _fetch_rates(self, rows: Sequence[LaunchRow]) -> dict[int, Rates]:
        """At each launch's decision, by its key."""
        if not self._request.has_filter_on(STABLE_FIELDS):
            return {}
        samples = {
            row.key: self._past_rates.get_sample_block(self._simulation.get_decision_block(row))
            for row in rows
            if not self._simulation.is_too_recent(row)
        }
        rates = {
            block: self._view.scale_rates({self._request.asset.address: rate})
            for block, rate in self._past_rates.fetch_rates({*samples.values()}).items()
        }
        return {key: rates[block] for key, block in samples.items() if block in rates}
