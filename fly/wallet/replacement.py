"""When an exit may take the nonce of an unsettled transaction."""

from fly.rules.plan import EXIT_SALE
from fly.wallet.ledger import Ledger
from fly.wallet.records import TransactionRecord

REPLACE_AFTER_SECONDS = 10
MAX_FEE_RAISES = 3


def is_overdue(record: TransactionRecord, now: float) -> bool:
    # A clock that was set back must not delay an exit.
    return not -1 <= now - record.signed_at < REPLACE_AFTER_SECONDS


def can_exit_replace(ledger: Ledger, record: TransactionRecord, op_id: str | None, now: float) -> bool:
    """`op_id` is that of the exit's leg."""
    operation = ledger.get_operation(record.operation)
    if operation is None or not is_overdue(record, now):
        return False
    if operation.op_id != op_id:
        return operation.caller != EXIT_SALE
    return sum(each.status == "unknown" for each in ledger.list_by_op_id(op_id or "")) <= MAX_FEE_RAISES


def can_exit_follow(ledger: Ledger, record: TransactionRecord, op_id: str | None, now: float) -> bool:
    """For a transaction whose nonce is used although the node shows no receipt. It may be this very leg."""
    operation = ledger.get_operation(record.operation)
    return operation is not None and operation.op_id != op_id and is_overdue(record, now)
