"""A page of a wallet's positions."""

from collections.abc import Mapping
from typing import NotRequired, TypedDict

from fly.amounts import Asset
from fly.analytics.positions import PositionPage, TokenPosition, Totals
from fly.core.errors import FlyError
from fly.evm.hashing import to_checksum_address
from fly.launchpads.types import Phase
from fly.strategies.protection import Protection
from fly.tools.results.common import ProtectionFields, ToolResult, serialize_protection
from fly.tools.results.portfolio import (
    ExcludedAmounts,
    ProgressFields,
    compute_return_pct,
    serialize_excluded,
    serialize_progress,
    serialize_totals,
)
from fly.tools.results.size import take_fitting_rows
from fly.tools.results.summary import (
    CoverageFields,
    ImitationFields,
    TokenNames,
    format_price,
    format_rounded,
    serialize_coverage,
    serialize_imitation,
    serialize_names,
)

_OLDER_TOKENS_HINT = "A token that last moved before covers.from_block may be missing, unless Fly bought it."


class _StableExitValue(TypedDict, total=False):
    exit_value_usdg: str


class _ProfitFields(_StableExitValue):
    cost: str | None
    exit_value: str | None
    unrealised: str | None
    no_exit: NotRequired[str]


class PositionRow(ImitationFields, _ProfitFields):
    id: str
    token: str
    launchpad: str
    state: Phase
    pair: str
    price: str | None
    creator_text: TokenNames
    amount: str
    realised: str | None
    return_pct: float | None
    unknown_cost_amount: NotRequired[str]
    unknown_cost_proceeds: NotRequired[str]
    protection: NotRequired[ProtectionFields]
    pending: NotRequired[str]


class PositionTotals(ExcludedAmounts):
    cost: str
    exit_value: str
    unrealised: str
    realised: str
    return_pct: float | None


class PositionsResult(ProgressFields, ToolResult):
    wallet: str
    totals: dict[str, PositionTotals]
    open_count: int
    closed_count: int
    dust_count: int
    positions: list[PositionRow]
    covers: CoverageFields
    next_cursor: NotRequired[str]


def serialize_position_page(
    holder: str, page: PositionPage, protections: Mapping[str, Protection], stable: Asset
) -> PositionsResult:
    """`protections` are by token. The page ends at the first position that exceeds the size budget."""
    portfolio = page.portfolio
    open_count = sum(bool(each.balance) for each in portfolio.holdings)
    progress = serialize_progress(portfolio, page.requested_block, len(page.totals), _OLDER_TOKENS_HINT)
    result: PositionsResult = {
        "wallet": to_checksum_address(holder),
        "totals": serialize_totals(page.totals, _serialize_pair_totals),
        "open_count": open_count,
        "closed_count": len(portfolio.holdings) - open_count,
        "dust_count": portfolio.dust_count,
        **progress,
        "positions": [],
        "covers": serialize_coverage(page.coverage),
    }
    rows = take_fitting_rows(result, (_serialize_position(each, protections, stable) for each in page.positions))
    result["positions"] = rows
    next_cursor = page.positions[len(rows)].cursor if len(rows) < len(page.positions) else page.next_cursor
    if next_cursor:
        result["next_cursor"] = f"{next_cursor.offset}-{next_cursor.order_id}"
    return result


def _serialize_pair_totals(totals: Totals, pair: Asset) -> PositionTotals:
    return {
        "cost": pair.format(totals.cost),
        "exit_value": pair.format(totals.exit_value),
        "unrealised": pair.format(totals.unrealised),
        "realised": pair.format(totals.realised),
        "return_pct": compute_return_pct(totals),
        **serialize_excluded(totals, pair),
    }


def _serialize_position(position: TokenPosition, protections: Mapping[str, Protection], stable: Asset) -> PositionRow:
    summary, basis, totals = position.valuation.summary, position.cost_basis, position.totals
    state = summary.state
    token, pair = Asset(state.launch.token), state.launch.pair
    row: PositionRow = {
        "id": position.id,
        "token": to_checksum_address(token.address),
        "launchpad": state.launch.launchpad,
        "state": state.phase,
        "pair": pair.label,
        "price": format_price(state.price, pair),
        **serialize_imitation(summary),
        "creator_text": serialize_names(summary),
        "amount": token.format(basis.balance),
        **_serialize_profit(position, stable),
        "realised": pair.format(totals.realised) if totals else None,
        "return_pct": compute_return_pct(totals) if totals else None,
    }
    if totals and basis.unknown_cost_balance:
        row["unknown_cost_amount"] = token.format(basis.unknown_cost_balance)
    if totals and totals.unknown_cost_proceeds:
        row["unknown_cost_proceeds"] = pair.format(totals.unknown_cost_proceeds)
    if basis.balance:
        row["protection"] = serialize_protection(protections[token.address])
    if position.is_pending:
        row["pending"] = "Its history is still being fetched; repeat the call."
    return row


def _serialize_profit(position: TokenPosition, stable: Asset) -> _ProfitFields:
    basis, (summary, _, exit_value) = position.cost_basis, position.valuation
    pair, rate = summary.state.launch.pair, summary.stable_rate
    totals = position.totals if basis.unknown_cost_balance < basis.balance or not basis.balance else None
    cost = pair.format(totals.cost) if totals else None
    if isinstance(exit_value, FlyError):
        return {"cost": cost, "exit_value": None, "unrealised": None, "no_exit": exit_value.code}
    stable_value: _StableExitValue = {"exit_value_usdg": format_rounded(exit_value * rate, stable)} if rate else {}
    unrealised = pair.format(totals.unrealised) if totals else None
    return {"cost": cost, "exit_value": pair.format(exit_value), **stable_value, "unrealised": unrealised}
