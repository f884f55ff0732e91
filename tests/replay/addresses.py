"""The deployment's addresses as integers, and the addresses of each copy of a tape."""

from tests.support.market import MAINNET

_PONS_V2, _PONS_V3 = (MAINNET["launchpads"][name]["contracts"] for name in ("pons-v2", "pons-v3"))
_CONTRACTS = MAINNET["contracts"]


def _get_address(entry):
    return int(entry["address"], 16)


FACTORY, FORWARDER, HOOK, FEE_ESCROW = (
    _get_address(_PONS_V2[name]) for name in ("factory", "forwarder", "hook", "fee_escrow")
)
V3_FACTORY, V3_HOOK = _get_address(_PONS_V3["factory"]), _get_address(_PONS_V3["hook"])
MULTICALL, STATE_VIEW, V3_QUOTER, V4_QUOTER, WETH = (
    _get_address(_CONTRACTS[name]) for name in ("multicall", "state_view", "v3_quoter", "v4_quoter", "weth")
)
ETH, USDG = map(_get_address, MAINNET["assets"][:2])
# The pinned code hash of each deployed contract, or None.
CODE_HASHES = {
    _get_address(entry): entry.get("code_hash")
    for entry in (*_PONS_V2.values(), *_PONS_V3.values(), *_CONTRACTS.values(), MAINNET["assets"][1])
}

_ADDRESS_COUNT = 2**160
_COPY_OFFSET = 0x9E3779B97F4A7C15F39CC0605CEDC8341082276B
_SHARED_ADDRESSES = frozenset((ETH, *CODE_HASHES))


def shift_address(address, copy_index):
    """A tape's `address` in copy `copy_index`; a negative index inverts this. Copy 0 is the tape itself."""
    if address in _SHARED_ADDRESSES or address >= _ADDRESS_COUNT:
        return address
    return (address + copy_index * _COPY_OFFSET) % _ADDRESS_COUNT


def format_address(address):
    return f"0x{address:040x}"
