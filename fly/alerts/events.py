"""An event as it is stored, returned and posted."""

from hashlib import blake2b
from typing import Literal, TypedDict

from fly.evm.hashing import to_checksum_address
lazy from fly.analytics.summaries import LaunchSummary
lazy from fly.index.block_times import estimate_block_time
lazy from fly.index.launches import LaunchRow
lazy from fly.index.snapshot import IndexSnapshot


class EventNames(TypedDict):
    name: str | None
    symbol: str | None


class EventDetails(TypedDict, total=False):
    imitates: str
    creator: str  # of a launch
    # Of a trade or a creator's sale.
    side: Literal["buy", "sell"]
    wallet: str | None  # the payer or the seller; None where the receipt was not read
    recipient: str  # of a buy that `wallet` paid for and did not receive
    amount: str  # of the pair
    tokens: str
    tx_hash: str
    figures: dict[str, str]  # of a match: the filtered fields


class Event(EventDetails):
    id: str
    type: str
    token: str
    block: int
    at: int  # interpolated between the blocks whose time is known
    launch_id: str
    launchpad: str
    pair: str
    creator_text: EventNames


def compute_event_id(event_type: str, token: bytes, *identity: object) -> str:
    """`identity` must not depend on the block, which a reorganisation can change."""
    return "e-" + blake2b(ascii((event_type, token, identity)).encode(), digest_size=8).hexdigest()


def build_event(
    snapshot: IndexSnapshot,
    event_id: str,
    event_type: str,
    block: int,
    row: LaunchRow,
    summary: LaunchSummary,
    details: EventDetails,
) -> Event:
    launch = summary.state.launch
    imitation: EventDetails = {"imitates": summary.imitated_symbol} if summary.imitated_symbol else {}
    return {
        "id": event_id,
        "type": event_type,
        "token": to_checksum_address(launch.token),
        "block": block,
        "at": estimate_block_time(snapshot, block, {}).timestamp,
        "launch_id": row.id,
        "launchpad": launch.launchpad,
        "pair": launch.pair.label,
        **details,
        **imitation,
        "creator_text": {"name": summary.name, "symbol": summary.symbol},
    }
