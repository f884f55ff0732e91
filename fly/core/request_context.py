"""The request being served on this thread: its deadline, its cancellation and its callbacks to the caller."""

import threading
import time
from collections.abc import Callable
from contextvars import ContextVar, Token
from enum import IntEnum

from fly.core.errors import FlyError

# Clients time out at 60 seconds and Fly guarantees 45; the remainder is for writing the response.
REQUEST_TIMEOUT_SECONDS = 42.0


class Priority(IntEnum):
    """In a node's rate budget, a higher priority is served first."""

    BACKGROUND = 0
    TOOL = 1
    SEND = 2  # and an exit's poll
    SALE = 3  # an exit's, and every broadcast


class RequestContext:
    """Enter one with `with`. The MCP layer and the CLI subclass it to report progress and prompt the user."""

    def __init__(self, timeout: float = REQUEST_TIMEOUT_SECONDS, priority: Priority = Priority.TOOL) -> None:
        self.priority = priority
        self.cancelled = threading.Event()
        self.rpc_request_count = 0  # HTTP requests to nodes, including retries
        # Called with True once the response is written, and with False if the caller then cancels the request.
        self.on_delivery: list[Callable[[bool], None]] = []
        self._deadline = time.monotonic() + timeout
        self._reset_tokens: list[Token[RequestContext | None]] = []

    def __enter__(self) -> RequestContext:
        self._reset_tokens.append(_current_request.set(self))
        return self

    def __exit__(self, *_: object) -> None:
        _current_request.reset(self._reset_tokens.pop())

    def get_remaining_seconds(self) -> float:
        return self._deadline - time.monotonic()

    def raise_if_ended(self) -> None:
        if self.cancelled.is_set():
            raise FlyError("cancelled", "The call was cancelled.")
        if self.get_remaining_seconds() <= 0:
            raise FlyError("timeout", "The call exceeded its timeout.")

    def sleep(self, seconds: float) -> None:
        self.cancelled.wait(max(0.0, min(seconds, self.get_remaining_seconds())))
        self.raise_if_ended()

    def mark_delivered(self, is_delivered: bool = True) -> None:
        for callback in self.on_delivery:
            callback(is_delivered)

    def report_progress(self, done: int, total: int, message: str) -> None:
        """Reports the progress of a long job. The default implementation does nothing."""

    def request_confirmation(self, subject: str, message: str, word: str) -> bool | None:
        """Prompts the user to type `word`. Returns None if this context cannot prompt."""
        return None


_current_request: ContextVar[RequestContext | None] = ContextVar("current_request", default=None)


def get_current_request() -> RequestContext:
    return _current_request.get() or RequestContext()


def has_current_request() -> bool:
    return _current_request.get() is not None
