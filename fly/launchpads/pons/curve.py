"""The bonding curve's arithmetic, to the wei. Every division rounds as the contract's does."""

from fly.amounts import BPS, compute_shortfall_bps
from fly.launchpads.simulated_holdings import Reserves, compute_min_tokens
from fly.launchpads.types import CurveState, FeeRates, Fill

_MAX_TOTAL_FEE_BPS = 9900
_SNIPE_TAX_HALVINGS = 14


def compute_reserved_tokens(supply: int, virtual_reserve: int, threshold: int) -> int:
    return supply * virtual_reserve // (virtual_reserve + threshold)


def list_snipe_taxes(start_bps: int, window_seconds: int) -> list[int]:
    """For each whole second since the launch."""
    return [start_bps >> _SNIPE_TAX_HALVINGS * second // window_seconds for second in range(window_seconds)]


def quote_buy(amount_in: int, pair_reserve: int, token_reserve: int, reserved: int, fee_rates: FeeRates) -> Fill:
    """A buy that would take more than the curve has left is filled in part, and the rest is refunded."""
    fee_bps, tax_bps = fee_rates.curve_fee_bps, fee_rates.creator_tax_bps
    rates = (fee_bps, tax_bps, min(fee_rates.snipe_tax_bps, _MAX_TOTAL_FEE_BPS - fee_bps - tax_bps))
    spent, net = amount_in, amount_in - sum(amount_in * rate // BPS for rate in rates)
    tokens = net * token_reserve // (pair_reserve + net)
    if tokens > token_reserve - reserved:
        tokens = token_reserve - reserved
        required_input = tokens * pair_reserve // reserved + 1
        spent = min(amount_in, -(-required_input * BPS // (BPS - sum(rates))))
    fee, tax, snipe_tax = (spent * rate // BPS for rate in rates)
    spot_output = (spent - fee - tax - snipe_tax) * token_reserve // pair_reserve
    return Fill(spent, tokens, fee, tax, snipe_tax, compute_shortfall_bps(tokens, spot_output))


def quote_sell(tokens: int, pair_reserve: int, token_reserve: int, fee_rates: FeeRates) -> Fill:
    gross = tokens * pair_reserve // (token_reserve + tokens)
    return _build_sale_fill(tokens, gross, pair_reserve, token_reserve, fee_rates)


def quote_simulated_trade(side: str, amount: int, held: int, curve: CurveState, fee_rates: FeeRates) -> Fill:
    real = Reserves(curve.pair_reserve, curve.token_reserve, compute_min_tokens(curve.reserved_tokens))
    pair_reserve, token_reserve, _ = real.subtract_holdings(held)
    if side == "buy":
        return quote_buy(amount, pair_reserve, token_reserve, min(curve.reserved_tokens, token_reserve), fee_rates)
    return _build_sale_fill(amount, real.compute_sale_proceeds(amount, held), pair_reserve, token_reserve, fee_rates)


def _build_sale_fill(tokens: int, gross: int, pair_reserve: int, token_reserve: int, fee_rates: FeeRates) -> Fill:
    fee, tax = gross * fee_rates.curve_fee_bps // BPS, gross * fee_rates.creator_tax_bps // BPS
    spot_output = tokens * pair_reserve // token_reserve
    return Fill(tokens, gross - fee - tax, fee, tax, 0, compute_shortfall_bps(gross, spot_output))
