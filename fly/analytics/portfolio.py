"""Finds a wallet's launch tokens, each with its history and its value. Positions and reports derive from them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from fractions import Fraction
from itertools import batched
from typing import NamedTuple

from fly.analytics.launch_rows import has_known_venue
from fly.analytics.token_discovery import TokenDiscovery
from fly.analytics.valuation import TOKENS_PER_ROUND_TRIP, Valuation, Valuer
from fly.analytics.wallet_history import HistoryLoader, TokenHistory
from fly.analytics.wallet_receipts import ReceiptReader
from fly.chain import ChainClient
from fly.core.bounded_cache import BoundedCache
from fly.evm.bulk_calls import call_contracts
from fly.evm.erc20 import BALANCE_OF
from fly.evm.multicall import read_uint256
from fly.evm.rpc import BATCH_SIZE, RpcRequest
from fly.index.snapshot import IndexSnapshot
from fly.index.wallet_events import WalletEventTable

# A millionth of a token is dust at any price, so nothing is read but its balance.
_NEGLIGIBLE_AMOUNT = 10**12
_DUST_VALUE = Fraction(1, 100)  # in whole units of the stable asset
# Closed positions need a state only to be shown, so only those that can be on a first page are valued with the rest.
_VALUED_CLOSED_COUNT = 12
_VALUATION_RESERVED_SECONDS = 10


class Holding(NamedTuple):
    history: TokenHistory
    balance: int
    valuation: Valuation | None  # None for most closed positions, and where the deadline came first

    @property
    def is_pending(self) -> bool:
        return not self.history.is_complete or bool(self.balance and not self.valuation)

    @property
    def is_unreadable(self) -> bool:
        return self.valuation is not None and not has_known_venue(self.valuation.summary.state)

    @property
    def is_in_totals(self) -> bool:
        return not (self.is_pending or self.is_unreadable)


class Portfolio(NamedTuple):
    holdings: list[Holding]  # open ones by descending value, then closed ones, the latest first
    dust_count: int
    pending_count: int  # of the tokens that a repeated call must finish, including those not in `holdings`
    unreadable_tokens: list[str]  # whose trades cannot be decoded, including those not in `holdings`
    first_block: int  # from which no token is missing
    is_truncated: bool  # the wallet has too many events to reach the requested block
    may_lack_older_tokens: bool  # `first_block` is after the deployment's

    @property
    def has_all_totals(self) -> bool:
        return not (self.pending_count or self.unreadable_tokens)

    @property
    def stable_rates(self) -> dict[str, Fraction]:
        """By pair, where it has a route."""
        summaries = (each.valuation.summary for each in self.holdings if each.valuation)
        return {each.state.launch.pair.address: each.stable_rate for each in summaries if each.stable_rate}


class PortfolioService:
    def __init__(self, chain: ChainClient, valuer: Valuer) -> None:
        self.valuer = valuer
        self._deployment = chain.deployment
        self._assets = {*chain.deployment.assets, chain.deployment.contracts["weth"]}
        self._discovery = TokenDiscovery(chain)
        self._first_events: BoundedCache[int, bool] = BoundedCache(20_000)

    def fetch_portfolio(
        self, snapshot: IndexSnapshot, holder: str, first_block: int, bought_tokens: Collection[str]
    ) -> Portfolio:
        """The tokens that moved since `first_block`, those that the index saw arrive and stay, and `bought_tokens`.

        When it is warm, the logs take one round trip and everything else shares a second.
        """
        table = WalletEventTable(snapshot, holder)
        scan = table.scan_events(first_block)
        loader = HistoryLoader(table, scan, self._first_events)
        scan.events.clear()  # the loader retains only what it needs
        moved, negligible = _select_moved_tokens(loader, first_block)
        candidates, negligible = list(dict.fromkeys((*moved, *bought_tokens))), negligible.difference(bought_tokens)
        launchpads = self._discovery.find_launchpads(snapshot, candidates, bought_tokens)
        histories = loader.load_histories(
            {token: name for token, name in launchpads.items() if token not in negligible}
        )

        # The quotes use the balances that the logs imply, and the same round trip verifies those.
        receipts = ReceiptReader(table, launchpads)
        logged_balances = {token: history.balance for token, history in histories.items()}
        valued = select_valued(histories.values(), logged_balances)
        requests, deferred = self.valuer.request_valuations(holder, valued[:TOKENS_PER_ROUND_TRIP], logged_balances)
        recheck_requests, recheck = self._discovery.request_recheck(snapshot, candidates)
        requests += recheck_requests
        requests += receipts.build_requests(histories.values(), max(0, BATCH_SIZE - 1 - len(requests)))
        # Fly may have bought a token on a launchpad that this deployment lacks.
        expected = list(dict.fromkeys((*launchpads, *(each for each in bought_tokens if each not in self._assets))))
        balances = self._fetch_balances(snapshot, holder, expected, requests)
        recheck.get_result()
        receipts.decode_responses(histories.values())

        # A negligible transfer may have joined an older holding.
        held = {token for token in negligible if balances.get(token, 0) >= _NEGLIGIBLE_AMOUNT}
        histories |= loader.load_histories({token: name for token, name in launchpads.items() if token in held})
        histories = {token: history for token, history in histories.items() if token in balances}
        for token, history in histories.items():
            if history.has_all_logs and history.balance != balances[token]:
                snapshot.report_mismatch(token)
        valuations = {token: each.get_result() for token, each in deferred.items() if token in histories}
        valuations = {token: each for token, each in valuations.items() if each.balance == balances[token]}
        unvalued = [each for each in select_valued(histories.values(), balances) if each.launch.token not in valuations]
        valuations |= self._fetch_valuations(snapshot, holder, unvalued, balances)

        holdings = [Holding(history, balances[token], valuations.get(token)) for token, history in histories.items()]
        listed = [each for each in holdings if each.history.launch.token in bought_tokens or not self._is_dust(each)]
        listed.sort(key=compute_sort_key, reverse=True)
        receipts.read_receipts([each.history for each in listed])
        dust_count = len(holdings) - len(listed) + sum(bool(balances.get(token)) for token in negligible - held)
        pending_count = len(loader.unlocated_tokens) + sum(each.is_pending for each in listed)
        explained = {*histories, *loader.unlocated_tokens, *(negligible - held)}
        unreadable = [each for each in expected if each not in explained and (each in moved or balances.get(each))]
        unreadable += (each.history.launch.token for each in listed if each.is_unreadable)
        # The index may reach further back than the window, and a position that was closed before it is not listed.
        skipped = (loader.transfers[address][-1].block + 1 for address in loader.transfers.keys() - candidates)
        covered_from = max([scan.first_block, *skipped])
        return Portfolio(
            holdings=listed,
            dust_count=dust_count,
            pending_count=pending_count,
            unreadable_tokens=unreadable,
            first_block=covered_from,
            is_truncated=scan.is_truncated,
            may_lack_older_tokens=covered_from > snapshot.start_block,
        )

    def _fetch_balances(
        self, snapshot: IndexSnapshot, holder: str, tokens: Sequence[str], extra_requests: Sequence[RpcRequest]
    ) -> dict[str, int]:
        """Omits a token whose call fails."""
        calldata, multicall = BALANCE_OF(holder), self._deployment.contracts["multicall"]
        results = call_contracts(
            snapshot.index.rpc, multicall, [(token, calldata) for token in tokens], *extra_requests
        )
        return {token: read_uint256(result) for token, result in zip(tokens, results, strict=True) if result}

    def _fetch_valuations(
        self, snapshot: IndexSnapshot, holder: str, histories: Sequence[TokenHistory], balances: Mapping[str, int]
    ) -> dict[str, Valuation]:
        valuations: dict[str, Valuation] = {}
        for group in batched(histories, TOKENS_PER_ROUND_TRIP, strict=False):
            if not snapshot.has_time(_VALUATION_RESERVED_SECONDS):
                break
            requests, deferred = self.valuer.request_valuations(holder, group, balances)
            snapshot.index.rpc.request_batch(*requests)
            valuations |= {token: each.get_result() for token, each in deferred.items()}
        return valuations

    def _is_dust(self, holding: Holding) -> bool:
        value = holding.valuation.stable_value if holding.valuation and holding.balance else None
        is_small = value is not None and value < _DUST_VALUE * 10**self._deployment.stable.decimals
        return is_small and holding.history.has_all_logs and holding.history.was_only_received


def _select_moved_tokens(loader: HistoryLoader, first_block: int) -> tuple[Collection[str], set[str]]:
    """The addresses to look up, the latest first, and those of them that moved only negligible amounts."""
    transfers = {
        address: events
        for address, events in sorted(loader.transfers.items(), key=lambda entry: -entry[1][-1].key)
        if events[-1].block >= first_block or sum(event.tokens for event in events) != 0
    }
    negligible = {
        address
        for address, events in transfers.items()
        if sum(abs(each.tokens) for each in events) < _NEGLIGIBLE_AMOUNT
    }
    return dict.fromkeys(transfers), negligible


def select_valued(histories: Iterable[TokenHistory], balances: Mapping[str, int]) -> list[TokenHistory]:
    """Every open position, the latest closed ones, and one launch of each pair for its stable rate."""
    latest_first = sorted(histories, key=lambda each: -each.last_key)
    by_pair = {each.launch.pair.address: each for each in reversed(latest_first)}
    closed = [each for each in latest_first if not balances[each.launch.token]]
    opened = [each for each in latest_first if balances[each.launch.token]]
    selected = (*by_pair.values(), *closed[:_VALUED_CLOSED_COUNT], *opened)
    return list({each.launch.token: each for each in selected}.values())


def compute_sort_key(holding: Holding) -> tuple[bool, Fraction | int, int]:
    value = holding.valuation.stable_value if holding.valuation else None
    return bool(holding.balance), value or 0, holding.history.last_key
