"""The interface of contracts/Session.sol and of its factory, and the addresses that follow from their code."""

from typing import NamedTuple

from fly.core.errors import FlyError
from fly.deployment import Deployment
from fly.evm.abi import Event, Function, encode_abi, from_hex, to_hex
from fly.evm.batch import load_creation_code
from fly.evm.hashing import keccak
from fly.evm.reverts import PRICE_MOVED, RevertReasons
from fly.rules.decoders.session import TRADE as TRADE

# The standard deterministic deployer. It takes a salt followed by creation code.
DEPLOYER = "0x4e59b44847b379578588920ca78fbf26c0b4956c"
FACTORY_SALT = bytes(32)
PINNED_CONTRACTS = ("factory", "hook", "weth", "router", "permit2", "state_view")
V2_LAUNCHPAD, V3_LAUNCHPAD = "pons-v2", "pons-v3"
# The frozen build of the contracts that trade only V2. The addresses of existing sessions depend on its bytes.
V2_ONLY_BUILD = "v2-only.json"

_LIMITS = "(address,uint40,uint16,uint16,uint16,bool)"
_RULE = "(address,bool,bool,uint128,uint128,uint128,uint128)"
_V3_PINS = "(address,address,uint24,int24)"
_TOKEN_STATUS = f"({_RULE},address,uint256,uint256,uint256,uint256)"

TRADED = Event("Traded(address,bool,uint256,uint256)", indexed=1)  # token, buy, spent, received

STATUS = Function("status()", f"(address,bool,uint256,{_LIMITS},uint256,uint256,uint256,{_LIMITS})")
TOKEN_STATUS = Function("tokenStatus(address)", _TOKEN_STATUS)
OVERVIEW = Function("overview(uint256)", f"{_TOKEN_STATUS}[],{_RULE}[]")

SET_LIMITS = Function(f"setLimits({_LIMITS},{_RULE}[])")
APPLY_WIDENING = Function("applyWidening()")
REVOKE = Function("revoke()")
RESCUE = Function("rescue(address)")

# Not in a V2-only session
ORIGIN = Function("getOrigin()", f"{_V3_PINS},uint256")  # and the salt
SET_LIMITS_WITH_PAIRS = Function(f"setLimits({_LIMITS},{_RULE}[],address[])")

# The factories
CREATE = Function(f"create(uint256,uint32,{_LIMITS},{_RULE}[],address[])", "address")
CREATE_V2_ONLY = Function(f"create(uint256,uint32,{_LIMITS},{_RULE}[])", "address")
IS_SESSION = Function("isSession(address)", "bool")

ERRORS: RevertReasons = {
    "Revoked()": "the owner has revoked the session",
    "NotSessionKey(address)": "the sender is not the session's key",
    "Expired(uint256,uint256)": "the session has expired",
    "DeadlinePassed(uint256,uint256)": "the plan's deadline has passed",
    "SlippageAboveLimit(uint256,uint256)": "the slippage is above the session's limit",
    "NothingToTrade(uint256,uint256)": "the amount or its minimum output is zero",
    "NotALaunch(address)": "a session trades only the tokens of the launchpads that it pins",
    "UnpinnedHook(address,address)": "the launch's hook is not the one that the session pins",
    "UnconfirmedPool(address,address)": "the pinned hook does not confirm the pool that the factory names",
    "PairMismatch(address,address,address)": (
        "the token's first rule or first buy in this session fixed another V3 pair for it, or none"
    ),
    "PairHasFloor(address)": "the launch's pair is a token with a minimum price, so a V3 buy cannot spend it",
    "NotTrading(address,uint256)": "the launch has left its curve and has no pool",
    "PairNotListed(address)": "the session has no cap for this launch's pair asset",
    "TokenNotListed(address)": "the session buys only tokens that its owner has listed, and this is not one",
    "AboveTradeCap(address,uint256,uint256)": "the amount is above the session's cap for one trade",
    "AboveDailyCap(address,uint256,uint256)": "the amount is above what is left of the session's cap for 24 hours",
    "NoTradesLeft(uint256)": "the session has made all the trades that it may in 24 hours",
    "AboveBought(address,uint256,uint256)": "the amount is more than the session bought of this token",
    "NotApproved(address,uint256,uint256)": "the owner's approval of this token for the session is too small",
    "AboveBalance(address,uint256,uint256)": "the owner holds too little of this token (ETH counts only as WETH)",
    "InexactTransfer(address,uint256,uint256)": "the token moves a different amount than it is asked to",
    "SnipeTaxAboveSlippage(uint256,uint256)": "the launch's snipe tax is still above the slippage",
    "TooLittleReceived(uint256,uint256)": PRICE_MOVED,
    "ImpactAboveLimit(uint256,uint256)": "the price impact is above the session's limit",
    "PriceBelowFloor(uint256,uint256)": "the price is below the owner's minimum for selling this token",
    "PriceAboveCeiling(uint256,uint256)": "the price is above the owner's maximum for buying this token",
    "ReentrancyGuardReentrantCall()": "a token called back in the middle of the trade",
    "EthNotAccepted()": "a session holds no ETH; the owner keeps it, as WETH",
    "NotOwner(address)": "only the session's owner may do this",
    "NotSessionFactory(address)": "only the session factory may do this",
    "SessionExists(address)": "this owner already has a session with this salt",
    "DelayTooShort(uint256,uint256)": "the delay must be at least an hour",
    "KeyIsOwner()": "the session's key must not be the owner's own",
    "LimitTooHigh(uint256,uint256)": "a limit is higher than any session allows",
    "BadRule(address)": "a rule names an address that is not a token, or gives caps to an uncapped one",
    "NothingPending()": "no widening is waiting",
    "TooEarly(uint256,uint256)": "the widening's delay has not passed yet",
}


