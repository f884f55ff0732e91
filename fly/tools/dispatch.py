"""What happens around every tool's handler."""

from collections.abc import Callable, Mapping
from typing import Any, cast

from fly.app import App, PaperApp
from fly.core.errors import FlyError
from fly.tools.definition import ToolDefinition
lazy from fly.strategies.alerts import collect_alerts
lazy from fly.tools.results.operation import add_operation_details
lazy from fly.tools.results.plan import serialize_rejection


def run_tool(app: App, definition: ToolDefinition[..., object], arguments: Mapping[str, Any]) -> dict[str, Any]:
    try:
        result = run_handler(app, lambda: definition.handler(app, **arguments), definition.reads_positions)
    except FlyError as error:
        # For a plan a rejection is a result, however early it comes.
        if not definition.is_plan or error.details.get("verdict") != "reject":
            error.details |= _serialize_alerts(app) | serialize_paper_fields(app)
            raise
        result = serialize_rejection(error)
    fields = cast("dict[str, Any]", result)
    return fields | _serialize_alerts(app) | serialize_paper_fields(app, fields.get("wallet"))


def run_handler[R](app: App, handler: Callable[[], R], reads_positions: bool = True) -> R:
    app.wallet.watcher.reload()
    if reads_positions and app.settings.key:
        app.ledger_sync.sync_ledger()
    try:
        return handler()
    except FlyError as error:
        add_operation_details(error, app.deployment)
        raise


def serialize_paper_fields(app: App, wallet: str | None = None) -> dict[str, Any]:
    """`wallet` is the address that the result describes."""
    if not isinstance(app, PaperApp):
        return {}
    is_real_wallet = wallet is not None and wallet.lower() != app.wallet.address
    fields = {"paper": True, "real_wallet": is_real_wallet, "real_unprotected": app.real_exits.describe_unprotected()}
    return {key: value for key, value in fields.items() if value}


def _serialize_alerts(app: App) -> dict[str, str]:
    if app.settings.key is None:
        return {}
    alerts = collect_alerts(app.wallet, app.unsaved_errors)
    return {key: text for key, text in (("unwatched", alerts.unwatched), ("unprotected", alerts.unprotected)) if text}
