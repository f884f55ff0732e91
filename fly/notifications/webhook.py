"""The operator's FLY_NOTIFY_URL, and what each chat service needs of a request."""

import json
import math
import re
from hashlib import sha256
from html import escape
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlsplit

from fly.core.request_context import RequestContext
from fly.evm.http import Endpoint, Response

_TIMEOUT_SECONDS = 5.0
_MAX_RESPONSE_BYTES = 65_536
_SERVICES = {
    "hooks.slack.com": "slack",
    "discord.com": "discord",
    "discordapp.com": "discord",
    "api.telegram.org": "telegram",
    "ntfy.sh": "ntfy",
}
# A digest's lists can exceed a chat service's size limit, and it would not show them.
_LIST_KEYS = ("events", "event_ids")


class WebhookRequest(NamedTuple):
    body: str
    content_type: str
    query: str = ""  # added to the URL's own


def identify_service(host: str | None) -> str | None:
    return next((name for domain, name in _SERVICES.items() if f".{host}".endswith(f".{domain}")), None)


def build_request(url: str, body_format: str, payload: dict[str, Any]) -> WebhookRequest:
    """Slack and Telegram read `text`, Discord reads `content`, and ntfy shows a plain body."""
    if body_format == "text":
        return WebhookRequest(f"{payload['text']} [{payload['id']}]", "text/plain; charset=utf-8")
    service = identify_service(urlsplit(url).hostname)
    fields = {key: value for key, value in payload.items() if not (service and key in _LIST_KEYS)}
    if service == "slack":  # it parses &, < and > as markup
        fields["text"] = escape(fields["text"], quote=False)
    # Without `wait`, Discord also acknowledges a message that it fails to save.
    query = "wait=true" if service == "discord" and "wait" not in parse_qs(urlsplit(url).query) else ""
    return WebhookRequest(json.dumps(fields | {"allowed_mentions": {"parse": []}}), "application/json", query)


def find_configuration_problem(url: str, body_format: str) -> str | None:
    """A setting with which the service would refuse every message, or show it unreadably."""
    parts = urlsplit(url)
    service, query = identify_service(parts.hostname), parse_qs(parts.query)
    if service == "ntfy":
        is_readable = body_format == "text" or query.keys() & {"tpl", "template"}
        return None if is_readable else "ntfy shows JSON as it is. Set FLY_NOTIFY_FORMAT to text."
    if service and body_format == "text":
        return f"{service.capitalize()} accepts only JSON. Set FLY_NOTIFY_FORMAT to json."
    if service == "telegram" and not (parts.path.lower().endswith("/sendmessage") and "chat_id" in query):
        return "For Telegram, FLY_NOTIFY_URL must end in /sendMessage?chat_id= and the chat's id."
    return None


class Webhook:
    def __init__(self, url: str, body_format: str) -> None:
        # The URL is a secret, so the ledger names it by a digest.
        self.digest = sha256(url.encode()).hexdigest()[:16]
        self._url, self._body_format = url, body_format
        self._endpoint = Endpoint(url, "FLY_NOTIFY_URL", "notify")

    def post_notification(self, payload: dict[str, Any]) -> None:
        """Raises `notify_refused` if the service rejects this message, and other codes if it is unavailable."""
        body, content_type, query = build_request(self._url, self._body_format, payload)
        with RequestContext(_TIMEOUT_SECONDS):
            response = self._endpoint.request(
                "POST", body.encode(), _MAX_RESPONSE_BYTES, query=query, content_type=content_type
            )
        if response.status >= 300:
            code = "refused" if response.status in (400, 413, 422) else "failed"
            error = self._endpoint.create_error(code, f"returned HTTP {response.status}")
            error.details["retry_after_s"] = _parse_retry_delay(response)
            raise error


def _parse_retry_delay(response: Response) -> int | None:
    """Seconds. Slack states them in the header, and Telegram and Discord in the body, Discord with a fraction."""
    number = r"\s*([0-9]{1,9}(?:\.[0-9]+)?)"
    body = response.body.decode(errors="replace")
    match = re.fullmatch(number, response.retry_after.strip()) or re.search(rf'"retry_after"\s*:{number}', body)
    return math.ceil(float(match[1])) if match else None
