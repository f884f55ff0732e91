"""Runs exits, on a loop of their own: sells what has triggered, and checks that the others could."""

import time
from collections import defaultdict
from contextlib import suppress
from functools import partial

from fly.core.errors import ErrorClass, FlyError
from fly.core.request_context import Priority, RequestContext, get_current_request
from fly.execution.tracker import Tracker
from fly.strategies.advance_approvals import AdvanceApprovals
from fly.strategies.base import Leg
from fly.strategies.evaluator import StrategyEvaluator
from fly.strategies.exit_monitor import ExitMonitor
from fly.strategies.kinds import decode_exit, is_liquidation_sale
from fly.strategies.kinds.exit import SIMULATED_KEY
from fly.strategies.ledger_sync import LedgerSync
from fly.strategies.legs import LegSender
from fly.strategies.liquidation.holdings import TOKENS_PER_CALL
from fly.strategies.records import estimate_exit_gas
from fly.strategies.store import StrategyStore
from fly.trading.account import Account
from fly.trading.hot_wallet import HotWallet
from fly.trading.quoter import Order
from fly.wallet.kill_switch import require_running
from fly.wallet.strategy_records import StrategyRecord

_CHECK_INTERVAL_SECONDS, _BLOCKED_CHECK_INTERVAL_SECONDS = 45, 3
_EXITS_PER_CHECK = 40  # each tick checks one exit for every so many, so that each is checked within a minute
_LEG_TIMEOUT_SECONDS, _CHECK_TIMEOUT_SECONDS = 20, 10
_MAX_BACKOFF_SECONDS, _FAST_RETRIES, _SLOW_BACKOFF_SECONDS = 8, 20, 60
# A sale that keeps failing is notified for each of its first failures, and then about once an hour.
_NOTIFIED_FAILURES, _REMINDER_INTERVAL = 4, 60
_HANDOVER_SECONDS, _HANDOVER_BACKOFF_SECONDS = 3, 600
_SYNC_INTERVAL_SECONDS, _UNLOCK_RETRY_SECONDS = 5, 30
# For so many seconds after a trade, how often to look for a reorganisation.
_REORG_POLL_SECONDS = ((60, 3), (900, 30))
# A liquidation's sales pause after this long, so that the other exits are polled.
_LIQUIDATION_SLICE_SECONDS = 4
_BUY_UNSETTLED = FlyError("pending", "Its buy is unsettled, so the amount to cover is not known.")


