"""Fills a paper plan from the chain's state after the delay of a real send. Nothing is broadcast."""

import time
from collections.abc import Sequence
from typing import NamedTuple, Never

from fly.amounts import ETH, AmountSpec
from fly.core.errors import ErrorClass, FlyError
from fly.core.request_context import Priority, get_current_request
from fly.evm import methods
from fly.evm.hashing import ZERO_ADDRESS
from fly.evm.methods import Block
from fly.execution.executor import Executor
from fly.execution.idempotency import OperationLog
from fly.execution.price_moves import explain_price_move
from fly.execution.reports import OperationReport
from fly.execution.tracker import Tracker
from fly.launchpads.registry import LaunchpadRegistry
from fly.paper.chain import PaperChainClient
from fly.paper.sale_simulation import find_sale_error
from fly.paper.store import PaperState, PaperStore
from fly.rules.decoders.plan import decode_step
from fly.rules.evaluate import Verdict, decode_plan_or_reject
from fly.rules.intent import Intent
from fly.rules.plan import Plan
from fly.settings.paper import PAPER_WALLET, create_paper_refusal
from fly.strategies.market_data import MAX_HEAD_AGE_SECONDS
from fly.trading.hot_wallet import HotWallet
from fly.trading.planner import compute_gas_used, compute_max_fee
from fly.trading.quoter import Order, Quote, Quoter
from fly.wallet.authorizer import ChainState
from fly.wallet.records import TransactionRecord
from fly.wallet.signer import PolicyError, SendAttempt

FILL_DELAY_SECONDS = 1.0
_LAG_BACKOFF_SECONDS = (0.2, 0.5, 1.0)


class _Outcome(NamedTuple):
    """What a plan's last step would do at one block."""

    head: Block  # with the timestamp of the state that was quoted
    amount_in: int
    amount_out: int
    pair_amount: int | None = None  # where the trade pays or receives another asset than its launch's pair
    error: FlyError | None = None  # why it would revert


class PaperTracker(Tracker):
    """A paper transaction is settled when it is recorded, and no reorganisation removes it."""

    def broadcast_and_wait(self, record: TransactionRecord, is_first: bool = False, is_exit: bool = False) -> Never:
        raise create_paper_refusal("broadcast", "it has no key")

    def reconcile_transactions(self, resend: bool = False, wait: bool = True) -> list[TransactionRecord]:
        return []

    def reset_reorged_transactions(self) -> None:
        pass


