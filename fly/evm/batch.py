"""Many contract calls in one eth_call, batched with other requests, so that they share a block and a round trip."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from fly.core.errors import FlyError
from fly.evm.abi import AbiError, Function, from_hex
from fly.evm.erc20 import BALANCE_OF
from fly.evm.hashing import ZERO_ADDRESS, to_checksum_address
from fly.evm.multicall import decode_results, encode_aggregate, encode_chained_calls
from fly.evm.rpc import RpcClient, RpcError, RpcRequest
from fly.evm.transaction import Step
lazy from fly.evm.bulk_calls import is_call_failure

ETH_BALANCE = Function[int]("getEthBalance(address)", "uint256")
TIMESTAMP = Function[int]("getCurrentBlockTimestamp()", "uint256")
# Marks the argument that a `ChainedArgument` replaces.
CHAINED_PLACEHOLDER = 0x7EED_FEED_FEED_FEED_FEED_FEED_FEED_FEED


class BatchNotExecutedError(RuntimeError):
    """A bug: a result was read before its batch was executed."""


class CallFailedError(FlyError):
    def __init__(self, target: str, function: Function) -> None:
        super().__init__("read_failed", f"{function.name}() could not be read from {to_checksum_address(target)}.")


class Deferred[T]:
    """A value that is available once its batch has been executed. It is computed at most once."""

    def __init__(self, resolve: Callable[[], T]) -> None:
        self._resolve = resolve
        self._results: list[T] = []

    @staticmethod
    def from_value[U](value: U) -> Deferred[U]:
        return Deferred(lambda: value)

    @property
    def is_resolved(self) -> bool:
        return bool(self._results)

    def get_result(self) -> T:
        if not self._results:
            self._results.append(self._resolve())
        return self._results[0]

    def map[U](self, convert: Callable[[T], U]) -> Deferred[U]:
        return Deferred(lambda: convert(self.get_result()))


class CallResult[T = Any](Deferred[T]):
    """The result of one contract call."""

    def __init__(self, target: str, function: Function[T], data: bytes, chained: ChainedArgument | None) -> None:
        self.target, self.function, self.data, self.chained = target, function, data, chained
        self._is_executed = False
        self._value: T | None = None

    @property
    def is_resolved(self) -> bool:
        return self._value is not None

    @property
    def value(self) -> T | None:
        """None where the call failed or returned malformed data."""
        if not self._is_executed:
            raise BatchNotExecutedError(self.function.signature)
        return self._value

    def get_result(self) -> T:
        """A failed call raises CallFailedError and never reads as zero."""
        if (value := self.value) is None:
            raise CallFailedError(self.target, self.function)
        return value

    def set_return_data(self, data: bytes | None) -> None:
        value = None
        with suppress(AbiError):
            value = None if data is None else self.function.decode_result(data)
        self._value, self._is_executed = value, True


class ChainedArgument(NamedTuple):
    """A share of the first word that an earlier call returns, used as an argument of a later one."""

    source: CallResult
    share_bps: int = 10_000


class CallBatch:
    def __init__(self, rpc: RpcClient, multicall: str) -> None:
        self._rpc = rpc
        self._multicall = multicall
        self._calls: list[CallResult] = []
        self._requests: list[RpcRequest] = []
        self._responses: list[Any] | None = None
        self._isolated: dict[str, bytes] = {}  # each address, as calldata holds it

    def add_call[T](
        self, target: str, function: Function[T], *arguments: Any, chained: ChainedArgument | None = None
    ) -> CallResult[T]:
        """Adds a call to the multicall."""
        call = CallResult(target, function, function(*arguments), chained)
        self._calls.append(call)
        return call

    def isolate_contract(self, address: str) -> None:
        """For code that may consume all gas: the calls to it, or that name it, cannot make other calls fail.

        They run last. If the multicall still fails as a whole, each contract's calls are repeated on their own.
        """
        self._isolated[address] = from_hex(address)

    def add_request[T](self, request: RpcRequest[T]) -> Deferred[T]:
        """Adds a request to the HTTP batch that `execute` sends."""
        index = len(self._requests)
        self._requests.append(request)

        def get_response() -> Any:
            if self._responses is None:
                raise BatchNotExecutedError(request.method)
            return self._responses[index]

        return Deferred(get_response)

    def request_balance(self, asset: str, holder: str) -> CallResult[int]:
        if asset == ZERO_ADDRESS:
            return self.add_call(self._multicall, ETH_BALANCE, holder)
        return self.add_call(asset, BALANCE_OF, holder)

    def request_timestamp(self) -> CallResult[int]:
        return self.add_call(self._multicall, TIMESTAMP)

    def execute(self) -> None:
        self._responses = self._rpc.request_batch(*self._requests, *([self.build_request()] if self._calls else []))

    def build_request(
        self, gas: int | None = None, is_ignored: Callable[[RpcError], bool] = lambda _: False
    ) -> RpcRequest[None]:
        """The multicall alone, to include in another batch. After an ignored error every call has failed."""
        groups = self._group_calls()

        def handle_group_error(address: str, error: RpcError) -> None:
            if not (is_ignored(error) or (address and is_call_failure(error))):
                raise error
            for call in groups[address]:
                call.set_return_data(None)

        def handle_error(error: RpcError) -> None:
            handlers = {address: partial(handle_group_error, address) for address, calls in groups.items() if calls}
            if len(handlers) > 1 and is_call_failure(error):
                self._rpc.request_batch(*(self._build_call(groups[key], gas, each) for key, each in handlers.items()))
            else:
                for handler in handlers.values():
                    handler(error)

        return self._build_call([call for calls in groups.values() for call in calls], gas, handle_error)

    def build_step(self) -> Step:
        """The multicall as a step of a simulation. It must have no chained argument."""
        return Step(self._multicall, from_hex(encode_aggregate([(call.target, call.data) for call in self._calls])))

    def store_results(self, result: str) -> None:
        """`result` is what the step from `build_step` returned."""
        _store_results(self._calls, result)

    def _group_calls(self) -> dict[str, list[CallResult]]:
        """By isolated contract, after the other calls, whose key is empty. A chained call stays with its source."""
        groups: dict[str, list[CallResult]] = {"": []}
        keys: dict[CallResult, str] = {}
        for call in self._calls:
            if call.chained:
                keys[call] = keys[call.chained.source]
            elif call.target in self._isolated:
                keys[call] = call.target
            else:
                keys[call] = next((address for address, raw in self._isolated.items() if raw in call.data), "")
            groups.setdefault(keys[call], []).append(call)
        return groups

    def _build_call(
        self, calls: list[CallResult], gas: int | None, on_error: Callable[[RpcError], None]
    ) -> RpcRequest[None]:
        if any(call.chained for call in calls):
            # Multicall3 cannot pass one result on to the next call; contracts/Chain.sol can.
            entries = [_build_chained_entry(call, calls) for call in calls]
            transaction = {"data": load_creation_code("Chain") + encode_chained_calls(entries)}
        else:
            data = encode_aggregate([(call.target, call.data) for call in calls])
            transaction = {"to": self._multicall, "data": data}
        transaction |= {"gas": hex(gas)} if gas else {}
        return RpcRequest("eth_call", [transaction, "latest"], partial(_store_results, calls), on_error)


def _store_results(calls: list[CallResult], result: str) -> None:
    if result == "0x":
        raise FlyError("wrong_chain", "The deployment's contracts are not on this node. Check FLY_RPC_URL.")
    for call, data in zip(calls, decode_results(len(calls), result), strict=True):
        call.set_return_data(data)


def _build_chained_entry(call: CallResult, calls: list[CallResult]) -> tuple[str, bytes, int, int, int]:
    if not call.chained:
        return call.target, call.data, 0, 0, 0
    offset = call.data.index(CHAINED_PLACEHOLDER.to_bytes(32))
    return call.target, call.data, calls.index(call.chained.source) + 1, offset, call.chained.share_bps


@cache
def load_creation_code(contract: str, build_file: str = "build.json") -> str:
    """The committed build of one of Fly's own contracts, in hexadecimal."""
    return str(json.loads((Path(__file__).parents[1] / "contracts" / build_file).read_bytes())[contract]["code"])
