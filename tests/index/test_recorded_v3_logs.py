"""Pons V3's logs: those that others recorded from mainnet, and orders of events that mainnet may have."""

from fractions import Fraction

import pytest

from fly.chain import ChainClient
from fly.deployment import load_deployment
from fly.evm.abi import Log, encode_address_topic, from_hex, to_hex
from fly.evm.hashing import ZERO_ADDRESS
from fly.launchpads.pons_v3.adapter import PonsV3Launchpad
from fly.launchpads.prices import PriceState, resolve_prices
from fly.launchpads.trades import PRICE_UNIT
from tests.support.market import POOL_MANAGER, SWAPPED, V3_HOOK, compute_topic, encode_words
from tests.support.shared_data import load_shared_json

RAW_LAUNCH, DECODED_LAUNCH = load_shared_json("chain/pons-v3/vectors/launches.json")["launches"]
HOOK_FEE = compute_topic("HookFeeCollected(bytes32,address,uint256,uint256)")
LAUNCHPAD = PonsV3Launchpad(ChainClient(load_deployment("robinhood"), None))
CREATOR, POOL_ID, TRADER = DECODED_LAUNCH["deployer"], DECODED_LAUNCH["poolId"], "0x" + "11" * 20
AMOUNT0, AMOUNT1, SQRT_PRICE, LIQUIDITY = (
    int(DECODED_LAUNCH["swap"][key]) for key in ("amount0", "amount1", "sqrtPriceX96", "liquidity")
)
OPENING_SQRT_PRICE = int(DECODED_LAUNCH["initialize"]["sqrtPriceX96"])
MAX_SQRT_PRICE = 1461446703485210103287273052203988822378723970341


def build_swap_log(ether, tokens, sender=TRADER, sqrt_price=SQRT_PRICE, liquidity=LIQUIDITY, pool_id=POOL_ID):
    data = bytes.fromhex(encode_words(ether, tokens, sqrt_price, liquidity, 0, 0))
    return Log(POOL_MANAGER, (SWAPPED, pool_id, encode_address_topic(sender)), data)


def build_fee_log(fee, tax, emitter=V3_HOOK):
    return Log(emitter, (HOOK_FEE, POOL_ID), bytes.fromhex(encode_words(ZERO_ADDRESS, fee, tax)))


def replay_trades(logs, launch_log_index=-1):
    """`logs` are those of one transaction."""
    launch = LAUNCHPAD.build_launch_from_event(DECODED_LAUNCH["poolKey"][1], ZERO_ADDRESS, CREATOR, ZERO_ADDRESS)
    logs = [log._replace(log_index=index) for index, log in enumerate(logs)]
    (activity,) = LAUNCHPAD.logs.replay_logs(launch, logs, (0, launch_log_index))
    return resolve_prices(activity.trades, PriceState())[0]


def approximate_price(sqrt_price):
    return pytest.approx(Fraction(PRICE_UNIT << 192, sqrt_price**2), rel=1e-12)


def test_the_recorded_launch_log_gives_the_recorded_pool():
    (launch,) = LAUNCHPAD.logs.decode_launches([Log.from_rpc(log) for log in RAW_LAUNCH["logs"]])
    pair, token, *_ = RAW_LAUNCH["derived"]["poolKey"]
    assert (to_hex(launch.token), to_hex(launch.pair), to_hex(launch.venue)) == (token, pair, RAW_LAUNCH["poolId"])
    assert launch.creator == from_hex(RAW_LAUNCH["logs"][0]["topics"][2])[12:]
    assert (launch.opening_value, launch.threshold) == (169 * 10**16, None)


def test_the_recorded_opening_swap_is_the_creators_buy_from_the_opening_price():
    opening_swap = build_swap_log(AMOUNT0, AMOUNT1, DECODED_LAUNCH["swap"]["sender"])
    opening_buy, buyback = replay_trades([opening_swap, opening_swap], launch_log_index=1)
    assert (opening_buy.trader, opening_buy.tokens, opening_buy.amount) == (CREATOR, AMOUNT1, -AMOUNT0)
    assert opening_buy.price_before == approximate_price(OPENING_SQRT_PRICE)
    assert opening_buy.price_after == approximate_price(SQRT_PRICE)
    assert buyback.trader == V3_HOOK


@pytest.mark.parametrize("order", ["bBSs", "BbSs", "bBsS", "HbDBSs", "BbDHSs", "bOBFSs"])
def test_each_charge_belongs_to_its_own_swap_in_any_order(order):
    logs = {
        "B": build_swap_log(-9700, 500),
        "b": build_fee_log(100, 200),
        "S": build_swap_log(20_000, -900),
        "s": build_fee_log(200, 400),
        "D": build_swap_log(-9, 1),  # its charges round to zero
        "H": build_swap_log(-50_000, 7, V3_HOOK),
        "O": build_swap_log(-50_000, 3, pool_id="0x" + "22" * 32),
        "F": build_fee_log(1, 1, emitter=TRADER),
    }
    expected = {"B": (500, 10_000), "S": (-900, 19_400), "D": (1, 9), "H": (7, 50_000)}
    trades = replay_trades([logs[name] for name in order])
    assert [(trade.tokens, trade.amount) for trade in trades] == [expected[name] for name in order if name in expected]


@pytest.mark.parametrize("reported_sqrt_price", [OPENING_SQRT_PRICE, MAX_SQRT_PRICE], ids=["at", "beyond"])
def test_a_sale_that_leaves_no_liquidity_ends_at_the_opening_price(reported_sqrt_price):
    sale_log = build_swap_log(-AMOUNT0, -AMOUNT1, sqrt_price=reported_sqrt_price, liquidity=0)
    empty_log = build_swap_log(0, 0, sqrt_price=MAX_SQRT_PRICE, liquidity=0)
    buy, sale = replay_trades([build_swap_log(AMOUNT0, AMOUNT1), sale_log, empty_log])
    assert (sale.price_before, sale.price_after) == (buy.price_after, approximate_price(OPENING_SQRT_PRICE))
    (lone_sale,) = replay_trades([sale_log])
    assert buy.price_before * 0.999 < lone_sale.price_after <= lone_sale.price_before < buy.price_after * 1.001
