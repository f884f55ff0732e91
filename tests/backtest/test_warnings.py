"""Small scripted markets whose figures would mislead without a warning."""

import pytest

from fly.tools.results.backtest import serialize_backtest
from tests.backtest.harness import Backtester
from tests.backtest.scripted_tape import WALLETS, write_tape
from tests.replay.server import ReplayServer
from tests.replay.tape import Tape


@pytest.fixture(scope="module")
def backtester(tmp_path_factory):
    """One launch, whose price rises steeply after 4 s and falls back after 6 s."""
    directory, trader = tmp_path_factory.mktemp("backtest"), WALLETS[-1]
    write_tape(directory / "tape.xz", [(0, 0, trader, 5), (40, 0, trader, 3000), (20, 0, trader, -100)])
    with ReplayServer(Tape(directory / "tape.xz"), is_limited=False) as node:
        yield Backtester(node, directory / "state")


def get_warnings(backtester, **arguments):
    report = backtester.run_backtest(window="3m", entry_after="3s", delay="0s", max_hold="10s", **arguments)
    return " ".join(serialize_backtest(report)["warnings"])


def test_a_position_is_oversized_at_an_earlier_sale_than_its_last(backtester):
    assert "overstated gain" in get_warnings(backtester, amount="0.1", take_profit=["50:90"])
    assert "overstated gain" not in get_warnings(backtester, amount="0.1")


def test_a_gain_that_gas_cancels_is_reported(backtester):
    assert "after gas, is a loss" in get_warnings(backtester, amount="0.0000001", take_profit=["50"])
    assert "after gas" not in get_warnings(backtester, amount="0.01", take_profit=["50"])


def test_a_half_without_trades_is_not_reported_as_a_loss(backtester):
    warnings = get_warnings(backtester, amount="0.01", take_profit=["50"])
    assert "All trades are in one half" in warnings and "positive in only one half" not in warnings
