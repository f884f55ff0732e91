"""A prepared plan and its verdict."""

from typing import NotRequired, TypedDict

from fly.amounts import BPS, ETH, Asset, format_amount
from fly.core.errors import NOTHING_DEBITED, FlyError
from fly.core.sanitize import sanitize_text
from fly.deployment import Deployment
from fly.evm.hashing import to_checksum_address
from fly.launchpads.imitation import find_imitated_asset
from fly.launchpads.types import LaunchQuote, LaunchRequest
from fly.rules.evaluate import Verdict
from fly.rules.intent import NEW_TOKEN
from fly.rules.plan import PLAN_TTL_SECONDS
from fly.tools.results.common import ProtectionFields, ToolResult, serialize_protection
from fly.tools.results.quote import QuoteFees, QuoteFields, serialize_quote
from fly.trading.planner import ROOT_DEADLINE_SECONDS
from fly.trading.plans import PlanDraft, PreparedPlan
lazy from fly.strategies.protection import Protection


class VerdictFields(TypedDict, total=False):
    verdict: str  # sign, escalate or reject
    code: str
    reasons: list[str]
    expires_in_s: int


class Preparation(VerdictFields, ToolResult):
    """What every `fly_prepare_*` tool returns. An early rejection has no more than this."""

    summary: str
    warnings: list[str]
    prepared_id: NotRequired[str]
    next: NotRequired[str]


class PlanSubject(TypedDict, total=False):
    """What a plan trades, transfers or launches."""

    asset_in: str
    amount_in: str
    asset_out: str
    amount_out: str
    route: str
    impact_bps: int
    launchpad: str
    state: str
    legs: list[QuoteFields]
    amount_unused: str
    fees: QuoteFees
    share_of_balance_pct: str
    protection: ProtectionFields
    recipient: str
    launch_fee: str
    pair: str
    creator_tax_bps: int
    fee_recipient: str
    creator_text: dict[str, str]
    imitates: str
    min_out: str
    slippage_bps: int


class PlanResult(Preparation, PlanSubject, total=False):
    wallet: str
    steps: int
    max_gas_cost: str
    simulated: bool
    transactions: list[dict[str, str]]  # unsigned, where this server does not send them
    nothing_to_claim: bool


class CheckResult(ToolResult):
    verdict: str
    code: NotRequired[str]
    reasons: list[str]
    needs: NotRequired[str]
    summary: NotRequired[str]
    wallet: NotRequired[str]
    steps: NotRequired[int]
    simulated: NotRequired[bool]
    expected_out: NotRequired[str]
    impact_bps: NotRequired[int]
    min_out: NotRequired[str]


def serialize_plan(prepared: PreparedPlan, verdict: Verdict, subject: PlanSubject) -> PlanResult:
    plan, intent, subject = prepared.plan, prepared.intent, subject.copy()
    if intent.is_trade:
        subject["amount_out"] = intent.asset_out.format(plan.expected_out)
        subject["min_out"] = intent.asset_out.format(intent.min_out)
        subject["slippage_bps"] = prepared.draft.slippage_bps
    return {
        "summary": plan.describe(intent),
        **subject,
        "wallet": to_checksum_address(plan.wallet),
        "steps": len(plan.steps),
        "max_gas_cost": ETH.format(sum(step.gas for step in plan.steps) * prepared.chain_state.max_fee),
        "simulated": bool(prepared.gas_used),
        "warnings": list(prepared.draft.warnings),
        **serialize_verdict(verdict),
    }


def serialize_verdict(verdict: Verdict) -> VerdictFields:
    fields: VerdictFields = {"verdict": verdict.outcome}
    if verdict.code:
        fields["code"] = verdict.code
    fields["reasons"] = _list_reasons(verdict)
    fields["expires_in_s"] = ROOT_DEADLINE_SECONDS if verdict.needs == "root" else PLAN_TTL_SECONDS
    return fields


def serialize_rejection(error: FlyError) -> Preparation:
    verdict = Verdict("reject", error.code, error.message)
    return {"summary": "No plan was made.", "warnings": [], **serialize_verdict(verdict)}


def serialize_trade(draft: PlanDraft, protection: Protection | None, deployment: Deployment) -> PlanSubject:
    assert draft.quote
    quote, subject = draft.quote, PlanSubject(**serialize_quote(draft.quote, deployment))
    if quote.order.kind == "sell" and draft.balance >= quote.amount_in:
        share_bps = quote.order.amount_spec.share_bps or quote.amount_in * BPS // draft.balance
        subject["share_of_balance_pct"] = format_amount(share_bps, 2)
    if draft.token_names and quote.state:
        name, symbol = draft.token_names
        if imitated_symbol := find_imitated_asset(deployment, quote.state.launch.token, name, symbol):
            subject["imitates"] = imitated_symbol
        subject["creator_text"] = {"name": name, "symbol": symbol}
    if protection:
        subject["protection"] = serialize_protection(protection)
    return subject


def serialize_transfer(asset: Asset, amount: int, payee: str) -> PlanSubject:
    return {"asset_in": asset.label, "amount_in": asset.format(amount), "recipient": to_checksum_address(payee)}


def serialize_launch_request(request: LaunchRequest, quote: LaunchQuote, max_text_length: int) -> PlanSubject:
    return {
        "launchpad": request.launchpad,
        "launch_fee": ETH.format(quote.fee),
        "pair": request.pair.label,
        "creator_tax_bps": request.creator_tax_bps,
        "fee_recipient": to_checksum_address(request.fee_recipient),
        "amount_in": request.pair.format(quote.first_buy.spent),
        "amount_out": NEW_TOKEN.format(quote.first_buy.received),
        "impact_bps": quote.first_buy.impact_bps,
        "creator_text": {field: sanitize_text(text, max_text_length) for field, text in request.texts.items() if text},
    }


def serialize_check(verdict: Verdict, prepared: PreparedPlan | None) -> CheckResult:
    result: CheckResult = {"verdict": verdict.outcome, "reasons": _list_reasons(verdict)}
    if verdict.code:
        result = {"verdict": verdict.outcome, "code": verdict.code, "reasons": result["reasons"]}
    if verdict.needs:
        result["needs"] = verdict.needs
    if prepared:
        plan, intent = prepared.plan, prepared.intent
        result["summary"], result["wallet"] = intent.describe(), to_checksum_address(plan.wallet)
        result["steps"], result["simulated"] = len(plan.steps), bool(prepared.gas_used)
        if intent.is_trade:
            result["expected_out"], result["impact_bps"] = intent.asset_out.format(plan.expected_out), plan.impact_bps
            result["min_out"] = intent.asset_out.format(intent.min_out)
    return result


def _list_reasons(verdict: Verdict) -> list[str]:
    reason = f"{verdict.reason} {NOTHING_DEBITED}" if verdict.outcome == "reject" else verdict.reason
    return [reason] if reason else []
