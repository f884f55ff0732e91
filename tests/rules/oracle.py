"""An independent calldata decoder, built on eth_abi: it traces asset flows and asserts the policy."""

from collections import Counter
from functools import cache

from eth_abi import decode
from eth_abi.grammar import parse
from eth_utils import keccak

from tests.rules.fixtures import (
    ALLOWED_RECIPIENT,
    CONTRACTS,
    DEPLOYMENT,
    LAUNCHES,
    MIN_OUT,
    NOW,
    POLICY,
    PONS_V3_ESCROW,
    POSITION_SIZE,
    WALLET,
    ZERO_ADDRESS,
)

LAUNCH_PARAMS_TYPE = (
    "(string,string,string,string,(string,string,string,string,string),address,uint16,bool,bytes32,bytes32)"
)
CALLER, ROUTER, CONTRACT_BALANCE = f"0x{1:040x}", f"0x{2:040x}", 2**255
CURVES = {launch.curve: launch for launch in LAUNCHES.values() if launch.curve != ZERO_ADDRESS}
POOLS = {pool[:6] for pool in (*DEPLOYMENT.pools, *(launch.pool for launch in LAUNCHES.values()))}
ALLOWED_RECIPIENTS = {WALLET, ALLOWED_RECIPIENT}
SPEND_LIMITS = {**POLICY.max_per_tx, **dict.fromkeys(LAUNCHES, POSITION_SIZE)}
NON_SPENDING_CALLS = {
    CONTRACTS["factory"]: ("graduate(address)", "createGraduatedPool(address)"),
    **dict.fromkeys((CONTRACTS["fee_escrow"], PONS_V3_ESCROW), ("claim()", "claim(uint256)", "claimToken(address)")),
    CONTRACTS["hook"]: ("sweepPoolFees(bytes32,uint256,uint256)",),
    **dict.fromkeys(CURVES, ("sweepFees(uint256)",)),
}


@cache
def compute_selector(signature):
    return keccak(text=signature)[:4]


def decode_values(types, data):
    return decode([part.to_type_str() for part in parse(f"({types})").components], data)


def assert_within_policy(steps):
    outflow, approvals, withdrawals = Counter(), [], []
    for step in steps:
        outflow[ZERO_ADDRESS] += step.value
        for asset, amount, spender in iter_step_outflows(step, approvals):
            outflow[asset] += amount
            withdrawals.append((asset, amount, spender))
    assert all(amount <= SPEND_LIMITS.get(asset, 0) for asset, amount in outflow.items())
    required_approvals = withdrawals + [
        (asset, amount, CONTRACTS["router"])
        for asset, amount, spender in withdrawals
        if spender == CONTRACTS["permit2"]
    ]
    assert all(approval in required_approvals for approval in approvals if approval[1])


def iter_step_outflows(step, approvals):
    """Yields each (token, amount, spender) that leaves the wallet."""

    def match_call(name, types, *targets):
        matches = step.to in targets and step.data[:4] == compute_selector(f"{name}({types})")
        return matches and decode_values(types, step.data[4:])

    if not step.data:
        assert step.to in ALLOWED_RECIPIENTS
    elif arguments := match_call("approve", "address,uint256", *SPEND_LIMITS):
        approvals.append((step.to, arguments[1], arguments[0]))
    elif arguments := match_call("approve", "address,address,uint160,uint48", CONTRACTS["permit2"]):
        assert arguments[3] <= NOW + 3600 or not arguments[2]
        approvals.append((arguments[0], arguments[2], arguments[1]))
    elif arguments := match_call("transfer", "address,uint256", *POLICY.max_per_tx):
        assert arguments[0] in ALLOWED_RECIPIENTS
        yield step.to, arguments[1], None
    elif arguments := match_call("buy", "uint256,uint256,address", *CURVES):
        yield from iter_trade_outflows(CURVES[step.to].pair.address, *arguments, step.to)
    elif arguments := match_call("sell", "uint256,uint256,address", *CURVES):
        yield from iter_trade_outflows(CURVES[step.to].token, *arguments, step.to)
    elif arguments := match_call("launchToken", f"{LAUNCH_PARAMS_TYPE},uint256,address", CONTRACTS["factory"]):
        assert arguments[0][5] in ALLOWED_RECIPIENTS
    elif arguments := match_call(
        "launchAndBuy",
        f"{LAUNCH_PARAMS_TYPE},uint256,address,uint256,uint256,address,address[]",
        CONTRACTS["forwarder"],
    ):
        assert {arguments[0][5], *arguments[6]} <= ALLOWED_RECIPIENTS
        yield from iter_trade_outflows(*arguments[2:6], step.to)
    elif arguments := match_call(
        "launchTokenInstant", f"{LAUNCH_PARAMS_TYPE},uint256,address,uint256,uint256", CONTRACTS["pons-v3.factory"]
    ):
        params, _, pair, first_buy, min_out = arguments
        assert params[5] in ALLOWED_RECIPIENTS
        if first_buy:
            yield from iter_trade_outflows(pair, first_buy, min_out, WALLET, step.to)
    elif arguments := match_call("execute", "bytes,bytes[],uint256", CONTRACTS["router"]):
        assert arguments[2] <= NOW + 3600
        yield from iter_router_outflows(step.value, *arguments[:2])
    else:
        assert step.data[:4] in map(compute_selector, NON_SPENDING_CALLS[step.to])
        assert not step.value


