"""Prepares a strategy, with the maximum that it can spend, and activates it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from fly.amounts import Asset
from fly.core.errors import FlyError, create_argument_error
from fly.core.request_context import get_current_request
from fly.execution.approval import ApprovalService
from fly.execution.idempotency import validate_op_id
from fly.execution.prepared_store import PreparedEntry, PreparedStore
from fly.rules.evaluate import SIGN, Verdict
from fly.rules.policy import UNLIMITED
from fly.strategies.background import BackgroundLauncher
from fly.strategies.base import Strategy
from fly.strategies.builder import StrategyBuilder
from fly.strategies.event_log import EventLog
from fly.strategies.exit_change import apply_change, plan_change
from fly.strategies.kinds import decode_exit, decode_terms, encode_terms
from fly.strategies.kinds.exit import ExitStrategy
from fly.strategies.kinds.exit_change import list_change_warnings
from fly.strategies.kinds.rebalance import RebalanceStrategy
from fly.strategies.market_data import LiveMarket
from fly.strategies.person_approval import check_person_approval
from fly.strategies.preflight import StrategyPreflight
from fly.strategies.protection import Protection, ProtectionService
from fly.strategies.records import add_running_policies, create_record, estimate_exit_gas
from fly.strategies.store import StrategyStore
from fly.trading.hot_wallet import HotWallet
from fly.trading.pair_store import PairStore
from fly.trading.plans import create_prepared_id
from fly.wallet.signer import PolicyError
from fly.wallet.strategy_records import StrategyRecord

_NEEDS_PROCESS = "It trades only while a server or `fly run` is running; no background process runs this kind."


class PreparedStrategy(NamedTuple):
    record: StrategyRecord
    summary: str
    max_spend: dict[Asset, int]
    exposure: dict[Asset, int]  # what FLY_CONFIRM_ABOVE applies to
    request_key: str  # stored, so its format is frozen
    verdict: Verdict
    warnings: list[str]
    protection: Protection | None = None
    replaced: StrategyRecord | None = None  # the exit whose rules it changes


class Activation(NamedTuple):
    record: StrategyRecord
    is_replayed: bool = False
    warnings: Sequence[str] = ()


class StrategyActivator:
    def __init__(
        self,
        market: LiveMarket,
        builder: StrategyBuilder,
        preflight: StrategyPreflight,
        protection: ProtectionService,
        background: BackgroundLauncher,
        event_log: EventLog,
        prepared_store: PreparedStore,
        pair_store: PairStore,
        approvals: ApprovalService,
    ) -> None:
        self._market = market
        self._wallet = market.wallet
        self._builder = builder
        self._preflight = preflight
        self._protection = protection
        self._background = background
        self._event_log = event_log
        self._store = event_log.store
        self._prepared_store = prepared_store
        self._pair_store = pair_store
        self._approvals = approvals

    def prepare_new(self, kind: str, arguments: Mapping[str, Any]) -> PreparedStrategy:
        record = create_record(self._wallet, kind, encode_terms(kind, self._builder.build_strategy(kind, arguments)))
        return self._prepare(record, ascii((kind, None, sorted(arguments.items()))))

    def prepare_resume(self, kind: str, record: StrategyRecord, arguments: Mapping[str, Any]) -> PreparedStrategy:
        if arguments or kind != record.kind:
            problem = (
                f"takes only kind {record.kind}; to change terms, use replace for an exit, or cancel and prepare again"
            )
            raise create_argument_error("resume", problem)
        if record.state != "paused":
            raise FlyError("not_paused", f"The strategy is {record.state}, and only a paused one can resume.")
        self._require_own_partition(record)
        # A rule that had triggered before the pause is evaluated again.
        progress = {key: value for key, value in record.progress.items() if key != "closing"}
        return self._prepare(_reset_state(record)._replace(progress=progress), ascii((kind, record.id, [])))

    def prepare_change(self, current: StrategyRecord, arguments: Mapping[str, Any]) -> PreparedStrategy:
        self._require_own_partition(current)
        record = plan_change(self._builder, self._market, current, arguments)
        return self._prepare(_reset_state(record), ascii(("exit", current.id, sorted(arguments.items()))), current)

    def activate_strategy(self, entry: PreparedEntry[PreparedStrategy], op_id: str | None) -> Activation:
        wallet, prepared, prepared_id = self._wallet, entry.item, entry.item.record.prepared_id
        validate_op_id(op_id)
        if replay := self._replay_activation(prepared, op_id):
            return replay
        wallet.signer.require_can_sign(entry.expiry)
        if (verdict := self._authorize(prepared)).needs:
            self._approvals.request_user_approval(prepared_id, prepared.summary, verdict)
        record = prepared.record._replace(op_id=op_id, request=prepared.request_key, is_acknowledged=False)
        chain_state = self._preflight.fetch_chain_state(record)
        with (
            self._background.ensure_process(_creates_exits(record)) as warnings,
            wallet.ledger.database.write_transaction(),
        ):
            if replay := self._replay_activation(prepared, op_id):
                return replay
            wallet.signer.require_can_sign(entry.expiry)
            if (verdict := self._authorize(prepared)).needs:
                raise PolicyError(verdict)
            stored = self._store.get_strategy(record.id)
            if stored and not prepared.replaced and _has_changed(stored, record):
                message = "The strategy has changed since this plan was made. Prepare it again."
                raise FlyError("strategy_changed", message)
            record = add_running_policies(wallet, record)._replace(
                max_spend={asset.address: amount for asset, amount in prepared.exposure.items()},
                is_approved=wallet.create_authorizer().is_message_approved(prepared_id, prepared.summary),
            )
            if stored and prepared.replaced:
                # A blocked exit stays blocked until its sale passes a check, which is then notified.
                record = apply_change(self._store, prepared.replaced, record)._replace(
                    last_error=stored.last_error, last_error_code=stored.last_error_code
                )
            self._preflight.require_can_start(record, chain_state)
            self._store.start_strategy(record, wallet.policy.max_strategies)
            for token in record.terms.get("weights", [record.token]):
                if pair := self._market.launchpads.find_verified_pair(token):
                    self._pair_store.save_pair(token, pair)
            if prepared.replaced:
                self._event_log.record_event(record, "changed", prepared.summary)
            if stored is None or stored.state == "paused":
                self._event_log.record_event(record, "resumed" if stored else "activated", prepared.summary)
        return self._report_activation(Activation(record, warnings=warnings))

    def _require_own_partition(self, record: StrategyRecord) -> None:
        if record.partition != self._wallet.partition:
            message = "It was made under another FLY_DRY_RUN or FLY_SESSION. Prepare a new one."
            raise FlyError("settings_differ", message)

    def _authorize(self, prepared: PreparedStrategy) -> Verdict:
        prepared_id, summary = prepared.record.prepared_id, prepared.summary
        verdict = self._wallet.create_authorizer().authorize_message(prepared_id, summary, prepared.exposure)
        if verdict.needs or prepared.replaced is None:
            return verdict
        return check_person_approval(self._wallet, [prepared.replaced], prepared_id, summary, "changing an exit")

    def _prepare(
        self, record: StrategyRecord, request_key: str, replaced: StrategyRecord | None = None
    ) -> PreparedStrategy:
        wallet, strategy = self._wallet, decode_terms(record.kind, record.terms)
        max_spend = strategy.get_remaining_spend(self._market, record.progress)
        exposure = max_spend | dict.fromkeys(map(Asset, _list_unbounded_tokens(record, strategy)), UNLIMITED)
        if isinstance(strategy, ExitStrategy):
            gas = estimate_exit_gas(wallet, self._market.account, strategy, record.progress)
            record = record._replace(reserved_gas=gas)
        totals = ", ".join(asset.format_with_symbol(amount) for asset, amount in max_spend.items())
        summary = f"{strategy.describe_terms(self._market)} It spends at most {totals}, plus gas."
        record = record._replace(prepared_id=self._format_prepared_id(record, strategy, max_spend, replaced))
        warnings: list[str] = []
        if replaced:
            current = decode_exit(replaced.terms)
            summary += f" This replaces the rules of the {replaced.state} exit {record.id}: {current.describe_rules()}."
            warnings += list_change_warnings(current, decode_exit(record.terms), record.progress)
        if rejection := self._preflight.find_rejection(record):
            return PreparedStrategy(record, summary, max_spend, exposure, request_key, rejection, [])
        warnings += self._list_warnings(record, strategy)
        result = self._preflight.simulate_first_leg(record)
        warnings = list(dict.fromkeys([*warnings, *result.warnings, *([] if record.is_exit else [_NEEDS_PROCESS])]))
        prepared = PreparedStrategy(record, summary, max_spend, exposure, request_key, SIGN, warnings, None, replaced)
        prepared = prepared._replace(verdict=result.rejection or self._authorize(prepared))
        if result.rejection:
            return prepared
        self._prepared_store.put(record.prepared_id, prepared)
        if not isinstance(strategy, ExitStrategy):
            return prepared
        planned = strategy._replace(amount=record.covered_amount)
        protection = self._protection.get_planned_protection(
            record.token, 0, planned, result.blocking_reason, record.id
        )
        return prepared._replace(protection=protection)

    def _format_prepared_id(
        self, record: StrategyRecord, strategy: Strategy, max_spend: dict[Asset, int], replaced: StrategyRecord | None
    ) -> str:
        fields = [field for asset, amount in max_spend.items() for field in (asset.format(amount), asset.label)]
        if "token" in record.terms and Asset(record.token) not in max_spend:
            fields.append(Asset(record.token).label)
        fields += [*strategy.list_id_fields(self._market), *([f"replace={replaced.id}"] if replaced else [])]
        return self._wallet.id_prefix + create_prepared_id("strategy", record.kind, *fields)

    def _list_warnings(self, record: StrategyRecord, strategy: Strategy) -> Iterator[str]:
        if record.dry_run:
            yield "FLY_DRY_RUN is on: this strategy will only ever log what it would have done."
        if isinstance(strategy, ExitStrategy):
            yield from strategy.list_warnings()
        if _creates_exits(record):
            yield self._background.describe_plan()
        yield from self._protection.list_strategy_warnings(record)

    def _replay_activation(self, prepared: PreparedStrategy, op_id: str | None) -> Activation | None:
        """As with a trade, a retry never duplicates a strategy."""
        dry_run = self._wallet.settings.dry_run
        if retried := find_retried_strategy(self._wallet, prepared.record.prepared_id, prepared.request_key, op_id):
            return self._report_activation(Activation(retried, is_replayed=True))
        for earlier in self._store.list_unacknowledged():
            if (earlier.dry_run, earlier.request) == (dry_run, prepared.request_key):
                return self._report_activation(Activation(earlier, is_replayed=True))
        return None

    def _report_activation(self, activation: Activation) -> Activation:
        def set_acknowledged(is_acknowledged: bool) -> None:
            with suppress(FlyError):
                self._store.update_strategy(activation.record, is_acknowledged=is_acknowledged)

        get_current_request().on_delivery.append(set_acknowledged)
        return activation


def find_retried_strategy(
    wallet: HotWallet, prepared_id: str, request_key: str, op_id: str | None
) -> StrategyRecord | None:
    """The one that `op_id` has started. Raises FlyError where either id was used in any other way."""
    for earlier in StrategyStore(wallet.ledger.database).list_started_by(prepared_id, op_id):
        if op_id is None or earlier.op_id != op_id:
            raise FlyError("already_used", "This prepared_id has been used.", strategy_id=earlier.id, status="ok")
        if earlier.request != request_key:
            raise FlyError("op_id_conflict", "This op_id belongs to a different strategy. Use a new one.")
        if earlier.dry_run == wallet.settings.dry_run:
            return earlier
    return None


def _list_unbounded_tokens(record: StrategyRecord, strategy: Strategy) -> list[str]:
    """The tokens of which it may sell all that Fly buys, so that no total bounds them."""
    if isinstance(strategy, RebalanceStrategy):
        return strategy.list_uncapped_tokens()
    return [record.token] if record.terms.get("exit_rules") else []


def _reset_state(record: StrategyRecord) -> StrategyRecord:
    return record._replace(state="active", reason="", failures=0, last_error="", last_error_code="")


def _has_changed(stored: StrategyRecord, resumed: StrategyRecord) -> bool:
    return (stored.state, stored.fills, stored.leg, stored.terms) != (
        "paused",
        resumed.fills,
        resumed.leg,
        resumed.terms,
    )


def _creates_exits(record: StrategyRecord) -> bool:
    return record.is_exit or bool(record.terms.get("exit_rules"))
