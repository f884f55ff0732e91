"""Applies to a strategy what the ledger has recorded of its legs and of its buy."""

import time

from fly.amounts import Asset, format_amount
from fly.strategies.base import AssetCatalog, LegFill
from fly.strategies.event_log import EventLog
from fly.strategies.kinds import decode_terms
from fly.strategies.kinds.exit import SIMULATED_KEY, ExitStrategy
from fly.strategies.kinds.liquidation_sale import LiquidationSale
from fly.strategies.records import estimate_exit_gas
from fly.trading.account import Account
from fly.trading.hot_wallet import HotWallet
from fly.wallet.records import Operation
from fly.wallet.strategy_records import StrategyRecord


class LegBookkeeper:
    def __init__(self, wallet: HotWallet, account: Account, assets: AssetCatalog, event_log: EventLog) -> None:
        self._wallet = wallet
        self._account = account
        self._assets = assets
        self._event_log = event_log
        self._store = event_log.store

    def book_leg(self, record: StrategyRecord) -> StrategyRecord:
        """The ledger is the source of truth, so a leg that was mined during a crash is booked here, once."""
        operations = self._wallet.ledger.list_by_op_id(record.leg_op_id)
        for operation in filter(is_trade_final, operations):
            intent, last = operation.intent, operation.transactions[-1]
            if operation.status == "ok":
                fill = LegFill(record.leg_rule, last.amount_in, last.amount_out, last.block_time)
                message = f"Traded {describe_fill(record, record.leg, intent.asset_in, intent.asset_out, fill)}"
                return self.record_fill(record, fill, "filled", message, operation)
            # It may have been mined, so it is never repeated. An exit learns what is left from the balance, but a
            # take-profit level must not sell twice.
            is_counted = not record.is_exit or record.leg_rule
            fill = LegFill(record.leg_rule, last.amount_in if is_counted else 0, 0, last.block_time)
            message = "The node cannot show whether this leg was mined. It is counted as made."
            return self.record_fill(record, fill, "failed", message, operation)
        # Until its nonce is used, even a rejected transaction is tracked.
        if any(each.status == "unknown" for operation in operations for each in operation.transactions):
            return record
        return self._store.update_strategy(record, leg="", leg_rule="")

    def activate_attached_exit(self, record: StrategyRecord) -> StrategyRecord:
        """An attached exit starts with what its buy actually paid and received."""
        buy = self._wallet.ledger.get_operation(record.prepared_id)
        if buy and buy.status == "ok":
            mined = buy.transactions[-1]
            terms = record.terms | {"tokens": mined.amount_out, "cost": mined.amount_in}
            terms |= {"since_nonce": mined.nonce, "bought_at": mined.block_time}
            return self._store.update_strategy(record, ("waiting",), state="active", terms=terms)
        if buy and buy.status == "dry_run":
            return self._store.update_strategy(record, ("waiting",), state="active", progress={SIMULATED_KEY: True})
        # A buy that stopped after its approval may still reach its last step.
        if buy and (buy.funds_moved == "unknown" or (buy.status == "not_sent" and not buy.is_expired(time.time()))):
            return record
        reason = "The buy that it was to cover was not mined."
        return self._event_log.end_strategy(record, "cancelled", reason, ("waiting",))

    def record_fill(
        self, record: StrategyRecord, fill: LegFill, event: str, message: str, operation: Operation | None = None
    ) -> StrategyRecord:
        strategy = decode_terms(record.kind, record.terms)
        progress = strategy.apply_fill(record.progress, fill)
        is_done, reserved_gas = not strategy.get_remaining_spend(self._assets, progress), 0
        if isinstance(strategy, ExitStrategy):
            reserved_gas = estimate_exit_gas(self._wallet, self._account, strategy, progress)
        cleared = {"leg": "", "leg_rule": "", "failures": 0, "last_error": "", "last_error_code": ""}
        with self._wallet.ledger.database.write_transaction():
            current = self._store.get_strategy(record.id)
            if current and (current.fills, current.terms) != (record.fills, record.terms):
                return current
            if operation:
                self._store.save_checkpoint(record, operation.id)
            booked = self._store.update_strategy(
                record, (), progress=progress, fills=record.fills + 1, reserved_gas=reserved_gas, **cleared
            )
            details = {"tx_hash": operation.transactions[-1].hash} if operation else {}
            self._event_log.record_event(booked, event, message, **details)
            if record.is_exit and not progress["held"]:
                self._event_log.pause_buyers(record.partition, record.token)
            if is_done and operation and isinstance(strategy, LiquidationSale):
                self._end_liquidated_exits(booked, strategy.missing_amount + booked.covered_amount, operation)
            if is_done:
                return self._event_log.end_strategy(booked, "done", "It has made its last trade.", ("active", "paused"))
            return booked

    def _end_liquidated_exits(self, sale: StrategyRecord, residual_amount: int, operation: Operation) -> None:
        """They would otherwise notify that their tokens are gone. `residual_amount` is what the ledger still counts."""
        position = self._wallet.get_position(sale.token)
        for record in self._store.list_token_exits(sale.partition, sale.token):
            is_idle = record.id != sale.id and record.state == "active" and not record.leg
            if is_idle and position.get_min_amount_since(record.terms["since_nonce"]) <= residual_amount:
                self._store.save_checkpoint(record, operation.id)
                self._event_log.end_strategy(record, "done", f"The liquidation {sale.parent} sold its tokens.")


def is_trade_final(operation: Operation) -> bool:
    """Whether the operation made its trade, or may have."""
    last = operation.transactions[-1]
    return last.step == operation.steps - 1 and last.status in ("ok", "lost")


def describe_fill(record: StrategyRecord, reason: str, asset_in: Asset, asset_out: Asset, fill: LegFill) -> str:
    trade = (
        f"{asset_in.format_with_symbol(fill.amount_in)} for {asset_out.format_with_symbol(fill.amount_out)} ({reason})"
    )
    strategy = decode_terms(record.kind, record.terms)
    if not isinstance(strategy, ExitStrategy | LiquidationSale) or not (cost := strategy.get_cost(fill.amount_in)):
        return f"{trade}."
    change, outcome = abs(fill.amount_out - cost), "profit" if fill.amount_out >= cost else "loss"
    percentage = format_amount(change * 1000 // cost, 1)
    return f"{trade}, a {outcome} of {asset_out.format_with_symbol(change)} ({percentage}%) before gas."
