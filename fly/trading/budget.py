"""What the daily limits have left, and what open positions cost."""

import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from fly.chain import ChainClient
from fly.core.errors import FlyError
from fly.evm import methods
from fly.rules.evaluate import SpendTotals
from fly.rules.policy import UNLIMITED
from fly.trading.hot_wallet import HotWallet
from fly.trading.ledger_queries import get_expiry_times, list_recent_operations
from fly.trading.positions import Position


class Budget(NamedTuple):
    """Amounts are by asset address."""

    spent: SpendTotals  # in the last 24 hours
    remaining: dict[str, int]  # UNLIMITED where the daily cap is
    remaining_gas: int
    expiry_times: dict[str, int]  # when the oldest spend stops counting
    gas_expiry_time: int | None
    position_costs: dict[str, int]  # by the asset paid


def fetch_budget(chain: ChainClient, wallet: HotWallet) -> Budget:
    chain_time = int(time.time())
    if list_recent_operations(wallet.ledger, 1)[0]:
        with suppress(FlyError):  # the settings can be reported without the node
            chain_time = chain.rpc.request(methods.get_block(), retry=False).timestamp
    return compute_budget(wallet, chain_time)


def compute_budget(wallet: HotWallet, chain_time: int) -> Budget:
    now, policy, ledger = time.time(), wallet.policy, wallet.ledger
    rejected = [record.hash for record in ledger.list_unsettled_transactions() if record.is_rejected]
    spent = ledger.get_spend_totals(now, chain_time, superseded=rejected)
    expiry_times, gas_expiry_time = get_expiry_times(ledger, now, chain_time)
    return Budget(
        spent=spent,
        remaining={
            address: cap if cap == UNLIMITED else max(0, cap - spent.assets.get(address, 0))
            for address, cap in policy.max_per_day.items()
        },
        remaining_gas=max(0, policy.max_gas_per_day - spent.gas),
        expiry_times={address: expiry_times[address] for address in policy.max_per_day if address in expiry_times},
        gas_expiry_time=gas_expiry_time,
        position_costs=_sum_position_costs(wallet),
    )


def load_open_positions(wallet: HotWallet) -> dict[str, Position]:
    """By token. A listed asset with a cap is no position: its daily cap bounds what can be lost of it."""
    positions = {
        token: wallet.get_position(token)
        for token in wallet.ledger.list_bought_tokens()
        if token not in wallet.settings.deployment.assets or token not in wallet.policy.max_per_tx
    }
    return {token: position for token, position in positions.items() if position.tokens}


def _sum_position_costs(wallet: HotWallet) -> Counter[str]:
    return sum((each.compute_cost(each.tokens) for each in load_open_positions(wallet).values()), Counter[str]())
