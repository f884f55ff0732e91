"""Warns a paper instance's user of real exits on its state directory that cannot sell. It never acts on them."""

from contextlib import suppress

from fly.core.errors import FlyError
from fly.settings import Settings
from fly.strategies.locks import has_scheduler
from fly.strategies.store import StrategyStore
from fly.wallet.database import Database, list_databases
from fly.wallet.kill_switch import get_stop_reason


class RealExitCheck:
    def __init__(self, settings: Settings) -> None:
        self._state_dir, self._chain_id = settings.state_dir, settings.deployment.chain_id
        self._databases: dict[str, Database] = {}  # by path: opening one checks its integrity

    def describe_unprotected(self) -> str:
        """Empty where every real exit is watched and unblocked."""
        exit_count = 0
        for found in list_databases(self._state_dir, self._chain_id):
            database = self._databases.setdefault(found.path, found)
            with suppress(FlyError):
                for each in StrategyStore(database).count_live():
                    if each.is_exit and not each.partition.dry_run:
                        can_act = has_scheduler(database, each.partition, True) and not get_stop_reason(is_exit=True)
                        exit_count += each.blocked_count if can_act else each.strategy_count
        if not exit_count:
            return ""
        return (
            f"{exit_count} exits of REAL positions on this state directory cannot sell, and paper trading does not "
            "run them. Without FLY_PAPER, `fly strategies` gives the reason and `fly run` runs them."
        )
