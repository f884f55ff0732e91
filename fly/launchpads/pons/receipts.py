"""The one log decoder: what a transaction moved, for simulations and receipts alike."""

from collections.abc import Mapping

from fly.amounts import ETH
from fly.deployment import Deployment
from fly.evm.abi import Log
from fly.evm.erc20 import TRANSFERRED, compute_net_received
from fly.evm.hashing import ZERO_ADDRESS
from fly.launchpads.pons import abi
from fly.launchpads.types import TradeResult
from fly.rules.decoders.pons import NAME
from fly.rules.intent import Intent
from fly.session.contract import TRADED
from fly.uniswap.routing import V4_SWAPPED


def decode_trade_result(intent: Intent, logs: list[Log], deployment: Deployment) -> TradeResult:
    contracts = deployment.launchpads[NAME].contracts
    factory, asset_out, curve = contracts["factory"], intent.asset_out.address, intent.curve
    if intent.kind == "launch":
        asset_out, curve, *_ = next(iter(abi.LAUNCHED.find_in_logs(logs, factory)), (asset_out, curve))
    is_full = abi.LAUNCH_SWEPT.find_in_logs(logs, factory) or abi.GRADUATION_FAILED.find_in_logs(logs, curve)
    state = "pool" if abi.POOL_OPENED.find_in_logs(logs, factory) else "graduating" if is_full else ""
    amounts = compute_amounts(intent._replace(curve=curve), asset_out, logs, {**deployment.contracts, **contracts})
    return TradeResult(*amounts, asset_out, state)


def compute_amounts(intent: Intent, asset_out: str, logs: list[Log], contracts: Mapping[str, str]) -> tuple[int, int]:
    """The input spent, which is all of it unless a curve shows a refund, and the recipient's net receipt.

    `contracts` has the chain's, and the launchpad's `hook` and `fee_escrow`.
    """
    spent = [quote_in for _, _, quote_in, *_ in abi.BOUGHT.find_in_logs(logs, intent.curve)]
    if intent.session != ZERO_ADDRESS:
        trades = TRADED.find_in_logs(logs, intent.session)
        spent, received = [trade[2] for trade in trades], sum(trade[3] for trade in trades)
    elif asset_out == ZERO_ADDRESS:
        received = _compute_ether_received(intent, logs, contracts)
    else:
        received = max(0, compute_net_received(logs, asset_out, intent.recipient))
    return min([intent.amount_in, *spent]), received


def _compute_ether_received(intent: Intent, logs: list[Log], contracts: Mapping[str, str]) -> int:
    """An ETH transfer emits no log, so the amount comes from the paying contract's event."""
    if intent.kind in ("transfer", "withdraw"):
        return intent.amount_in if intent.asset_in == ETH else 0
    if intent.kind == "claim":
        return sum(amount for _, amount in abi.CLAIMED.find_in_logs(logs, contracts["fee_escrow"]))
    if intent.curve != ZERO_ADDRESS:
        return sum(quote_out for _, _, _, quote_out, *_ in abi.SOLD.find_in_logs(logs, intent.curve))
    router = contracts["router"]
    if unwrapped := sum(amount for _, to, amount in TRANSFERRED.find_in_logs(logs, contracts["weth"]) if to == router):
        return int(unwrapped)
    swaps = [swap for swap in V4_SWAPPED.find_in_logs(logs, contracts["pool_manager"]) if swap[1] == router]
    if not swaps:
        return 0
    pool_id, _, ether, *_ = swaps[-1]  # ETH is always a pool's first currency
    hook_fees = abi.HOOK_FEE.find_in_logs(logs, contracts["hook"])
    total_fee = sum(fee + tax for pool, currency, fee, tax in hook_fees if (pool, currency) == (pool_id, ZERO_ADDRESS))
    return max(0, int(ether) - total_fee)
