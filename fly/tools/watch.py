"""The tools that follow events."""

from fly.core.errors import create_argument_error
from fly.tools.definition import define_tool
from fly.tools.requirements import check_notifications
from fly.tools.schema import CURSOR, array_schema, enum_schema, integer_schema, string_schema
lazy from fly.alerts.selection import resolve_selection
lazy from fly.app import App
lazy from fly.tools.results.watch import (
    AlertResult,
    WatchResult,
    serialize_added_alert,
    serialize_alert_list,
    serialize_event_page,
)

MAX_WAIT_SECONDS = 40
_STRINGS = {"type": "array", "items": {"type": "string"}}  # `resolve_selection` limits their number


@define_tool(
    "fly_watch",
    "Waits for new events. Starts now; pass next_cursor to continue with none lost or repeated.",
    {
        "events": array_schema(
            5, "Of: launch, graduation, trade (of tokens or wallets), creator_sell, match (starts to satisfy filters)"
        ),
        "filters": array_schema(20, "As in fly_list_launches; with tokens, a price alert by market_cap_usdg"),
        "tokens": array_schema(20, "Only these"),
        "wallets": array_schema(20),
        "cursor": CURSOR,
        "wait_s": integer_schema(0, MAX_WAIT_SECONDS, "Default 30"),
    },
    ("events",),
)
def watch_events(
    app: App,
    events: list[str],
    filters: list[str] | None = None,
    tokens: list[str] | None = None,
    wallets: list[str] | None = None,
    cursor: str | None = None,
    wait_s: int = 30,
) -> WatchResult:
    """Returns at the first event or after `wait_s`. Without `cursor` it starts now."""
    selection = resolve_selection(app.resolver, events, filters or (), tokens or (), wallets or ())
    return serialize_event_page(app.event_feed.wait_for_events(selection, cursor, wait_s), is_first=not cursor)


@define_tool(
    "fly_set_alert",
    "Sends fly_watch events to the user, even with no chat open.",
    {
        "action": enum_schema("add", "remove", "list"),
        "id": string_schema(),
        **dict.fromkeys(("events", "filters", "tokens", "wallets"), _STRINGS),
    },
    ("action",),
    requires=check_notifications,
    destructive=True,
)
def set_alert(
    app: App,
    action: str,
    id: str | None = None,
    events: list[str] | None = None,
    filters: list[str] | None = None,
    tokens: list[str] | None = None,
    wallets: list[str] | None = None,
) -> AlertResult:
    """Adds, removes or lists alerts. `list` with an `id` shows that alert in full."""
    selection = {"events": events, "filters": filters, "tokens": tokens, "wallets": wallets}
    if action == "add":
        if id:
            raise create_argument_error("id", "must be left out for add, which assigns one")
        resolved = resolve_selection(app.resolver, events or (), filters or (), tokens or (), wallets or ())
        return serialize_added_alert(app.alerts.add_alert(resolved))
    if name := next((name for name, value in selection.items() if value), None):
        raise create_argument_error(name, "applies only to the action add")
    if action == "list":
        return serialize_alert_list(app.alerts, id)
    if not id:
        raise create_argument_error("id", "is required for remove")
    return {"id": app.alerts.remove_alert(id).id, "state": "removed"}
