"""Lists and stops strategies."""

from collections import Counter
from typing import NamedTuple

from fly.amounts import Asset
from fly.core.errors import FlyError, create_argument_error
from fly.evm.hashing import to_checksum_address
from fly.execution.approval import ApprovalService
from fly.strategies.alerts import CANNOT_SELL, UnsavedErrors
from fly.strategies.base import AssetCatalog
from fly.strategies.event_log import EventLog
from fly.strategies.kinds import LIQUIDATE, decode_terms, is_liquidation_sale
from fly.strategies.liquidation.outcomes import SaleOutcome, list_outcomes
from fly.strategies.person_approval import check_person_approval
from fly.trading.hot_wallet import HotWallet
from fly.wallet.kill_switch import get_stop_reason
from fly.wallet.strategy_records import LIVE_STATES, StrategyRecord

_APPROVAL_INSTRUCTIONS = "The operator runs `fly approve` in a terminal; then make this same call again."


class StrategySummary(NamedTuple):
    record: StrategyRecord
    description: str
    remaining_spend: dict[Asset, int] | None  # None where the terms cannot be read
    last_error: str


class StrategyService:
    def __init__(
        self,
        wallet: HotWallet,
        assets: AssetCatalog,
        event_log: EventLog,
        approvals: ApprovalService,
        unsaved_errors: UnsavedErrors,
    ) -> None:
        self.store = event_log.store
        self._wallet = wallet
        self._assets = assets
        self._event_log = event_log
        self._approvals = approvals
        self._unsaved_errors = unsaved_errors

    def get_strategy(self, strategy_id: str) -> StrategyRecord:
        record = self.store.get_strategy(strategy_id.strip())
        if record is None:
            raise FlyError("unknown_strategy", "No strategy has this id. fly_list_strategies gives ids.")
        return record

    def summarize_strategy(self, record: StrategyRecord) -> StrategySummary:
        if record.kind == LIQUIDATE:
            return self._summarize_liquidation(record)
        last_error = self._unsaved_errors.get(record.id, record.last_error)
        try:
            strategy = decode_terms(record.kind, record.terms)
            is_unfinished = record.state in (*LIVE_STATES, "paused")
            remaining_spend = strategy.get_remaining_spend(self._assets, record.progress) if is_unfinished else {}
            return StrategySummary(record, strategy.describe_terms(self._assets), remaining_spend, last_error)
        except FlyError, TypeError, ValueError, LookupError, AttributeError:  # it must still be possible to stop it
            description = "Its terms cannot be shown: the node does not answer, or they are damaged."
            return StrategySummary(record, description, None, last_error)

    def list_sale_outcomes(self, liquidation: StrategyRecord) -> list[SaleOutcome]:
        return list_outcomes(self.store, self._assets, liquidation, self._unsaved_errors)

    def stop_strategy(self, record: StrategyRecord, action: str, state: str) -> StrategyRecord | None:
        """No leg is signed after this returns. None where a dry run leaves a live strategy as it is."""
        if record.state == "waiting" and action == "pause":
            raise FlyError("not_active", "This exit still waits for its buy, so it can be cancelled but not paused.")
        if action == "pause" and (record.kind == LIQUIDATE or is_liquidation_sale(record)):
            raise create_argument_error("action", "must be cancel for a liquidation, which cannot be paused")
        if self._wallet.settings.dry_run and not record.dry_run:
            return None
        if (
            (record.is_exit or record.kind == LIQUIDATE)
            and record.state in LIVE_STATES
            and self._wallet.caller != "terminal"
        ):
            if get_stop_reason() and not get_stop_reason(is_exit=True):
                message = "The operator ran `fly stop --allow-exits`, so only the terminal can stop an exit."
                raise FlyError("stopped", message)
            self._require_approval(record, action)
        from_states = ("active",) if action == "pause" else (*LIVE_STATES, "paused")
        return self._event_log.end_strategy(record, state, "It was stopped on request.", from_states)

    def _summarize_liquidation(self, record: StrategyRecord) -> StrategySummary:
        outcomes = self.list_sale_outcomes(record)
        counts = Counter(outcome.status for outcome in outcomes)
        tally = ", ".join(f"{count} {status.replace('_', ' ')}" for status, count in counts.items())
        blocked = next((each for each in outcomes if each.status == "blocked"), None)
        last_error = f"{CANNOT_SELL} {blocked.asset.label}: {blocked.reason}" if blocked else ""
        return StrategySummary(
            record._replace(fills=counts["sold"]), f"Sell every position: {tally or 'none'}.", None, last_error
        )

    def _require_approval(self, record: StrategyRecord, action: str) -> None:
        # Each activation has a new prepared id, so an approval cannot be used again after a resume.
        request_id = f"{action}:{record.id}:{record.prepared_id.rpartition(':')[2]}"
        token = to_checksum_address(record.token)
        message = f"{action.capitalize()} the exit {record.id}, which leaves {token} without it."
        if record.kind == LIQUIDATE:
            message = f"Cancel the liquidation {record.id}, which leaves its remaining tokens unsold."
        verdict = check_person_approval(self._wallet, [record], request_id, message, "stopping an exit")
        if verdict.needs:
            self._approvals.file_message_request(request_id, message, verdict)
            self._approvals.request_user_approval(request_id, message, verdict, _APPROVAL_INSTRUCTIONS)
