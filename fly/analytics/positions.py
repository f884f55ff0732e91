"""A wallet's launch tokens: their cost, their realised profit and the output of selling them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from fly.amounts import Asset
from fly.analytics.cost_basis import CostBasis
from fly.analytics.coverage import Coverage, compute_coverage
from fly.analytics.portfolio import Holding, Portfolio, PortfolioService
from fly.analytics.valuation import Valuation
from fly.core.errors import create_argument_error
from fly.index.launches import Catalog
from fly.index.page_orders import compute_order_id, find_order, store_order
from fly.index.snapshot import Index, IndexSnapshot
from fly.launchpads.imitation import find_imitated_asset

_PAGE_SIZE = 12


@dataclass
class Totals:
    """Of one position or several, in their pair. Tokens that were not bought count only in the `unknown_cost` sums."""

    bought: int = 0
    sold: int = 0
    realised: int = 0
    sold_cost: int = 0
    unknown_cost_proceeds: int = 0
    moved_out_cost: int = 0
    cost: int = 0
    exit_value: int = 0
    unrealised: int = 0
    unknown_cost_value: int = 0  # the part of `exit_value` from tokens that were not bought
    no_exit_cost: int = 0  # the part of `cost` that cannot be sold now, and so has no unrealised profit

    def add_position(self, basis: CostBasis, holding: Holding) -> None:
        flows, exit_value = basis.flows, holding.valuation.exit_value if holding.valuation else 0
        self.bought += flows.bought
        self.sold += flows.sold
        self.realised += flows.realised
        self.sold_cost += flows.sold_cost
        self.unknown_cost_proceeds += flows.unknown_cost_proceeds
        self.moved_out_cost += flows.moved_out_cost
        self.cost += basis.cost
        if isinstance(exit_value, int):
            self.exit_value += exit_value
            self.unrealised += basis.compute_known_share(exit_value) - basis.cost
            self.unknown_cost_value += exit_value - basis.compute_known_share(exit_value)
        else:
            self.no_exit_cost += basis.cost


class PositionCursor(NamedTuple):
    offset: int = 0
    order_id: int | None = None  # None for the current order


class TokenPosition(NamedTuple):
    cursor: PositionCursor  # of a page that starts with this position
    id: str
    valuation: Valuation
    cost_basis: CostBasis
    totals: Totals | None  # None while it is pending, and where its trades cannot be decoded
    is_pending: bool


class PositionPage(NamedTuple):
    positions: list[TokenPosition]
    next_cursor: PositionCursor | None
    totals: dict[Asset, Totals]  # by pair, over all pages
    portfolio: Portfolio
    coverage: Coverage
    requested_block: int

    @property
    def open_balances(self) -> dict[str, int]:
        """By token."""
        valuations = (each.valuation for each in self.positions)
        return {each.summary.state.launch.token: each.balance for each in valuations if each.balance}


class PositionService:
    def __init__(self, index: Index, portfolios: PortfolioService) -> None:
        self._index, self._portfolios = index, portfolios

    def fetch_page(
        self, holder: str, window_seconds: int, cursor: PositionCursor, bought_tokens: Collection[str]
    ) -> PositionPage:
        def build_page(snapshot: IndexSnapshot) -> PositionPage:
            first_block = snapshot.get_block_before(window_seconds)
            portfolio = self._portfolios.fetch_portfolio(snapshot, holder, first_block, bought_tokens)
            holdings = {each.history.launch.token: each for each in portfolio.holdings}
            order, end = _resolve_order(snapshot, list(holdings), cursor.order_id), cursor.offset + _PAGE_SIZE
            order_id = compute_order_id(order)
            selected = {
                PositionCursor(offset, order_id): holdings[token]
                for offset, token in enumerate(order[cursor.offset : end], cursor.offset)
                if token in holdings
            }
            if len(order) > 1:  # the result's size limit may end any page early
                store_order(snapshot, order)
            positions = self._build_positions(snapshot, holder, selected)
            coverage = compute_coverage(snapshot, portfolio.first_block, snapshot.start_block)
            coverage = coverage._replace(is_complete=coverage.is_complete and portfolio.has_all_totals)
            next_cursor = PositionCursor(end, order_id) if end < len(order) else None
            return PositionPage(
                positions, next_cursor, _sum_totals(portfolio.holdings), portfolio, coverage, first_block
            )

        return self._index.run_query(build_page)

    def _build_positions(
        self, snapshot: IndexSnapshot, holder: str, holdings: dict[PositionCursor, Holding]
    ) -> list[TokenPosition]:
        """Fetches the names and the valuations that are missing."""
        unvalued = [each.history for each in holdings.values() if each.valuation is None]
        balances = {each.history.launch.token: each.balance for each in holdings.values()}
        requests, valuations = self._portfolios.valuer.request_valuations(holder, unvalued, balances)
        rows = Catalog(snapshot).load_names([each.history.row for each in holdings.values()], *requests)
        positions = []
        for (cursor, holding), row in zip(holdings.items(), rows, strict=True):
            launch = holding.history.launch
            valuation = holding.valuation or valuations[launch.token].get_result()
            imitated_symbol = find_imitated_asset(self._index.deployment, launch.token, row.name, row.symbol)
            summary = valuation.summary._replace(name=row.name, symbol=row.symbol, imitated_symbol=imitated_symbol)
            valuation = valuation._replace(summary=summary)
            holding = holding._replace(valuation=valuation)
            basis, totals = _compute_basis(holding), _sum_totals([holding]).get(launch.pair)
            positions.append(TokenPosition(cursor, row.id, valuation, basis, totals, holding.is_pending))
        return positions


def _resolve_order(snapshot: IndexSnapshot, tokens: list[str], order_id: int | None) -> list[str]:
    if order_id is None or order_id == compute_order_id(tokens):
        return tokens
    if (order := find_order(snapshot, order_id)) is None:
        raise create_argument_error("cursor", "has expired; omit it to start from the first page")
    return order


def _compute_basis(holding: Holding) -> CostBasis:
    basis = CostBasis()
    for transaction in holding.history.transactions:
        basis.apply_transaction(transaction.change, transaction.trades or ())
    basis.reconcile_balance(holding.balance)
    return basis


def _sum_totals(holdings: Iterable[Holding]) -> dict[Asset, Totals]:
    totals: dict[Asset, Totals] = {}
    for holding in holdings:
        if holding.is_in_totals:
            totals.setdefault(holding.history.launch.pair, Totals()).add_position(_compute_basis(holding), holding)
    return totals
