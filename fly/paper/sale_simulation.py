"""Detects a token that has become unsellable, which only an untrusted launchpad's can. No quote shows that."""

from math import ceil

from fly.amounts import Asset
from fly.chain import ChainClient
from fly.core.errors import FlyError
from fly.evm.erc20 import BALANCE_OF
from fly.evm.simulation import simulate_steps
from fly.evm.transaction import Step
from fly.launchpads.registry import LaunchpadRegistry
from fly.settings.paper import PAPER_WALLET
from fly.trading.balance_check import build_funding_call
from fly.trading.probes import build_pool_swap_steps
from fly.trading.quoter import Quote
from fly.trading.simulator import find_simulation_error

# The buy spends this multiple of the tokens' spot value, to cover its fees and impact.
_BUY_MULTIPLIER, _MIN_BUY_AMOUNT = 4, 10**5


def find_sale_error(chain: ChainClient, launchpads: LaunchpadRegistry, quote: Quote) -> FlyError | None:
    """Simulates a buy, which gives the wallet its tokens and the pool its pair, and then the sale of `quote`.

    None where the node cannot simulate or fund the buy, since a real sale is sent on any node too.
    """
    state, deployment = quote.state, chain.deployment
    if quote.order.kind != "sell" or not (state and state.price and chain.can_simulate):
        return None
    launch, sale_amount = state.launch, quote.amount_in
    if launchpads.get_adapter(launch.launchpad).is_trusted:
        return None
    buy_amount = max(_MIN_BUY_AMOUNT, _BUY_MULTIPLIER * ceil(sale_amount * state.price))
    funding_call = build_funding_call(deployment, PAPER_WALLET, launch.pair, buy_amount)
    buy_steps = build_pool_swap_steps(deployment, launch, launch.pair, buy_amount, PAPER_WALLET)
    while True:
        sale_steps = build_pool_swap_steps(deployment, launch, Asset(launch.token), sale_amount, PAPER_WALLET)
        steps = [*buy_steps, Step(launch.token, BALANCE_OF(PAPER_WALLET)), *sale_steps]
        calls = [*filter(None, [funding_call]), *((PAPER_WALLET, step) for step in steps)]
        results = chain.rpc.request(simulate_steps(calls, PAPER_WALLET))
        if results is None:
            chain.suspend_simulation()
            return None
        if funding_call and not results[0].succeeded:
            return None
        # A request that fails as a whole has one result.
        bought = int.from_bytes(results[-len(sale_steps) - 1].return_data[:32]) if results[1:] else 0
        if not 0 < bought < sale_amount or sale_amount < quote.amount_in:
            return find_simulation_error(launchpads, results, "The simulation failed")
        sale_amount = bought // 2  # the real pool has fewer tokens left than the paper position