class ExitRunner:
    # With the three round trips of a sale, this keeps the median reaction under a second on the public RPC.
    tick_seconds = 0.7

    def __init__(
        self,
        wallet: HotWallet,
        account: Account,
        monitor: ExitMonitor,
        evaluator: StrategyEvaluator,
        legs: LegSender,
        approvals: AdvanceApprovals,
        tracker: Tracker,
        ledger_sync: LedgerSync,
    ) -> None:
        self.monitor = monitor
        self._wallet = wallet
        self._account = account
        self._partition = wallet.started_partition
        self._store = StrategyStore(wallet.ledger.database)
        self._evaluator = evaluator
        self._legs = legs
        self._approvals = approvals
        self._tracker = tracker
        self._ledger_sync = ledger_sync
        self._retry_at: defaultdict[str, float] = defaultdict(float)
        self._checked_at: defaultdict[str, float] = defaultdict(float)
        self._checked_policy = self._wallet.settings.effective_policy
        self._denial: FlyError | None = None
        self._unlock_error: FlyError | None = None
        self._failing_since: float | None = None
        self._handover_at: dict[frozenset[tuple[str, bool]], float] = {}
        self._sync_at = self._reorg_poll_at = self._unlock_at = 0.0

    def run_tick(self) -> bool:
        """False where this instance may not sign or cannot sell, so that another can take over."""
        try:
            self.monitor.track_exits()
            self._denial = self._find_denial()
            self._serve_exits()
        except FlyError as error:
            self.monitor.report_all_blocked(error)
            raise
        if self._denial:
            return self._denial.code == "stopped"
        return not self._should_hand_over()

    def _should_hand_over(self) -> bool:
        """Another instance may have a working node, or limits that allow the sale."""
        failures, now = self.monitor.get_failures(), time.monotonic()
        if not failures:
            self._failing_since = None
            return False
        self._failing_since = now if self._failing_since is None else self._failing_since
        # Where every instance is blocked, they must not keep handing the lock over.
        is_repeated = now < self._handover_at.get(failures, 0) and self._evaluator.has_market_data
        if is_repeated or now - self._failing_since < _HANDOVER_SECONDS:
            return False
        self._failing_since, self._handover_at = None, {failures: now + _HANDOVER_BACKOFF_SECONDS}
        return True

    def _serve_exits(self) -> None:
        if time.monotonic() >= self._sync_at:
            self._sync_at = time.monotonic() + _SYNC_INTERVAL_SECONDS
            self._ledger_sync.sync_ledger(reconcile=False)
        records = self._evaluator.load_strategies(self._handle_evaluation_error)
        for record in records:
            if record.state == "waiting":
                self.monitor.defer_error(record, _BUY_UNSETTLED)
        active = [record for record in records if record.state == "active"]
        sales = sorted(filter(is_liquidation_sale, active), key=lambda each: each.failures)
        # With strategies off, `fly liquidate` runs this loop for its own sales alone.
        is_sales_only = self._wallet.caller == "terminal" and not self._wallet.policy.allow_strategies
        polled = [each for each in active if not (is_liquidation_sale(each) or is_sales_only)] + sales[:TOKENS_PER_CALL]
        due: list[tuple[StrategyRecord, Leg]] = []
        idle: list[tuple[StrategyRecord, Order]] = []
        for record, decision in self._evaluator.fetch_decisions(polled, self._handle_evaluation_error):
            if decision.leg:
                due.append((record, decision.leg))
                continue
            self.monitor.mark_served(record.id)
            if blocking_error := self._denial or (
                FlyError("exit_blocked", decision.blocking_reason) if decision.blocking_reason else None
            ):
                self._checked_at[record.id] = 0
                self.monitor.handle_blocking_error(record, blocking_error)
            elif decision.closing_sale:
                idle.append((record, decision.closing_sale))
        has_sent = self._send_legs(due, sales)
        selling_tokens = {sale.token for sale in sales if not sale.last_error}
        unaffected = [(record, sale) for record, sale in idle if record.token not in selling_tokens]
        self._check_protection(unaffected, has_sent)
        if not (has_sent or is_sales_only):
            self._run_maintenance(active, [record for record, _ in idle])

    def _find_denial(self) -> FlyError | None:
        settings = self._wallet.watcher.reload()
        if settings.effective_policy != self._checked_policy:
            self._checked_at.clear()
        self._checked_policy = settings.effective_policy
        try:
            self._wallet.signer.require_strategies_allowed(settings, self._partition.dry_run, self._wallet.caller)
            require_running(is_exit=True)
        except FlyError as error:
            return error
        if time.monotonic() >= self._unlock_at and self.monitor.has_exits():
            try:
                self._wallet.signer.require_key()
                self._unlock_error = None
            except FlyError as error:  # each attempt may run the password command
                self._unlock_error, self._unlock_at = error, time.monotonic() + _UNLOCK_RETRY_SECONDS
        return self._unlock_error

    def _send_legs(self, due: list[tuple[StrategyRecord, Leg]], sales: list[StrategyRecord]) -> bool:
        """Every closing sale, those that have failed least first. A take-profit needs a fresh price, so only one."""
        has_sent, slice_end = False, time.monotonic() + _LIQUIDATION_SLICE_SECONDS
        for record, leg in sorted(due, key=lambda each: (not each[1].is_urgent, each[0].failures)):
            if self._denial and is_liquidation_sale(record) and not self._wallet.policy.allow_strategies:
                self.monitor.defer_error(record, self._denial)  # `fly liquidate` may be about to take over
            elif self._denial:
                self.monitor.report_blocked(record, self._denial, leg.reason)
            elif is_liquidation_sale(record) and time.monotonic() > slice_end:
                continue
            elif time.monotonic() >= self._retry_at[record.id] and (leg.is_urgent or not has_sent):
                has_sent, request = True, RequestContext(_LEG_TIMEOUT_SECONDS, Priority.SALE)
                request.cancelled = get_current_request().cancelled
                self._checked_at[record.id] = 0
                with self._evaluator.isolate_errors(record, partial(self._handle_failure, leg)), request:
                    self._legs.send_leg(record, leg, self._evaluator.timestamp)
                    # A liquidation's sales are not overdue while those ahead of them are being mined.
                    for served in (record, *(sale for sale in sales if not sale.last_error)):
                        self.monitor.mark_served(served.id)
                    self.monitor.mark_healthy(record.id)
        return has_sent

    def _handle_failure(self, leg: Leg, record: StrategyRecord, error: FlyError) -> None:
        self.monitor.defer_error(record, error)
        if ErrorClass.TRANSIENT in error.error_class:
            return
        failures, is_reminder = record.failures + 1, False
        with suppress(FlyError):
            self._store.update_strategy(record, failures=failures)
            is_reminder = failures <= _NOTIFIED_FAILURES or failures % _REMINDER_INTERVAL == 0
        self.monitor.report_blocked(record, error, leg.reason, is_reminder)
        # The first retry is immediate: in a falling market a fresh quote often succeeds.
        backoff_seconds = min(2 ** (min(failures, _FAST_RETRIES) - 1) - 1, _MAX_BACKOFF_SECONDS)
        is_rejected_often = failures > _FAST_RETRIES and "tx_hash" in error.details  # each attempt adds a ledger row
        self._retry_at[record.id] = time.monotonic() + (_SLOW_BACKOFF_SECONDS if is_rejected_often else backoff_seconds)

    def _handle_evaluation_error(self, record: StrategyRecord, error: FlyError) -> None:
        self._checked_at[record.id] = 0
        if self._denial or error.code in ("disk_full", "ledger_unwritable", "ledger_damaged", "internal"):
            self.monitor.handle_blocking_error(record, self._denial or error)
        else:
            self.monitor.handle_missing_price(record, error)

    def _check_protection(self, idle: list[tuple[StrategyRecord, Order]], is_busy: bool) -> None:
        """Plans and simulates the sale that each exit would send, under the rules that would sign it."""

        def is_due(record: StrategyRecord) -> bool:
            interval = _BLOCKED_CHECK_INTERVAL_SECONDS if self.monitor.is_blocked(record) else _CHECK_INTERVAL_SECONDS
            age = time.time() - self._checked_at[record.id]
            return not 0 <= age < (_CHECK_INTERVAL_SECONDS if is_busy else interval)

        due = sorted((each for each in idle if is_due(each[0])), key=lambda each: self._checked_at[each[0].id])
        for record, sale in due[: 1 + len(idle) // _EXITS_PER_CHECK]:
            is_suspect = self.monitor.is_blocked(record)
            self._checked_at[record.id] = time.time() if is_suspect else 0  # a first failure is confirmed at once
            with (
                self._evaluator.isolate_errors(record, self.monitor.handle_blocking_error),
                RequestContext(_CHECK_TIMEOUT_SECONDS),
            ):
                if not record.progress.get(SIMULATED_KEY):
                    self._legs.plan_leg(record, Leg(sale, "", is_urgent=True))
                # The write also shows that the ledger could record a sale.
                reserved_gas = estimate_exit_gas(
                    self._wallet, self._account, decode_exit(record.terms), record.progress
                )
                self._store.update_strategy(record, checked_at=time.time(), reserved_gas=reserved_gas)
                self.monitor.clear_error(record)
                self._checked_at[record.id] = time.time()

    def _run_maintenance(self, active: list[StrategyRecord], priced: list[StrategyRecord]) -> None:
        if self._partition.dry_run:
            return
        if active:
            self.monitor.warn_of_expiry(
                active[0], "The envelope in FLY_POLICY", self._wallet.settings.effective_policy.expires_at
            )
            if self._evaluator.snapshot:
                self.monitor.warn_of_expiry(active[0], "The session", self._evaluator.snapshot.account_expiry)
        trade_age = time.time() - self._store.get_last_checkpoint_time()
        interval = next((seconds for max_age, seconds in _REORG_POLL_SECONDS if trade_age < max_age), None)
        # Also at start, for a reorganisation that came while nothing ran.
        if (interval or not self._reorg_poll_at) and time.monotonic() >= self._reorg_poll_at:
            self._reorg_poll_at = time.monotonic() + (interval or 0)
            with suppress(FlyError), RequestContext(_CHECK_TIMEOUT_SECONDS):
                self._tracker.reset_reorged_transactions()
        if self._denial is None and self._account.is_direct:
            self._approvals.update_next_token(active, {record.id for record in priced}, self._evaluator.curve_tokens)
