"""Records adopted tokens as a settled purchase without a transaction, so that they are an ordinary position."""

import time

from fly.rules.evaluate import SIGN
from fly.rules.plan import Plan
from fly.rules.policy import Policy
from fly.wallet.approval_store import ApprovalStore
from fly.wallet.authorizer import Authorizer, ChainState
from fly.wallet.ledger import Ledger
from fly.wallet.records import Operation, TransactionRecord
from fly.wallet.signer import PolicyError


def record_adoption(
    ledger: Ledger, authorizer: Authorizer, policy: Policy, plan: Plan, chain_state: ChainState, cost: int
) -> None:
    """`cost` is in the launch's pair, and counts against no cap. The plan's id stands in for a transaction hash."""
    with ledger.database.write_transaction() as database:
        verdict, intent, approval = authorizer.authorize_plan(plan, chain_state)
        if verdict != SIGN or intent is None or intent.kind != "adopt":
            raise PolicyError(verdict, intent)
        if approval:
            ApprovalStore(ledger.database).mark_used(approval, plan.id)
        token, pair, now = intent.token, plan.launches[intent.token].pair, time.time()
        (nonce,) = database.execute("SELECT min(0, coalesce(min(nonce), 0)) - 1 FROM transactions").fetchone()
        times = (now, chain_state.block, chain_state.chain_time)
        record = TransactionRecord(plan.id, plan.id, 0, "adopt", nonce, b"", "ok", *times, gas=0, opens_position=True)
        record = record._replace(asset_in=pair.address, amount_in=cost, asset_out=token, amount_out=intent.amount_in)
        record = record._replace(session=plan.session, was_uncapped=token not in policy.max_per_tx)
        purchase = intent._replace(asset_in=pair, amount_in=cost, pair=pair.address)
        operation = Operation(plan.id, None, plan.fingerprint, purchase, 1, now, now, False, True, "operator")
        ledger.record_operation(operation, record)
