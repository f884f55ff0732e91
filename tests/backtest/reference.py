"""Backtests a tape by the documented definition. It shares no code with Fly. The tests and the benchmark use it."""

from bisect import bisect_right
from collections import Counter
from fractions import Fraction
from statistics import fmean, median

import pytest

from tests.replay.curve import FEE_BPS, PAIR_TERMS
from tests.replay.reference import BLOCKS_PER_SECOND, ETH, SUPPLY
from tests.replay.screening import count_matches

AMOUNT, DELAY_BLOCKS = 10**16, 10
WHOLE_TAPE = {"amount": "0.01", "window": "31h"}
# The arguments and the figures that accompany the tape.
PUBLISHED_ARGUMENTS = {"entry_after": "60s", "delay": "1s", "max_hold": "600s"}
PUBLISHED_FIGURES = {"trade_count": 3044, "mean_return_pct": -8.58, "median_return_pct": -6.13, "win_pct": 6.27}
FILTERS = ["buyers>=10", "market_cap_usdg>=5000", "creator_sold_pct=0"]
ALL_PRICE_RULES = {"stop_loss_pct": 20, "trailing_pct": 30, "take_profit": ["50:50", "100:50"]}
_VIRTUAL_RESERVE, _THRESHOLD = PAIR_TERMS[0]
_RESERVED_TOKENS = SUPPLY * _VIRTUAL_RESERVE // (_VIRTUAL_RESERVE + _THRESHOLD)


def assert_backtest_equal(result, reference, arguments):
    """`arguments` add to `WHOLE_TAPE`. Durations are in seconds, and each take-profit level has a share."""
    entry_blocks = int(arguments.get("entry_after", "5s")[:-1]) * BLOCKS_PER_SECOND
    baseline, matches = [], []
    for record, trades in reference.iter_launches(ETH):
        decision_block = record["block"] + entry_blocks
        if outcome := _simulate_trade(trades, record["creator_tax_bps"], decision_block + DELAY_BLOCKS, arguments):
            baseline.append(outcome)
            filters = arguments.get("filters")
            if not filters or count_matches(
                {"": reference.compute_figures(record, trades, decision_block)}, decision_block, filters
            ):
                matches.append(outcome)
    assert result["covers"]["complete"]
    assert result["exits"] == Counter(reason for _, reason in matches)
    for actual, outcomes in ((result, matches), (result["baseline"], baseline)):
        returns = [100 * (proceeds / AMOUNT - 1) for proceeds, _ in outcomes]
        expected = len(returns), fmean(returns), median(returns), 100 * fmean(each > 0 for each in returns)
        assert [actual[key] for key in PUBLISHED_FIGURES] == pytest.approx(expected, abs=0.0051)


def _simulate_trade(trades, tax_bps, buy_block, rules):
    """The proceeds and the exit reason; None if the curve is full at `buy_block`."""
    trade_blocks = [trade.block for trade in trades]

    def get_reserves(block):
        trade = trades[bisect_right(trade_blocks, block) - 1]
        return trade.pair_reserve, trade.token_reserve

    def subtract_fees(amount):
        return amount - amount * FEE_BPS // 10_000 - amount * tax_bps // 10_000

    def sell_tokens(block, amount):
        pair, tokens = get_reserves(block)
        return subtract_fees(pair * held // (tokens - held) - pair * (held - amount) // (tokens - held + amount))

    pair_reserve, token_reserve = get_reserves(buy_block)
    if token_reserve <= _RESERVED_TOKENS:
        return None
    held = bought = subtract_fees(AMOUNT) * token_reserve // (pair_reserve + subtract_fees(AMOUNT))
    deadline = buy_block + int(rules.get("max_hold", "3600s")[:-1]) * BLOCKS_PER_SECOND
    levels = [tuple(map(int, level.split(":"))) for level in rules.get("take_profit", ())]
    block, peak, proceeds = buy_block, 0, 0
    while True:
        ratio = Fraction(sell_tokens(block, held) * bought, held * AMOUNT)
        peak = max(peak, ratio)
        closing_rules = {
            "stop_loss": 100 * ratio <= 100 - rules.get("stop_loss_pct", 100),
            "trailing": 100 * ratio <= peak * (100 - rules.get("trailing_pct", 100)),
            "max_hold": block >= deadline,
        }
        if reason := next((name for name, is_triggered in closing_rules.items() if is_triggered), None):
            return proceeds + sell_tokens(block + DELAY_BLOCKS, held), reason
        if levels and 100 * ratio >= 100 + levels[0][0]:
            amount, block = bought * levels.pop(0)[1] // 100, block + DELAY_BLOCKS
            proceeds += sell_tokens(block, amount)
            if (held := held - amount) <= 1:
                return proceeds, "take_profit"
        else:
            index = bisect_right(trade_blocks, block)
            block = min([deadline, *trade_blocks[index : index + 1]])
