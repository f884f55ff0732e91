"""Checks, by simulation, what pinned code does not guarantee on a launchpad that is not trusted.

Balances are the evidence, so a wrong assumption about its contracts gives a refusal and never a wrong amount.
"""

from collections.abc import Sequence
from fractions import Fraction

from fly.amounts import BPS, ETH, Asset
from fly.chain import ChainClient
from fly.core.errors import FlyError
from fly.deployment import Deployment
from fly.evm.abi import to_hex
from fly.evm.batch import ETH_BALANCE
from fly.evm.erc20 import APPROVE, BALANCE_OF
from fly.evm.hashing import ZERO_ADDRESS
from fly.evm.simulation import SimulationResult
from fly.evm.transaction import Step
from fly.launchpads.registry import LaunchpadRegistry
from fly.launchpads.types import FeeRates, TradeResult
from fly.rules.decoders.universal_router import PERMIT, Hop, Swap, build_swap
from fly.rules.intent import NEW_TOKEN, Intent, Launch
from fly.trading.plans import Probe, SimulatedCall
from fly.trading.quoter import Quote

# Receives a simulated sale's proceeds, since the holder may be a contract that takes no ETH.
_PROCEEDS_RECIPIENT = "0x" + "f2" * 20
_FAR_DEADLINE = 2**40
# For the price to move between the quote and the simulation.
_TOLERANCE_BPS = 200
_FIRST_BUY_TOLERANCE_BPS = 100
_SIGNIFICANT_BITS = 4


class _SaleProbe:
    """Sells most of the tokens that a buy delivers, in the launch's pool."""

    def __init__(self, deployment: Deployment, launch: Launch, holder: str, bought: int) -> None:
        self._launch = launch
        # Rounded down, so that the simulation can be requested before the exact quote is known.
        usable = bought * (BPS - _TOLERANCE_BPS) // BPS
        shift = max(0, usable.bit_length() - _SIGNIFICANT_BITS)
        self._amount = amount = usable >> shift << shift
        steps = build_pool_swap_steps(deployment, launch, Asset(launch.token), amount, _PROCEEDS_RECIPIENT)
        balance_call = _build_balance_call(deployment, launch.pair, _PROCEEDS_RECIPIENT)
        self.calls = [balance_call, *((holder, step) for step in steps), balance_call]

    def find_error(
        self, launchpads: LaunchpadRegistry, results: Sequence[SimulationResult], price: Fraction, rates: FeeRates
    ) -> FlyError | None:
        """`price` is one that the sale must reach before fees."""
        launch, pair = self._launch, self._launch.pair
        if not all(result.succeeded for result in results):
            return FlyError("unsellable", "A sale of these tokens fails in simulation, so Fly does not buy them.")
        proceeds = _compute_balance_change(results)
        net_bps = BPS - rates.pool_fee_bps - rates.creator_tax_bps - _TOLERANCE_BPS
        if proceeds < (minimum := int(self._amount * price * net_bps / BPS)):
            message = f"A simulated sale of these tokens returns {pair.format_with_symbol(proceeds)}, and their price "
            return FlyError("unsellable", message + f"and fees imply {pair.format(minimum)}. Fly does not buy them.")
        sale = Intent("sell", _PROCEEDS_RECIPIENT, Asset(launch.token), self._amount, pair)
        sale = sale._replace(counterparties=(launch.pool.hooks,), launchpad=launch.launchpad)
        return _find_mismatch(pair, launchpads.decode_trade_result(sale, results[-2].logs).amount_out, proceeds)


def build_pool_swap_steps(
    deployment: Deployment, launch: Launch, asset_in: Asset, amount: int, recipient: str
) -> list[Step]:
    """A swap in the launch's pool at any price, with its approvals. Only for a simulation."""
    permit2, router = (deployment.contracts[name] for name in ("permit2", "router"))
    swap = build_swap(Swap([Hop(launch.pool, asset_in.address)], amount, 0, recipient, _FAR_DEADLINE), deployment)
    if asset_in == ETH:
        return [swap]
    permit = Step(permit2, PERMIT(asset_in.address, router, amount, _FAR_DEADLINE))
    return [Step(asset_in.address, APPROVE(permit2, amount)), permit, swap]


def build_trade_probe(
    deployment: Deployment, launchpads: LaunchpadRegistry, quote: Quote, is_direct: bool, is_exit: bool = False
) -> Probe | None:
    """A trade's logs must show what it delivers, and a buy must be sellable."""
    state, rates, order = quote.state, quote.fee_rates, quote.order
    if state is None or rates is None or launchpads.get_adapter(state.launch.launchpad).is_trusted:
        return None
    if order.kind == "sell":
        # A pair's transfers and a session's own event already show the exact amount.
        if not is_direct or order.asset_out != ETH:
            return None
        probe = build_receipt_probe(deployment, ETH, order.recipient)
        # Nothing but its own simulation may stop an exit, so its minimum comes from the balance.
        return Probe(probe.before, probe.after, lambda *_: None, _compute_balance_change) if is_exit else probe
    sale, price = _SaleProbe(deployment, state.launch, order.recipient, quote.amount_out), state.price or Fraction(0)
    receipt = build_receipt_probe(deployment, order.asset_out, order.recipient)

    def find_error(trade: TradeResult, results: Sequence[SimulationResult]) -> FlyError | None:
        if trade.amount_out * BPS < quote.amount_out * (BPS - _TOLERANCE_BPS):  # too few for the probe's sale
            received, quoted = map(order.asset_out.format, (trade.amount_out, quote.amount_out))
            message = f"The simulated buy receives {received} tokens, not the {quoted} quoted. Prepare it again."
            return FlyError("price_moved", message)
        return receipt.find_error(trade, results[:2]) or sale.find_error(launchpads, results[2:], price, rates)

    return Probe(receipt.before, [*receipt.after, *sale.calls], find_error)


