"""Formats alerts' events as one notification."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from fly.alerts.events import Event
from fly.deployment import Deployment
from fly.notifications.formatting import format_text, select_quotable_symbol

_MAX_LISTED_EVENTS = 7  # in the text, which must stay under Discord's 2,000 characters
_MAX_FULL_EVENTS = 100  # in the JSON; `event_ids` has them all


def build_digest(deployment: Deployment, events_by_alert: Mapping[str, Sequence[Event]]) -> dict[str, Any]:
    """An event that several alerts selected appears once."""
    alert_ids: dict[str, list[str]] = {}
    for alert_id, alert_events in events_by_alert.items():
        for event in alert_events:
            alert_ids.setdefault(event["id"], []).append(alert_id)
    events = [*{event["id"]: event for each in events_by_alert.values() for event in each}.values()]
    events.sort(key=lambda event: event["block"])
    # The alerts with the fewest events come first, so that a flood from one does not hide another's.
    flood_sizes = {key: min(len(events_by_alert[each]) for each in ids) for key, ids in alert_ids.items()}
    ranked = sorted(events, key=lambda event: (flood_sizes[event["id"]], -event["block"]))
    if len(events) == 1:
        message = f"{', '.join(alert_ids[events[0]['id']][:3])}: {_describe_event(deployment, events[0])}"
        text = format_text(f"Fly alert {message}", _build_link(deployment, events[0]))
    else:
        counts = ", ".join(f"{count} {name}" for name, count in Counter(event["type"] for event in events).items())
        lines = [f"- {_describe_event(deployment, event)}" for event in ranked[:_MAX_LISTED_EVENTS]]
        omitted = [f"and {len(events) - len(lines)} more"] if len(events) > len(lines) else []
        message = f"{len(events)} events ({counts})"
        text = format_text("\n".join((f"Fly alert digest: {message}", *lines, *omitted)), "")
    full_ids = {event["id"] for event in ranked[:_MAX_FULL_EVENTS]}
    return {
        **build_notice("alert" if len(events) == 1 else "digest", message, text),
        "alerts": [*events_by_alert],
        "event_ids": [event["id"] for event in events],
        # Without the token's name and symbol, which a chat service might render.
        "events": [
            {key: value for key, value in event.items() if key != "creator_text"} | {"alerts": alert_ids[event["id"]]}
            for event in events
            if event["id"] in full_ids
        ],
    }


def build_notice(event_name: str, message: str, text: str = "") -> dict[str, Any]:
    text = text or f"Fly alerts: {message}"
    return {
        "event": event_name,
        "kind": "alert",
        "at": int(time.time()),
        "message": message,
        "text": text,
        "content": text,
    }


def _describe_event(deployment: Deployment, event: Event) -> str:
    symbol = "" if "imitates" in event else event["creator_text"]["symbol"] or ""
    symbol = select_quotable_symbol(symbol.encode(errors="replace"), deployment)
    subject = f"{symbol} ({event['token']})" if symbol else event["token"]
    match event["type"]:
        case "launch":
            return f"{subject} launched on {event['launchpad']}"
        case "graduation":
            return f"{subject} graduated"
        case "match":
            return f"{subject} matches: {', '.join(f'{name} {value}' for name, value in event['figures'].items())}"
    trader = "The creator" if event["type"] == "creator_sell" else event["wallet"] or "A wallet"
    verb = "bought" if event["side"] == "buy" else "sold"
    return f"{trader} {verb} {subject} for {event['amount']} {event['pair']}"


def _build_link(deployment: Deployment, event: Event) -> str:
    path = f"tx/{event['tx_hash']}" if "tx_hash" in event else f"token/{event['token']}"
    return f"{deployment.explorer_url}/{path}" if deployment.explorer_url else ""
