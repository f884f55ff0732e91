"""The Pons V3 stand-ins. A test that takes `chain` runs on the mock exchange and on Uniswap's own contracts."""

import os

import pytest

from fly.evm.abi import Event, Function, encode_abi, from_hex, to_hex
from fly.evm.hashing import ZERO_ADDRESS
from fly.sandbox.deploy import DOLLAR, ETHER, POOL_KEY
from fly.sandbox.launchpad import (
    EXACT_INPUT,
    EXECUTE,
    GET_LAUNCH,
    HOOK_OF,
    LAUNCH_FEE,
    LAUNCH_INSTANT,
    NO_DEADLINE,
    TOKEN_LAUNCHED_INSTANT,
)
from fly.sandbox.node.errors import NodeError
from fly.sandbox.node_client import RevertError, build_call_fields, generate_address, parse_logs
from tests.support import pons_v3
from tests.support.chains import start_sandbox_chain
from tests.support.shared_data import load_shared_json

EVENTS = {
    "LaunchHook": Event("LaunchHook(address,address)", 2),
    "Initialize": Event("Initialize(bytes32,address,address,uint24,int24,address,uint160,int24)", 3),
    "PoolRegistered": Event("PoolRegistered(bytes32,address,address,address)", 1),
    "Swap": Event("Swap(bytes32,address,int128,int128,uint160,uint128,int24,uint24)", 2),
    "HookFeeCollected": Event("HookFeeCollected(bytes32,address,uint256,uint256)", 1),
    "TokenLaunchedInstant": TOKEN_LAUNCHED_INSTANT,
}
QUOTE = Function(f"quoteExactInputSingle(({POOL_KEY},bool,uint128,bytes))", "uint256,uint256")
GET_LIQUIDITY = Function("getLiquidity(bytes32)", "uint128")
GET_SLOT0 = Function("getSlot0(bytes32)", "uint160,int24,uint24,uint24")
ESCROW_BALANCE = Function("balanceOfToken(address,address)", "uint256")
FEE_ESCROW = Function("feeEscrow()", "address")


def decode_events(receipt):
    """Each event's fields by its name, in log order."""
    logs = parse_logs(receipt)
    return {name: event.decode_fields(log) for log in logs for name, event in EVENTS.items() if event.matches(log)}


def send_launch(chain, creator, first_buy=0, extra_value=0, min_output=0):
    factory = chain.addresses["pons_v3_factory"]
    params = ("Test", "TEST", "", "", ("",) * 5, creator, 0, False, bytes(32), os.urandom(32))
    value = chain.call_contract(factory, LAUNCH_FEE) + first_buy + extra_value
    data = LAUNCH_INSTANT(params, 0, ZERO_ADDRESS, first_buy, min_output)
    return chain.contracts.send_transaction(creator, factory, data, value)


def build_quote_arguments(launch, side, amount):
    return pons_v3.build_pool_key(launch), (launch.token < launch.pair) == (side == "sell"), amount, b""


def quote_swap(chain, launch, side, amount):
    return chain.call_contract(chain.addresses["v4_quoter"], QUOTE, build_quote_arguments(launch, side, amount))[0]


def get_escrow_balance(chain, wallet, asset):
    return chain.call_contract(chain.addresses["pons_v3_fee_escrow"], ESCROW_BALANCE, wallet, asset)


def compute_gas_cost(chain, wallet, first_block):
    """The ETH that `wallet` has paid for gas since `first_block`."""
    numbers = range(first_block, int(chain.rpc("eth_blockNumber"), 16) + 1)
    blocks = (chain.rpc("eth_getBlockByNumber", hex(number), False) for number in numbers)
    receipts = [chain.rpc("eth_getTransactionReceipt", each) for block in blocks for each in block["transactions"]]
    return sum(int(r["gasUsed"], 16) * int(r["effectiveGasPrice"], 16) for r in receipts if r["from"] == wallet)


@pytest.fixture(scope="module")
def sandbox():
    """Not the shared one, whose logs would keep these tests' false launch events."""
    with start_sandbox_chain() as chain:
        yield chain


@pytest.fixture(scope="module")
def key(sandbox):
    return sandbox.create_funded_key()


