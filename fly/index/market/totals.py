"""Each market's running totals. A checkpoint every few trades gives those at any earlier block without a replay."""

import json
from collections.abc import Iterable, Sequence
from itertools import batched
from sqlite3 import Connection
from typing import NamedTuple

from fly.index.database import pack_log_key, unpack_log_key
from fly.index.market.trades import MarketTrade, build_participation_query, iter_trades
from fly.index.snapshot import IndexSnapshot
from fly.launchpads.prices import compute_swap_prices

_TRADES_PER_CHECKPOINT = 16
# Bounds how long other instances wait for the write lock.
_MARKETS_PER_TRANSACTION = 200
# Below this inflow, rounding distorts the price that a curve trade implies.
MIN_PRICING_INFLOW = 10**5
_MAX_KEY = 2**63 - 1
_UPSERT_TRADERS = (
    "INSERT INTO market_traders SELECT ?1, wallet, max(key), max(key) FILTER (WHERE is_buy) "
    f"FROM ({build_participation_query('market = ?1 AND key >= ?2')}) GROUP BY wallet "
    "ON CONFLICT DO UPDATE SET last_key = excluded.last_key, "
    "last_buy_key = coalesce(excluded.last_buy_key, last_buy_key)"
)


class Totals(NamedTuple):
    """Over a market's stored trades up to `last_key`, which may lack its earliest ones."""

    last_key: int = 0
    last_trade_key: int = 0  # like the next two, it excludes the launchpad's own trades
    trade_count: int = 0
    volume: int = 0
    raised: int = 0  # the curve's net inflow of the pair
    sold: int = 0  # and its net outflow of tokens
    peak_raised: int = 0
    peak_sold: int = 0
    last_inflow: int = 0  # of the latest curve trade of at least `MIN_PRICING_INFLOW`
    last_tokens: int = 0
    first_pool_price: int = 0
    pool_price: int = 0
    peak_pool_price: int = 0
    creator_bought: int = 0
    creator_sold: int = 0


NO_TOTALS = Totals()


class Market(NamedTuple):
    """A row of `markets`."""

    id: int
    venue: bytes
    creator: bytes
    last_key: int  # no stored trade is later
    dirty_key: int | None  # from here on, `totals` and the rows derived with it may be stale
    totals: str | None
    buyer_count: int
    creator_checked_block: int  # no router traded for the creator unnoticed up to here
    creator_transferred: str  # the creator's balance, less the net amount that it bought
    creator_scanned_block: int  # the creator's transfers have been read up to here
    trade_terms: str | None  # a `TradeTerms` as JSON, once a backtest has read them
    supply: str | None  # this and the rest are None until the launch's state has been read
    virtual_reserve: str | None
    creator_tax_bps: int | None
    launched_at: int | None

    def is_current(self, end_key: int) -> bool:
        """Whether the derived rows reflect exactly the trades before `end_key`."""
        return self.dirty_key is None and self.last_key < end_key


_MARKET_COLUMNS = ", ".join(Market._fields)


def read_markets(snapshot: IndexSnapshot, venues: Sequence[bytes]) -> dict[bytes, Market]:
    return {
        row[1]: Market._make(row)
        for batch in batched(venues, 900, strict=False)
        for row in snapshot.read(
            f"SELECT {_MARKET_COLUMNS} FROM markets WHERE venue IN ({','.join('?' * len(batch))})", *batch
        )
    }


def compute_totals(snapshot: IndexSnapshot, market: Market, end_key: int) -> Totals:
    """Of the trades before `end_key`."""
    totals = read_latest_totals(snapshot, market, end_key)
    if market.is_current(end_key):
        return totals
    return _apply_trades(totals, iter_trades(snapshot, market.id, totals.last_key + 1, end_key), market.creator)


def read_latest_totals(snapshot: IndexSnapshot, market: Market, end_key: int) -> Totals:
    """The latest stored ones that are valid and have no trade from `end_key` onwards."""
    if market.is_current(end_key):
        return _parse_totals(market.totals)
    return _read_checkpoint(
        snapshot, market.id, min(end_key, _MAX_KEY if market.dirty_key is None else market.dirty_key)
    )


def get_creator_tokens(trade: MarketTrade, creator: bytes) -> int:
    """The change of the creator's balance. A buy that it paid for, with another recipient, is none."""
    wallet, sender = trade.wallet, trade.sender
    is_creators = wallet == creator != sender if trade.tokens > 0 else creator in (wallet, sender)
    return trade.tokens if is_creators else trade.creator_tokens


def count_buyers(snapshot: IndexSnapshot, market: Market, start_key: int, end_key: int) -> int:
    if market.is_current(end_key):
        query = "SELECT count(*) FROM market_traders WHERE market = ? AND last_buy_key >= ?"
        return int(snapshot.read(query, market.id, start_key)[0][0])
    buys = build_participation_query("market = ? AND key >= ? AND key < ? AND is_buy")
    return int(snapshot.read(f"SELECT count(DISTINCT wallet) FROM ({buys})", market.id, start_key, end_key)[0][0])


