"""Simulates one trade of each launch, from the index alone."""

from collections import defaultdict
from fractions import Fraction
from typing import Literal

from fly.analytics.figures import CREATOR_COUNT_FIELDS, LaunchFigures, MarketView, Rates
from fly.analytics.filters import evaluate_filters
from fly.backtest.position import PositionReplay, Sale
from fly.backtest.recorded_market import RecordedMarket, SimulatedFill
from fly.backtest.request import BacktestRequest
from fly.backtest.trades import BacktestTrade
from fly.evm.abi import from_hex
from fly.evm.hashing import ZERO_ADDRESS
from fly.index.database import unpack_log_key
from fly.index.launches import LaunchRow
from fly.index.market.totals import Market
from fly.launchpads.types import Phase
from fly.trading.typical_gas import estimate_approval_gas, estimate_trade_gas

type SkipReason = Literal["too_recent", "untradable", "curve_full", "snipe_tax_unknown", "amount_too_small"]


class Simulation:
    def __init__(self, view: MarketView, request: BacktestRequest) -> None:
        self._view, self._request, self._deployment = view, request, view.snapshot.index.deployment
        self._entry_blocks, self._delay_blocks, self._hold_blocks = (
            -(-seconds * 1000 // self._deployment.block_time_ms)
            for seconds in (request.entry_seconds, request.delay_seconds, request.rules.max_hold)
        )
        self._gas_price = self._compute_gas_price()
        # These fields cost a query each, which an earlier filter that fails saves.
        self._filters = sorted(request.filters, key=lambda each: each.field in ("buyers", *CREATOR_COUNT_FIELDS))
        self._phase_changes = defaultdict[bytes, dict[int, Phase]](dict)  # by token
        query = "SELECT token, key, state FROM stages WHERE key >= ? AND key < ? ORDER BY key"
        for token, key, phase in view.snapshot.read(query, view.start_key, view.end_key):
            self._phase_changes[token][unpack_log_key(key)[0]] = phase

    def get_decision_block(self, row: LaunchRow) -> int:
        return row.block + self._entry_blocks

    def get_deadline_block(self, row: LaunchRow) -> int:
        """That of `max_hold`."""
        return self.get_decision_block(row) + self._delay_blocks + self._hold_blocks

    def is_too_recent(self, row: LaunchRow) -> bool:
        return self.get_decision_block(row) + self._delay_blocks > self._view.window.last

    def simulate_launch(self, row: LaunchRow, market: Market | None, rates: Rates) -> BacktestTrade | SkipReason:
        """`rates` are those at the decision. A launch that fails the filters is traded too, for the baseline."""
        view, request, last_block = self._view, self._request, self._view.window.last
        if self.is_too_recent(row):
            return "too_recent"
        if market is None or market.trade_terms is None or market.supply in (None, "0"):
            return "untradable"
        recorded = RecordedMarket(view.catalog, row, market, self._phase_changes.get(row.token, {}), last_block)
        decision_block = self.get_decision_block(row)
        figures = LaunchFigures(view.rewind_to(decision_block, rates), row, market) if self._filters else None
        recorded.cursor.seek_block(
            buy_block := decision_block + self._delay_blocks, figures.totals if figures else None
        )
        if recorded.get_phase() not in ("curve", "pool"):
            return "curve_full"
        age_seconds = (self._entry_blocks + self._delay_blocks) * self._deployment.block_time_ms // 1000
        if (snipe_tax_bps := recorded.get_snipe_tax_bps(age_seconds)) is None:
            return "snipe_tax_unknown"
        if not (buy := recorded.quote_buy(request.amount, snipe_tax_bps)).received:
            return "amount_too_small"
        is_match = evaluate_filters(self._filters, figures.get_value) if figures else True
        is_oversized = recorded.is_oversized(buy.received)
        position = PositionReplay(self._deployment, recorded, request.rules, buy)
        sales = position.replay_sales(self._delay_blocks, last_block)
        is_oversized |= any(sale.is_oversized for sale in sales)
        proceeds, gas = sum(sale.fill.received for sale in sales), self._estimate_gas_cost(buy, sales)
        return BacktestTrade(
            row, recorded.launch.launchpad, is_match, buy_block, buy, sales, proceeds, gas, is_oversized
        )

    def _compute_gas_price(self) -> tuple[int, int] | None:
        """The current one, as a ratio, in base units of the pair."""
        pair, rates, base_fee = self._request.asset.address, self._view.rates, self._view.snapshot.head.base_fee
        if pair == ZERO_ADDRESS:
            return base_fee, 1
        eth_rate, pair_rate = rates.get(from_hex(ZERO_ADDRESS)), rates.get(from_hex(pair))
        if eth_rate is None or pair_rate is None:
            return None
        return (base_fee * Fraction(*eth_rate) / Fraction(*pair_rate)).as_integer_ratio()

    def _estimate_gas_cost(self, buy: SimulatedFill, sales: list[Sale]) -> int | None:
        if self._gas_price is None:
            return None
        gas = 0 if self._request.asset.address == ZERO_ADDRESS else estimate_approval_gas(buy.is_on_curve)
        gas += estimate_trade_gas(buy.is_on_curve)
        for sale in sales:
            gas += estimate_approval_gas(sale.fill.is_on_curve) + estimate_trade_gas(sale.fill.is_on_curve)
        return gas * self._gas_price[0] // self._gas_price[1]
