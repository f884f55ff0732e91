"""Authorizes a liquidation and stores it, with its cancellations and all its sales, in one ledger transaction."""

from collections.abc import Iterator

from fly.amounts import Asset
from fly.core.errors import FlyError
from fly.core.request_context import get_current_request
from fly.execution.approval import ApprovalService
from fly.execution.idempotency import validate_op_id
from fly.execution.prepared_store import PreparedEntry, PreparedStore
from fly.rules.evaluate import Verdict
from fly.rules.policy import UNLIMITED
from fly.strategies.activation import Activation, find_retried_strategy
from fly.strategies.background import BackgroundLauncher
from fly.strategies.event_log import EventLog
from fly.strategies.kinds import LIQUIDATE, encode_terms, is_liquidation_sale
from fly.strategies.kinds.liquidation_sale import TRIGGER, LiquidationSale
from fly.strategies.liquidation.holdings import list_unsettled_buys, load_positions, select_proceeds_asset
from fly.strategies.liquidation.planner import LiquidationPlan, LiquidationPlanner
from fly.strategies.market_data import LiveMarket
from fly.strategies.person_approval import check_person_approval
from fly.strategies.records import add_running_policies, create_record
from fly.trading.plans import create_prepared_id
from fly.trading.positions import Position, PositionTrade
from fly.wallet.kill_switch import require_running
from fly.wallet.send_lock import acquire_exit_send_lock
from fly.wallet.signer import PolicyError
from fly.wallet.strategy_records import LIVE_STATES, StrategyRecord

_REQUEST_KEY = ascii((LIQUIDATE, None, []))
_BOUGHT_LATER = "It was bought after the plan was made. Liquidate again."
_BUY_UNSETTLED = "A buy of it was still unsettled. Liquidate again if that is mined."


