"""Sends transactions that another program built, through the same signer."""

from fly.execution.approval import ApprovalService
from fly.execution.external_planner import ExternalPlanner
from fly.execution.prepared_store import PreparedStore
from fly.execution.reports import OperationReport
from fly.execution.sender import PlanSender
from fly.execution.tracker import Tracker
from fly.execution.unsigned import UnsignedTransactions, parse_unsigned_batch
from fly.trading.hot_wallet import HotWallet
from fly.wallet.signer import PolicyError


class ExternalSender:
    def __init__(
        self,
        wallet: HotWallet,
        planner: ExternalPlanner,
        prepared_store: PreparedStore,
        approvals: ApprovalService,
        tracker: Tracker,
        sender: PlanSender,
    ) -> None:
        self._wallet = wallet
        self._planner = planner
        self._prepared_store = prepared_store
        self._approvals = approvals
        self._tracker = tracker
        self._sender = sender

    def send_transactions(self, transactions: UnsignedTransactions, op_id: str | None) -> OperationReport:
        """After an escalation has been approved, the caller passes the same transactions again."""
        wallet = self._wallet
        unsigned = parse_unsigned_batch(transactions, wallet.settings.deployment.chain_id)
        fingerprint = self._planner.compute_fingerprint(unsigned)
        # A retry is answered before any simulation: what was mined would now fail, or count twice.
        if op_id and wallet.ledger.list_by_op_id(op_id):
            self._tracker.reconcile_transactions()
            for earlier in wallet.ledger.list_by_op_id(op_id):
                if (earlier.fingerprint, earlier.status) == (fingerprint, "ok"):
                    return self._sender.send_plan(earlier.id, op_id)
        prepared = self._planner.plan_transactions(unsigned)
        if prepared.verdict.outcome == "reject":
            raise PolicyError(prepared.verdict)
        prepared = prepared._replace(plan=self._approvals.find_filed_plan(fingerprint) or prepared.plan)
        self._prepared_store.put(prepared.plan.id, prepared)
        return self._sender.send_plan(prepared.plan.id, op_id)
