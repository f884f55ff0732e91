"""Finds a Pons V2 launch and reads its state."""

from collections.abc import Sequence
from fractions import Fraction

from fly.chain import ChainClient
from fly.core.shared_property import shared_property
from fly.deployment import Deployment, Pool
from fly.evm.abi import Log
from fly.evm.batch import CallBatch, Deferred
from fly.evm.hashing import to_checksum_address
from fly.evm.transaction import Step
from fly.launchpads.call_cache import ConstantCalls
from fly.launchpads.pons import abi, curve
from fly.launchpads.pons.curve_market import PonsCurveMarket
from fly.launchpads.types import (
    CurveState,
    FeeRates,
    LaunchState,
    Phase,
    RawTokenMetadata,
    TradeResult,
    create_missing_launchpad_error,
    create_unknown_launch_error,
)
from fly.rules.decoders import pons as calls
from fly.rules.decoders.universal_router import Hop
from fly.rules.intent import Intent, Launch
from fly.uniswap.routing import request_price
lazy from fly.launchpads.pons.discovery import find_venue_tokens
lazy from fly.launchpads.pons.events import PonsLogs
lazy from fly.launchpads.pons.fees import PonsCreatorFees
lazy from fly.launchpads.pons.receipts import decode_trade_result
lazy from fly.launchpads.pons.token_creation import PonsTokenCreator


