"""A load-balanced URL on loopback. Each HTTP request reaches one backend, which is a view of the same real node."""

import json
import math
from contextlib import closing
from typing import NamedTuple

from fly.sandbox.http_server import HttpServer, Response
from tests.support.chains import HttpRpc
from tests.support.proxy import build_rpc_error

BROADCAST = "eth_sendRawTransaction"
GET_LOGS = "eth_getLogs"
# The index of the block parameter of each method that reads state.
_BLOCK_PARAMETER_INDEXES = {
    **dict.fromkeys(("eth_call", "eth_estimateGas", "eth_simulateV1"), 1),
    **dict.fromkeys(("eth_getBalance", "eth_getCode", "eth_getTransactionCount"), 1),
    "eth_getStorageAt": 2,
}
_HEAD_TAGS = ("latest", "pending")


class Backend(NamedTuple):
    """The default is a healthy backend."""

    head: int | None = None  # it knows no later block, state, transaction or log
    logs_head: int | None = None  # it omits later logs, although it knows their blocks
    blocks_head: int | None = None  # later blocks are null by number, as when a batch is split between backends
    range_error: str | None = None  # the reply to a log range that ends after its logs, instead of a partial result
    failure: str | None = None  # "disconnect", "http_502" or "internal_error"
    fails_after_forwarding: bool = False  # the node executes the request before `failure`


class LoadBalancer:
    """`select_backend(calls)` returns the `Backend` for one HTTP request."""

    def __init__(self, node_url):
        self.select_backend = lambda calls: Backend()
        self._node_url = node_url
        self._server = HttpServer(0)
        self._server.mount("/", self._serve_request)
        self.url = self._server.url

    def set_backend(self, backend):
        self.select_backend = lambda calls: backend

    def close(self):
        self._server.close()

    def _serve_request(self, request):
        body = json.loads(request.body)
        calls = body if isinstance(body, list) else [body]
        backend = self.select_backend(calls)
        if backend.failure is None or backend.fails_after_forwarding:
            with closing(HttpRpc(self._node_url)) as node:
                replies = [_execute_call(node, backend, call["method"], call.get("params", [])) for call in calls]
        if backend.failure == "disconnect":
            raise ConnectionResetError
        if backend.failure == "http_502":
            return Response(502, b"Bad Gateway", "text/plain")
        if backend.failure == "internal_error":
            replies = [build_rpc_error("method handler crashed", -32603)] * len(calls)
        replies = [reply | {"jsonrpc": "2.0", "id": call["id"]} for call, reply in zip(calls, replies, strict=True)]
        return Response(200, json.dumps(replies if isinstance(body, list) else replies[0]).encode())


def has_method(calls, method):
    return any(call["method"] == method for call in calls)


def _execute_call(node, backend, method, params):
    def forward(*parameters):
        return node.post(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": parameters}).encode())

    if method == GET_LOGS:
        return _get_logs(forward, backend, params[0])
    if method == "eth_getBlockByNumber" and _resolve_block(params[0], 0) > (backend.blocks_head or math.inf):
        return {"result": None}
    if (head := backend.head) is None:
        return forward(*params)
    if method == "eth_blockNumber":
        return {"result": hex(head)}
    if method in ("eth_getBlockByNumber", "eth_getBlockReceipts"):
        number = _resolve_block(params[0], head)
        return forward(hex(number), *params[1:]) if number <= head else {"result": None}
    if (index := _BLOCK_PARAMETER_INDEXES.get(method)) is not None:
        number = _resolve_block(params[index] if len(params) > index else "latest", head)
        if number > head:
            return build_rpc_error("header not found")
        return forward(*params[:index], hex(number), *params[index + 1 :])
    reply = forward(*params)
    if method in ("eth_getTransactionReceipt", "eth_getTransactionByHash") and reply.get("result"):
        block = reply["result"]["blockNumber"]
        return reply if block and int(block, 16) <= head else {"result": None}
    return reply


def _get_logs(forward, backend, query):
    last_block = backend.head if backend.logs_head is None else backend.logs_head
    if query["toBlock"] in _HEAD_TAGS and backend.head is not None:
        query = query | {"toBlock": hex(backend.head)}
    if last_block is None or _resolve_block(query["toBlock"], math.inf) <= last_block:
        return forward(query)
    if backend.range_error:
        return build_rpc_error(backend.range_error)
    return (
        forward(query | {"toBlock": hex(last_block)}) if int(query["fromBlock"], 16) <= last_block else {"result": []}
    )


def _resolve_block(tag, head):
    return head if tag in _HEAD_TAGS else int(tag, 16)
