"""Follows a cursor through real servers, and collects the events that a webhook received."""

import time

TIMEOUT_SECONDS = 60
# Past the intervals of Fly's retries, creator checks and sweeps.
CLOCK_STEP_SECONDS = 31


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition did not hold within {TIMEOUT_SECONDS} s."
        time.sleep(0.05)
    return result


def get_event_key(event):
    """What the chain identifies an event by."""
    return event["type"], event.get("tx_hash") or event["token"].lower()


def list_posted_events(webhook):
    return [event for notification in [*webhook.notifications] for event in notification.get("events", ())]


class Watcher:
    """`server` may be replaced between calls."""

    def __init__(self, server, **selection):
        self.server, self.selection, self.events = server, selection, []
        self.first_result = server.call_tool_checked("watch", **selection, wait_s=0)
        assert self.first_result["events"] == []
        self.cursor = self.first_result["next_cursor"]

    def poll_once(self):
        """Returns the result or the error."""
        result = self.server.call_tool("watch", **self.selection, cursor=self.cursor, wait_s=0)
        self.events += result.get("events", ())
        self.cursor = result.get("next_cursor", self.cursor)
        return result

    def read_new_events(self):
        """Until a scan, after all of Fly's intervals, finds none."""
        previous_count = len(self.events)
        while True:
            self.server.servers.advance_clocks(monotonic=CLOCK_STEP_SECONDS)
            result = self.poll_once()
            assert "error" not in result, result
            if not result["events"]:
                return self.events[previous_count:]
