"""A session's status as JSON, for both the CLI and the tool."""

from datetime import UTC, datetime
from typing import Any, NotRequired, TypedDict

from fly.amounts import format_amount
from fly.deployment import Deployment
from fly.evm.hashing import ZERO_ADDRESS, to_checksum_address
from fly.session.contract import V3_LAUNCHPAD
from fly.session.status import PendingChange, SessionStatus, TokenStatus
from fly.session.terms import MAX_EXPIRY, Limits, Rule, get_price_decimals
from fly.tools.results.common import ToolResult

Json = dict[str, Any]


class LimitFields(TypedDict):
    key: str | None
    expiry: str
    trades_per_day: int
    max_slippage_bps: int
    max_impact_bps: int
    listed_only: bool


class StatusFields(LimitFields):
    session: str
    state: str
    owner: str
    launchpads: list[str]
    unverified_launchpad: NotRequired[dict[str, str]]
    expires_in_s: int
    trades_left_today: int
    widening_delay_s: int
    caps: list[dict[str, str]]
    token_rules: list[Json]
    positions: list[dict[str, str]]
    positions_not_shown: int
    missing_approvals: list[dict[str, str]]
    pending: Json | None


class SessionResult(StatusFields, ToolResult):
    key_is_this_server: bool


def serialize_status(status: SessionStatus, deployment: Deployment) -> StatusFields:
    """For a status that was read with `everything`."""
    status.require_genuine()
    tokens = status.tokens.values()
    positions = [token for token in tokens if token.bought]
    report: StatusFields = {
        "session": to_checksum_address(status.address),
        "state": status.state,
        "owner": to_checksum_address(status.owner),
        "launchpads": list(status.launchpads),
        **serialize_limits(status.limits),
        "expires_in_s": max(0, status.limits.expiry - status.now),
        "trades_left_today": status.trades_left,
        "widening_delay_s": status.delay_s,
        "caps": [_serialize_cap(token, deployment) for token in tokens if token.rule.capped],
        "token_rules": [
            serialize_rule(token.rule, token.pair, deployment)
            for token in tokens
            if token.rule.listed or token.rule.min_price or token.rule.max_price
        ],
        "positions": [_serialize_amounts(token, deployment, bought=token.bought) for token in positions],
        "positions_not_shown": status.position_count - len(positions),
        "missing_approvals": [
            _serialize_amounts(token, deployment, approved=token.allowance, needed=token.allowance_needed)
            for token in tokens
            if token.allowance < token.allowance_needed and not status.revoked
        ],
        "pending": _serialize_pending(status.pending, status, deployment) if status.pending else None,
    }
    if (pins := status.v3_pins) and V3_LAUNCHPAD not in status.launchpads:  # the key can still trade there
        factory, hook = to_checksum_address(pins.factory), to_checksum_address(pins.hook)
        report["unverified_launchpad"] = {"factory": factory, "hook": hook}
    return report


def serialize_limits(limits: Limits) -> LimitFields:
    key = None if limits.key == ZERO_ADDRESS else to_checksum_address(limits.key)
    return {
        "key": key,
        "expiry": _format_date(limits.expiry),
        "trades_per_day": limits.trades_per_day,
        "max_slippage_bps": limits.max_slippage_bps,
        "max_impact_bps": limits.max_impact_bps,
        "listed_only": limits.listed_only,
    }


def serialize_rule(rule: Rule, pair: str | None, deployment: Deployment) -> Json:
    asset = deployment.get_asset(rule.token)
    report: Json = {"asset": asset.label}
    if rule.capped:
        report |= {"per_trade": asset.format(rule.per_trade), "per_day": asset.format(rule.per_day)}
    if pair is not None:
        priced_in = deployment.get_asset(pair)
        prices = {"min_price": rule.min_price, "max_price": rule.max_price}
        report |= {"capped": rule.capped, "listed": rule.listed, "pair": priced_in.label}
        report |= {name: format_amount(price, get_price_decimals(priced_in)) for name, price in prices.items() if price}
    return report


def _serialize_cap(token: TokenStatus, deployment: Deployment) -> Json:
    rule = token.rule
    amounts = {"per_trade": rule.per_trade, "per_day": rule.per_day, "left_today": token.left_today}
    return _serialize_amounts(token, deployment, **amounts, owner_balance=token.balance)


def _serialize_amounts(token: TokenStatus, deployment: Deployment, **amounts: int) -> Json:
    asset = deployment.get_asset(token.rule.token)
    return {"asset": asset.label} | {name: asset.format(amount) for name, amount in amounts.items()}


def _serialize_pending(pending: PendingChange, status: SessionStatus, deployment: Deployment) -> Json:
    """Only what differs from the current terms."""
    current_limits = dict(serialize_limits(status.limits))
    return {
        "ready_at": _format_date(pending.ready_at),
        "ready_in_s": max(0, pending.ready_at - status.now),
        "limits": {
            name: value for name, value in serialize_limits(pending.limits).items() if value != current_limits[name]
        },
        "rules": [
            serialize_rule(rule, status.tokens[rule.token].pair, deployment)
            for rule in pending.rules
            if rule != status.tokens[rule.token].rule
        ],
    }


def _format_date(timestamp: int) -> str:
    if timestamp > MAX_EXPIRY:  # only an app that calls the contract itself can set one
        return "never"
    return datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
