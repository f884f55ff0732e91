"""A webhook on loopback that records what is posted to FLY_NOTIFY_URL, and simulates outages."""

import json
import time
from http import HTTPStatus

from fly.sandbox.http_server import HttpServer, Response

TIMEOUT_SECONDS = 60


def parse_body(request):
    """A dict for a JSON request; the text for any other content type."""
    is_json = request.headers.get_content_type() == "application/json"
    return json.loads(request.body) if is_json else request.body.decode()


class WebhookRecorder:
    """`notifications` holds the bodies that were answered with 200, in order; `rejected` those sent in an outage.

    `requests` holds every HTTP request, for its headers and raw body.
    """

    def __init__(self):
        self.notifications, self.rejected, self.requests = [], [], []
        self._failure = None
        self._server = HttpServer(0)
        self._server.mount("/", self._record_request)
        self.url = f"{self._server.url}/webhook"

    def start_outage(self, status=HTTPStatus.SERVICE_UNAVAILABLE, body=b""):
        """Answers with `status` until `end_outage`."""
        self._failure = Response(status, body)

    def end_outage(self):
        self._failure = None

    def find_notifications(self, **fields):
        """The delivered JSON notifications that have these values, such as `event="filled"`."""
        return [body for body in self.notifications if isinstance(body, dict) and fields.items() <= body.items()]

    def wait_for_notification(self, timeout=TIMEOUT_SECONDS, **fields):
        """The first result of `find_notifications(**fields)`. It does not advance the test clocks."""
        deadline = time.monotonic() + timeout
        while not (matches := self.find_notifications(**fields)):
            assert time.monotonic() < deadline, f"No notification has {fields}; received {self.notifications}"
            time.sleep(0.02)
        return matches[0]

    def close(self):
        self._server.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _record_request(self, request):
        self.requests.append(request)
        if failure := self._failure:
            self.rejected.append(parse_body(request))
            return failure
        self.notifications.append(parse_body(request))
        return Response(HTTPStatus.OK)
