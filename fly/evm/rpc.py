"""The JSON-RPC client: batches matched by id, with retries, and with failover between a setting's URLs."""

import json
import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from fly.core.errors import FlyError
from fly.core.request_context import RequestContext, get_current_request
from fly.core.sanitize import sanitize_text
from fly.evm.http import Endpoint
from fly.evm.node import Node
from fly.evm.node_errors import RpcError, create_excerpt, parse_retry_after

__all__ = ["BATCH_SIZE", "MAX_RESPONSE_BYTES", "RpcClient", "RpcError", "RpcRequest"]

# The public RPC has rejected a batch of 23 and served one of 8.
BATCH_SIZE = 8
# 10,000 logs, the most that the public RPC returns, take about 8 MB.
MAX_RESPONSE_BYTES = 16_000_000
_BACKOFF_SECONDS = {"rate_limit": (0.25, 0.5, 1.0, 2.0, 4.0, 8.0), "fault": (0.1, 0.5), "lag": (0.1, 0.3, 0.6)}
_ERROR_CAUSES = {"rpc_busy": "rate_limit", "rpc_unreachable": "fault", "rpc_bad_reply": "fault"}
# These are not retried on the same node, but another may serve the request.
_NODE_FAILURES = ("rpc_timeout", "rpc_certificate", "rpc_proxy", "wrong_chain")
_COOLDOWN_SECONDS = {"rate_limit": 10, "lag": 10}
_DEFAULT_COOLDOWN_SECONDS = 60
# A shorter timeout where a standby URL exists. It does not apply to log queries, which may be slow.
_FAILOVER_TIMEOUT_SECONDS = 4.0
_MAX_RETRY_AFTER_SECONDS = 8
_MAX_HEAD_AGE_SECONDS, _HEAD_CHECK_SECONDS, _HEAD_CHECK_TIMEOUT_SECONDS = 5, 5, 2
_STATED_BATCH_SIZE = r"(?:more than|limit(?: is| of|ed to)?|max(?:imum)?(?: of| is)?|up to):? ([0-9]{1,4})\b"


class RpcRequest[T = Any](NamedTuple):
    method: str
    params: Sequence[Any]
    parse: Callable[[Any], T]
    on_error: Callable[[RpcError], T] | None = None  # converts an error to a result, or raises it
    is_idempotent: bool = True  # otherwise the caller must know how often the node received it
    max_response_bytes: int = MAX_RESPONSE_BYTES  # of the batch that includes it
    is_speculative: bool = False  # its error goes to `on_error`, and causes no retry, failover or cooldown


class _BatchError(Exception):
    """A whole batch failed in a way that its size may explain. `max_size` is set if the node reported a limit."""

    def __init__(self, error: FlyError, max_size: int = 0) -> None:
        self.error, self.max_size = error, max_size


