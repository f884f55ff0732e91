"""Constant-product arithmetic for tokens that only a simulated wallet holds, so the real reserves still count them.

Other traders' net holdings are taken as unchanged. With no other trade, a round trip then costs only its fees.
"""

from typing import NamedTuple


def compute_min_tokens(token_reserve: int) -> int:
    """`Reserves.min_tokens`, from a curve's lowest reserve or a pool's current one."""
    return token_reserve // 2 + 1


class Reserves(NamedTuple):
    """Real reserves of a curve, or the virtual ones of a pool, in base units."""

    pair: int
    tokens: int
    # The price has no bound as the token reserve nears zero, so holdings never take it below this.
    min_tokens: int = 1

    def subtract_holdings(self, held: int) -> Reserves:
        """The reserves if `held` tokens had really been bought."""
        held = min(held, self.max_holdings)
        return Reserves(self.pair + self._compute_cost(held), self.tokens - held, self.min_tokens)

    def compute_sale_proceeds(self, amount: int, held: int) -> int:
        """For `amount` of the `held` tokens, before fees. Partial sales add up to the sale of all at once."""
        return self._compute_value(held) - self._compute_value(held - amount)

    @property
    def max_holdings(self) -> int:
        return max(0, self.tokens - self.min_tokens)

    def _compute_value(self, held: int) -> int:
        """The excess over `max_holdings` sells into the real reserves. Negative for a negative `held`."""
        limited = min(held, self.max_holdings)
        return self._compute_cost(limited) - (self._compute_cost(limited - held) if held != limited else 0)

    def _compute_cost(self, amount: int) -> int:
        """Negative for a negative `amount`, which is a sale. Rounded towards zero."""
        cost = self.pair * abs(amount) // (self.tokens - amount)
        return cost if amount >= 0 else -cost
