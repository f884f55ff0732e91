"""One wallet's average cost of one token."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fly.index.wallet_events import WalletTrade


class TradeOutcome(NamedTuple):
    trade: WalletTrade
    realised: int | None = None  # None for a buy, and for a sale of tokens of which none was bought
    unknown_cost_proceeds: int = 0


@dataclass
class Flows:
    """Amounts of the pair, over a period."""

    bought: int = 0
    sold: int = 0
    sold_cost: int = 0
    unknown_cost_proceeds: int = 0  # the part of `sold` from tokens that were not bought
    moved_out_cost: int = 0  # of the tokens that were transferred or burnt
    gift_count: int = 0
    sold_tokens: int = 0  # of known cost
    hold_token_seconds: int = 0  # how long each of `sold_tokens` was held, summed

    @property
    def realised(self) -> int:
        return self.sold - self.unknown_cost_proceeds - self.sold_cost


@dataclass
class CostBasis:
    """An outflow reduces the parts of known and of unknown cost pro rata."""

    balance: int = 0
    unknown_cost_balance: int = 0  # the part of `balance` that the wallet did not pay for
    cost: int = 0  # of the remainder
    purchase_token_seconds: int = 0  # the purchase time of each token of the remainder, summed
    flows: Flows = field(default_factory=Flows)

    def apply_transaction(self, change: int, trades: Sequence[WalletTrade], timestamp: int = 0) -> list[TradeOutcome]:
        """`change` is that of the balance. A gift counts as a transfer, and has no outcome."""
        paid_trades = [trade for trade in trades if not trade.is_gift]
        self.flows.gift_count += len(trades) - len(paid_trades)
        transferred = change - sum(trade.tokens for trade in paid_trades)
        self.reconcile_balance(self.balance + max(0, transferred))
        outcomes = [(self._apply_buy if each.tokens > 0 else self._apply_sale)(each, timestamp) for each in paid_trades]
        self.reconcile_balance(max(0, self.balance + min(0, transferred)))
        return outcomes

    def reconcile_balance(self, balance: int) -> None:
        """An increase has no known cost. A decrease removes its share of the cost."""
        if balance < self.balance:
            self.flows.moved_out_cost += self._remove_tokens(self.balance - balance)[1]
        self.unknown_cost_balance += balance - self.balance
        self.balance = balance

    def compute_known_share(self, value: int) -> int:
        """The part of `value` that corresponds to the tokens of known cost."""
        return value * (self.balance - self.unknown_cost_balance) // self.balance if self.balance else 0

    def _apply_buy(self, trade: WalletTrade, timestamp: int) -> TradeOutcome:
        self.balance, self.cost = self.balance + trade.tokens, self.cost + trade.amount
        self.purchase_token_seconds += trade.tokens * timestamp
        self.flows.bought += trade.amount
        return TradeOutcome(trade)

    def _apply_sale(self, trade: WalletTrade, timestamp: int) -> TradeOutcome:
        self.reconcile_balance(max(self.balance, -trade.tokens))
        proceeds, flows = self.compute_known_share(trade.amount), self.flows
        tokens, cost, purchase_token_seconds = self._remove_tokens(-trade.tokens)
        flows.sold += trade.amount
        flows.sold_cost += cost
        flows.unknown_cost_proceeds += trade.amount - proceeds
        flows.sold_tokens += tokens
        flows.hold_token_seconds += tokens * timestamp - purchase_token_seconds
        return TradeOutcome(trade, proceeds - cost if tokens else None, trade.amount - proceeds)

    def _remove_tokens(self, amount: int) -> tuple[int, int, int]:
        """Returns how many were of known cost, their cost and their part of `purchase_token_seconds`."""
        known_balance = self.balance - self.unknown_cost_balance
        tokens = amount - self.unknown_cost_balance * amount // self.balance
        cost, token_seconds = (
            total * tokens // (known_balance or 1) for total in (self.cost, self.purchase_token_seconds)
        )
        self.balance -= amount
        self.unknown_cost_balance -= amount - tokens
        self.cost -= cost
        self.purchase_token_seconds -= token_seconds
        return tokens, cost, token_seconds
