"""A limit order: one buy or sell at a price, after all fees, which the on-chain minimum enforces."""

from datetime import UTC, datetime
from fractions import Fraction
from typing import Any, NamedTuple

from fly.amounts import UNLISTED_DECIMALS, Asset, format_amount
from fly.core.records import define_stored_keys
from fly.evm.batch import Deferred
from fly.strategies.base import AssetCatalog, Decision, Leg, LegFill, MarketData, Progress
from fly.strategies.kinds.exit_rules import describe_fill_rules, list_fill_rule_fields

STORED_KEYS = define_stored_keys("token side amount price expires_at exit_rules basis")
PRICE_DECIMALS = 24


class LimitOrderStrategy(NamedTuple):
    token: str
    side: str
    amount: int
    price: int  # whole units of the pair for a whole token, times 10 ** PRICE_DECIMALS
    expires_at: int = 0
    exit_rules: dict[str, Any] | None = None  # for each fill of a buy
    basis: str = ""  # the market cap or the percentage that `price` was resolved from

    def describe_terms(self, assets: AssetCatalog) -> str:
        pair, token = assets.get_launch(self.token).pair, Asset(self.token)
        price = f"{format_amount(self.price, PRICE_DECIMALS)} {pair.label} a token" + (
            f" ({self.basis})" if self.basis else ""
        )
        until = f", until {datetime.fromtimestamp(self.expires_at, UTC):%Y-%m-%d %H:%M} UTC" if self.expires_at else ""
        if self.side == "buy":
            exits = describe_fill_rules(self.exit_rules)
            return f"Buy {token.label} with {pair.format_with_symbol(self.amount)} at {price} or less{until}.{exits}"
        return f"Sell {token.format_with_symbol(self.amount)} at {price} or more{until}."

    def list_id_fields(self, assets: AssetCatalog) -> list[str]:
        expiry = [f"until={self.expires_at}"] if self.expires_at else []
        price = f"price={format_amount(self.price, PRICE_DECIMALS)}"
        return [self.side, price, *expiry, *list_fill_rule_fields(self.exit_rules)]

    def get_remaining_spend(self, assets: AssetCatalog, progress: Progress) -> dict[Asset, int]:
        remaining = self.amount - progress.get("spent", 0)
        asset = assets.get_launch(self.token).pair if self.side == "buy" else Asset(self.token)
        return {asset: remaining} if remaining > 0 else {}

    def request_decision(self, market: MarketData, progress: Progress) -> Deferred[Decision]:
        # The end of a curve can fill a buy in part; the rest then waits for the pool.
        deferred_quote = market.request_quote(self.token, self.side, self.amount - progress.get("spent", 0))
        pair = market.assets.get_launch(self.token).pair
        price = Fraction(self.price * 10**pair.decimals, 10 ** (PRICE_DECIMALS + UNLISTED_DECIMALS))
        min_rate = 1 / price if self.side == "buy" else price

        def make_decision() -> Decision:
            if self.expires_at and market.get_latest_time() >= self.expires_at:
                return Decision(progress, final_state="expired")
            quote = deferred_quote.get_result()
            if quote.amount_out >= quote.amount_in * min_rate:
                return Decision(progress, Leg(quote.order, "the limit price", min_rate))
            return Decision({key: value for key, value in progress.items() if key != "due_at"})  # no retry is due

        return Deferred(make_decision)

    def apply_fill(self, progress: Progress, fill: LegFill) -> Progress:
        return {"spent": progress.get("spent", 0) + fill.amount_in}
