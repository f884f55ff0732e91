"""The current state of a wallet's tokens, and the output of selling each balance."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from itertools import batched
from typing import NamedTuple

from fly.amounts import AmountSpec, Asset
from fly.analytics.summaries import LaunchSummary, LaunchSummaryLoader
from fly.analytics.wallet_history import TokenHistory
from fly.chain import ChainClient
from fly.core.errors import FlyError
from fly.evm.batch import CallBatch, Deferred
from fly.evm.rpc import BATCH_SIZE, RpcRequest
from fly.launchpads.registry import LaunchpadRegistry
from fly.rules.intent import Launch
from fly.trading.quoter import Order, Quoter

# A quote may simulate a graduation, so this many fit in a node's gas limit for one eth_call.
_TOKENS_PER_CALL = 25
TOKENS_PER_ROUND_TRIP = _TOKENS_PER_CALL * BATCH_SIZE // 2


class Valuation(NamedTuple):
    summary: LaunchSummary  # the names are read only for the rows of a page
    balance: int
    exit_value: int | FlyError  # the output of selling `balance`, or why it cannot be sold

    @property
    def stable_value(self) -> Fraction | None:
        """In base units of the stable asset: the exit value or, without one, that at the spot price."""
        price, rate = self.summary.state.price, self.summary.stable_rate
        if isinstance(self.exit_value, int):
            return rate and self.exit_value * rate
        return rate and price and self.balance * price * rate


class Valuer:
    def __init__(self, chain: ChainClient, launchpads: LaunchpadRegistry, quoter: Quoter) -> None:
        self._chain, self._launchpads, self._quoter = chain, launchpads, quoter

    def request_valuations(
        self, holder: str, histories: Sequence[TokenHistory], balances: Mapping[str, int]
    ) -> tuple[list[RpcRequest], dict[str, Deferred[Valuation]]]:
        """The requests to send, and each token's result. `balances` are by token."""
        requests, valuations = [], {}
        for group in batched(histories, _TOKENS_PER_CALL, strict=False):
            # A separate eth_call, since a quote simulates the graduation of a full curve.
            loader, quote_batch = LaunchSummaryLoader(self._chain, self._launchpads), self._chain.create_batch()
            for history in group:
                token = history.launch.token
                valuations[token] = self._request_valuation(loader, quote_batch, holder, history, balances[token])
            has_quotes = any(balances[history.launch.token] for history in group)
            requests += [loader.batch.build_request(), *([quote_batch.build_request()] if has_quotes else [])]
        return requests, valuations

    def _request_valuation(
        self, loader: LaunchSummaryLoader, quote_batch: CallBatch, holder: str, history: TokenHistory, balance: int
    ) -> Deferred[Valuation]:
        exit_value = self._request_exit_value(quote_batch, history.launch, holder, balance)
        return loader.request_row_state(history.launch).map(
            lambda state: Valuation(loader.build_summary(state, None, None), balance, exit_value.get_result())
        )

    def _request_exit_value(
        self, batch: CallBatch, launch: Launch, holder: str, balance: int
    ) -> Deferred[int | FlyError]:
        if not balance:
            return Deferred.from_value(0)
        order = Order(Asset(launch.token), launch.pair, AmountSpec(balance), holder, holder, launch)
        deferred_quote = self._quoter.request_quote(batch, order)

        def get_exit_value() -> int | FlyError:
            try:
                quote = deferred_quote.get_result()
            except FlyError as error:
                return FlyError(error.code, error.message)  # a traceback would retain the query's frames in a cycle
            return quote.restriction or quote.amount_out

        return Deferred(get_exit_value)
