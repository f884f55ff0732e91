"""Caches the contract calls whose results never change."""

from typing import Any

from fly.core.bounded_cache import BoundedCache
from fly.evm.abi import Function
from fly.evm.batch import CallBatch, CallResult
from fly.evm.hashing import ZERO_ADDRESS


class ConstantCalls:
    def __init__(self) -> None:
        self._calls: BoundedCache[tuple[Any, ...], CallResult] = BoundedCache(8000)

    def request_call[T](self, batch: CallBatch, target: str, function: Function[T], *arguments: Any) -> CallResult[T]:
        key = (target, function.signature, *arguments)
        cached = self._calls.get(key)
        if cached is None or not cached.is_resolved or _is_blank_record(cached.value):
            return self._calls.put(key, batch.add_call(target, function, *arguments))
        return cached


def _is_blank_record(value: object) -> bool:
    """A lagging backend returns zeros for a launch that it has not seen, instead of reverting."""
    return isinstance(value, tuple) and all(field in (0, ZERO_ADDRESS) for field in value)
