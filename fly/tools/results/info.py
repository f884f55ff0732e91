"""This server's state, and the launchpad's terms."""

import time
from typing import NotRequired, TypedDict

from fly import __version__
from fly.amounts import ETH, UNLISTED_DECIMALS, format_amount
from fly.app import App, PaperApp
from fly.core.errors import FlyError
from fly.deployment import Deployment
from fly.detached import ALERTS, LIVE_EXITS, PAPER_EXITS, Role, find_background_processes
from fly.evm.hashing import to_checksum_address
from fly.launchpads.types import LaunchTerms
from fly.settings import Settings
from fly.settings.paper import PAPER_NOTICE
from fly.tools.results.common import ToolResult
from fly.tools.results.policy import Limits, describe_worst_case, serialize_amounts, serialize_policy
from fly.trading.budget import Budget, fetch_budget
from fly.wallet.kill_switch import get_stop_reason
lazy from fly.session.status import fetch_status

_BACKGROUND_MESSAGES = {
    LIVE_EXITS: "A background process holds the key and sells for live exits with no client open. `fly stop` halts it.",
    PAPER_EXITS: "A background process with no key runs paper exits. It ends with the last one.",
    ALERTS: "A background process with no key runs alerts. It ends when the last one is removed.",
}


class _WritesReason(TypedDict, total=False):
    why_no_writes: str


class BudgetFields(TypedDict, total=False):
    left_today: dict[str, str]
    budget_frees_at: dict[str, int]
    open_positions_cost: dict[str, str]


class _OtherPids(TypedDict, total=False):
    other_pids: list[int]


class BackgroundFields(_OtherPids):
    pid: int
    message: str


class EnvelopeFields(TypedDict):
    root: str
    serial: int
    expires_at: int


class InfoResult(_WritesReason, BudgetFields, ToolResult):
    version: str
    network: str
    chain_id: int
    launchpad: str  # the default
    launchpads: list[str]
    rpc_host: str
    signer: str | None
    wallet: str | None
    writes: bool
    dry_run: bool
    limits: Limits
    worst_case: str
    assets: list[str]
    contracts: dict[str, str]
    background: NotRequired[BackgroundFields]  # live exits
    paper_background: NotRequired[BackgroundFields]
    alert_background: NotRequired[BackgroundFields]
    envelope: NotRequired[EnvelopeFields]
    session: NotRequired[str]


class PairTerms(TypedDict):
    asset: str
    virtual_reserve: str
    graduation_threshold: str | None


class TermsResult(ToolResult):
    launchpad: str
    launching_open: bool
    launch_fee: str
    supply: str
    # None where a rate does not apply, or where no contract is known to report it.
    curve_fee_bps: int | None
    pool_fee_bps: int | None
    protocol_share_bps: int | None
    max_creator_tax_bps: int | None
    snipe_tax_bps: int | None
    snipe_tax_seconds: int | None
    curve: str
    pairs: list[PairTerms]


