"""What every result reports while an exit is blocked, or while no process runs live strategies."""

from typing import NamedTuple

from fly.core.errors import FlyError
from fly.evm.hashing import ZERO_ADDRESS, to_checksum_address
from fly.strategies.locks import has_scheduler
from fly.strategies.store import LiveCount, StrategyStore
from fly.trading.hot_wallet import HotWallet
from fly.wallet.kill_switch import get_stop_reason
from fly.wallet.strategy_records import StrategyRecord

CANNOT_SELL = "CANNOT SELL; the position is unprotected."

# Each exit's `last_error`, by id, while the ledger cannot be written.
type UnsavedErrors = dict[str, str]


class Alerts(NamedTuple):
    unwatched: str = ""
    unprotected: str = ""


def collect_alerts(wallet: HotWallet, unsaved_errors: UnsavedErrors) -> Alerts:
    database, own_partition = wallet.ledger.database, wallet.started_partition
    store, unwatched = StrategyStore(database), ""
    try:
        counts = store.count_live() if database.exists() else []
        counts = [each for each in counts if own_partition.dry_run or not each.partition.dry_run]
        others = [each for each in counts if not wallet.runs_partition(each.partition)]
        unwatched = _describe_idle(
            [each for each in others if not has_scheduler(database, each.partition, each.is_exit)],
            wallet.settings.is_paper,
        )
        exit_counts = [each for each in counts if each.is_exit and not each.partition.dry_run]
        if exit_counts and (any(each.blocked_count for each in exit_counts) or unsaved_errors or get_stop_reason(True)):
            return Alerts(unwatched, _describe_blocked(store.list_live_exits(), unsaved_errors))
    except FlyError:
        for strategy_id, error in tuple(unsaved_errors.items()):
            return Alerts(unwatched, f"The exit {strategy_id}: {error}")
    return Alerts(unwatched)


def get_block_reason(record: StrategyRecord, unsaved_errors: UnsavedErrors) -> str:
    """The kill switch is read here as well, so that it shows before the exit loop's next tick, or without one."""
    stop_reason = get_stop_reason(is_exit=True)
    return unsaved_errors.get(record.id, record.last_error) or (f"{CANNOT_SELL} {stop_reason}" if stop_reason else "")


def _describe_idle(idle: list[LiveCount], is_paper: bool) -> str:
    if not idle:
        return ""
    session = idle[0].partition.session
    setting = "no FLY_SESSION" if session == ZERO_ADDRESS else f"FLY_SESSION={to_checksum_address(session)}"
    required = "FLY_PAPER and FLY_MAX_PER_TX" if is_paper else f"FLY_ALLOW_STRATEGIES and {setting}"
    advice = f"until a server or `fly run` is running with {required}"
    count = sum(each.strategy_count for each in idle)
    return f"NOTHING IS WATCHING: {count} {'strategy' if count == 1 else 'strategies'} cannot act {advice}."


def _describe_blocked(exits: list[StrategyRecord], unsaved_errors: UnsavedErrors) -> str:
    blocked = [(record, reason) for record in exits if (reason := get_block_reason(record, unsaved_errors))]
    if not blocked:
        return ""
    first, reason = blocked[0]
    others = f" {len(blocked)} exits are blocked; see fly_list_strategies." if blocked[1:] else ""
    return f"The exit {first.id} on {to_checksum_address(first.token)}: {reason}{others}"