def iter_trade_outflows(asset, amount, min_out, recipient, spender):
    assert min_out >= MIN_OUT
    assert recipient in ALLOWED_RECIPIENTS
    if asset != ZERO_ADDRESS:
        yield asset, amount, spender


def iter_router_outflows(value, commands, inputs):
    """Tracks the one asset that the router holds. None may remain there, and the output must have a minimum."""
    held_asset, min_out = ZERO_ADDRESS if value else None, 0
    for command, data in zip(commands, inputs, strict=True):
        if command == 0x0B:
            assert held_asset == ZERO_ADDRESS
            assert decode_values("address,uint256", data) in ((ROUTER, value), (ROUTER, CONTRACT_BALANCE))
            held_asset = CONTRACTS["weth"]
            continue
        if command in (0x04, 0x0C):
            *swept, recipient, _ = decode_values(
                "address,address,uint256" if command == 0x04 else "address,uint256", data
            )
            assert recipient in (CALLER, *ALLOWED_RECIPIENTS)
            held_asset = None if [held_asset] == (swept or [CONTRACTS["weth"]]) else held_asset
            continue
        if command == 0x00:
            recipient, amount, min_out, path, payer_is_user, _ = decode_values(
                "address,uint256,uint256,bytes,bool,uint256[]", data
            )
            asset_in, asset_out = "0x" + path[:20].hex(), "0x" + path[23:].hex()
            currencies = sorted(
                ZERO_ADDRESS if currency == CONTRACTS["weth"] else currency for currency in (asset_in, asset_out)
            )
            assert (3, *currencies, int.from_bytes(path[20:23]), 0, ZERO_ADDRESS) in POOLS
        else:
            actions, (settle, exact_input, take) = decode_values("bytes,bytes[]", data)
            assert (command, actions.hex()) == (0x10, "0b070e")
            asset_in, amount, payer_is_user = decode_values("address,uint256,bool", settle)
            path_types = "(address,(address,uint24,int24,address,bytes)[],uint256[],uint128,uint128)"
            ((source, ((asset_out, *key, _),), _, swap_amount, min_out),) = decode_values(path_types, exact_input)
            taken_asset, recipient, taken_amount = decode_values("address,address,uint256", take)
            assert (source, swap_amount, taken_asset, taken_amount) == (asset_in, 0, asset_out, 0)
            assert (4, *sorted((asset_in, asset_out)), *key) in POOLS
        assert held_asset is None if payer_is_user else (held_asset == asset_in and amount in (value, CONTRACT_BALANCE))
        if payer_is_user:
            yield asset_in, amount, CONTRACTS["permit2"]
        assert recipient in (ROUTER, *ALLOWED_RECIPIENTS)
        held_asset = asset_out if recipient == ROUTER else None
    assert held_asset is None
    assert min_out >= MIN_OUT
