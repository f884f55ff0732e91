"""A liquidation: its plan, and the outcome for each token."""

from collections.abc import Iterable
from typing import NotRequired, TypedDict

from fly.deployment import Deployment
from fly.launchpads.imitation import find_imitated_asset
from fly.strategies.liquidation.holdings import Holding
from fly.strategies.liquidation.outcomes import SaleOutcome
from fly.strategies.liquidation.planner import LiquidationPlan
from fly.tools.results.plan import Preparation, serialize_verdict
from fly.tools.results.size import SIZE_BUDGET, measure_size

_MAX_PLAN_SIZE = SIZE_BUDGET - 600  # `next` and `unprotected` may be added


class SaleRow(TypedDict):
    token: str
    status: NotRequired[str]
    amount_in: NotRequired[str]
    asset_out: NotRequired[str]
    amount_out: NotRequired[str | None]
    unsold: NotRequired[str]
    reason: NotRequired[str]
    imitates: NotRequired[str]
    creator_text: NotRequired[dict[str, str]]


class LiquidationPlanResult(Preparation, total=False):
    max_spend: dict[str, str]
    sales: list[SaleRow]
    cancels: list[str]
    nothing_to_liquidate: bool


def serialize_liquidation_plan(
    plan: LiquidationPlan, deployment: Deployment, is_size_limited: bool
) -> LiquidationPlanResult:
    """The summary has every token and amount, so the keys that repeat them are omitted where they would not fit."""
    if not (plan.holdings or plan.cancelled_ids):
        return {"nothing_to_liquidate": True, "summary": "There is nothing to liquidate.", "warnings": plan.warnings}
    result: LiquidationPlanResult = {
        "summary": plan.summary,
        "warnings": plan.warnings,
        **serialize_verdict(plan.verdict),
        "prepared_id": plan.prepared_id,
    }
    max_spend = {each.asset.label: each.asset.format(each.amount) for each in plan.holdings}
    with_totals: LiquidationPlanResult = {**result, "max_spend": max_spend, "cancels": plan.cancelled_ids}
    with_rows: LiquidationPlanResult = {
        **with_totals,
        "sales": [_serialize_holding(each, deployment) for each in plan.holdings],
    }
    if not is_size_limited:
        return with_rows
    return next((each for each in (with_rows, with_totals) if measure_size(each) <= _MAX_PLAN_SIZE), result)


def serialize_outcomes(outcomes: Iterable[SaleOutcome]) -> list[SaleRow]:
    rows = []
    for outcome in outcomes:
        row: SaleRow = {"token": outcome.asset.label, "status": outcome.status}
        if outcome.asset_out and outcome.amount_in:
            row["amount_in"], row["asset_out"] = outcome.asset.format(outcome.amount_in), outcome.asset_out.label
            row["amount_out"] = outcome.asset_out.format(outcome.amount_out)
        if outcome.unsold_amount:
            row["unsold"] = outcome.asset.format(outcome.unsold_amount)
        if outcome.reason:
            row["reason"] = outcome.reason
        rows.append(row)
    return rows


def _serialize_holding(holding: Holding, deployment: Deployment) -> SaleRow:
    row: SaleRow = {
        "token": holding.asset.label,
        "amount_in": holding.asset.format(holding.amount),
        "asset_out": holding.asset_out.label,
        "amount_out": None if holding.amount_out is None else holding.asset_out.format(holding.amount_out),
    }
    if holding.blocking_reason:
        row["reason"] = holding.blocking_reason
    if holding.names:
        if imitated_symbol := find_imitated_asset(deployment, holding.asset.address, *holding.names):
            row["imitates"] = imitated_symbol
        row["creator_text"] = {"symbol": holding.names[1]}
    return row
