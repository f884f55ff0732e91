"""Events and alerts."""

from collections.abc import Mapping
from typing import NotRequired, TypedDict

from fly.alerts.events import Event
from fly.alerts.journal import Subscription
from fly.evm.hashing import to_checksum_address
from fly.tools.results.common import ToolResult
from fly.tools.results.size import SIZE_BUDGET, measure_size, take_fitting_rows
lazy from fly.alerts.feed import EventPage
lazy from fly.alerts.scanner import ScanStatus
lazy from fly.alerts.service import AddedAlert, AlertService

_SHORTFALL_SENTENCES = {
    "time": "The index is still catching up, so events may come late. None is lost.",
    "size": "FLY_INDEX_MAX_MB has no room for every launch, so the trades of old launches may be missed. Raise it.",
}
_MAX_FOREIGN_IDS = 100
_UNDELIVERED = "FLY_NOTIFY_URL has not accepted the latest notification. `fly doctor --notify` shows why."
_NOT_RUNNING = "No process is checking these alerts. Start a server or `fly alerts run`; they then catch up."


class _StatusFields(TypedDict, total=False):
    partial: str
    already_matching: list[str]  # these give an event only after they have stopped matching
    unknown_tokens: list[str]  # a filtered field is null for these


class WatchResult(_StatusFields, ToolResult):
    events: list[Event]
    next_cursor: str
    to_block: int
    confirmed_to_block: int
    catching_up: NotRequired[bool]


class _SelectionFields(TypedDict, total=False):
    events: list[str]
    filters: list[str]
    tokens: list[str]
    wallets: list[str]


class AlertRow(_SelectionFields):
    id: str
    event_count: NotRequired[int]


class AlertResult(_StatusFields, _SelectionFields, ToolResult, total=False):
    id: str
    state: str
    message: str
    alerts: list[AlertRow]
    running: bool
    checked_at: int
    trouble: str
    other_webhook_ids: list[str]


def serialize_event_page(page: EventPage, is_first: bool) -> WatchResult:
    result: WatchResult = {
        "events": [],
        "next_cursor": str(page.next_cursor),
        "to_block": page.progress.scanned_block,
        "confirmed_to_block": max(0, page.progress.confirmed_block),
        **_serialize_status(page.status, is_first and not page.events),
    }
    if page.status.shortfall == "time":
        result["catching_up"] = True
    result["events"] = take_fitting_rows(result, page.events)
    result["next_cursor"] = str(page.next_cursor.rewind_before(page.events[len(result["events"]) :]))
    return result


def serialize_added_alert(added: AddedAlert) -> AlertResult:
    alert, status, message = added
    return {
        "id": alert.id,
        "state": "active",
        **_serialize_selection(alert),
        "message": message,
        **_serialize_status(status, True),
    }


def serialize_alert_list(service: AlertService, alert_id: str | None) -> AlertResult:
    alerts = [service.get_alert(alert_id)] if alert_id else service.list_alerts()
    rows: list[AlertRow] = [
        {"id": each.id, **_serialize_selection(each), "event_count": each.event_count} for each in alerts
    ]
    result: AlertResult = {"alerts": rows}
    if alerts:
        result["running"], result["checked_at"] = service.is_running(), int(min(each.used_at for each in alerts))
        trouble = max(each.last_error for each in alerts) if result["running"] else _NOT_RUNNING
        if trouble := trouble or (_UNDELIVERED if service.has_failed_delivery() else ""):
            result["trouble"] = trouble
    if foreign_ids := [each.id for each in service.list_foreign_alerts()]:
        result["other_webhook_ids"] = foreign_ids[:_MAX_FOREIGN_IDS]
    # Every id fits, so the largest alerts lose their details instead.
    for index in sorted(range(len(rows)), key=lambda index: -measure_size(rows[index])):
        if measure_size(result) > SIZE_BUDGET:
            rows[index] = {"id": rows[index]["id"], "events": rows[index]["events"]}
            result["partial"] = "Some alerts show only their events. List one by its id to see it in full."
    return result


def _serialize_selection(alert: Subscription) -> _SelectionFields:
    selection = alert.selection
    fields: _SelectionFields = {"events": selection.events}
    if selection.filters:
        fields["filters"] = selection.filters
    if selection.tokens:
        fields["tokens"] = [*map(to_checksum_address, selection.tokens)]
    if selection.wallets:
        fields["wallets"] = [*map(to_checksum_address, selection.wallets)]
    return fields


def _serialize_status(status: ScanStatus, has_outcomes: bool) -> _StatusFields:
    fields: _StatusFields = {"partial": _SHORTFALL_SENTENCES[status.shortfall]} if status.shortfall else {}
    outcomes: Mapping[str, bool | None] = status.outcomes if has_outcomes else {}
    if matching := [to_checksum_address(token) for token, is_match in outcomes.items() if is_match]:
        fields["already_matching"] = matching
    if unknown := [to_checksum_address(token) for token, is_match in outcomes.items() if is_match is None]:
        fields["unknown_tokens"] = unknown
    return fields
