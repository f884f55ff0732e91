"""A creator's fees: credited in the escrow, or pending on a curve or in the hook until a sweep."""

from fly.amounts import BPS
from fly.evm.batch import CallBatch, CallResult, Deferred
from fly.evm.transaction import Step
from fly.launchpads.pons import abi
from fly.launchpads.pons.escrow import EscrowedFees
from fly.launchpads.types import LaunchState, PendingFees
from fly.rules.decoders import pons as calls
from fly.rules.decoders.universal_router import compute_pool_id
from fly.rules.intent import Launch

_SWEEP_GAS = 400_000  # for a node that cannot simulate


class PonsCreatorFees(EscrowedFees):
    def request_escrow(self, batch: CallBatch) -> Deferred[str | None]:
        return Deferred.from_value(self._contracts["fee_escrow"])

    def request_pending_fees(
        self, batch: CallBatch, launch: Launch, state: Deferred[LaunchState]
    ) -> Deferred[PendingFees | None]:
        hook, pool_id = self._contracts["hook"], compute_pool_id(launch.pool)
        policy = batch.add_call(self._contracts["factory"], abi.FEE_POLICY, launch.token)
        curve_balances = [
            batch.add_call(launch.curve, view) for view in (abi.CURVE_FEES, abi.CURVE_TAX, abi.CURVE_BUYBACK)
        ]
        pool_balances, token_balances = (
            [batch.add_call(hook, view, pool_id, currency) for view in (abi.POOL_FEES, abi.POOL_TAX, abi.POOL_BUYBACK)]
            for currency in (launch.pair.address, launch.token)
        )

        def compute_share(balances: list[CallResult]) -> int:
            fees, tax, buyback = (int(call.get_result()) for call in balances)
            return max(0, fees - fees * abi.FeePolicy(*policy.get_result()).protocol_share_bps // BPS - buyback + tax)

        def build_pending_fees(state: LaunchState) -> PendingFees:
            if state.get_curve().is_swept:
                balances, sweep = pool_balances, Step(hook, calls.SWEEP_POOL(pool_id, 0, 0), gas=_SWEEP_GAS)
            else:
                balances, sweep = curve_balances, Step(launch.curve, calls.SWEEP_CURVE(0), gas=_SWEEP_GAS)
            # Only the operator may make a sweep that has to trade, for a buyback or to sell tokens.
            needs_trade = any(call.get_result() for call in (balances[2], *token_balances))
            amount = compute_share(balances)
            return PendingFees(amount, compute_share(token_balances), sweep if amount and not needs_trade else None)

        return state.map(build_pending_fees)

    def _list_search_topics(self, wallet_topic: str) -> list[list[str | None]]:
        return [[event.topic, None, None, wallet_topic] for event in (abi.LAUNCHED, abi.FEE_RECIPIENT_CHANGED)]
