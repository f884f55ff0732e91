"""A creator's fees."""

from collections import Counter
from typing import NotRequired, TypedDict

from fly.amounts import Asset
from fly.evm.hashing import to_checksum_address
from fly.launchpads.types import PendingFees
from fly.rules.intent import Launch
from fly.tools.results.common import ToolResult
from fly.trading.claim import Earnings, FeeAccount

_PAGE_SIZE = 20


class CreditedRow(TypedDict):
    launchpad: str
    asset: str
    address: str
    amount: str


class _TokenAmount(TypedDict):
    amount_in_tokens: NotRequired[str]


class WaitingRow(_TokenAmount):
    token: str
    asset: str
    amount: str
    swept_by: str


class FeesResult(ToolResult):
    wallet: str
    credited: list[CreditedRow]
    waiting_total: dict[str, str]  # by asset, over all pages
    waiting_count: int
    waiting: list[WaitingRow]
    next_cursor: NotRequired[str]
    warnings: list[str]


def serialize_earnings(creator: str, earnings: Earnings, offset: int) -> FeesResult:
    totals: Counter[Asset] = Counter()
    for launch, fees in earnings.pending:
        totals[launch.pair] += fees.amount
    page = earnings.pending[offset : offset + _PAGE_SIZE]
    result: FeesResult = {
        "wallet": to_checksum_address(creator),
        "credited": [_serialize_credit(account, amount) for account, amount in earnings.credited.items() if amount],
        "waiting_total": {asset.label: asset.format(amount) for asset, amount in totals.items()},
        "waiting_count": len(earnings.pending),
        "waiting": [_serialize_pending(launch, fees) for launch, fees in page],
        "warnings": earnings.warnings,
    }
    if offset + len(page) < len(earnings.pending):
        result["next_cursor"] = str(offset + len(page))
    return result


def _serialize_credit(account: FeeAccount, amount: int) -> CreditedRow:
    asset = account.asset
    return {
        "launchpad": account.launchpad,
        "asset": asset.label,
        "address": to_checksum_address(asset.address),
        "amount": asset.format(amount),
    }


def _serialize_pending(launch: Launch, fees: PendingFees) -> WaitingRow:
    token_amount: _TokenAmount = {"amount_in_tokens": Asset(launch.token).format(fees.tokens)} if fees.tokens else {}
    return {
        "token": to_checksum_address(launch.token),
        "asset": launch.pair.label,
        "amount": launch.pair.format(fees.amount),
        **token_amount,
        "swept_by": "a claim" if fees.sweep else "the launchpad's operator",
    }
