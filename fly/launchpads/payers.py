"""Who paid for a trade. A payment in ETH emits no log, so where a trade's own logs do not tell, its receipt decides."""

from collections.abc import Container, Iterable

from fly.deployment import Deployment
from fly.evm.abi import Event
from fly.evm.erc20 import TRANSFERRED
from fly.evm.methods import Receipt
from fly.evm.multicall import read_uint256
from fly.launchpads.pool_logs import read_address
from fly.launchpads.trades import TokenActivity, Trade
from fly.rules.intent import Launch

_USER_OPERATION = Event("UserOperationEvent(bytes32,address,address,uint256,bool,uint256,uint256)", indexed=3)
# ERC-4337's versions 0.6 to 0.8, which have these addresses on every chain.
_ENTRY_POINTS = (
    "0x5ff137d4b0fdcd49dca30c7cf57e578a026d2789",
    "0x0000000071727de22e5e9d8baf0edac6f37da032",
    "0x4337084d9e255ff0702461cf8895ce9e3b5ff108",
)


def list_payment_assets(deployment: Deployment, launch: Launch, launch_tokens: Iterable[str] = ()) -> set[str]:
    """The `assets` of `resolve_payers`. The pair may be unlisted."""
    return {*deployment.assets, deployment.contracts["weth"], launch.pair.address, *launch_tokens}


def resolve_payers(activity: TokenActivity, receipt: Receipt, assets: Container[str]) -> list[Trade]:
    """The trades of `activity`, each with its `payer`.

    Any contract can emit a transfer from any wallet, so only transfers of `assets` count as payments.
    """
    payers, trades = _find_payers(receipt, assets), []
    for trade in activity.trades:
        if not trade.payer:
            if trade.trader == trade.caller and not activity.balance_changes.get(trade.trader):
                trade = trade._replace(trader=receipt.sender)  # a router, in which a buy and a sale cancel out
            trade = trade._replace(payer=trade.trader if trade.trader in payers else receipt.sender)
        trades.append(trade)
    return trades


def _find_payers(receipt: Receipt, assets: Container[str]) -> set[str]:
    """The wallets that acted in the transaction or spent in it. A relayer calls a smart account as its target."""
    payers = {receipt.sender, receipt.target}
    for log in receipt.logs:
        # A transfer of zero needs no allowance, so anyone can make one.
        if log.address in assets and TRANSFERRED.matches(log) and read_uint256(log.data):
            payers.add(read_address(log, 1))
        elif log.address in _ENTRY_POINTS and _USER_OPERATION.matches(log):
            payers.add(read_address(log, 2))
    return payers
