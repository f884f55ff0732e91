"""The arithmetic that paper trading and backtests share."""

import random

from fly.launchpads.pons.curve import quote_simulated_trade
from fly.launchpads.simulated_holdings import Reserves, compute_min_tokens
from fly.launchpads.types import CurveState, FeeRates

SUPPLY, RESERVED = 10**27, 285 * 10**24


def test_partial_sales_add_up_to_the_formula():
    generator = random.Random(1)
    for _ in range(200):
        pair, tokens = generator.randrange(1, 10**20), generator.randrange(RESERVED, SUPPLY)
        held = generator.randrange(1, tokens)
        reserves, first = Reserves(pair, tokens), generator.randrange(held)
        proceeds = reserves.compute_sale_proceeds(first, held) + reserves.compute_sale_proceeds(
            held - first, held - first
        )
        assert proceeds == pair * held // (tokens - held)


def test_partial_sales_above_the_limit_add_up_to_one_sale():
    reserves, part = Reserves(4 * 10**18, RESERVED, compute_min_tokens(RESERVED)), RESERVED // 10
    total = sum(reserves.compute_sale_proceeds(part, part * count) for count in range(1, 13))
    assert total == reserves.compute_sale_proceeds(12 * part, 12 * part) < 2 * reserves.pair


def test_repeated_buys_sell_for_their_cost_without_fees():
    curve, rates, held = CurveState(False, 0, 0, 168 * 10**16, SUPPLY, RESERVED), FeeRates(0, 0, 0), 0
    for _ in range(4):
        held += quote_simulated_trade("buy", 10**18, held, curve, rates).received
    assert 0 <= 4 * 10**18 - quote_simulated_trade("sell", held, held, curve, rates).received <= 10


def test_holdings_above_the_token_reserve_have_a_bounded_value():
    curve = CurveState(False, 0, 0, 5 * 10**18, RESERVED + 1, RESERVED)
    fill = quote_simulated_trade("sell", SUPPLY // 2, SUPPLY // 2, curve, FeeRates(0, 0, 0))
    assert curve.pair_reserve < fill.received < 2 * curve.pair_reserve
