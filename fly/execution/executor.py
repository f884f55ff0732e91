"""Sends a plan's steps in order: simulates the exact bytes, has them signed, broadcasts them and waits."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from fly.amounts import ETH
from fly.chain import ChainClient
from fly.core.errors import FlyError
from fly.core.request_context import Priority, get_current_request
from fly.evm import methods
from fly.evm.methods import Block
from fly.evm.rpc import RpcRequest
from fly.evm.simulation import SimulationResult, call_step, simulate_steps
from fly.evm.transaction import read_fees
from fly.execution.idempotency import OperationLog
from fly.execution.price_moves import explain_price_move
from fly.execution.reports import OperationError, OperationReport
from fly.execution.tracker import Tracker
from fly.launchpads.registry import LaunchpadRegistry
from fly.launchpads.types import TradeResult
from fly.rules.evaluate import Verdict, decode_plan_or_reject
from fly.rules.intent import Intent
from fly.rules.plan import EXIT_SALE, Plan
from fly.trading.hot_wallet import HotWallet
from fly.trading.planner import compute_max_fee
from fly.trading.plans import PlanDraft
from fly.trading.quoter import Quoter
from fly.trading.simulator import DraftSimulator, find_simulation_error
from fly.wallet.authorizer import ChainState
from fly.wallet.records import TransactionRecord
from fly.wallet.signer import PolicyError, SendAttempt
lazy from fly.metadata.logos import pin_logo

# Behind a load balancer the next backend may not have seen the last step yet.
_LAG_BACKOFF_SECONDS = (0.1, 0.2, 0.4, 0.8, 1.0, 1.5)
_SIMULATION_REUSE_SECONDS = 1.5

type Simulation = list[SimulationResult]


class Executor:
    def __init__(
        self,
        chain: ChainClient,
        launchpads: LaunchpadRegistry,
        quoter: Quoter,
        wallet: HotWallet,
        tracker: Tracker,
        operations: OperationLog,
    ) -> None:
        self._chain = chain
        self._launchpads = launchpads
        self._simulator = DraftSimulator(chain, launchpads)
        self._quoter = quoter
        self._wallet = wallet
        self._tracker = tracker
        self._operations = operations
        self._verified: set[str] = set()  # contracts whose code is what the deployment pins

    def execute_plan(
        self,
        attempt: SendAttempt,
        replaced: Sequence[TransactionRecord] = (),
        fixed_fee: int = 0,
        reuses_simulation: bool = False,
    ) -> OperationReport:
        """The caller holds the send lock. The first step may take the nonce of one of `replaced`.

        With `fixed_fee`, that is the maximum fee, and the priority fee is such that none of it is refunded.
        With `reuses_simulation`, a step that soon follows a simulation of the whole plan is not simulated again.
        """
        wallet, plan, request = self._wallet, attempt.plan, get_current_request()
        request.priority = max(request.priority, Priority.SEND)
        chain_state, simulation = self._fetch_chain_state(attempt, replaced, fixed_fee)
        reuse_until = time.monotonic() + _SIMULATION_REUSE_SECONDS
        # Only now that the nonce is fixed: a call without the lock may have settled the earlier send meanwhile.
        if replay := self._operations.replay_mined_operation(attempt):
            return replay
        intent = decode_plan_or_reject(plan.steps, plan.build_decode_context(self._chain.deployment), wallet.policy)
        if isinstance(intent, Verdict):
            raise PolicyError(intent)
        try:
            trade = self._validate_simulation(plan, intent, simulation, 0)
        except FlyError:
            self._require_within_limits(plan, chain_state)  # a limit is the more lasting cause
            raise
        if plan.logo and not wallet.settings.dry_run:
            self._require_within_limits(plan, chain_state)
            wallet.signer.require_can_sign(attempt.expiry)
            wallet.signer.require_plan_allowed(plan, intent, attempt.caller, wallet.settings)
            pin_logo(wallet.settings, plan.logo)
        first = wallet.signer.sign_step(attempt, 0, chain_state)
        if first is None:
            amounts = (trade.amount_in, trade.amount_out) if trade else (intent.amount_in, plan.expected_out)
            return self._build_report(plan)._replace(simulated_amounts=amounts)
        if not plan.strategy:
            self._operations.unacknowledged_ids.add(plan.id)
        last, reuse_until = first, reuse_until if reuses_simulation and trade else 0
        try:
            with self._record_send_end(plan):
                for last in self._sign_remaining_steps(attempt, intent, first, chain_state, reuse_until):
                    self._tracker.broadcast_and_wait(last, is_first=True, is_exit=bool(plan.role))
            return self._build_report(plan)
        except FlyError as error:
            raise self._create_interruption_error(error, last) from None

    def fetch_send_state(self, plan: Plan, tag: str) -> tuple[Block, int, int, Simulation | None]:
        """The head, transaction count at `tag`, balance and simulation that a first signature needs, in one request."""
        pinned, unverified = self._chain.deployment.code_hashes, self._list_required_contracts(plan) - self._verified
        chain_id, head, transaction_count, balance, simulation, *code_hashes = self._chain.rpc.request_batch(
            methods.get_chain_id(),
            methods.get_block(),
            methods.get_transaction_count(plan.wallet, tag),
            methods.get_balance(plan.wallet),
            self._build_simulation_request(plan, 0),
            *([methods.get_code_hashes(sorted(pinned))] if unverified else []),
        )
        self._chain.require_chain_id(chain_id)
        for reported in code_hashes:
            self._verified |= {address for address, _ in reported.items() & pinned.items()}
            self._chain.require_pinned_code(reported, unverified)
        return head, transaction_count, balance, simulation

    def _require_within_limits(self, plan: Plan, chain_state: ChainState) -> None:
        """For where the verdict is needed before the signer gives its own."""
        verdict, intent, _ = self._wallet.create_authorizer(plan.wallet).authorize_plan(plan, chain_state)
        if verdict.outcome != "sign":
            raise PolicyError(verdict, intent)

    @contextmanager
    def _record_send_end(self, plan: Plan) -> Iterator[None]:
        try:
            yield
        finally:
            with suppress(FlyError):
                if not plan.role:  # an exit does not restart the spacing
                    self._wallet.ledger.set_send_end_time(time.time())

    def _sign_remaining_steps(
        self,
        attempt: SendAttempt,
        intent: Intent,
        first: TransactionRecord,
        chain_state: ChainState,
        reuse_until: float,
    ) -> Iterator[TransactionRecord]:
        """Yields each signed step, and signs the next only once that one is mined."""
        plan, record = attempt.plan, first
        yield first
        for step_index in range(1, len(plan.steps)):
            mined = self._wallet.ledger.get_last_mined()
            if mined is None or (mined.hash, mined.status) != (record.hash, "ok"):
                return
            balance = chain_state.eth_balance - mined.gas
            chain_state = ChainState(mined.block, mined.block_time, chain_state.max_fee, balance, mined.nonce + 1)
            if time.monotonic() >= reuse_until:
                self._simulate_with_retry(plan, intent, step_index)
            if signed := self._wallet.signer.sign_step(attempt, step_index, chain_state):
                yield (record := signed)

    def _fetch_chain_state(
        self, attempt: SendAttempt, replaced: Sequence[TransactionRecord], fixed_fee: int
    ) -> tuple[ChainState, Simulation]:
        plan = attempt.plan
        head, transaction_count, balance, simulation = self.fetch_send_state(plan, "latest" if replaced else "pending")
        nonce = self._tracker.select_nonce(transaction_count, attempt.op_id if plan.role == EXIT_SALE else None)
        # A transaction that takes over a nonce must differ from those before it, even where it does the same.
        signed_count = self._wallet.ledger.count_signed_from_nonce(nonce)
        fee = compute_max_fee(head) + signed_count
        priority_fee, fee = compute_replacement_fees([record for record in replaced if record.nonce == nonce], fee)
        if fixed_fee:
            priority_fee, fee = max(0, fixed_fee - signed_count), fixed_fee
        chain_state = ChainState(head.number, head.timestamp, fee, balance, nonce, priority_fee)
        return chain_state, self._apply_fallback(plan, 0, simulation)

    def _list_required_contracts(self, plan: Plan) -> set[str]:
        contracts, targets = self._chain.deployment.contracts, {step.to for step in plan.steps}
        uses_pools = bool(targets & {contracts["router"], plan.session})
        if uses_pools:
            targets |= {contracts[name] for name in ("router", "permit2", "pool_manager", "weth")}
        if any(step.data for step in plan.steps):
            targets.add(contracts["multicall"])
            # Every lookup relies on the default launchpad, since its records take precedence.
            names = {self._chain.deployment.default_launchpad, *(each.launchpad for each in plan.launches.values())}
            for name, adapter in self._launchpads.adapters.items():
                if name in names or adapter.factory in targets:
                    targets |= adapter.list_required_contracts(uses_pools)
        return targets & self._chain.deployment.code_hashes.keys()

    def _build_simulation_request(self, plan: Plan, step_index: int) -> RpcRequest:
        if self._chain.can_simulate:
            return simulate_steps([(plan.wallet, step) for step in plan.steps[step_index:]])
        return call_step(plan.wallet, plan.steps[step_index])

    def _apply_fallback(self, plan: Plan, step_index: int, simulation: Simulation | None) -> Simulation:
        if simulation is None:
            self._chain.suspend_simulation()
            return self._chain.rpc.request(call_step(plan.wallet, plan.steps[step_index]))
        return simulation

    def _validate_simulation(
        self, plan: Plan, intent: Intent, simulation: Simulation, step_index: int
    ) -> TradeResult | None:
        """Returns what the last step would move, where it was simulated."""
        if error := find_simulation_error(self._launchpads, simulation, "The plan would fail now"):
            raise explain_price_move(self._quoter, plan, intent, error)
        is_complete = simulation[-1].gas_used and len(simulation) >= len(plan.steps) - step_index
        trade = self._launchpads.decode_trade_result(intent, simulation[-1].logs) if is_complete else None
        if not self._launchpads.get_intent_adapter(intent).is_trusted:
            if intent.kind in ("launch", "claim"):  # the contract may have been upgraded since the plan was prepared
                draft = PlanDraft(lambda _: list(plan.steps[step_index:]), "", quoted_out=plan.expected_out)
                if error := self._simulator.check_outcome(plan.wallet, draft, intent, trade):
                    raise error
            elif intent.asset_out == ETH:  # the router enforces the minimum, whatever the hook's logs imply
                return trade
        # A token that taxes transfers can pass the contract's own check and still deliver too little.
        if trade and intent.is_trade and trade.amount_out * intent.amount_in < intent.min_out * trade.amount_in:
            output, minimum = map(intent.asset_out.format, (trade.amount_out, intent.min_out))
            error = FlyError("price_moved", f"The plan would now deliver {output}, less than its minimum of {minimum}.")
            raise explain_price_move(self._quoter, plan, intent, error)
        return trade

    def _simulate_with_retry(self, plan: Plan, intent: Intent, step_index: int) -> None:
        for backoff_seconds in (*_LAG_BACKOFF_SECONDS, None):
            try:
                simulation = self._chain.rpc.request(self._build_simulation_request(plan, step_index))
                self._validate_simulation(plan, intent, self._apply_fallback(plan, step_index, simulation), step_index)
                return
            except FlyError as error:
                if backoff_seconds is None or error.code == "price_moved":
                    raise
                get_current_request().sleep(backoff_seconds)

    def _build_report(self, plan: Plan) -> OperationReport:
        operation = self._wallet.ledger.get_operation(plan.id)
        if operation is None:
            raise FlyError("ledger_damaged", f"The ledger has no record of operation {plan.id}.")
        report = self._operations.report_operation(operation)
        if operation.status == "reverted":
            with suppress(FlyError):
                retried = self._chain.rpc.request(call_step(plan.wallet, plan.steps[len(operation.transactions) - 1]))
                if error := find_simulation_error(self._launchpads, retried, "Tried again now, it fails"):
                    error = explain_price_move(self._quoter, plan, operation.intent, error)
                    report = report._replace(message=f"{report.message} {error.message}")
        if operation.status == "replaced":
            self._tracker.reconcile_transactions()
            if earlier := self._operations.find_unacknowledged_operation():
                report = report._replace(
                    message="An earlier send by Fly was mined with its nonce. Do not trade again; see landed_instead.",
                    funds_moved=earlier.funds_moved,
                    mined_instead=self._operations.describe_operation(earlier),
                )
        return report

    def _create_interruption_error(self, error: FlyError, last: TransactionRecord) -> FlyError:
        """Once anything is signed, no error may omit its hash or say that nothing was debited."""
        with suppress(FlyError):
            if operation := self._wallet.ledger.get_operation(last.operation):
                report = self._operations.describe_operation(operation)
                return OperationError(error.code, error.message, report, **error.details)
        return FlyError(error.code, error.message, "unknown", **error.details | {"tx_hash": last.hash})


def compute_replacement_fees(replaced: Sequence[TransactionRecord], max_fee: int) -> tuple[int, int]:
    """The priority fee and the maximum fee. A node's pool replaces a transaction only if both rise by 10% or more."""
    if not replaced:
        return 0, max_fee
    priority_fees, max_fees = zip(*(read_fees(record.raw) for record in replaced), strict=True)
    return max(priority_fees) * 9 // 8 + 1, max(max_fee, max(max_fees) * 9 // 8 + 1)
