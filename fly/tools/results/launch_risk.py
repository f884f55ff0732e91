"""A launch's risk report."""

from fractions import Fraction
from typing import Literal, NotRequired, TypedDict, cast

from fly.amounts import Asset, compute_shortfall_bps
from fly.analytics.earlier_launches import EarlierLaunch, EarlierLaunches
from fly.analytics.holders import EARLY_BUY_SECONDS, Trader
from fly.analytics.launch_risk import NameCollisions, RiskReport, RoundTrip
from fly.core.errors import FlyError
from fly.evm.abi import to_hex
from fly.evm.hashing import to_checksum_address
from fly.index.history.aggregates import BuyerGroup
from fly.launchpads.types import LaunchState, Phase
from fly.tools.results.common import ToolResult
from fly.tools.results.size import SIZE_BUDGET, measure_size
from fly.tools.results.summary import (
    CoverageFields,
    SummaryFields,
    TokenNames,
    compute_percent,
    serialize_coverage,
    serialize_summary,
)


class HolderRow(TypedDict):
    address: str
    amount: str
    share_pct: float
    is_creator: NotRequired[bool]


class _ReservedShares(TypedDict):
    """One key for each role of `assign_reserved_roles`. None where the launchpad has no such contract."""

    curve_pct: float | None
    pool_pct: float | None
    locker_pct: float | None
    fees_pct: float | None
    vault_pct: float | None
    burnt_pct: float | None
    contracts_pct: float | None


class HolderFields(_ReservedShares):
    count: int | None
    top: list[HolderRow]
    top_pct: float


class FallFields(TypedDict):
    creator_pct: float | None
    first_seconds_pct: float | None
    top_ten_pct: float | None
    assumes: NotRequired[Literal["constant_liquidity"]]


class _Verification(TypedDict, total=False):
    unverified_buys: int


class TraderRow(_Verification):
    address: str
    trade_count: int
    paid: str
    received: str
    share_pct: float
    is_creator: NotRequired[bool]


class CreatorFields(_Verification):
    address: str
    share_pct: float
    bought: str
    sold: str
    moved_out: str
    sold_pct: float
    paid: str
    proceeds: str
    fee_recipient: str


class _BuyerFields(TypedDict):
    wallets: int
    bought_pct: float
    held_now_pct: float
    buyers: int


class EarlyBuyerFields(_BuyerFields):
    seconds: int


class SameBlockFields(_BuyerFields):
    blocks: int
    most_wallets_in_one: int


class _Truncation(TypedDict, total=False):
    has_more: bool


class _CreatorRecordFields(TypedDict):
    creator_bought_pct: float | None
    creator_sold_pct: float | None
    creator_held_pct: float | None
    creator_paid: str | None
    creator_proceeds: str | None


class EarlierLaunchRow(SummaryFields, _CreatorRecordFields):
    pass


class EarlierLaunchFields(_Truncation):
    count: int
    states: dict[Phase, int]
    latest: list[EarlierLaunchRow]
    complete: bool


class TaxFields(TypedDict):
    curve_fee_bps: int | None
    pool_fee_bps: int
    creator_tax_bps: int
    snipe_tax_bps: int
    snipe_window_s: int


class NameCollisionRow(TypedDict):
    id: str
    token: str
    creator_text: TokenNames


class NameCollisionFields(TypedDict):
    earlier: int
    later: int
    oldest: list[NameCollisionRow]
    covers: CoverageFields


class RoundTripFields(TypedDict, total=False):
    """Either the first three keys or the last two."""

    paid: str
    returned: str
    cost_bps: int
    no_trade: str
    reason: str


class InspectionResult(SummaryFields, ToolResult):
    floor_pct: float | None
    fall_if_sold: FallFields
    holders: HolderFields
    top_traders: list[TraderRow] | None
    creator: CreatorFields
    first_seconds: EarlyBuyerFields | None
    same_block: SameBlockFields | None
    earlier_launches: EarlierLaunchFields
    taxes: TaxFields
    same_name: NameCollisionFields
    round_trip: RoundTripFields
    covers: CoverageFields


def serialize_risk_report(report: RiskReport, stable: Asset) -> InspectionResult:
    """Rows of similar names, and then of top traders, are dropped until the result fits the size budget."""
    state, rates = report.summary.state, report.fee_rates
    traders = [_serialize_trader(trader, state) for trader in report.traders.top]
    result: InspectionResult = {
        **serialize_summary(report.id, report.summary, stable),
        "floor_pct": _serialize_fall(report.downside.all_holders),
        "fall_if_sold": _serialize_falls(report),
        "holders": _serialize_holders(report),
        "top_traders": traders if report.coverage.is_complete else None,
        "creator": _serialize_creator(report),
        "first_seconds": _serialize_early_buyers(report.early_buyers, state.supply),
        "same_block": _serialize_same_block_buyers(report.same_block_buyers, state.supply),
        "earlier_launches": _serialize_earlier_launches(report.earlier_launches, stable),
        "taxes": {
            "curve_fee_bps": rates.curve_fee_bps if state.launch.has_curve else None,
            "pool_fee_bps": rates.pool_fee_bps,
            "creator_tax_bps": rates.creator_tax_bps,
            "snipe_tax_bps": rates.snipe_tax_bps,
            "snipe_window_s": report.snipe_window_seconds,
        },
        "same_name": _serialize_name_collisions(report.name_collisions),
        "round_trip": _serialize_round_trip(report.round_trip, state.launch.pair),
        "covers": serialize_coverage(report.coverage),
    }
    for rows in (result["same_name"]["oldest"], traders):
        while rows and measure_size(result) > SIZE_BUDGET:
            rows.pop()
    return result


