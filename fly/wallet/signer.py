"""The signer: decode, evaluate, reserve on disk, sign. Every signature of the hot key is made here."""

import time
from collections.abc import Callable
from typing import NamedTuple, Protocol

from fly.core.errors import FlyError
from fly.core.request_context import get_current_request
from fly.deployment import Deployment
from fly.evm.abi import to_hex
from fly.evm.hashing import keccak
from fly.evm.transaction import Transaction
from fly.evm.typed_data import encode_signature
from fly.rules.decoders.plan import decode_step
from fly.rules.evaluate import POLICY_EXPIRED, Verdict, is_exit, is_selling
from fly.rules.intent import Intent
from fly.rules.plan import EXIT_SALE, PLAN_TTL_SECONDS, Plan
from fly.rules.policy import EffectivePolicy
from fly.rules.token_metadata import TokenMetadata
from fly.wallet.approval_store import ApprovalStore
from fly.wallet.authorizer import Authorizer, ChainState
from fly.wallet.key import PAPER_PREFIX, Key
from fly.wallet.kill_switch import require_running
from fly.wallet.ledger import Ledger
from fly.wallet.records import Operation, TransactionRecord
from fly.wallet.replacement import can_exit_follow, can_exit_replace

_DRY_RUN_TURNED_ON = "Nothing can be signed: the settings file has turned FLY_DRY_RUN on."


class Expiry(NamedTuple):
    """Expires on either clock: the wall clock can be set back, and the monotonic one stops during suspend."""

    wall: float
    monotonic: float

    @classmethod
    def from_now(cls, seconds: float = PLAN_TTL_SECONDS) -> Expiry:
        return cls(time.time() + seconds, time.monotonic() + seconds)

    def get_remaining_seconds(self) -> float:
        return min(self.wall - time.time(), self.monotonic - time.monotonic())

    def raise_if_expired(self) -> None:
        if self.get_remaining_seconds() <= 0:
            raise FlyError("expired", f"The plan has expired: it lasts {PLAN_TTL_SECONDS} seconds. Prepare it again.")


class SendAttempt(NamedTuple):
    """One attempt at sending a plan."""

    plan: Plan
    expiry: Expiry
    op_id: str | None = None
    # Called with each step's index and the plan's intent, in the signature's transaction: if it raises, none is made.
    before_sign: Callable[[int, Intent], None] | None = None
    caller: str = "strategy"


class SignerSettings(Protocol):
    @property
    def effective_policy(self) -> EffectivePolicy: ...
    @property
    def dry_run(self) -> bool: ...
    @property
    def file_error(self) -> str | None: ...
    @property
    def why_no_signatures(self) -> str | None: ...
    @property
    def why_no_writes(self) -> str | None: ...


class PolicyError(FlyError):
    def __init__(self, verdict: Verdict, intent: Intent | None = None) -> None:
        code = verdict.code if verdict.outcome == "reject" else "approval_required"
        super().__init__(code, verdict.reason, verdict=verdict.outcome)
        self.verdict = verdict
        self.intent = intent


