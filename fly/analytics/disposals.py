"""The cost and the gain of each transaction in which a wallet sold or transferred out a launch's token."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from fly.amounts import Asset
from fly.analytics.cost_basis import CostBasis, Flows
from fly.analytics.portfolio import Holding, PortfolioService
from fly.evm.abi import to_hex
from fly.index.snapshot import Index, IndexSnapshot


class Disposal(NamedTuple):
    pair: Asset  # of the amounts
    cost: int | None  # None where none of the tokens was bought
    realised: int | None  # None then too, and for a transfer
    unknown_cost_proceeds: int


class Disposals(NamedTuple):
    by_transaction: dict[tuple[str, str], Disposal]  # by hash and token
    pending_count: int  # of the tokens that a repeated call must finish


def fetch_disposals(
    index: Index, portfolios: PortfolioService, holder: str, window_seconds: int, tokens: Collection[str]
) -> Disposals:
    """Covers `tokens` from their launch, whatever `window_seconds` is. Omits a token with an incomplete history."""

    def build_disposals(snapshot: IndexSnapshot) -> Disposals:
        portfolio = portfolios.fetch_portfolio(snapshot, holder, snapshot.get_block_before(window_seconds), tokens)
        complete = (each for each in portfolio.holdings if each.is_in_totals and each.history.balance == each.balance)
        return Disposals(dict(entry for each in complete for entry in _iter_disposals(each)), portfolio.pending_count)

    return index.run_query(build_disposals)


def _iter_disposals(holding: Holding) -> Iterator[tuple[tuple[str, str], Disposal]]:
    basis, launch = CostBasis(), holding.history.launch
    for transaction in holding.history.transactions:
        flows = basis.flows = Flows()
        basis.apply_transaction(transaction.change, transaction.trades or ())
        if transaction.change < 0:
            cost = flows.sold_cost if flows.sold_tokens else flows.moved_out_cost or None
            realised = flows.realised if flows.sold_tokens else None
            key = (to_hex(transaction.event.tx_hash), launch.token)
            yield key, Disposal(launch.pair, cost, realised, flows.unknown_cost_proceeds)
