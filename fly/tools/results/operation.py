"""The outcome of a send."""

from typing import NotRequired, TypedDict

from fly.amounts import ETH, Asset
from fly.core.errors import FlyError
from fly.deployment import Deployment
from fly.evm.hashing import to_checksum_address
from fly.execution.reports import OperationError, OperationReport
from fly.tools.results.common import ToolResult
from fly.wallet.key import PAPER_PREFIX
from fly.wallet.records import Operation


class EarlierStep(TypedDict):
    kind: str
    tx_hash: str


class _OptionalFields(TypedDict, total=False):
    op_id: str
    asset_in: str
    amount_in: str
    asset_out: str
    amount_out: str
    allowance: str
    token: str
    launch_fee: str
    refund: str
    launch_state: str
    message: str
    outside_text: str
    leftover_approval: str


class OperationResult(_OptionalFields, ToolResult):
    status: str
    id: str
    kind: str
    at: int
    funds_moved: str
    tx_hash: str | None
    gas_paid: str
    earlier_steps: NotRequired[list[EarlierStep]]
    explorer: NotRequired[str]
    landed_instead: NotRequired[OperationResult]
    replayed: NotRequired[bool]
    notice: NotRequired[str]
    strategy_id: NotRequired[str]
    warnings: NotRequired[list[str]]


class OperationPage(ToolResult):
    operations: list[OperationResult]
    next_cursor: NotRequired[str]


def serialize_report(report: OperationReport, deployment: Deployment) -> OperationResult:
    operation, intent, transactions = report.operation, report.operation.intent, report.operation.transactions
    op_id: _OptionalFields = {"op_id": operation.op_id} if operation.op_id else {}
    result: OperationResult = {
        "status": report.status,
        "id": operation.id,
        "kind": intent.kind,
        "at": int(operation.created_at),
        **op_id,
        "funds_moved": report.funds_moved,
        "tx_hash": report.tx_hash,
        **(_serialize_amounts(operation) if report.status == "ok" else _serialize_failure(report)),
        "gas_paid": ETH.format(sum(each.gas for each in transactions if each.status in ("ok", "reverted"))),
    }
    if len(transactions) > 1:
        result["earlier_steps"] = [{"kind": each.kind, "tx_hash": each.hash} for each in transactions[:-1][-3:]]
    if report.tx_hash and deployment.explorer_url and not report.tx_hash.startswith(PAPER_PREFIX):
        result["explorer"] = f"{deployment.explorer_url}/tx/{report.tx_hash}"
    if report.simulated_amounts:
        amount_in, amount_out = report.simulated_amounts
        result["asset_in"], result["amount_in"] = intent.asset_in.label, intent.asset_in.format(amount_in)
        result["asset_out"], result["amount_out"] = intent.asset_out.label, intent.asset_out.format(amount_out)
    if report.mined_instead:
        result["landed_instead"] = serialize_report(report.mined_instead, deployment)
    if report.is_replayed:
        result["replayed"] = True
    if report.notice:
        result["notice"] = report.notice
    if report.strategy_id:
        result["strategy_id"] = report.strategy_id
    if report.warnings:
        result["warnings"] = list(report.warnings)
    return result


def add_operation_details(error: FlyError, deployment: Deployment) -> None:
    """An error about an operation carries that operation's fields."""
    if isinstance(error, OperationError):
        fields = dict(serialize_report(error.report, deployment))
        fields = {key: value for key, value in fields.items() if key not in ("message", "funds_moved")}
        error.details = {key: value for key, value in error.details.items() if key not in fields} | fields


def _serialize_amounts(operation: Operation) -> _OptionalFields:
    intent, last = operation.intent, operation.transactions[-1]
    if intent.is_approval:
        return {"asset_in": intent.asset_in.label, "allowance": intent.asset_in.format(intent.amount_in)}
    received = Asset(last.asset_out) if intent.kind == "launch" else intent.asset_out
    fields: _OptionalFields = {"asset_in": intent.asset_in.label, "amount_in": intent.asset_in.format(last.amount_in)}
    fields["asset_out"], fields["amount_out"] = received.label, received.format(last.amount_out)
    if intent.kind == "launch":
        fields["token"], fields["launch_fee"] = received.label, ETH.format(intent.fee)
    if last.amount_in < intent.amount_in:
        fields["refund"] = intent.asset_in.format(intent.amount_in - last.amount_in)
    if last.launch_state:
        fields["launch_state"] = last.launch_state
    return fields


def _serialize_failure(report: OperationReport) -> _OptionalFields:
    intent, fields = report.operation.intent, _OptionalFields(message=report.message)
    if report.node_error:
        fields["outside_text"] = report.node_error
    if any(each.kind in ("approve", "permit") and each.status == "ok" for each in report.operation.transactions):
        spender, amount = to_checksum_address(intent.spender), intent.asset_in.format_with_symbol(intent.amount_in)
        fields["leftover_approval"] = f"{spender} may take up to {amount} until a trade uses or replaces it."
    return fields
