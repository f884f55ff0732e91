"""The replay of trades, on logs that others recorded from mainnet."""

from fractions import Fraction

import pytest

from fly.chain import ChainClient
from fly.deployment import load_deployment
from fly.evm.abi import Log, encode_address_topic, from_hex
from fly.evm.hashing import ZERO_ADDRESS
from fly.launchpads.pons.adapter import PonsLaunchpad
from fly.launchpads.prices import get_opening_state, resolve_prices
from fly.launchpads.trades import PRICE_UNIT
from fly.launchpads.types import CurveState, LaunchState
from tests.support.market import BOUGHT, compute_topic
from tests.support.shared_data import load_shared_json

TOPICS = {"CurveBuy": BOUGHT, "CurveSell": compute_topic("CurveSell(address,address,uint256,uint256,uint256,uint256)")}
PLACEHOLDER_ADDRESS = "0x" + "11" * 20


def replay_trades(token, curve, logs):
    launchpad = PonsLaunchpad(ChainClient(load_deployment("robinhood"), None))
    launch, virtual_reserve = (
        launchpad.build_launch_from_event(token, curve, PLACEHOLDER_ADDRESS, ZERO_ADDRESS),
        168 * 10**16,
    )
    initial_state = LaunchState(
        launch, "curve", None, 10**27, 0, 0, CurveState(False, 0, 42 * 10**17, virtual_reserve, 10**27, 0)
    )
    trades = [trade for activity in launchpad.logs.replay_logs(launch, logs, (0, 0)) for trade in activity.trades]
    return resolve_prices(trades, get_opening_state(initial_state))[0]


def test_prices_follow_the_recorded_reserves():
    for recording in load_shared_json("chain/vectors/curve_tapes.json")["tapes"]:
        events, party = (
            [event for event in recording["events"] if event["event"] in TOPICS],
            encode_address_topic(PLACEHOLDER_ADDRESS),
        )
        logs = [Log(recording["curve"], (TOPICS[e["event"]], party, party), from_hex(e["data"])) for e in events]
        reserves = [(int(e["derived"]["quoteReserveBefore"]), int(e["derived"]["tokenReserveBefore"])) for e in events]
        prices = [trade.price_before for trade in replay_trades(PLACEHOLDER_ADDRESS, recording["curve"], logs)]
        assert prices == [ether * PRICE_UNIT // tokens for ether, tokens in reserves]


def test_a_pool_buy_in_the_graduating_transaction_is_net_of_the_hooks_fee():
    recorded = load_shared_json("chain/vectors/graduations.json")["cases"][1]["logs"]
    logs = [Log.from_rpc({**log, "logIndex": hex(index)}) for index, log in enumerate(recorded)]
    on_curve, in_pool = replay_trades(logs[0].address, logs[2].address, logs)
    delivery = logs[-1]
    assert (in_pool.tokens, encode_address_topic(in_pool.trader)) == (int.from_bytes(delivery.data), delivery.topics[2])
    assert on_curve.trader == in_pool.trader
    last_on_curve = Fraction(588 * 10**16, 285714285714285714285714285)
    assert Fraction(in_pool.price_before, PRICE_UNIT) / last_on_curve == pytest.approx(1, rel=1e-9)
