"""The Pons V3 views and events that differ from V2's. The calls that Fly signs are in rules/decoders/pons_v3.py."""

from typing import NamedTuple

from fly.evm.abi import Event, Function
from fly.evm.erc20 import TOTAL_SUPPLY as TOTAL_SUPPLY

# No getter is known for it.
SNIPE_WINDOW_SECONDS = 3


class PoolRecord(NamedTuple):
    """The hook's record of a pool, which is frozen at launch."""

    is_registered: bool
    is_token_first: bool
    token: str
    pair: str
    fee_recipient: str
    buyback_recipient: str
    creator_tax_bps: int
    protocol_share_bps: int
    buyback_bps: int
    hook_fee_bps: int


# The factory. CONFIG and PAIR_ECONOMICS have V2's selectors and other results.
HOOK_OF = Function[str]("hookOf(address)", "address")
DEFAULT_HOOK = Function[str]("defaultHook()", "address")
ESCROW = Function[str]("feeEscrow()", "address")
CONFIG = Function("getLaunchConfig(uint256)", "uint256,uint24,int24,int24,bool")
PAIR_ECONOMICS = Function("pairTokenEconomics(address)", "uint8,int24,uint256")
LAUNCHED = Event("TokenLaunchedInstant(address,address,address,uint256,uint256,int24)", indexed=3)

# The hook. Only the first ten words of its record are read.
POOL_RECORD = Function("launches(bytes32)", "bool,bool,address,address,address,address,uint16,uint16,uint16,uint16")

# A token. Its strings are read as bytes, since nothing makes them valid UTF-8.
LOGO = Function[bytes]("logo()", "bytes")
DESCRIPTION = Function[bytes]("description()", "bytes")
SOCIALS = Function("socials()", "bytes,bytes,bytes,bytes,bytes")
