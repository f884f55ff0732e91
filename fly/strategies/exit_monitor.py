"""Sets, notifies and clears each exit's `last_error`. Its watchdog reports an exit that the loop has not served."""

import os
import threading
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime

from fly.core.errors import FlyError
from fly.strategies.alerts import CANNOT_SELL, UnsavedErrors
from fly.strategies.event_log import EventLog
from fly.strategies.locks import get_partition_lock_path
from fly.trading.hot_wallet import HotWallet
from fly.trading.ledger_queries import claim_once
from fly.wallet.locks import is_locked_exclusively
from fly.wallet.strategy_records import LIVE_STATES, StrategyRecord

_MAX_UNSERVED_SECONDS = 15
# A suspended machine, or a clock that jumps, is not a stall.
_MAX_WATCHDOG_STEP_SECONDS = 5
_EXPIRY_WARNING_SECONDS = (3600, 86_400)
_UNSERVED = FlyError("delayed", "A request to the node or an earlier transaction is still pending.")
_STALLED = FlyError("stalled", "The process that runs exits has stopped responding. Resume it or end it.")


class ExitMonitor:
    def __init__(self, wallet: HotWallet, event_log: EventLog, unsaved_errors: UnsavedErrors) -> None:
        self.is_leader = False  # this process holds the partition's exit lock
        self._wallet = wallet
        self._event_log = event_log
        self._store = event_log.store
        self._unsaved_errors = unsaved_errors
        self._partition = wallet.started_partition
        self._lock = threading.RLock()
        self._exits: dict[str, StrategyRecord] = {}  # kept so that they can be reported when the ledger cannot be read
        self._unserved_seconds: dict[str, float] = {}
        self._errors: dict[str, FlyError] = {}  # the latest, of each exit that is not served
        self._failure_counts = Counter[str]()
        self._unsaved_codes: dict[str, str] = {}
        self._warned: set[str] = set()

    def track_exits(self) -> None:
        live = {each.id: each for each in self._store.list_live(self._partition) if each.is_exit}
        with self._lock:
            for strategy_id in self._exits.keys() - live.keys():
                if self._store.get_strategy(strategy_id) is None:
                    message = "The ledger was replaced, and this exit is no longer in it."
                    self._event_log.record_event(self._exits[strategy_id], "unguarded", message)
                self.mark_served(strategy_id)
                self.mark_healthy(strategy_id)
            self._exits = live

    def has_exits(self) -> bool:
        return bool(self._exits)

    def get_failures(self) -> frozenset[tuple[str, bool]]:
        """Each exit that this instance could not sell or price, and whether it has triggered."""
        failing = (
            each
            for each in self._exits.values()
            if each.last_error and (each.id in self._errors or self._failure_counts[each.id])
        )
        return frozenset((each.id, "closing" in each.progress) for each in failing)

    def mark_served(self, strategy_id: str) -> None:
        """The exit has a price and nothing to sell, or has sold."""
        self._unserved_seconds.pop(strategy_id, None)
        self._errors.pop(strategy_id, None)

    def mark_healthy(self, strategy_id: str) -> None:
        for by_exit in (self._failure_counts, self._unsaved_codes, self._unsaved_errors):
            by_exit.pop(strategy_id, None)

    def is_blocked(self, record: StrategyRecord) -> bool:
        return bool(record.last_error or self._failure_counts[record.id] or record.id in self._unsaved_codes)

    def defer_error(self, record: StrategyRecord, error: FlyError) -> None:
        """For what usually passes within seconds. The watchdog reports it otherwise."""
        self._errors[record.id] = error

    def handle_missing_price(self, record: StrategyRecord, error: FlyError) -> None:
        """It shows from the second tick, and is notified once it has lasted."""
        error = FlyError(error.code, f"It has no price, so nothing can trigger. {error.message}")
        is_lasting = record.id in self._errors or self._unserved_seconds.get(record.id, 0) > _MAX_WATCHDOG_STEP_SECONDS
        if is_lasting and not record.last_error:
            with suppress(FlyError):
                self._store.update_strategy(record, LIVE_STATES, last_error=f"{CANNOT_SELL} {error.message}")
        self.defer_error(record, error)

    def handle_blocking_error(self, record: StrategyRecord, error: FlyError) -> None:
        """Reported the second time in a row: a single one may come from a file being saved or a sale being mined."""
        self._failure_counts[record.id] += 1
        if self._failure_counts[record.id] > 1:
            self.report_blocked(record, error)

    def report_blocked(
        self, record: StrategyRecord, error: FlyError, trigger: str = "", is_reminder: bool = False
    ) -> None:
        """Notifies each new cause once. `trigger` names the rule whose sale is due."""
        last_error = f"{CANNOT_SELL} {f'Its sale ({trigger}) is due. ' if trigger else ''}{error.message}"
        code = f"{error.code}:due" if trigger else error.code
        details = {key: error.details[key] for key in ("tx_hash", "outside_text") if error.details.get(key)}
        with self._lock:
            with suppress(FlyError):
                record = self._store.get_strategy(record.id) or record
            is_new = code != self._unsaved_codes.get(record.id, record.last_error_code)
            if record.state not in LIVE_STATES or not (is_new or is_reminder):
                return
            try:
                self._event_log.record_event(record, "failed", last_error, code=error.code, **details)
                self._store.update_strategy(record, LIVE_STATES, last_error=last_error, last_error_code=code)
                self._unsaved_codes.pop(record.id, None)
                self._unsaved_errors.pop(record.id, None)
            except FlyError:
                self._unsaved_codes[record.id], self._unsaved_errors[record.id] = code, last_error

    def report_all_blocked(self, error: FlyError) -> None:
        for record in tuple(self._exits.values()):
            self.handle_blocking_error(record, error)

    def clear_error(self, record: StrategyRecord) -> None:
        """After the exit's sale has passed the protection check."""
        with self._lock, self._wallet.ledger.database.write_transaction(durable=False):
            current = self._store.get_strategy(record.id) or record
            if current.last_error or current.failures:
                self._store.update_strategy(current, last_error="", last_error_code="", failures=0)
            if current.state in LIVE_STATES and (current.last_error_code or record.id in self._unsaved_codes):
                self._event_log.record_event(current, "protected", "It can sell again.")
        self.mark_healthy(record.id)

    def warn_of_expiry(self, record: StrategyRecord, subject: str, expires_at: int) -> None:
        seconds_left = expires_at - time.time()
        threshold = next((each for each in _EXPIRY_WARNING_SECONDS if 0 < seconds_left <= each), None)
        if threshold and (key := f"expiry:{expires_at}:{threshold}") not in self._warned:
            with self._wallet.ledger.database.write_transaction():
                if claim_once(self._wallet.ledger, key):
                    when = f"{datetime.fromtimestamp(expires_at, UTC):%Y-%m-%d %H:%M} UTC"
                    message = f"{subject} expires at {when}, in {int(seconds_left // 60)} minutes."
                    self._event_log.record_event(record, "expiring", f"{message} No exit can sell after that.")
            self._warned.add(key)

    def run_watchdog(self, stop_event: threading.Event) -> None:
        """On a thread of its own. The leader's also signals, through its lock file's timestamp, that it is running."""
        lock_path, last_time = (
            get_partition_lock_path(self._wallet.ledger.database, "exits", self._partition),
            time.monotonic(),
        )
        last_heartbeat, silent_checks = 0, 0
        while not stop_event.wait(1):
            elapsed, last_time = min(time.monotonic() - last_time, _MAX_WATCHDOG_STEP_SECONDS), time.monotonic()
            with suppress(OSError, FlyError):
                if self.is_leader:
                    silent_checks = 0
                    self._report_unserved(elapsed)
                    os.utime(lock_path)
                    continue
                self._report_handed_over(elapsed)
                heartbeat = os.stat(lock_path).st_mtime_ns
                last_heartbeat, silent_checks = heartbeat, silent_checks + 1 if heartbeat == last_heartbeat else 0
                if silent_checks == _MAX_UNSERVED_SECONDS and is_locked_exclusively(lock_path):
                    for record in self._exits.values():
                        if not record.last_error_code:
                            self.report_blocked(record, _STALLED)

    def _report_handed_over(self, elapsed: float) -> None:
        """An exit that this instance could not serve keeps ageing until another clears its `last_error`."""
        self.track_exits()
        for record in tuple(self._exits.values()):
            if not record.last_error:
                self.mark_served(record.id)
                self.mark_healthy(record.id)
        self._report_unserved(elapsed)

    def _report_unserved(self, elapsed: float) -> None:
        for record in tuple(self._exits.values()):
            seconds = self._unserved_seconds[record.id] = self._unserved_seconds.get(record.id, 0) + elapsed
            if seconds >= _MAX_UNSERVED_SECONDS and not record.last_error_code and record.id not in self._unsaved_codes:
                error = self._errors.get(record.id, _UNSERVED)
                self.report_blocked(record, error, record.progress.get("closing", ""))
