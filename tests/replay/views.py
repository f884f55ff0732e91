"""The views of each contract, by selector. A view takes its argument words and returns hexadecimal return data."""

from math import isqrt

from tests.replay import addresses
from tests.replay.addresses import ETH, FACTORY, FEE_ESCROW, FORWARDER, HOOK, USDG, WETH
from tests.replay.chain import BASE_FEE
from tests.replay.curve import (
    FEE_BPS,
    LAUNCH_FEE,
    PAIR_TERMS,
    SNIPE_TAX_SECONDS,
    SNIPE_TAX_START_BPS,
    SUPPLY,
)
from tests.support.market import MAINNET, compute_topic, encode_words, keccak

# A tape has no pool swaps, so every ETH/USDG pool has this price and unlimited depth.
USDG_PER_ETH = 2500
_SQRT_PRICE_X96, _TICK = isqrt((USDG_PER_ETH * 10**6 << 192) // 10**18) + 1, -198_080 % 2**256
_STABLE_POOLS = [pool for pool in MAINNET["pools"] if pool["assets"] == ["ETH", "USDG"]]
_V3_POOL_FEES = {int(pool["address"], 16): pool["fee"] for pool in _STABLE_POOLS if pool["version"] == 3}
_V4_POOL_KEYS = {
    int.from_bytes(keccak(bytes.fromhex(encode_words(*key)))): key
    for key in ((ETH, USDG, pool["fee"], pool["tick_spacing"], 0) for pool in _STABLE_POOLS if pool["version"] == 4)
}
_SWAP_GAS = 100_000
_FEE_POLICY = encode_words(FACTORY, 3000, 5000, 100, 300)
_NO_LAUNCH = encode_words(*[0] * 15)
_NO_LINKS = encode_words(*range(160, 320, 32), *[0] * 5)  # five empty strings


class Revert(Exception):
    pass


def compute_selector(signature):
    return compute_topic(signature)[2:10]


def _index_views(views):
    """Maps each selector to its view and its count of argument words."""
    return {
        compute_selector(signature): (view, 0 if signature.endswith("()") else signature.count(",") + 1)
        for signature, view in views.items()
    }


def _encode_string(text):
    return encode_words(32, len(text)) + text.encode().hex() + "00" * (-len(text) % 32)


def _return_words(*values):
    data = encode_words(*values)
    return lambda *_: data


def _quote_swap(is_eth_in, amount, fee):
    amount = amount * (10**6 - fee) // 10**6
    return amount * USDG_PER_ETH // 10**12 if is_eth_in else amount * 10**12 // USDG_PER_ETH


def _quote_v3(_, token_in, token_out, amount, fee, _price_limit):
    if {token_in, token_out} != {WETH, USDG} or fee not in _V3_POOL_FEES.values():
        raise Revert
    return encode_words(_quote_swap(token_in == WETH, amount, fee), _SQRT_PRICE_X96, 0, _SWAP_GAS)


def _quote_v4(_, _offset, *words):
    """`words` are the pool key, the direction and the amount."""
    if words[:5] not in _V4_POOL_KEYS.values():
        raise Revert
    return encode_words(_quote_swap(words[5], words[6], words[2]), _SWAP_GAS)


def _get_v4_slot0(_, pool_id):
    key = _V4_POOL_KEYS.get(pool_id)
    return encode_words(_SQRT_PRICE_X96, _TICK, 0, key[2]) if key else encode_words(0, 0, 0, 0)


def _get_launch_record(state, token):
    launch = state.find_launch(token)
    if not launch or launch.token != token:
        return _NO_LAUNCH
    curve = launch.curve_state
    parties = (token, launch.curve, launch.creator, launch.creator, launch.record.pair)
    terms = (curve.threshold, 0, 200, launch.record.creator_tax_bps, 0)
    sweep = (int(launch.is_swept), curve.swept_pair, curve.swept_tokens, launch.swept_at)
    return encode_words(*parties, *terms, *sweep, 1)


def _build_asset_views(symbol, decimals):
    return {
        "name()": lambda _: _encode_string(symbol),
        "symbol()": lambda _: _encode_string(symbol),
        "decimals()": _return_words(decimals),
        "balanceOf(address)": _return_words(0),
        "allowance(address,address)": _return_words(0),
    }


# These views receive a `BlockState` first.
_DEPLOYED_VIEWS = {
    FACTORY: {
        "getLaunchedToken(address)": _get_launch_record,
        "getLaunchFeePolicy(address)": lambda *_: _FEE_POLICY,
        "getLaunchConfig(uint256)": _return_words(SUPPLY, FEE_BPS, *PAIR_TERMS[ETH], 0, 200, 1),
        "pairTokenEconomics(address)": lambda _, pair: encode_words(
            *(*PAIR_TERMS[USDG], 6) if pair == USDG else [0] * 3
        ),
        "approvedPairTokens(address)": lambda _, pair: encode_words(int(pair == USDG)),
        "canLaunch(address)": _return_words(1),
        "launchForwarder()": _return_words(FORWARDER),
        "launchFee()": _return_words(LAUNCH_FEE),
        "maxCreatorTaxBps()": _return_words(1000),
        "snipeTaxStartBps()": _return_words(SNIPE_TAX_START_BPS),
        "snipeTaxSeconds()": _return_words(SNIPE_TAX_SECONDS),
    },
    HOOK: {
        "currentFeePolicy()": lambda _: _FEE_POLICY,
        **{f"pending{name}(bytes32,address)": _return_words(0) for name in ("Fees", "CreatorTax", "Buyback")},
    },
    FEE_ESCROW: {"balanceOf(address)": _return_words(0), "balanceOfToken(address,address)": _return_words(0)},
    addresses.V3_FACTORY: {
        "getLaunchedToken(address)": lambda *_: _NO_LAUNCH,
        "hookOf(address)": _return_words(0),
        "defaultHook()": _return_words(addresses.V3_HOOK),
        "feeEscrow()": _return_words(FEE_ESCROW),
    },
    addresses.V3_HOOK: {"launches(bytes32)": _return_words(*[0] * 10)},
    addresses.MULTICALL: {
        "getCurrentBlockTimestamp()": lambda state: encode_words(state.timestamp),
        "getEthBalance(address)": _return_words(0),
        "getBasefee()": _return_words(BASE_FEE),
        "getChainId()": lambda state: encode_words(state.chain.tape.chain_id),
    },
    addresses.STATE_VIEW: {"getSlot0(bytes32)": _get_v4_slot0},
    addresses.V3_QUOTER: {"quoteExactInputSingle((address,address,uint256,uint24,uint160))": _quote_v3},
    addresses.V4_QUOTER: {
        "quoteExactInputSingle(((address,address,uint24,int24,address),bool,uint128,bytes))": _quote_v4
    },
    USDG: _build_asset_views("USDG", 6),
    WETH: _build_asset_views("WETH", 18),
    **{pool: {"slot0()": _return_words(_SQRT_PRICE_X96, _TICK, 0, 1, 1, 0, 1)} for pool in _V3_POOL_FEES},
}
_DEPLOYED_VIEWS = {
    address: _index_views(_DEPLOYED_VIEWS.get(address, {})) for address in (*addresses.CODE_HASHES, *_V3_POOL_FEES)
}

# These views receive a `LaunchState` first.
_CURVE_VIEWS = _index_views(
    {
        "getReserves()": lambda launch: encode_words(launch.curve_state.pair_reserve, launch.curve_state.token_reserve),
        "quoteReserve()": lambda launch: encode_words(launch.curve_state.pair_reserve),
        "tokenReserve()": lambda launch: encode_words(launch.curve_state.token_reserve),
        "realQuoteReserve()": lambda launch: encode_words(launch.curve_state.raised),
        "phantomQuote()": lambda launch: encode_words(launch.curve_state.virtual_reserve),
        "graduationThreshold()": lambda launch: encode_words(launch.curve_state.threshold),
        "reservedTokens()": lambda launch: encode_words(launch.curve_state.reserved_tokens),
        "sellableTokens()": lambda launch: encode_words(launch.curve_state.sellable_tokens),
        "quoteFeeBalance()": lambda launch: encode_words(launch.curve_state.fee_balance),
        "creatorTaxBalance()": lambda launch: encode_words(launch.curve_state.tax_balance),
        "graduated()": lambda launch: encode_words(int(launch.is_swept)),
        "readyToGraduate()": _return_words(0),
        "buybackEnabled()": _return_words(0),
        "buybackQuoteBalance()": _return_words(0),
        "launchSupply()": _return_words(SUPPLY),
        "launchedAt()": lambda launch: encode_words(launch.launched_at),
        "feeBps()": _return_words(FEE_BPS),
        "creatorTaxBps()": lambda launch: encode_words(launch.record.creator_tax_bps),
        "snipeTaxStartBps()": _return_words(SNIPE_TAX_START_BPS),
        "snipeTaxSeconds()": _return_words(SNIPE_TAX_SECONDS),
        "snipeTaxExempt(address)": lambda launch, wallet: encode_words(int(wallet == launch.creator)),
        "currentSnipeTaxBps(address)": lambda launch, wallet: encode_words(launch.get_snipe_tax_bps(wallet)),
        "token()": lambda launch: encode_words(launch.token),
        "pairToken()": lambda launch: encode_words(launch.record.pair),
        "isNativeQuote()": lambda launch: encode_words(int(launch.record.pair == ETH)),
        "deployer()": lambda launch: encode_words(launch.creator),
        "factory()": _return_words(FACTORY),
    }
)
_TOKEN_VIEWS = _index_views(
    {
        "name()": lambda launch: _encode_string(launch.name),
        "symbol()": lambda launch: _encode_string(f"T{launch.serial_number}"),
        "decimals()": _return_words(18),
        "totalSupply()": _return_words(SUPPLY),
        "balanceOf(address)": lambda launch, wallet: encode_words(launch.get_balance(wallet)),
        "allowance(address,address)": _return_words(0),
        "curve()": lambda launch: encode_words(launch.curve),
        "deployer()": lambda launch: encode_words(launch.creator),
        "launchFactory()": _return_words(FACTORY),
        "logo()": lambda _: _encode_string(""),
        "description()": lambda _: _encode_string(""),
        "socials()": lambda _: _NO_LINKS,
        "getTokenInfo()": lambda launch: encode_words(launch.creator, 128, 160, 192, 0, 0) + _NO_LINKS,
    }
)


def has_code(state, address):
    return address in _DEPLOYED_VIEWS or state.find_launch(address) is not None


def call_view(state, target, calldata):
    """Raises Revert for an unknown selector or missing arguments. An address without code returns no data."""
    if target in _DEPLOYED_VIEWS:
        receiver, views = state, _DEPLOYED_VIEWS[target]
    elif receiver := state.find_launch(target):
        views = _TOKEN_VIEWS if target == receiver.token else _CURVE_VIEWS
    else:
        return ""
    view, word_count = views.get(calldata[:8], (None, 0))
    if view is None or len(calldata) < 8 + 64 * word_count:
        raise Revert
    return view(receiver, *(int(calldata[8 + 64 * index : 72 + 64 * index], 16) for index in range(word_count)))
