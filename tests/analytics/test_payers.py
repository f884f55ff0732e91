"""Attribution in transactions whose contracts the sandbox lacks: third-party routers and smart accounts."""

import pytest

from fly.evm.abi import Log, encode_address_topic
from fly.evm.erc20 import TRANSFERRED
from fly.evm.methods import Receipt
from fly.launchpads.payers import resolve_payers
from fly.launchpads.trades import TokenActivity, Trade, attribute_trades

WALLET, RELAYER, ROUTER, POOL, USDG, FAKE_TOKEN = (f"0x{number:040x}" for number in range(1, 7))
ENTRY_POINT = "0x0000000071727de22e5e9d8baf0edac6f37da032"
USER_OPERATION = "0x49628fd1471006c1482da88028e9ce4dbb080b815c9b0344d39e5a8e6ec1419f"
OPERATION_TOPICS = (USER_OPERATION, *map(encode_address_topic, (POOL, WALLET, RELAYER)))
PAYMENT_TOPICS = (TRANSFERRED.topic, *map(encode_address_topic, (WALLET, ROUTER)))


def resolve_trades(token_amounts, balance_changes, logs=(), target=ROUTER):
    """RELAYER sends the transaction, and each swap's event names ROUTER."""
    swaps = [Trade(1, index, "0x", "pool", ROUTER, tokens, 5, 0, 0) for index, tokens in enumerate(token_amounts)]
    activity = TokenActivity(1, attribute_trades(swaps, balance_changes, {POOL}), balance_changes)
    trades = resolve_payers(activity, Receipt(True, 1, 0, list(logs), "0x", RELAYER, target), {USDG})
    return [(trade.trader, trade.is_gift) for trade in trades]


@pytest.mark.parametrize(
    ("logs", "target", "is_gift"),
    [
        ([], ROUTER, True),
        ([], WALLET, False),
        ([Log(ENTRY_POINT, OPERATION_TOPICS, b"")], ENTRY_POINT, False),
        ([Log(FAKE_TOKEN, OPERATION_TOPICS, b"")], ROUTER, True),
        ([Log(USDG, PAYMENT_TOPICS, (5).to_bytes(32))], ROUTER, False),
        ([Log(FAKE_TOKEN, PAYMENT_TOPICS, (5).to_bytes(32))], ROUTER, True),
    ],
)
def test_a_relayed_buy_through_a_router_that_keeps_a_fee_needs_proof_of_payment(logs, target, is_gift):
    assert resolve_trades([1000], {POOL: -1000, ROUTER: 10, WALLET: 990}, logs, target) == [(WALLET, is_gift)]


def test_trades_that_cancel_out_in_a_router_belong_to_the_sender():
    assert resolve_trades([1000, -1000], {}) == [(RELAYER, False)] * 2
