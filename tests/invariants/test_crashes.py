"""A sample of the kills. `bin/hostile --kills` runs all of them."""

from itertools import count

import pytest

from tests.invariants.crashes import launcher, sweep
from tests.support.shared_data import ROOT


@pytest.mark.parametrize(
    ("scenario", "stride", "expected_outcomes"),
    [
        (sweep.kill_buy, 31, {"0 mined", "1 mined"}),
        (sweep.kill_sale_with_approval, 43, {"0 mined", "1 mined", "2 mined"}),
        (sweep.kill_dca_leg, 41, {"0 mined", "1 mined"}),
        (sweep.kill_exit_leg, 41, {"0 mined", "1 mined"}),
        (sweep.kill_withdrawal, 37, {"0 mined", "1 mined"}),
    ],
    ids=["buy", "sale", "DCA leg", "exit leg", "withdrawal"],
)
def test_after_a_kill_the_trade_is_mined_once_and_the_ledger_matches_the_chain(scenario, stride, expected_outcomes):
    assert sweep.run_sweep(scenario, count(stride - 1, stride)).keys() == expected_outcomes


def test_every_file_of_the_sweep_exists():
    """A moved file would silently leave the sweep."""
    assert [path for path in launcher.SEND_PATH if not (ROOT / "fly" / path).exists()] == []
