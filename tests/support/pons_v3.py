"""Controls and faults of the Pons V3 stand-ins, on the sandbox or anvil.

Launch with `chain.launch_token(key, launchpad="pons-v3", first_buy=0)`. `chain.get_launch`, `buy_token` and
`sell_token` keep using the true record of such a token, whatever the factory reports later.

A context manager changes the factory for every token and restores it on exit. The other functions affect one token
only. Logs are permanent, so call `emit_launch` only on a chain that other modules do not share.
"""

import json
import os
from contextlib import contextmanager
from functools import cache
from math import isqrt

from fly.evm.abi import Function, encode_abi, from_hex, to_hex
from fly.evm.hashing import ZERO_ADDRESS, keccak
from fly.sandbox.deploy import (
    DOLLAR,
    ETHER,
    PONS_V3_HOOK_PERMISSIONS,
    PONS_V3_OPENING_TICKS,
    PONS_V3_SUPPLY,
    POOL_KEY,
    TRANSFER,
)
from fly.sandbox.launchpad import GET_LAUNCH, HOOK_OF, TOKEN_PARAMS
from tests.support.shared_data import ROOT

FACTORY = "pons_v3_factory"
HOOK_DEPENDENCIES = ("pool_manager", "pons_v3_fee_escrow", FACTORY)
# In the order of `FaultyLaunchFactory.Fault`.
LAUNCH_FAULTS = ("keeps_payment", "keeps_first_buy", "ignores_tax", "ignores_fee_recipient")
RECORD_FIELDS = {
    "token": "address",
    "curve": "address",
    "launcher": "address",
    "fee_recipient": "address",
    "pair": "address",
    "threshold": "uint256",
    "pool_fee": "uint24",
    "tick_spacing": "int24",
    "creator_tax_bps": "uint16",
    "buyback": "bool",
    "phase": "uint8",
    "swept_quote": "uint256",
    "swept_tokens": "uint256",
    "swept_at": "uint256",
    "exists": "bool",
}
OPEN_POOL = Function("openPool((address,address,uint24,int24,int24,uint256,address,uint16,bool,bool,address,uint256))")


def build_pool_key(launch):
    """`launch` is a result of `chain.get_launch`, `open_hookless_pool` or `LyingFactory.open_second_pool`."""
    return (*sorted((launch.token, launch.pair)), launch.pool_fee, launch.tick_spacing, launch.hook)


def compute_pool_id(launch):
    return keccak(encode_abi(POOL_KEY, build_pool_key(launch)))


def launch_in_address_order(chain, key, is_token_first, name="Test Token", symbol="TEST", creator_tax_bps=0, **options):
    """Launches against USDG, with the token as currency0 if `is_token_first`, else as currency1.

    `options`: first_buy, skip_snipe_tax.
    """
    creator, addresses = chain.get_address(key), chain.addresses
    while True:
        salt = os.urandom(32)
        params = (name, symbol, "", "", ("",) * 5, creator, creator_tax_bps, False, bytes(32), salt)
        arguments = encode_abi(f"{TOKEN_PARAMS},address,uint256", params, addresses["pons_v3_hook"], PONS_V3_SUPPLY)
        code_hash = keccak(chain.contracts.creation_codes["PonsV3Token"] + arguments)
        create2_salt = keccak(encode_abi("address,bytes32", creator, salt))
        token = to_hex(keccak(b"\xff" + from_hex(addresses[FACTORY]) + create2_salt + code_hash)[12:])
        if (token < addresses["USDG"]) == is_token_first:
            return chain.launch_token(
                key, name, symbol, "USDG", launchpad="pons-v3", creator_tax_bps=creator_tax_bps, salt=salt, **options
            )


@contextmanager
def close_launching(chain):
    """`canLaunch` returns false, and a launch reverts."""
    chain.send_as_owner(FACTORY, "setLaunchEnabled(bool)", False)
    try:
        yield
    finally:
        chain.send_as_owner(FACTORY, "setLaunchEnabled(bool)", True)


