"""A wallet's report."""

import textwrap
from itertools import islice
from typing import NotRequired, TypedDict

from fly.amounts import ETH, Asset
from fly.analytics.positions import Totals
from fly.analytics.wallet_report import ReportedTrade, WalletReport
from fly.core.errors import FlyError
from fly.deployment import Deployment
from fly.evm.abi import to_hex
from fly.evm.hashing import to_checksum_address
from fly.index.launches import format_launch_id
from fly.launchpads.imitation import find_imitated_asset
from fly.settings.paper import PAPER_WALLET
from fly.strategies.own_wallet import OwnActivity, StrategyEvent
from fly.tools.results.common import ToolResult
from fly.tools.results.info import BudgetFields, serialize_budget
from fly.tools.results.policy import serialize_amounts
from fly.tools.results.portfolio import (
    ExcludedAmounts,
    ProgressFields,
    serialize_excluded,
    serialize_progress,
    serialize_totals,
)
from fly.tools.results.size import take_fitting_rows
from fly.tools.results.summary import CoverageFields, ImitationFields, compute_percent, serialize_coverage

_MAX_MESSAGE_LENGTH = 240
_MAX_WITHDRAWN_ASSETS = 10
_OLDER_TOKENS_HINT = "unrealised may lack a holding that last moved before covers.from_block, unless Fly bought it."


class ReportTotals(ExcludedAmounts):
    bought: str
    sold: str
    realised: str
    unrealised: str


class TradeRow(ImitationFields):
    time: int
    side: str
    id: str
    token: str
    launchpad: str
    pair: str
    tokens: str
    amount: str
    tx_hash: str | None  # None on paper
    creator_text: dict[str, str | None]
    realised: NotRequired[str | None]
    unknown_cost_proceeds: NotRequired[str]


class GasFields(TypedDict):
    paid: str
    transaction_count: int
    reverted_paid: str
    reverted_count: int
    approvals_paid: str
    approval_count: int
    launch_fees: str
    unsettled_count: int


class EventRow(TypedDict):
    at: int
    strategy_id: str
    kind: str
    event: str
    message: str


class StrategyFields(TypedDict):
    live_count: int
    event_counts: dict[str, int]
    events: list[EventRow]


class ReportBudget(BudgetFields, total=False):
    spent_today: dict[str, str]


class _OwnFields(TypedDict, total=False):
    gas: GasFields
    strategies: StrategyFields
    budget: ReportBudget
    withdrawn: dict[str, str]
    withdrawn_asset_count: int
    ledger_error: str


class WalletReportResult(_OwnFields, ProgressFields, ToolResult):
    wallet: str
    totals: dict[str, ReportTotals]
    trade_count: int
    sold_token_count: int
    win_pct: float | None
    median_hold_s: int | None
    best_trade_pct: float | None
    best_token: str | None
    gift_count: int
    trades: list[TradeRow]
    covers: CoverageFields
    times_estimated: NotRequired[bool]
    next_cursor: NotRequired[str]


def serialize_wallet_report(
    holder: str, report: WalletReport, activity: OwnActivity | FlyError | None, deployment: Deployment
) -> WalletReportResult:
    """The page ends at the first trade that exceeds the size budget."""
    performance, best_share = report.performance, report.performance.best_share
    result: WalletReportResult = {
        "wallet": to_checksum_address(holder),
        "totals": serialize_totals(report.totals, _serialize_pair_totals),
        "trade_count": report.trade_count,
        "sold_token_count": performance.token_count,
        "win_pct": compute_percent(performance.win_count, performance.token_count) if performance.token_count else None,
        "median_hold_s": performance.median_hold_seconds,
        "best_trade_pct": compute_percent(*best_share.as_integer_ratio()) if best_share else None,
        "best_token": performance.best_token and to_checksum_address(performance.best_token),
        "gift_count": report.gift_count,
        **_serialize_activity(activity, deployment),
        **serialize_progress(report.portfolio, report.requested_block, len(report.totals), _OLDER_TOKENS_HINT),
        "trades": [],
        "covers": serialize_coverage(report.coverage),
    }
    if report.are_times_estimated:
        result["times_estimated"] = True
    rows = result["trades"] = take_fitting_rows(
        result, (_serialize_trade(each, holder, deployment) for each in report.trades)
    )
    if report.has_more_trades or len(rows) < len(report.trades):
        result["next_cursor"] = format_launch_id(report.trades[len(rows) - 1].key)
    return result


