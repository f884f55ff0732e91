"""What a launchpad adapter reports about a launch, in terms that hold for any launchpad."""

import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Literal, NamedTuple

from fly.amounts import Asset
from fly.core.errors import FlyError
from fly.evm.abi import Log
from fly.evm.hashing import to_checksum_address
from fly.evm.transaction import Step
from fly.rules.intent import Launch

# The last two cannot be traded: the pool's hook is not pinned, or the contracts contradict the factory's record.
type Phase = Literal["curve", "graduating", "pool", "closed", "unpinned_hook", "unverified"]


class CurveState(NamedTuple):
    """A launch's bonding curve at one block. Amounts are base units."""

    is_swept: bool  # it has been emptied
    raised: int
    threshold: int
    pair_reserve: int  # includes the virtual reserve
    token_reserve: int
    reserved_tokens: int  # tokens that the curve never sells


class LaunchState(NamedTuple):
    """A launch at one block. Amounts are base units."""

    launch: Launch
    phase: Phase
    price: Fraction | None  # base units of the pair for one base unit of the token
    # For an unpinned hook or an unverified launch, zero means unknown in these two.
    supply: int
    creator_tax_bps: int
    launched_at: int | None = None  # None where no contract records it
    curve: CurveState | None = None

    @property
    def progress(self) -> Fraction | None:
        if self.curve is None:
            return None
        is_filling = self.phase == "curve" and self.curve.threshold
        return Fraction(self.curve.raised, self.curve.threshold) if is_filling else Fraction(1)

    def get_curve(self) -> CurveState:
        assert self.curve
        return self.curve


class FeeRates(NamedTuple):
    """What one buyer pays on top of the price."""

    curve_fee_bps: int
    pool_fee_bps: int
    creator_tax_bps: int
    snipe_tax_bps: int = 0
    snipe_wait_s: int = 0  # also set where `snipe_tax_bps` could not be measured


class Fill(NamedTuple):
    """A trade on a curve. The fee and the taxes are in the pair asset."""

    spent: int
    received: int
    fee: int
    creator_tax: int
    snipe_tax: int
    impact_bps: int


class TradeResult(NamedTuple):
    """What a transaction's logs show, whether it was simulated or mined."""

    amount_in: int
    amount_out: int
    asset_out: str
    launch_state: str = ""  # where the launch has left its curve


class RawTokenMetadata(NamedTuple):
    """Untrusted text, not yet sanitized. None where it could not be read."""

    logo: bytes | None
    description: bytes | None
    links: dict[str, bytes]


class PendingFees(NamedTuple):
    """The fee recipient's share of what has not been swept."""

    amount: int
    tokens: int  # the operator sells these for the pair asset when it sweeps
    sweep: Step | None  # None unless the fee recipient may sweep


class PairTerms(NamedTuple):
    supply: int
    virtual_reserve: int
    threshold: int | None = None  # of the graduation


class LaunchTerms(NamedTuple):
    """A rate is None where it does not apply, or where no contract is known to report it."""

    is_open: bool  # to the requested wallet
    launch_fee: int
    supply: int
    pricing: str  # one sentence on how the price is set
    pairs: dict[Asset, PairTerms]  # those that the launchpad accepts
    curve_fee_bps: int | None = None
    pool_fee_bps: int | None = None
    protocol_share_bps: int | None = None
    max_creator_tax_bps: int | None = None
    snipe_tax_bps: int | None = None
    snipe_tax_seconds: int | None = None


class LaunchRequest(NamedTuple):
    """What a creator chooses."""

    texts: Mapping[str, str]
    pair: Asset
    creator_tax_bps: int
    fee_recipient: str
    first_buy: int
    launchpad: str


class LaunchQuote(NamedTuple):
    fee: int
    first_buy: Fill
    build_step: Callable[[int], Step]  # takes the first buy's minimum output


class LaunchCreated(NamedTuple):
    """Addresses are 20 bytes here and in the other events, as the index stores them."""

    log: Log
    token: bytes
    venue: bytes  # where trading starts: a curve, or a pool's id
    creator: bytes
    pair: bytes
    opening_value: int  # the market cap at launch, in the pair asset; it has a similar value for every pair
    threshold: int | None = None  # of the graduation


class PhaseChanged(NamedTuple):
    log: Log
    token: bytes
    phase: Phase


class CurveFill(NamedTuple):
    """A trade as a curve's event reports it. The launchpad's own has no addresses."""

    is_buy: bool
    sender: bytes | None
    recipient: bytes | None
    amount: int  # of the pair: paid including `charges`, or received net of them
    tokens: int
    charges: int


def require_tradable(state: LaunchState) -> None:
    launchpad = state.launch.launchpad
    if state.phase == "closed":
        raise FlyError("launch_closed", "The launchpad's owner has closed this launch, so it cannot be traded.")
    if state.phase == "unpinned_hook":
        hook = to_checksum_address(state.launch.pool.hooks)
        message = f"This launch's pool has the hook {hook}, which the deployment does not pin, so it cannot be traded."
        raise FlyError("unpinned_hook", message)
    if state.phase == "unverified":
        message = f"The {launchpad} factory's record of this token contradicts the chain, so it cannot be traded."
        raise FlyError("unverified_launch", message)


def create_unknown_launch_error(token_label: str, launchpad: str, hint: str = "") -> FlyError:
    return FlyError("unknown_launch", f"{token_label} is not a launch of {launchpad}.{hint}")


def create_missing_launchpad_error(launchpad: str) -> FlyError:
    return FlyError("unknown_launchpad", f"FLY_DEPLOYMENT lacks {launchpad}, so this operation cannot be settled.")


def parse_launch_id(text: str) -> tuple[int, int] | None:
    """The block and the log index of the launch's event; None where `text` is no launch id."""
    match = re.fullmatch(r"([0-9]{1,15})-([0-9]{1,9})", text)
    return (int(match[1]), int(match[2])) if match else None
