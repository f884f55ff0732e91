"""A simulated round trip, and the statistics of many."""

from collections.abc import Sequence
from math import sqrt
from statistics import fmean, median
from typing import NamedTuple

from fly.backtest.position import OPEN_REASON, Sale
from fly.backtest.recorded_market import SimulatedFill
from fly.index.launches import LaunchRow

_MIN_INTERVAL_COUNT = 10


class BacktestTrade(NamedTuple):
    """Amounts are base units of the pair."""

    row: LaunchRow
    launchpad: str
    is_match: bool | None  # as `evaluate_filters` returns it
    buy_block: int
    buy: SimulatedFill
    sales: list[Sale]  # at least one
    proceeds: int
    gas: int | None  # None where ETH has no price in the pair
    is_oversized: bool

    @property
    def return_pct(self) -> float:
        """Before gas."""
        return 100 * (self.proceeds - self.buy.spent) / self.buy.spent

    @property
    def pnl(self) -> int | None:
        return None if self.gas is None else self.proceeds - self.buy.spent - self.gas

    @property
    def exit_reason(self) -> str:
        return self.sales[-1].reason

    @property
    def is_open(self) -> bool:
        return self.exit_reason == OPEN_REASON

    @property
    def is_approximate(self) -> bool:
        """A launch never returns to its curve, so the last sale decides."""
        return not self.sales[-1].fill.is_on_curve


class Statistics(NamedTuple):
    """Returns are before gas, and None without a trade."""

    trade_count: int
    mean_return_pct: float | None = None
    median_return_pct: float | None = None
    win_pct: float | None = None
    mean_interval_pct: tuple[float, float] | None = None  # at 95%
    pnl: int | None = 0


def compute_statistics(trades: Sequence[BacktestTrade]) -> Statistics:
    if not trades:
        return Statistics(0)
    returns, pnls, count = [trade.return_pct for trade in trades], [trade.pnl for trade in trades], len(trades)
    mean, interval = fmean(returns), None
    if count >= _MIN_INTERVAL_COUNT:
        # The first terms of Student's quantile, which are within 0.1% of it from nine degrees of freedom.
        quantile = 1.96 + 2.372 / (count - 1) + 2.823 / (count - 1) ** 2
        margin = quantile * sqrt(sum((each - mean) ** 2 for each in returns) / (count - 1) / count)
        interval = max(-100, mean - margin), mean + margin
    pnl = None if None in pnls else sum(filter(None, pnls))
    return Statistics(count, mean, median(returns), 100 * sum(each > 0 for each in returns) / count, interval, pnl)
