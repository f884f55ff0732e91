"""Requests what the model cannot grant itself: the user's approval, or the root's."""

import math
import time

from fly.core.errors import FlyError
from fly.core.request_context import get_current_request
from fly.rules.evaluate import Verdict
from fly.rules.intent import Intent
from fly.rules.plan import PLAN_TTL_SECONDS, Plan
from fly.trading.hot_wallet import HotWallet
from fly.trading.planner import ROOT_DEADLINE_SECONDS
from fly.wallet.approval_store import GRANTED_BY_USER, ApprovalRequest, ApprovalStore

CONFIRMATION_WORD = "send"
_INSTRUCTIONS = {
    "person": "A person must approve: in the client's prompt at the send if it has one, else with `fly approve` in a "
    "terminal. Then send this same prepared_id.",
    "root": "The root must approve: the operator runs `fly approve` in a terminal, within the hour. Then send this "
    "same prepared_id.",
}
# A command's plan does not outlive its process.
_COMMAND_INSTRUCTIONS = {
    "person": f"A person must approve, by typing {CONFIRMATION_WORD} when this command asks. "
    "It asks only at a terminal.",
    "root": "The root must approve: while this command waits at its question, run `fly approve` in another terminal.",
}


class ApprovalService:
    def __init__(self, wallet: HotWallet) -> None:
        self._wallet = wallet

    def file_plan_request(self, plan: Plan, intent: Intent, verdict: Verdict, seconds: float) -> str:
        """Stores the request where a terminal can see it. Returns the instructions for the caller."""
        if verdict.needs == "root":
            seconds = min(ROOT_DEADLINE_SECONDS, intent.deadline - time.time() if intent.deadline else math.inf)
        instructions = self._file_request(plan.id, verdict, {"plan": plan.to_record()}, intent.min_out, seconds)
        if verdict.needs == "root" and seconds < ROOT_DEADLINE_SECONDS / 2:
            deadline = f"this plan's deadline is in {max(0, int(seconds))} s"
            return f"{instructions} But {deadline}; one prepared now would get the hour."
        return instructions

    def file_message_request(self, request_id: str, message: str, verdict: Verdict) -> str:
        return self._file_request(request_id, verdict, {"text": message}, 0, PLAN_TTL_SECONDS)

    def request_user_approval(self, request_id: str, summary: str, verdict: Verdict, instructions: str = "") -> None:
        """Returns only if the user, prompted through the client, approved the filed request."""
        subject = " of a PAPER trade, with no real funds" if self._wallet.settings.is_paper else ""
        prompt, answer = f"Fly asks for your approval{subject}. {summary} {verdict.reason}", None
        if verdict.needs == "person":
            answer = get_current_request().request_confirmation(request_id, prompt, CONFIRMATION_WORD)
        if not answer:
            declined = "The prompt was not approved. " if answer is False else ""
            instructions = instructions or self._get_instructions(verdict)
            raise FlyError("approval_required", f"{verdict.reason} {declined}{instructions}", verdict="escalate")
        for request in self.list_live_requests():
            if (request.id, request.needs) == (request_id, "person"):
                self._store.grant_request(request, GRANTED_BY_USER, time.time())

    def find_root_request(self, prepared_id: str) -> ApprovalRequest | None:
        """A plan that waits for the root outlives its id and the server that prepared it."""
        requests = self.list_live_requests() if self._wallet.settings.effective_policy.root else []
        return next((request for request in requests if (request.id, request.needs) == (prepared_id, "root")), None)

    def find_filed_plan(self, fingerprint: str) -> Plan | None:
        """An approval is of one plan, so the plan that was filed for a request is the one to send."""
        for request in sorted(self.list_live_requests(), key=lambda request: not request.granted):
            record = request.subject.get("plan")
            is_unused = not request.used_by and not self._wallet.ledger.get_operation(request.id)
            if record and record["fingerprint"] == fingerprint and is_unused:
                return Plan.from_record(record)
        return None

    def list_live_requests(self) -> list[ApprovalRequest]:
        return self._store.list_live(time.time())

    @property
    def _store(self) -> ApprovalStore:
        return ApprovalStore(self._wallet.ledger.database)

    def _file_request(
        self, request_id: str, verdict: Verdict, subject: dict[str, object], min_out: int, seconds: float
    ) -> str:
        expires_at = math.ceil(time.time() + seconds)
        request = ApprovalRequest(request_id, verdict.needs, verdict.reason, subject, min_out, expires_at)
        self._store.add_request(request, time.time())
        is_used = any(each.id == request_id and each.used_by for each in self.list_live_requests())
        return "Its approval has been used, so prepare it again." if is_used else self._get_instructions(verdict)

    def _get_instructions(self, verdict: Verdict) -> str:
        return (_COMMAND_INSTRUCTIONS if self._wallet.caller == "terminal" else _INSTRUCTIONS)[verdict.needs]
