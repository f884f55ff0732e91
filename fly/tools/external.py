"""The handlers for transactions that another program built. The API and `fly check` have them; no tool does."""

from fly.app import App
from fly.core.errors import ErrorClass, FlyError
from fly.execution.unsigned import UnsignedTransactions, parse_unsigned_batch
from fly.rules.evaluate import Verdict
from fly.settings.paper import create_paper_refusal
from fly.tools.results.operation import OperationResult, serialize_report
from fly.tools.results.plan import CheckResult, serialize_check
from fly.wallet.signer import PolicyError


def check_transactions(app: App, transactions: UnsignedTransactions) -> CheckResult:
    """Signs nothing, reserves nothing and requests no approval."""
    _refuse_on_paper(app)
    unsigned = parse_unsigned_batch(transactions, app.deployment.chain_id)
    try:
        prepared = app.external_planner.plan_transactions(unsigned)
    except FlyError as error:
        # Any other error, such as the node's, says nothing about the transactions.
        if not isinstance(error, PolicyError) and ErrorClass.TRANSACTION not in error.error_class:
            raise
        return serialize_check(Verdict("reject", error.code, error.message), None)
    return serialize_check(prepared.verdict, prepared)


def send_transactions(app: App, transactions: UnsignedTransactions, op_id: str | None) -> OperationResult:
    _refuse_on_paper(app)
    if not app.wallet.can_send:
        raise FlyError("writes_off", f"Nothing can be signed: {app.settings.why_no_writes}.")
    return serialize_report(app.external_sender.send_transactions(transactions, op_id), app.deployment)


def _refuse_on_paper(app: App) -> None:
    if app.settings.is_paper:
        raise create_paper_refusal("take another program's transactions", "they are built for a real wallet")