def build_receipt_probe(deployment: Deployment, asset: Asset, recipient: str) -> Probe:
    """The recipient's balance must grow by the amount that the logs show, which is what the ledger will record."""
    calls = [_build_balance_call(deployment, asset, recipient)]
    return Probe(
        calls, calls, lambda trade, results: _find_mismatch(asset, trade.amount_out, _compute_balance_change(results))
    )


def build_launch_probe(chain: ChainClient, intent: Intent, token: str, quoted_out: int) -> Probe:
    """The new token must be a verified launch with the requested terms, and its first buy as quoted and sellable."""
    # A registry of its own, since the others must not cache a launch that exists only in a simulation.
    launchpads, batch, creator = LaunchpadRegistry(chain), chain.create_batch(), intent.recipient
    launch = launchpads.build_launch_from_event(intent.launchpad, token, ZERO_ADDRESS, creator, intent.pair)
    deferred_state = launchpads.request_state(batch, launch)
    rates = launchpads.request_fee_rates(batch, launch, deferred_state, None)
    sale = _SaleProbe(chain.deployment, launch, creator, quoted_out) if quoted_out else None
    receipt = build_receipt_probe(chain.deployment, Asset(token), creator)

    def find_error(trade: TradeResult, results: Sequence[SimulationResult]) -> FlyError | None:
        earlier_balance, _, reads, *sale_results = results
        if earlier_balance.return_data:  # an address without code returns nothing
            return _create_outcome_error("the factory reports a token that already exists")
        if not reads.succeeded or trade.asset_out != token:
            return _create_outcome_error("the new token cannot be read")
        batch.store_results(to_hex(reads.return_data))
        try:
            state = deferred_state.get_result()
        except FlyError:
            return _create_outcome_error("the new token cannot be read")
        if state.phase != "pool":
            return _create_outcome_error("the new token has no pool on the pinned hook")
        recorded = (state.launch.creator, state.launch.fee_recipient, state.creator_tax_bps)
        if recorded != (creator, intent.beneficiaries[0], intent.creator_tax_bps):
            return _create_outcome_error("the new token has another creator, fee_recipient or creator_tax_bps")
        if abs(trade.amount_out - quoted_out) * BPS > quoted_out * _FIRST_BUY_TOLERANCE_BPS:
            received, quoted = map(NEW_TOKEN.format, (trade.amount_out, quoted_out))
            return _create_outcome_error(f"first_buy receives {received} tokens, and the terms imply {quoted}")
        if (error := receipt.find_error(trade, results[:2])) or sale is None:
            return error
        return sale.find_error(launchpads, sale_results, Fraction(intent.amount_in, quoted_out), rates.get_result())

    after = [*receipt.after, (_PROCEEDS_RECIPIENT, batch.build_step()), *(sale.calls if sale else ())]
    return Probe(receipt.before, after, find_error)


def find_outcome_error(intent: Intent, trade: TradeResult | None, expected_out: int) -> FlyError | None:
    """The check that needs only the plan's own logs. `trade` is None where the plan was not simulated."""
    if trade is None:
        message = f"A {intent.kind} on {intent.launchpad} must be simulated, and the node at FLY_RPC_URL did not serve "
        return FlyError("simulation_required", message + "eth_simulateV1.")
    if intent.kind == "launch" and trade.asset_out == NEW_TOKEN.address:
        return _create_outcome_error("the factory reports no launch")
    if intent.kind == "claim" and trade.amount_out < max(1, expected_out):
        paid = intent.asset_out.format_with_symbol(trade.amount_out)
        return _create_outcome_error(f"the claim pays {paid}, not the {intent.asset_out.format(expected_out)} credited")
    return None


def _build_balance_call(deployment: Deployment, asset: Asset, holder: str) -> SimulatedCall:
    if asset == ETH:
        return _PROCEEDS_RECIPIENT, Step(deployment.contracts["multicall"], ETH_BALANCE(holder))
    return _PROCEEDS_RECIPIENT, Step(asset.address, BALANCE_OF(holder))


def _compute_balance_change(results: Sequence[SimulationResult]) -> int:
    """The first and the last of `results` are of balance calls."""
    return int.from_bytes(results[-1].return_data[:32]) - int.from_bytes(results[0].return_data[:32])


def _find_mismatch(asset: Asset, logged: int, received: int) -> FlyError | None:
    if logged == received:
        return None
    return _create_outcome_error(
        f"the logs show a payment of {asset.format_with_symbol(logged)}, and {asset.format(max(0, received))} arrives"
    )


def _create_outcome_error(problem: str) -> FlyError:
    return FlyError("unexpected_outcome", f"The simulation does not have the expected outcome: {problem}.")
