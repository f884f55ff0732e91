"""Quotes the paper wallet's orders as if its tokens had really been taken from the curve or the pool."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from math import isqrt

from fly.amounts import BPS, AmountSpec
from fly.core.errors import FlyError
from fly.evm.batch import CallBatch, ChainedArgument, Deferred
from fly.launchpads.simulated_holdings import Reserves, compute_min_tokens
from fly.launchpads.types import FeeRates, Fill, LaunchState
from fly.rules.decoders.universal_router import Hop, compute_pool_id
from fly.rules.intent import Launch
from fly.settings.paper import PAPER_WALLET
from fly.trading.quoter import Order, Quote, Quoter
from fly.uniswap.routing import FEE_UNITS, V4_LIQUIDITY, Route, RoutePath, request_price, request_routes

# A sale's fees are measured on this fraction of it, which the real pool can pay for.
_FEE_PROBE_DIVISOR = 1000
_FEE_TOLERANCE_BPS, _ROUNDING_UNITS = 5, 3

type _FeeDeduction = Callable[[int, Reserves], int]  # from a sale's gross proceeds and the real reserves


class PaperQuoter(Quoter):
    def request_quote(self, batch: CallBatch, order: Order, is_for_plan: bool = False) -> Deferred[Quote]:
        """A share becomes an amount here, since the node cannot read the balance that it refers to."""
        spec = order.amount_spec
        if order.payer != PAPER_WALLET or not spec.share_bps:
            return super().request_quote(batch, order, is_for_plan)
        amount = spec.resolve_amount(batch.request_balance(order.asset_in.address, PAPER_WALLET).get_result())
        quote = super().request_quote(batch, order._replace(amount_spec=AmountSpec(amount)), is_for_plan)
        return quote.map(lambda quote: quote._replace(order=quote.order._replace(amount_spec=spec)))

    def get_gas_floor(self, quote: Quote, slippage_bps: int) -> int:
        """A paper buy never graduates a curve."""
        return 0

    def quote_curve_fill(self, order: Order, amount: int, state: LaunchState, fee_rates: FeeRates) -> Fill:
        if not (held := self._get_holdings(self._chain.create_batch(), order)):
            return super().quote_curve_fill(order, amount, state, fee_rates)
        market = self._launchpads.get_curve_market(state.launch)
        curve = state.get_curve()
        if order.kind == "buy" and held >= curve.token_reserve - curve.reserved_tokens:
            message = "The paper position would have filled this curve, so no more can be bought until it graduates."
            raise FlyError("no_route", message)
        return market.quote_simulated_trade(order.kind, amount, held, curve, fee_rates)

    def _request_launch_routes(
        self,
        batch: CallBatch,
        order: Order,
        paths: Sequence[RoutePath],
        amount: int | ChainedArgument,
        state: Deferred[LaunchState],
        fee_rates: Deferred[FeeRates],
    ) -> Deferred[list[Route]]:
        held = self._get_holdings(batch, order)
        if order.launch is None or not held:
            return super()._request_launch_routes(batch, order, paths, amount, state, fee_rates)
        pool = order.launch.pool
        reserves = self._request_pool_reserves(batch, order.launch, state)
        if order.kind == "sell":
            deduct_fees = self._request_sale_fees(batch, order.launch, order.amount_spec.amount, fee_rates)
            return reserves.map(
                lambda real: self._build_sale_routes(order, paths, real, held, deduct_fees) if real else []
            )

        def adjust_route(route: Route) -> Route:
            real = reserves.get_result() if route.hops[-1].pool == pool else None
            return _adjust_buy_route(route, real, held) if real else route

        routes = request_routes(batch, self._deployment, paths, amount)
        return routes.map(lambda routes: list(map(adjust_route, routes)))

    def _get_holdings(self, batch: CallBatch, order: Order) -> int:
        if order.launch is None or order.payer != PAPER_WALLET:
            return 0
        return batch.request_balance(order.launch.token, PAPER_WALLET).get_result()

    def _request_pool_reserves(
        self, batch: CallBatch, launch: Launch, state: Deferred[LaunchState]
    ) -> Deferred[Reserves | None]:
        """The virtual reserves at the current price. None where there is no pool."""
        deferred_price = request_price(batch, self._deployment, Hop(launch.pool, launch.token))
        liquidity = batch.add_call(self._deployment.contracts["state_view"], V4_LIQUIDITY, compute_pool_id(launch.pool))

        def build_reserves(price: Fraction | None) -> Reserves | None:
            if not price:
                return None
            # A position that holds only tokens is out of range until the first buy, and then holds the whole supply.
            tokens = isqrt(liquidity.get_result() ** 2 // price) or state.get_result().supply
            return Reserves(int(tokens * price), tokens, compute_min_tokens(tokens))

        return deferred_price.map(build_reserves)

    def _request_sale_fees(
        self, batch: CallBatch, launch: Launch, amount: int, fee_rates: Deferred[FeeRates]
    ) -> _FeeDeduction:
        """An untrusted launchpad's hook may charge more than it declares, so the node also quotes a small sale."""
        probe_amount, hop = amount // _FEE_PROBE_DIVISOR, Hop(launch.pool, launch.token)
        paths = [] if self._launchpads.get_adapter(launch.launchpad).is_trusted else [(hop,)]
        probes = request_routes(batch, self._deployment, paths, probe_amount)

        def deduct_fees(gross: int, real: Reserves) -> int:
            rates = fee_rates.get_result()
            proceeds = gross - gross * rates.pool_fee_bps // BPS - gross * rates.creator_tax_bps // BPS
            probe_gross = real.compute_sale_proceeds(int(probe_amount * _compute_net_share(hop)), 0)
            for probe in probes.get_result() if probe_gross else ():
                measured = gross * (probe.amount_out + _ROUNDING_UNITS) // probe_gross
                if measured * BPS < proceeds * (BPS - _FEE_TOLERANCE_BPS):
                    return measured
            return proceeds

        return deduct_fees

    def _build_sale_routes(
        self, order: Order, paths: Sequence[RoutePath], real: Reserves, held: int, deduct_fees: _FeeDeduction
    ) -> list[Route]:
        """The real pool may hold too little of the pair to be quoted. A further hop takes another round trip."""
        if not paths:
            return []
        hop, shifted = paths[0][0], real.subtract_holdings(held)
        net_share = _compute_net_share(hop)
        proceeds = deduct_fees(real.compute_sale_proceeds(int(order.amount_spec.amount * net_share), held), real)
        rate = Fraction(shifted.pair, shifted.tokens) * net_share
        if not paths[0][1:]:
            return [Route((hop,), proceeds, 0, (rate,))]
        batch = self._chain.create_batch()
        swaps = request_routes(batch, self._deployment, [path[1:] for path in paths], proceeds)
        batch.execute()
        return [each._replace(hops=(hop, *each.hops), rates=(rate, *each.rates)) for each in swaps.get_result()]


def _compute_net_share(hop: Hop) -> Fraction:
    """Of the input, after the pool's own fee."""
    return Fraction(FEE_UNITS - hop.pool.fee, FEE_UNITS)


def _adjust_buy_route(route: Route, real: Reserves, held: int) -> Route:
    """The node's quote has every fee and tax. What its tokens cost there buys fewer at the shifted reserves."""
    if held >= real.max_holdings:
        message = "The paper position is half of this pool's token reserve or more, so a further buy has no price."
        raise FlyError("no_route", message)
    shifted, tokens = real.subtract_holdings(held), route.amount_out
    if tokens >= real.tokens or not real.pair:
        return route
    cost = Fraction(real.pair * tokens, real.tokens - tokens)
    rate = route.rates[-1] * Fraction(real.pair * shifted.tokens, shifted.pair * real.tokens)
    return route._replace(amount_out=cost * shifted.tokens // (shifted.pair + cost), rates=(*route.rates[:-1], rate))
