"""Quotes and builds trades on a Pons V2 curve, and the steps of its graduation."""

from fractions import Fraction

from fly.amounts import BPS, Asset
from fly.core.bounded_cache import BoundedCache
from fly.core.errors import create_argument_error
from fly.evm.batch import CallBatch
from fly.evm.hashing import ZERO_ADDRESS
from fly.evm.transaction import Step
from fly.launchpads.pons.curve import quote_buy, quote_sell, quote_simulated_trade
from fly.launchpads.types import FeeRates, Fill, LaunchState
from fly.rules.decoders import pons as calls
from fly.rules.intent import Launch

# Gas limits for a node that cannot simulate.
_TRADE_GAS, _SWEEP_GAS, _OPEN_POOL_GAS = 300_000, 600_000, 1_500_000
# The curve catches a graduation that runs out of gas, which leaves the launch stuck.
_GRADUATING_BUY_GAS = 800_000


class PonsCurveMarket:
    quote_simulated_trade = staticmethod(quote_simulated_trade)

    def __init__(self, factory: str) -> None:
        self._factory = factory
        self._has_pool: BoundedCache[str, bool] = BoundedCache(2000)  # by token

    def has_known_pool(self, launch: Launch) -> bool:
        return bool(self._has_pool.get(launch.token))

    def set_has_pool(self, launch: Launch, has_pool: bool) -> None:
        self._has_pool.put(launch.token, has_pool)

    def simulate_graduation(self, batch: CallBatch, launch: Launch) -> None:
        """For a launch that is not stuck, both calls fail without effect."""
        for function in (calls.GRADUATE, calls.CREATE_POOL):
            batch.add_call(self._factory, function, launch.token)

    def build_graduation_steps(self, state: LaunchState) -> list[Step]:
        sweep = Step(self._factory, calls.GRADUATE(state.launch.token), gas=_SWEEP_GAS)
        open_pool = Step(self._factory, calls.CREATE_POOL(state.launch.token), gas=_OPEN_POOL_GAS)
        return [open_pool] if state.get_curve().is_swept else [sweep, open_pool]

    def quote_trade(self, side: str, amount: int, state: LaunchState, fee_rates: FeeRates) -> Fill:
        curve = state.get_curve()
        if side == "buy":
            return quote_buy(amount, curve.pair_reserve, curve.token_reserve, curve.reserved_tokens, fee_rates)
        fill = quote_sell(amount, curve.pair_reserve, curve.token_reserve, fee_rates)
        if fill.received + fill.fee + fill.creator_tax > curve.raised:
            sold = Asset(state.launch.token).format(state.supply - curve.token_reserve)
            problem = f"is more than the {sold} tokens that the curve has sold, in whole units"
            raise create_argument_error("amount", problem)
        return fill

    def apply_fill(self, side: str, fill: Fill, state: LaunchState) -> LaunchState:
        curve, fees = state.get_curve(), fill.fee + fill.creator_tax + fill.snipe_tax
        inflow, outflow = (fill.spent - fees, fill.received) if side == "buy" else (-fill.received - fees, -fill.spent)
        pair_reserve, token_reserve = curve.pair_reserve + inflow, curve.token_reserve - outflow
        curve = curve._replace(raised=curve.raised + inflow, pair_reserve=pair_reserve, token_reserve=token_reserve)
        return state._replace(curve=curve, price=Fraction(pair_reserve, token_reserve))

    def build_trade_step(self, side: str, launch: Launch, amount: int, min_out: int, recipient: str) -> Step:
        data = (calls.BUY if side == "buy" else calls.SELL)(amount, min_out, recipient)
        value = amount if side == "buy" and launch.pair.address == ZERO_ADDRESS else 0
        return Step(launch.curve, data, value, _TRADE_GAS)

    def get_gas_floor(self, state: LaunchState, amount_out: int, slippage_bps: int) -> int:
        """For a buy that could fill the curve within its price limit if others are mined first, with a wide margin."""
        # The price is proportional to the inverse square of the token reserve.
        curve = state.get_curve()
        reserve_after = curve.token_reserve - amount_out
        may_fill_curve = curve.reserved_tokens**2 * BPS >= reserve_after**2 * (BPS * 3 // 4 - slippage_bps)
        return _GRADUATING_BUY_GAS if may_fill_curve else 0
