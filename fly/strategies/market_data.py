"""Live market data: one snapshot for all strategies together, in one request."""

import time
from fractions import Fraction
from functools import cache
from itertools import zip_longest
from math import prod

from fly.amounts import AmountSpec, Asset, scale_amounts
from fly.chain import ChainClient
from fly.core.errors import FlyError
from fly.evm import methods
from fly.evm.batch import Deferred
from fly.evm.hashing import to_checksum_address
from fly.launchpads.registry import LaunchpadRegistry
from fly.launchpads.types import FeeRates, LaunchState
from fly.rules.intent import Launch
from fly.rules.policy import UNLIMITED
from fly.strategies.base import AssetCatalog, SaleLimit
from fly.trading.account import Account, AccountLimit
from fly.trading.hot_wallet import HotWallet
from fly.trading.positions import Position
from fly.trading.quoter import Order, Quote, Quoter
from fly.uniswap.routing import list_paths, request_price
lazy from fly.trading.session_account import describe_missing_approval

MAX_HEAD_AGE_SECONDS = 300


class LiveMarket:
    """Creates snapshots, and is their asset catalog."""

    def __init__(
        self, chain: ChainClient, launchpads: LaunchpadRegistry, quoter: Quoter, wallet: HotWallet, account: Account
    ) -> None:
        self.chain, self.launchpads, self.quoter, self.wallet, self.account = chain, launchpads, quoter, wallet, account

    def create_snapshot(self, curve_tokens: set[str] | None = None) -> LiveMarketData:
        """`curve_tokens` is kept between snapshots: a token last seen on its curve is priced without a quoter."""
        return LiveMarketData(self, set() if curve_tokens is None else curve_tokens)

    def is_listed(self, address: str) -> bool:
        return address in self.chain.deployment.assets

    def get_asset(self, address: str) -> Asset:
        return self.chain.deployment.get_asset(address)

    def get_launch(self, token: str) -> Launch:
        return self.launchpads.get_launch(token)