def _serialize_fall(fall: Fraction | None) -> float | None:
    return None if fall is None else compute_percent(*fall.as_integer_ratio())


def _serialize_falls(report: RiskReport) -> FallFields:
    downside = report.downside
    fields: FallFields = {
        "creator_pct": _serialize_fall(downside.creator),
        "first_seconds_pct": _serialize_fall(downside.early_buyers),
        "top_ten_pct": _serialize_fall(downside.top_holders),
    }
    if report.summary.state.phase == "pool":
        fields["assumes"] = "constant_liquidity"
    return fields


def _serialize_trader(trader: Trader, state: LaunchState) -> TraderRow:
    row: TraderRow = {
        "address": to_checksum_address(trader.wallet),
        "trade_count": trader.trade_count,
        "paid": state.launch.pair.format(trader.paid),
        "received": state.launch.pair.format(trader.received),
        "share_pct": compute_percent(trader.balance, state.supply),
        **_serialize_verification(trader.unverified_count),
    }
    if trader.wallet == state.launch.creator:
        row["is_creator"] = True
    return row


def _serialize_verification(unverified_count: int) -> _Verification:
    return {"unverified_buys": unverified_count} if unverified_count else {}


def _serialize_holders(report: RiskReport) -> HolderFields:
    holders, launch, supply = report.holders, report.summary.state.launch, report.summary.state.supply
    rows = []
    for wallet, balance in holders.top_balances.items():
        row: HolderRow = {
            "address": to_checksum_address(wallet),
            "amount": Asset(launch.token).format(balance),
            "share_pct": compute_percent(balance, supply),
        }
        if wallet == launch.creator:
            row["is_creator"] = True
        rows.append(row)
    shares = {f"{role}_pct": compute_percent(balance, supply) for role, balance in holders.reserved_balances.items()}
    return {
        "count": holders.holder_count if report.coverage.is_complete else None,
        "top": rows,
        "top_pct": compute_percent(sum(holders.top_balances.values()), supply),
        **cast("_ReservedShares", dict.fromkeys(_ReservedShares.__annotations__) | shares),
    }


def _serialize_creator(report: RiskReport) -> CreatorFields:
    activity, launch, supply = report.traders.creator, report.summary.state.launch, report.summary.state.supply
    token = Asset(launch.token)
    return {
        "address": to_checksum_address(launch.creator),
        "share_pct": compute_percent(report.holders.creator_balance, supply),
        "bought": token.format(activity.bought),
        "sold": token.format(activity.sold),
        "moved_out": token.format(activity.transferred_out),
        "sold_pct": compute_percent(activity.sold, supply),
        "paid": launch.pair.format(activity.paid),
        "proceeds": launch.pair.format(activity.proceeds),
        "fee_recipient": to_checksum_address(launch.fee_recipient),
        **_serialize_verification(report.traders.creator_unverified_count),
    }


def _serialize_early_buyers(group: BuyerGroup | None, supply: int) -> EarlyBuyerFields | None:
    return {"seconds": EARLY_BUY_SECONDS, **_serialize_buyers(group, supply)} if group else None


def _serialize_same_block_buyers(group: BuyerGroup | None, supply: int) -> SameBlockFields | None:
    if group is None:
        return None
    buyers = _serialize_buyers(group, supply)
    return {"blocks": group.block_count, "most_wallets_in_one": group.max_wallets_per_block, **buyers}


def _serialize_buyers(group: BuyerGroup, supply: int) -> _BuyerFields:
    return {
        "wallets": group.wallet_count,
        "bought_pct": compute_percent(group.bought, supply),
        "held_now_pct": compute_percent(group.current_balance, supply),
        "buyers": group.buyer_count,
    }


def _serialize_earlier_launches(launches: EarlierLaunches, stable: Asset) -> EarlierLaunchFields:
    truncation: _Truncation = {"has_more": True} if launches.has_more else {}
    return {
        "count": launches.phase_counts.total(),
        **truncation,
        "states": dict(launches.phase_counts),
        "latest": [
            {**serialize_summary(each.id, each.summary, stable), **_serialize_creator_record(each)}
            for each in launches.latest
        ],
        "complete": launches.is_complete,
    }


def _serialize_creator_record(launch: EarlierLaunch) -> _CreatorRecordFields:
    if launch.creator_record is None:
        return cast("_CreatorRecordFields", dict.fromkeys(_CreatorRecordFields.__annotations__))
    record, state = launch.creator_record, launch.summary.state
    return {
        "creator_bought_pct": compute_percent(record.bought, state.supply),
        "creator_sold_pct": compute_percent(record.sold, record.bought or 1)
        if record.bought or not record.sold
        else None,
        "creator_held_pct": compute_percent(record.balance, state.supply),
        "creator_paid": state.launch.pair.format(record.paid),
        "creator_proceeds": state.launch.pair.format(record.proceeds),
    }


def _serialize_name_collisions(collisions: NameCollisions) -> NameCollisionFields:
    return {
        "earlier": collisions.earlier_count,
        "later": collisions.later_count,
        "oldest": [
            {
                "id": row.id,
                "token": to_checksum_address(to_hex(row.token)),
                "creator_text": {"name": row.name, "symbol": row.symbol},
            }
            for row in collisions.oldest
        ],
        "covers": serialize_coverage(collisions.coverage),
    }


def _serialize_round_trip(round_trip: RoundTrip | FlyError, pair: Asset) -> RoundTripFields:
    if isinstance(round_trip, FlyError):
        return {"no_trade": round_trip.code, "reason": round_trip.message}
    return {
        "paid": pair.format(round_trip.paid),
        "returned": pair.format(round_trip.returned),
        "cost_bps": compute_shortfall_bps(round_trip.returned, round_trip.paid),
    }
