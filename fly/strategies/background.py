"""Decides when live or paper exits get a detached process, and describes that in their plans."""

import threading
from contextlib import AbstractContextManager, nullcontext, suppress

from fly.core.errors import FlyError
from fly.detached import LIVE_EXITS, ProcessLauncher, Role, explain_unavailable
from fly.strategies.locks import get_partition_lock_path
from fly.strategies.store import StrategyStore
from fly.trading.hot_wallet import HotWallet
from fly.wallet.strategy_records import SchedulerPartition

_ENDS_WITH_CLIENT = "the exit ends with this client: it acts only while a server or `fly run` is running"


class BackgroundLauncher:
    def __init__(self, wallet: HotWallet, is_enabled: bool, role: Role = LIVE_EXITS) -> None:
        """The lock is beside the ledger of `wallet`, so each ledger has its own process."""
        self._wallet = wallet
        self._is_enabled = is_enabled
        self._role = role
        self._partition = SchedulerPartition(False, wallet.session)
        self._launcher = ProcessLauncher(role, wallet.watcher.initial, self._get_lock_path)

    def describe_plan(self, subject: str = "exit") -> str:
        """For the plan of anything that starts an exit."""
        reason = self._explain_unavailable()
        # The Python API starts none, but one that is running takes its exits too.
        if reason and (self._is_enabled or self._wallet.settings.dry_run or not self._launcher.is_running()):
            return f"No background process is started, because {reason}, so {_ENDS_WITH_CLIENT}."
        action = "will hold the key and run" if self._role.holds_key else "with no key will run"
        plan = f"A background process {action} this {subject} after the client closes; `fly stop` halts it."
        return (
            plan
            if self._wallet.settings.notify_url
            else f"{plan} FLY_NOTIFY_URL is not set, so no failure is notified."
        )

    def ensure_process(self, is_needed: bool = True) -> AbstractContextManager[list[str]]:
        """Around the activation of an exit. The list gains a warning where no process could be started."""
        if not is_needed or self._explain_unavailable():
            return nullcontext([])
        warning = f"The background process could not be started, so {_ENDS_WITH_CLIENT}."
        return self._launcher.ensure_process(self._wallet.caller == "terminal", warning)

    def supervise_process(self, stop_event: threading.Event) -> None:
        """Replaces a process that has other settings, once, and then starts one whenever live exits have none."""
        started = self._wallet.watcher.initial
        if started.dry_run or not self._is_enabled:
            return
        if started.background:
            self._launcher.supervise_process(stop_event, self._should_start)
        else:
            self._launcher.end_process()

    def _get_lock_path(self) -> str:
        return get_partition_lock_path(self._wallet.ledger.database, "background", self._partition)

    def _should_start(self, is_first: bool) -> bool:
        counts = StrategyStore(self._wallet.ledger.database).count_live()
        has_exits = any(each.is_exit and each.partition == self._partition for each in counts)
        return (has_exits or (is_first and self._launcher.is_running())) and self._may_sign()

    def _may_sign(self) -> bool:
        with suppress(FlyError):
            self._wallet.signer.require_strategies_allowed(self._wallet.watcher.reload(), False, exit_caller="strategy")
            return True
        return False

    def _explain_unavailable(self) -> str | None:
        settings = self._wallet.settings
        if settings.background and settings.dry_run:
            return "FLY_DRY_RUN is on"
        return explain_unavailable(settings, self._is_enabled)