def count_traders(snapshot: IndexSnapshot, markets: Iterable[tuple[int, bool]], start_key: int, end_key: int) -> int:
    """The distinct wallets of `markets`, each of which is an id and whether it `is_current`."""
    ids: tuple[list[int], list[int]] = ([], [])
    for market_id, is_current in markets:
        ids[is_current].append(market_id)
    stale = build_participation_query("market IN (SELECT value FROM json_each(?1)) AND key >= ?3 AND key < ?4")
    current = "market_traders WHERE market IN (SELECT value FROM json_each(?2)) AND last_key >= ?3"
    query = f"SELECT count(DISTINCT wallet) FROM (SELECT wallet FROM ({stale}) UNION ALL SELECT wallet FROM {current})"
    return int(snapshot.read(query, *map(json.dumps, ids), start_key, end_key)[0][0])


def update_totals(snapshot: IndexSnapshot, start_key: int, min_launch_key: int = 0) -> None:
    """Of every changed market that has a trade from `start_key` onwards and was launched from `min_launch_key`."""
    changed = "markets INDEXED BY markets_dirty WHERE dirty_key IS NOT NULL AND last_key >= ? AND launch_key >= ?"
    query = f"SELECT {_MARKET_COLUMNS} FROM {changed} LIMIT {_MARKETS_PER_TRANSACTION}"
    while snapshot.read(f"SELECT 1 FROM {changed} LIMIT 1", start_key, min_launch_key):
        snapshot.wait_for_foreground()
        with snapshot.write_transaction() as database:
            for row in snapshot.read(query, start_key, min_launch_key):
                _update_market(snapshot, database, Market._make(row))


def _update_market(snapshot: IndexSnapshot, database: Connection, market: Market) -> None:
    # From the start of the block, so that no transaction's buys are split.
    start_key = pack_log_key(unpack_log_key(market.dirty_key or 0)[0])
    if start_key <= _parse_totals(market.totals).last_key:
        database.execute("DELETE FROM market_checkpoints WHERE market = ? AND key >= ?", (market.id, start_key))
        database.execute("DELETE FROM market_traders WHERE market = ?", (market.id,))
        start_key = 0
    totals = _read_checkpoint(snapshot, market.id, _MAX_KEY)
    trades = iter_trades(snapshot, market.id, totals.last_key + 1, _MAX_KEY)
    for batch in batched(trades, _TRADES_PER_CHECKPOINT, strict=False):
        totals = _apply_trades(totals, batch, market.creator)
        if len(batch) == _TRADES_PER_CHECKPOINT:
            row = (market.id, totals.last_key, _serialize_totals(totals))
            database.execute("INSERT INTO market_checkpoints VALUES (?, ?, ?)", row)
    database.execute(_UPSERT_TRADERS, (market.id, start_key))
    database.execute(
        "UPDATE markets SET dirty_key = NULL, totals = ?2, "
        "buyer_count = (SELECT count(last_buy_key) FROM market_traders WHERE market = ?1) WHERE id = ?1",
        (market.id, _serialize_totals(totals)),
    )


def _read_checkpoint(snapshot: IndexSnapshot, market_id: int, end_key: int) -> Totals:
    query = "SELECT totals FROM market_checkpoints WHERE market = ? AND key < ? ORDER BY key DESC LIMIT 1"
    rows = snapshot.read(query, market_id, end_key)
    return _parse_totals(rows[0][0]) if rows else NO_TOTALS


def _apply_trades(totals: Totals, trades: Iterable[MarketTrade], creator: bytes) -> Totals:
    last_key, last_trade_key, trade_count, volume, raised, sold, peak_raised, peak_sold = totals[:8]
    last_inflow, last_tokens, first_pool_price, pool_price, peak_pool_price, creator_bought, creator_sold = totals[8:]
    for trade in trades:
        key, wallet, _, tokens, amount, inflow, pool_prices, _ = trade
        last_key = key
        if pool_prices:
            price_before, pool_price = (
                pool_prices if pool_prices[0] else compute_swap_prices(pool_price, pool_prices[1])
            )
            first_pool_price = first_pool_price or price_before
            peak_pool_price = max(peak_pool_price, price_before, pool_price)
        else:
            raised, sold = raised + inflow, sold + tokens
            if sold > peak_sold:
                peak_raised, peak_sold = raised, sold
            if abs(inflow) >= MIN_PRICING_INFLOW:
                last_inflow, last_tokens = inflow, tokens
        if wallet:
            last_trade_key, trade_count, volume = key, trade_count + 1, volume + amount
            if own_tokens := get_creator_tokens(trade, creator):
                creator_bought, creator_sold = creator_bought + max(0, own_tokens), creator_sold - min(0, own_tokens)
    curve = raised, sold, peak_raised, peak_sold, last_inflow, last_tokens
    pool = first_pool_price, pool_price, peak_pool_price
    return Totals(last_key, last_trade_key, trade_count, volume, *curve, *pool, creator_bought, creator_sold)


def _parse_totals(text: str | None) -> Totals:
    return Totals._make(map(int, text.split())) if text else NO_TOTALS


def _serialize_totals(totals: Totals) -> str:
    return " ".join(map(str, totals))
