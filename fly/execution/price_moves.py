"""Adds the size of the move, and a next step, to a `price_moved` error."""

from contextlib import suppress

from fly.amounts import AmountSpec, compute_shortfall_bps, format_amount
from fly.core.errors import FlyError
from fly.rules.intent import Intent
from fly.rules.plan import Plan
from fly.trading.quoter import Order, Quoter

_NEXT_STEP = "Prepare the trade again at the new price; raise slippage_bps only if the user accepts a larger move."


def explain_price_move(quoter: Quoter, plan: Plan, intent: Intent, error: FlyError) -> FlyError:
    """Costs one quote, so a strategy's leg, which retries by itself, keeps its error."""
    if error.code != "price_moved" or plan.strategy:
        return error
    output = _fetch_output(quoter, plan, intent) if intent.kind != "launch" else None
    if output is None or output >= plan.expected_out:
        return FlyError(error.code, f"{error.message} {_NEXT_STEP}", **error.details)
    moved_bps = compute_shortfall_bps(output, plan.expected_out)
    current, prepared, minimum = map(intent.asset_out.format, (output, plan.expected_out, intent.min_out))
    size = (
        f"It now returns {current}, which is {format_amount(moved_bps, 2)}% less than the "
        f"{prepared} prepared; the minimum is {minimum}."
    )
    return FlyError(error.code, f"{error.message} {size} {_NEXT_STEP}", **error.details, moved_bps=moved_bps)


def _fetch_output(quoter: Quoter, plan: Plan, intent: Intent) -> int | None:
    amount, launch = AmountSpec(intent.amount_in), plan.launches.get(intent.token)
    with suppress(FlyError):
        quote = quoter.fetch_quote(
            Order(intent.asset_in, intent.asset_out, amount, plan.payer, intent.recipient, launch)
        )
        # A nearly full curve takes only part of the input, at the price that the minimum limits.
        return quote.amount_out * intent.amount_in // quote.amount_in if quote.amount_in else None
    return None
