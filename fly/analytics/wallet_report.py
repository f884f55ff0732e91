"""A wallet's trades in a window, and how profitable they were."""

from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from heapq import nlargest
from statistics import median
from typing import NamedTuple

from fly.amounts import Asset
from fly.analytics.cost_basis import CostBasis, Flows, TradeOutcome
from fly.analytics.coverage import Coverage, compute_coverage
from fly.analytics.portfolio import Holding, Portfolio, PortfolioService
from fly.analytics.positions import Totals
from fly.index.block_times import fetch_block_times
from fly.index.database import pack_log_key
from fly.index.launches import Catalog, LaunchRow
from fly.index.snapshot import Index, IndexSnapshot
from fly.rules.intent import Launch

_PAGE_SIZE = 20
# For more blocks without a timestamp, times are interpolated between about this many headers.
_MAX_HEADER_COUNT = 24
_MIN_INTERPOLATED_SECONDS = 60


class ReportedTrade(NamedTuple):
    key: int  # its log's position on the chain
    timestamp: int
    tx_hash: bytes
    row: LaunchRow
    launch: Launch
    outcome: TradeOutcome


class Performance(NamedTuple):
    """Over the tokens that were sold at a known cost. All of a token's sales count as one result."""

    token_count: int
    win_count: int
    median_hold_seconds: int | None
    best_share: Fraction | None  # of the realised profit; None without a profit, or where pairs cannot be compared
    best_token: str | None


class WalletReport(NamedTuple):
    totals: dict[Asset, Totals]  # by pair
    trade_count: int
    gift_count: int
    performance: Performance
    trades: list[ReportedTrade]  # one page, the latest first
    has_more_trades: bool
    are_times_estimated: bool
    portfolio: Portfolio
    coverage: Coverage
    requested_block: int
    head_time: int


class WalletReportService:
    def __init__(self, index: Index, portfolios: PortfolioService) -> None:
        self._index, self._portfolios = index, portfolios

    def fetch_report(
        self, holder: str, window_seconds: int, end_key: int | None, bought_tokens: Collection[str]
    ) -> WalletReport:
        """The page has the trades before `end_key`, so later trades do not shift it."""

        def build_report(snapshot: IndexSnapshot) -> WalletReport:
            first_block = snapshot.get_block_before(window_seconds)
            portfolio = self._portfolios.fetch_portfolio(snapshot, holder, first_block, bought_tokens)
            return _build_report(snapshot, portfolio, first_block, snapshot.head.timestamp - window_seconds, end_key)

        return self._index.run_query(build_report)


def _build_report(
    snapshot: IndexSnapshot, portfolio: Portfolio, requested_block: int, start_time: int, end_key: int | None
) -> WalletReport:
    holdings = [each for each in portfolio.holdings if each.is_in_totals]
    first_block = max(requested_block, portfolio.first_block)
    times, are_times_estimated = _fetch_missing_times(snapshot, holdings, start_time)
    totals, trades, flows = dict[Asset, Totals](), list[ReportedTrade](), dict[Launch, Flows]()
    for holding in holdings:
        basis, token_trades = _replay_window(holding, times, first_block, start_time)
        if holding.balance or basis.flows != Flows():
            totals.setdefault(holding.history.launch.pair, Totals()).add_position(basis, holding)
        flows[holding.history.launch] = basis.flows
        trades += token_trades
    earlier_trades = [each for each in trades if end_key is None or each.key < end_key]
    page = nlargest(_PAGE_SIZE, earlier_trades, lambda each: each.key)
    rows = {row.key: row for row in Catalog(snapshot).load_names(list({each.row for each in page}))}
    coverage = compute_coverage(snapshot, first_block, requested_block)
    return WalletReport(
        totals=totals,
        trade_count=len(trades),
        gift_count=sum(each.gift_count for each in flows.values()),
        performance=_compute_performance(flows, portfolio.stable_rates),
        trades=[each._replace(row=rows[each.row.key]) for each in page],
        has_more_trades=len(earlier_trades) > len(page),
        are_times_estimated=are_times_estimated,
        portfolio=portfolio,
        coverage=coverage._replace(is_complete=coverage.is_complete and portfolio.has_all_totals),
        requested_block=requested_block,
        head_time=snapshot.head.timestamp,
    )


def _fetch_missing_times(
    snapshot: IndexSnapshot, holdings: Sequence[Holding], start_time: int
) -> tuple[dict[int, int], bool]:
    """By block, and whether some are interpolated. Whether a block precedes `start_time` is always determined."""
    events = (transaction.event for each in holdings for transaction in each.history.transactions)
    blocks = {event.block for event in events if not event.timestamp}
    max_gap_seconds = 0
    if len(blocks) > _MAX_HEADER_COUNT:
        span_seconds = (snapshot.head.number - min(blocks)) * snapshot.index.deployment.block_time_ms // 1000
        max_gap_seconds = max(_MIN_INTERPOLATED_SECONDS, span_seconds // _MAX_HEADER_COUNT * 2)
    times, unresolved = fetch_block_times(
        snapshot,
        blocks,
        lambda earliest, latest: latest - earliest > max_gap_seconds or earliest < start_time <= latest,
    )
    return times, bool(max_gap_seconds or unresolved)


def _replay_window(
    holding: Holding, times: Mapping[int, int], first_block: int, start_time: int
) -> tuple[CostBasis, list[ReportedTrade]]:
    """Earlier transactions count towards the cost. The flows and the trades are those of the window."""
    history, basis, trades = holding.history, CostBasis(), []
    for transaction in history.transactions:
        event, block = transaction.event, transaction.event.block
        timestamp = event.timestamp or times[block]
        outcomes = basis.apply_transaction(transaction.change, transaction.trades or (), timestamp)
        if block < first_block or timestamp < start_time:
            basis.flows = Flows()
            continue
        for outcome in outcomes:
            key = pack_log_key(block, outcome.trade.log_index)
            trades.append(ReportedTrade(key, timestamp, event.tx_hash, history.row, history.launch, outcome))
    basis.reconcile_balance(holding.balance)
    return basis, trades


def _compute_performance(flows: Mapping[Launch, Flows], stable_rates: Mapping[str, Fraction]) -> Performance:
    sold = {launch: each for launch, each in flows.items() if each.sold_tokens}
    if not sold:
        return Performance(0, 0, None, None, None)
    hold_seconds = max(0, round(median(each.hold_token_seconds / each.sold_tokens for each in sold.values())))
    performance = Performance(len(sold), sum(each.realised > 0 for each in sold.values()), hold_seconds, None, None)
    pairs = {launch.pair.address for launch in sold}
    rates = stable_rates if len(pairs) > 1 else dict.fromkeys(pairs, Fraction(1))
    if not pairs <= rates.keys():
        return performance
    profits = {launch.token: each.realised * rates[launch.pair.address] for launch, each in sold.items()}
    best_token, total = max(profits, key=profits.__getitem__), sum(profits.values())
    return (
        performance._replace(best_share=profits[best_token] / total, best_token=best_token)
        if total > 0
        else performance
    )