class RpcClient:
    def __init__(self, nodes: str | Sequence[Node], chain_id: int | None = None, is_paced: bool = False) -> None:
        """With `chain_id`, each node is checked before its first use. `is_paced` is for clients that send bursts."""
        self.nodes = [Node(nodes, "FLY_RPC_URL")] if isinstance(nodes, str) else list(nodes)
        self._chain_id = chain_id
        self._is_paced = is_paced
        self._ids = count(1)
        self._head_check_at = 0.0
        # A call stays on its node until that fails, so one send reads its nonce and receipt where it broadcasts.
        self._pinned: WeakKeyDictionary[RequestContext, Node] = WeakKeyDictionary()
        self._responders: WeakKeyDictionary[RequestContext, set[Node]] = WeakKeyDictionary()

    @property
    def endpoint(self) -> Endpoint:
        return self.select_node().endpoint

    def create_paced_client(self) -> RpcClient:
        return RpcClient(self.nodes, self._chain_id, is_paced=True)

    def restrict_to(self, node: Node) -> RpcClient:
        return RpcClient([node], self._chain_id, self._is_paced)

    def select_node(self) -> Node:
        """The first that is not in cooldown, or else the one whose cooldown ends first."""
        if len(self.nodes) == 1:
            return self.nodes[0]
        context = get_current_request()
        if (node := self._pinned.get(context)) is None:
            node = self._pinned[context] = min(self.nodes, key=lambda node: node.get_limit("cooldown_until") or 0)
        return node

    def pop_responders(self) -> set[Node]:
        """The nodes that have responded to the current call since it last called this method."""
        return self._responders.pop(get_current_request(), set())

    def fail_over_if_behind(self, head_time: int, head_request: RpcRequest) -> bool:
        """True if another node's head is well past `head_time`, the current one's. A stalled node returns no error."""
        if time.time() - head_time <= _MAX_HEAD_AGE_SECONDS or time.monotonic() < self._head_check_at:
            return False
        current, self._head_check_at = self.select_node(), time.monotonic() + _HEAD_CHECK_SECONDS
        for node in self.nodes:
            if node is not current and not node.get_limit("cooldown_until"):
                try:
                    with RequestContext(_HEAD_CHECK_TIMEOUT_SECONDS, get_current_request().priority):
                        head = self.restrict_to(node).request(head_request, retry=False)
                except FlyError:
                    _start_cooldown(node, "")
                    continue
                if head.timestamp - head_time > _MAX_HEAD_AGE_SECONDS:
                    self._mark_failed(current, "stalled")
                    return True
        return False

    def request[T](self, request: RpcRequest[T], retry: bool = True) -> T:
        result: T = self.request_batch(request, retry=retry)[0]
        return result

    def request_batch(self, *requests: RpcRequest, retry: bool = True) -> list[Any]:
        """The parsed results in order, in one round trip for each batch that the node accepts."""
        results: list[Any] = []
        while len(results) < len(requests):
            results += self._request_with_retry(requests[len(results) : len(results) + BATCH_SIZE], retry)
        return results

    def _request_with_retry(self, requests: Sequence[RpcRequest], retry: bool) -> list[Any]:
        """Returns at least the first request's result. Every other node is tried before the backoff begins."""
        context, attempts, failures = get_current_request(), Counter[str](), dict[Node, tuple[str, FlyError]]()
        while True:
            node, batch, responses = self.select_node(), requests, None
            try:
                batch, responses = self._send_batch(node, requests, may_probe=attempts["fault"] > 0)
                self._responders.setdefault(context, set()).add(node)
                cause, error = _find_transient_error(batch, responses)
                if error is None:
                    return [
                        _parse_response(node, request, response)
                        for request, response in zip(batch, responses, strict=True)
                    ]
            except FlyError as raised:
                if responses is not None or raised.code not in (*_ERROR_CAUSES, *_NODE_FAILURES):
                    raise
                cause, error = _ERROR_CAUSES.get(raised.code, ""), raised
            self._mark_failed(node, cause)
            failures[node] = cause, error
            if retry and self.select_node() not in failures and context.get_remaining_seconds() > 0:
                continue
            cause, next_error = failures.get(self.select_node(), failures[node])
            backoff_seconds = _get_backoff(cause, attempts[cause], next_error) if retry else None
            attempts[cause] += 1
            if backoff_seconds is not None and backoff_seconds < context.get_remaining_seconds():
                context.sleep(backoff_seconds)
            elif responses is None:
                raise error
            else:  # a request's `on_error` may handle such an error
                return [
                    _parse_response(node, request, response) for request, response in zip(batch, responses, strict=True)
                ]

    def _mark_failed(self, node: Node, cause: str) -> None:
        if len(self.nodes) > 1 and get_current_request().get_remaining_seconds() > 0:
            _start_cooldown(node, cause)
            self._pinned.pop(get_current_request(), None)

    def _send_batch(
        self, node: Node, requests: Sequence[RpcRequest], may_probe: bool
    ) -> tuple[Sequence[RpcRequest], list[dict[str, Any]]]:
        """Sends as many requests as the node accepts. With `may_probe`, an unexplained failure halves the batch."""
        self._verify_chain(node)
        batch, first_error = requests[: int(node.get_limit("batch_size") or BATCH_SIZE)], None
        while True:
            try:
                responses = self._post_batch(node, batch)
            except _BatchError as failure:
                first_error = first_error or failure.error
                if len(batch) == 1 or not (failure.max_size or may_probe):
                    raise first_error from None
                batch = batch[: failure.max_size if 0 < failure.max_size < len(batch) else len(batch) // 2]
            except FlyError as error:
                raise (first_error if first_error and error.code != "rpc_busy" else error) from None
            else:
                if first_error:
                    node.set_limit("batch_size", len(batch))
                return batch, responses

    def _verify_chain(self, node: Node) -> None:
        if self._chain_id is None or node.is_chain_verified:
            return
        try:
            (response,) = self._post_batch(node, [request := RpcRequest("eth_chainId", [], lambda text: int(text, 16))])
            chain_id = _parse_response(node, request, response)
        except _BatchError as failure:
            raise failure.error from None
        except RpcError as error:
            raise node.endpoint.create_error(
                "bad_reply", "refused eth_chainId", error.details["outside_text"]
            ) from None
        if chain_id != self._chain_id:
            problem = f"serves chain {chain_id}, and the deployment is on {self._chain_id}"
            raise FlyError("wrong_chain", node.endpoint.create_error("", problem).message)
        node.is_chain_verified = True

    def _post_batch(self, node: Node, requests: Sequence[RpcRequest]) -> list[dict[str, Any]]:
        ids = [next(self._ids) for _ in requests]
        calls = [
            {"jsonrpc": "2.0", "id": request_id, "method": request.method, "params": request.params}
            for request_id, request in zip(ids, requests, strict=True)
        ]
        body = json.dumps(calls if len(calls) > 1 else calls[0], separators=(",", ":")).encode()
        is_idempotent = all(request.is_idempotent for request in requests)
        has_standby = any(other is not node and not other.get_limit("cooldown_until") for other in self.nodes)
        has_short_timeout = has_standby and all(request.method != "eth_getLogs" for request in requests)
        node.wait_for_budget(len(calls), self._is_paced, is_broadcast=not is_idempotent)
        get_current_request().rpc_request_count += 1
        http_response = node.endpoint.request(
            "POST",
            body,
            min(request.max_response_bytes for request in requests),
            is_idempotent=is_idempotent,
            timeout=_FAILOVER_TIMEOUT_SECONDS if has_short_timeout else None,
        )
        try:
            payload = json.loads(http_response.body)
        except ValueError, RecursionError:
            payload = None
        responses = [
            response for response in (payload if isinstance(payload, list) else [payload]) if isinstance(response, dict)
        ]
        errors = [
            RpcError(requests[0].method, response["error"])
            for response in responses
            if isinstance(response.get("error"), dict)
        ]
        limit_error = next((error for error in errors if error.kind == "rate_limit"), None)
        size_error = next((error for error in errors if error.kind == "batch_size"), None)
        if size_error and len(calls) > 1:
            stated = re.search(_STATED_BATCH_SIZE, size_error.text.lower())
            raise _BatchError(size_error, (int(stated[1]) if stated else 0) or len(calls) // 2)
        if http_response.status == 429 or limit_error:
            node.record_rate_limit()
            text = limit_error.text if limit_error else http_response.body[:500].decode(errors="replace")
            raise _create_busy_error(node, parse_retry_after(http_response.retry_after, text))
        node.record_success(len(calls))
        by_id = {response["id"]: response for response in responses if type(response.get("id")) is int}
        is_batch_failure = (
            http_response.status >= 400
            and len(errors) == len(ids) > 1
            and all(e.kind in ("other", "fault") for e in errors)
        )
        if len(responses) == len(ids) and by_id.keys() == set(ids) and not is_batch_failure:
            return [by_id[request_id] for request_id in ids]
        if errors and http_response.status < 500 and responses[0].get("id") is None and len(calls) == 1:
            return [responses[0]]
        text = sanitize_text(errors[0].text if errors else create_excerpt(http_response.body.decode(errors="replace")))
        problem = f"{'refused the request' if errors else 'did not answer in JSON-RPC'} (HTTP {http_response.status})"
        error = node.endpoint.create_error(
            "bad_reply", problem, text if text and (errors or http_response.status != 200) else None
        )
        # A gateway's outage or a missing permission is unrelated to the batch size.
        raise error if http_response.status in (401, 403, 404, 502, 503, 504) else _BatchError(error)


def _start_cooldown(node: Node, cause: str) -> None:
    seconds = _COOLDOWN_SECONDS.get(cause, _DEFAULT_COOLDOWN_SECONDS)
    node.set_limit("cooldown_until", time.time() + seconds, seconds)


def _create_busy_error(node: Node, retry_after_s: int | None) -> FlyError:
    advice = f"try again in {retry_after_s} s" if retry_after_s else "try again shortly"
    error = node.endpoint.create_error("busy", f"is limiting the rate of requests; {advice}")
    error.details["retry_after_s"] = retry_after_s
    return error


def _get_backoff(cause: str, attempt_index: int, error: FlyError) -> float | None:
    """None where there is no further attempt."""
    schedule, retry_after_s = _BACKOFF_SECONDS.get(cause, ()), error.details.get("retry_after_s") or 0
    if attempt_index >= len(schedule) or retry_after_s > _MAX_RETRY_AFTER_SECONDS:
        return None
    return max(schedule[attempt_index], retry_after_s)


def _find_transient_error(
    requests: Sequence[RpcRequest], responses: Sequence[dict[str, Any]]
) -> tuple[str, FlyError | None]:
    """The cause is empty for an error that is not retried on this node, but that another node may not have."""
    node_error = None
    for request, response in zip(requests, responses, strict=True):
        if isinstance(response.get("error"), dict) and not request.is_speculative:
            error = RpcError(request.method, response["error"])
            if error.kind in ("lag", "fault"):
                return error.kind, error
            is_timeout = error.kind == "too_large" and request.method != "eth_getLogs"
            if is_timeout or error.kind == "other" or (error.kind == "unsupported" and request.on_error is None):
                node_error = error
        elif _is_missing_block(request, response):
            return "lag", _create_missing_block_error(request)
    return "", node_error


def _is_missing_block(request: RpcRequest, response: dict[str, Any]) -> bool:
    return (
        request.method == "eth_getBlockByNumber" and request.on_error is None and response.get("result", True) is None
    )


def _create_missing_block_error(request: RpcRequest) -> RpcError:
    return RpcError(request.method, {"message": "block not found"})


def _parse_response(node: Node, request: RpcRequest, response: dict[str, Any]) -> Any:
    if _is_missing_block(request, response):
        raise _create_missing_block_error(request)
    try:
        if response.get("error") is None:
            return request.parse(response["result"])
        error = RpcError(request.method, response["error"])
        if request.on_error is None:
            raise error
        return request.on_error(error)
    except LookupError, TypeError, ValueError, AttributeError, OverflowError:
        raise node.endpoint.create_error("bad_reply", f"gave a malformed answer to {request.method}") from None
