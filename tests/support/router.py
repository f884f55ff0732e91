"""A third-party router."""

from fly.evm.abi import Function, from_hex
from fly.evm.multicall import encode_aggregate
from fly.sandbox.launchpad import APPROVE
from fly.sandbox.node_client import generate_address

TRANSFER_FROM = Function("transferFrom(address,address,uint256)")


class Router:
    """A contract that the deployment does not name, and that makes any calls in one transaction."""

    def __init__(self, chain):
        self._chain, self.address = chain, generate_address()
        chain.rpc("anvil_setCode", self.address, chain.rpc("eth_getCode", chain.addresses["multicall"], "latest"))

    def send_calls(self, wallet, asset, amount, spender, *calls):
        """Takes `amount` of `asset` from `wallet` and approves `spender` first."""
        contracts = self._chain.contracts
        contracts.send_transaction(wallet, asset, APPROVE(self.address, amount))
        funding = [(asset, TRANSFER_FROM(wallet, self.address, amount)), (asset, APPROVE(spender, amount))]
        contracts.send_transaction(wallet, self.address, from_hex(encode_aggregate([*funding, *calls])))
        assert self._chain.get_balance(self.address, asset) == 0