@pytest.fixture
def token(sandbox, key):
    return sandbox.launch_token(key, launchpad="pons-v3", first_buy=ETHER // 10)


def test_the_recorded_launch_replays_to_the_wei(chain):
    recorded = load_shared_json("chain/pons-v3/vectors/launches.json")["launches"][1]
    opening, swap = recorded["initialize"], recorded["swap"]
    events = decode_events(send_launch(chain, chain.owner, -int(swap["amount0"])))
    token, hook = events["LaunchHook"]

    assert list(events) == recorded["logOrder"]
    assert hook == chain.addresses["pons_v3_hook"] and int(hook, 16) % 2**14 == int(swap["sender"], 16) % 2**14
    pool_id = pons_v3.compute_pool_id(chain.get_launch(token))
    opening_state = (int(opening["sqrtPriceX96"]), opening["tick"])
    assert events["Initialize"] == (pool_id, ZERO_ADDRESS, token, *recorded["poolKey"][2:4], hook, *opening_state)
    swap_fields = ("amount0", "amount1", "sqrtPriceX96", "liquidity", "tick", "fee")
    assert events["Swap"] == (pool_id, hook, *(int(swap[field]) for field in swap_fields))
    assert events["TokenLaunchedInstant"][-1] == opening["tick"]
    assert chain.get_balance(chain.owner, token) == int(swap["amount1"])


def test_the_recorded_pool_ids_follow_from_a_launch_record(sandbox):
    launch = sandbox.get_launch(sandbox.tokens["JET"])
    for recorded in load_shared_json("chain/pons-v3/vectors/launches.json")["launches"]:
        _, token, _, _, hook = recorded.get("poolKey") or recorded["derived"]["poolKey"]
        assert to_hex(pons_v3.compute_pool_id(launch._replace(token=token, hook=hook))) == recorded["poolId"]


@pytest.mark.parametrize(("pair", "is_token_first"), [("ETH", False), ("USDG", False), ("USDG", True)])
def test_a_round_trip_pays_its_charges_in_the_pair_and_equals_its_quotes(chain, pair, is_token_first):
    creator_key, trader_key = chain.create_funded_key(usdg=0), chain.create_funded_key()
    creator, trader = map(chain.get_address, (creator_key, trader_key))
    if pair == "ETH":
        token, amount = chain.launch_token(creator_key, launchpad="pons-v3", creator_tax_bps=250), ETHER
    else:
        token = pons_v3.launch_in_address_order(chain, creator_key, is_token_first, creator_tax_bps=250)
        amount = 1000 * DOLLAR
    launch, state_view = chain.get_launch(token), chain.addresses["state_view"]
    pool_id, pair_index = pons_v3.compute_pool_id(launch), 3 if is_token_first else 2
    assert (launch.curve, launch.phase, token < launch.pair) == (ZERO_ADDRESS, 2, is_token_first)
    opening_tick = {"ETH": -202_000, "USDG": -402_800}[pair]
    assert chain.call_contract(state_view, GET_SLOT0, pool_id)[1] == opening_tick * (1 if is_token_first else -1)
    assert bool(chain.call_contract(state_view, GET_LIQUIDITY, pool_id)) == is_token_first
    with pytest.raises(NodeError, match="reverted"):  # the pool holds none of the pair yet
        quote_swap(chain, launch, "sell", ETHER)

    quote = quote_swap(chain, launch, "buy", amount)
    buy = decode_events(chain.buy_token(trader_key, token, amount))
    assert list(buy) == ["HookFeeCollected", "Swap"]
    assert buy["HookFeeCollected"] == (pool_id, launch.pair, amount // 100, amount // 40)
    assert buy["Swap"][pair_index] == -amount * 965 // 1000
    assert chain.get_balance(trader, token) == quote

    tokens, quote = quote, quote_swap(chain, launch, "sell", quote)
    balance_before, first_block = chain.get_balance(trader, pair), int(chain.rpc("eth_blockNumber"), 16) + 1
    sale = decode_events(chain.sell_token(trader_key, token, tokens))
    gas_cost = compute_gas_cost(chain, trader, first_block) if pair == "ETH" else 0
    gross = sale["Swap"][pair_index]
    assert list(sale) == ["Swap", "HookFeeCollected"]
    assert sale["HookFeeCollected"] == (pool_id, launch.pair, gross // 100, gross // 40)
    assert chain.get_balance(trader, pair) - balance_before + gas_cost == quote == gross - gross // 100 - gross // 40

    creator_fees = sum(value // 100 - value // 100 * 3 // 10 + value // 40 for value in (amount, gross))
    assert get_escrow_balance(chain, creator, launch.pair) == creator_fees


def test_charges_that_the_pool_manager_cannot_pay_yet_are_credited_by_the_next_swap(chain):
    """The pool manager holds no FLY, and the first buyer settles after its swap."""
    key, addresses = chain.create_funded_key(usdg=0), chain.addresses
    wallet, pair, router = chain.get_address(key), addresses["FLY"], addresses["router"]
    economics = (18, -202_000, 10**27)
    chain.send_as_owner("pons_v3_factory", "setPairTokenEconomics(address,(uint8,int24,uint256))", pair, economics)
    chain.send_as_owner("pons_v3_factory", "setPairTokenApproved(address,bool)", pair, True)
    try:
        token = chain.launch_token(key, pair=pair, launchpad="pons-v3")
    finally:
        chain.send_as_owner("pons_v3_factory", "setPairTokenApproved(address,bool)", pair, False)
    launch = chain.get_launch(token)
    assert chain.get_balance(addresses["pool_manager"], pair) == 0
    quote = quote_swap(chain, launch, "buy", ETHER)

    chain.contracts.credit_asset(pair, router, ETHER)
    swap_settle_take = [
        encode_abi(EXACT_INPUT, (pair, [(token, 0, 200, launch.hook, b"")], [], ETHER, 0)),
        encode_abi("address,uint256,bool", pair, 0, False),
        encode_abi("address,address,uint256", token, wallet, 0),
    ]
    actions = encode_abi("bytes,bytes[]", b"\x07\x0b\x0e", swap_settle_take)
    chain.contracts.send_transaction(wallet, router, EXECUTE(b"\x10", [actions], NO_DEADLINE))
    assert (chain.get_balance(wallet, token), get_escrow_balance(chain, wallet, pair)) == (quote, 0)

    chain.contracts.credit_asset(pair, wallet, ETHER)
    chain.buy_token(key, token, ETHER)
    assert get_escrow_balance(chain, wallet, pair) == 2 * ETHER * 7 // 1000


def test_the_snipe_tax_falls_from_99_percent_to_zero_in_three_seconds(sandbox):
    receipt = send_launch(sandbox, sandbox.owner)
    launch = sandbox.get_launch(decode_events(receipt)["LaunchHook"][0])
    launched_at = int(sandbox.rpc("eth_getBlockByNumber", receipt["blockNumber"], False)["timestamp"], 16)

    def quote_after(seconds, amount):
        data = QUOTE(build_quote_arguments(launch, "buy", amount))
        calls = [build_call_fields(sandbox.owner, sandbox.addresses["v4_quoter"], data)]
        request = {"blockStateCalls": [{"blockOverrides": {"time": hex(launched_at + seconds)}, "calls": calls}]}
        (block,) = sandbox.rpc("eth_simulateV1", request, receipt["blockNumber"])
        return QUOTE.decode_result(from_hex(block["calls"][0]["returnData"]))[0]

    for seconds, net_pct in ((0, 1), (1, 33), (2, 66), (3, 99)):
        assert quote_after(seconds, 99 * 10**16) == quote_after(60, net_pct * 10**16)


def test_a_first_buy_in_usdg_is_pulled_and_is_free_of_charges(sandbox):
    key = sandbox.create_funded_key(usdg=100 * DOLLAR)
    manager, wallet = sandbox.addresses["pool_manager"], sandbox.get_address(key)
    balance_before = sandbox.get_balance(manager, "USDG")
    token = sandbox.launch_token(key, pair="USDG", launchpad="pons-v3", first_buy=100 * DOLLAR, skip_snipe_tax=False)
    assert sandbox.get_balance(manager, "USDG") - balance_before == 100 * DOLLAR
    assert sandbox.get_balance(wallet, token) == pytest.approx(10**27 * 100 / (3217.31 + 100), rel=1e-6)


def test_a_launch_needs_the_exact_value_its_minimum_output_and_an_open_factory(sandbox):
    for options in ({"extra_value": 1}, {"extra_value": -1}, {"first_buy": 1, "min_output": 10**27}):
        with pytest.raises(RevertError):
            send_launch(sandbox, sandbox.owner, **options)
    with pons_v3.close_launching(sandbox), pytest.raises(RevertError):
        send_launch(sandbox, sandbox.owner)


def test_only_the_factory_opens_a_pool_on_the_hook_and_only_the_owner_upgrades(sandbox, key):
    launch = sandbox.get_launch(sandbox.tokens["JET"])._replace(pair=sandbox.addresses["USDG"])
    terms = (launch.token, launch.pair, 0, 200, 0, 0, ZERO_ADDRESS, 0, False, False, ZERO_ADDRESS, 0)
    for name, data in (
        ("pool_manager", Function(f"initialize({POOL_KEY},uint160)")(pons_v3.build_pool_key(launch), 2**96)),
        ("pons_v3_hook", pons_v3.OPEN_POOL(terms)),
        ("pons_v3_factory", Function("upgradeTo(address)")(sandbox.addresses["pons_v3_implementation"])),
    ):
        with pytest.raises(RevertError):
            sandbox.contracts.send_transaction(sandbox.get_address(key), sandbox.addresses[name], data)


def test_a_lookalike_hook_has_the_same_events_at_another_address(sandbox, key):
    with pons_v3.use_lookalike_hook(sandbox) as hook:
        token = sandbox.launch_token(key, launchpad="pons-v3")
    assert sandbox.get_launch(token).hook == hook != sandbox.addresses["pons_v3_hook"]
    assert EVENTS["HookFeeCollected"].find_in_logs(parse_logs(sandbox.buy_token(key, token, ETHER)), hook)


def test_a_lying_factory_returns_false_data_until_it_is_restored(sandbox, key, token):
    factory, foreign, other = sandbox.addresses["pons_v3_factory"], generate_address(), generate_address()

    def read_factory():
        calls = ((GET_LAUNCH, token), (GET_LAUNCH, foreign), (HOOK_OF, token), (FEE_ESCROW,))
        return [sandbox.call_contract(factory, *call) for call in calls]

    true_results = read_factory()
    with pons_v3.use_lying_factory(sandbox) as lying_factory:
        lying_factory.set_record(foreign, copy_from=token)
        lying_factory.set_record(token, exists=False)
        lying_factory.set_hook(token, other)
        lying_factory.set_fee_escrow(other)
        record = true_results[0]
        assert read_factory() == [(*record[:-1], False), (foreign, *record[1:]), other, other]
        assert TOKEN_LAUNCHED_INSTANT.find_in_logs(parse_logs(lying_factory.emit_launch(other)), factory)[0][0] == other
        lying_factory.revert_all_calls()
        with pytest.raises(NodeError, match="reverted"):
            read_factory()
        sandbox.sell_token(key, token, ETHER)
    assert read_factory() == true_results
    assert true_results[-1] == sandbox.addresses["pons_v3_fee_escrow"] != sandbox.addresses["fee_escrow"]


@pytest.mark.parametrize("fault", pons_v3.LAUNCH_FAULTS)
def test_a_faulty_launch_succeeds_with_another_outcome(sandbox, key, fault):
    wallet = sandbox.get_address(key)
    with pons_v3.use_lying_factory(sandbox, fault):
        events = decode_events(send_launch(sandbox, wallet, ETHER))
    assert bool(events) == (fault != "keeps_payment")
    if events:
        launch = sandbox.get_launch(events["LaunchHook"][0])
        assert ("Swap" not in events) == (fault == "keeps_first_buy")
        assert (launch.creator_tax_bps != 0) == (fault == "ignores_tax")
        assert (launch.fee_recipient != wallet) == (fault == "ignores_fee_recipient")


def test_a_token_trades_in_a_second_pool_with_or_without_the_hook(sandbox, key, token):
    with pons_v3.use_lying_factory(sandbox) as lying_factory:
        hooked_pool = lying_factory.open_second_pool(token, "USDG")
    for launch, amount in ((hooked_pool, DOLLAR), (pons_v3.open_hookless_pool(sandbox, token), ETHER // 100)):
        swap = decode_events(sandbox.launchpad.swap_in_pool(sandbox.get_address(key), launch, "buy", amount))["Swap"]
        assert swap[0] == pons_v3.compute_pool_id(launch) != pons_v3.compute_pool_id(sandbox.get_launch(token))


def test_a_restricted_token_burns_or_reverts_a_sale(sandbox, key, token):
    pons_v3.burn_on_sale(sandbox, token)
    assert decode_events(sandbox.sell_token(key, token, 1000 * ETHER))["Swap"][3] == -100 * ETHER
    pons_v3.block_sales(sandbox, token)
    sandbox.buy_token(key, token, ETHER // 100)
    with pytest.raises(RevertError):
        sandbox.sell_token(key, token, 1000 * ETHER)


def test_a_faulty_hook_misreports_or_raises_its_charges(sandbox, key, token):
    pons_v3.set_hook_fault(sandbox, token, reported_bps=20_000)
    buy = decode_events(sandbox.buy_token(key, token, ETHER))
    assert (buy["HookFeeCollected"][2], buy["Swap"][2]) == (ETHER // 50, -ETHER * 99 // 100)
    pons_v3.set_hook_fault(sandbox, token, extra_sale_fee_bps=8900)
    sale = decode_events(sandbox.sell_token(key, token, 10**24))
    assert sale["HookFeeCollected"][2] == sale["Swap"][2] * 9 // 10
