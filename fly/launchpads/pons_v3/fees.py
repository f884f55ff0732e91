"""A creator's fees, in the escrow that the factory names."""

from fly.evm.batch import CallBatch, Deferred
from fly.evm.hashing import ZERO_ADDRESS
from fly.launchpads.pons.escrow import EscrowedFees
from fly.launchpads.pons_v3 import abi
from fly.launchpads.types import LaunchState, PendingFees
from fly.rules.intent import Launch


class PonsV3CreatorFees(EscrowedFees):
    def request_escrow(self, batch: CallBatch) -> Deferred[str | None]:
        batch.isolate_contract(self._contracts["factory"])
        escrow = batch.add_call(self._contracts["factory"], abi.ESCROW)
        return Deferred(lambda: None if escrow.value == ZERO_ADDRESS else escrow.value)

    def request_pending_fees(
        self, batch: CallBatch, launch: Launch, state: Deferred[LaunchState]
    ) -> Deferred[PendingFees | None]:
        return Deferred.from_value(None)

    def _list_search_topics(self, wallet_topic: str) -> list[list[str | None]]:
        return [[abi.LAUNCHED.topic, None, wallet_topic]]
