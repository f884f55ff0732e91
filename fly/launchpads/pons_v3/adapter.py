"""Finds a Pons V3 launch and reads its state.

The factory is an upgradeable proxy, so its record only nominates a pool. The pinned hook must confirm that pool.
"""

from collections.abc import Sequence

from fly.amounts import BPS, compute_shortfall_bps
from fly.chain import ChainClient
from fly.core.shared_property import shared_property
from fly.deployment import Deployment, Pool
from fly.evm.abi import Log
from fly.evm.batch import CallBatch, CallResult, Deferred
from fly.evm.hashing import ZERO_ADDRESS, to_checksum_address
from fly.evm.reverts import RevertReasons
from fly.evm.transaction import Step
from fly.launchpads.pons import abi as v2_abi
from fly.launchpads.pons_v3 import abi
from fly.launchpads.types import (
    FeeRates,
    LaunchState,
    RawTokenMetadata,
    TradeResult,
    create_unknown_launch_error,
)
from fly.rules.decoders import pons_v3 as calls
from fly.rules.decoders.universal_router import Hop, compute_pool_id
from fly.rules.intent import Intent, Launch
from fly.uniswap.routing import request_hop_quote, request_price
lazy from fly.launchpads.pons.receipts import compute_amounts
lazy from fly.launchpads.pons_v3.events import PonsV3Logs
lazy from fly.launchpads.pons_v3.fees import PonsV3CreatorFees
lazy from fly.launchpads.pons_v3.token_creation import PonsV3TokenCreator

# The snipe tax has no known getter, so it is measured with a buy this small: its impact and rounding are below 1 bps.
_MIN_PROBE_AMOUNT, _PROBE_DECIMALS = 10**5, 6
_PROBE_TOLERANCE_BPS = 5


