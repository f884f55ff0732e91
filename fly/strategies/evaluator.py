"""The part of a tick that all strategies share: book earlier legs, fetch the market once and apply each decision."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from fly.core.errors import FlyError
from fly.core.redact import log_crash
from fly.core.request_context import Priority, RequestContext
from fly.evm.batch import Deferred
from fly.evm.hashing import ZERO_ADDRESS
from fly.execution.tracker import Tracker
from fly.strategies.base import Decision
from fly.strategies.bookkeeping import LegBookkeeper
from fly.strategies.event_log import EventLog
from fly.strategies.kinds import decode_terms, is_liquidation_sale
from fly.strategies.market_data import LiveMarket, LiveMarketData
from fly.trading.hot_wallet import HotWallet
from fly.wallet.send_lock import is_sending
from fly.wallet.strategy_records import StrategyRecord

_RECONCILE_INTERVAL_SECONDS = 2
_REQUEST_TIMEOUT_SECONDS = 10

# Receives each strategy that could not be evaluated.
type ErrorHandler = Callable[[StrategyRecord, FlyError], None]


class StrategyEvaluator:
    def __init__(
        self,
        wallet: HotWallet,
        market: LiveMarket,
        event_log: EventLog,
        bookkeeper: LegBookkeeper,
        tracker: Tracker,
        is_for_exits: bool,
    ) -> None:
        self.curve_tokens: set[str] = set()
        self.snapshot: LiveMarketData | None = None  # the latest
        self.has_market_data = True  # the latest request for prices succeeded
        self._wallet = wallet
        self._market = market
        self._event_log = event_log
        self._store = event_log.store
        self._bookkeeper = bookkeeper
        self._tracker = tracker
        self._is_for_exits = is_for_exits
        self._priority = Priority.SEND if is_for_exits else Priority.TOOL
        self._reconcile_at = 0.0

    @property
    def timestamp(self) -> int:
        return self.snapshot.timestamp if self.snapshot else 0

    def load_strategies(self, on_error: ErrorHandler) -> list[StrategyRecord]:
        """With each earlier leg and each attached exit's buy booked."""
        ledger, loaded = self._wallet.ledger, []
        records = self._store.list_runnable(self._wallet.started_partition, self._is_for_exits)
        is_due = records and time.monotonic() >= self._reconcile_at
        if is_due and ledger.list_pending_transactions() and not is_sending(ledger):
            self._reconcile_at = time.monotonic() + _RECONCILE_INTERVAL_SECONDS
            with RequestContext(_REQUEST_TIMEOUT_SECONDS, self._priority):
                self._tracker.reconcile_transactions(resend=True, wait=False)
        for record in records:
            with self.isolate_errors(record, on_error):
                if record.state == "waiting":
                    record = self._bookkeeper.activate_attached_exit(record)
                loaded.append(self._bookkeeper.book_leg(record) if record.leg else record)
        return loaded

    def fetch_decisions(
        self, records: list[StrategyRecord], on_error: ErrorHandler
    ) -> list[tuple[StrategyRecord, Decision]]:
        """In one request. Only for those that are still active once their decision is stored."""
        if not records:
            return []
        requested, decided = [], []
        symbols: dict[str, Deferred[bytes | None]] = {}
        with RequestContext(_REQUEST_TIMEOUT_SECONDS, self._priority):
            try:
                self.snapshot = snapshot = self._market.create_snapshot(self.curve_tokens)
                # Together, so that tokens that their factory no longer reports cannot use up the timeout.
                tokens = {each.token for each in records if not self._market.is_listed(each.token)}
                launches = self._market.launchpads.fetch_launches(tokens - {ZERO_ADDRESS})
                for record in records:
                    with self.isolate_errors(record, on_error):
                        if record.token in launches:
                            launches[record.token].get_result()
                        strategy = decode_terms(record.kind, record.terms)
                        requested.append((record, strategy.request_decision(snapshot, record.progress)))
                        if record.token not in (ZERO_ADDRESS, *symbols):
                            symbols[record.token] = snapshot.request_symbol(record.token)
                snapshot.fetch_snapshot()
                self.has_market_data = True
            except FlyError as error:
                self.has_market_data = False
                for record in records:
                    on_error(record, error)
                return []
            self._event_log.token_symbols.update({token: symbol.get_result() for token, symbol in symbols.items()})
            for record, deferred_decision in requested:
                with self.isolate_errors(record, on_error):
                    decision = deferred_decision.get_result()
                    if (record := self._apply_decision(record, decision)).state == "active":
                        decided.append((record, decision))
        return decided

    @contextmanager
    def isolate_errors(self, record: StrategyRecord, on_error: ErrorHandler) -> Iterator[None]:
        """No strategy's error stops the others."""
        try:
            yield
        except FlyError as error:
            on_error(record, error)
        except Exception:
            log_crash()
            message = "Its stored terms are damaged, or Fly hit a bug; see the log."
            if record.is_exit:  # pausing would leave the position unprotected
                on_error(record, FlyError("internal", message))
            else:
                with suppress(FlyError):
                    self._event_log.end_strategy(record, "paused", message)

    def _apply_decision(self, before: StrategyRecord, decision: Decision) -> StrategyRecord:
        if decision.progress == before.progress and not (decision.note or decision.final_state):
            return before
        with self._wallet.ledger.database.write_transaction(durable=bool(decision.final_state)):
            current = self._store.get_strategy(before.id)
            if current is None or (current.progress, current.fills, current.terms) != (
                before.progress,
                before.fills,
                before.terms,
            ):
                raise FlyError("strategy_stopped", "The strategy changed while it was being evaluated.")
            record = self._store.update_strategy(before, progress=decision.progress)
            if record.is_exit:
                trades = self._wallet.get_position(record.token).trades
                if trades and record.covered_amount < before.covered_amount:
                    self._store.save_checkpoint(before, trades[-1].operation)
                is_closing = "closing" in record.progress and "closing" not in before.progress
                if record.state == "active" and (is_closing or not record.covered_amount):
                    self._event_log.pause_buyers(record.partition, record.token)
            if decision.note:
                # During a liquidation, the token's exits are expected to shrink.
                is_alarm = record.is_exit and not any(map(is_liquidation_sale, self._wallet.list_exits(record.token)))
                self._event_log.record_event(record, "unguarded" if is_alarm else "skipped", decision.note)
            if decision.final_state:
                return self._event_log.end_strategy(record, decision.final_state, decision.note or "It has expired.")
        return record