@contextmanager
def use_lookalike_hook(chain):
    """Launches inside the block use a copy of the hook at another address, which is yielded. `hookOf` records it."""
    hook = to_hex(os.urandom(18)) + PONS_V3_HOOK_PERMISSIONS
    chain.rpc("anvil_setCode", hook, chain.rpc("eth_getCode", chain.addresses["pons_v3_hook"], "latest"))
    chain.send_as_owner(FACTORY, "setDefaultHook(address)", hook)
    try:
        yield hook
    finally:
        chain.send_as_owner(FACTORY, "setDefaultHook(address)", chain.addresses["pons_v3_hook"])


@contextmanager
def use_lying_factory(chain, launch_fault=None):
    """Upgrades the proxy and yields a `LyingFactory`, which behaves correctly until one of its methods is called.

    With `launch_fault`, each launch takes the full payment and succeeds, but:
    - "keeps_payment" creates nothing, emits nothing and returns an address without code;
    - "keeps_first_buy" launches without the first buy, whatever its minimum output;
    - "ignores_tax" sets the creator tax to 1900 bps, or to 0 if 1900 was requested;
    - "ignores_fee_recipient" makes `chain.owner` the fee recipient.
    """
    original = delegate = chain.addresses["pons_v3_implementation"]
    if launch_fault:
        delegate = _deploy_contract(
            chain, "FaultyLaunchFactory", encode_abi("uint8", LAUNCH_FAULTS.index(launch_fault))
        )
    implementation = _deploy_contract(chain, "LyingFactory", encode_abi("address", delegate))
    chain.send_as_owner(FACTORY, "upgradeTo(address)", implementation)
    try:
        yield LyingFactory(chain)
    finally:
        chain.send_as_owner(FACTORY, "upgradeTo(address)", original)


class LyingFactory:
    def __init__(self, chain):
        self._chain = chain

    def set_result(self, call_data, result):
        """A call with exactly `call_data` returns the bytes `result`. An empty `result` removes the override."""
        self._chain.send_as_owner(FACTORY, "setResult(bytes,bytes)", call_data, result)

    def set_record(self, address, /, copy_from=None, **fields):
        """`getLaunchedToken(address)` returns its current record with `fields` replaced; see `RECORD_FIELDS`.

        With `copy_from`, it starts from that V3 token's record, with `token` set to `address`. Call `set_hook` too.
        """
        values = self._chain.call_contract(self._chain.addresses[FACTORY], GET_LAUNCH, copy_from or address)
        record = dict(zip(RECORD_FIELDS, values, strict=True)) | ({"token": address} if copy_from else {}) | fields
        self.set_result(
            GET_LAUNCH(address), encode_abi(",".join(map(RECORD_FIELDS.__getitem__, record)), *record.values())
        )

    def set_hook(self, token, hook):
        self.set_result(HOOK_OF(token), encode_abi("address", hook))

    def set_fee_escrow(self, escrow):
        """Changes only what `feeEscrow()` returns. The hook still credits `pons_v3_fee_escrow`."""
        self.set_result(Function("feeEscrow()")(), encode_abi("address", escrow))

    def revert_all_calls(self, enabled=True):
        self._chain.send_as_owner(FACTORY, "setRevertsAll(bool)", enabled)

    def emit_launch(self, token, creator=None, pair="ETH", hook=None):
        """Emits `LaunchHook` and `TokenLaunchedInstant` for any address, without a record. Returns the receipt."""
        chain = self._chain
        addresses = (token, creator or chain.owner, chain.resolve_asset(pair), hook or chain.addresses["pons_v3_hook"])
        signature = "emitLaunch(address,address,address,address,int24)"
        return chain.send_as_owner(FACTORY, signature, *addresses, -PONS_V3_OPENING_TICKS["ETH"])

    def open_second_pool(self, token, pair, opening_tick=None):
        """Opens a pool of `token` against `pair` ("ETH" or "USDG") on the pinned hook, and returns it as a launch.

        The owner buys the pool's tokens in the true pool first. The record stays true until
        `set_record(token, pair=...)`. Trade there with `chain.launchpad.swap_in_pool(wallet, launch, side, amount)`.
        """
        chain, hook = self._chain, self._chain.addresses["pons_v3_hook"]
        launch = chain.get_launch(token)._replace(pair=chain.resolve_asset(pair), hook=hook, creator_tax_bps=0)
        _, supply = _buy_tokens_for(chain, token, hook)
        tick = PONS_V3_OPENING_TICKS[pair] if opening_tick is None else opening_tick
        pool = (token, launch.pair, launch.pool_fee, launch.tick_spacing, tick, supply)
        terms = (*pool, chain.owner, 0, False, False, ZERO_ADDRESS, 0)
        chain.send_as_owner(FACTORY, "callAsFactory(address,bytes)", hook, OPEN_POOL(terms))
        return launch


