"""Resolves `all` or a percentage in a swap or a transfer to a fixed amount, which the plan then shows."""

from fly.amounts import ETH, AmountSpec, Asset
from fly.chain import ChainClient
from fly.core.errors import FlyError, create_argument_error
from fly.evm import methods
from fly.evm.hashing import to_checksum_address
from fly.trading.hot_wallet import HotWallet
from fly.trading.planner import compute_max_fee
from fly.trading.plans import PLACEHOLDER_WALLET
from fly.trading.quoter import Order
from fly.wallet.strategy_records import StrategyReader

_SWAP_GAS = 1_000_000  # an upper bound of the gas limit of a swap through two pools
# The signer evaluates gas at the fee of the send, which may be this much above that of the plan.
_FEE_MARGIN_PCT = 25


class ShareResolver:
    def __init__(self, chain: ChainClient, wallet: HotWallet) -> None:
        self._chain = chain
        self._wallet = wallet

    def resolve_swap(self, order: Order) -> Order:
        amount = self.fetch_amount(order.payer, order.asset_in, order.amount_spec, _SWAP_GAS)
        return order._replace(amount_spec=AmountSpec(amount), requested_share_bps=order.amount_spec.share_bps)

    def fetch_amount(self, payer: str, asset: Asset, spec: AmountSpec, gas: int) -> int:
        """A share of ETH leaves the fee for `gas` units and the reserve that the spending rules require."""
        if not spec.share_bps:
            return spec.amount
        if payer == PLACEHOLDER_WALLET:
            raise create_argument_error("wallet", "is required for a share of a balance")
        batch = self._chain.create_batch()
        balance, head = batch.request_balance(asset.address, payer), batch.add_request(methods.get_block())
        batch.execute()
        kept = self._compute_gas_funds(payer, gas, compute_max_fee(head.get_result())) if asset == ETH else 0
        if (amount := min(spec.resolve_amount(balance.get_result()), balance.get_result() - kept)) > 0:
            return amount
        held = f"{to_checksum_address(payer)} holds {asset.format_with_symbol(balance.get_result())}"
        cause = f"{ETH.format(kept)} is kept for gas, FLY_GAS_RESERVE and live exits" if kept else "the share is zero"
        raise FlyError("insufficient_balance", f"{held}, and {cause}.")

    def _compute_gas_funds(self, payer: str, gas: int, max_fee: int) -> int:
        wallet, fee = self._wallet, max_fee * (100 + _FEE_MARGIN_PCT) // 100
        has_ledger = wallet.settings.key is not None and payer == wallet.address
        exits = StrategyReader(wallet.ledger.database).list_live_exits() if has_ledger else []
        return gas * fee + max(wallet.policy.gas_reserve, sum(each.reserved_gas for each in exits) * fee)
