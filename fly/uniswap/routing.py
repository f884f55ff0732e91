"""Uniswap v3 and v4 pools: their prices, the routes through them and what a route returns."""

from collections.abc import Sequence
from fractions import Fraction
from math import prod
from typing import Any, NamedTuple

from fly.deployment import Deployment, Pool
from fly.evm.abi import Event, Function
from fly.evm.batch import CHAINED_PLACEHOLDER, CallBatch, CallResult, ChainedArgument, Deferred
from fly.evm.hashing import ZERO_ADDRESS
from fly.rules.decoders.universal_router import Hop, compute_pool_id

RoutePath = tuple[Hop, ...]

# Only the first word of each price is read.
V3_PRICE = Function("slot0()", "uint160")
V4_PRICE = Function("getSlot0(bytes32)", "uint160")
V4_LIQUIDITY = Function[int]("getLiquidity(bytes32)", "uint128")
V3_QUOTE = Function("quoteExactInputSingle((address,address,uint256,uint24,uint160))", "uint256,uint160,uint32,uint256")
V4_QUOTE = Function(
    "quoteExactInputSingle(((address,address,uint24,int24,address),bool,uint128,bytes))", "uint256,uint256"
)
V3_SWAPPED = Event("Swap(address,address,int256,int256,uint160,uint128,int24)", indexed=2)
V4_SWAPPED = Event("Swap(bytes32,address,int128,int128,uint160,uint128,int24,uint24)", indexed=2)
FEE_UNITS = 1_000_000


class Route(NamedTuple):
    hops: RoutePath
    amount_out: int
    gas: int
    rates: tuple[Fraction, ...]  # each hop's spot price, less its pool's fee

    def compute_net_output(self, base_fee: int) -> Fraction:
        """Gas is paid in ETH, so it is valued by the hops that lead from ETH to the output."""
        assets = [*(hop.asset_in for hop in self.hops), self.hops[-1].asset_out]
        output_per_wei = prod(self.rates[assets.index(ZERO_ADDRESS) :]) if ZERO_ADDRESS in assets else 0
        return self.amount_out - Fraction(self.gas * base_fee) * output_per_wei

    def compute_spot_output(self, amount_in: int) -> Fraction:
        return prod(self.rates, start=Fraction(amount_in))


def list_paths(deployment: Deployment, asset_in: str, asset_out: str) -> list[RoutePath]:
    """Every path through one or two listed pools. From an asset to itself there is one, with no hop."""
    if asset_in == asset_out:
        return [()]
    first_hops = _list_hops(deployment, asset_in)
    two_hop_paths = [(first, second) for first in first_hops for second in _list_hops(deployment, first.asset_out)]
    return [path for path in (*((first,) for first in first_hops), *two_hop_paths) if path[-1].asset_out == asset_out]


def request_price(batch: CallBatch, deployment: Deployment, hop: Hop) -> Deferred[Fraction | None]:
    """Base units out for one base unit in, before any fee. None where the pool does not exist."""
    pool = hop.pool
    if pool.version == 3:
        call = batch.add_call(pool.address, V3_PRICE)
    else:
        call = batch.add_call(deployment.contracts["state_view"], V4_PRICE, compute_pool_id(pool))
    return Deferred(lambda: convert_sqrt_price(deployment, hop, call.value) if call.value else None)


def convert_sqrt_price(deployment: Deployment, hop: Hop, sqrt_price: int) -> Fraction:
    """To base units out for one base unit in."""
    if hop.pool.version == 3:
        zero_for_one = _get_v3_token(deployment, hop.asset_in) < _get_v3_token(deployment, hop.asset_out)
    else:
        zero_for_one = hop.asset_in == hop.pool.asset0
    return Fraction(sqrt_price**2, 1 << 192) ** (1 if zero_for_one else -1)


def request_routes(
    batch: CallBatch, deployment: Deployment, candidates: Sequence[RoutePath], amount: int | ChainedArgument
) -> Deferred[list[Route]]:
    """Quotes every candidate, chaining each hop's output to the next hop. Omits those that cannot fill."""
    quotes: dict[RoutePath, CallResult] = {}
    prices: dict[Hop, Deferred[Fraction | None]] = {}
    for path in candidates:
        for length, hop in enumerate(path, 1):
            if hop not in prices:
                prices[hop] = request_price(batch, deployment, hop)
            if path[:length] not in quotes:
                hop_input = ChainedArgument(quotes[path[: length - 1]]) if length > 1 else amount
                quotes[path[:length]] = request_hop_quote(batch, deployment, hop, hop_input)

    def build_routes() -> list[Route]:
        routes = []
        for path in candidates:
            results: list[Any] = [quotes[path[:length]].value for length in range(1, len(path) + 1)]
            rates = [(prices[hop].get_result() or 0) * Fraction(FEE_UNITS - hop.pool.fee, FEE_UNITS) for hop in path]
            if all(results) and all(rates):
                routes.append(Route(path, results[-1][0], sum(result[-1] for result in results), tuple(rates)))
        return routes

    return Deferred(build_routes)


def describe_pool(pool: Pool) -> str:
    return "launch pool" if pool.hooks != ZERO_ADDRESS else f"v{pool.version} {pool.fee / 10_000:g}%"


def request_hop_quote(batch: CallBatch, deployment: Deployment, hop: Hop, amount: int | ChainedArgument) -> CallResult:
    pool, contracts = hop.pool, deployment.contracts
    amount_in, chained = (CHAINED_PLACEHOLDER, amount) if isinstance(amount, ChainedArgument) else (amount, None)
    if pool.version == 3:
        tokens = (_get_v3_token(deployment, hop.asset_in), _get_v3_token(deployment, hop.asset_out))
        return batch.add_call(contracts["v3_quoter"], V3_QUOTE, (*tokens, amount_in, pool.fee, 0), chained=chained)
    pool_key = (pool.asset0, pool.asset1, pool.fee, pool.tick_spacing, pool.hooks)
    params = (pool_key, hop.asset_in == pool.asset0, amount_in, b"")
    return batch.add_call(contracts["v4_quoter"], V4_QUOTE, params, chained=chained)


def _list_hops(deployment: Deployment, asset: str) -> list[Hop]:
    return [Hop(pool, asset) for pool in deployment.pools if asset in (pool.asset0, pool.asset1)]


def _get_v3_token(deployment: Deployment, asset: str) -> str:
    return deployment.contracts["weth"] if asset == ZERO_ADDRESS else asset