class Signer:
    def __init__(
        self,
        key: Key,
        deployment: Deployment,
        ledger: Ledger,
        get_settings: Callable[[], SignerSettings],
        exits_only: bool = False,
        withdrawals_only: bool = False,
    ) -> None:
        """`get_settings` is called for each signature, so that a narrowed settings file binds at once."""
        self._key = key
        self._deployment = deployment
        self._ledger = ledger
        self._get_settings = get_settings
        self._exits_only = exits_only
        self._withdrawals_only = withdrawals_only

    def sign_step(self, attempt: SendAttempt, step_index: int, chain_state: ChainState) -> TransactionRecord | None:
        """Signs one step. The signed bytes are returned only once they and their reservation are on disk.

        A dry run passes the same checks, records the operation and returns None.
        """
        plan, nonce = attempt.plan, chain_state.nonce
        if plan.wallet != self._key.unlock() or nonce is None:
            raise FlyError("wrong_wallet", "The plan is not for the wallet whose key this server holds.")
        if plan.id.startswith(PAPER_PREFIX) != bool(self._key.id_prefix):
            raise FlyError("wrong_wallet", "A paper plan is never signed, and a real one is never filled on paper.")
        settings = self._get_settings()
        dry_run, policy = settings.dry_run, settings.effective_policy.policy
        with self._ledger.database.write_transaction():
            authorizer = Authorizer(self._deployment, settings.effective_policy, self._ledger, dry_run)
            verdict, intent, approval = authorizer.authorize_plan(plan, chain_state, step_index)
            self.require_plan_allowed(plan, intent, attempt.caller, settings)
            get_current_request().raise_if_ended()
            attempt.expiry.raise_if_expired()
            self._check_order(attempt, step_index, nonce)
            if verdict.outcome != "sign" or intent is None:
                raise PolicyError(verdict, intent)
            if dry_run and (step_index or plan.strategy):
                raise FlyError("writes_off", _DRY_RUN_TURNED_ON)
            if attempt.before_sign:
                attempt.before_sign(step_index, intent)
            if approval:
                ApprovalStore(self._ledger.database).mark_used(approval, plan.id)
            now, step = time.time(), plan.steps[step_index]
            operation = Operation(
                id=plan.id,
                op_id=attempt.op_id,
                fingerprint=plan.fingerprint,
                intent=intent,
                steps=len(plan.steps),
                created_at=now,
                expires_at=now + attempt.expiry.get_remaining_seconds(),
                dry_run=dry_run,
                reported=dry_run or bool(plan.strategy),
                caller=plan.role or attempt.caller,
            )
            if dry_run:
                self._ledger.record_operation(operation, None)
                return None
            fees = (chain_state.priority_fee, chain_state.max_fee)
            transaction = Transaction(self._deployment.chain_id, nonce, *fees, step)
            raw = transaction.encode_signed(self._key.sign_digest(transaction.compute_digest()))
            moves_funds = step_index == len(plan.steps) - 1 and not intent.is_approval
            kind = intent.kind if moves_funds else decode_step(step, plan.build_decode_context(self._deployment)).kind
            record = TransactionRecord(
                hash=self._key.id_prefix + to_hex(keccak(raw)),
                operation=plan.id,
                step=step_index,
                kind=kind,
                nonce=nonce,
                raw=raw,
                status="unknown",
                signed_at=now,
                block=chain_state.block,
                block_time=chain_state.chain_time,
                gas=step.gas * chain_state.max_fee,
            )
            if moves_funds:
                is_kept = intent.is_trade and intent.kind != "sell" and intent.recipient == plan.payer
                record = record._replace(
                    fee=intent.fee,
                    asset_in=intent.asset_in.address,
                    amount_in=intent.amount_in,
                    asset_out=intent.asset_out.address,
                    session=intent.session,
                    opens_position=is_kept and not is_exit(intent, policy, plan.payer),
                    was_uncapped=intent.asset_out.address not in policy.max_per_tx,
                )
            self._ledger.record_operation(operation, record)
        return record

    def sign_metadata(self, request_id: str, metadata: TokenMetadata, creator: str, expiry: Expiry) -> bytes | None:
        """The only message that is ever signed. Its serial is used up on disk first. None in a dry run."""
        settings = self._get_settings()
        if creator != self._key.unlock() or not settings.effective_policy.policy.allow_details:
            raise FlyError("not_creator", "Details need FLY_ALLOW_DETAILS and the key of the token's creator.")
        with self._ledger.database.write_transaction():
            self.require_can_sign(expiry)
            authorizer = Authorizer(self._deployment, settings.effective_policy, self._ledger)
            verdict = authorizer.authorize_message(request_id, metadata.describe_for_approval(), {})
            if verdict.outcome != "sign":
                raise PolicyError(verdict)
            if settings.dry_run:
                return None
            if self._ledger.get_serial(metadata.token) >= metadata.serial:
                raise FlyError("already_used", "These details, or newer ones, are already signed. Prepare again.")
            self._ledger.record_serial(metadata.token, metadata.serial)
            digest = metadata.build_typed_data(self._deployment.chain_id).compute_digest()
            return encode_signature(self._key.sign_digest(digest))

    def require_key(self) -> None:
        """Raises FlyError where the keystore does not unlock."""
        self._key.unlock()

    def require_can_sign(self, expiry: Expiry) -> None:
        """For what is not a transaction."""
        require_running()
        get_current_request().raise_if_ended()
        expiry.raise_if_expired()
        self.require_effective_policy(self._get_settings())

    def require_plan_allowed(self, plan: Plan, intent: Intent | None, caller: str, settings: SignerSettings) -> None:
        """The checks that come before the limits. Prepare makes them too, so that its verdict is the signer's."""
        is_sale = intent is not None and is_selling(intent, settings.effective_policy.policy, plan.payer)
        if plan.operator_action != ("withdraw" if self._withdrawals_only else ""):
            raise FlyError("operator_only", "Only `fly withdraw` signs a withdrawal, and it signs nothing else.")
        if not self._withdrawals_only:
            require_running(is_exit=bool(plan.role) or (is_sale and caller == "terminal"))
        if self._withdrawals_only:
            self.require_effective_policy(settings)
        elif plan.strategy or plan.attached:
            self.require_strategies_allowed(settings, plan.dry_run, caller if plan.role else "")
        else:
            self._require_writes(settings, is_exit=False)
        if plan.dry_run and not settings.dry_run:
            message = "The plan was prepared under FLY_DRY_RUN, which is off. Prepare it again."
            raise FlyError("settings_differ", message)

    def require_strategies_allowed(self, settings: SignerSettings, dry_run: bool, exit_caller: str = "") -> None:
        """`dry_run` is the strategy's mode. `exit_caller` is set for an exit; the terminal's are `fly liquidate`'s."""
        self._require_writes(settings, is_exit=bool(exit_caller))
        if not settings.effective_policy.policy.allow_strategies and exit_caller != "terminal":
            raise FlyError("writes_off", "No strategy can trade: FLY_ALLOW_STRATEGIES is off.")
        if settings.dry_run and not dry_run:
            raise FlyError("writes_off", _DRY_RUN_TURNED_ON)

    def require_effective_policy(self, settings: SignerSettings, is_exit: bool = False) -> None:
        if self._exits_only and not is_exit:
            raise FlyError("writes_off", "The background process signs only for exits.")
        if settings.why_no_signatures:
            raise FlyError("writes_off", f"Nothing can be signed: {settings.why_no_signatures}.")
        if settings.file_error and not is_exit:
            raise FlyError("bad_setting", settings.file_error)
        if time.time() >= settings.effective_policy.expires_at:
            raise PolicyError(POLICY_EXPIRED)
        root, serial = settings.effective_policy.root, settings.effective_policy.serial
        if root and (latest := self._ledger.record_serial(root, serial)) > serial:
            message = f"FLY_POLICY has serial {serial}; the ledger has recorded serial {latest}."
            raise FlyError("policy_superseded", message)

    def _require_writes(self, settings: SignerSettings, is_exit: bool) -> None:
        if settings.why_no_writes:
            raise FlyError("writes_off", f"Nothing can be signed: {settings.why_no_writes}.")
        self.require_effective_policy(settings, is_exit)

    def _check_order(self, attempt: SendAttempt, step_index: int, nonce: int) -> None:
        """Each step is signed once, after the one before it is mined, and only an exit passes a live transaction."""
        ledger, now = self._ledger, time.time()
        operation = ledger.get_operation(attempt.plan.id)
        earlier_statuses = [record.status for record in operation.transactions] if operation else []
        if earlier_statuses != ["ok"] * step_index or (operation and not step_index):
            raise FlyError("already_used", "This plan has been used.", "unknown")
        if (last := ledger.get_last_mined()) and nonce <= last.nonce:
            raise FlyError("busy", f"An exit used nonce {nonce} meanwhile. Send this plan again.")
        for record in ledger.list_pending_transactions():
            can_pass = can_exit_follow if record.nonce < nonce else can_exit_replace
            is_passed = attempt.plan.role == EXIT_SALE and can_pass(ledger, record, attempt.op_id, now)
            if not is_passed and not (record.nonce >= nonce and ledger.is_abandoned(record, now)):
                message = f"Transaction {record.hash} (nonce {record.nonce}) is unsettled."
                raise FlyError("pending", message, "unknown", tx_hash=record.hash)
