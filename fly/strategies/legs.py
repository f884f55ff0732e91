"""Plans and sends one leg of a strategy."""

import time
from functools import partial

from fly.core.errors import FlyError
from fly.execution.executor import Executor
from fly.execution.idempotency import OperationLog
from fly.execution.tracker import Tracker
from fly.rules.intent import Intent
from fly.strategies.attached_exit import AttachedExitService
from fly.strategies.base import Leg, LegFill
from fly.strategies.bookkeeping import LegBookkeeper, describe_fill, is_trade_final
from fly.strategies.kinds import is_liquidation_sale
from fly.strategies.kinds.exit import SIMULATED_KEY
from fly.strategies.store import StrategyStore
from fly.trading.hot_wallet import HotWallet
from fly.trading.plans import DEFAULT_SLIPPAGE_BPS, PreparedPlan
from fly.trading.quoter import Quoter
from fly.trading.swap import OrderPlanner
from fly.wallet.kill_switch import require_running
from fly.wallet.replacement import can_exit_replace
from fly.wallet.send_lock import acquire_exit_send_lock, acquire_send_lock
from fly.wallet.signer import Expiry, PolicyError, SendAttempt
from fly.wallet.strategy_records import StrategyRecord


class LegSender:
    def __init__(
        self,
        wallet: HotWallet,
        quoter: Quoter,
        order_planner: OrderPlanner,
        attached_exits: AttachedExitService,
        bookkeeper: LegBookkeeper,
        operations: OperationLog,
        tracker: Tracker,
        executor: Executor,
    ) -> None:
        self._wallet = wallet
        self._store = StrategyStore(wallet.ledger.database)
        self._quoter = quoter
        self._order_planner = order_planner
        self._attached_exits = attached_exits
        self._bookkeeper = bookkeeper
        self._operations = operations
        self._tracker = tracker
        self._executor = executor

    def send_leg(self, record: StrategyRecord, leg: Leg, timestamp: int) -> None:
        """Raises FlyError unless the leg has filled."""
        require_running(record.is_exit)
        if record.dry_run:
            self._record_dry_run(record, leg, timestamp)
            return
        ledger, op_id = self._wallet.ledger, record.leg_op_id
        with acquire_exit_send_lock(ledger) if record.is_exit else acquire_send_lock(ledger, leg.order.kind == "sell"):
            blocking = self._tracker.reconcile_transactions(resend=not record.is_exit)
            if record.leg and self._bookkeeper.book_leg(record).fills != record.fills:
                return
            for transaction in blocking:
                if not (record.is_exit and can_exit_replace(ledger, transaction, op_id, time.time())):
                    raise self._operations.create_pending_error(transaction)
            if record.is_exit and leg.order.amount_spec.amount > self._wallet.get_position(record.token).tokens:
                raise FlyError("strategy_stopped", "Another sale of this token was mined since this leg was decided.")
            # Only now, so that no wait comes between the quote and the signature.
            plan = self.plan_leg(record, leg).plan._replace(fingerprint=op_id)
            update_strategies = self._attached_exits.build_sign_hook(plan)

            def before_sign(step_index: int, intent: Intent) -> None:
                current = self._store.get_strategy(record.id)
                is_filled = any(is_trade_final(operation) for operation in ledger.list_by_op_id(op_id))
                is_unchanged = current and (current.fills, current.terms) == (record.fills, record.terms)
                if not (current and is_unchanged and current.state == "active") or is_filled:
                    raise FlyError("strategy_stopped", "The strategy stopped or changed before this leg was signed.")
                self._store.update_strategy(record, leg=leg.reason, leg_rule=leg.rule)
                update_strategies(step_index, intent)

            attempt = SendAttempt(plan, Expiry.from_now(), op_id, before_sign)
            if is_liquidation_sale(record):  # the signer exempts the terminal's from FLY_ALLOW_STRATEGIES
                attempt = attempt._replace(caller=self._wallet.caller)
            # A liquidation's speed is bounded by the node's rate limit, so each request saved counts.
            report = self._executor.execute_plan(attempt, blocking, reuses_simulation=is_liquidation_sale(record))
        if self._bookkeeper.book_leg(self._store.get_strategy(record.id) or record).fills == record.fills:
            details = {"tx_hash": report.tx_hash, "outside_text": report.node_error}
            raise FlyError(report.status, report.message, report.funds_moved, **details)

    def plan_leg(self, record: StrategyRecord, leg: Leg) -> PreparedPlan:
        """Raises FlyError unless the signer would sign the plan now."""
        max_bps = min(policy.max_slippage_bps for policy in (self._wallet.policy, *record.get_policies()))
        slippage_bps = max_bps if leg.is_urgent else min(max_bps, DEFAULT_SLIPPAGE_BPS)
        plan_order = partial(self._order_planner.plan_order, leg.order, None, slippage_bps, leg.min_rate, record)
        rules = record.terms.get("exit_rules")
        prepared = self._attached_exits.attach_exit(leg.order, plan_order, rules, record.id) if rules else plan_order()
        if prepared.verdict.outcome != "sign":
            raise PolicyError(prepared.verdict)
        if is_liquidation_sale(record):
            self._require_gas_for_exits(record, prepared)
        return prepared

    def _require_gas_for_exits(self, sale: StrategyRecord, prepared: PreparedPlan) -> None:
        """A liquidation's sale of a token without an exit must leave the gas that live exits have reserved."""
        tokens = {each.token for each in self._store.list_live_exits() if each.reserved_gas}
        if tokens and sale.token not in tokens:
            gas = sum(step.gas for step in prepared.plan.steps)
            verdict = self._wallet.create_authorizer().check_exit_reserve(gas, prepared.chain_state)
            if verdict.outcome != "sign":
                raise PolicyError(verdict)

    def has_leg_in_flight(self, record: StrategyRecord) -> bool:
        operations = self._wallet.ledger.list_by_op_id(record.leg_op_id) if record.leg else []
        return any(operation.status == "unknown" and not operation.is_expired(time.time()) for operation in operations)

    def _record_dry_run(self, record: StrategyRecord, leg: Leg, timestamp: int) -> None:
        order = leg.order
        if record.progress.get(SIMULATED_KEY):
            amount_in, amount_out = order.amount_spec.amount, self._quoter.fetch_quote(order).amount_out
        else:
            prepared = self.plan_leg(record, leg)
            amount_in, amount_out = prepared.intent.amount_in, prepared.plan.expected_out
        fill = LegFill(leg.rule, amount_in, amount_out, timestamp)
        message = f"Would have traded {describe_fill(record, leg.reason, order.asset_in, order.asset_out, fill)}"
        self._bookkeeper.record_fill(record, fill, "dry_run", message)
