"""A Pons V2 curve's terms and arithmetic."""

from tests.replay.addresses import ETH, USDG

SUPPLY = 10**27
FEE_BPS = 100
LAUNCH_FEE = 5 * 10**14
SNIPE_TAX_START_BPS, SNIPE_TAX_SECONDS = 9900, 3
# The virtual reserve and the graduation threshold of each pair asset.
PAIR_TERMS = {ETH: (168 * 10**16, 42 * 10**17), USDG: (3236 * 10**6, 8090 * 10**6)}


class Curve:
    def __init__(self, pair):
        self.virtual_reserve, self.threshold = PAIR_TERMS[pair]
        self.reserved_tokens = SUPPLY * self.virtual_reserve // (self.virtual_reserve + self.threshold)
        self.pair_reserve, self.token_reserve = self.virtual_reserve, SUPPLY
        self.fee_balance = self.tax_balance = 0
        self.swept_pair = self.swept_tokens = 0

    @property
    def raised(self):
        return self.pair_reserve - self.virtual_reserve

    @property
    def sellable_tokens(self):
        return max(0, self.token_reserve - self.reserved_tokens)

    def apply_trade(self, is_buy, amount_in, fee, tax):
        """Returns the amount out. A buy that fills the curve also sweeps it."""
        self.fee_balance += fee
        self.tax_balance += tax
        if not is_buy:
            gross_amount = amount_in * self.pair_reserve // (self.token_reserve + amount_in)
            self.pair_reserve -= gross_amount
            self.token_reserve += amount_in
            return gross_amount - fee - tax
        net_amount, sellable_tokens = amount_in - fee - tax, self.sellable_tokens
        self.pair_reserve += net_amount
        amount_out = min(sellable_tokens, net_amount * self.token_reserve // self.pair_reserve)
        self.token_reserve -= amount_out
        if amount_out == sellable_tokens:
            self.swept_pair, self.swept_tokens = self.raised, self.token_reserve
            self.pair_reserve, self.token_reserve = self.virtual_reserve, 0
            self.fee_balance = self.tax_balance = 0
        return amount_out


def compute_snipe_tax_bps(age_seconds):
    return SNIPE_TAX_START_BPS >> (14 * age_seconds // SNIPE_TAX_SECONDS) if age_seconds < SNIPE_TAX_SECONDS else 0