class V3Pins(NamedTuple):
    factory: str
    hook: str
    pool_fee: int
    tick_spacing: int


def get_v3_pins(deployment: Deployment) -> V3Pins | None:
    """None selects the V2-only contracts."""
    if not (config := deployment.launchpads.get(V3_LAUNCHPAD)):
        return None
    contracts, launch = config.contracts, config.launch
    return V3Pins(contracts["factory"], contracts["hook"], launch["pool_fee"], launch["tick_spacing"])


def require_session_support(deployment: Deployment) -> None:
    if V2_LAUNCHPAD not in deployment.launchpads:
        message = f"A session pins the contracts of {V2_LAUNCHPAD}, so FLY_DEPLOYMENT must include that launchpad."
        raise FlyError("sessions_unsupported", message)


def build_factory_code(deployment: Deployment, v3_pins: V3Pins | None) -> bytes:
    return _build_creation_code("SessionFactory", deployment, v3_pins)


def compute_factory_address(deployment: Deployment) -> str:
    """The factory of new sessions."""
    return compute_pinned_factory_address(deployment, get_v3_pins(deployment))


def compute_pinned_factory_address(deployment: Deployment, v3_pins: V3Pins | None) -> str:
    """Only this code with these pinned contracts can be at this address, so it needs no code hash."""
    return _compute_create2_address(DEPLOYER, FACTORY_SALT, build_factory_code(deployment, v3_pins))


def compute_session_address(deployment: Deployment, v3_pins: V3Pins | None, owner: str, salt: int) -> str:
    arguments = encode_abi("address,uint256", owner, salt) if v3_pins else encode_abi("address", owner)
    code = _build_creation_code("Session", deployment, v3_pins) + arguments
    return _compute_create2_address(compute_pinned_factory_address(deployment, v3_pins), salt.to_bytes(32), code)


def list_pinned_addresses(deployment: Deployment) -> list[str]:
    """Those of every session, so none of V3's."""
    require_session_support(deployment)
    contracts = {**deployment.contracts, **deployment.launchpads[V2_LAUNCHPAD].contracts}
    return [contracts[name] for name in PINNED_CONTRACTS]


def _build_creation_code(contract: str, deployment: Deployment, v3_pins: V3Pins | None) -> bytes:
    pins = b"".join(encode_abi("address", address) for address in list_pinned_addresses(deployment))
    if v3_pins is None:
        return from_hex(load_creation_code(contract, V2_ONLY_BUILD)) + pins
    return from_hex(load_creation_code(contract)) + pins + encode_abi(_V3_PINS, v3_pins)


def _compute_create2_address(creator: str, salt: bytes, code: bytes) -> str:
    # https://eips.ethereum.org/EIPS/eip-1014
    return to_hex(keccak(b"\xff" + from_hex(creator) + salt + keccak(code))[12:])
