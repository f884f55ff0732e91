"""A strategy: planned, activated or listed."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

from fly.amounts import Asset
from fly.evm.hashing import ZERO_ADDRESS, to_checksum_address
from fly.strategies.activation import Activation, PreparedStrategy
from fly.strategies.service import StrategySummary
from fly.tools.results.common import ProtectionFields, ToolResult, serialize_protection
from fly.tools.results.liquidation import SaleRow
from fly.tools.results.plan import Preparation, serialize_verdict


class StrategyPlan(Preparation, total=False):
    max_spend: dict[str, str]
    protection: ProtectionFields


class StrategyRow(TypedDict):
    id: str
    kind: str
    state: str
    runs: int
    summary: str
    can_still_spend: NotRequired[dict[str, str]]
    dry_run: NotRequired[bool]
    reason: NotRequired[str]
    trouble: NotRequired[str]
    parent: NotRequired[str]
    session: NotRequired[str]
    next_run_at: NotRequired[int]
    sales: NotRequired[list[SaleRow]]  # of a liquidation
    legs: NotRequired[list[dict[str, Any]]]  # stored events: at, event, message and their details


class StrategyPage(ToolResult):
    strategies: list[StrategyRow]
    next_cursor: NotRequired[str]


class ActivationResult(StrategyRow, ToolResult):
    status: str
    strategy_id: str
    replayed: NotRequired[bool]
    warnings: NotRequired[list[str]]


class StopResult(StrategyRow, ToolResult):
    status: NotRequired[str]
    warnings: list[str]


def serialize_prepared_strategy(prepared: PreparedStrategy) -> StrategyPlan:
    result: StrategyPlan = {
        "summary": prepared.summary,
        "max_spend": _serialize_amounts(prepared.max_spend),
        "warnings": prepared.warnings,
        **serialize_verdict(prepared.verdict),
    }
    if prepared.verdict.outcome != "reject":
        result["prepared_id"] = prepared.record.prepared_id
    if prepared.protection:
        result["protection"] = serialize_protection(prepared.protection)
    return result


def serialize_strategy(summary: StrategySummary) -> StrategyRow:
    record = summary.record
    row = StrategyRow(
        id=record.id, kind=record.kind, state=record.state, runs=record.fills, summary=summary.description
    )
    if summary.remaining_spend is not None:
        row["can_still_spend"] = _serialize_amounts(summary.remaining_spend)
    if record.dry_run:
        row["dry_run"] = True
    if record.reason:
        row["reason"] = record.reason
    if summary.last_error:
        row["trouble"] = summary.last_error
    if record.parent:
        row["parent"] = record.parent
    if record.session != ZERO_ADDRESS:
        row["session"] = to_checksum_address(record.session)
    if record.state == "active" and record.progress.get("due_at"):
        row["next_run_at"] = record.progress["due_at"]
    return row


def serialize_activation(activation: Activation, summary: StrategySummary) -> ActivationResult:
    status = "dry_run" if activation.record.dry_run else "ok"
    result: ActivationResult = {"status": status, "strategy_id": activation.record.id, **serialize_strategy(summary)}
    if activation.is_replayed:
        result["replayed"] = True
    if activation.warnings:
        result["warnings"] = list(activation.warnings)
    return result


def _serialize_amounts(amounts: Mapping[Asset, int]) -> dict[str, str]:
    return {asset.label: asset.format(amount) for asset, amount in amounts.items()}