class LiveMarketData:
    def __init__(self, market: LiveMarket, curve_tokens: set[str]) -> None:
        self.assets: AssetCatalog = market
        self.timestamp = 0
        self.is_settled = self.is_quiet = self.is_position_settled = False
        self.account_expiry = UNLIMITED
        self._chain, self._launchpads, self._quoter = market.chain, market.launchpads, market.quoter
        self._wallet, self._account = market.wallet, market.account
        self._holder = str(market.account.owner_address)
        self._curve_tokens = curve_tokens
        self._batch = market.chain.create_batch()
        self._timestamp = self._batch.request_timestamp()
        self._last_mined = market.wallet.ledger.get_last_mined()
        # Cached, so that all of a token's exits decide on the same state.
        self._list_exits, self._get_position = cache(market.wallet.list_exits), cache(market.wallet.get_position)
        self._get_fill_shares = cache(self._compute_fill_shares)
        self._request_balance = cache(self._batch.request_balance)
        self._request_state = cache(self._request_state_and_rates)

    def fetch_snapshot(self) -> None:
        ledger, last = self._wallet.ledger, self._last_mined
        pending = ledger.list_pending_transactions()
        self._batch.execute()
        if self._chain.rpc.fail_over_if_behind(self._timestamp.get_result(), methods.get_block()):
            self._batch.execute()
        self.timestamp = self._timestamp.get_result()
        if (age := int(time.time()) - self.timestamp) > MAX_HEAD_AGE_SECONDS:
            raise FlyError("stale_price", f"The node's latest block is {age} s old, so there is no price.")
        is_behind = last is not None and self.timestamp <= last.block_time + 1
        pending += ledger.list_pending_transactions()
        operations = [ledger.get_operation(record.operation) for record in pending]
        is_unchanged = ledger.get_last_mined() == last
        is_current, self.is_position_settled = is_unchanged and not is_behind, is_unchanged and not pending
        self.is_quiet = is_current and all(each and each.is_expired(time.time()) for each in operations)
        self.is_settled = is_current and not pending

    def get_latest_time(self) -> float:
        return max(self.timestamp, time.time())

    def build_order(self, token: str, side: str, amount: int) -> Order:
        launch = self._launchpads.get_launch(token)
        asset_in, asset_out = (launch.pair, Asset(token)) if side == "buy" else (Asset(token), launch.pair)
        return Order(asset_in, asset_out, AmountSpec(amount), self._holder, self._holder, launch)

    def build_swap_order(self, asset_in: str, asset_out: str, amount: int) -> Order:
        paid, received = map(self.assets.get_asset, (asset_in, asset_out))
        return Order(paid, received, AmountSpec(amount), self._holder, self._holder)

    def request_balance(self, asset: str, wallet: str | None = None) -> Deferred[int]:
        return self._request_balance(self._account.get_held_asset(asset), wallet or self._holder)

    def request_symbol(self, token: str) -> Deferred[bytes | None]:
        return self._launchpads.request_symbol(self._batch, token)

    def request_quote(self, token: str, side: str, amount: int) -> Deferred[Quote]:
        def validate_quote(quote: Quote) -> Quote:
            (self._curve_tokens.add if quote.fill else self._curve_tokens.discard)(token)
            if not quote.amount_out:
                raise FlyError("no_price", "The trade would return nothing, which is taken as no price.")
            if side == "sell" and not self._quoter.get_last_quote(quote.order):
                self._quoter.store_quote(quote)  # saves the first plan of this sale a round trip
            return quote

        order = self.build_order(token, side, amount)
        if token in self._curve_tokens:
            return self._request_state(token).map(lambda both: validate_quote(self._quote_on_curve(order, *both)))
        return self._quoter.request_quote(self._batch, order).map(validate_quote)

    def request_spot_price(self, asset: str, unit: str) -> Deferred[Fraction]:
        """Along the deployment's first route."""
        deployment = self._chain.deployment
        if asset in deployment.assets:
            hops = [request_price(self._batch, deployment, hop) for hop in list_paths(deployment, asset, unit)[0]]
            return Deferred(lambda: prod((hop.get_result() or Fraction(0) for hop in hops), start=Fraction(1)))
        pair_price = self.request_spot_price(self._launchpads.get_launch(asset).pair.address, unit)
        return self._request_state(asset).map(lambda both: (both[0].price or Fraction(0)) * pair_price.get_result())

    def request_sale_limit(self, token: str, amount: Deferred[int]) -> Deferred[SaleLimit]:
        def combine_limits(account_limit: AccountLimit) -> SaleLimit:
            wallet, needed, reason = self._wallet, amount.get_result(), account_limit.blocking_reason
            self.account_expiry = account_limit.expires_at
            per_tx_cap, _ = wallet.settings.effective_policy.get_caps(token)
            cap_name, left_today = "FLY_MAX_PER_DAY", wallet.get_daily_headroom(token, self.timestamp)
            if account_limit.left_today < left_today:
                cap_name, left_today = "The session's cap for 24 hours", account_limit.left_today
            if min(left_today, account_limit.allowance) != UNLIMITED:
                needed = max(needed, wallet.get_covered_amount(token))  # all of the token's exits share these limits
            if account_limit.allowance < needed and not reason:
                reason = describe_missing_approval(to_checksum_address(token))
            if left_today < needed and not reason:
                reason = describe_cap_shortfall(cap_name, token, left_today, needed)
            return SaleLimit(min(per_tx_cap or UNLIMITED, account_limit.max_amount, left_today or UNLIMITED), reason)

        return self._account.request_sale_limit(self._batch, token).map(combine_limits)

    def get_position(self, token: str) -> Position:
        return self._get_position(token)

    def get_fill_shares(self, token: str) -> dict[int, int]:
        return self._get_fill_shares(token)

    def has_unbooked_leg(self, token: str) -> bool:
        return any(record.leg for record in self._list_exits(token))

    def get_gas_reserve(self) -> int:
        return self._wallet.policy.gas_reserve if self._account.is_direct else 0

    def _compute_fill_shares(self, token: str) -> dict[int, int]:
        """A manual sale takes uncovered tokens first, and then from the earlier buys in proportion."""
        position = self.get_position(token)
        fills = (each for each in self._list_exits(token) if each.state == "active" and each.terms.get("is_fill"))
        covered = {each.terms["since_nonce"]: each.covered_amount for each in fills}
        shares: dict[int, int] = {}
        nonces = sorted(covered, key=position.count_trades_through)
        for nonce, next_nonce in zip_longest(nonces, nonces[1:]):
            shares[nonce] = covered[nonce]
            if (min_amount := position.get_min_amount_since(nonce, next_nonce)) < (total := sum(shares.values())):
                shares = scale_amounts(shares, min_amount, total)
        return shares

    def _request_state_and_rates(self, token: str) -> Deferred[tuple[LaunchState, FeeRates]]:
        launch = self._launchpads.get_launch(token)
        state = self._launchpads.request_state(self._batch, launch)
        fee_rates = self._launchpads.request_fee_rates(self._batch, launch, state, None)
        return state.map(lambda state: (state, fee_rates.get_result()))

    def _quote_on_curve(self, order: Order, state: LaunchState, fee_rates: FeeRates) -> Quote:
        if state.phase != "curve":
            self._curve_tokens.discard(state.launch.token)
            return self._quoter.fetch_quote(order)
        amount = order.amount_spec.amount
        fill = self._quoter.quote_curve_fill(order, amount, state, fee_rates)
        return Quote(order, amount, fill.spent, fill.received, fill.impact_bps, (), state, fee_rates, fill)


def describe_cap_shortfall(cap_name: str, token: str, headroom: int, needed: int) -> str:
    asset = Asset(token)
    return f"{cap_name} leaves {asset.format(headroom)} of this token, and its exits need {asset.format(needed)}."