class PonsLaunchpad:
    name = calls.NAME
    launch_event = abi.LAUNCHED
    is_trusted = True
    revert_reasons = abi.ERRORS

    def __init__(self, chain: ChainClient) -> None:
        self._chain = chain
        self._deployment = chain.deployment
        self._config = chain.deployment.launchpads[self.name]
        self._hook = self._config.contracts["hook"]
        self._constants = ConstantCalls()
        self.factory = self._config.contracts["factory"]
        self.curve_market = PonsCurveMarket(self.factory)

    @shared_property
    def logs(self) -> PonsLogs:
        return PonsLogs(self._deployment)

    @shared_property
    def token_creator(self) -> PonsTokenCreator:
        return PonsTokenCreator(self._config)

    @shared_property
    def creator_fees(self) -> PonsCreatorFees:
        return PonsCreatorFees(self._config, self._chain.logs)

    def request_launch(self, batch: CallBatch, address: str) -> Deferred[Launch | None]:
        record = self._request_record(batch, address)
        return record.map(lambda record: self._build_launch(record) if record.exists else None)

    def decode_launch(self, log: Log) -> Launch:
        token, curve_address, creator, pair, _, _ = abi.LAUNCHED.decode_fields(log)
        return self.build_launch_from_event(token, curve_address, creator, pair)

    def build_launch_from_event(self, token: str, curve_address: str, creator: str, pair: str) -> Launch:
        defaults = self._config.launch
        pool = Pool.from_key(token, pair, defaults["pool_fee"], defaults["tick_spacing"], self._hook)
        return Launch(token, curve_address, creator, creator, self._deployment.get_asset(pair), pool, self.name)

    def list_candidate_tokens(self, steps: Sequence[Step]) -> list[str]:
        return find_venue_tokens(self._chain, self._hook, steps)

    def request_state(self, batch: CallBatch, launch: Launch) -> Deferred[LaunchState]:
        deferred_record = self._request_record(batch, launch.token)
        reserves = batch.add_call(launch.curve, abi.RESERVES)
        pool_price = request_price(batch, self._deployment, Hop(launch.pool, launch.token))
        constants = [
            self._constants.request_call(batch, launch.curve, function)
            for function in (abi.VIRTUAL_RESERVE, abi.SUPPLY, abi.LAUNCHED_AT)
        ]

        def build_state(record: abi.LaunchRecord) -> LaunchState:
            if not record.exists:
                raise create_unknown_launch_error(to_checksum_address(launch.token), self.name)
            self.curve_market.set_has_pool(launch, record.phase == abi.IN_POOL)
            virtual_reserve, supply, launched_at = (constant.get_result() for constant in constants)
            pair_reserve, token_reserve = reserves.get_result()
            reserved_tokens = curve.compute_reserved_tokens(supply, virtual_reserve, record.threshold)
            phase: Phase
            if record.phase == abi.ON_CURVE:
                phase = "curve" if token_reserve > reserved_tokens else "graduating"
                price = Fraction(pair_reserve, token_reserve) if token_reserve else None
            elif record.phase == abi.SWEPT:
                phase = "graduating"
                price = Fraction(record.swept_pair + virtual_reserve, record.swept_tokens or reserved_tokens)
            else:
                phase, price = ("pool", pool_price.get_result()) if record.phase == abi.IN_POOL else ("closed", None)
            curve_state = CurveState(
                is_swept=record.phase != abi.ON_CURVE,
                raised=pair_reserve - virtual_reserve,
                threshold=record.threshold,
                pair_reserve=pair_reserve,
                token_reserve=token_reserve,
                reserved_tokens=reserved_tokens,
            )
            current_launch = self._build_launch(record)
            return LaunchState(current_launch, phase, price, supply, record.creator_tax_bps, launched_at, curve_state)

        return deferred_record.map(build_state)

    def request_fee_rates(
        self, batch: CallBatch, launch: Launch, state: Deferred[LaunchState], buyer: str | None
    ) -> Deferred[FeeRates]:
        curve_fee = self._constants.request_call(batch, launch.curve, abi.CURVE_FEE)
        fee_policy = self._constants.request_call(batch, self.factory, abi.FEE_POLICY, launch.token)
        snipe_window = self.request_snipe_window(batch, launch)
        snipe_tax = batch.add_call(launch.curve, abi.SNIPE_TAX, buyer) if buyer else Deferred.from_value(0)
        timestamp = batch.request_timestamp() if buyer else Deferred.from_value(0)

        def build_rates(state: LaunchState) -> FeeRates:
            pool_fee_bps = abi.FeePolicy(*fee_policy.get_result()).hook_fee_bps
            rates = FeeRates(curve_fee.get_result(), pool_fee_bps, state.creator_tax_bps)
            if state.phase != "curve" or not snipe_tax.get_result():
                return rates
            wait_seconds = (state.launched_at or 0) + snipe_window.get_result() - timestamp.get_result()
            return rates._replace(snipe_tax_bps=snipe_tax.get_result(), snipe_wait_s=max(1, wait_seconds))

        return state.map(build_rates)

    def request_snipe_window(self, batch: CallBatch, launch: Launch) -> Deferred[int]:
        return self._constants.request_call(batch, launch.curve, abi.SNIPE_TAX_SECONDS)

    def request_snipe_taxes(self, batch: CallBatch, launch: Launch) -> Deferred[list[int | None]]:
        start_bps = self._constants.request_call(batch, launch.curve, abi.SNIPE_TAX_START)
        window = self.request_snipe_window(batch, launch)
        return window.map(lambda seconds: [*curve.list_snipe_taxes(start_bps.get_result(), seconds)])

    def request_metadata(self, batch: CallBatch, launch: Launch) -> Deferred[RawTokenMetadata]:
        token_info = batch.add_call(launch.token, abi.TOKEN_INFO)

        def build_metadata() -> RawTokenMetadata:
            _, logo, description, links = token_info.value or (None, None, None, ())
            return RawTokenMetadata(logo, description, dict(zip(calls.LINKS, links, strict=False)))

        return Deferred(build_metadata)

    @staticmethod
    def decode_trade_result(intent: Intent, logs: Sequence[Log], deployment: Deployment) -> TradeResult:
        if calls.NAME not in deployment.launchpads:
            raise create_missing_launchpad_error(calls.NAME)
        return decode_trade_result(intent, list(logs), deployment)

    def list_required_contracts(self, uses_pools: bool) -> set[str]:
        return {self.factory, self._hook} if uses_pools else {self.factory}

    def _request_record(self, batch: CallBatch, token: str) -> Deferred[abi.LaunchRecord]:
        return batch.add_call(self.factory, abi.RECORD, token).map(abi.LaunchRecord._make)

    def _build_launch(self, record: abi.LaunchRecord) -> Launch:
        pool = Pool.from_key(record.token, record.pair, record.pool_fee, record.tick_spacing, self._hook)
        pair = self._deployment.get_asset(record.pair)
        return Launch(record.token, record.curve, record.creator, record.fee_recipient, pair, pool, self.name)
