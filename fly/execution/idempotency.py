"""Keeps a retry from trading twice, by its op_id or by the result that its caller has not received."""

import re
import time
from contextlib import suppress

from fly.core.errors import FlyError, create_argument_error
from fly.core.request_context import get_current_request
from fly.execution.reports import OperationError, OperationReport
from fly.rules.plan import EXIT_APPROVAL, EXIT_SALE
from fly.trading.hot_wallet import HotWallet
from fly.wallet.records import Operation, TransactionRecord
from fly.wallet.send_lock import is_sending
from fly.wallet.signer import SendAttempt

_REPLAY_NOTICE = (
    "An earlier send was mined, but its result was not delivered. This is that result; nothing new was signed."
)


class OperationLog:
    def __init__(self, wallet: HotWallet) -> None:
        self.unacknowledged_ids: set[str] = set()  # this process's operations whose result its caller has not received
        self._wallet = wallet

    def describe_operation(self, operation: Operation) -> OperationReport:
        is_in_progress = operation.status == "not_sent" and self._is_between_steps(operation)
        return OperationReport.from_operation(operation, is_in_progress)

    def report_operation(self, operation: Operation) -> OperationReport:
        """If its status is final, it is marked acknowledged once the response is written."""
        is_own = not operation.reported and operation.caller == self._wallet.caller
        if operation.status in ("ok", "reverted") and (is_own or operation.id in self.unacknowledged_ids):
            get_current_request().on_delivery.append(lambda received: self._set_acknowledged(operation.id, received))
        return self.describe_operation(operation)

    def report_by_reference(self, reference: str) -> OperationReport:
        """`reference` is a prepared id, an op_id or a transaction hash."""
        ledger = self._wallet.ledger
        attempts = ledger.list_by_op_id(reference) or ledger.list_by_hash(reference.lower())
        # Of several attempts under one op_id, the one that was mined need not be the latest.
        found = ledger.get_operation(reference) or min(attempts, key=lambda each: each.status != "ok", default=None)
        if found is None:
            raise FlyError("unknown_operation", "Nothing was ever signed under this id from this state directory.")
        return self.report_operation(found)

    def find_unacknowledged_operation(self) -> Operation | None:
        """One that was mined without its caller receiving the result, so that the caller may be about to repeat it."""
        # The ledger's flag is not enough: another instance may have reported it to another agent.
        for operation_id in tuple(self.unacknowledged_ids):
            operation = self._wallet.ledger.get_operation(operation_id)
            if operation and operation.status in ("ok", "reverted"):
                return operation
        return self._wallet.ledger.find_unreported(self._wallet.caller)

    def replay_mined_operation(self, attempt: SendAttempt) -> OperationReport | None:
        """The result of an earlier send that `attempt` may be a retry of."""
        wallet = self._wallet
        attempts = wallet.ledger.list_by_op_id(attempt.op_id) if attempt.op_id and not wallet.settings.dry_run else []
        mined = next((operation for operation in attempts if operation.status == "ok"), None)
        if mined:
            return self._replay_operation(mined)
        # A strategy's leg has an op_id, and must not acknowledge the agent's operations.
        return None if attempt.plan.strategy else self.replay_unacknowledged_operation()

    def replay_unacknowledged_operation(self) -> OperationReport | None:
        mined = self.find_unacknowledged_operation()
        return self._replay_operation(mined) if mined else None

    def replay_by_op_id(self, attempt: SendAttempt) -> OperationReport | None:
        """A failed operation may be tried again. An unsettled one blocks every send until its plan expires."""
        found = self._wallet.ledger.list_by_op_id(attempt.op_id) if attempt.op_id else []
        earlier = [operation for operation in found if operation.dry_run == self._wallet.settings.dry_run]
        if any(operation.fingerprint != attempt.plan.fingerprint for operation in earlier):
            raise FlyError("op_id_conflict", "This op_id belongs to a different trade. Use a new one for a new trade.")
        for operation in earlier:
            if operation.status in ("ok", "dry_run") or any(each.status == "lost" for each in operation.transactions):
                return self.report_operation(operation)._replace(is_replayed=True)
        return None

    def replay_used_plan(self, used: Operation, op_id: str | None) -> OperationReport:
        """Raises `already_used` unless `op_id` is that of the successful send."""
        if op_id is not None and op_id == used.op_id and used.status in ("ok", "dry_run"):
            return self.report_operation(used)._replace(is_replayed=True)
        message = f"This prepared_id has been used, with status {used.status}. Nothing new was signed."
        raise OperationError("already_used", message, self.report_operation(used))

    def create_pending_error(self, pending: TransactionRecord) -> FlyError:
        earlier = self._wallet.ledger.get_operation(pending.operation)
        seconds = int(earlier.expires_at - time.time()) if earlier else 0
        expiry = (
            f"Its plan expires in {seconds} s." if seconds > 0 else "Its plan has expired, so a sale can replace it."
        )
        message = f"Transaction {pending.hash} (nonce {pending.nonce}) is unsettled, so nothing new is sent. {expiry}"
        if earlier is None:
            return FlyError("pending", message, "unknown")
        return OperationError("pending", message, self.report_operation(earlier))

    def _replay_operation(self, mined: Operation) -> OperationReport:
        return self.report_operation(mined)._replace(is_replayed=True, notice=_REPLAY_NOTICE)

    def _is_between_steps(self, operation: Operation) -> bool:
        """Whether another call, in any instance, may still sign its next step."""
        if operation.caller in (EXIT_SALE, EXIT_APPROVAL):
            return False  # an exit prepares its next attempt again
        ledger = self._wallet.ledger
        has_ended = ledger.get_send_end_time() >= operation.transactions[-1].signed_at
        return not (has_ended or operation.is_expired(time.time())) and is_sending(ledger)

    def _set_acknowledged(self, operation_id: str, is_acknowledged: bool) -> None:
        (self.unacknowledged_ids.discard if is_acknowledged else self.unacknowledged_ids.add)(operation_id)
        with suppress(FlyError):  # at worst the result is reported twice
            self._wallet.ledger.set_reported(operation_id, is_acknowledged)


def validate_op_id(op_id: str | None) -> None:
    if op_id is not None and not re.fullmatch(r"[!-~]{4,64}", op_id):
        raise create_argument_error("op_id", "must be 4 to 64 ASCII letters, digits or punctuation marks")
