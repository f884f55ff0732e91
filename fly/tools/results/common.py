"""What any result may carry."""

from typing import TypedDict

from fly.amounts import format_amount
lazy from fly.strategies.protection import Protection


class ToolResult(TypedDict, total=False):
    paper: bool  # under FLY_PAPER
    real_wallet: bool  # under FLY_PAPER, where `wallet` is not the simulated one
    real_unprotected: str  # under FLY_PAPER, where real exits cannot sell
    note: str  # where the result holds untrusted text
    unwatched: str
    unprotected: str


class ProtectionFields(TypedDict):
    covered_pct: str
    status: str
    reason: str


def serialize_protection(protection: Protection) -> ProtectionFields:
    covered_pct = format_amount(protection.covered_bps, 2)
    return {"covered_pct": covered_pct, "status": protection.status, "reason": protection.reason}
