"""One token's sale in a liquidation: an exit that has triggered from the start."""

from contextlib import suppress
from typing import NamedTuple

from fly.amounts import Asset
from fly.core.errors import FlyError
from fly.core.records import define_stored_keys
from fly.evm.batch import Deferred
from fly.strategies.base import AssetCatalog, Decision, Leg, LegFill, MarketData, Progress
from fly.strategies.kinds.exit import DUST_DIVISOR

# The keys that an exit with rules has too mean the same.
STORED_KEYS = define_stored_keys(
    "token tokens cost gone since_nonce sell_for", tokens="amount", gone="missing_amount", sell_for="asset_out"
)
TRIGGER = "liquidation"


class LiquidationSale(NamedTuple):
    token: str
    amount: int
    cost: int  # in `asset_out`; zero where it is not known in that asset
    missing_amount: int
    since_nonce: int
    asset_out: str

    def describe_terms(self, assets: AssetCatalog) -> str:
        return f"A liquidation sells {assets.get_asset(self.token).format_with_symbol(self.amount)}."

    def list_id_fields(self, assets: AssetCatalog) -> list[str]:
        return [TRIGGER]

    def get_remaining_spend(self, assets: AssetCatalog, progress: Progress) -> dict[Asset, int]:
        held = progress.get("held", self.amount)
        return {} if self._is_dust(held) else {assets.get_asset(self.token): held}

    def get_cost(self, amount: int) -> int:
        return self.cost * amount // self.amount

    def request_decision(self, market: MarketData, progress: Progress) -> Deferred[Decision]:
        covered, is_listed = progress.get("held", self.amount), market.assets.is_listed(self.token)
        unsold = market.get_position(self.token).get_min_amount_since(self.since_nonce) - self.missing_amount
        held, is_booked = max(0, min(covered, unsold)), not market.has_unbooked_leg(self.token)
        sellable = market.request_balance(self.token).map(lambda balance: min(held, balance))
        sale_limit = market.request_sale_limit(self.token, sellable)
        quote = market.request_quote(self.token, "sell", held) if held and not is_listed else None

        def make_decision(remaining: int) -> Decision:
            updated = dict(progress)
            if (
                is_booked
                and market.is_position_settled
                and (left := remaining if market.is_settled else held) < covered
            ):
                updated["held"] = left
                if self._is_dust(left):
                    return Decision(updated, final_state="done", note="Its tokens were sold or moved another way.")
            if self._is_dust(remaining):
                return Decision(updated)
            if quote:  # it lets the sale's plan predict its steps, and that plan reports any error
                with suppress(FlyError):
                    quote.get_result()
            amount = min(remaining, sale_limit.get_result().max_amount)
            if is_listed:
                return Decision(
                    updated, Leg(market.build_swap_order(self.token, self.asset_out, amount), TRIGGER, is_urgent=True)
                )
            return Decision(updated, Leg(market.build_order(self.token, "sell", amount), TRIGGER, is_urgent=True))

        return sellable.map(make_decision)

    def apply_fill(self, progress: Progress, fill: LegFill) -> Progress:
        return {
            **progress,
            "held": max(0, progress.get("held", self.amount) - fill.amount_in),
            "spent": progress.get("spent", 0) + fill.amount_in,
            "proceeds": progress.get("proceeds", 0) + fill.amount_out,
        }

    def _is_dust(self, amount: int) -> bool:
        return amount * DUST_DIVISOR <= self.amount
