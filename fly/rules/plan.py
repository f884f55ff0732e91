"""A plan: the unsigned steps of one operation, with the data that they are evaluated against."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fly.core.records import decode_record, define_stored_keys, encode_record
from fly.deployment import Deployment
from fly.evm.abi import from_hex, to_hex
from fly.evm.hashing import ZERO_ADDRESS
from fly.evm.transaction import Step
from fly.rules.decoders.registry import decode_published_texts
from fly.rules.intent import OPERATOR_ACTIONS, DecodeContext, Intent, Launch
from fly.rules.quoting import quote_untrusted_texts

PLAN_TTL_SECONDS = 120
# The roles of plans that an exit makes. Each is also stored as its operation's caller.
EXIT_SALE, EXIT_APPROVAL = "exit", "exit_approval"
# The order is frozen too: an approval's subject is compared as JSON text.
_PLAN_KEYS = define_stored_keys(
    "id wallet steps launches expected_out impact_bps fingerprint logo session owner strategy attached role dry_run "
    "sells_balance escrow"
)


class Plan(NamedTuple):
    id: str
    wallet: str
    steps: tuple[Step, ...]
    launches: Mapping[str, Launch]
    expected_out: int = 0  # from the simulation
    impact_bps: int = 0
    fingerprint: str = ""  # the same for two plans of one request, so that `op_id` can detect a retry
    logo: bytes = b""  # to be uploaded before the first signature
    session: str = ZERO_ADDRESS  # the contract that trades for `owner`, where the wallet is only its key
    owner: str = ZERO_ADDRESS
    strategy: str = ""  # the id of the approved strategy whose leg this is
    attached: Mapping[str, Any] | None = None  # an exit that starts with this buy: its summary (`words`), terms and gas
    role: str = ""  # EXIT_SALE or EXIT_APPROVAL where `strategy` is an exit
    dry_run: bool = False  # the mode that it was prepared, and so approved, in
    sells_balance: bool = False  # its input is the payer's whole balance of the token
    escrow: str = ZERO_ADDRESS  # of a claim

    @property
    def payer(self) -> str:
        return self.wallet if self.session == ZERO_ADDRESS else self.owner

    @property
    def operator_action(self) -> str:
        """Empty for any other plan. It is the id's first field, so a request to the root carries it too."""
        return action if (action := self.id.partition(":")[0]) in OPERATOR_ACTIONS else ""

    def describe(self, intent: Intent) -> str:
        """All that approving the plan approves."""
        return f"{intent.describe()} {self.attached['words']}" if self.attached else intent.describe()

    def describe_for_approval(self, intent: Intent) -> str:
        return self.describe(intent) + quote_untrusted_texts(decode_published_texts(self.steps[-1]))

    def build_decode_context(self, deployment: Deployment) -> DecodeContext:
        terms = (self.session, self.role == EXIT_APPROVAL, self.escrow, self.operator_action)
        return DecodeContext(deployment, self.payer, self.launches, *terms)

    def to_record(self) -> dict[str, Any]:
        steps = [[step.to, to_hex(step.data), step.value, step.gas] for step in self.steps]
        launches = [launch.to_record() for launch in self.launches.values()]
        return encode_record(self, _PLAN_KEYS) | {"steps": steps, "launches": launches, "logo": self.logo.hex()}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Plan:
        return decode_record(cls, _PLAN_KEYS, record)._replace(
            steps=tuple(Step(to, from_hex(data), value, gas) for to, data, value, gas in record["steps"]),
            launches={launch.token: launch for launch in map(Launch.from_record, record["launches"])},
            logo=from_hex(record["logo"]),
        )
