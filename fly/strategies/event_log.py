"""Records a strategy's events and changes of state, each with its notification."""

import time
from typing import Any

from fly.core.redact import log_warning, redact_json
from fly.deployment import Deployment
from fly.evm.hashing import ZERO_ADDRESS, to_checksum_address
from fly.notifications.formatting import format_text, select_quotable_symbol
from fly.notifications.outbox import EXIT_EVENT, EXIT_FAILURE, ROUTINE, Outbox
from fly.settings.paper import PAPER_WALLET
from fly.strategies.kinds import LIQUIDATE, is_liquidation_sale
from fly.strategies.store import StrategyStore
from fly.wallet.database import Database
from fly.wallet.strategy_records import LIVE_STATES, SchedulerPartition, StrategyRecord

_NOTIFIED = ("filled", "failed", "paused", "dry_run", "reopened")
_EXIT_ALARMS = ("failed", "protected", "expiring", "unwatched")
_NOTIFIED_FOR_EXITS = (*_NOTIFIED, *_EXIT_ALARMS, "unguarded", "cancelled", "resumed", "changed")


class EventLog:
    def __init__(self, deployment: Deployment, database: Database, outbox: Outbox) -> None:
        self.store = StrategyStore(database)
        self.token_symbols: dict[str, bytes | None] = {}  # untrusted; of the tokens that strategies have priced
        self._deployment = deployment
        self._database = database
        self._outbox = outbox
        self._is_paper = database.wallet == PAPER_WALLET
        self._sender = "PAPER Fly" if self._is_paper else "Fly"

    def record_event(self, record: StrategyRecord, event: str, message: str, **details: Any) -> None:
        """`message` holds no untrusted text: it goes to chat services that would render it."""
        entry = redact_json({"at": int(time.time()), "event": event, "message": message, **details})
        # First, since an exit's failure is sent even when the ledger cannot be written.
        if record.kind == LIQUIDATE or event in (_NOTIFIED_FOR_EXITS if record.is_exit else _NOTIFIED):
            self._enqueue_notification(record, entry)
        self.store.append_event(record.id, entry)
        log_warning(f"{self._sender} {record.kind} {record.id} {event}: {entry['message']}")

    def end_strategy(
        self, record: StrategyRecord, state: str, reason: str, from_states: tuple[str, ...] = LIVE_STATES
    ) -> StrategyRecord:
        with self._database.write_transaction():
            current = self.store.get_strategy(record.id) or record
            if current.state not in from_states:
                return current
            ended = self.store.update_strategy(current, state=state, reason=reason, last_error="", last_error_code="")
            self.record_event(ended, state, reason)
            if is_liquidation_sale(ended) and (liquidation := self.store.get_strategy(ended.parent)):
                self.finish_liquidation(liquidation)
            for sale in self.store.list_children(ended.id) if ended.kind == LIQUIDATE else ():
                self.end_strategy(sale, state, reason)
        return ended

    def finish_liquidation(self, liquidation: StrategyRecord) -> StrategyRecord:
        """Ends it unless one of its sales is live."""
        sales = self.store.list_children(liquidation.id)
        if any(sale.state in LIVE_STATES for sale in sales):
            return liquidation
        unsold = {sale.token for sale in sales if sale.state != "done"} | liquidation.terms["excluded"].keys()
        sold_count = sum(sale.state == "done" and sale.fills > 0 for sale in sales)
        verb = "it would have sold" if liquidation.dry_run else "sold"
        return self.end_strategy(liquidation, "done", f"Tokens {verb}: {sold_count}. Left unsold: {len(unsold)}.")

    def pause_buyers(self, partition: SchedulerPartition, token: str, except_id: str = "") -> None:
        """After a full exit they would buy the token back."""
        reason = f"A full exit from {to_checksum_address(token)} was made, and this strategy would buy it back."
        for record in self.store.list_live(partition):
            if record.buys_token(token) and record.id != except_id:
                self.end_strategy(record, "paused", f"{reason} Resume it to continue.")

    def restore_strategies(self, operation_id: str) -> None:
        for record in self.store.restore_checkpoints(operation_id):
            message = f"A reorganisation removed a trade that it had counted. It is {record.state}."
            self.record_event(record, "reopened", message)
            parent = self.store.get_strategy(record.parent) if is_liquidation_sale(record) else None
            if parent and record.state == "active":
                self.store.update_strategy(parent, ("done",), state="active", reason="")

    def _enqueue_notification(self, record: StrategyRecord, entry: dict[str, Any]) -> None:
        explorer_url = "" if self._is_paper else self._deployment.explorer_url
        subject = f"{self._sender} {record.kind} {record.id}"
        if record.token != ZERO_ADDRESS:
            symbol = select_quotable_symbol(self.token_symbols.get(record.token), self._deployment)
            address = to_checksum_address(record.token)
            subject += f" on {symbol} ({address})" if symbol else f" on {address}"
        link = f"{explorer_url}/tx/{entry['tx_hash']}" if explorer_url and "tx_hash" in entry else ""
        text = format_text(f"{subject} {entry['event']}: {entry['message']}", link)
        # Slack and Telegram read `text`, and Discord reads `content`.
        payload = entry | {"strategy": record.id, "kind": record.kind, "text": text, "content": text}
        payload |= {"paper": True} if self._is_paper else {}
        payload.pop("outside_text", None)
        priority = ROUTINE
        if (record.is_exit or record.kind == LIQUIDATE) and not record.dry_run:
            priority = EXIT_FAILURE if entry["event"] in _EXIT_ALARMS else EXIT_EVENT
        self._outbox.enqueue(payload, priority)
