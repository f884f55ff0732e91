"""Checks whether a strategy could trade, before it is activated."""

from typing import NamedTuple

from fly.amounts import ETH
from fly.core.errors import ErrorClass, FlyError, classify_code
from fly.evm import methods
from fly.evm.transaction import Step
from fly.rules.decoders.plan import decode_step
from fly.rules.decoders.universal_router import Hop, Swap, build_swap
from fly.rules.evaluate import SIGN, Verdict
from fly.rules.intent import DecodeContext, DecodeError, Launch
from fly.rules.policy import UNLIMITED
from fly.strategies.kinds import decode_terms
from fly.strategies.kinds.dca import DcaStrategy
from fly.strategies.kinds.exit import ExitStrategy
from fly.strategies.kinds.limit import LimitOrderStrategy
from fly.strategies.market_data import LiveMarket
from fly.strategies.protection import ProtectionService
from fly.strategies.store import StrategyStore
from fly.trading.hot_wallet import HotWallet
from fly.trading.planner import compute_max_fee
from fly.trading.swap import OrderPlanner
from fly.wallet.authorizer import ChainState
from fly.wallet.kill_switch import require_running
from fly.wallet.signer import PolicyError
from fly.wallet.strategy_records import StrategyRecord

_SingleTokenStrategy = ExitStrategy | LimitOrderStrategy | DcaStrategy
# By side, for a limit order that would trade at once.
_LIMIT_ADVICE = {
    "buy": " A limit buy fills at its price or lower, so it cannot wait for a rise.",
    "sell": " To sell on a fall, use an exit with stop_loss_pct.",
}


class PreflightResult(NamedTuple):
    warnings: list[str]
    rejection: Verdict | None = None  # where it could never trade
    blocking_reason: str = ""  # why it could not trade now


class StrategyPreflight:
    def __init__(
        self, wallet: HotWallet, market: LiveMarket, order_planner: OrderPlanner, protection: ProtectionService
    ) -> None:
        self._wallet = wallet
        self._market = market
        self._order_planner = order_planner
        self._protection = protection

    def fetch_chain_state(self, record: StrategyRecord) -> ChainState | None:
        """Only an exit needs it, for the gas that it reserves."""
        if not record.is_exit:
            return None
        batch = self._market.chain.create_batch()
        block = batch.add_request(methods.get_block())
        balance = batch.request_balance(ETH.address, str(self._wallet.address))
        batch.execute()
        head = block.get_result()
        return ChainState(head.number, head.timestamp, compute_max_fee(head), balance.get_result())

    def find_rejection(self, record: StrategyRecord) -> Verdict | None:
        chain_state = self.fetch_chain_state(record)
        if "token" in record.terms:
            self._market.get_launch(record.token)  # so that a node's error is not taken for a rejection
        try:
            self.require_can_start(record, chain_state)
        except FlyError as error:
            return Verdict("reject", error.code, error.message)
        return None

    def require_can_start(self, record: StrategyRecord, chain_state: ChainState | None) -> None:
        """The checks that need no quote."""
        wallet, strategy = self._wallet, decode_terms(record.kind, record.terms)
        require_running()
        wallet.signer.require_strategies_allowed(wallet.settings, record.dry_run)
        store = StrategyStore(wallet.ledger.database)
        store.require_quota(record, wallet.policy.max_strategies)
        # An active exit whose rules change already has its part of the caps and its gas.
        replaced = stored if (stored := store.get_strategy(record.id)) and stored.state == "active" else None
        added_gas = record.reserved_gas - (replaced.reserved_gas if replaced else 0)
        if record.is_exit and not replaced:
            self._protection.require_cap_for_exit(record.token, 0, record.covered_amount)
        authorizer, verdict = wallet.create_authorizer(), SIGN
        if isinstance(strategy, _SingleTokenStrategy):
            side, amount = self._get_largest_leg(record, strategy)
            launch, holder = self._market.get_launch(strategy.token), str(self._market.account.owner_address)
            context = DecodeContext(wallet.settings.deployment, holder, {launch.token: launch})
            try:
                intent = decode_step(self._build_sample_leg(launch, side, amount, holder), context)
            except DecodeError as error:
                raise FlyError("undecodable", f"Fly would refuse its legs: {error}.") from None
            verdict = authorizer.check_permanent_limits(intent, context, record.session)
        if verdict == SIGN and chain_state and added_gas > 0:
            verdict = authorizer.check_exit_reserve(added_gas, chain_state)
        if verdict != SIGN:
            raise PolicyError(verdict)

    def simulate_first_leg(self, record: StrategyRecord) -> PreflightResult:
        strategy, warnings = decode_terms(record.kind, record.terms), list[str]()
        try:
            snapshot = self._market.create_snapshot()
            deferred_decision = strategy.request_decision(snapshot, record.progress)
            snapshot.fetch_snapshot()
            decision = deferred_decision.get_result()
            if decision.leg and not isinstance(strategy, DcaStrategy):
                advice = _LIMIT_ADVICE[strategy.side] if isinstance(strategy, LimitOrderStrategy) else ""
                warnings.append(f"It would trade at once ({decision.leg.reason}).{advice}")
            warnings += [decision.blocking_reason] if decision.blocking_reason else []
            order = decision.closing_sale  # a rebalance has no order until it drifts
            if isinstance(strategy, LimitOrderStrategy | DcaStrategy):
                order = snapshot.build_order(strategy.token, *self._get_largest_leg(record, strategy))
            if order is None:
                return PreflightResult(warnings, None, decision.blocking_reason)
            prepared = self._order_planner.plan_order(order)
        except FlyError as error:
            if ErrorClass.PERMANENT in error.error_class:
                return PreflightResult(warnings, Verdict("reject", error.code, error.message))
            return PreflightResult([*warnings, f"A leg could not be sent now: {error.message}"], None, error.message)
        verdict, blocking_reason = prepared.verdict, decision.blocking_reason
        if ErrorClass.PERMANENT in classify_code(verdict.code):
            return PreflightResult(warnings, verdict._replace(outcome="reject", needs=""))
        if verdict.outcome == "reject" or verdict.needs == "root":
            warnings.append(f"A leg would not pass now: {verdict.reason}")
            blocking_reason = verdict.reason
        return PreflightResult([*warnings, *prepared.draft.warnings], None, blocking_reason)

    def _build_sample_leg(self, launch: Launch, side: str, amount: int, holder: str) -> Step:
        """On the launch's first venue, and at any price."""
        if launch.has_curve:
            return self._market.launchpads.get_curve_market(launch).build_trade_step(side, launch, amount, 1, holder)
        hop = Hop(launch.pool, launch.pair.address if side == "buy" else launch.token)
        return build_swap(Swap([hop], amount, 1, holder, 0), self._wallet.settings.deployment)

    def _get_largest_leg(self, record: StrategyRecord, strategy: _SingleTokenStrategy) -> tuple[str, int]:
        if isinstance(strategy, ExitStrategy):
            caps = self._wallet.settings.effective_policy.get_caps(strategy.token)
            return "sell", min(record.covered_amount, *(cap or UNLIMITED for cap in caps))
        side = strategy.side if isinstance(strategy, LimitOrderStrategy) else "buy"
        return side, strategy.amount - record.progress.get("spent", 0)
