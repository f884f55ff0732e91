"""What a liquidation has sold of each token, and why the rest is unsold."""

from typing import Literal, NamedTuple

from fly.amounts import Asset
from fly.strategies.alerts import CANNOT_SELL, UnsavedErrors, get_block_reason
from fly.strategies.base import AssetCatalog
from fly.strategies.liquidation.planner import DUST
from fly.strategies.store import StrategyStore
from fly.wallet.strategy_records import StrategyRecord

type SaleStatus = Literal["blocked", "not_sold", "selling", "dust", "gone", "sold"]

_STATUS_ORDER = ("blocked", "not_sold", "selling", "dust", "gone", "sold")


class SaleOutcome(NamedTuple):
    asset: Asset
    status: SaleStatus
    reason: str
    amount_in: int = 0
    asset_out: Asset | None = None
    amount_out: int = 0
    unsold_amount: int | None = None  # None for a token that the liquidation left out


def list_outcomes(
    store: StrategyStore, assets: AssetCatalog, liquidation: StrategyRecord, unsaved_errors: UnsavedErrors
) -> list[SaleOutcome]:
    """Those that need attention first."""
    outcomes = [
        SaleOutcome(
            assets.get_asset(sale.token),
            *_classify_sale(sale, unsaved_errors),
            sale.progress.get("spent", 0),
            assets.get_asset(sale.terms["sell_for"]),
            sale.progress.get("proceeds", 0),
            sale.covered_amount,
        )
        for sale in store.list_children(liquidation.id)
    ]
    for token, reason in liquidation.terms["excluded"].items():
        outcomes.append(SaleOutcome(assets.get_asset(token), "dust" if reason == DUST else "not_sold", reason))
    return sorted(outcomes, key=lambda each: _STATUS_ORDER.index(each.status))


def _classify_sale(sale: StrategyRecord, unsaved_errors: UnsavedErrors) -> tuple[SaleStatus, str]:
    if sale.state == "active":
        reason = get_block_reason(sale, unsaved_errors).removeprefix(CANNOT_SELL).strip()
        return "blocked" if reason else "selling", reason
    if sale.state != "done":
        return "not_sold", sale.reason
    return ("sold", "") if sale.fills else ("gone", sale.reason)
