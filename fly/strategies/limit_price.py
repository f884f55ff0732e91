"""Resolves a limit order's price, which may be given as a price, a percentage from now or a market cap."""

from fractions import Fraction
from typing import NamedTuple

from fly.amounts import BPS, UNLISTED_DECIMALS, Asset, format_amount, format_ratio, parse_amount
from fly.analytics.summaries import request_stable_rate
from fly.chain import ChainClient
from fly.core.errors import FlyError, create_argument_error, parse_argument
from fly.launchpads.registry import LaunchpadRegistry
from fly.launchpads.types import LaunchState, require_tradable
from fly.rules.intent import Launch
from fly.strategies.kinds.limit import PRICE_DECIMALS

PRICE_ARGUMENTS = ("price", "market_cap", "market_cap_usdg")


class LimitPrice(NamedTuple):
    price: int  # as `LimitOrderStrategy.price`
    basis: str = ""  # what it was resolved from, for the summary


class LimitPriceResolver:
    def __init__(self, chain: ChainClient, launchpads: LaunchpadRegistry) -> None:
        self._chain = chain
        self._launchpads = launchpads

    def resolve_price(self, launch: Launch, arguments: dict[str, str]) -> LimitPrice:
        """`arguments` are those of `PRICE_ARGUMENTS` that were given."""
        if len(arguments) != 1:
            problem = "is required for kind limit, unless market_cap or market_cap_usdg replaces it; give exactly one"
            raise create_argument_error("price", problem)
        ((name, text),) = arguments.items()
        if name != "price":
            resolved = self._resolve_market_cap(launch, name, text)
        elif text.rstrip().endswith("%"):
            resolved = self._resolve_percentage(launch, text.strip())
        else:
            resolved = LimitPrice(_parse_decimal(name, text, PRICE_DECIMALS))
        if not resolved.price:
            raise create_argument_error(name, "must be above zero")
        return resolved

    def _resolve_percentage(self, launch: Launch, text: str) -> LimitPrice:
        if text[0] not in "+-":
            raise create_argument_error("price", 'needs a sign as a percentage: "-20%" is below the price now')
        bps = _parse_decimal("price", text[1:-1], 2) * (-1 if text[0] == "-" else 1)
        if bps <= -BPS:
            raise create_argument_error("price", "must be less than 100% below the price now")
        state = self._launchpads.fetch_state(launch)
        require_tradable(state)
        if not state.price:
            raise FlyError("no_price", "The launch has no price now, so price cannot be a percentage.")
        spot = format_amount(_round_price("price", state.price, launch.pair), PRICE_DECIMALS)
        basis = f"{format_amount(abs(bps), 2)}% {'below' if bps < 0 else 'above'} the spot price of {spot} at its plan"
        return LimitPrice(_round_price("price", state.price * (BPS + bps) / BPS, launch.pair), basis)

    def _resolve_market_cap(self, launch: Launch, name: str, text: str) -> LimitPrice:
        deployment, pair, batch = self._chain.deployment, launch.pair, self._chain.create_batch()
        unit = pair if name == "market_cap" else deployment.stable
        market_cap = Fraction(_parse_decimal(name, text, unit.decimals))
        basis = f"a market cap of {unit.format_with_symbol(int(market_cap))}"
        state = self._launchpads.request_state(batch, launch)
        stable_rate = request_stable_rate(batch, deployment, pair.address) if unit != pair else None
        batch.execute()
        if stable_rate:
            if not (rate := stable_rate.get_result()):
                problem = f"does not apply, since {pair.label} has no price in {unit.label}; use market_cap"
                raise create_argument_error(name, problem)
            market_cap, basis = market_cap / rate, f"{basis} at the {pair.label} rate of its plan"
        return LimitPrice(_round_price(name, market_cap / _get_supply(state.get_result()), pair), basis)


def _get_supply(state: LaunchState) -> int:
    require_tradable(state)
    if not state.supply:
        raise FlyError("no_price", "The token's supply is zero, so it has no market cap.")
    return state.supply


def _parse_decimal(name: str, text: str, decimals: int) -> int:
    return parse_argument(name, lambda each: parse_amount(each, decimals), text)


def _round_price(name: str, rate: Fraction, pair: Asset) -> int:
    """To the significant digits with which results show a price. `rate` is in base units of both assets."""
    text = format_ratio(rate.numerator * 10**UNLISTED_DECIMALS, rate.denominator * 10**pair.decimals)
    integer_part, _, fraction = text.partition(".")
    return _parse_decimal(name, f"{integer_part}.{fraction[:PRICE_DECIMALS]}", PRICE_DECIMALS)
