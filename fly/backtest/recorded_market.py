"""One launch's indexed past, which prices a simulated wallet's trades at the end of a block."""

from collections.abc import Mapping
from math import isqrt
from typing import NamedTuple

from fly.amounts import BPS
from fly.analytics.figures import NOMINAL_SUPPLY
from fly.analytics.trade_terms import parse_trade_terms
from fly.index.database import pack_log_key, unpack_log_key
from fly.index.launches import Catalog, LaunchRow
from fly.index.market.cursor import MarketCursor
from fly.index.market.totals import Market, get_creator_tokens
from fly.index.market.trades import iter_trades
from fly.launchpads.simulated_holdings import Reserves, compute_min_tokens
from fly.launchpads.trades import PRICE_UNIT
from fly.launchpads.types import CurveState, FeeRates, Phase

# The formula moves the price as if other traders ignored the holdings, which is implausible above this share.
_MAX_RESERVE_SHARE_PCT = 10


class SimulatedFill(NamedTuple):
    spent: int
    received: int
    is_on_curve: bool  # otherwise it is approximate


class RecordedMarket:
    """Every figure is that at the end of `cursor.block`."""

    def __init__(
        self, catalog: Catalog, row: LaunchRow, market: Market, phase_changes: Mapping[int, Phase], last_block: int
    ) -> None:
        """`market` has its terms. `phase_changes` are by block, in order."""
        assert market.trade_terms and market.supply
        self.row, self.launch, self.phase_changes = row, catalog.build_launch(row), phase_changes
        self.cursor = MarketCursor(catalog.snapshot, market, last_block)
        self._snapshot, self._market, self._terms = catalog.snapshot, market, parse_trade_terms(market.trade_terms)
        self._supply, self._virtual_reserve = int(market.supply), int(market.virtual_reserve or 0)
        self._tax_bps, self._min_tokens = market.creator_tax_bps or 0, compute_min_tokens(self._terms.reserved_tokens)
        self._adapter = catalog.snapshot.index.launchpads.get_adapter(self.launch.launchpad)

    def get_phase(self) -> Phase:
        state = self.cursor.state
        if state.pool_price or self.row.threshold is None:
            return "pool"
        if self._supply - state.sold > self._terms.reserved_tokens:
            return "curve"
        phases = [phase for block, phase in self.phase_changes.items() if block <= self.cursor.block]
        return phases[-1] if phases else "graduating"

    def get_snipe_tax_bps(self, age_seconds: int) -> int | None:
        taxes = self._terms.snipe_taxes
        return taxes[age_seconds] if age_seconds < len(taxes) else 0

    def quote_buy(self, amount: int, snipe_tax_bps: int) -> SimulatedFill:
        """On the curve or in the pool."""
        phase, terms = self.get_phase(), self._terms
        pair, tokens, _ = self._compute_reserves(phase)
        if phase == "curve" and (curve_market := self._adapter.curve_market):
            curve = CurveState(False, self.cursor.state.raised, 0, pair, tokens, terms.reserved_tokens)
            rates = FeeRates(terms.curve_fee_bps, terms.pool_fee_bps, self._tax_bps, snipe_tax_bps)
            fill = curve_market.quote_simulated_trade("buy", amount, 0, curve, rates)
            return SimulatedFill(fill.spent, fill.received, True)
        charges_input = self._adapter.logs.charges_buy_input
        net_input = self._subtract_charges(amount, phase) if charges_input else amount
        output = net_input * tokens // (pair + net_input)
        return SimulatedFill(amount, output if charges_input else self._subtract_charges(output, phase), False)

    def compute_sale_value(self, amount: int, held: int, phase: Phase) -> int:
        """After fees, for `amount` of `held` tokens. `phase` is the current one."""
        if phase == "closed":
            return 0
        return self._subtract_charges(self._compute_reserves(phase).compute_sale_proceeds(amount, held), phase)

    def quote_sale(self, amount: int, held: int) -> SimulatedFill:
        phase = self.get_phase()
        return SimulatedFill(amount, self.compute_sale_value(amount, held, phase), phase == "curve")

    def is_oversized(self, held: int) -> bool:
        return 100 * held > _MAX_RESERVE_SHARE_PCT * self._compute_reserves(self.get_phase()).tokens

    def list_creator_changes(self, last_block: int) -> list[tuple[int, int]]:
        """Each later block in which the creator traded, with the net tokens that it bought there."""
        changes: dict[int, int] = {}
        keys, creator = (pack_log_key(self.cursor.block + 1), pack_log_key(last_block + 1)), self.row.creator
        for trade in iter_trades(self._snapshot, self._market.id, *keys, creator):
            block = unpack_log_key(trade.key)[0]
            changes[block] = changes.get(block, 0) + get_creator_tokens(trade, creator)
        return list(changes.items())

    def _compute_reserves(self, phase: Phase) -> Reserves:
        """A pool is taken to have only its launch's locked liquidity, which spans every price that it can reach."""
        raised, sold, pool_price = self.cursor.state
        pair, tokens = self._virtual_reserve + raised, self._supply - sold
        if phase != "pool":
            return Reserves(pair, tokens, self._min_tokens)
        if self.row.threshold is None:
            pair = int(self.row.opening_value) * self._supply // NOMINAL_SUPPLY
        else:  # it opens with what the curve raised, at the curve's last price
            pair, tokens = raised, raised * tokens // pair
        if pool_price:
            product = pair * tokens
            pair, tokens = isqrt(product * pool_price // PRICE_UNIT), isqrt(product * PRICE_UNIT // pool_price)
        return Reserves(max(1, pair), max(1, tokens), compute_min_tokens(tokens))

    def _subtract_charges(self, amount: int, phase: Phase) -> int:
        fee_bps = self._terms.curve_fee_bps if phase == "curve" else self._terms.pool_fee_bps
        return amount - amount * fee_bps // BPS - amount * self._tax_bps // BPS
