"""The launchpad's terms, read live, and the call that launches a token under them."""

from decimal import Decimal

from fly.amounts import BPS, ETH, Asset
from fly.core.errors import FlyError
from fly.deployment import LaunchpadConfig
from fly.evm.batch import CallBatch, Deferred
from fly.evm.transaction import Step
from fly.launchpads.pons import abi as v2_abi
from fly.launchpads.pons.token_creation import build_launch_params, validate_request
from fly.launchpads.pons_v3 import abi
from fly.launchpads.types import Fill, LaunchQuote, LaunchRequest, LaunchTerms, PairTerms
from fly.rules.decoders.pons_v3 import LAUNCH

_PRICING = "A Uniswap v4 pool from the first block, priced as a constant product over a virtual reserve. No graduation."
_TICK_BASE = Decimal("1.0001")


class PonsV3TokenCreator:
    max_text_bytes = v2_abi.MAX_TEXT_BYTES

    def __init__(self, config: LaunchpadConfig) -> None:
        self.spender = self._factory = config.contracts["factory"]
        self._hook = config.contracts["hook"]
        self._config_id = config.launch["config_id"]

    def request_terms(self, batch: CallBatch, wallet: str, pairs: list[Asset]) -> Deferred[LaunchTerms]:
        factory = self._factory
        can_launch = batch.add_call(factory, v2_abi.CAN_LAUNCH, wallet)
        config = batch.add_call(factory, abi.CONFIG, self._config_id)
        launch_fee = batch.add_call(factory, v2_abi.LAUNCH_FEE)
        # ETH needs no approval, and its economics are in `config`.
        pair_calls = {
            pair: [batch.add_call(factory, view, pair.address) for view in (v2_abi.PAIR_APPROVED, abi.PAIR_ECONOMICS)]
            for pair in pairs
            if pair != ETH
        }

        def build_terms() -> LaunchTerms:
            supply, _, _, opening_tick, is_enabled = config.get_result()
            accepted = {ETH: _build_pair_terms(supply, opening_tick)}
            for pair, (is_approved, economics) in pair_calls.items():
                if is_approved.get_result():
                    _, pair_tick, pair_supply = economics.get_result()
                    accepted[pair] = _build_pair_terms(pair_supply or supply, pair_tick)
            is_open = is_enabled and can_launch.get_result()
            return LaunchTerms(is_open, launch_fee.get_result(), supply, _PRICING, accepted)

        return Deferred(build_terms)

    def request_launch_quote(self, batch: CallBatch, wallet: str, request: LaunchRequest) -> Deferred[LaunchQuote]:
        pair, amount = request.pair, request.first_buy
        deferred_terms = self.request_terms(batch, wallet, [pair])
        economics = batch.add_call(self._factory, v2_abi.ECONOMICS, self._config_id, pair.address)
        default_hook = batch.add_call(self._factory, abi.DEFAULT_HOOK)

        def build_quote(terms: LaunchTerms) -> LaunchQuote:
            if default_hook.get_result() != self._hook:
                message = f"{request.launchpad} now launches on a hook that the deployment does not pin."
                raise FlyError("contract_changed", message)
            validate_request(request, terms)
            supply, virtual_reserve, _ = terms.pairs[pair]
            # The opening buy is free of the hook's charges.
            received, impact_bps = (total * amount // (virtual_reserve + amount) for total in (supply, BPS))
            params = build_launch_params(request, economics.get_result())

            def build_step(min_out: int) -> Step:
                data = LAUNCH(params, self._config_id, pair.address, amount, min_out if amount else 0)
                return Step(self._factory, data, terms.launch_fee + (amount if pair == ETH else 0))

            return LaunchQuote(terms.launch_fee, Fill(amount, received, 0, 0, 0, impact_bps), build_step)

        return deferred_terms.map(build_quote)


def _build_pair_terms(supply: int, opening_tick: int) -> PairTerms:
    """A tick's sign depends on the currencies' order. A new token's base unit is worth less than the pair's."""
    return PairTerms(supply, max(1, int(supply / _TICK_BASE ** abs(opening_tick))))
