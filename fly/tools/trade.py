"""The tools that quote and prepare."""

from typing import Unpack
lazy from functools import partial

from fly.tools.definition import Extension, define_tool
from fly.tools.requirements import check_strategies, check_transfers
from fly.tools.schema import (
    AMOUNT,
    ASSET,
    DESCRIPTION,
    EXIT_RULES,
    LAUNCHPAD,
    LINKS,
    LOGO,
    TOKEN,
    WALLET,
    enum_schema,
    integer_schema,
    nonzero_schema,
    string_schema,
)
lazy from fly.amounts import parse_amount
lazy from fly.app import App
lazy from fly.core.errors import create_argument_error, parse_argument
lazy from fly.core.sanitize import sanitize_text
lazy from fly.launchpads.types import LaunchRequest
lazy from fly.metadata.logos import resolve_launch_logo
lazy from fly.tools.arguments import ExitRules, require_plannable, resolve_holder, resolve_payer, resolve_sender
lazy from fly.tools.offering import offer_plan, offer_trade
lazy from fly.tools.results.plan import PlanResult, serialize_launch_request, serialize_transfer
lazy from fly.tools.results.quote import QuoteResult, serialize_quote
lazy from fly.trading.arguments import normalize_asset_name, parse_amount_argument, parse_recipient
lazy from fly.trading.launch import validate_texts
lazy from fly.trading.plans import PLACEHOLDER_WALLET
lazy from fly.trading.quoter import Order
lazy from fly.trading.swap import list_quote_warnings

_TRADE = {
    "token": TOKEN,
    "side": enum_schema("buy", "sell"),
    "amount": string_schema('The input in whole units, like "0.05". A sell also takes "50%" or "all"'),
    "asset": string_schema("Listed asset to pay or receive; default the launch's pair"),
    "wallet": WALLET,
}
_SWAP = {"from_asset": ASSET, "to_asset": ASSET, "amount": AMOUNT}
_DELIVERY = {
    "slippage_bps": integer_schema(0, 9999, "Default 100", "in basis points, and the default of 100 is 1%"),
    "recipient": WALLET,
}


@define_tool(
    "fly_quote_trade", "Quotes a buy or sell of a launch, on curve or pool.", _TRADE, ("token", "side", "amount")
)
def quote_trade(
    app: App, token: str, side: str, amount: str, asset: str | None = None, wallet: str | None = None
) -> QuoteResult:
    """What a buy or a sell of a launch would return now."""
    return _quote_order(app, app.resolver.resolve_trade_order(token, side, amount, asset, resolve_payer(app, wallet)))


@define_tool(
    "fly_quote_swap", "Quotes a swap between listed assets by the best route.", _SWAP | {"wallet": WALLET}, tuple(_SWAP)
)
def quote_swap(app: App, from_asset: str, to_asset: str, amount: str, wallet: str | None = None) -> QuoteResult:
    """What a swap between listed assets would return now, by the best route after gas."""
    order = app.resolver.resolve_swap_order(from_asset, to_asset, amount, PLACEHOLDER_WALLET)
    if wallet or order.amount_spec.share_bps:
        payer = resolve_payer(app, wallet)
        order = app.shares.resolve_swap(order._replace(payer=payer, recipient=payer))
    return _quote_order(app, order)


@define_tool(
    "fly_prepare_trade",
    "Simulates a buy or sell and returns the plan, the limits' verdict and a prepared_id. Sends nothing.",
    _TRADE | _DELIVERY,
    ("token", "side", "amount"),
    extension=Extension("On a buy, exit arguments attach an exit strategy.", EXIT_RULES, check_strategies),
    is_plan=True,
)
def prepare_trade(
    app: App,
    /,
    token: str,
    side: str,
    amount: str,
    asset: str | None = None,
    slippage_bps: int | None = None,
    recipient: str | None = None,
    wallet: str | None = None,
    **exit_rules: Unpack[ExitRules],
) -> PlanResult:
    """A simulated plan for a buy or a sell. Nothing is sent. `exit_rules` are those of an exit strategy."""
    order = app.resolver.resolve_trade_order(token, side, amount, asset, resolve_payer(app, wallet))
    require_plannable(app, order.payer)
    order = _set_recipient(order, recipient)
    plan_order = partial(app.order_planner.plan_order, order, slippage_bps)
    prepared = (
        app.attached_exits.attach_exit(order, plan_order, exit_rules) if any(exit_rules.values()) else plan_order()
    )
    return offer_trade(app, prepared, slippage_bps)


@define_tool(
    "fly_prepare_swap",
    "Plans a swap between listed assets.",
    _SWAP | _DELIVERY | {"wallet": WALLET},
    tuple(_SWAP),
    is_plan=True,
)
def prepare_swap(
    app: App,
    from_asset: str,
    to_asset: str,
    amount: str,
    slippage_bps: int | None = None,
    recipient: str | None = None,
    wallet: str | None = None,
) -> PlanResult:
    """A simulated plan for a swap. Nothing is sent."""
    order = app.resolver.resolve_swap_order(from_asset, to_asset, amount, resolve_payer(app, wallet))
    require_plannable(app, order.payer)
    order = app.shares.resolve_swap(_set_recipient(order, recipient))
    return offer_trade(app, app.order_planner.plan_order(order, slippage_bps), slippage_bps)


