"""The Pons V2 views, events and errors that Fly reads. The calls that it signs are in rules/decoders/pons.py."""

from typing import NamedTuple

from fly.evm.abi import Event, Function
from fly.evm.reverts import PRICE_MOVED, RevertReasons
from fly.rules.decoders.pons import LINKS as LINKS

ON_CURVE, SWEPT, IN_POOL, RESCUED = range(4)
MAX_TEXT_BYTES = {"name": 64, "symbol": 16, "logo": 512, "description": 2048} | dict.fromkeys(LINKS, 256)


class LaunchRecord(NamedTuple):
    token: str
    curve: str
    creator: str
    fee_recipient: str
    pair: str
    threshold: int
    pool_fee: int
    tick_spacing: int
    creator_tax_bps: int
    buyback: bool
    phase: int
    swept_pair: int
    swept_tokens: int
    swept_at: int
    exists: bool


class FeePolicy(NamedTuple):
    protocol_recipient: str
    protocol_share_bps: int
    buyback_bps: int
    hook_fee_bps: int
    buyback_impact_bps: int


def _define_uint_view(signature: str) -> Function:
    return Function(signature, "uint256")


_FEE_POLICY = "address,uint16,uint16,uint16,uint16"

# The factory
RECORD = Function(
    "getLaunchedToken(address)",
    "address,address,address,address,address,uint256,uint24,int24,uint16,bool,uint8,uint256,uint256,uint256,bool",
)
FEE_POLICY = Function("getLaunchFeePolicy(address)", _FEE_POLICY)
CONFIG = Function("getLaunchConfig(uint256)", "uint256,uint256,uint256,uint256,uint24,int24,bool")
PAIR_ECONOMICS = Function("pairTokenEconomics(address)", "uint256,uint256,uint8")
PAIR_APPROVED = Function("approvedPairTokens(address)", "bool")
ECONOMICS = Function("previewLaunchEconomics(uint256,address)", "bytes32")
CAN_LAUNCH = Function("canLaunch(address)", "bool")
FORWARDER = Function("launchForwarder()", "address")
LAUNCH_FEE = _define_uint_view("launchFee()")
MAX_CREATOR_TAX = _define_uint_view("maxCreatorTaxBps()")
SNIPE_TAX_START = _define_uint_view("snipeTaxStartBps()")
SNIPE_TAX_SECONDS = _define_uint_view("snipeTaxSeconds()")  # each curve has its own too
LAUNCHED = Event("TokenLaunched(address,address,address,address,uint256,uint256)", indexed=3)
LAUNCH_SWEPT = Event("LaunchSwept(address,uint256,uint256)", indexed=1)
POOL_OPENED = Event("PoolGraduated(address,uint256,uint256,uint256)", indexed=1)
LAUNCH_RESCUED = Event("LaunchGraduationRescued(address,address,uint256,uint256)", indexed=2)
FEE_RECIPIENT_CHANGED = Event("CreatorFeeRecipientUpdated(address,address,address)", indexed=3)

# A curve
RESERVES = Function("getReserves()", "uint256,uint256")
VIRTUAL_RESERVE = _define_uint_view("phantomQuote()")
RAISED = _define_uint_view("realQuoteReserve()")
SUPPLY = _define_uint_view("launchSupply()")
LAUNCHED_AT = _define_uint_view("launchedAt()")
CURVE_FEE = _define_uint_view("feeBps()")
SNIPE_TAX = _define_uint_view("currentSnipeTaxBps(address)")
CURVE_FEES = _define_uint_view("quoteFeeBalance()")
CURVE_TAX = _define_uint_view("creatorTaxBalance()")
CURVE_BUYBACK = _define_uint_view("buybackQuoteBalance()")
BOUGHT = Event("CurveBuy(address,address,uint256,uint256,uint256,uint256)", indexed=2)
SOLD = Event("CurveSell(address,address,uint256,uint256,uint256,uint256)", indexed=2)
BOUGHT_BACK = Event("BuybackLocked(uint256,uint256)", indexed=0)
GRADUATION_FAILED = Event("AutoGraduationFailed(address,uint256)", indexed=1)

# The hook
CURRENT_FEE_POLICY = Function("currentFeePolicy()", _FEE_POLICY)
BUYBACK_VAULT = Function[str]("buybackVault()", "address")
POOL_FEES = _define_uint_view("pendingFees(bytes32,address)")
POOL_TAX = _define_uint_view("pendingCreatorTax(bytes32,address)")
POOL_BUYBACK = _define_uint_view("pendingBuyback(bytes32,address)")
HOOK_FEE = Event("HookFeeCollected(bytes32,address,uint256,uint256)", indexed=1)

# The fee escrow
CREDITED_ETH = _define_uint_view("balanceOf(address)")
CREDITED_TOKEN = _define_uint_view("balanceOfToken(address,address)")
CLAIMED = Event("Claimed(address,uint256)", indexed=1)

# A token. Its strings are read as bytes, since nothing makes them valid UTF-8.
TOKEN_INFO = Function("getTokenInfo()", "address,bytes,bytes,(bytes,bytes,bytes,bytes,bytes)")

ERRORS: RevertReasons = {
    "SlippageExceeded(uint256,uint256)": PRICE_MOVED,
    "CurveGraduated()": "the curve is full, so the token has left it",
    "AlreadyGraduated()": "the launch has already left its curve",
    "WrongGraduationPhase()": "someone else has already made this step of the graduation",
    "NotReadyToGraduate()": "the curve is not full yet",
    "InsufficientInputAmount()": "the amount is too small to trade",
    "InsufficientOutputAmount()": "the amount is too small to return anything",
    "InsufficientLiquidity()": "the curve cannot cover this amount",
    "NativeValueMismatch(uint256,uint256)": "the ETH sent is not what the contract asks for now",
    "LaunchFeeNotPaid()": "the launch fee has changed",
    "LaunchEconomicsMismatch(bytes32,bytes32)": "the launchpad's terms have changed",
    "LaunchConfigDisabled()": "the launchpad has turned this kind of launch off",
    "NotWhitelisted()": "the launchpad does not let this wallet launch",
    "NotApprovedLauncher()": "the launchpad does not let this wallet launch",
    "NotLaunchForwarder()": "the launchpad has replaced its forwarder",
    "PairTokenNotApproved()": "the launchpad does not accept this pair asset",
    "CreatorTaxTooHigh()": "the creator tax is above the launchpad's limit",
    "InvalidTokenParams()": "the launchpad refuses the name or the symbol",
    "NoBalance()": "there is nothing to claim",
    "InternalSwapRequiresOperator()": "only the launchpad's operator may sweep these fees",
    "NotFeeSweepOperator()": "only the fee recipient or the launchpad's operator may sweep",
    "TransferFailed()": "the recipient does not accept ETH",
}