class PaperExecutor(Executor):
    _chain: PaperChainClient

    def __init__(
        self,
        chain: PaperChainClient,
        launchpads: LaunchpadRegistry,
        quoter: Quoter,
        wallet: HotWallet,
        tracker: Tracker,
        operations: OperationLog,
        store: PaperStore,
    ) -> None:
        super().__init__(chain, launchpads, quoter, wallet, tracker, operations)
        self._store = store

    def execute_plan(
        self,
        attempt: SendAttempt,
        replaced: Sequence[TransactionRecord] = (),
        fixed_fee: int = 0,
        reuses_simulation: bool = False,
    ) -> OperationReport:
        """As in a real send, a plan that fails at once costs nothing, and one that fails after the delay costs gas."""
        wallet, plan, request = self._wallet, attempt.plan, get_current_request()
        request.priority = max(request.priority, Priority.SEND)
        if replay := self._operations.replay_mined_operation(attempt):
            return replay
        intent = decode_plan_or_reject(plan.steps, plan.build_decode_context(self._chain.deployment), wallet.policy)
        if isinstance(intent, Verdict):
            raise PolicyError(intent)
        outcome = self._fetch_outcome(plan, intent)
        self._require_within_limits(plan, self._build_chain_state(outcome.head, self._store.load_state()))
        if outcome.error:
            raise explain_price_move(self._quoter, plan, intent, outcome.error)
        if intent.is_trade and not wallet.settings.dry_run:
            outcome = self._fill_trade(attempt, intent)
        else:
            self._record_operation(attempt, intent, outcome)
        operation = wallet.ledger.get_operation(plan.id)
        if operation is None:
            raise FlyError("cancelled", "`fly paper reset` deleted this operation before it was reported.")
        if operation.dry_run:
            amounts = (outcome.amount_in, outcome.amount_out)
            return self._operations.report_operation(operation)._replace(simulated_amounts=amounts)
        if not plan.strategy:
            self._operations.unacknowledged_ids.add(plan.id)
        report = self._operations.report_operation(operation)
        if outcome.error:
            error = explain_price_move(self._quoter, plan, intent, outcome.error)
            return report._replace(message=f"{report.message} {error.message}")
        return report

    def _fill_trade(self, attempt: SendAttempt, intent: Intent) -> _Outcome:
        min_timestamp = self._compute_min_timestamp()
        get_current_request().sleep(FILL_DELAY_SECONDS)
        while True:
            held = self._store.load_state().get_balance(intent.token)
            outcome = self._fetch_current_outcome(attempt.plan, intent, min_timestamp)
            with self._wallet.ledger.database.write_transaction():
                # An exit does not wait out another send's delay, and its sale changes the price of the rest.
                if self._store.load_state().get_balance(intent.token) == held:
                    self._record_operation(attempt, intent, outcome)
                    return outcome

    def _record_operation(self, attempt: SendAttempt, intent: Intent, outcome: _Outcome) -> None:
        """One transaction for the limits, the records and the balances: a kill leaves all of them or none."""
        with self._wallet.ledger.database.write_transaction():
            self._record_steps(attempt, intent, outcome)
            if not (attempt.plan.role or self._wallet.settings.dry_run):
                self._wallet.ledger.set_send_end_time(time.time())

    def _record_steps(self, attempt: SendAttempt, intent: Intent, outcome: _Outcome) -> None:
        plan, state, head = attempt.plan, self._store.load_state(), outcome.head
        context = plan.build_decode_context(self._chain.deployment)
        _require_balance(intent, state)
        for step_index, step in enumerate(plan.steps):
            signed = self._wallet.signer.sign_step(attempt, step_index, self._build_chain_state(head, state))
            if signed is None:
                return
            record = signed._replace(status="ok", gas=compute_gas_used(step.gas) * head.base_fee)
            if step_index == len(plan.steps) - 1 and not intent.is_approval:
                filled = record._replace(amount_in=outcome.amount_in, amount_out=outcome.amount_out)
                record = record._replace(status="reverted") if outcome.error else filled
                if outcome.pair_amount is not None:
                    self._store.save_pair_amount(record.hash, outcome.pair_amount)
            step_intent = decode_step(step, context)
            state.apply_transaction(record, step_intent)
            if record.status == "ok" and step_intent.asset_in.address in plan.launches:
                self._update_allowances(state, step_intent)
            self._wallet.ledger.update_transaction_status(record)
        self._store.save_state(state)

    def _update_allowances(self, state: PaperState, intent: Intent) -> None:
        """They decide which approvals a sale needs, and so its gas."""
        token, contracts = intent.asset_in.address, self._chain.deployment.contracts
        if intent.is_approval:
            state.set_allowance(token, intent.spender, intent.amount_in, intent.deadline)
        elif intent.is_trade:
            for spender in {intent.spender, contracts["router"] if intent.curve == ZERO_ADDRESS else intent.spender}:
                amount, expiry = state.get_allowance(token, spender)
                state.set_allowance(token, spender, amount - intent.amount_in, expiry)

    def _build_chain_state(self, head: Block, state: PaperState) -> ChainState:
        last = self._wallet.ledger.get_last_mined()
        nonce = last.nonce + 1 if last else 0
        return ChainState(head.number, head.timestamp, compute_max_fee(head), state.get_balance(ETH.address), nonce)

    def _compute_min_timestamp(self) -> int:
        """A lagging backend would fill the order at a price that was gone before it was sent."""
        last = self._wallet.ledger.get_last_mined()
        oldest_usable = int(time.time()) - MAX_HEAD_AGE_SECONDS
        return max(self._chain.newest_timestamp, last.block_time if last else 0, oldest_usable)

    def _fetch_current_outcome(self, plan: Plan, intent: Intent, min_timestamp: int) -> _Outcome:
        for backoff_seconds in (0, *_LAG_BACKOFF_SECONDS):
            get_current_request().sleep(backoff_seconds)
            if (outcome := self._fetch_outcome(plan, intent)).head.timestamp >= min_timestamp:
                return outcome
        lag_seconds = min_timestamp - outcome.head.timestamp
        raise FlyError("stale_price", f"The node's state is at least {lag_seconds} s behind, so there is no price.")

    def _fetch_outcome(self, plan: Plan, intent: Intent) -> _Outcome:
        batch, order = self._chain.create_batch(), _build_order(plan, intent)
        chain_id, block = batch.add_request(methods.get_chain_id()), batch.add_request(methods.get_block())
        timestamp = batch.request_timestamp()
        pair_order = _build_pair_order(order) if intent.is_trade else None
        pair_quote = self._quoter.request_quote(batch, pair_order) if pair_order else None
        quote = self._quoter.request_quote(batch, order) if intent.is_trade else None
        batch.execute()
        self._chain.require_chain_id(chain_id.get_result())
        head = block.get_result()._replace(timestamp=timestamp.get_result())
        if quote is None:
            return _Outcome(head, intent.amount_in, intent.amount_in)
        try:
            _validate_quote(intent, filled := quote.get_result(), head.timestamp)
            if sale_error := find_sale_error(self._chain, self._launchpads, filled):
                raise sale_error
            pair_amount = pair_quote.get_result().amount_out if pair_quote else None
            return _Outcome(head, filled.amount_in, filled.amount_out, pair_amount)
        except FlyError as error:
            if ErrorClass.TRANSACTION not in error.error_class:
                raise
            return _Outcome(head, 0, 0, None, error)


