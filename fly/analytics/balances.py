"""A wallet's exact balances."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from fly.amounts import ETH, MAX_DECIMALS, Asset
from fly.chain import ChainClient
from fly.core.errors import FlyError
from fly.evm.erc20 import DECIMALS
from fly.trading.hot_wallet import HotWallet
lazy from fly.trading.account import Account

_MAX_BOUGHT_TOKENS = 200


class Balances(NamedTuple):
    amounts: dict[Asset, int]
    unreadable_addresses: list[str]


class BalanceService:
    def __init__(self, chain: ChainClient, wallet: HotWallet, account: Account) -> None:
        self._chain = chain
        self._wallet = wallet
        self._account = account

    def fetch_balances(self, holder: str, extra_tokens: Sequence[str]) -> Balances:
        """ETH, the stable asset and `extra_tokens`, then the non-zero balances of listed assets and bought tokens."""
        deployment, batch = self._chain.deployment, self._chain.create_batch()
        listed = dict(deployment.assets)
        if self._wallet.settings.session:
            listed[deployment.contracts["weth"]] = Asset(deployment.contracts["weth"], ETH.decimals, "WETH")
        required = (ETH.address, deployment.stable.address, *extra_tokens)
        addresses = dict.fromkeys((*required, *listed, *self._list_bought_tokens(holder)))
        balance_calls = {address: batch.request_balance(address, holder) for address in addresses}
        decimals_calls = {token: batch.add_call(token, DECIMALS) for token in extra_tokens if token not in listed}
        batch.execute()
        balances = Balances({}, [])
        for address, call in balance_calls.items():
            asset = listed.get(address) or Asset(address)
            decimals = decimals_calls[address].value if address in decimals_calls else asset.decimals
            if call.value is None or decimals is None or decimals > MAX_DECIMALS:
                balances.unreadable_addresses.append(address)
            elif call.value or address in required:
                balances.amounts[asset._replace(decimals=decimals)] = call.value
        return balances

    def _list_bought_tokens(self, holder: str) -> list[str]:
        """The tokens that the ledger shows Fly to have bought for `holder`."""
        with suppress(FlyError):  # a damaged ledger stops writes, not reads
            if self._wallet.settings.key and holder == self._account.owner_address:
                return self._wallet.ledger.list_bought_tokens()[:_MAX_BOUGHT_TOKENS]
        return []
