"""The positions that a liquidation would sell, each with a quote or the reason that it cannot be sold now."""

import time
from collections.abc import Iterator
from itertools import batched
from typing import NamedTuple

from fly.amounts import ETH, AmountSpec, Asset
from fly.core.errors import FlyError
from fly.evm import methods
from fly.evm.batch import CallBatch, Deferred
from fly.rules.intent import Launch
from fly.strategies.market_data import LiveMarket, describe_cap_shortfall
from fly.trading.budget import load_open_positions
from fly.trading.hot_wallet import HotWallet
from fly.trading.positions import Position
from fly.trading.quoter import Order
lazy from fly.trading.session_account import describe_missing_approval

# A quote may simulate a graduation, so this many fit in a node's gas limit for one eth_call.
TOKENS_PER_CALL = 25
_NODE_BEHIND = "The node does not show its latest buy yet. It is sold once the node does."


class Holding(NamedTuple):
    asset: Asset
    position: Position
    amount: int  # the position, or the balance where that is lower and current
    asset_out: Asset
    amount_out: int | None = None  # None without a quote
    blocking_reason: str = ""
    names: tuple[str, str] | None = None  # untrusted: a launch's name and symbol


def load_positions(wallet: HotWallet) -> dict[str, Position]:
    return {token: position for token, position in load_open_positions(wallet).items() if not _is_kept(wallet, token)}


def list_unsettled_buys(wallet: HotWallet) -> list[str]:
    """The tokens of which a position may still open or grow."""
    return [
        each.asset_out
        for each in wallet.ledger.list_pending_transactions()
        if each.opens_position and each.session == wallet.session and not _is_kept(wallet, each.asset_out)
    ]


def fetch_holdings(market: LiveMarket, positions: dict[str, Position]) -> Iterator[Holding]:
    """No token's error affects another's holding."""
    for tokens in batched(positions, TOKENS_PER_CALL, strict=False):
        launches = market.launchpads.fetch_launches(token for token in tokens if not market.is_listed(token))
        batch = market.chain.create_batch()
        is_behind = batch.add_request(methods.get_block()).map(lambda head: market.wallet.is_head_behind(head.number))
        holdings = [
            _request_holding(market, batch, is_behind, each, positions[each], launches.get(each)) for each in tokens
        ]
        batch.execute()
        yield from (holding.get_result() for holding in holdings)


def select_proceeds_asset(market: LiveMarket, position: Position) -> Asset:
    """What the latest buy paid. A launch is sold for its pair instead, once that is known."""
    return market.get_asset(next(trade.asset_paid for trade in reversed(position.trades) if trade.tokens > 0))


def _is_kept(wallet: HotWallet, token: str) -> bool:
    """ETH and the stable asset are what a liquidation sells for."""
    return token in (ETH.address, wallet.settings.deployment.stable.address)


def _request_holding(
    market: LiveMarket,
    batch: CallBatch,
    is_behind: Deferred[bool],
    token: str,
    position: Position,
    deferred_launch: Deferred[Launch] | None,
) -> Deferred[Holding]:
    holder, asset = str(market.account.owner_address), market.get_asset(token)
    unquoted = Holding(asset, position, position.tokens, select_proceeds_asset(market, position))
    try:
        launch = deferred_launch.get_result() if deferred_launch else None
    except FlyError as error:
        return Deferred.from_value(unquoted._replace(blocking_reason=error.message))
    order = Order(
        asset, launch.pair if launch else unquoted.asset_out, AmountSpec(position.tokens), holder, holder, launch
    )
    balance, account_limit = batch.request_balance(token, holder), market.account.request_sale_limit(batch, token)
    names = market.launchpads.request_names(batch, token) if launch else Deferred.from_value(None)
    deferred_quote = market.quoter.request_quote(batch, order)

    def find_limit_reason(amount: int) -> str:
        limit, headroom = account_limit.get_result(), market.wallet.get_daily_headroom(token, int(time.time()))
        if limit.allowance < amount and not limit.blocking_reason:
            return describe_missing_approval(asset.label)
        if (left_today := min(headroom, limit.left_today)) < amount:
            return describe_cap_shortfall("Its cap for 24 hours", token, left_today, amount)
        return limit.blocking_reason

    def build_holding() -> Holding:
        holding = unquoted._replace(asset_out=order.asset_out, names=names.get_result())
        try:
            if balance.get_result() < position.tokens and is_behind.get_result():
                return holding._replace(blocking_reason=_NODE_BEHIND)
            holding = holding._replace(amount=min(position.tokens, balance.get_result()))
            if not holding.amount:
                return holding
            if holding.amount < position.tokens:
                quote = market.quoter.fetch_quote(order._replace(amount_spec=AmountSpec(holding.amount)))
            else:
                quote = deferred_quote.get_result()
            reason = quote.restriction.message if quote.restriction else find_limit_reason(holding.amount)
            return holding._replace(amount_out=quote.amount_out, blocking_reason=reason)
        except FlyError as error:
            return holding._replace(blocking_reason=error.message)

    return Deferred(build_holding)
