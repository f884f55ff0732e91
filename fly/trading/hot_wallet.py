"""The configured wallet: its current settings, its ledger and its signer."""

import time

from fly.core.errors import FlyError
from fly.core.shared_property import shared_property
from fly.evm.hashing import ZERO_ADDRESS
from fly.rules.policy import UNLIMITED, Policy
from fly.settings import Settings
from fly.settings.paper import PAPER_WALLET, get_paper_state_dir
from fly.settings.watcher import SettingsWatcher
lazy from fly.trading.positions import Position, load_position
lazy from fly.wallet.authorizer import Authorizer
lazy from fly.wallet.database import Database
lazy from fly.wallet.ledger import Ledger
lazy from fly.wallet.signer import Signer
lazy from fly.wallet.strategy_records import SchedulerPartition, StrategyReader, StrategyRecord


class HotWallet:
    signs_withdrawals = False

    def __init__(self, watcher: SettingsWatcher, caller: str, exits_only: bool = False) -> None:
        """`caller` is recorded with each operation. With `exits_only` the signer refuses everything else."""
        self.watcher = watcher
        self.caller = caller
        self._exits_only = exits_only
        self.has_own_scheduler = False  # set by a server from its start, although its scheduler locks a moment later

    def restrict_to_exits(self) -> HotWallet:
        wallet = HotWallet(self.watcher, self.caller, exits_only=True)
        wallet.ledger = self.ledger
        return wallet

    @property
    def settings(self) -> Settings:
        """As of the last reload, which precedes each tool call, each tick of a strategy loop and each signature."""
        return self.watcher.current

    @property
    def policy(self) -> Policy:
        return self.settings.effective_policy.policy

    @property
    def can_send(self) -> bool:
        return self.settings.why_no_writes is None

    @property
    def address(self) -> str | None:
        """The wallet that sends plans, in this process or elsewhere."""
        return self.settings.key.address if self.settings.key else self.settings.wallet

    @property
    def id_prefix(self) -> str:
        """Of every prepared id."""
        return self.settings.key.id_prefix if self.settings.key else ""

    @property
    def session(self) -> str:
        """The zero address without FLY_SESSION."""
        return self.settings.session or ZERO_ADDRESS

    @property
    def partition(self) -> SchedulerPartition:
        return SchedulerPartition(self.settings.dry_run, self.session)

    @property
    def started_partition(self) -> SchedulerPartition:
        """An edit of the settings file can stop a partition's strategies, but starts no other partition's."""
        return SchedulerPartition(self.watcher.initial.dry_run, self.session)

    def runs_partition(self, partition: SchedulerPartition) -> bool:
        return self.has_own_scheduler and partition == self.started_partition

    @shared_property
    def ledger(self) -> Ledger:
        if self.settings.key is None:
            raise FlyError("no_key", "No key is set, so there is no ledger.")
        return Ledger(self.open_database(self.settings.key.address))

    @shared_property
    def signer(self) -> Signer:
        if self.settings.key is None:
            raise FlyError("writes_off", f"Nothing can be signed: {self.settings.why_no_writes}.")
        return Signer(self.settings.key, self.settings.deployment, self.ledger, self.watcher.reload, self._exits_only)

    def open_database(self, address: str) -> Database:
        state_dir, is_paper = self.settings.state_dir, self.settings.is_paper and address == PAPER_WALLET
        chain_id = self.settings.deployment.chain_id
        return Database(get_paper_state_dir(state_dir) if is_paper else state_dir, chain_id, address)

    def can_send_from(self, address: str) -> bool:
        return self.can_send and address == self.address

    def create_authorizer(self, address: str | None = None) -> Authorizer:
        """For this wallet by default. Another wallet's plan is evaluated as if nothing had been spent."""
        settings = self.settings
        ledger = self.ledger if settings.key and address in (None, self.address) else None
        return Authorizer(settings.deployment, settings.effective_policy, ledger, settings.dry_run)

    def is_head_behind(self, block_number: int) -> bool:
        """Whether a node with this head lacks the latest mined transaction, so that its balances may be stale."""
        last_mined = self.ledger.get_last_mined()
        return last_mined is not None and block_number < last_mined.block

    def get_position(self, token: str) -> Position:
        return load_position(self.ledger.database, token, self.session)

    def list_exits(self, token: str) -> list[StrategyRecord]:
        """The token's live exits in this instance's partition."""
        return StrategyReader(self.ledger.database).list_token_exits(self.partition, token)

    def get_covered_amount(self, token: str) -> int:
        return min(self.get_position(token).tokens, sum(each.covered_amount for each in self.list_exits(token)))

    def get_daily_headroom(self, token: str, chain_time: int) -> int:
        """What FLY_MAX_PER_DAY still allows of a token; UNLIMITED where it has no cap."""
        _, cap = self.settings.effective_policy.get_caps(token)
        if cap == UNLIMITED:
            return cap
        return max(0, cap - self.ledger.get_spend_totals(time.time(), chain_time).assets.get(token, 0))
