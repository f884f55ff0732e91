"""Returns a prepared plan to the caller and, where it may be sent, stores it."""

from collections.abc import Iterator

from fly.app import App
from fly.core.errors import FlyError
from fly.rules.evaluate import Verdict
from fly.rules.plan import PLAN_TTL_SECONDS
from fly.tools.results.plan import PlanResult, PlanSubject, serialize_plan, serialize_trade
from fly.trading.plans import PLACEHOLDER_WALLET, PreparedPlan

_MAX_CALLDATA_CHARACTERS = 8000


def offer_trade(app: App, prepared: PreparedPlan, slippage_bps: int | None) -> PlanResult:
    protection = None
    if app.wallet.can_send_from(prepared.plan.wallet):
        warnings, protection = app.protection.assess_trade(prepared)
        prepared = prepared.add_warnings(*warnings)
    if slippage_bps == 0:  # it is in range, so it is honoured, but it may be a placeholder
        prepared = prepared.add_warnings(
            "slippage_bps is 0, so any adverse price move makes this trade fail. Omit slippage_bps for the default."
        )
    subject = serialize_trade(prepared.draft, protection, app.deployment)
    if symbol := subject.get("imitates"):
        prepared = prepared.add_warnings(f"This token's name imitates {symbol}, and it is not that asset.")
    return offer_plan(app, prepared, subject)


def offer_plan(app: App, prepared: PreparedPlan, subject: PlanSubject | None = None) -> PlanResult:
    plan, verdict, can_send = prepared.plan, prepared.verdict, app.wallet.can_send
    sends_here = app.wallet.can_send_from(plan.wallet)
    if can_send and not sends_here:
        verdict = Verdict("reject", "wrong_wallet", "This server signs only for its own wallet.")
    result = serialize_plan(prepared.add_warnings(*_list_warnings(app, prepared, sends_here)), verdict, subject or {})
    if not sends_here and not app.settings.is_paper:
        chain = {"chainId": hex(app.deployment.chain_id)}
        result["transactions"] = [step.as_rpc(plan.wallet) | chain for step in plan.steps]
        if sum(len(transaction["data"]) for transaction in result["transactions"]) > _MAX_CALLDATA_CHARACTERS:
            message = "The unsigned transaction is too long for one result. Shorten the texts to 2,800 bytes in all."
            raise FlyError("result_too_large", message)
    if verdict.outcome != "reject" or not can_send:
        result["prepared_id"] = plan.id
    if verdict.outcome != "reject" and sends_here:
        app.prepared_store.put(plan.id, prepared, has_logo=bool(plan.logo))
        if verdict.outcome == "escalate":
            result["next"] = app.approvals.file_plan_request(plan, prepared.intent, verdict, PLAN_TTL_SECONDS)
    return result


def _list_warnings(app: App, prepared: PreparedPlan, sends_here: bool) -> Iterator[str]:
    if prepared.plan.wallet == PLACEHOLDER_WALLET:
        yield (
            "No wallet is set, so this is for a funded placeholder. Never sign these transactions: their proceeds go "
            "to the placeholder. Name a wallet to get ones that can be signed."
        )
    if not prepared.gas_used and not (sends_here and prepared.verdict.outcome == "reject"):
        yield "This was not simulated, so the figures come from the quote. Each step is tried just before it is signed."
    if prepared.launch_state == "graduating":
        yield "This fills the curve. The token then cannot be traded until its pool is opened."
    if not app.wallet.can_send:
        yield f"This server cannot send: {app.settings.why_no_writes}. The verdict is for information."
    if sends_here and app.settings.dry_run:
        yield "FLY_DRY_RUN is on: sending this signs nothing."