def _require_balance(intent: Intent, state: PaperState) -> None:
    asset, held = intent.asset_in, state.get_balance(intent.asset_in.address)
    if not intent.is_approval and held < intent.amount_in:
        shortfall = f"{asset.format_with_symbol(held)}, less than the {asset.format(intent.amount_in)} needed"
        raise FlyError("insufficient_balance", f"The paper wallet holds {shortfall}.")


def _build_order(plan: Plan, intent: Intent) -> Order:
    amount, launch = AmountSpec(intent.amount_in), plan.launches.get(intent.token)
    return Order(intent.asset_in, intent.asset_out, amount, PAPER_WALLET, intent.recipient, launch)


def _build_pair_order(order: Order) -> Order | None:
    """The part of `order` whose output is the launch's pair, in which a position's cost and profit are stated."""
    if order.launch is None or order.launch.pair.address in (order.asset_in.address, order.asset_out.address):
        return None
    return order._replace(asset_out=order.launch.pair, launch=order.launch if order.kind == "sell" else None)


def _validate_quote(intent: Intent, quote: Quote, timestamp: int) -> None:
    """Raises where the plan's own transaction would revert."""
    if quote.restriction:
        raise quote.restriction
    if (intent.curve != ZERO_ADDRESS) != (quote.fill is not None):
        raise FlyError("reverted", "The launch is no longer where the plan trades it. Prepare the trade again.")
    if intent.deadline and timestamp > intent.deadline:
        raise FlyError("reverted", "The swap's deadline has passed. Prepare it again.")
    # A nearly full curve takes only part of the input, and the minimum then limits the price.
    if quote.amount_out * intent.amount_in < intent.min_out * quote.amount_in:
        raise FlyError("price_moved", "The price has moved past the plan's minimum output.")
