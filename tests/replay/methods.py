"""The JSON-RPC methods of the replay node, with the public RPC's limits on logs and on state depth."""

import json
from functools import cache

from tests.replay.calls import PLACEHOLDER_CODE, CallError, execute_call
from tests.replay.chain import BASE_FEE, compute_hash, invert_hash
from tests.replay.state import BlockState, LaunchHistory
from tests.replay.views import Revert, has_code
from tests.support.market import apply_public_log_limits

STATE_DEPTH_BLOCKS = 5000
_HEAD_TAGS = ("latest", "pending", "safe", "finalized")


class RpcError(Exception):
    def __init__(self, message, code=-32000):
        self.fields = {"code": code, "message": message}


def render_error(call_id, error):
    return json.dumps({"jsonrpc": "2.0", "id": call_id, "error": error.fields}).encode()


def _list_alternatives(value):
    return [each.lower() for each in ([value] if isinstance(value, str) else value or ())]


class RpcMethods:
    """A method returns a JSON value, or bytes that are already serialized."""

    def __init__(self, chain):
        self._chain, self._history = chain, LaunchHistory(chain.tape)

    def render_reply(self, call):
        """Returns the reply as chunks of JSON, which spares a large result a copy, and its error message or None."""
        try:
            result = self._dispatch_call(call["method"], call.get("params") or [])
        except RpcError as error:
            return [render_error(call.get("id"), error)], error.fields["message"]
        prefix = f'{{"jsonrpc":"2.0","id":{json.dumps(call.get("id"))},"result":'.encode()
        return [prefix, result if isinstance(result, bytes) else json.dumps(result).encode(), b"}"], None

    def _dispatch_call(self, method, params):
        if not (method.startswith("eth_") and hasattr(self, method)):
            raise RpcError(f"the method {method} does not exist/is not available", -32601)
        try:
            return getattr(self, method)(*params)
        except Revert:
            raise RpcError("execution reverted", 3) from None
        except CallError as error:
            raise RpcError(str(error)) from None
        except (TypeError, ValueError, AttributeError) as error:
            raise RpcError(f"invalid argument: {error}", -32602) from None

    def eth_chainId(self):
        return hex(self._chain.tape.chain_id)

    def eth_blockNumber(self):
        return hex(self._chain.head)

    def eth_gasPrice(self):
        return hex(BASE_FEE)

    def eth_getBalance(self, _address, _tag="latest"):
        return "0x0"

    def eth_getTransactionCount(self, _address, _tag="latest"):
        return "0x0"

    def eth_getBlockByNumber(self, tag, has_full_transactions=False):
        return self._chain.build_block(self._parse_block(tag), has_full_transactions)

    def eth_getBlockByHash(self, block_hash, has_full_transactions=False):
        block, index = invert_hash(block_hash)
        return self._chain.build_block(block, has_full_transactions) if index < 0 else None

    def eth_getTransactionByHash(self, transaction_hash):
        return self._chain.build_transaction(*invert_hash(transaction_hash))

    def eth_getTransactionReceipt(self, transaction_hash):
        return self._chain.build_receipt(*invert_hash(transaction_hash))

    def eth_getBlockReceipts(self, tag):
        chain, block = self._chain, self._parse_block(tag)
        if block > chain.head:
            return None
        return [chain.build_receipt(block, index) for index in range(chain.count_transactions(block))]

    def eth_getCode(self, address, tag="latest"):
        return PLACEHOLDER_CODE if has_code(self._get_state(tag), int(address, 16)) else "0x"

    def eth_call(self, transaction, tag="latest", overrides=None):
        if overrides:
            raise CallError("the replay node has no EVM, and cannot apply state overrides")
        target = int(transaction["to"], 16) if transaction.get("to") else None
        calldata = (transaction.get("input") or transaction.get("data") or "0x")[2:].lower()
        return "0x" + execute_call(self._get_state(tag), target, calldata)

    def eth_getLogs(self, query):
        chain, topics = self._chain, query.get("topics") or []
        first_block, last_block = self._parse_range(query)

        @cache
        def find_logs():
            emitters, alternatives = _list_alternatives(query.get("address")), list(map(_list_alternatives, topics))
            return chain.find_logs(first_block, min(last_block, chain.head), emitters, alternatives)

        # The limits depend only on the filter and the log count, so placeholders stand in for the logs.
        call = {"params": [query | {"fromBlock": hex(first_block), "toBlock": hex(last_block), "topics": topics}]}
        reply = apply_public_log_limits(call, lambda _: {"result": [{}] * sum(map(len, find_logs()))})
        if "error" in reply:
            raise RpcError(**reply["error"])
        return chain.render_logs(find_logs())

    def _parse_block(self, tag):
        return self._chain.head if tag in _HEAD_TAGS else 0 if tag == "earliest" else int(tag, 16)

    def _parse_range(self, query):
        if "blockHash" in query:
            block, index = invert_hash(query["blockHash"])
            if index >= 0 or block > self._chain.head:
                raise RpcError("unknown block")
            return block, block
        first_block, last_block = (self._parse_block(query.get(key, "latest")) for key in ("fromBlock", "toBlock"))
        if first_block > last_block:
            raise RpcError("invalid block range params")
        return first_block, last_block

    def _get_state(self, tag):
        block, head = self._parse_block(tag), self._chain.head
        if block > head:
            raise RpcError("header not found")
        if head - block > STATE_DEPTH_BLOCKS:
            raise RpcError(f"historical state {compute_hash(block)[2:]} is not available")
        return BlockState(self._chain, block, self._history)
