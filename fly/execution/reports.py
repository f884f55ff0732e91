"""The outcome of a send."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from fly.core.errors import NOTHING_DEBITED, FlyError
from fly.wallet.records import Operation

_STATUS_MESSAGES = {
    "reverted": "The transaction reverted; only gas was paid.",
    "replaced": "Another transaction used its nonce, so it will never be mined.",
    "rejected": "The node rejected the transaction, for the reason in outside_text.",
    "lost": "Its nonce is used, but the node cannot show by what. It still counts against the limits.",
    "unknown": "It is signed and may still be mined. Do not trade again; check fly_get_operation.",
    "not_sent": "The plan ended before its last step; only gas was paid.",
    "dry_run": "FLY_DRY_RUN is on: the plan passed every check and nothing was signed.",
}


class OperationReport(NamedTuple):
    operation: Operation
    status: str
    funds_moved: str
    message: str  # empty where the operation succeeded
    simulated_amounts: tuple[int, int] | None = None  # a dry run's input and output
    mined_instead: OperationReport | None = None  # the earlier operation that used its nonce
    is_replayed: bool = False
    notice: str = ""
    strategy_id: str = ""  # of the exit that it started
    warnings: Sequence[str] = ()

    @classmethod
    def from_operation(cls, operation: Operation, is_in_progress: bool) -> OperationReport:
        """With `is_in_progress`, another call may still sign its next step."""
        status, funds_moved = ("unknown", "unknown") if is_in_progress else (operation.status, operation.funds_moved)
        if status == "ok":
            return cls(operation, status, funds_moved, "")
        is_lost = bool(operation.transactions) and operation.transactions[-1].status == "lost"
        message = _STATUS_MESSAGES["lost" if is_lost else status]
        return cls(operation, status, funds_moved, f"{message} {NOTHING_DEBITED}" if funds_moved == "no" else message)

    @property
    def tx_hash(self) -> str | None:
        """None for a dry run and for an adoption, which sign nothing."""
        return next((record.hash for record in reversed(self.operation.transactions) if record.raw), None)

    @property
    def node_error(self) -> str | None:
        """Untrusted text."""
        transactions = self.operation.transactions
        return (transactions[-1].node_error or None) if transactions and self.status != "ok" else None


class OperationError(FlyError):
    """An error that concerns an earlier or unfinished operation, whose report it carries."""

    def __init__(self, code: str, message: str, report: OperationReport, **details: Any) -> None:
        details |= {"tx_hash": report.tx_hash} | ({"outside_text": report.node_error} if report.node_error else {})
        super().__init__(code, message, report.funds_moved, **details)
        self.report = report
