"""The ledger's rows, and the states that they pass through."""

import json
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from fly.core.records import decode_record, define_stored_keys, encode_record
from fly.evm.hashing import ZERO_ADDRESS
from fly.rules.intent import Intent, IntentKind

type TransactionStatus = Literal["unknown", "lost", "ok", "reverted", "replaced"]
type OperationStatus = Literal["ok", "reverted", "replaced", "rejected", "unknown", "dry_run", "not_sent"]

TRANSACTION_COLUMNS = define_stored_keys(
    "hash operation step kind nonce raw status signed_at block block_time gas fee asset_in amount_in asset_out "
    "amount_out opens_position launch_state session block_hash node_error is_rejected was_uncapped"
)
_AMOUNT_COLUMNS = ("gas", "fee", "amount_in", "amount_out")  # stored as decimal text
OPERATION_COLUMNS = define_stored_keys(
    "id op_id fingerprint intent steps created_at expires_at dry_run reported caller"
)
# Every valid change of a transaction's status.
STATUS_TRANSITIONS: dict[TransactionStatus, tuple[TransactionStatus, ...]] = {
    "unknown": ("ok", "reverted", "replaced", "lost"),
    # Its nonce is used, but the node cannot show by what. It stays counted in case it was this one.
    "lost": ("ok", "reverted", "replaced"),
    # A reorganisation can take a mined transaction off the chain.
    "ok": ("unknown",),
    "reverted": ("unknown",),
    "replaced": ("ok", "reverted"),  # and to unknown, along with the one that had replaced it
}


class TransactionRecord(NamedTuple):
    """A signed transaction. Until it settles, `block`, `block_time` and the amounts are those at signing."""

    hash: str
    operation: str
    step: int
    kind: IntentKind
    nonce: int
    raw: bytes
    status: TransactionStatus
    signed_at: float
    block: int
    block_time: int
    gas: int
    fee: int = 0
    asset_in: str = ZERO_ADDRESS
    amount_in: int = 0
    asset_out: str = ZERO_ADDRESS
    amount_out: int = 0
    opens_position: bool = False
    launch_state: str = ""  # where the receipt shows that the launch has left its curve
    session: str = ZERO_ADDRESS  # set where the assets are that session's owner's
    block_hash: str = ""  # of the block that mined it
    node_error: str = ""  # untrusted: why the node refused its broadcast
    # The node definitely refused it. It stays `unknown` until its nonce is used, but blocks no other send.
    is_rejected: bool = False
    was_uncapped: bool | None = True  # `asset_out` had no cap when it was bought; None where format 1 did not say

    def to_row(self) -> dict[str, Any]:
        row = encode_record(self, TRANSACTION_COLUMNS)
        return row | {column: str(row[column]) for column in _AMOUNT_COLUMNS}

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> TransactionRecord:
        return decode_record(cls, TRANSACTION_COLUMNS, row | {column: int(row[column]) for column in _AMOUNT_COLUMNS})


class Operation(NamedTuple):
    """One use of a plan."""

    id: str
    op_id: str | None
    fingerprint: str
    intent: Intent
    steps: int
    created_at: float
    expires_at: float
    dry_run: bool
    reported: bool  # its final status has been delivered to its caller
    caller: str  # agent, terminal, operator, program, strategy or a plan's role. Each acknowledges its own.
    transactions: tuple[TransactionRecord, ...] = ()

    def to_row(self) -> dict[str, Any]:
        return encode_record(self, OPERATION_COLUMNS) | {"intent": json.dumps(self.intent.to_record())}

    @classmethod
    def from_row(cls, row: dict[str, Any], transactions: Iterable[TransactionRecord]) -> Operation:
        intent = Intent.from_record(json.loads(row["intent"]))
        return decode_record(cls, OPERATION_COLUMNS, row)._replace(intent=intent, transactions=tuple(transactions))

    @property
    def status(self) -> OperationStatus:
        """`not_sent` where it ended before its last step."""
        if self.dry_run:
            return "dry_run"
        last = self.transactions[-1]
        if last.status == "ok" and len(self.transactions) < self.steps:
            return "not_sent"
        if last.is_rejected and last.status in ("unknown", "replaced"):
            return "rejected"
        return "replaced" if last.status == "lost" else last.status

    @property
    def funds_moved(self) -> str:
        statuses = {
            record.status for record in self.transactions if not record.is_rejected or record.status != "unknown"
        }
        if statuses & {"unknown", "lost"}:
            return "unknown"
        if self.intent.kind == "adopt":
            return "no"
        if self.status == "ok" and self.intent.kind not in ("graduate", "sweep", "approve", "permit"):
            return "yes"
        return "gas_only" if statuses & {"ok", "reverted"} else "no"

    def is_expired(self, now: float) -> bool:
        # A clock that was set back must not prolong a plan.
        return not self.created_at - 1 <= now < self.expires_at
