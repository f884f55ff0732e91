"""Runs limit orders, DCAs and rebalances: one fetch of the market and at most one leg in each tick."""

import time
from collections import defaultdict

from fly.core.errors import ErrorClass, FlyError
from fly.core.request_context import RequestContext, get_current_request
from fly.strategies.base import Leg
from fly.strategies.evaluator import StrategyEvaluator
from fly.strategies.event_log import EventLog
from fly.strategies.legs import LegSender
from fly.trading.hot_wallet import HotWallet
from fly.wallet.send_lock import SPACING_SECONDS
from fly.wallet.strategy_records import StrategyRecord

_FAILURES_TO_PAUSE = 3
_RETRY_SECONDS, _MAX_BACKOFF_SECONDS = 2, 60
_NOTIFY_AFTER_SECONDS = 30  # for a missing price and a snipe tax
# No other order is evaluated while a leg is being sent, so a slow node gets a short timeout.
_LEG_TIMEOUT_SECONDS, _SLOW_NODE_BACKOFF_SECONDS = 12, 20
_NO_PRICE = "no_price"


class OrderRunner:
    tick_seconds = 1.0

    def __init__(self, wallet: HotWallet, event_log: EventLog, evaluator: StrategyEvaluator, legs: LegSender) -> None:
        self._wallet = wallet
        self._partition = wallet.started_partition
        self._event_log = event_log
        self._store = event_log.store
        self._evaluator = evaluator
        self._legs = legs
        self._retry_at: defaultdict[str, float] = defaultdict(float)
        self._no_price_since: dict[str, float] = {}
        self._taxed_since: dict[str, float] = {}
        self._has_unknown_launch = False  # in this tick

    def run_tick(self) -> bool:
        """False where this instance may not sign or lacks an order's launchpad, so that another can take over."""
        self._has_unknown_launch = False
        try:
            self._wallet.signer.require_strategies_allowed(self._wallet.watcher.reload(), self._partition.dry_run)
        except FlyError as error:
            for record in self._store.list_runnable(self._partition, exits=False):
                if record.state == "active" and record.last_error != error.message:
                    self._store.update_strategy(record, last_error=error.message, last_error_code="")
            return False
        active = [
            record for record in self._evaluator.load_strategies(self._handle_missing_price) if self._can_run(record)
        ]
        due: list[tuple[StrategyRecord, Leg]] = []
        for record, decision in self._evaluator.fetch_decisions(active, self._handle_missing_price):
            self._no_price_since.pop(record.id, None)
            # A leg's error stays visible while that leg is due, or until its next run.
            is_postponed = decision.progress.get("due_at", 0) > time.time()
            if record.last_error and (record.last_error_code == _NO_PRICE or not (decision.leg or is_postponed)):
                record = self._store.update_strategy(record, last_error="", last_error_code="")
            if decision.leg and time.monotonic() >= self._retry_at[record.id]:
                due.append((record, decision.leg))
        # Waiting for the spacing here would keep the other orders from being evaluated.
        if due and not 0 <= time.time() - self._wallet.ledger.get_last_send_time() < SPACING_SECONDS:
            self._send_leg(*min(due, key=lambda each: self._retry_at[each[0].id]))
        return not self._has_unknown_launch

    def _can_run(self, record: StrategyRecord) -> bool:
        if record.state != "active":
            return False
        verdict = self._wallet.create_authorizer().check_strategy_approval(record)
        if verdict.outcome != "sign":
            self._event_log.end_strategy(record, "paused", verdict.reason)
        return verdict.outcome == "sign" and not self._legs.has_leg_in_flight(record)

    def _send_leg(self, record: StrategyRecord, leg: Leg) -> None:
        self._retry_at[record.id] = time.monotonic()  # so that the one served longest ago goes first
        request = RequestContext(_LEG_TIMEOUT_SECONDS)
        request.cancelled = get_current_request().cancelled
        with self._evaluator.isolate_errors(record, self._handle_failure), request:
            self._legs.send_leg(record, leg, self._evaluator.timestamp)
            self._taxed_since.pop(record.id, None)

    def _handle_missing_price(self, record: StrategyRecord, error: FlyError) -> None:
        """It shows at once, and is notified once it has lasted."""
        self._has_unknown_launch |= error.code == "unknown_launch"
        since = self._no_price_since.setdefault(record.id, time.monotonic())
        last_error = f"It has no price, so nothing can trigger. {error.message}"
        is_lasting = time.monotonic() - since >= _NOTIFY_AFTER_SECONDS
        if not record.last_error or is_lasting:
            self._store.update_strategy(record, ("active",), last_error=last_error, last_error_code=_NO_PRICE)
        if is_lasting:
            self._no_price_since[record.id] = float("inf")
            self._event_log.record_event(record, "failed", last_error, code=error.code)

    def _report_lasting_tax(self, record: StrategyRecord, error: FlyError) -> None:
        """Once. A launch's own snipe tax ends within seconds, and is retried without a notification."""
        if time.monotonic() - self._taxed_since.setdefault(record.id, time.monotonic()) >= _NOTIFY_AFTER_SECONDS:
            self._taxed_since[record.id] = float("inf")
            message = f"A snipe tax has blocked its buy for {_NOTIFY_AFTER_SECONDS} s. It is retried until it passes."
            self._event_log.record_event(record, "failed", message, code=error.code)

    def _handle_failure(self, record: StrategyRecord, error: FlyError) -> None:
        details = {"code": error.code} | {
            key: error.details[key] for key in ("tx_hash", "outside_text") if error.details.get(key)
        }
        record = self._store.update_strategy(record, ("active",), last_error=error.message, last_error_code=error.code)
        if error.code == "snipe_tax":
            self._report_lasting_tax(record, error)
        missed_limit = record.kind == "limit" and error.code == "price_moved" and error.funds_moved == "no"
        if error.error_class & (ErrorClass.TRANSIENT | ErrorClass.SUSPENDED) or missed_limit:
            backoff_seconds = _RETRY_SECONDS
        elif ErrorClass.SLOW_NODE in error.error_class:
            self._event_log.record_event(record, "delayed", error.message, **details)
            backoff_seconds = _SLOW_NODE_BACKOFF_SECONDS
        elif ErrorClass.CAP in error.error_class:
            self._event_log.record_event(record, "skipped", error.message, **details)
            backoff_seconds = record.terms.get("interval", _MAX_BACKOFF_SECONDS)
            self._store.update_strategy(
                record, progress=record.progress | {"due_at": int(time.time()) + backoff_seconds}
            )
        else:
            record = self._store.update_strategy(record, failures=record.failures + 1)
            self._event_log.record_event(record, "failed", error.message, **details)
            backoff_seconds = 2 ** (record.failures - 1)
            if record.failures >= _FAILURES_TO_PAUSE:
                reason = f"{_FAILURES_TO_PAUSE} legs in a row failed. The last: {error.message}"
                self._event_log.end_strategy(record, "paused", reason)
        self._retry_at[record.id] = time.monotonic() + min(backoff_seconds, _MAX_BACKOFF_SECONDS)
