"""The stored form of a market's trades."""

from collections.abc import Iterator
from sqlite3 import Connection
from typing import NamedTuple
from zlib import crc32

from fly.index.database import LOG_INDEX_BITS
from fly.index.snapshot import IndexSnapshot

_ROWS_PER_READ = 2000
# The wallet to which a trade is credited. A `sender` without code spent its own funds; any other is a router.
WALLET = "coalesce((SELECT address FROM market_senders WHERE address = sender AND is_wallet), trader)"
_COLUMNS = f"key, is_buy, {WALLET}, sender, amount, tokens, charges, price_before, price_after, creator_tokens"


class MarketTrade(NamedTuple):
    key: int
    wallet: bytes | None  # None for the launchpad's own trade
    sender: bytes | None  # the curve's caller, where that is not the recipient
    tokens: int  # negative for a sale
    amount: int  # of the pair: paid including charges, or received net of them
    inflow: int  # the change of the curve's pair reserve
    pool_prices: tuple[int, int] | None  # `Trade.price_before` and `price_after`; None on the curve
    creator_tokens: int  # the part of `tokens` that a router traded for the creator


def encode_amount(amount: int) -> bytes:
    """SQLite's integers overflow at about 9 ETH."""
    return amount.to_bytes((amount.bit_length() + 7) // 8)


def compute_transaction_id(tx_hash: str) -> int:
    """Distinguishes the transactions of one block."""
    return crc32(tx_hash.encode())


def iter_trades(
    snapshot: IndexSnapshot, market_id: int, start_key: int, end_key: int, creator: bytes | None = None
) -> Iterator[MarketTrade]:
    """In chain order, read in pages so that memory use does not grow with the history.

    With `creator`, only the trades that name that address or that a router made for it.
    """
    condition, values = ("AND (? IN (trader, sender) OR creator_tokens NOT NULL)", [creator]) if creator else ("", [])
    query = (
        f"SELECT {_COLUMNS} FROM market_trades INDEXED BY market_trades_by_market "
        f"WHERE market = ? AND key >= ? AND key < ? {condition} ORDER BY key LIMIT {_ROWS_PER_READ}"
    )
    decode = int.from_bytes
    while True:
        rows = snapshot.read(query, market_id, start_key, end_key, *values)
        for key, is_buy, wallet, sender, raw_amount, tokens, charges, before, after, creator_tokens in rows:
            sign, amount = 1 if is_buy else -1, decode(raw_amount)
            inflow, prices = (
                (sign * amount - decode(charges), None) if after is None else (0, (decode(before), decode(after)))
            )
            routed = sign * decode(creator_tokens) if creator_tokens else 0
            yield MarketTrade(key, wallet, sender, sign * decode(tokens), amount, inflow, prices, routed)
        if len(rows) < _ROWS_PER_READ:
            return
        start_key = rows[-1][0] + 1


def build_participation_query(condition: str) -> str:
    """Selects `key`, `is_buy` and `wallet` of one market's trades. Of a transaction's buys only the first counts."""
    transaction = f"CASE WHEN is_buy THEN key >> {LOG_INDEX_BITS} << 32 | tx ELSE -key END"
    return (
        f"SELECT min(key) AS key, is_buy, {WALLET} AS wallet FROM market_trades INDEXED BY market_trades_by_market "
        f"WHERE trader IS NOT NULL AND {condition} GROUP BY market, {transaction}"
    )


def mark_changed(database: Connection, market_id: int, key: int) -> None:
    """The market's totals are stale from `key` onwards."""
    update = "UPDATE markets SET dirty_key = min(coalesce(dirty_key, ?2), ?2) WHERE id = ?1"
    database.execute(update, (market_id, key))
