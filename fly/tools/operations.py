"""The tools that send a plan and report what was sent."""

lazy from contextlib import suppress

from fly.core.errors import FlyError
from fly.tools.definition import SPENDS_REAL_MONEY, define_tool
from fly.tools.requirements import check_key, check_writes
from fly.tools.schema import CURSOR, PREPARED_ID, string_schema
lazy from fly.app import App
lazy from fly.strategies.activation import PreparedStrategy
lazy from fly.strategies.liquidation.planner import LiquidationPlan
lazy from fly.tools.arguments import parse_offset
lazy from fly.tools.results.operation import OperationPage, OperationResult, serialize_report
lazy from fly.tools.results.strategy import ActivationResult, serialize_activation
lazy from fly.trading.ledger_queries import list_recent_operations

_PAGE_SIZE = 8


@define_tool(
    "fly_send_prepared",
    f"{SPENDS_REAL_MONEY} a prepared plan, once. Call only after the user approves that exact plan.",
    {"prepared_id": PREPARED_ID, "op_id": string_schema("4 to 64 characters; a retry with it never trades twice", 64)},
    ("prepared_id",),
    requires=check_writes,
    destructive=True,
)
def send_prepared(app: App, prepared_id: str, op_id: str | None = None) -> OperationResult | ActivationResult:
    """Signs and sends a prepared plan, once, and waits for its receipt; or activates a prepared strategy."""
    prepared_id = prepared_id.strip()
    if entry := app.prepared_store.get(prepared_id, PreparedStrategy):
        activation = app.activator.activate_strategy(entry, op_id)
    elif liquidation := app.prepared_store.get(prepared_id, LiquidationPlan):
        activation = app.liquidator.activate_liquidation(liquidation, op_id)
    else:
        return serialize_report(app.sender.send_plan(prepared_id, op_id), app.deployment)
    return serialize_activation(activation, app.strategies.summarize_strategy(activation.record))


@define_tool(
    "fly_get_operation",
    "How a send ended. Without id, the recent ones.",
    {"id": string_schema("A prepared_id, op_id or transaction hash", 900), "cursor": CURSOR},
    requires=check_key,
)
def get_operation(app: App, id: str | None = None, cursor: str | None = None) -> OperationResult | OperationPage:
    """One operation by prepared id, op_id or transaction hash; without an id, the recent ones."""
    with suppress(FlyError):  # without the node, the ledger's state is reported
        app.tracker.reset_reorged_transactions()
    app.tracker.reconcile_transactions()
    if id is not None:
        return serialize_report(app.operations.report_by_reference(id.strip()), app.deployment)
    operations, next_cursor = list_recent_operations(app.wallet.ledger, _PAGE_SIZE, parse_offset(cursor))
    reports = map(app.operations.report_operation, operations)
    page: OperationPage = {"operations": [serialize_report(report, app.deployment) for report in reports]}
    if next_cursor:
        page["next_cursor"] = str(next_cursor)
    return page
