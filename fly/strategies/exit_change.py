"""Changes an exit's rules in one ledger transaction, so that it keeps its id and its position is never uncovered."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from fly.core.errors import FlyError, create_argument_error
from fly.strategies.base import AssetCatalog
from fly.strategies.builder import StrategyBuilder
from fly.strategies.kinds import decode_exit, decode_terms, encode_terms
from fly.strategies.kinds.exit import ExitStrategy
from fly.strategies.kinds.exit_change import convert_progress, replace_rules
from fly.strategies.records import normalize_terms
from fly.strategies.store import StrategyStore
from fly.wallet.strategy_records import StrategyRecord


def plan_change(
    builder: StrategyBuilder, assets: AssetCatalog, current: StrategyRecord, arguments: Mapping[str, Any]
) -> StrategyRecord:
    """The record as it would be with the rules in `arguments`."""
    strategy = decode_terms(current.kind, current.terms) if current.is_exit else None
    if not isinstance(strategy, ExitStrategy):
        raise create_argument_error("replace", "takes only an exit with rules; cancel any other strategy instead")
    if current.state not in ("active", "paused"):
        raise FlyError("not_active", f"The exit is {current.state}, and only an active or paused one can change.")
    changed = replace_rules(strategy, builder.build_replacement_rules(current.token, arguments))
    progress = convert_progress(strategy, changed, current.progress)
    if not changed.get_remaining_spend(assets, progress):
        raise create_argument_error("replace", "would leave no rule that can still sell; cancel the exit instead")
    return current._replace(terms=normalize_terms(encode_terms("exit", changed)), progress=progress)


def apply_change(store: StrategyStore, planned_from: StrategyRecord, record: StrategyRecord) -> StrategyRecord:
    """In the transaction that stores the result. The progress is converted again, since a peak may have moved."""
    stored = store.get_strategy(record.id)
    if stored is None or _get_version(stored) != _get_version(planned_from):
        message = "The exit has triggered, sold, stopped or changed since this plan was made. Prepare it again."
        raise FlyError("strategy_changed", message)
    if stored.leg:
        raise FlyError("pending", "A sale by this exit is unsettled. Prepare the change again once it has settled.")
    convert = partial(convert_progress, decode_exit(stored.terms), decode_exit(record.terms))
    store.convert_checkpoints(record.id, convert)
    # The earlier policies stay, so that a change cannot remove their need for a person's approval.
    policies = [*stored.policies, *(each for each in record.policies if each not in stored.policies)]
    return record._replace(progress=convert(stored.progress), policies=policies)


def _get_version(record: StrategyRecord) -> tuple[object, ...]:
    """Each activation stores its prepared id, so a used plan stays refused even if its old terms are restored."""
    return record.prepared_id, record.state, record.fills, record.terms, record.progress.get("closing")
