"""The fields that the browsing results share: a launch's summary, and the blocks that a result covers."""

from fractions import Fraction
from typing import NotRequired, TypedDict

from fly.amounts import BPS, UNLISTED_DECIMALS, Asset, format_amount, format_ratio
from fly.analytics.coverage import Coverage
from fly.analytics.summaries import LaunchSummary
from fly.evm.hashing import to_checksum_address
from fly.launchpads.types import Phase


class CoverageFields(TypedDict):
    from_block: int
    to_block: int
    complete: bool
    confirmed_to_block: int
    about_s: NotRequired[int]
    trades: NotRequired[CoverageFields]


class TokenNames(TypedDict):
    name: str | None
    symbol: str | None


class ImitationFields(TypedDict, total=False):
    imitates: str


class _StableMarketCap(TypedDict, total=False):
    market_cap_usdg: str


class _AgeEstimation(TypedDict, total=False):
    age_estimated: bool


class MarketFields(_StableMarketCap, _AgeEstimation, ImitationFields):
    token: str
    launchpad: str
    state: Phase
    pair: str
    progress_pct: float | None
    price: str | None
    market_cap: str | None
    age_s: int | None


class SummaryFields(MarketFields):
    id: str
    creator_text: TokenNames


def serialize_coverage(coverage: Coverage) -> CoverageFields:
    fields: CoverageFields = {
        "from_block": coverage.from_block,
        "to_block": coverage.to_block,
        "complete": coverage.is_complete,
        "confirmed_to_block": coverage.confirmed_to_block,
    }
    if not coverage.is_complete:
        fields["about_s"] = coverage.duration_seconds
    return fields


def serialize_summary(launch_id: str, summary: LaunchSummary, stable: Asset) -> SummaryFields:
    return {"id": launch_id, **serialize_market(summary, stable), "creator_text": serialize_names(summary)}


def serialize_market(summary: LaunchSummary, stable: Asset) -> MarketFields:
    state, pair = summary.state, summary.state.launch.pair
    market_cap, stable_market_cap = state.price and state.price * state.supply, _StableMarketCap()
    if market_cap and summary.stable_rate:
        stable_market_cap["market_cap_usdg"] = format_rounded(market_cap * summary.stable_rate, stable)
    progress, launch_time = state.progress, summary.launch_time
    estimation: _AgeEstimation = {"age_estimated": True} if launch_time and not launch_time.is_exact else {}
    return {
        "token": to_checksum_address(state.launch.token),
        "launchpad": state.launch.launchpad,
        "state": state.phase,
        "pair": pair.label,
        "progress_pct": None if progress is None else compute_percent(*progress.as_integer_ratio()),
        "price": format_price(state.price, pair),
        "market_cap": format_rounded(market_cap, pair) if market_cap else None,
        **stable_market_cap,
        "age_s": summary.age_seconds,
        **estimation,
        **serialize_imitation(summary),
    }


def serialize_imitation(summary: LaunchSummary) -> ImitationFields:
    return {"imitates": summary.imitated_symbol} if summary.imitated_symbol else {}


def serialize_names(summary: LaunchSummary) -> TokenNames:
    return {"name": summary.name, "symbol": summary.symbol}


def format_price(price: Fraction | None, pair: Asset) -> str | None:
    """Whole units of `pair` for one whole token."""
    return format_rounded(price * 10**UNLISTED_DECIMALS, pair) if price else None


def format_rounded(amount: Fraction, asset: Asset) -> str:
    return format_ratio(amount.numerator, amount.denominator * 10**asset.decimals)


def compute_percent(part: int, total: int) -> float:
    """Rounds down to two decimal places."""
    return float(format_amount(part * BPS // total, 2))
