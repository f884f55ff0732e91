"""The hot wallet as its operator uses it, and the steps that withdrawals and adoptions share."""

from collections.abc import Iterable
from typing import NamedTuple

from fly.chain import ChainClient
from fly.core.errors import FlyError
from fly.core.shared_property import shared_property
from fly.evm import methods
from fly.evm.methods import Block
from fly.execution.approval import ApprovalService
from fly.rules.intent import Intent
from fly.rules.plan import Plan
from fly.settings.watcher import SettingsWatcher
from fly.trading.hot_wallet import HotWallet
from fly.wallet.authorizer import ChainState
from fly.wallet.signer import PolicyError, Signer


class OperatorWallet(HotWallet):
    signs_withdrawals = True

    def __init__(self, watcher: SettingsWatcher) -> None:
        super().__init__(watcher, "operator")

    @shared_property
    def signer(self) -> Signer:
        if self.settings.key is None:
            raise FlyError("no_key", "No key is set (FLY_PRIVATE_KEY or FLY_KEYSTORE).")
        dependencies = (self.settings.key, self.settings.deployment, self.ledger, self.watcher.reload)
        return Signer(*dependencies, withdrawals_only=True)


class BalanceSnapshot(NamedTuple):
    head: Block
    balances: dict[str, int]  # by asset, without those that cannot be read
    transaction_count: int  # of the hot wallet


def fetch_current_balances(
    chain: ChainClient, wallet: HotWallet, holder: str, assets: Iterable[str]
) -> BalanceSnapshot:
    """Raises `node_behind` where the balances may predate the ledger's last mined transaction."""
    batch, last = chain.create_batch(), wallet.ledger.get_last_mined()
    calls, timestamp = {asset: batch.request_balance(asset, holder) for asset in assets}, batch.request_timestamp()
    chain_id, head = batch.add_request(methods.get_chain_id()), batch.add_request(methods.get_block())
    transaction_count = batch.add_request(methods.get_transaction_count(str(wallet.address)))
    batch.execute()
    chain.require_chain_id(chain_id.get_result())
    if last and (transaction_count.get_result() <= last.nonce or timestamp.get_result() < last.block_time):
        raise FlyError("node_behind", f"The node has not seen transaction {last.hash} yet. Run the command again.")
    balances = {asset: call.value for asset, call in calls.items() if call.value is not None}
    return BalanceSnapshot(head.get_result(), balances, transaction_count.get_result())


def authorize_or_file_request(
    wallet: HotWallet, approvals: ApprovalService, plan: Plan, chain_state: ChainState
) -> tuple[Intent, bool]:
    """The plan's intent, and whether it waits for the root. Raises PolicyError for a rejection."""
    verdict, intent, _ = wallet.create_authorizer().authorize_plan(plan, chain_state)
    if verdict.outcome == "reject" or intent is None:
        raise PolicyError(verdict, intent)
    if verdict.needs:
        approvals.file_plan_request(plan, intent, verdict, 0)
    return intent, bool(verdict.needs)
