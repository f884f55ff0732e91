"""Keeps each token's allowances at exactly what its exits may sell, so that a triggered sale is one transaction."""

import time
from collections import defaultdict

from fly.chain import ChainClient
from fly.core.errors import FlyError
from fly.core.request_context import RequestContext
from fly.evm.erc20 import ALLOWANCE, APPROVE
from fly.evm.transaction import Step
from fly.execution.executor import Executor
from fly.launchpads.registry import LaunchpadRegistry
from fly.rules.decoders.universal_router import PERMIT
from fly.rules.intent import Intent, Launch
from fly.rules.plan import EXIT_APPROVAL
from fly.strategies.store import StrategyStore
from fly.trading.allowances import APPROVAL_GAS, PERMIT_ALLOWANCE
from fly.trading.fingerprints import format_request_key
from fly.trading.hot_wallet import HotWallet
from fly.trading.planner import Planner
from fly.trading.plans import PlanDraft
from fly.wallet.ledger import DAY_SECONDS
from fly.wallet.send_lock import acquire_idle_send_lock
from fly.wallet.signer import Expiry, PolicyError, SendAttempt
from fly.wallet.strategy_records import StrategyRecord

# No price is polled meanwhile, and an approval that is dropped blocks other sends until its plan expires.
_TIMEOUT_SECONDS, _PLAN_SECONDS = 8, 20
_RETRY_SECONDS, _MAX_BACKOFF_SECONDS = 2, 3600
_PERMIT_SECONDS, _PERMIT_RENEWAL_SECONDS = 30 * DAY_SECONDS, 3 * DAY_SECONDS


class AdvanceApprovals:
    """Best effort: a sale that finds no allowance sends its own approvals."""

    def __init__(
        self, chain: ChainClient, launchpads: LaunchpadRegistry, wallet: HotWallet, planner: Planner, executor: Executor
    ) -> None:
        self._chain = chain
        self._launchpads = launchpads
        self._wallet = wallet
        self._store = StrategyStore(wallet.ledger.database)
        self._planner = planner
        self._executor = executor
        self._verified: dict[str, tuple[int, ...]] = {}  # by token: the state for which the allowances were right
        self._retry_at: defaultdict[str, float] = defaultdict(float)
        self._failures: defaultdict[str, int] = defaultdict(int)

    def update_next_token(self, active: list[StrategyRecord], ready_ids: set[str], curve_tokens: set[str]) -> None:
        """At most one token. One with an exit that is not in `ready_ids` is left as it is."""
        exit_ids = self._store.list_approved_tokens() | {record.token: record.id for record in active}
        for token, exit_id in exit_ids.items():
            exits = [record for record in active if record.token == token]
            if time.monotonic() < self._retry_at[token] or any(record.id not in ready_ids for record in exits):
                continue
            position = self._wallet.get_position(token)
            amount = min(position.tokens, sum(record.covered_amount for record in exits))
            state = (amount, token in curve_tokens, len(position.trades), int(time.time()) // DAY_SECONDS)
            if exits and self._verified.get(token) == state:
                continue
            self._retry_at[token] = time.monotonic() + min(
                _RETRY_SECONDS << self._failures[token], _MAX_BACKOFF_SECONDS
            )
            try:
                with acquire_idle_send_lock(self._wallet.ledger), RequestContext(_TIMEOUT_SECONDS):
                    self._set_allowances(token, amount, exit_id, token in curve_tokens)
                self._verified[token], self._retry_at[token], self._failures[token] = state, 0, 0
            except FlyError as error:
                self._failures[token] += error.code not in ("busy", "pending")
            return

    def _set_allowances(self, token: str, amount: int, exit_id: str, is_on_curve: bool) -> None:
        if not all(
            self._wallet.ledger.is_abandoned(transaction, time.time())
            for transaction in self._wallet.ledger.list_unsettled_transactions()
        ):
            raise FlyError("pending", "An earlier transaction is unsettled.")
        launch = self._launchpads.get_launch(token)
        if steps := self._build_steps(launch, amount, is_on_curve):
            draft = PlanDraft(
                lambda _: steps,
                format_request_key(token, amount),
                {token: launch},
                strategy=exit_id,
                role=EXIT_APPROVAL,
            )
            prepared = self._planner.build_fixed_plan(str(self._wallet.address), draft)
            if prepared.verdict.outcome != "sign":
                raise PolicyError(prepared.verdict)

            def record_token(step_index: int, intent: Intent) -> None:
                self._store.add_approved_token(token, exit_id)

            report = self._executor.execute_plan(
                SendAttempt(prepared.plan, Expiry.from_now(_PLAN_SECONDS), None, record_token)
            )
            if report.status != "ok":
                raise FlyError(report.status, report.message)
        if amount:
            self._store.add_approved_token(token, exit_id)
        else:
            self._store.remove_approved_token(token)

    def _build_steps(self, launch: Launch, amount: int, is_on_curve: bool) -> list[Step]:
        batch, wallet, token = self._chain.create_batch(), str(self._wallet.address), launch.token
        permit2, router = (self._chain.deployment.contracts[name] for name in ("permit2", "router"))
        curve_amount = amount if is_on_curve and launch.has_curve else 0
        expected = ({launch.curve: curve_amount} if launch.has_curve else {}) | {permit2: amount - curve_amount}
        allowances = {spender: batch.add_call(token, ALLOWANCE, wallet, spender) for spender in expected}
        permit, chain_time = batch.add_call(permit2, PERMIT_ALLOWANCE, wallet, token, router), batch.request_timestamp()
        batch.execute()
        if (last := self._wallet.ledger.get_last_mined()) and chain_time.get_result() < last.block_time:
            raise FlyError("pending", "The node has not seen the latest transaction.")
        steps = [
            Step(token, APPROVE(spender, allowance), gas=APPROVAL_GAS)
            for spender, allowance in expected.items()
            if allowances[spender].get_result() != allowance
        ]
        permitted, expiry, _ = permit.get_result()
        if permitted != expected[permit2] or (permitted and expiry < chain_time.get_result() + _PERMIT_RENEWAL_SECONDS):
            expiry = chain_time.get_result() + _PERMIT_SECONDS if expected[permit2] else 0
            steps.append(Step(permit2, PERMIT(token, router, expected[permit2], expiry), gas=APPROVAL_GAS))
        return steps