def _serialize_pair_totals(totals: Totals, pair: Asset) -> ReportTotals:
    return {
        "bought": pair.format(totals.bought),
        "sold": pair.format(totals.sold),
        "realised": pair.format(totals.realised),
        "unrealised": pair.format(totals.unrealised),
        **serialize_excluded(totals, pair),
    }


def _serialize_trade(reported: ReportedTrade, holder: str, deployment: Deployment) -> TradeRow:
    (trade, realised, unknown_cost_proceeds), launch, names = reported.outcome, reported.launch, reported.row
    row: TradeRow = {
        "time": reported.timestamp,
        "side": "buy" if trade.tokens > 0 else "sell",
        "id": names.id,
        "token": to_checksum_address(launch.token),
        "launchpad": launch.launchpad,
        "pair": launch.pair.label,
        "tokens": Asset(launch.token).format(abs(trade.tokens)),
        "amount": launch.pair.format(trade.amount),
        "tx_hash": None if holder == PAPER_WALLET else to_hex(reported.tx_hash),
        "creator_text": {"symbol": names.symbol},
    }
    if trade.tokens < 0:
        row["realised"] = None if realised is None else launch.pair.format(realised)
    if unknown_cost_proceeds:
        row["unknown_cost_proceeds"] = launch.pair.format(unknown_cost_proceeds)
    if imitated_symbol := find_imitated_asset(deployment, launch.token, names.name, names.symbol):
        row["imitates"] = imitated_symbol
    return row


def _serialize_activity(activity: OwnActivity | FlyError | None, deployment: Deployment) -> _OwnFields:
    if activity is None:
        return {}
    if isinstance(activity, FlyError):
        return {"ledger_error": activity.message}
    gas, spent = activity.gas, activity.budget.spent
    listed_spend = {
        address: amount for address, amount in spent.assets.items() if amount and address in deployment.assets
    }
    spent_today = serialize_amounts(listed_spend, deployment) | {"gas": ETH.format(spent.gas)}
    budget: ReportBudget = {"spent_today": spent_today, **serialize_budget(activity.budget, deployment)}
    if not activity.budget.remaining:  # these settings have no cap, so they are not those that sign
        del budget["left_today"], budget["budget_frees_at"]
    withdrawn = serialize_amounts(dict(islice(activity.withdrawn.items(), _MAX_WITHDRAWN_ASSETS)), deployment)
    withdrawals: _OwnFields = {"withdrawn": withdrawn} if withdrawn else {}
    if len(withdrawn) < len(activity.withdrawn):
        withdrawals["withdrawn_asset_count"] = len(activity.withdrawn)
    return {
        **withdrawals,
        "gas": {
            "paid": ETH.format(gas.paid),
            "transaction_count": gas.transaction_count,
            "reverted_paid": ETH.format(gas.reverted_paid),
            "reverted_count": gas.reverted_count,
            "approvals_paid": ETH.format(gas.approvals_paid),
            "approval_count": gas.approval_count,
            "launch_fees": ETH.format(gas.launch_fees),
            "unsettled_count": activity.unsettled_count,
        },
        "strategies": {
            "live_count": activity.live_strategy_count,
            "event_counts": activity.event_counts,
            "events": list(map(_serialize_event, activity.latest_events)),
        },
        "budget": budget,
    }


def _serialize_event(event: StrategyEvent) -> EventRow:
    fields = event.fields
    return {
        "at": fields["at"],
        "strategy_id": event.strategy_id,
        "kind": event.kind,
        "event": fields["event"],
        "message": textwrap.shorten(fields["message"], _MAX_MESSAGE_LENGTH, placeholder="…"),
    }
