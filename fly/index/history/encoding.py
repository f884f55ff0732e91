"""The stored form of a token's transactions, which are compressed in segments of consecutive blocks."""

import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from fly.launchpads.trades import TokenActivity, Trade

# A larger segment compresses better, and a smaller one is faster to rewrite and to decode at a candle's edge.
SEGMENT_WEIGHT = 256
# Results show six digits.
_PRICE_DIGITS = 12


class Ticks(NamedTuple):
    """The columns that a chart needs, with one entry for each of a segment's trades."""

    blocks: list[int]
    amounts: list[int]
    prices_before: list[int]
    prices_after: list[int]


def normalize_activities(activities: Iterable[TokenActivity]) -> list[TokenActivity]:
    """Equal to what decoding returns for them. Omits those that have no effect."""
    normalized = []
    for activity in activities:
        changes = {wallet: change for wallet, change in activity.balance_changes.items() if change}
        if changes or activity.trades:
            normalized.append(TokenActivity(activity.block, list(map(_truncate_prices, activity.trades)), changes))
    return normalized


def measure_weight(activities: Iterable[TokenActivity]) -> int:
    """About one for a trade, and more for a transaction with many transfers."""
    return sum(1 + len(activity.balance_changes) // 4 for activity in activities)


def split_into_segments(activities: Iterable[TokenActivity]) -> Iterator[list[TokenActivity]]:
    """A block is never split."""
    segment, weight = list[TokenActivity](), 0
    for _, group in groupby(activities, attrgetter("block")):
        segment += (in_block := list(group))
        weight += measure_weight(in_block)
        if weight >= SEGMENT_WEIGHT:
            yield segment
            segment, weight = [], 0
    if segment:
        yield segment


def encode_activities(activities: Sequence[TokenActivity]) -> bytes:
    return _compress(activities)


def decode_activities(data: bytes) -> list[TokenActivity]:
    return [
        TokenActivity(block, list(map(Trade._make, trades)), changes) for block, trades, changes in _decompress(data)
    ]


def encode_ticks(trades: Sequence[Trade]) -> bytes:
    prices = ([_truncate_price(getattr(trade, end)) for trade in trades] for end in ("price_before", "price_after"))
    return _compress(Ticks([trade.block for trade in trades], [trade.amount for trade in trades], *prices))


@lru_cache(maxsize=48)  # a chart decodes one segment for each candle, in each of its passes
def decode_ticks(data: bytes) -> Ticks:
    return Ticks._make(_decompress(data))


def pack_integers(values: Iterable[int]) -> bytes:
    """Each with a length byte, since SQLite's integers have only 64 bits."""
    parts = (value.to_bytes(value.bit_length() // 8 + 1, signed=True) if value else b"" for value in values)
    return b"".join(bytes((len(part),)) + part for part in parts)


def unpack_integers(data: bytes) -> list[int]:
    values, offset = [], 0
    while offset < len(data):
        start, offset = offset + 1, offset + 1 + data[offset]
        values.append(int.from_bytes(data[start:offset], signed=True))
    return values


def _truncate_prices(trade: Trade) -> Trade:
    if not trade.price_after:
        return trade
    return trade._replace(
        price_before=_truncate_price(trade.price_before), price_after=_truncate_price(trade.price_after)
    )


def _truncate_price(price: int) -> int:
    """In decimal, so that a round price stays round."""
    unit: int = 10 ** max(0, price.bit_length() * 3 // 10 - _PRICE_DIGITS)
    return price - price % unit


def _compress(value: object) -> bytes:
    return zlib.compress(json.dumps(value, separators=(",", ":")).encode(), 4)


def _decompress(data: bytes) -> Any:
    try:
        return json.loads(zlib.decompress(data))
    except zlib.error as error:
        raise sqlite3.DatabaseError(f"A segment of {len(data)} bytes is corrupt: {error}") from None
