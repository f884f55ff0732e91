"""The launchpad's terms, read live, and the call that launches a token under them."""

import os

from fly.amounts import ETH, Asset
from fly.core.errors import FlyError, create_argument_error
from fly.deployment import LaunchpadConfig
from fly.evm.batch import CallBatch, Deferred
from fly.evm.transaction import Step
from fly.launchpads.pons import abi, curve
from fly.launchpads.types import FeeRates, LaunchQuote, LaunchRequest, LaunchTerms, PairTerms
from fly.rules.decoders.pons import LAUNCH, LAUNCH_AND_BUY, LaunchParams

# The gas limit for a node that cannot simulate.
# A recorded launch with a first buy used 3,834,655; texts of the maximum length add 2.7 million.
_LAUNCH_GAS = 8_000_000
_PRICING = "Constant product over a virtual reserve. At the threshold the launch moves to a Uniswap v4 pool."


class PonsTokenCreator:
    max_text_bytes = abi.MAX_TEXT_BYTES

    def __init__(self, config: LaunchpadConfig) -> None:
        self._contracts = config.contracts
        self._factory = config.contracts["factory"]
        self.spender = config.contracts["forwarder"]
        self._config_id = config.launch["config_id"]

    def request_terms(self, batch: CallBatch, wallet: str, pairs: list[Asset]) -> Deferred[LaunchTerms]:
        factory = self._factory
        can_launch = batch.add_call(factory, abi.CAN_LAUNCH, wallet)
        config = batch.add_call(factory, abi.CONFIG, self._config_id)
        launch_fee = batch.add_call(factory, abi.LAUNCH_FEE)
        policy = batch.add_call(self._contracts["hook"], abi.CURRENT_FEE_POLICY)
        max_creator_tax = batch.add_call(factory, abi.MAX_CREATOR_TAX)
        snipe_tax = batch.add_call(factory, abi.SNIPE_TAX_START)
        snipe_seconds = batch.add_call(factory, abi.SNIPE_TAX_SECONDS)
        # ETH needs no approval, and its economics are in `config`.
        pair_calls = {
            pair: [batch.add_call(factory, view, pair.address) for view in (abi.PAIR_APPROVED, abi.PAIR_ECONOMICS)]
            for pair in pairs
            if pair != ETH
        }

        def build_terms() -> LaunchTerms:
            supply, curve_fee_bps, virtual_reserve, threshold, _, _, is_enabled = config.get_result()
            fee_policy = abi.FeePolicy(*policy.get_result())
            accepted = {ETH: PairTerms(supply, virtual_reserve, threshold)}
            for pair, (is_approved, economics) in pair_calls.items():
                if is_approved.get_result():
                    accepted[pair] = PairTerms(supply, *economics.get_result()[:2])
            return LaunchTerms(
                is_open=is_enabled and can_launch.get_result(),
                launch_fee=launch_fee.get_result(),
                supply=supply,
                pricing=_PRICING,
                pairs=accepted,
                curve_fee_bps=curve_fee_bps,
                pool_fee_bps=fee_policy.hook_fee_bps,
                protocol_share_bps=fee_policy.protocol_share_bps,
                max_creator_tax_bps=max_creator_tax.get_result(),
                snipe_tax_bps=snipe_tax.get_result(),
                snipe_tax_seconds=snipe_seconds.get_result(),
            )

        return Deferred(build_terms)

    def request_launch_quote(self, batch: CallBatch, wallet: str, request: LaunchRequest) -> Deferred[LaunchQuote]:
        pair, pinned_forwarder = request.pair, self._contracts["forwarder"]
        deferred_terms = self.request_terms(batch, wallet, [pair])
        economics = batch.add_call(self._factory, abi.ECONOMICS, self._config_id, pair.address)
        forwarder = batch.add_call(self._factory, abi.FORWARDER)

        def build_quote(terms: LaunchTerms) -> LaunchQuote:
            validate_request(request, terms)
            if request.first_buy and forwarder.get_result() != pinned_forwarder:
                message = "The launchpad has replaced its forwarder; launch with no first_buy."
                raise FlyError("contract_changed", message)
            _, virtual_reserve, threshold = terms.pairs[pair]
            assert threshold is not None and terms.curve_fee_bps is not None
            fee_rates = FeeRates(terms.curve_fee_bps, 0, request.creator_tax_bps)
            reserved_tokens = curve.compute_reserved_tokens(terms.supply, virtual_reserve, threshold)
            fill = curve.quote_buy(request.first_buy, virtual_reserve, terms.supply, reserved_tokens, fee_rates)
            params = build_launch_params(request, economics.get_result())

            def build_step(min_out: int) -> Step:
                if not fill.spent:
                    data = LAUNCH(params, self._config_id, pair.address)
                    return Step(self._factory, data, terms.launch_fee, _LAUNCH_GAS)
                data = LAUNCH_AND_BUY(params, self._config_id, pair.address, fill.spent, min_out, wallet, [])
                return Step(pinned_forwarder, data, terms.launch_fee + (fill.spent if pair == ETH else 0), _LAUNCH_GAS)

            return LaunchQuote(terms.launch_fee, fill, build_step)

        return deferred_terms.map(build_quote)


def build_launch_params(request: LaunchRequest, economics: bytes) -> LaunchParams:
    name, symbol, logo, description = (request.texts[key] for key in ("name", "symbol", "logo", "description"))
    return LaunchParams(
        *(name, symbol, logo, description, tuple(request.texts[link] for link in abi.LINKS)),
        *(request.fee_recipient, request.creator_tax_bps, False, economics, os.urandom(32)),
    )


def validate_request(request: LaunchRequest, terms: LaunchTerms) -> None:
    if not terms.is_open:
        raise FlyError("launch_closed", f"{request.launchpad} does not let this wallet launch at present.")
    if request.pair not in terms.pairs:
        problem = f"is {request.pair.label}, which {request.launchpad} does not accept; see fly_terms"
        raise create_argument_error("pair", problem)
    if terms.max_creator_tax_bps is not None and request.creator_tax_bps > terms.max_creator_tax_bps:
        raise create_argument_error(
            "creator_tax_bps",
            f"is a permanent tax on every trade, of at most the launchpad's {terms.max_creator_tax_bps}. "
            "Omit it unless the user chose a value",
        )
