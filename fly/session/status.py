"""A session's state, read in one block."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from fly.chain import ChainClient
from fly.core.errors import FlyError
from fly.deployment import Deployment
from fly.evm.batch import CallBatch, Deferred
from fly.evm.hashing import ZERO_ADDRESS, to_checksum_address
from fly.session import contract
from fly.session.contract import IS_SESSION, ORIGIN, OVERVIEW, STATUS, TOKEN_STATUS, V2_LAUNCHPAD, V3_LAUNCHPAD, V3Pins
from fly.session.terms import Limits, Rule, to_asset_address, to_token_address

MAX_POSITIONS = 20  # keeps a report within a tool result's size


class TokenStatus(NamedTuple):
    rule: Rule
    pair: str | None  # None unless the token is a V2 launch or has a fixed V3 pair
    spent_today: int
    bought: int  # by the session, less what it sold
    balance: int  # the owner's; WETH for ETH
    allowance: int  # from the owner to the session

    @property
    def left_today(self) -> int:
        return max(0, self.rule.per_day - self.spent_today)

    @property
    def allowance_needed(self) -> int:
        """For the largest single trade: one at the cap, or the exit from a position."""
        return min(self.rule.per_trade, self.rule.per_day) if self.rule.capped else self.bought


class PendingChange(NamedTuple):
    ready_at: int
    limits: Limits
    rules: tuple[Rule, ...]  # read only with `include_overview`


class SessionStatus(NamedTuple):
    address: str
    is_session: bool  # if False, every other field is untrusted
    launchpads: tuple[str, ...]  # those of the deployment that it trades
    v3_pins: V3Pins | None  # None for a V2-only session
    now: int  # the chain's time
    owner: str
    revoked: bool
    delay_s: int
    limits: Limits
    trades_today: int
    position_count: int
    pending: PendingChange | None
    tokens: Mapping[str, TokenStatus]  # by address, ETH under the zero address

    @property
    def trades_left(self) -> int:
        return max(0, self.limits.trades_per_day - self.trades_today)

    @property
    def state(self) -> str:
        if self.revoked:
            return "revoked"
        if self.now >= self.limits.expiry:
            return "expired"
        return "paused" if self.limits.key == ZERO_ADDRESS else "active"

    def require_genuine(self) -> None:
        if not self.is_session:
            raise _create_not_a_session_error(self.address)

    def require_launchpad(self, launchpad: str) -> None:
        if launchpad not in self.launchpads:
            message = (
                f"The session {to_checksum_address(self.address)} trades only {' and '.join(self.launchpads)}, and "
                f"this token is on {launchpad}. Its owner must create a new session to trade it: run `fly session "
                "deploy-factory` and `fly session create`, then set FLY_SESSION to the new address."
            )
            raise FlyError("session_launchpad", message)

    def require_usable_by(self, key: str) -> None:
        self.require_genuine()
        if self.state != "active":
            raise FlyError("session_inactive", f"The session {to_checksum_address(self.address)} is {self.state}.")
        if key != self.limits.key:
            message = f"The session's key is {to_checksum_address(self.limits.key)}, not {to_checksum_address(key)}."
            raise FlyError("wrong_session_key", message)


def request_status(
    batch: CallBatch, deployment: Deployment, session: str, assets: Iterable[str] = (), include_overview: bool = False
) -> Deferred[SessionStatus]:
    """`include_overview` adds each token with a rule or position, which is too long for a batch with chained calls."""
    # Without V2 no session is genuine, but its owner can still read and revoke it.
    is_supported = V2_LAUNCHPAD in deployment.launchpads
    v2_only_factory = contract.compute_pinned_factory_address(deployment, None) if is_supported else None
    registration = batch.add_call(v2_only_factory, IS_SESSION, session) if v2_only_factory else None
    origin = batch.add_call(session, ORIGIN)
    now, summary = batch.request_timestamp(), batch.add_call(session, STATUS)
    token_calls = [batch.add_call(session, TOKEN_STATUS, to_token_address(deployment, asset)) for asset in assets]
    overview = batch.add_call(session, OVERVIEW, MAX_POSITIONS) if include_overview else None

    def build_status() -> SessionStatus:
        v3_pins = V3Pins(*origin.value[0]) if origin.value else None
        launchpads: tuple[str, ...] = ()
        if registration and registration.value:  # None where that factory is not deployed
            launchpads = (V2_LAUNCHPAD,)
        elif is_supported and v3_pins and summary.value:
            launchpads = _list_launchpads(deployment, session, v3_pins, summary.value[0], origin.get_result()[1])
        if not launchpads and any(call.value is None for call in (summary, *token_calls, overview) if call):
            raise _create_not_a_session_error(session)
        owner, revoked, delay_s, limits, trades, positions, ready_at, pending_limits = summary.get_result()
        listed, pending_rules = overview.get_result() if overview else ((), ())
        tokens = [
            _decode_token_status(deployment, fields)
            for fields in (*listed, *(call.get_result() for call in token_calls))
        ]
        pending = PendingChange(
            ready_at, Limits(*pending_limits), tuple(_decode_rule(deployment, fields) for fields in pending_rules)
        )
        return SessionStatus(
            address=session,
            is_session=bool(launchpads),
            launchpads=launchpads,
            v3_pins=v3_pins,
            now=now.get_result(),
            owner=owner,
            revoked=revoked,
            delay_s=delay_s,
            limits=Limits(*limits),
            trades_today=trades,
            position_count=positions,
            pending=pending if ready_at else None,
            tokens={token.rule.token: token for token in tokens},
        )

    return Deferred(build_status)


def fetch_status(chain: ChainClient, session: str, assets: Iterable[str] = ()) -> SessionStatus:
    """With the overview, in one round trip. Refuses a session that the factory did not create."""
    contract.require_session_support(chain.deployment)
    batch = chain.create_batch()
    deferred = request_status(batch, chain.deployment, session, assets, include_overview=True)
    batch.execute()
    status = deferred.get_result()
    status.require_genuine()
    return status


def _list_launchpads(deployment: Deployment, session: str, v3_pins: V3Pins, owner: str, salt: int) -> tuple[str, ...]:
    """Empty unless the values that `session` reports give its address, which proves them and its code."""
    if session != contract.compute_session_address(deployment, v3_pins, owner, salt):
        return ()
    if V3_LAUNCHPAD not in deployment.launchpads:  # as after its removal from the file
        return (V2_LAUNCHPAD,)
    return (V2_LAUNCHPAD, V3_LAUNCHPAD) if v3_pins == contract.get_v3_pins(deployment) else ()


def _decode_rule(deployment: Deployment, fields: tuple[Any, ...]) -> Rule:
    return Rule(to_asset_address(deployment, fields[0]), *fields[1:])


def _decode_token_status(deployment: Deployment, fields: tuple[Any, ...]) -> TokenStatus:
    rule, pair, *amounts = fields
    pair_address = None if pair == ZERO_ADDRESS else to_asset_address(deployment, pair)
    return TokenStatus(_decode_rule(deployment, rule), pair_address, *amounts)


def _create_not_a_session_error(address: str) -> FlyError:
    message = f"{to_checksum_address(address)} was not created by this deployment's session factory."
    return FlyError("not_a_session", message)
