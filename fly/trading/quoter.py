"""Quotes an order wherever it trades: on the curve, in the launch's pool or through listed pools."""

from collections.abc import Callable, Container, Sequence
from fractions import Fraction
from typing import Literal, NamedTuple

from fly.amounts import BPS, AmountSpec, Asset, compute_shortfall_bps
from fly.chain import ChainClient
from fly.core.bounded_cache import BoundedCache
from fly.core.errors import FlyError
from fly.evm import methods
from fly.evm.batch import CallBatch, ChainedArgument, Deferred
from fly.evm.hashing import ZERO_ADDRESS, to_checksum_address
from fly.launchpads.registry import LaunchpadRegistry
from fly.launchpads.types import FeeRates, Fill, LaunchState, require_tradable
from fly.rules.decoders.universal_router import Hop
from fly.rules.intent import Launch
from fly.trading.restrictions import Restrictions
from fly.uniswap.routing import Route, RoutePath, list_paths, request_routes

# A quoter's gas figure falls by 2,500 for each contract that an earlier call of the same multicall has accessed.
_GAS_NOISE = 10_000


class Order(NamedTuple):
    asset_in: Asset
    asset_out: Asset
    amount_spec: AmountSpec
    payer: str
    recipient: str
    launch: Launch | None = None
    quoted_route: RoutePath = ()  # preferred in a tie
    requested_share_bps: int = 0  # where `amount_spec` was resolved from a share of the balance

    @property
    def kind(self) -> Literal["buy", "sell", "swap"]:
        if self.launch is None:
            return "swap"
        return "sell" if self.asset_in.address == self.launch.token else "buy"


class Quote(NamedTuple):
    order: Order
    offered: int
    amount_in: int  # less than `offered` where the curve has less left
    amount_out: int
    impact_bps: int
    hops: RoutePath = ()  # empty on a curve
    state: LaunchState | None = None
    fee_rates: FeeRates | None = None
    fill: Fill | None = None  # on a curve
    swap: Quote | None = None  # the separate transaction between a curve's pair and another asset
    restriction: FlyError | None = None  # a pause or a freeze that would make the trade revert