class Liquidator:
    def __init__(
        self,
        market: LiveMarket,
        background: BackgroundLauncher,
        event_log: EventLog,
        prepared_store: PreparedStore,
        approvals: ApprovalService,
    ) -> None:
        self._market = market
        self._wallet = market.wallet
        self._planner = LiquidationPlanner(market, background)
        self._background = background
        self._event_log = event_log
        self._store = event_log.store
        self._prepared_store = prepared_store
        self._approvals = approvals

    def prepare_liquidation(self) -> LiquidationPlan:
        try:
            self._require_allowed()
        except FlyError as error:
            raise PolicyError(Verdict("reject", error.code, error.message)) from None
        plan = self._planner.plan_liquidation()
        self._prepared_store.put(plan.prepared_id, plan)
        return plan._replace(verdict=self._authorize(plan))

    def activate_liquidation(self, entry: PreparedEntry[LiquidationPlan], op_id: str | None) -> Activation:
        """A repeat with a new plan needs no check for an undelivered result: it takes over the earlier one's sales."""
        wallet, plan = self._wallet, entry.item
        validate_op_id(op_id)
        if earlier := find_retried_strategy(wallet, plan.prepared_id, _REQUEST_KEY, op_id):
            return Activation(earlier, is_replayed=True)
        entry.expiry.raise_if_expired()
        self._require_allowed()
        if (verdict := self._authorize(plan)).needs:
            self._approvals.file_message_request(plan.prepared_id, plan.summary, verdict)
            self._approvals.request_user_approval(plan.prepared_id, plan.summary, verdict)
        with (
            self._background.ensure_process(wallet.policy.allow_strategies) as warnings,
            acquire_exit_send_lock(wallet.ledger),  # lets a buy that is being sent settle first
            wallet.ledger.database.write_transaction(),
        ):
            if earlier := find_retried_strategy(wallet, plan.prepared_id, _REQUEST_KEY, op_id):
                return Activation(earlier, is_replayed=True)
            get_current_request().raise_if_ended()
            entry.expiry.raise_if_expired()
            self._require_allowed()
            if (verdict := self._authorize(plan)).needs:
                raise PolicyError(verdict)
            record = self._store_liquidation(plan, op_id)
        return Activation(record, warnings=warnings)

    def _require_allowed(self) -> None:
        """From the terminal it is a sale, which needs no strategies and passes `fly stop --allow-exits`."""
        wallet, is_terminal = self._wallet, self._wallet.caller == "terminal"
        require_running(is_exit=is_terminal)
        settings = wallet.watcher.reload()
        wallet.signer.require_strategies_allowed(
            settings, wallet.started_partition.dry_run, wallet.caller if is_terminal else ""
        )

    def _authorize(self, plan: LiquidationPlan) -> Verdict:
        wallet, exposure = self._wallet, {each.asset: each.amount for each in plan.holdings}
        exposure |= dict.fromkeys(map(Asset, plan.buyer_tokens), UNLIMITED)
        verdict = wallet.create_authorizer().authorize_message(plan.prepared_id, plan.summary, exposure)
        affected = [*self._store.list_live(wallet.partition), *self._planner.list_cancelled_strategies(())]
        return (
            verdict
            if verdict.needs
            else check_person_approval(wallet, affected, plan.prepared_id, plan.summary, "a liquidation")
        )

    def _store_liquidation(self, plan: LiquidationPlan, op_id: str | None) -> StrategyRecord:
        wallet, positions = self._wallet, load_positions(self._wallet)
        sales = {sale.token: sale for sale in self._build_sales(plan, positions) if sale.amount > 0}
        record = create_record(
            wallet, LIQUIDATE, {"excluded": plan.excluded | self._find_new_buys(plan, positions, sales)}
        )
        record = add_running_policies(wallet, record)._replace(
            prepared_id=plan.prepared_id, op_id=op_id, request=_REQUEST_KEY
        )
        cancelled = self._planner.list_cancelled_strategies(sales)
        for each in cancelled:
            self._event_log.end_strategy(
                each, "cancelled", f"The liquidation {record.id} cancelled it.", (*LIVE_STATES, "paused")
            )
        for each in self._store.list_live(wallet.partition):
            # One with a transaction in flight stays, since only it may replace that transaction.
            if is_liquidation_sale(each) and each.token in sales and not each.leg:
                self._event_log.end_strategy(each, "expired", f"The liquidation {record.id} took over.")
        self._store.save_strategy(record)
        for sale in sales.values():
            sale_record = create_record(wallet, "exit", encode_terms("exit", sale))
            self._store.save_strategy(
                sale_record._replace(
                    prepared_id=create_prepared_id(*sale.list_id_fields(self._market)),
                    parent=record.id,
                    policies=record.policies,
                    progress={"closing": TRIGGER},
                )
            )
        message = f"Tokens to sell: {len(sales)}. Strategies cancelled: {len(cancelled)}."
        self._event_log.record_event(record, "activated", message)
        return self._event_log.finish_liquidation(record)

    def _build_sales(self, plan: LiquidationPlan, positions: dict[str, Position]) -> Iterator[LiquidationSale]:
        """The planned amounts, less what was sold since, and with what the cancelled strategies have bought since."""
        holdings = {each.asset.address: each for each in plan.holdings}
        for token in dict.fromkeys((*holdings, *plan.buyer_tokens)):
            if not (position := positions.get(token)):
                continue
            holding, planned = holdings.get(token), plan.positions.get(token, Position([]))
            planned_amount = holding.amount if holding else 0
            missing_amount, planned_operations = (
                planned.tokens - planned_amount,
                {each.operation for each in planned.trades},
            )
            new_trades = [each for each in position.trades if each.operation not in planned_operations]
            bought = sum(
                each.tokens for each in new_trades if token in plan.buyer_tokens and self._is_strategy_buy(each)
            )
            amount = max(0, min(position.tokens - missing_amount, planned_amount + bought))
            asset_out = (holding.asset_out if holding else select_proceeds_asset(self._market, position)).address
            costs = position.compute_cost(amount)
            cost = costs[asset_out] if len(costs) == 1 else 0
            yield LiquidationSale(token, amount, cost, missing_amount, position.trades[-1].nonce, asset_out)

    def _is_strategy_buy(self, trade: PositionTrade) -> bool:
        operation = self._wallet.ledger.get_operation(trade.operation)
        return trade.tokens > 0 and operation is not None and operation.caller == "strategy"

    def _find_new_buys(
        self, plan: LiquidationPlan, positions: dict[str, Position], sales: dict[str, LiquidationSale]
    ) -> dict[str, str]:
        """By token: why a part that the plan did not show is not sold."""
        reasons = {}
        for token, position in positions.items():
            sale, planned = sales.get(token), plan.positions.get(token, Position([]))
            if position.tokens > (sale.amount + sale.missing_amount if sale else planned.tokens):
                reasons[token] = _BOUGHT_LATER
        return reasons | dict.fromkeys(list_unsettled_buys(self._wallet), _BUY_UNSETTLED)
