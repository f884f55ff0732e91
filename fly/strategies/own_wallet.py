"""What the ledger records about the wallet that Fly trades for. An instance with FLY_WALLET reads it without a key."""

import json
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from fly.chain import ChainClient
from fly.core.errors import FlyError
from fly.core.request_context import RequestContext
from fly.core.shared_property import shared_property
from fly.execution.tracker import Tracker
from fly.launchpads.registry import LaunchpadRegistry
from fly.strategies.store import StrategyStore
from fly.trading.account import Account
from fly.trading.budget import Budget, compute_budget
from fly.trading.hot_wallet import HotWallet
from fly.wallet.ledger import Ledger

_RECONCILE_TIMEOUT_SECONDS = 8
_MAX_LISTED_EVENTS = 5


@dataclass
class GasCosts:
    """In wei. The reverted transactions and the approvals are among all."""

    paid: int = 0
    transaction_count: int = 0
    reverted_paid: int = 0
    reverted_count: int = 0
    approvals_paid: int = 0
    approval_count: int = 0
    launch_fees: int = 0


class StrategyEvent(NamedTuple):
    strategy_id: str
    kind: str
    fields: dict[str, Any]


class OwnActivity(NamedTuple):
    gas: GasCosts
    unsettled_count: int
    live_strategy_count: int
    event_counts: dict[str, int]  # by event
    latest_events: list[StrategyEvent]
    budget: Budget
    withdrawn: dict[str, int]  # by asset, the latest first


class OwnWalletService:
    def __init__(self, chain: ChainClient, launchpads: LaunchpadRegistry, wallet: HotWallet, account: Account) -> None:
        self._chain, self._launchpads, self._configured_wallet, self._account = chain, launchpads, wallet, account

    @shared_property
    def _wallet(self) -> HotWallet:
        """With a ledger, even where there is no key."""
        wallet = self._configured_wallet
        if wallet.settings.key:
            return wallet
        reader = HotWallet(wallet.watcher, wallet.caller)
        reader.ledger = Ledger(wallet.open_database(str(wallet.address)))
        return reader

    def reconcile_ledger(self, holder: str) -> None:
        """For an instance without a key, which no tool call reconciles otherwise. Nothing is broadcast."""
        with suppress(FlyError), RequestContext(_RECONCILE_TIMEOUT_SECONDS):
            is_keyless = self._configured_wallet.settings.key is None
            if is_keyless and self._has_ledger(holder) and self._wallet.ledger.list_pending_transactions():
                # Reconciling reopens no mined transaction, so no strategy has to be restored.
                Tracker(self._chain, self._launchpads, self._wallet, lambda _: None).reconcile_transactions()

    def list_bought_tokens(self, holder: str) -> dict[str, None]:
        """An ordered set, the latest first. Empty for another wallet."""
        with suppress(FlyError):  # a damaged ledger stops writes, not reads
            return dict.fromkeys(self._wallet.ledger.list_bought_tokens() if self._has_ledger(holder) else ())
        return {}

    def read_activity(self, holder: str, window_seconds: int, chain_time: int) -> OwnActivity | FlyError | None:
        """None for a wallet whose ledger this instance does not have. An error where that cannot be read."""
        if not self._has_ledger(holder):
            return None
        try:
            wallet, live_counts = self._wallet, StrategyStore(self._wallet.ledger.database).count_live()
            return OwnActivity(
                self._sum_gas(chain_time - window_seconds),
                len(wallet.ledger.list_pending_transactions()),
                sum(each.strategy_count for each in live_counts if each.partition == wallet.partition),
                *self._read_events(time.time() - window_seconds),
                compute_budget(wallet, chain_time),
                self._sum_withdrawals(chain_time - window_seconds),
            )
        except FlyError as error:
            return error

    def _has_ledger(self, holder: str) -> bool:
        wallet = self._configured_wallet
        if wallet.address is None or (wallet.settings.key is None and not self._wallet.ledger.database.exists()):
            return False
        with suppress(FlyError):  # a session that cannot be read does not fail another wallet's report
            return holder == self._account.owner_address
        return False

    def _sum_gas(self, start_time: int) -> GasCosts:
        costs, wallet = GasCosts(), self._wallet
        with wallet.ledger.database.read_transaction() as database:
            for status, kind, gas, fee in database.execute(
                "SELECT status, kind, gas, fee FROM transactions "
                "WHERE block_time >= ? AND +status IN ('ok', 'reverted') AND session = ? AND kind != 'adopt'",
                (start_time, wallet.session),
            ):
                costs.paid += int(gas)
                costs.transaction_count += 1
                if status == "reverted":
                    costs.reverted_paid += int(gas)
                    costs.reverted_count += 1
                elif kind in ("approve", "permit"):
                    costs.approvals_paid += int(gas)
                    costs.approval_count += 1
                else:
                    costs.launch_fees += int(fee)
        return costs

    def _sum_withdrawals(self, start_time: int) -> dict[str, int]:
        totals = Counter[str]()
        with self._wallet.ledger.database.read_transaction() as database:
            for asset, amount in database.execute(
                "SELECT asset_in, amount_in FROM transactions WHERE block_time >= ? AND +status = 'ok' "
                "AND kind = 'withdraw' AND session = ? ORDER BY +rowid DESC",
                (start_time, self._wallet.session),
            ):
                totals[asset] += int(amount)
        return totals

    def _read_events(self, start_time: float) -> tuple[dict[str, int], list[StrategyEvent]]:
        source = (
            "FROM strategy_events JOIN strategies ON id = strategy "
            "WHERE dry_run = ? AND session = ? AND event ->> 'at' >= ?"
        )
        parameters = (*self._wallet.partition, int(start_time))
        with self._wallet.ledger.database.read_transaction() as database:
            counts = Counter(name for (name,) in database.execute(f"SELECT event ->> 'event' {source}", parameters))
            latest = f"SELECT id, kind, event {source} ORDER BY strategy_events.rowid DESC LIMIT {_MAX_LISTED_EVENTS}"
            rows = database.execute(latest, parameters)
            return dict(counts), [StrategyEvent(each_id, kind, json.loads(event)) for each_id, kind, event in rows]
