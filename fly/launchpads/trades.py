"""Past trades, in terms that hold for any launchpad."""

from collections.abc import Collection
from typing import Literal, NamedTuple

# Prices are base units of the pair for one base unit of the token, times this.
PRICE_UNIT = 10**54


class Trade(NamedTuple):
    block: int
    log_index: int
    tx_hash: str
    venue: Literal["curve", "pool"]
    trader: str
    tokens: int  # the trader's balance change, so negative for a sell
    amount: int  # of the pair: paid including fees and taxes, or received net of them
    # Zero until `resolve_prices` where it depends on earlier trades. A swap's `price_after` is then its average price.
    price_before: int
    price_after: int
    caller: str = ""  # of the venue, where the event names it apart from `trader`; `attribute_trades` always sets it
    payer: str = ""  # whose funds it spent. Empty where only the receipt can tell: see `payers.resolve_payers`
    reserve_change: int = 0  # of a curve's pair asset

    @property
    def is_gift(self) -> bool:
        """A buy that a third party is known to have paid for. `trader` only received its tokens."""
        return self.payer not in ("", self.trader)


class TokenActivity(NamedTuple):
    """One transaction's effect on one token."""

    block: int
    trades: list[Trade]
    balance_changes: dict[str, int]


def attribute_trades(
    trades: list[Trade], balance_changes: dict[str, int], system_addresses: Collection[str]
) -> list[Trade]:
    """An event may name a router or a session. The trader is the wallet whose balance change matches best.

    The logs show that the trader paid only where its tokens were sold, or where it called the venue itself.
    """
    unmatched = {
        wallet: change for wallet, change in balance_changes.items() if change and wallet not in system_addresses
    }
    attributed = []
    for trade in trades:
        trader, caller, tokens = trade.trader, trade.caller or trade.trader, trade.tokens
        # The launchpad's own swaps keep their trader, as does an event whose wallet's balance changed by at least half
        # of the trade. A router may keep a smaller part as its fee.
        is_matched = trader in system_addresses or 2 * unmatched.get(trader, 0) * tokens >= tokens**2
        if not is_matched:
            candidates = [(abs(change - tokens), wallet) for wallet, change in unmatched.items() if change * tokens > 0]
            trader, is_matched = (min(candidates)[1], True) if candidates else (trader, False)
        if trader in unmatched:
            unmatched[trader] -= tokens
        has_paid = (is_matched or trader in unmatched) and (tokens < 0 or trader == caller)
        attributed.append(trade._replace(trader=trader, caller=caller, payer=trader if has_paid else ""))
    return attributed
