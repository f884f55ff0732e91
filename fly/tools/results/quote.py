"""A quote."""

from typing import NotRequired, TypedDict

from fly.amounts import format_ratio
from fly.deployment import Deployment
from fly.tools.results.common import ToolResult
from fly.trading.quoter import Quote
from fly.uniswap.routing import describe_pool


class QuoteFees(TypedDict, total=False):
    pool_fee_bps: str
    fee_bps: int
    creator_tax_bps: int
    snipe_tax_bps: int
    asset: str
    fee: str
    creator_tax: str
    snipe_tax: str


class _OptionalQuoteFields(TypedDict, total=False):
    launchpad: str
    state: str
    legs: list[QuoteFields]
    amount_unused: str


class QuoteFields(TypedDict):
    asset_in: str
    amount_in: str
    asset_out: str
    amount_out: str
    route: str
    impact_bps: int
    launchpad: NotRequired[str]
    state: NotRequired[str]
    legs: NotRequired[list[QuoteFields]]
    amount_unused: NotRequired[str]
    fees: QuoteFees


class QuoteResult(QuoteFields, ToolResult):
    warnings: list[str]


def serialize_quote(quote: Quote, deployment: Deployment) -> QuoteFields:
    order, optional = quote.order, _OptionalQuoteFields()
    if quote.state and quote.fee_rates:
        optional["launchpad"], optional["state"] = quote.state.launch.launchpad, quote.state.phase
    if quote.state and (fill := quote.fill) and quote.swap:
        pair, is_buy = quote.state.launch.pair, order.kind == "buy"
        curve_order = order._replace(asset_in=pair) if is_buy else order._replace(asset_out=pair)
        curve_quote = Quote(curve_order, fill.spent, fill.spent, fill.received, fill.impact_bps, fill=fill)
        legs = [serialize_quote(leg, deployment) for leg in (quote.swap, curve_quote)]
        optional["legs"] = legs if is_buy else legs[::-1]
    if quote.amount_in < quote.offered:
        optional["amount_unused"] = order.asset_in.format(quote.offered - quote.amount_in)
    return {
        "asset_in": order.asset_in.label,
        "amount_in": order.asset_in.format(quote.amount_in),
        "asset_out": order.asset_out.label,
        "amount_out": order.asset_out.format(quote.amount_out),
        "route": _describe_route(quote, deployment),
        "impact_bps": quote.impact_bps,
        **optional,
        "fees": _serialize_fees(quote),
    }


def _serialize_fees(quote: Quote) -> QuoteFees:
    fees, rates, fill = QuoteFees(), quote.fee_rates, quote.fill
    if listed_fee := sum(hop.pool.fee for hop in (quote.swap or quote).hops):
        fees["pool_fee_bps"] = format_ratio(listed_fee, 100)
    if quote.state and rates:
        fees["fee_bps"] = rates.curve_fee_bps if fill else rates.pool_fee_bps
        fees["creator_tax_bps"], fees["snipe_tax_bps"] = rates.creator_tax_bps, rates.snipe_tax_bps
    if quote.state and fill:
        pair = quote.state.launch.pair
        fees["asset"], fees["fee"] = pair.label, pair.format(fill.fee)
        fees["creator_tax"], fees["snipe_tax"] = pair.format(fill.creator_tax), pair.format(fill.snipe_tax)
    return fees


def _describe_route(quote: Quote, deployment: Deployment) -> str:
    if quote.swap:
        legs = [_describe_route(quote.swap, deployment), "curve"]
        return ", then ".join(legs if quote.order.kind == "buy" else legs[::-1])
    if quote.fill:
        return "curve"
    separators = [*(f" > {deployment.get_asset(hop.asset_out).label} > " for hop in quote.hops[:-1]), ""]
    return "".join(describe_pool(hop.pool) + separator for hop, separator in zip(quote.hops, separators, strict=True))
