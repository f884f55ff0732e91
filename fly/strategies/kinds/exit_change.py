"""What an exit keeps when its rules change: its position, its cost and the progress that still applies."""

from collections.abc import Iterator
from typing import Any

from fly.amounts import Asset, scale_amounts
from fly.strategies.base import Progress
from fly.strategies.kinds.exit import ExitStrategy


def replace_rules(current: ExitStrategy, rules: ExitStrategy) -> ExitStrategy:
    """`rules` is an exit with no position."""
    changed = rules._replace(
        amount=current.amount,
        cost=current.cost,
        missing_amount=current.missing_amount,
        since_nonce=current.since_nonce,
        bought_at=current.bought_at or current.since_time,
        is_fill=current.is_fill,
    )
    if _keeps_creator_rule(current, changed):
        return changed._replace(creator_balance=current.creator_balance, since_time=current.since_time)
    return changed


def convert_progress(current: ExitStrategy, changed: ExitStrategy, progress: Progress) -> dict[str, Any]:
    """A closing rule that had triggered is evaluated again."""
    dropped_keys = {"closing"}
    if not changed.trailing_pct:
        dropped_keys.add("peak")
    if not _keeps_creator_rule(current, changed):
        dropped_keys.add("creator_peak")
    held, sold = progress.get("held", current.amount), current.get_sold_by_level(progress)
    return {key: value for key, value in progress.items() if key not in dropped_keys} | {
        "held": held,
        "levels": _convert_levels(changed, held, sold),
        "sold": sold,
        "seen_at": max(progress.get("seen_at", 0), changed.since_time),
    }


def list_change_warnings(current: ExitStrategy, changed: ExitStrategy, progress: Progress) -> Iterator[str]:
    """`progress` has been converted."""
    current_names, changed_names = (
        [field.partition("=")[0] for field in each.list_id_fields()] for each in (current, changed)
    )
    if dropped := [name for name in current_names if name not in changed_names]:
        yield f"This removes {', '.join(dropped)}. The new rules replace all old ones; repeat any that should stay."
    if progress["sold"] and changed.take_profit:
        token = Asset(changed.token)
        levels = ", ".join(f"{token.format(amount)} at {gain}%" for gain, amount in progress["levels"].items())
        yield f"Take-profit has already sold {token.format(sum(progress['sold'].values()))}. Left to sell: {levels}."


def _keeps_creator_rule(current: ExitStrategy, changed: ExitStrategy) -> bool:
    return current.creator_balance is not None and changed.creator_balance is not None


def _convert_levels(changed: ExitStrategy, held: int, sold: dict[str, int]) -> dict[str, int]:
    """Shares are of the position before any take-profit. Its sales count towards the levels up to their gain."""
    credit, filled_gain = sum(sold.values()), max(map(int, sold), default=0)
    levels = scale_amounts({str(gain): share for gain, share in changed.take_profit}, held + credit, 100)
    for gain, amount in levels.items():
        credited = min(amount, credit) if int(gain) <= filled_gain else 0
        levels[gain] = min(amount - credited, held)
        credit, held = credit - credited, held - levels[gain]
    return levels
