"""Sends a prepared plan once: checks for a retry, obtains any approval, takes the send lock and executes it."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Protocol

from fly.core.errors import FlyError
from fly.execution.approval import ApprovalService
from fly.execution.executor import Executor
from fly.execution.idempotency import OperationLog, validate_op_id
from fly.execution.prepared_store import PreparedStore, create_unknown_id_error
from fly.execution.reports import OperationReport
from fly.execution.tracker import Tracker
from fly.rules.evaluate import Verdict, is_selling
from fly.rules.intent import Intent
from fly.rules.plan import PLAN_TTL_SECONDS, Plan
from fly.trading.hot_wallet import HotWallet
from fly.trading.plans import PreparedPlan
from fly.wallet.key import PAPER_PREFIX
from fly.wallet.send_lock import acquire_send_lock, is_sending
from fly.wallet.signer import Expiry, PolicyError, SendAttempt


class StrategyHooks(Protocol):
    """What a send changes in the strategies."""

    def build_sign_hook(self, plan: Plan) -> Callable[[int, Intent], None]: ...
    def ensure_exit_process(self, is_needed: bool) -> AbstractContextManager[list[str]]:
        """Entered around a send that starts an exit. Yields a list that receives warnings."""

    def list_started_ids(self, prepared_id: str) -> list[str]: ...


class PlanSender:
    def __init__(
        self,
        wallet: HotWallet,
        prepared_store: PreparedStore,
        approvals: ApprovalService,
        operations: OperationLog,
        tracker: Tracker,
        executor: Executor,
        hooks: StrategyHooks,
    ) -> None:
        self._wallet = wallet
        self._prepared_store = prepared_store
        self._approvals = approvals
        self._operations = operations
        self._tracker = tracker
        self._executor = executor
        self._hooks = hooks

    def send_plan(self, prepared_id: str, op_id: str | None = None) -> OperationReport:
        wallet, approvals = self._wallet, self._approvals
        validate_op_id(op_id)
        if prepared_id.startswith(PAPER_PREFIX) and not wallet.settings.is_paper:
            message = "This prepared_id is of a paper plan, and this instance trades real funds. It is never sent here."
            raise FlyError("unknown_prepared_id", message)
        if op_id and wallet.ledger.list_by_op_id(op_id):
            with suppress(FlyError):  # a retry must not replay a trade that a reorganisation has removed
                self._tracker.reset_reorged_transactions()
        if wallet.ledger.get_operation(prepared_id):
            return self._replay_used_id(prepared_id, op_id)
        plan, expiry, prepared = self._find_plan(prepared_id)
        attempt = SendAttempt(plan, expiry, op_id, self._hooks.build_sign_hook(plan), wallet.caller)
        if replay := self._operations.replay_by_op_id(attempt):
            return replay
        expiry.raise_if_expired()
        intent = prepared.intent if prepared else None
        wallet.signer.require_plan_allowed(plan, intent, wallet.caller, wallet.settings)
        if prepared and prepared.verdict.needs == "person":
            verdict = wallet.create_authorizer(plan.wallet).authorize_plan(plan, prepared.chain_state).verdict
            if verdict.needs == "person":
                approvals.file_plan_request(plan, prepared.intent, verdict, expiry.get_remaining_seconds())
                approvals.request_user_approval(plan.id, plan.describe_for_approval(prepared.intent), verdict)
        try:
            with self._hooks.ensure_exit_process(is_needed=bool(plan.attached)) as warnings:
                report = self._send_locked(attempt, bool(intent and is_selling(intent, wallet.policy, plan.payer)))
        except PolicyError as error:
            if error.verdict.outcome != "escalate" or error.intent is None:
                raise
            instructions = approvals.file_plan_request(
                plan, error.intent, error.verdict, expiry.get_remaining_seconds()
            )
            raise FlyError(error.code, f"{error.message} {instructions}", verdict="escalate") from None
        with suppress(FlyError):  # no error may come between a send and its response
            for strategy_id in self._hooks.list_started_ids(report.operation.id) if plan.attached else ():
                report = report._replace(strategy_id=strategy_id)
        return report._replace(warnings=warnings)

    def _find_plan(self, prepared_id: str) -> tuple[Plan, Expiry, PreparedPlan | None]:
        """From this process's store, or from the ledger where the root has approved it."""
        entry = self._prepared_store.get(prepared_id, PreparedPlan)
        request = self._approvals.find_root_request(prepared_id)
        if request and not request.granted and not (entry and entry.expiry.get_remaining_seconds() > 0):
            self._approvals.request_user_approval(prepared_id, "", Verdict("escalate", "", request.reason, "root"))
        if request and request.granted:
            expiry = Expiry.from_now(min(PLAN_TTL_SECONDS, request.expires_at - time.time()))
            return Plan.from_record(request.subject["plan"]), expiry, entry.item if entry else None
        if entry:
            return entry.item.plan, entry.expiry, entry.item
        if started_ids := self._hooks.list_started_ids(prepared_id):
            raise FlyError("already_used", "This prepared_id has been used.", strategy_id=started_ids[0], status="ok")
        raise create_unknown_id_error()

    def _send_locked(self, attempt: SendAttempt, is_sale: bool) -> OperationReport:
        ledger, operations = self._wallet.ledger, self._operations
        with acquire_send_lock(ledger, is_sale):
            blocking = self._tracker.reconcile_transactions(resend=True)
            if used := ledger.get_operation(attempt.plan.id):
                return operations.replay_used_plan(used, attempt.op_id)
            if replay := operations.replay_by_op_id(attempt):
                return replay
            if replay := operations.replay_mined_operation(attempt):
                return replay
            for record in blocking:
                # Otherwise a transaction that a node keeps pending would prevent every sale.
                if not (is_sale and ledger.is_abandoned(record, time.time())):
                    raise operations.create_pending_error(record)
            return self._executor.execute_plan(attempt, blocking)

    def _replay_used_id(self, prepared_id: str, op_id: str | None) -> OperationReport:
        self._tracker.reconcile_transactions(resend=not is_sending(self._wallet.ledger))
        used = self._wallet.ledger.get_operation(prepared_id)
        if used is None:
            raise create_unknown_id_error()
        return self._operations.replay_used_plan(used, op_id)
