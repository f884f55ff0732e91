"""The real chain, except that the paper wallet's balances and allowances are read from its ledger."""

from functools import cached_property
from typing import Any

from fly.amounts import ETH
from fly.chain import ChainClient
from fly.evm.abi import Function
from fly.evm.batch import ETH_BALANCE, CallBatch, CallResult, ChainedArgument
from fly.evm.erc20 import ALLOWANCE, BALANCE_OF
from fly.paper.store import PaperState, PaperStore
from fly.settings.paper import PAPER_WALLET
from fly.trading.allowances import PERMIT_ALLOWANCE


class PaperChainClient(ChainClient):
    def __init__(self, chain: ChainClient, store: PaperStore) -> None:
        super().__init__(chain.deployment, chain.rpc, chain.logs.rpc)
        self._store = store
        self.newest_timestamp = 0  # of every state that a batch has read

    def create_batch(self) -> CallBatch:
        return _PaperBatch(self, self._store)


class _PaperBatch(CallBatch):
    def __init__(self, chain: PaperChainClient, store: PaperStore) -> None:
        super().__init__(chain.rpc, chain.deployment.contracts["multicall"])
        self._chain, self._store = chain, store
        self._timestamp: CallResult[int] | None = None

    def request_timestamp(self) -> CallResult[int]:
        self._timestamp = self._timestamp or super().request_timestamp()
        return self._timestamp

    def execute(self) -> None:
        timestamp = self.request_timestamp() if self._calls else None
        super().execute()
        if timestamp and timestamp.value:
            self._chain.newest_timestamp = max(self._chain.newest_timestamp, timestamp.value)

    @cached_property
    def _state(self) -> PaperState:
        """Read once, as the calls of a real batch share a block."""
        return self._store.load_state()

    def add_call[T](
        self, target: str, function: Function[T], *arguments: Any, chained: ChainedArgument | None = None
    ) -> CallResult[T]:
        words = self._read_words(target, function, *arguments[1:]) if arguments[:1] == (PAPER_WALLET,) else None
        if words is None:
            return super().add_call(target, function, *arguments, chained=chained)
        call = CallResult(target, function, b"", None)
        call.set_return_data(b"".join(word.to_bytes(32) for word in words))
        return call

    def _read_words(self, target: str, function: Function, *arguments: str) -> tuple[int, ...] | None:
        """What the call returns; None for one that the node must answer."""
        if function is ETH_BALANCE or function is BALANCE_OF:
            return (self._state.get_balance(ETH.address if function is ETH_BALANCE else target),)
        if function is ALLOWANCE:
            return self._state.get_allowance(target, *arguments)[:1]
        if function is PERMIT_ALLOWANCE:
            return *self._state.get_allowance(*arguments), 0
        return None
