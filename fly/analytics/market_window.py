"""Fills the market index for a window of time, and says how much of it a result covers."""

import json
from fractions import Fraction
from typing import Literal, NamedTuple

from fly.analytics.coverage import Coverage, compute_coverage
from fly.analytics.figures import MarketView
from fly.analytics.summaries import request_stable_rate
from fly.chain import ChainClient
from fly.index.launches import Catalog
from fly.index.market.fill import BlockWindow, MarketFill
from fly.index.snapshot import IndexSnapshot

DEFAULT_WINDOW = "24h"
_RATE_RETENTION_SECONDS = 86_400

type Shortfall = Literal["time", "size"]  # why the index lacks data that a result needs


class WindowRequest(NamedTuple):
    seconds: int
    # How far before the window the trades of its older launches are followed, for the figures since their launch.
    lookback_seconds: int = 0
    window: BlockWindow | None = None  # of the first page, for a later one


class MarketWindow:
    def __init__(self, chain: ChainClient, catalog: Catalog, request: WindowRequest) -> None:
        self._chain, self._catalog, self._snapshot, self._request = chain, catalog, catalog.snapshot, request
        self.fill = MarketFill(catalog)
        self.is_finished = False  # the fill ended before its deadline
        head = self._snapshot.head.number
        self._last_block = min(head, request.window.last) if request.window else head
        self.required_block = max(
            self._snapshot.start_block, self._last_block - self._count_blocks(request.seconds) + 1
        )

    def fetch_view(self) -> MarketView:
        snapshot, fill, previous = self._snapshot, self.fill, self._request.window
        first_block = max(self.required_block, previous.first if previous else 0)
        rates = self._fill_window(first_block)
        start_key = BlockWindow(first_block, self._last_block).key_range[0]
        min_block = first_block - self._count_blocks(self._request.lookback_seconds)
        if (
            self.is_finished
            and min_block < first_block
            and fill.get_first_trade_block() > max(min_block, snapshot.start_block)
        ):
            oldest_block = fill.find_oldest_active_launch(start_key, min_block)
            if oldest_block is not None and oldest_block < fill.get_first_trade_block():
                self.is_finished = fill.fill_blocks(oldest_block)
        first_block = min(
            max(first_block, fill.get_first_trade_block(), fill.get_first_launch_block()), self._last_block + 1
        )
        return MarketView(self._catalog, fill, BlockWindow(first_block, self._last_block), rates)

    def compute_coverage(self, view: MarketView, has_all_figures: bool = True) -> Coverage:
        """Logs that wait for their launch may be an old launch's trades, unless every launch is known."""
        coverage = compute_coverage(self._snapshot, view.window.first, self.required_block)
        has_all_trades = self.fill.has_all_launches() or not self.fill.has_unmatched_logs(view.window.first)
        is_complete = coverage.is_complete and has_all_trades and has_all_figures
        return coverage._replace(to_block=view.window.last, is_complete=is_complete)

    def get_shortfall(self) -> Shortfall | None:
        return "time" if not self.is_finished else "size" if self.fill.is_size_limited else None

    def _fill_window(self, first_block: int) -> dict[str, Fraction]:
        """Returns the stable asset's rates. A later page reuses those of the first, so that its order is the same."""
        snapshot = self._snapshot
        stored = snapshot.read("SELECT rates FROM market_rates WHERE block = ?", self._last_block)
        if self._request.window and stored:
            self.is_finished = self.fill.fill_blocks(first_block)
            return {pair: Fraction(rate) for pair, rate in json.loads(stored[0][0]).items()}
        batch, deployment = self._chain.create_batch(), snapshot.index.deployment
        deferred_rates = {pair: request_stable_rate(batch, deployment, pair) for pair in deployment.assets}
        batch.request_timestamp()  # so that the multicall is not empty
        self.is_finished = self.fill.fill_blocks(first_block, batch.build_request())
        rates = {pair: rate for pair, deferred in deferred_rates.items() if (rate := deferred.get_result())}
        self._store_rates(snapshot, rates)
        return rates

    def _store_rates(self, snapshot: IndexSnapshot, rates: dict[str, Fraction]) -> None:
        expired_block = snapshot.get_block_before(_RATE_RETENTION_SECONDS)
        with snapshot.write_transaction() as database:
            database.execute("DELETE FROM market_rates WHERE block < ?", (expired_block,))
            database.execute(
                "REPLACE INTO market_rates VALUES (?, ?)", (self._last_block, json.dumps(rates, default=str))
            )

    def _count_blocks(self, seconds: int) -> int:
        return seconds * 1000 // self._snapshot.index.deployment.block_time_ms
