"""Plans and sends a withdrawal: one transfer from the hot wallet, outside the agent's budget."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from fly.amounts import BPS, ETH, AmountSpec, Asset
from fly.chain import ChainClient
from fly.core.errors import FlyError
from fly.custody.operator_wallet import OperatorWallet, authorize_or_file_request, fetch_current_balances
from fly.evm import methods
from fly.evm.erc20 import TRANSFER
from fly.evm.hashing import to_checksum_address
from fly.evm.methods import Block
from fly.evm.simulation import call_step
from fly.evm.transaction import Step
from fly.execution.approval import ApprovalService
from fly.execution.executor import Executor, compute_replacement_fees
from fly.execution.idempotency import OperationLog
from fly.execution.reports import OperationReport
from fly.execution.tracker import Tracker
from fly.launchpads.registry import LaunchpadRegistry
from fly.rules.evaluate import Verdict, decode_plan_or_reject
from fly.rules.intent import Intent, Launch
from fly.rules.plan import Plan
from fly.trading.balance_check import request_balance_check
from fly.trading.fingerprints import compute_fingerprint, format_request_key
from fly.trading.planner import add_gas_margin, compute_max_fee
from fly.trading.plans import create_prepared_id
from fly.trading.simulator import find_simulation_error
from fly.wallet.authorizer import ChainState
from fly.wallet.records import TransactionRecord
from fly.wallet.send_lock import acquire_send_lock
from fly.wallet.signer import Expiry, PolicyError, SendAttempt

# Covers the repeat of a rejected withdrawal of all ETH, which may cost 2.5 times the first attempt.
_GAS_COST_HEADROOM = 4


class WithdrawalRequest(NamedTuple):
    asset: Asset
    amount_spec: AmountSpec
    recipient: str
    launch: Launch | None  # whose token, or unlisted pair, `asset` is

    @property
    def is_all_eth(self) -> bool:
        return self.asset == ETH and self.amount_spec.share_bps == BPS

    def build_step(self, amount: int, gas: int = 0) -> Step:
        if self.asset == ETH:
            return Step(self.recipient, b"", amount, gas)
        return Step(self.asset.address, TRANSFER(self.recipient, amount), gas=gas)


class PreparedWithdrawal(NamedTuple):
    request: WithdrawalRequest
    plan: Plan
    intent: Intent
    chain_state: ChainState
    balance: int  # of the asset
    base_fee: int
    needs_root: bool

    @property
    def max_gas_cost(self) -> int:
        return self.plan.steps[0].gas * self.chain_state.max_fee

    @property
    def gas_cost_limit(self) -> int:
        """What confirming this plan allows, since gas is priced again afterwards."""
        return _GAS_COST_HEADROOM * self.max_gas_cost


class Withdrawer:
    def __init__(
        self,
        chain: ChainClient,
        launchpads: LaunchpadRegistry,
        wallet: OperatorWallet,
        approvals: ApprovalService,
        operations: OperationLog,
        tracker: Tracker,
        executor: Executor,
    ) -> None:
        self._chain = chain
        self._launchpads = launchpads
        self._wallet = wallet
        self._approvals = approvals
        self._operations = operations
        self._tracker = tracker
        self._executor = executor

    def find_undelivered_report(self) -> OperationReport | None:
        """Of a withdrawal that was mined after its command had been killed, and which this one may be a retry of."""
        self._tracker.reset_reorged_transactions()
        self._tracker.reconcile_transactions()
        return self._operations.replay_unacknowledged_operation()

    def prepare_withdrawal(self, request: WithdrawalRequest) -> PreparedWithdrawal:
        """Under an envelope it also files the request for the root."""
        return self._prepare(request, self._list_replaceable_transactions())

    def send_withdrawal(self, confirmed: PreparedWithdrawal) -> OperationReport:
        """Prepares it again under the send lock, since the fee may have changed while the operator was reading."""
        with acquire_send_lock(self._wallet.ledger, is_sale=True):
            is_first_attempt = not self._has_rejected_withdrawal()
            report = self._send_once(confirmed)
            may_add_margin = is_first_attempt and confirmed.request.is_all_eth and not self._has_root()
            # Both attempts have the same nonce, so at most one is mined.
            return self._send_once(confirmed) if report.status == "rejected" and may_add_margin else report

    def _send_once(self, confirmed: PreparedWithdrawal) -> OperationReport:
        request, replaced = confirmed.request, self._list_replaceable_transactions()
        if replay := self._operations.replay_unacknowledged_operation():
            return replay
        current = self._prepare(request, replaced)
        if request.amount_spec.share_bps and current.balance > confirmed.balance:
            amount = request.asset.format_with_symbol(current.balance)
            raise FlyError("balance_changed", f"The balance has risen to {amount} meanwhile. Run the command again.")
        if current.max_gas_cost > confirmed.gas_cost_limit:
            cost, limit = map(ETH.format_with_symbol, (current.max_gas_cost, confirmed.gas_cost_limit))
            raise FlyError("gas_cap", f"Gas may now cost {cost}, above the confirmed {limit}. Run the command again.")
        attempt = SendAttempt(current.plan, Expiry.from_now(), caller=self._wallet.caller)
        return self._executor.execute_plan(attempt, replaced, current.chain_state.max_fee if request.is_all_eth else 0)

    def _list_replaceable_transactions(self) -> list[TransactionRecord]:
        """Raises `pending` for an unsettled transaction whose plan has not expired. Nothing is resent."""
        blocking = self._tracker.reconcile_transactions()
        for record in blocking:
            if not self._wallet.ledger.is_abandoned(record, time.time()):
                raise self._operations.create_pending_error(record)
        return blocking

    def _prepare(self, request: WithdrawalRequest, replaced: Sequence[TransactionRecord]) -> PreparedWithdrawal:
        wallet, asset, sender = self._wallet, request.asset, str(self._wallet.address)
        head, balances, _ = fetch_current_balances(self._chain, wallet, sender, {ETH.address, asset.address})
        if asset.address not in balances:
            raise FlyError("read_failed", f"The wallet's balance of {asset.label} could not be read.")
        balance, eth_balance = balances[asset.address], balances[ETH.address]
        amount = request.amount_spec.resolve_amount(balance)
        if not amount:
            raise FlyError("insufficient_balance", f"The wallet holds {asset.format_with_symbol(balance)}.")
        plan = self._create_plan(request, request.build_step(amount))
        decoded = decode_plan_or_reject(plan.steps, plan.build_decode_context(self._chain.deployment), wallet.policy)
        if isinstance(decoded, Verdict):  # before the node is asked, whose refusal would not name the cause
            raise PolicyError(decoded)
        max_fee = compute_replacement_fees(replaced, compute_max_fee(head))[1]
        chain_state = ChainState(head.number, head.timestamp, max_fee, eth_balance)
        if filed := self._find_filed_plan(plan, request, chain_state, head, balance):
            plan, chain_state = filed
        else:
            gas = self._estimate_gas(request, plan, amount)
            if request.is_all_eth:
                gas, max_fee = self._select_sweep_fee(gas, head, replaced)
                amount, chain_state = balance - gas * max_fee, chain_state._replace(max_fee=max_fee)
                if amount <= 0:
                    held, cost = map(ETH.format_with_symbol, (balance, gas * max_fee))
                    raise FlyError("insufficient_balance", f"The wallet holds {held}, and a transfer costs {cost}.")
            else:
                gas = add_gas_margin(gas)
            plan = self._create_plan(request, request.build_step(amount, gas))._replace(expected_out=amount)
        intent, needs_root = authorize_or_file_request(wallet, self._approvals, plan, chain_state)
        return PreparedWithdrawal(request, plan, intent, chain_state, balance, head.base_fee, needs_root)

    def _create_plan(self, request: WithdrawalRequest, step: Step) -> Plan:
        """Without a session, even where one is set: these are the funds of the key itself."""
        sender, launch = str(self._wallet.address), request.launch
        request_key = format_request_key("withdraw", request.asset.address, *request.amount_spec, request.recipient)
        return Plan(
            id=create_prepared_id("withdraw", request.asset.label, "to", to_checksum_address(request.recipient)),
            wallet=sender,
            steps=(step,),
            launches={launch.token: launch} if launch else {},
            fingerprint=compute_fingerprint(sender, request_key),
            dry_run=self._wallet.settings.dry_run,
        )

    def _estimate_gas(self, request: WithdrawalRequest, plan: Plan, amount: int) -> int:
        """The node's estimate includes the chain's data fee, which a simulation omits."""
        batch, step = self._chain.create_batch(), plan.steps[0]
        funds = request_balance_check(batch, plan.wallet, request.asset)
        simulation = batch.add_request(call_step(plan.wallet, step))
        estimate = batch.add_request(methods.estimate_gas(step.as_rpc(plan.wallet)))
        batch.execute()
        error = funds.get_result().find_error(amount)
        if error := error or find_simulation_error(self._launchpads, simulation.get_result(), "The transfer fails"):
            raise error
        if (gas := estimate.get_result()) is None:
            raise FlyError("read_failed", "eth_estimateGas failed for the transfer. Run the command again.")
        return gas

    def _select_sweep_fee(self, gas: int, head: Block, replaced: Sequence[TransactionRecord]) -> tuple[int, int]:
        """The gas limit and the maximum fee for withdrawing all ETH.

        An Arbitrum chain charges the base fee for the gas used and refunds the rest, whatever the priority fee. Only
        a transaction without any margin leaves nothing, and the node rejects it at no cost if either figure has risen.
        """
        if self._has_rejected_withdrawal():
            gas, max_fee = gas * 5 // 4, compute_max_fee(head)
        else:  # the root signs the amount, up to an hour before the fee is known
            max_fee = compute_max_fee(head) if self._has_root() else head.base_fee
        return gas, compute_replacement_fees(replaced, max_fee)[1]

    def _find_filed_plan(
        self, new_plan: Plan, request: WithdrawalRequest, chain_state: ChainState, head: Block, balance: int
    ) -> tuple[Plan, ChainState] | None:
        """The plan that an earlier run filed for the root, while the wallet can still pay for it."""
        plan = self._approvals.find_filed_plan(new_plan.fingerprint) if self._has_root() else None
        if plan is None or plan.dry_run != new_plan.dry_run or plan.expected_out > balance:
            return None
        if not request.is_all_eth:
            return plan, chain_state
        max_fee = min(chain_state.max_fee, (balance - plan.expected_out) // plan.steps[0].gas)
        return (plan, chain_state._replace(max_fee=max_fee)) if max_fee >= head.base_fee else None

    def _has_rejected_withdrawal(self) -> bool:
        """Whether the node has rejected one at the wallet's next nonce."""
        unsettled = self._wallet.ledger.list_unsettled_transactions()
        return any(record.kind == "withdraw" and record.is_rejected for record in unsettled)

    def _has_root(self) -> bool:
        return self._wallet.settings.effective_policy.root is not None
