"""The deployment's launchpads: finds the one that a token belongs to, and dispatches to its adapter."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Never

from fly.amounts import MAX_DECIMALS, Asset
from fly.chain import ChainClient
from fly.core.bounded_cache import BoundedCache
from fly.core.errors import FlyError, create_argument_error
from fly.deployment import Pool
from fly.evm.abi import Log, to_hex
from fly.evm.batch import CallBatch, Deferred
from fly.evm.erc20 import DECIMALS, NAME, SYMBOL
from fly.evm.hashing import to_checksum_address
from fly.evm.logs import LogFilter
from fly.evm.reverts import RevertReasons
from fly.evm.transaction import Step
from fly.launchpads.base import CurveMarket, Launchpad
from fly.launchpads.call_cache import ConstantCalls
from fly.launchpads.pons.adapter import PonsLaunchpad
from fly.launchpads.pons_v3.adapter import PonsV3Launchpad
from fly.launchpads.types import (
    FeeRates,
    LaunchState,
    TradeResult,
    create_missing_launchpad_error,
    create_unknown_launch_error,
    parse_launch_id,
)
from fly.rules.decoders.universal_router import Hop
from fly.rules.intent import Intent, Launch
from fly.uniswap.routing import request_price
lazy from fly.evm.bulk_calls import sanitize_names

_ADAPTERS: dict[str, type[Launchpad]] = {"pons-v2": PonsLaunchpad, "pons-v3": PonsV3Launchpad}
# A smaller word of calldata is an offset or a count. A launch that is missed only makes its call undecodable.
_MIN_ADDRESS, _MAX_CANDIDATES = 0x10000, 100


class LaunchpadRegistry:
    def __init__(self, chain: ChainClient, find_stored_pair: Callable[[str], str | None] = lambda _: None) -> None:
        """`find_stored_pair` gives the pair against which this wallet has used a token, if any."""
        self.adapters = {name: _ADAPTERS[name](chain) for name in chain.deployment.launchpads}  # by precedence
        self._chain = chain
        self._launches: BoundedCache[str, Launch] = BoundedCache(2000)  # by token and by launch id
        self._constants = ConstantCalls()
        self._find_stored_pair = find_stored_pair
        self._verified_pairs: BoundedCache[str, str] = BoundedCache(2000)  # by token, on untrusted launchpads

    @property
    def revert_reasons(self) -> RevertReasons:
        return {key: reason for adapter in self.adapters.values() for key, reason in adapter.revert_reasons.items()}

    @property
    def storage_name(self) -> str:
        """For files that hold this chain's data. A restarted sandbox has the same chain id and a new factory."""
        return f"{self._chain.deployment.chain_id}-{self.get_adapter().factory}"

    def get_adapter(self, name: str | None = None) -> Launchpad:
        """Without `name`, the default launchpad."""
        if name and name not in self.adapters:
            raise create_argument_error("launchpad", f"must be one that the deployment has: {', '.join(self.adapters)}")
        return self.adapters[name or self._chain.deployment.default_launchpad]

    def get_curve_market(self, launch: Launch) -> CurveMarket:
        """For a launch that has a curve."""
        market = self.adapters[launch.launchpad].curve_market
        assert market
        return market

    def get_launch(self, reference: str) -> Launch:
        """`reference` is a token's address or a launch id."""
        if launch := self._launches.get(reference):
            return launch
        if (launch_id := parse_launch_id(reference)) is None:
            return self.fetch_launches([reference])[reference].get_result()
        batch = self._chain.create_batch()
        completed = self._request_pair_decimals(batch, self._fetch_launch_by_id(*launch_id))
        batch.execute()
        return self._launches.put(reference, completed.get_result())

    def fetch_launches(self, tokens: Iterable[str]) -> dict[str, Deferred[Launch]]:
        """In at most two round trips. Each result caches its launch, or raises that token's own error."""
        cached = {token: self._launches.get(token) for token in tokens}
        batch, state_batch = self._chain.create_batch(), self._chain.create_batch()
        records = {token: self.request_launch(batch, token) for token, launch in cached.items() if launch is None}
        batch.execute()
        launches = {token: Deferred.from_value(launch) for token, launch in cached.items() if launch}
        for token, record in records.items():
            if launch := record.get_result():
                completed = self._request_pair_decimals(state_batch, self._restore_first_pair(launch))
                launches[token] = completed.map(partial(self._launches.put, token))
            else:
                launches[token] = Deferred(partial(self._raise_unknown_launch, token))
        state_batch.execute()
        return launches

    def find_launches_in_steps(self, steps: Sequence[Step]) -> dict[str, Launch]:
        """Another program's calls suggest tokens, and the factories confirm them."""
        addresses = [token for adapter in self.adapters.values() for token in adapter.list_candidate_tokens(steps)]
        for step in steps:
            words = (int.from_bytes(step.data[offset : offset + 32]) for offset in range(4, len(step.data), 32))
            addresses += [step.to, *(to_hex(word.to_bytes(20)) for word in words if _MIN_ADDRESS <= word < 2**160)]
        batch = self._chain.create_batch()
        records = {each: self.request_launch(batch, each) for each in [*dict.fromkeys(addresses)][:_MAX_CANDIDATES]}
        batch.execute()
        found = [launch for record in records.values() if (launch := record.get_result())]
        launches = {each.token: self.get_launch(each.token) for each in found if self._is_trusted(each)}
        # An untrusted factory could claim any address in the calls, such as the wallet's.
        batch = self._chain.create_batch()
        states = {each.token: self.request_state(batch, each) for each in found if each.token not in launches}
        batch.execute()
        for token, state in states.items():
            with suppress(FlyError):
                launches |= {token: state.get_result().launch} if state.get_result().phase == "pool" else {}
        return launches

    def find_verified_pair(self, token: str) -> str | None:
        """Of a launch on an untrusted launchpad whose pool this process has verified."""
        return self._verified_pairs.get(token)

    def build_launch_from_event(self, launchpad: str, token: str, curve: str, creator: str, pair: str) -> Launch:
        return self._prefer_cached(self.adapters[launchpad].build_launch_from_event(token, curve, creator, pair))

    def get_launch_from_log(self, adapter: Launchpad, log: Log) -> Launch:
        """For any event of a factory that has the token as its first topic."""
        unverified = self._prefer_cached(adapter.decode_launch(log)) if adapter.launch_event.matches(log) else None
        return unverified if unverified and unverified.pair.symbol else self.get_launch("0x" + log.topics[1][-40:])

    def request_launch(self, batch: CallBatch, address: str) -> Deferred[Launch | None]:
        """None where `address` is not a launch's token. An unlisted pair has no decimals yet."""
        records = [adapter.request_launch(batch, address) for adapter in self.adapters.values()]
        return Deferred(lambda: next(filter(None, (record.get_result() for record in records)), None))

    def request_state(self, batch: CallBatch, launch: Launch) -> Deferred[LaunchState]:
        # `launch` may come from an event, in which a factory can name another launchpad's token.
        earlier = takewhile(lambda adapter: adapter.name != launch.launchpad, self.adapters.values())
        rival_records = [adapter.request_launch(batch, launch.token) for adapter in earlier]
        pair = launch.pair
        decimals = None if pair.symbol else self._constants.request_call(batch, pair.address, DECIMALS)

        def complete_state(state: LaunchState) -> LaunchState:
            is_false = state.phase == "unverified" or self._restore_first_pair(launch) != launch
            if is_false or any(record.get_result() for record in rival_records):
                self._launches.pop(launch.token)  # so that the records are read again
                return state._replace(phase="unverified", price=None)
            if decimals and state.launch.pair.address == pair.address:
                state = state._replace(launch=state.launch._replace(pair=_build_pair(pair, decimals.get_result())))
            if state.phase == "pool" and not self._is_trusted(launch):
                self._verified_pairs.put(launch.token, pair.address)
            self._launches.put(launch.token, state.launch)
            return state

        return self.adapters[launch.launchpad].request_state(batch, launch).map(complete_state)

    def fetch_state(self, launch: Launch) -> LaunchState:
        state = self.request_state(batch := self._chain.create_batch(), launch)
        batch.execute()
        return state.get_result()

    def request_fee_rates(
        self, batch: CallBatch, launch: Launch, state: Deferred[LaunchState], buyer: str | None
    ) -> Deferred[FeeRates]:
        return self.adapters[launch.launchpad].request_fee_rates(batch, launch, state, buyer)

    def request_sole_pool_check(self, batch: CallBatch, launch: Launch) -> Deferred[None]:
        """Its result raises if the hook has a second pool for the token and the ledger does not show which is first."""
        deployment, token, pool = self._chain.deployment, launch.token, launch.pool
        if self._is_trusted(launch) or self._find_stored_pair(token):
            return Deferred.from_value(None)
        other_pools = {
            asset: Pool.from_key(token, address, pool.fee, pool.tick_spacing, pool.hooks)
            for address, asset in deployment.assets.items()
            if address not in (token, launch.pair.address)
        }
        prices = {asset: request_price(batch, deployment, Hop(each, token)) for asset, each in other_pools.items()}

        def require_no_other_pool() -> None:
            if other := next((asset for asset, price in prices.items() if price.get_result()), None):
                pools = f"pools against both {launch.pair.label} and {other.label} on the pinned hook"
                raise FlyError("unverified_launch", f"This token has {pools}, so its factory's record may be false.")

        return Deferred(require_no_other_pool)

    def request_symbol(self, batch: CallBatch, token: str) -> Deferred[bytes | None]:
        symbol = self._constants.request_call(batch, token, SYMBOL)
        return Deferred(lambda: symbol.value)

    def request_names(self, batch: CallBatch, token: str) -> Deferred[tuple[str, str]]:
        """The token's name and symbol, sanitized."""
        name, symbol = self._constants.request_call(batch, token, NAME), self.request_symbol(batch, token)
        return Deferred(lambda: sanitize_names(name.value, symbol.get_result()))

    def build_graduation_steps(self, state: LaunchState) -> list[Step]:
        is_graduating = state.phase == "graduating"
        return self.get_curve_market(state.launch).build_graduation_steps(state) if is_graduating else []

    def get_intent_adapter(self, intent: Intent) -> Launchpad:
        """The default launchpad also decodes swaps and transfers."""
        return self.adapters.get(intent.launchpad) or self.get_adapter()

    def decode_trade_result(self, intent: Intent, logs: Sequence[Log]) -> TradeResult:
        deployment = self._chain.deployment
        if (adapter_type := _ADAPTERS.get(intent.launchpad or deployment.default_launchpad)) is None:
            raise create_missing_launchpad_error(intent.launchpad)
        return adapter_type.decode_trade_result(intent, logs, deployment)

    def _is_trusted(self, launch: Launch) -> bool:
        return self.adapters[launch.launchpad].is_trusted

    def _restore_first_pair(self, launch: Launch) -> Launch:
        """A token has one pool, so a record that later names another pair is false, and its state is unverified."""
        if self._is_trusted(launch):
            return launch
        pair = self._find_stored_pair(launch.token) or self.find_verified_pair(launch.token)
        if pair is None or pair == launch.pair.address:
            return launch
        return self.adapters[launch.launchpad].build_launch_from_event(launch.token, launch.curve, launch.creator, pair)

    def _prefer_cached(self, unverified: Launch) -> Launch:
        cached = self._launches.get(unverified.token)
        return cached if cached and cached.launchpad == unverified.launchpad else unverified

    def _request_pair_decimals(self, batch: CallBatch, launch: Launch) -> Deferred[Launch]:
        if launch.pair.symbol:
            return Deferred.from_value(launch)
        return self.request_state(batch, launch).map(lambda state: state.launch)

    def _raise_unknown_launch(self, token: str) -> Never:
        is_listed = token in self._chain.deployment.assets
        hint = " It is a listed asset, for the swap tools." if is_listed else ""
        if self._find_stored_pair(token):
            hint = " It was one before, so its factory is failing or FLY_DEPLOYMENT lacks its launchpad."
            hint = " It was one before; remove it from the assets of FLY_DEPLOYMENT." if is_listed else hint
        raise create_unknown_launch_error(to_checksum_address(token), " or ".join(self.adapters), hint)

    def _fetch_launch_by_id(self, block: int, log_index: int) -> Launch:
        adapters = {adapter.factory: adapter for adapter in self.adapters.values()}
        log_filter = LogFilter([*adapters], [[adapter.launch_event.topic for adapter in adapters.values()]])
        for log in self._chain.logs.rpc.request(log_filter.build_request(block, block)):
            if log.log_index == log_index and adapters[log.address].launch_event.matches(log):
                return self._prefer_cached(adapters[log.address].decode_launch(log))
        raise FlyError("unknown_launch", f"No launch has the id {block}-{log_index}. fly_list_launches gives ids.")


def _build_pair(pair: Asset, decimals: int) -> Asset:
    if decimals > MAX_DECIMALS:
        message = f"The pair asset {pair.label} has {decimals} decimals; the maximum is {MAX_DECIMALS}."
        raise FlyError("unsupported_asset", message)
    return Asset(pair.address, decimals)
