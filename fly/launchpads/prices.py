"""Resolves the prices of trades whose own logs do not determine them."""

from collections.abc import Iterable
from typing import NamedTuple

from fly.launchpads.trades import PRICE_UNIT, Trade
from fly.launchpads.types import LaunchState


class PriceState(NamedTuple):
    """What the next trade's price depends on."""

    pair_reserve: int = 0  # of the curve
    token_reserve: int = 0
    price: int = 0  # after the previous trade


def get_opening_state(state: LaunchState) -> PriceState:
    return PriceState(state.curve.pair_reserve - state.curve.raised, state.supply) if state.curve else PriceState()


def compute_swap_prices(previous_price: int, average_price: int) -> tuple[int, int]:
    """Before and after a swap. With constant liquidity, its average price is the geometric mean of those two."""
    price_before = previous_price or average_price
    return price_before, average_price**2 // price_before if average_price else price_before


def resolve_prices(trades: Iterable[Trade], previous: PriceState) -> tuple[list[Trade], PriceState]:
    """`trades` are consecutive, and `previous` is the state before them. Also returns the state after them."""
    pair_reserve, token_reserve, price = previous
    resolved = []
    for trade in trades:
        if trade.venue == "curve":
            price_before = pair_reserve * PRICE_UNIT // max(1, token_reserve)
            pair_reserve, token_reserve = pair_reserve + trade.reserve_change, token_reserve - trade.tokens
            price = pair_reserve * PRICE_UNIT // max(1, token_reserve)
            trade = trade._replace(price_before=price_before, price_after=price)
        elif not trade.price_before:
            price_before, price = compute_swap_prices(price, trade.price_after)
            trade = trade._replace(price_before=price_before, price_after=price)
        price = trade.price_after
        resolved.append(trade)
    return resolved, PriceState(pair_reserve, token_reserve, price)