class PonsV3Launchpad:
    name = calls.NAME
    launch_event = abi.LAUNCHED
    is_trusted = False
    curve_market = None

    def __init__(self, chain: ChainClient) -> None:
        self._chain = chain
        self._deployment = chain.deployment
        self._config = chain.deployment.launchpads[self.name]
        self._hook = self._config.contracts["hook"]
        self.factory = self._config.contracts["factory"]

    @property
    def revert_reasons(self) -> RevertReasons:
        """V3's errors are unpublished. One that has a V2 error's signature is taken to mean the same."""
        return v2_abi.ERRORS

    @shared_property
    def logs(self) -> PonsV3Logs:
        return PonsV3Logs(self._deployment)

    @shared_property
    def token_creator(self) -> PonsV3TokenCreator:
        return PonsV3TokenCreator(self._config)

    @shared_property
    def creator_fees(self) -> PonsV3CreatorFees:
        return PonsV3CreatorFees(self._config, self._chain.logs)

    def request_launch(self, batch: CallBatch, address: str) -> Deferred[Launch | None]:
        """A factory that fails knows no token, so it cannot make another launchpad's lookup fail."""
        batch.isolate_contract(self.factory)
        record_call = batch.add_call(self.factory, v2_abi.RECORD, address)
        hook_call = batch.add_call(self.factory, abi.HOOK_OF, address)

        def build_launch() -> Launch | None:
            record = v2_abi.LaunchRecord._make(record_call.value) if record_call.value else None
            if record is None or not record.exists or record.token != address or record.pair == address:
                return None
            # The factory could open a pool for a listed asset, whose trades decode as swaps and are never probed.
            if address in self._deployment.assets:
                return None
            pool = Pool.from_key(
                address, record.pair, record.pool_fee, record.tick_spacing, hook_call.value or ZERO_ADDRESS
            )
            pair = self._deployment.get_asset(record.pair)
            return Launch(address, ZERO_ADDRESS, record.creator, record.fee_recipient, pair, pool, self.name)

        return Deferred(build_launch)

    def decode_launch(self, log: Log) -> Launch:
        token, creator, pair = ("0x" + topic[-40:] for topic in log.topics[1:])
        return self.build_launch_from_event(token, ZERO_ADDRESS, creator, pair)

    def build_launch_from_event(self, token: str, curve_address: str, creator: str, pair: str) -> Launch:
        pool = self._build_pinned_pool(token, pair)
        return Launch(token, ZERO_ADDRESS, creator, creator, self._deployment.get_asset(pair), pool, self.name)

    def list_candidate_tokens(self, steps: Sequence[Step]) -> list[str]:
        """A router call names its token."""
        return []

    def request_state(self, batch: CallBatch, launch: Launch) -> Deferred[LaunchState]:
        batch.isolate_contract(launch.token)
        if not launch.pair.symbol:
            batch.isolate_contract(launch.pair.address)
        pool = self._build_pinned_pool(launch.token, launch.pair.address)
        pool_record = self._request_pool_record(batch, launch)
        price = request_price(batch, self._deployment, Hop(pool, launch.token))
        recorded_launch = self.request_launch(batch, launch.token)
        supply = batch.add_call(launch.token, abi.TOTAL_SUPPLY)

        def build_state(recorded: Launch | None) -> LaunchState:
            record = abi.PoolRecord._make(pool_record.value) if pool_record.value else None
            if recorded is None and supply.value is None:  # as a lagging backend reports it
                raise create_unknown_launch_error(to_checksum_address(launch.token), self.name)
            if recorded and recorded.pool.hooks != self._hook and recorded.pair.address == launch.pair.address:
                return LaunchState(recorded, "unpinned_hook", None, supply.value or 0, 0)
            is_confirmed = record and (record.token, record.pair) == (launch.token, launch.pair.address)
            if recorded and record and record.is_registered and is_confirmed and recorded.pool == pool and supply.value:
                confirmed = recorded._replace(fee_recipient=record.fee_recipient)  # the hook pays the fees
                return LaunchState(confirmed, "pool", price.get_result(), supply.value, record.creator_tax_bps)
            return LaunchState(launch, "unverified", None, supply.value or 0, 0)

        return recorded_launch.map(build_state)

    def request_fee_rates(
        self, batch: CallBatch, launch: Launch, state: Deferred[LaunchState], buyer: str | None
    ) -> Deferred[FeeRates]:
        pool_record, pair = self._request_pool_record(batch, launch), launch.pair
        probe_amount, probe = max(_MIN_PROBE_AMOUNT, 10**pair.decimals // 10**_PROBE_DECIMALS), None
        if buyer:  # for every quote, since a lagging backend may still be inside the window
            hop = Hop(self._build_pinned_pool(launch.token, pair.address), pair.address)
            probe = request_hop_quote(batch, self._deployment, hop, probe_amount)

        def build_rates(state: LaunchState) -> FeeRates:
            if state.phase != "pool":
                return FeeRates(0, 0, 0)
            rates = FeeRates(0, abi.PoolRecord._make(pool_record.get_result()).hook_fee_bps, state.creator_tax_bps)
            if probe is None:
                return rates
            if probe.value is None or not state.price:
                return rates._replace(snipe_wait_s=abi.SNIPE_WINDOW_SECONDS)
            charged_bps = min(BPS, compute_shortfall_bps(probe.value[0], int(probe_amount / state.price)))
            snipe_tax_bps = charged_bps - rates.pool_fee_bps - rates.creator_tax_bps
            if snipe_tax_bps > _PROBE_TOLERANCE_BPS:
                return rates._replace(snipe_tax_bps=snipe_tax_bps, snipe_wait_s=abi.SNIPE_WINDOW_SECONDS)
            return rates

        return state.map(build_rates)

    def request_snipe_window(self, batch: CallBatch, launch: Launch) -> Deferred[int]:
        return Deferred.from_value(abi.SNIPE_WINDOW_SECONDS)

    def request_snipe_taxes(self, batch: CallBatch, launch: Launch) -> Deferred[list[int | None]]:
        """How the tax decays is unpublished."""
        return Deferred.from_value([None] * abi.SNIPE_WINDOW_SECONDS)

    def request_metadata(self, batch: CallBatch, launch: Launch) -> Deferred[RawTokenMetadata]:
        logo, description = (batch.add_call(launch.token, view) for view in (abi.LOGO, abi.DESCRIPTION))
        socials = batch.add_call(launch.token, abi.SOCIALS)

        def build_metadata() -> RawTokenMetadata:
            links = dict(zip(v2_abi.LINKS, socials.value or (), strict=False))
            return RawTokenMetadata(logo.value, description.value, links)

        return Deferred(build_metadata)

    @staticmethod
    def decode_trade_result(intent: Intent, logs: Sequence[Log], deployment: Deployment) -> TradeResult:
        """`intent` names the factory, the hook and the escrow, so `deployment` need not have this launchpad."""
        counterparty_logs = [log for log in logs if log.address in intent.counterparties]
        hook = next((log.address for log in counterparty_logs if v2_abi.HOOK_FEE.matches(log)), ZERO_ADDRESS)
        asset_out, contracts = intent.asset_out.address, {**deployment.contracts, "hook": hook}
        if intent.kind == "launch":
            events = (log for log in logs if log.address == intent.spender and abi.LAUNCHED.matches(log))
            asset_out = next(("0x" + log.topics[1][-40:] for log in events), asset_out)
        elif intent.kind == "claim":
            contracts["fee_escrow"] = intent.counterparties[-1]
        return TradeResult(*compute_amounts(intent, asset_out, list(logs), contracts), asset_out)

    def list_required_contracts(self, uses_pools: bool) -> set[str]:
        return {self.factory, self._hook}

    def _request_pool_record(self, batch: CallBatch, launch: Launch) -> CallResult:
        pool_id = compute_pool_id(self._build_pinned_pool(launch.token, launch.pair.address))
        return batch.add_call(self._hook, abi.POOL_RECORD, pool_id)

    def _build_pinned_pool(self, token: str, pair: str) -> Pool:
        """The only pool in which Fly trades a token for that pair."""
        terms = self._config.launch
        return Pool.from_key(token, pair, terms["pool_fee"], terms["tick_spacing"], self._hook)
