"""How far a launch's spot price would fall if some holders sold, with no buy in between."""

from fractions import Fraction
from math import isqrt
from typing import NamedTuple

from fly.analytics.holders import Holders
from fly.index.history.aggregates import BuyerGroup
from fly.launchpads.registry import LaunchpadRegistry
from fly.launchpads.types import FeeRates, LaunchState
from fly.uniswap.routing import FEE_UNITS

# Fees come off a sale's output, so they do not move the price.
_NO_FEES = FeeRates(0, 0, 0)


class Downside(NamedTuple):
    """Shares of the current price. None where nothing can be sold, or where the group is not known yet."""

    all_holders: Fraction | None
    creator: Fraction | None
    early_buyers: Fraction | None
    top_holders: Fraction | None


class SaleModel(NamedTuple):
    launchpads: LaunchpadRegistry
    state: LaunchState
    liquidity: int | None  # of the pool, at the current price

    def compute_downside(self, supply: int, holders: Holders, early_buyers: BuyerGroup | None) -> Downside:
        """`supply` is the current one. `early_buyers` is None unless the history is complete."""
        return Downside(
            all_holders=self.compute_fall(max(0, supply - sum(holders.reserved_balances.values()))),
            creator=self.compute_fall(holders.creator_balance),
            early_buyers=self.compute_fall(early_buyers.current_balance) if early_buyers else None,
            top_holders=self.compute_fall(sum(holders.top_balances.values())) if early_buyers else None,
        )

    def compute_fall(self, tokens: int) -> Fraction | None:
        state = self.state
        if state.phase not in ("curve", "pool") or not state.price:
            return None
        if tokens <= 0:
            return Fraction(0)
        if state.phase == "curve":
            market = self.launchpads.get_curve_market(state.launch)
            tokens = min(tokens, state.supply - state.get_curve().token_reserve)  # it buys back only what it has sold
            price = market.apply_fill("sell", market.quote_trade("sell", tokens, state, _NO_FEES), state).price
            return 1 - price / state.price if price else None
        if not self.liquidity:
            return None
        # Constant liquidity L at a price P behaves as a constant product with a token reserve of L / sqrt(P).
        reserve = isqrt(self.liquidity**2 * state.price.denominator // state.price.numerator)
        net_tokens = Fraction(tokens * (FEE_UNITS - state.launch.pool.fee), FEE_UNITS)
        return 1 - (reserve / (reserve + net_tokens)) ** 2