class Quoter:
    def __init__(
        self, chain: ChainClient, launchpads: LaunchpadRegistry, blocked: frozenset[str] = frozenset()
    ) -> None:
        self._blocked = blocked
        self.base_fee: int | None = None  # the latest seen; it only ranks routes
        self._launchpads = launchpads
        self._deployment = chain.deployment
        self._chain = chain
        self._last_quotes: BoundedCache[tuple[str, str], Quote] = BoundedCache(200)

    def get_last_quote(self, order: Order) -> Quote | None:
        """The latest stored quote between the same assets."""
        return self._last_quotes.get((order.asset_in.address, order.asset_out.address))

    def store_quote(self, quote: Quote) -> Quote:
        return self._last_quotes.put((quote.order.asset_in.address, quote.order.asset_out.address), quote)

    def fetch_quote(self, order: Order) -> Quote:
        batch = self._chain.create_batch()
        quote = self.request_quote(batch, order)
        needs_base_fee = self.base_fee is None and len(self._list_candidate_paths(order)) > 1
        head = batch.add_request(methods.get_block()) if needs_base_fee else None
        batch.execute()
        if head:
            self.base_fee = head.get_result().base_fee
        return quote.get_result()

    def request_quote(self, batch: CallBatch, order: Order, is_for_plan: bool = False) -> Deferred[Quote]:
        """The same calls serve whichever venue the launch turns out to be on.

        Without `is_for_plan` a sale skips the search for a second pool, which takes a call for each listed asset.
        """
        # The restrictions are read after the quotes, whose gas figures depend on the calls before them.
        get_quote = self._request_venue_quotes(batch, order, is_for_plan)
        token = order.launch.token if order.launch else None  # a launch's own token has no issuer's controls
        parties = [(order.asset_in, order.payer), (order.asset_out, order.recipient)]
        holdings = [(asset, wallet) for asset, wallet in parties if asset.address != token]
        required = [asset for asset, _ in holdings] + ([order.launch.pair] if order.launch else [])
        paths = self._list_candidate_paths(order)
        intermediates = [self._deployment.get_asset(hop.asset_in) for path in paths for hop in path[1:]]
        assets = {asset.address: asset for asset in (*intermediates, *required)}
        restrictions = Restrictions(batch, assets.values(), holdings)

        def get_checked_quote() -> Quote:
            addresses, paused = [asset.address for asset in required], restrictions.list_paused_addresses()
            try:
                quote = get_quote(paused)
            except FlyError as error:
                cause = restrictions.find_error(addresses) or restrictions.find_error(paused)
                if error.code == "no_route" and cause:
                    raise cause from None
                raise
            addresses += [hop.asset_in for hop in (quote.swap or quote).hops]
            return quote._replace(restriction=restrictions.find_error(addresses))

        return Deferred(get_checked_quote)

    def _request_venue_quotes(self, batch: CallBatch, order: Order, is_for_plan: bool) -> Callable[[list[str]], Quote]:
        """The returned function takes the addresses of paused assets, which routes avoid."""
        launch, launchpads, spec = order.launch, self._launchpads, order.amount_spec
        balance = batch.request_balance(order.asset_in.address, order.payer) if spec.share_bps else None
        amount = ChainedArgument(balance, spec.share_bps) if balance else spec.amount
        candidates = self._list_candidate_paths(order)

        def resolve_input() -> int:
            return spec.resolve_amount(balance.get_result() if balance else 0)

        if launch is None:
            swaps = request_routes(batch, self._deployment, candidates, amount)
            return lambda paused: self._quote_pools(order, resolve_input(), _avoid_assets(swaps.get_result(), paused))
        deferred_state = launchpads.request_state(batch, launch)
        buyer = order.recipient if order.kind == "buy" else None
        deferred_rates = launchpads.request_fee_rates(batch, launch, deferred_state, buyer)
        pool_check = launchpads.request_sole_pool_check(batch, launch) if buyer or is_for_plan else None
        had_pool = not launch.has_curve or launchpads.get_curve_market(launch).has_known_pool(launch)
        if not had_pool:
            launchpads.get_curve_market(launch).simulate_graduation(batch, launch)
        # A curve takes only its pair, so a buy with another asset also needs a path to the pair.
        pair_paths = [path[:-1] for path in candidates if order.kind == "buy" and path[:-1] and not had_pool]
        routes = self._request_launch_routes(
            batch, order, candidates + pair_paths, amount, deferred_state, deferred_rates
        )

        def get_quote(paused: list[str]) -> Quote:
            state, offered = deferred_state.get_result(), resolve_input()
            current_order = order._replace(launch=state.launch)
            require_tradable(state)
            if pool_check:
                pool_check.get_result()
            if state.launch.pool != launch.pool or (had_pool and state.phase != "pool"):
                return self.fetch_quote(current_order)
            if not offered:
                message = f"{to_checksum_address(order.payer)} holds none of this token to sell."
                raise FlyError("insufficient_balance", message)
            rates, paths = deferred_rates.get_result(), pair_paths if state.phase == "curve" else candidates
            usable_routes = _avoid_assets([route for route in routes.get_result() if route.hops in paths], paused)
            if state.phase == "curve":
                return self._quote_curve(current_order, offered, state, rates, usable_routes)
            quote = self._quote_pools(current_order, offered, usable_routes, rates.pool_fee_bps + rates.creator_tax_bps)
            return quote._replace(state=state, fee_rates=rates)

        return get_quote

    def _request_launch_routes(
        self,
        batch: CallBatch,
        order: Order,
        paths: Sequence[RoutePath],
        amount: int | ChainedArgument,
        state: Deferred[LaunchState],
        fee_rates: Deferred[FeeRates],
    ) -> Deferred[list[Route]]:
        """Paper trading overrides this and `quote_curve_fill`."""
        return request_routes(batch, self._deployment, paths, amount)

    def quote_curve_fill(self, order: Order, amount: int, state: LaunchState, fee_rates: FeeRates) -> Fill:
        return self._launchpads.get_curve_market(state.launch).quote_trade(order.kind, amount, state, fee_rates)

    def get_gas_floor(self, quote: Quote, slippage_bps: int) -> int:
        if quote.state and quote.fill and quote.order.kind == "buy":
            market = self._launchpads.get_curve_market(quote.state.launch)
            return market.get_gas_floor(quote.state, quote.amount_out, slippage_bps)
        return 0

    def _list_candidate_paths(self, order: Order) -> list[RoutePath]:
        start, end, launch = order.asset_in.address, order.asset_out.address, order.launch
        if launch is None:
            return list_paths(self._deployment, start, end)
        pair = launch.pair.address
        if order.kind == "buy":
            return [(*path, Hop(launch.pool, pair)) for path in list_paths(self._deployment, start, pair)]
        return [(Hop(launch.pool, start), *path) for path in list_paths(self._deployment, pair, end)]

    def _quote_pools(self, order: Order, amount: int, routes: list[Route], fee_bps: int = 0) -> Quote:
        if not routes:
            amount_text = order.asset_in.format_with_symbol(amount)
            raise FlyError("no_route", f"No listed pool can trade {amount_text} for {order.asset_out.label}.")
        blocked = self._blocked - {ZERO_ADDRESS}
        allowed = [route for route in routes if not any(hop.pool.address in blocked for hop in route.hops)]

        def compute_score(route: Route) -> Fraction:
            gas_discount = _GAS_NOISE if route.hops == order.quoted_route else 0
            return route._replace(gas=route.gas - gas_discount).compute_net_output(self.base_fee or 0)

        best = max(_avoid_assets(allowed or routes, blocked), key=compute_score)
        spot_output = int(best.compute_spot_output(amount) * (BPS - fee_bps) / BPS)
        return Quote(
            order, amount, amount, best.amount_out, compute_shortfall_bps(best.amount_out, spot_output), best.hops
        )

    def _quote_curve(
        self, order: Order, amount: int, state: LaunchState, fee_rates: FeeRates, pair_routes: list[Route]
    ) -> Quote:
        pair, swap = state.launch.pair, None
        if order.kind == "buy" and order.asset_in != pair:
            swap = self._quote_pools(order._replace(asset_out=pair), amount, pair_routes)
        fill = self.quote_curve_fill(order, swap.amount_out if swap else amount, state, fee_rates)
        if swap and fill.spent < swap.amount_out:  # swap only as much as the curve can take
            reduced_amount = -(-amount * fill.spent // swap.amount_out)
            swap = self.fetch_quote(swap.order._replace(amount_spec=AmountSpec(reduced_amount), launch=None))
        amount_in, amount_out = swap.amount_in if swap else fill.spent, fill.received
        if order.kind == "sell" and order.asset_out != pair and fill.received:
            swap = self.fetch_quote(order._replace(asset_in=pair, amount_spec=AmountSpec(fill.received), launch=None))
            amount_out = swap.amount_out
        impact = BPS - (BPS - fill.impact_bps) * (BPS - (swap.impact_bps if swap else 0)) // BPS
        return Quote(order, amount, amount_in, amount_out, impact, (), state, fee_rates, fill, swap)


def _avoid_assets(routes: list[Route], addresses: Container[str]) -> list[Route]:
    """The routes with none of `addresses` as an intermediate asset, or all routes if there is no such route."""
    return [route for route in routes if not any(hop.asset_in in addresses for hop in route.hops[1:])] or routes
