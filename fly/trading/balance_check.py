"""Whether a wallet can pay for a plan."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from fly.amounts import BPS, ETH, Asset
from fly.core.errors import FlyError
from fly.deployment import Deployment
from fly.evm.batch import CallBatch, Deferred
from fly.evm.erc20 import ALLOWANCE, DECIMALS, TRANSFER
from fly.evm.hashing import to_checksum_address
from fly.evm.transaction import Step
from fly.trading.plans import PLACEHOLDER_WALLET, UNFUNDED_WALLETS
lazy from fly.rules.evaluate import format_base_units_hint


class BalanceCheck(NamedTuple):
    balance: int
    allowances: Mapping[str, int]  # by spender
    find_error: Callable[[int], FlyError | None]  # what prevents spending that amount
    list_warnings: Callable[[int], Iterable[str]] = lambda _: ()  # about receiving that amount
    max_slippage_bps: int = BPS  # a session has a limit of its own
    has_permit: bool = False  # Permit2 already lets the router take the input


def request_balance_check(
    batch: CallBatch, wallet: str, asset: Asset, spenders: Sequence[str] = (), received: Asset = ETH
) -> Deferred[BalanceCheck]:
    """Also checks both assets' decimals, on which every amount and every cap depends."""
    balance = batch.request_balance(asset.address, wallet)
    allowances = {each: batch.add_call(asset.address, ALLOWANCE, wallet, each) for each in spenders if asset != ETH}
    decimals = {each: batch.add_call(each.address, DECIMALS) for each in (asset, received) if each != ETH}

    def find_error(amount: int) -> FlyError | None:
        held = balance.get_result()
        if amount <= held or wallet == PLACEHOLDER_WALLET:
            return None
        shortfall = f"{asset.format_with_symbol(held)}, less than the {asset.format(amount)} needed"
        hint = format_base_units_hint(asset, amount, held)
        return FlyError("insufficient_balance", f"{to_checksum_address(wallet)} holds {shortfall}.{hint}")

    def build_check() -> BalanceCheck:
        for each, call in decimals.items():
            if call.get_result() != each.decimals:
                message = f"{each.label} has {call.get_result()} decimals on chain; Fly expects {each.decimals}."
                raise FlyError("wrong_decimals", message)
        amounts = {spender: call.get_result() for spender, call in allowances.items()}
        return BalanceCheck(balance.get_result(), amounts, find_error)

    return Deferred(build_check)


def build_funding_call(
    deployment: Deployment, payer: str, asset: Asset, amount: int, curve: str | None = None
) -> tuple[str, Step] | None:
    """In a simulation an unfunded wallet receives its input from a contract with a large balance."""
    if payer not in UNFUNDED_WALLETS or asset == ETH:
        return None
    pools = (pool for pool in deployment.pools if pool.version == 3 and asset.address == pool.asset1)
    source = next((pool.address for pool in pools), curve or deployment.contracts["pool_manager"])
    return source, Step(asset.address, TRANSFER(payer, amount))
