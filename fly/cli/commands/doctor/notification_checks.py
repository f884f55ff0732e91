"""`fly doctor --notify`: posts a test message, without the outbox, so that a failure shows at once."""

import os
import time

from fly.app import App
from fly.cli.commands.doctor.report import Finding
from fly.notifications.webhook import find_configuration_problem

NOTIFY_ADVICE = "Check FLY_NOTIFY_URL, and FLY_NOTIFY_FORMAT: json for Slack, Discord and Telegram, text for ntfy."
_MESSAGE = "This is a test from fly doctor. Exits and alerts are reported here."


def check_webhook(app: App) -> Finding:
    url, text = app.settings.notify_url, f"Fly: {_MESSAGE}"
    if not (url and app.webhook):
        return Finding("fail", "FLY_NOTIFY_URL is not set, so no test was sent.", NOTIFY_ADVICE)
    if problem := find_configuration_problem(url, app.settings.notify_format):
        return Finding("fail", "No test was sent.", problem)
    payload = {"id": f"n-{os.urandom(8).hex()}", "event": "test", "at": int(time.time()), "message": _MESSAGE}
    app.webhook.post_notification(payload | {"text": text, "content": text})
    return Finding("ok", "The service accepted a test message. Check that it has arrived.")