def serialize_info(app: App) -> InfoResult:
    settings, deployment, policy = app.settings, app.deployment, app.settings.effective_policy
    signer, budget, reason = _fetch_signing_state(app)
    wallet, writes_reason = (
        signer or settings.wallet,
        _WritesReason(why_no_writes=reason) if reason else _WritesReason(),
    )
    worst_case = "This server signs no transaction."
    if app.wallet.can_send:
        worst_case = describe_worst_case(policy.policy, deployment, budget.get("open_positions_cost"))
    if isinstance(app, PaperApp):
        signer, worst_case = None, f"{PAPER_NOTICE} {worst_case}"
    result: InfoResult = {
        "version": __version__,
        "network": deployment.name,
        "chain_id": deployment.chain_id,
        "launchpad": deployment.default_launchpad,
        "launchpads": list(deployment.launchpads),
        "rpc_host": app.chain.rpc.endpoint.host,
        "signer": signer and to_checksum_address(signer),
        "wallet": wallet and to_checksum_address(wallet),
        "writes": reason is None,
        **writes_reason,
        "dry_run": settings.dry_run,
        "limits": serialize_policy(policy.policy, deployment),
        **budget,
        "worst_case": worst_case,
        "assets": [asset.symbol for asset in deployment.assets.values()],
        "contracts": {name: to_checksum_address(address) for name, address in deployment.list_contracts().items()},
    }
    if background := _serialize_background(settings, LIVE_EXITS):
        result["background"] = background
    if background := _serialize_background(settings, PAPER_EXITS):
        result["paper_background"] = background
    if background := _serialize_background(settings, ALERTS):
        result["alert_background"] = background
    if policy.root:
        root = to_checksum_address(policy.root)
        result["envelope"] = {"root": root, "serial": policy.serial, "expires_at": policy.expires_at}
    if settings.session:
        result["session"] = to_checksum_address(settings.session)
    return result


def serialize_terms(launchpad: str, terms: LaunchTerms) -> TermsResult:
    return {
        "launchpad": launchpad,
        "launching_open": terms.is_open,
        "launch_fee": ETH.format(terms.launch_fee),
        "supply": format_amount(terms.supply, UNLISTED_DECIMALS),
        "curve_fee_bps": terms.curve_fee_bps,
        "pool_fee_bps": terms.pool_fee_bps,
        "protocol_share_bps": terms.protocol_share_bps,
        "max_creator_tax_bps": terms.max_creator_tax_bps,
        "snipe_tax_bps": terms.snipe_tax_bps,
        "snipe_tax_seconds": terms.snipe_tax_seconds,
        "curve": terms.pricing,
        "pairs": [
            {
                "asset": pair.label,
                "virtual_reserve": pair.format(reserve),
                "graduation_threshold": None if threshold is None else pair.format(threshold),
            }
            for pair, (_, reserve, threshold) in terms.pairs.items()
        ],
    }


def _fetch_signing_state(app: App) -> tuple[str | None, BudgetFields, str | None]:
    """The unlocked key's address, the budget, and why nothing can be sent."""
    settings, signer, budget = app.settings, None, BudgetFields()
    reason = settings.why_no_writes or settings.file_error
    try:
        signer = settings.key.unlock() if settings.key else None
        if app.wallet.can_send:
            budget = serialize_budget(fetch_budget(app.chain, app.wallet), app.deployment)
        if settings.session and signer:
            fetch_status(app.chain, settings.session).require_usable_by(signer)
    except FlyError as error:
        reason = error.message
    reason = reason or get_stop_reason()
    if reason is None and time.time() >= settings.effective_policy.expires_at:
        reason = "the envelope in FLY_POLICY has expired"
    return signer, budget, reason


def serialize_budget(budget: Budget, deployment: Deployment) -> BudgetFields:
    frees_at = {deployment.get_asset(address).label: at for address, at in budget.expiry_times.items()}
    return {
        "left_today": serialize_amounts(budget.remaining, deployment) | {"gas": ETH.format(budget.remaining_gas)},
        "budget_frees_at": frees_at | ({"gas": budget.gas_expiry_time} if budget.gas_expiry_time else {}),
        "open_positions_cost": serialize_amounts(budget.position_costs, deployment),
    }


def _serialize_background(settings: Settings, role: Role) -> BackgroundFields | None:
    """For every wallet on the state directory, so that an instance with no key reports them too."""
    pids, has_same_settings = find_background_processes(settings, role)
    if not pids:
        return None
    message = _BACKGROUND_MESSAGES[role]
    if role is LIVE_EXITS and settings.runs_strategies and not has_same_settings:
        message += " It started with other settings than these; starting a server or `fly run` replaces it."
    others: _OtherPids = {"other_pids": pids[1:]} if pids[1:] else {}
    return {"pid": pids[0], **others, "message": message}
