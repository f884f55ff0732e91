"""Small reads from many contracts, isolated so that one that fails or exhausts its gas does not affect the others."""

from collections.abc import Sequence
from functools import partial
from itertools import batched
from math import ceil

from fly.core.errors import FlyError
from fly.core.sanitize import sanitize_bytes
from fly.evm.erc20 import NAME, SYMBOL
from fly.evm.multicall import CallResults, decode_results, encode_aggregate, read_uint256
from fly.evm.rpc import BATCH_SIZE, RpcClient, RpcError, RpcRequest

UNREADABLE = sanitize_bytes(None, 0)
READS_PER_CALL = 1000
# The gas also bounds how much a contract can return.
_BASE_GAS, _GAS_PER_READ, _MAX_GAS = 300_000, 50_000, 30_000_000
_MAX_NAME_BYTES = 256


def call_contracts(
    rpc: RpcClient,
    multicall: str,
    calls: Sequence[tuple[str, bytes]],
    *extra_requests: RpcRequest,
    required_count: int | None = None,
) -> CallResults:
    """Each call is a target and its calldata. `extra_requests` share the first round trip.

    A failed call is retried until it runs alone. Those after the first `required_count` are retried only once.
    """
    retry_end = len(calls)
    results: CallResults = [None] * len(calls)
    groups = list(batched(range(len(calls)), READS_PER_CALL, strict=False))
    while groups or extra_requests:
        requests = [build_multicall_request(multicall, [calls[index] for index in group]) for group in groups]
        try:
            responses = rpc.request_batch(*extra_requests, *requests)[len(extra_requests) :]
            extra_requests = ()
        except FlyError as error:
            if error.code != "rpc_reply_too_large" or not groups:
                raise
            responses = [[None] * len(group) for group in groups]
        requested_groups, groups = groups, []
        for group, response in zip(requested_groups, responses, strict=True):
            for index, result in zip(group, response, strict=True):
                results[index] = result
            # A read may have failed only because another one consumed its gas.
            if len(group) > 1 and (
                failed := [index for index in group if results[index] is None and index < retry_end]
            ):
                groups += batched(failed, ceil(len(failed) / BATCH_SIZE), strict=False)
        retry_end = len(calls) if required_count is None else required_count
    return results


def fetch_names(
    rpc: RpcClient, multicall: str, tokens: Sequence[str], *extra_requests: RpcRequest
) -> list[tuple[str, str]]:
    """Each token's name and symbol, sanitized."""
    calls = [(token, function.selector) for token in tokens for function in (NAME, SYMBOL)]
    texts = map(_decode_string, call_contracts(rpc, multicall, calls, *extra_requests))
    return [sanitize_names(name, symbol) for name, symbol in batched(texts, 2, strict=True)]


def sanitize_names(name: bytes | None, symbol: bytes | None) -> tuple[str, str]:
    return sanitize_bytes(name, 64), sanitize_bytes(symbol, 16)


def is_call_failure(error: RpcError) -> bool:
    """Whether a contract, and not the node, made the whole eth_call fail."""
    return error.kind in ("revert", "rejection", "too_large")


def build_multicall_request(multicall: str, calls: Sequence[tuple[str, bytes]]) -> RpcRequest:
    call_count = len(calls)
    call = {
        "to": multicall,
        "data": encode_aggregate(calls),
        "gas": hex(min(_MAX_GAS, _BASE_GAS + _GAS_PER_READ * call_count)),
    }
    return RpcRequest(
        "eth_call", [call, "latest"], partial(decode_results, call_count), partial(_handle_multicall_error, call_count)
    )


def _handle_multicall_error(call_count: int, error: RpcError) -> CallResults:
    if not is_call_failure(error):
        raise error
    return [None] * call_count


def _decode_string(data: bytes | None) -> bytes | None:
    if not data or read_uint256(data) != 32:
        return None
    length = read_uint256(data, 32)
    return data[64 : 64 + length] if length <= min(_MAX_NAME_BYTES, len(data) - 64) else None
