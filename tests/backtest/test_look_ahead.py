"""Generated markets, through the replay node: the future changes no decision, and skipping blocks changes none."""

import tempfile
from itertools import accumulate
from pathlib import Path
from unittest.mock import patch

from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from fly.backtest.position import PositionReplay
from tests.backtest.harness import Backtester
from tests.backtest.scripted_tape import CREATORS, FIRST_BLOCK, WALLETS, write_tape
from tests.replay.server import ReplayServer
from tests.replay.tape import Tape

LAUNCH_COUNT = 4
EVENT = st.tuples(
    st.sampled_from([0, 1, 3, 9, 10, 15]),
    st.integers(0, LAUNCH_COUNT - 1),
    st.sampled_from(WALLETS),
    st.sampled_from([-100, -100, -50, -10, 5, 100, 400, 900, 5000]),
)
EVENTS = st.lists(EVENT, min_size=12, max_size=25)
FILTERS = (
    *("buyers>=2", "market_cap_usdg>=5000", "volume_usdg>1500", "change_pct>20", "drawdown_pct=0", "progress_pct<15"),
    *("creator_bought_pct>8", "creator_sold_pct=0", "creator_launches=1", "creator_graduations=0", "age_s<=2"),
)
ARGUMENTS = st.fixed_dictionaries(
    {
        "amount": st.sampled_from(["0.01", "0.5"]),
        "entry_after": st.sampled_from(["0s", "2s", "4s"]),
        "delay": st.sampled_from(["0s", "1s"]),
        "max_hold": st.sampled_from(["3s", "10s", "30s"]),
        "stop_loss_pct": st.sampled_from([0, 3, 25]),
        "trailing_pct": st.sampled_from([0, 10, 40]),
        "take_profit": st.sampled_from([[], ["10:30", "40:30", "90"]]),
        "recover_stake_pct": st.sampled_from([0, 30]),
        "on_creator_sell": st.booleans(),
        "at_graduation": st.booleans(),
    }
).map(lambda rules: {"window": "5m", **rules})


def list_decisions(events, arguments):
    """Each decision and fill after its block, on a node and an index of their own."""
    entry_blocks, decisions = 10 * int(arguments["entry_after"][:-1]), []
    with tempfile.TemporaryDirectory() as directory:
        write_tape(path := Path(directory) / "tape.xz", events)
        with ReplayServer(Tape(path), is_limited=False) as node:
            backtester = Backtester(node, Path(directory) / "state")
            trades = backtester.map_trades(**arguments)
            with patch.object(PositionReplay, "_skip_idle_blocks", skip_no_block):
                assert backtester.map_trades(**arguments) == trades
            # With no delay, a launch's later trades cannot make it be skipped.
            for text in FILTERS:
                filtered = backtester.map_trades(**arguments | {"filters": [text], "delay": "0s", "max_hold": "1s"})
                decisions += [
                    (each.row.block + entry_blocks, token, text, each.is_match) for token, each in filtered.items()
                ]
    for token, trade in trades.items():
        decisions.append((trade.buy_block, token, trade.buy))
        for sale in trade.sales:
            decisions += [(sale.decision_block, token, sale.reason, sale.fill.spent), (sale.block, token, sale.fill)]
    return decisions


def skip_no_block(position, last_block, is_decided):
    position._cursor.seek_block(position._cursor.block + is_decided)


@settings(max_examples=12, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(events=EVENTS, future=EVENTS, arguments=ARGUMENTS, data=st.data())
def test_changing_what_follows_a_block_changes_no_decision_up_to_it(events, future, arguments, data):
    decisions = list_decisions(events, arguments)
    assume(decisions)
    # Look-ahead shows best where a decision falls on the last shared block, and every launch changes in the next.
    last_block = data.draw(st.sampled_from([block for block, *_ in decisions]))
    blocks = [*accumulate((gap for gap, *_ in events), initial=FIRST_BLOCK)][1:]
    past = [event for event, block in zip(events, blocks, strict=True) if block <= last_block]
    gaps = [last_block + 1 - blocks[len(past) - 1], *[0] * LAUNCH_COUNT]
    trades = [(number, WALLETS[-1], 900) for number in range(LAUNCH_COUNT)]
    changed = [*past, *((gap, *trade) for gap, trade in zip(gaps, trades, strict=False))]
    changed += [(0, number, CREATORS[number % 2], -100) for number in range(LAUNCH_COUNT)]
    assert [each for each in list_decisions([*changed, *future], arguments) if each[0] <= last_block] == [
        each for each in decisions if each[0] <= last_block
    ]