def open_hookless_pool(chain, token, pool_fee=0, tick_spacing=200):
    """Opens a full-range pool of `token` and its pair with no hook, and returns it as a launch.

    The owner buys the pool's tokens in the true pool first, and the new pool opens at that buy's average price.
    Trade there with `chain.launchpad.swap_in_pool(wallet, launch, side, amount)`.
    """
    launch = chain.get_launch(token)._replace(pool_fee=pool_fee, tick_spacing=tick_spacing, hook=ZERO_ADDRESS)
    cost, token_amount = _buy_tokens_for(chain, token, chain.addresses["seeder"])
    chain.contracts.credit_asset(launch.pair, chain.addresses["seeder"], cost)
    amounts = (token_amount, cost) if launch.token < launch.pair else (cost, token_amount)
    key = build_pool_key(launch)
    chain.send_as_owner(
        "pool_manager", f"initialize({POOL_KEY},uint160)", key, isqrt((amounts[1] << 192) // amounts[0])
    )
    chain.send_as_owner("seeder", f"fillV4({POOL_KEY},uint256,uint256)", key, *amounts)
    return launch


def block_sales(chain, token):
    """Transfers of `token` to the pool manager revert. Buys and V4Quoter's quotes still succeed."""
    burn_on_sale(chain, token, 10_000)


def burn_on_sale(chain, token, loss_bps=9000):
    """`token` burns `loss_bps` of each transfer to the pool manager, which V4Quoter does not show. 0 restores it."""
    arguments = encode_abi("address,uint256", chain.addresses["pool_manager"], loss_bps)
    _replace_code(chain, token, "SaleRestrictedToken", arguments)


def overstate_transfers(chain, token):
    """The `Transfer` logs of a buy of `token` show 1% more than the buyer receives."""
    _replace_code(chain, token, "MisreportingToken", chain.contracts.encode_addresses("pool_manager"))


def set_hook_fault(chain, token, reported_bps=None, extra_sale_fee_bps=0):
    """Changes the hook's behaviour in the pool of `token`. The defaults restore it.

    `HookFeeCollected` reports `reported_bps` of the actual charges: 0 for none, 20_000 for double.
    Sales pay `extra_sale_fee_bps` more, which V4Quoter shows and `launches(poolId)` does not.
    """
    launch = chain.get_launch(token)
    _replace_code(chain, launch.hook, "FaultyHook", chain.contracts.encode_addresses(*HOOK_DEPENDENCIES))
    fault = (reported_bps is not None, reported_bps or 0, extra_sale_fee_bps)
    data = Function("setFault(bytes32,(bool,uint32,uint16))")(compute_pool_id(launch), fault)
    chain.contracts.send_transaction(chain.owner, launch.hook, data)


def _buy_tokens_for(chain, token, recipient):
    """Buys `token` as the owner and transfers it to `recipient`. Returns the cost and the token amount."""
    pair = chain.get_launch(token).pair
    cost = ETHER // 10 if pair == ZERO_ADDRESS else 250 * DOLLAR
    chain.contracts.credit_asset(pair, chain.owner, cost)
    balance_before = chain.get_balance(chain.owner, token)
    chain.launchpad.trade_in_pool(chain.owner, token, "buy", cost)
    token_amount = chain.get_balance(chain.owner, token) - balance_before
    chain.contracts.send_transaction(chain.owner, token, TRANSFER(recipient, token_amount))
    return cost, token_amount


@cache
def _load_build():
    return json.loads((ROOT / "tests" / "contracts" / "build.json").read_bytes())


def _deploy_contract(chain, name, arguments):
    code = from_hex(_load_build()[name]["code"]) + arguments
    return chain.contracts.send_transaction(chain.owner, None, code)["contractAddress"]


def _replace_code(chain, address, name, arguments):
    chain.rpc("anvil_setCode", address, chain.rpc("eth_getCode", _deploy_contract(chain, name, arguments), "latest"))
    chain.rpc("evm_mine")