@define_tool(
    "fly_prepare_launch",
    "Plans a new token, by default on pons-v2. Its texts are fixed on chain for good.",
    {
        "name": string_schema(max_length=64),
        "symbol": string_schema(max_length=16),
        "description": DESCRIPTION,
        "logo": LOGO,
        **LINKS,
        "pair": string_schema("Listed asset; default ETH"),
        "creator_tax_bps": integer_schema(0, 9999, range_hint="a permanent tax on every trade, in basis points"),
        "fee_recipient": WALLET,
        "first_buy": nonzero_schema("In whole units of the pair"),
        "wallet": WALLET,
        "launchpad": LAUNCHPAD,
    },
    ("name", "symbol"),
    is_plan=True,
)
def prepare_launch(
    app: App,
    name: str,
    symbol: str,
    description: str = "",
    logo: str = "",
    website: str = "",
    twitter: str = "",
    telegram: str = "",
    discord: str = "",
    farcaster: str = "",
    pair: str = "ETH",
    creator_tax_bps: int = 0,
    fee_recipient: str | None = None,
    first_buy: str | None = None,
    wallet: str | None = None,
    launchpad: str | None = None,
) -> PlanResult:
    """A simulated plan for a new token, with the launchpad's current terms pinned. Nothing is sent or uploaded."""
    app.account.require_direct("launch")
    payer, asset = resolve_sender(app, wallet), app.resolver.resolve_listed_asset("pair", pair)
    adapter = app.launchpads.get_adapter(launchpad)
    uri, image = resolve_launch_logo(app.settings, logo)
    links = {"website": website, "twitter": twitter, "telegram": telegram, "discord": discord, "farcaster": farcaster}
    # The order of these keys is part of the launch's fingerprint.
    texts = {"name": name, "symbol": symbol, "description": description, "logo": uri, **links}
    texts = validate_texts(adapter.token_creator, texts)
    for field in ("name", "symbol"):
        if not sanitize_text(texts[field]):
            raise create_argument_error(field, "must not be empty")
    amount = parse_argument("first_buy", lambda text: parse_amount(text, asset.decimals), first_buy or "0")
    beneficiary = parse_recipient("fee_recipient", fee_recipient) if fee_recipient else payer
    request = LaunchRequest(texts, asset, creator_tax_bps, beneficiary, amount, adapter.name)
    prepared, quote = app.launch_planner.plan_launch(payer, request, image)
    # An unsigned transaction's bytes leave little of the result for the texts.
    return offer_plan(
        app, prepared, serialize_launch_request(request, quote, 2048 if app.wallet.can_send_from(payer) else 64)
    )


@define_tool(
    "fly_prepare_claim",
    "Plans claiming one asset's creator fees, sweeping first where allowed.",
    {"asset": ASSET, "token": TOKEN, "wallet": WALLET, "launchpad": LAUNCHPAD},
    is_plan=True,
)
def prepare_claim(
    app: App,
    asset: str | None = None,
    token: str | None = None,
    wallet: str | None = None,
    launchpad: str | None = None,
) -> PlanResult:
    """A plan to claim one asset on one launchpad: those named, else the first that have anything."""
    app.account.require_direct("claim fees")
    asset = asset and normalize_asset_name("asset", asset)
    creator, launch = resolve_holder(app, wallet), app.resolver.resolve_launch(token) if token else None
    earnings = app.claim_planner.fetch_earnings(creator, launch)
    launchpad = app.launchpads.get_adapter(launchpad).name if launchpad else launch.launchpad if launch else None
    claimed = earnings.select_account(launch.pair.address if launch and asset is None else asset, launchpad)
    if claimed is None:
        warnings = earnings.list_claim_warnings(None)
        return {"nothing_to_claim": True, "summary": "There is nothing to claim.", "warnings": warnings}
    prepared = app.claim_planner.plan_claim(creator, earnings, claimed)
    result = offer_plan(app, prepared, {"launchpad": claimed.launchpad})
    result["asset_out"], result["amount_out"] = claimed.asset.label, claimed.asset.format(prepared.plan.expected_out)
    return result


@define_tool(
    "fly_prepare_graduation",
    "Plans opening the pool of a launch that is stuck graduating.",
    {"token": TOKEN, "wallet": WALLET},
    ("token",),
    is_plan=True,
)
def prepare_graduation(app: App, token: str, wallet: str | None = None) -> PlanResult:
    """A plan to open the pool of a launch that is stuck graduating. Anyone may send it; it costs only gas."""
    launch = app.resolver.resolve_launch(token)
    return offer_plan(app, app.transfer_planner.plan_graduation(resolve_sender(app, wallet), launch))


@define_tool(
    "fly_prepare_transfer",
    "Plans a transfer to an allowed recipient.",
    {"asset": ASSET, "amount": AMOUNT, "recipient": string_schema("Address"), "wallet": WALLET},
    ("asset", "amount", "recipient"),
    requires=check_transfers,
    is_plan=True,
)
def prepare_transfer(app: App, asset: str, amount: str, recipient: str, wallet: str | None = None) -> PlanResult:
    """A plan to send a listed asset, or a launch's token that has a cap, to another wallet."""
    app.account.require_direct("transfer")
    payer, payee = resolve_sender(app, wallet), parse_recipient("recipient", recipient)
    resolved, launch = app.resolver.resolve_asset_or_launch("asset", asset)
    spec = parse_amount_argument(amount, resolved, may_be_share=True)
    prepared = app.transfer_planner.plan_transfer(payer, payee, resolved, spec, launch)
    return offer_plan(app, prepared, serialize_transfer(resolved, prepared.intent.amount_in, payee))


def _quote_order(app: App, order: Order) -> QuoteResult:
    quote = app.quoter.store_quote(app.quoter.fetch_quote(order))
    if quote.restriction:
        raise quote.restriction
    return {**serialize_quote(quote, app.deployment), "warnings": list(list_quote_warnings(app.wallet, quote))}


def _set_recipient(order: Order, recipient: str | None) -> Order:
    return order._replace(recipient=parse_recipient("recipient", recipient)) if recipient else order
