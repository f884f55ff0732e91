"""What Fly has bought of a token and not sold, and what it cost, from settled trades alone."""

from collections import Counter
from itertools import accumulate
from typing import NamedTuple

from fly.wallet.database import Database


class PositionTrade(NamedTuple):
    nonce: int
    tokens: int  # negative for a sale
    asset_paid: str
    paid: int
    block_time: int
    operation: str


class Position(NamedTuple):
    trades: list[PositionTrade]  # the oldest first

    @property
    def tokens(self) -> int:
        return self._compute_running_totals()[-1]

    def get_min_amount_since(self, nonce: int, until_nonce: int | None = None) -> int:
        """The lowest that it has been since that transaction. What was bought after a sale does not undo it."""
        start = self.count_trades_through(nonce)
        end = None if until_nonce is None else max(start + 1, self.count_trades_through(until_nonce))
        return min(self._compute_running_totals()[start:end])

    def count_trades_through(self, nonce: int) -> int:
        nonces = [trade.nonce for trade in self.trades]
        # The nonces of an earlier session key are negative and say nothing about the order.
        return nonces.index(nonce) + 1 if nonce in nonces else sum(other <= nonce for other in nonces)

    def compute_cost(self, tokens: int) -> Counter[str]:
        """By asset paid: the average cost or, where the other tokens were moved outside Fly, that of the newest."""
        paid: Counter[str] = Counter()
        if tokens < self.tokens:
            for buy in (trade for trade in reversed(self.trades) if trade.tokens > 0):
                paid[buy.asset_paid] += buy.paid * min(tokens, buy.tokens) // buy.tokens
                tokens = max(0, tokens - buy.tokens)
            return +paid
        for trade, before in zip(self.trades, self._compute_running_totals(), strict=False):
            if trade.tokens > 0:
                paid[trade.asset_paid] += trade.paid
            elif before:
                paid = Counter({asset: cost * max(0, before + trade.tokens) // before for asset, cost in paid.items()})
        return +paid

    def _compute_running_totals(self) -> list[int]:
        changes = (trade.tokens for trade in self.trades)
        return list(accumulate(changes, lambda held, change: max(0, held + change), initial=0))


def load_position(database: Database, token: str, session: str) -> Position:
    """`session` is zero for the hot wallet's own."""
    with database.read_transaction() as connection:
        rows = connection.execute(
            "SELECT nonce, asset_in, amount_in, amount_out, block_time, operation FROM transactions "
            "WHERE +status = 'ok' AND ((asset_in = ?1 AND kind != 'adopt') OR (asset_out = ?1 AND opens_position)) "
            "AND session = ?2 ORDER BY +rowid",
            (token, session),
        )
        return Position(
            [
                PositionTrade(
                    nonce, -int(amount_in) if asset == token else int(amount_out), asset, int(amount_in), *origin
                )
                for nonce, asset, amount_in, amount_out, *origin in rows
            ]
        )
