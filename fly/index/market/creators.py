"""Finds a creator's trades through routers, whose events name only the router.

Such a trade leaves the creator's balance different from its known trades. Only then are its transfers fetched.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched
from sqlite3 import Connection

from fly.evm.abi import Log, encode_address_topic, to_hex
from fly.evm.bulk_calls import call_contracts
from fly.evm.erc20 import BALANCE_OF, TRANSFERRED
from fly.evm.logs import LogFilter
from fly.evm.multicall import read_uint256
from fly.evm.rpc import BATCH_SIZE
from fly.index.backfill import MAX_MERGED_SPAN, MAX_SPAN
from fly.index.database import get_log_key, pack_log_key
from fly.index.launches import LaunchRow
from fly.index.market.fill import RESERVED_SECONDS
from fly.index.market.log_queries import LogQuery, iter_responses
from fly.index.market.totals import Market, compute_totals, read_markets, update_totals
from fly.index.market.trades import compute_transaction_id, encode_amount, mark_changed
from fly.index.snapshot import IndexSnapshot
from fly.launchpads.pool_logs import read_address

# A filter also matches each creator's transfers of the other tokens, so its response grows faster than this.
_TOKENS_PER_FILTER = 400


def build_balance_calls(rows: Sequence[LaunchRow]) -> list[tuple[str, bytes]]:
    return [(to_hex(row.token), BALANCE_OF.selector + row.creator.rjust(32, b"\0")) for row in rows]


def fetch_creator_balances(snapshot: IndexSnapshot, rows: Sequence[LaunchRow]) -> dict[LaunchRow, int | None]:
    """None where the token's call fails."""
    calls = build_balance_calls(rows)
    results = call_contracts(
        snapshot.index.rpc, snapshot.index.deployment.contracts["multicall"], calls, required_count=0
    )
    return {row: read_uint256(data) if data else None for row, data in zip(rows, results, strict=True)}


def check_balances(snapshot: IndexSnapshot, balances: Mapping[LaunchRow, int | None]) -> list[LaunchRow]:
    """`balances` are the creators' current ones. Returns the launches whose known trades do not explain theirs."""
    markets, mismatched, matched = read_markets(snapshot, [row.venue for row in balances]), [], []
    for row, balance in balances.items():
        if market := markets.get(row.venue):
            if balance == _compute_net_purchase(snapshot, market) + int(market.creator_transferred):
                matched.append((snapshot.confirmed_to_block, market.id))
            else:
                mismatched.append(row)
    if matched:
        with snapshot.write_transaction() as database:
            database.executemany("UPDATE markets SET creator_checked_block = ? WHERE id = ?", matched)
    return mismatched


def attribute_transfers(snapshot: IndexSnapshot, rows: Sequence[LaunchRow]) -> list[LaunchRow]:
    """Credits each creator with what routers traded for it. Returns the launches for which there was no time."""
    unresolved: list[LaunchRow] = []
    for batch in batched(sorted(rows), _TOKENS_PER_FILTER, strict=False):
        transfers = _fetch_transfers(snapshot, batch) if snapshot.has_time(RESERVED_SECONDS) else None
        if transfers is None:
            unresolved += batch
        else:
            _store_transfers(snapshot, batch, transfers)
    return unresolved


def _fetch_transfers(snapshot: IndexSnapshot, rows: Sequence[LaunchRow]) -> dict[str, dict[int, Log]] | None:
    """From and to each creator, by token and key. None if the deadline came first."""
    creators = {to_hex(row.token): encode_address_topic(to_hex(row.creator)) for row in rows}
    transfers: dict[str, dict[int, Log]] = {token: {} for token in creators}
    for queries in batched(_plan_filters(rows, snapshot.head.number), BATCH_SIZE, strict=False):
        for logs in iter_responses(snapshot.index.logs, queries):
            if not snapshot.has_time(RESERVED_SECONDS):
                return None
            for log in filter(TRANSFERRED.matches, logs):
                if log.address in creators and creators[log.address] in log.topics:
                    transfers[log.address][get_log_key(log)] = log
    snapshot.require_current_responders()
    return transfers


def _plan_filters(rows: Sequence[LaunchRow], head: int) -> Iterator[LogQuery]:
    """`rows` are in chain order. A filter for one token may span far more blocks, so the cheaper form is chosen."""
    is_merged = (head - rows[0].block) // MAX_MERGED_SPAN + 1 < len(rows)
    groups, span = ([rows], MAX_MERGED_SPAN) if is_merged else ([[row] for row in rows], MAX_SPAN)
    for group in groups:
        for first in range(group[0].block, head + 1, span):
            last = min(head, first + span - 1)
            tokens = [to_hex(row.token) for row in group if row.block <= last]
            topics = sorted({encode_address_topic(to_hex(row.creator)) for row in group if row.block <= last})
            address, topic = (tokens, topics) if is_merged else (tokens[0], topics[0])
            yield LogFilter(address, [TRANSFERRED.topic, topic]), first, last
            yield LogFilter(address, [TRANSFERRED.topic, None, topic]), first, last


def _store_transfers(snapshot: IndexSnapshot, rows: Sequence[LaunchRow], transfers: dict[str, dict[int, Log]]) -> None:
    venues, pool_manager = [row.venue for row in rows], snapshot.index.deployment.contracts["pool_manager"]
    balances = dict.fromkeys(venues, 0)
    with snapshot.write_transaction() as database:
        markets = read_markets(snapshot, venues)
        for row in (row for row in rows if row.venue in markets):
            creator, routed = to_hex(row.creator), defaultdict[tuple[int, str], int](int)
            for log in transfers[to_hex(row.token)].values():
                sender, recipient = read_address(log, 1), read_address(log, 2)
                change = read_uint256(log.data) * ((recipient == creator) - (sender == creator))
                balances[row.venue] += change
                if not {sender, recipient} & {pool_manager, to_hex(row.venue)}:
                    routed[log.block, log.tx_hash] += change
            for (block, tx_hash), change in routed.items():
                _credit_creator(database, markets[row.venue], block, tx_hash, change)
    update_totals(snapshot, rows[0].key)
    with snapshot.write_transaction() as database:
        updates = [
            (str(balances[venue] - _compute_net_purchase(snapshot, market)), snapshot.confirmed_to_block, market.id)
            for venue, market in read_markets(snapshot, venues).items()
        ]
        columns = "creator_transferred, creator_checked_block, creator_scanned_block"
        database.executemany(f"UPDATE markets SET ({columns}) = (?1, ?2, ?2) WHERE id = ?3", updates)


def _credit_creator(database: Connection, market: Market, block: int, tx_hash: str, change: int) -> None:
    """Divides `change`, of the creator's balance, among the transaction's trades in that direction."""
    trades = database.execute(
        "SELECT key, ? IN (trader, coalesce(sender, trader)), tokens, creator_tokens FROM market_trades "
        "WHERE market = ? AND key >= ? AND key < ? AND tx = ? AND is_buy = ? AND trader IS NOT NULL",
        (
            market.creator,
            market.id,
            pack_log_key(block),
            pack_log_key(block + 1),
            compute_transaction_id(tx_hash),
            change > 0,
        ),
    ).fetchall()
    remainder = abs(change)
    # The trades that already name the creator come first, and then the nearest amount.
    trades.sort(key=lambda trade: (not trade[1], abs(int.from_bytes(trade[2]) - abs(change))))
    for key, _, tokens, stored in trades:
        share = min(remainder, int.from_bytes(tokens))
        remainder -= share
        if encode_amount(share) != (stored or b""):
            database.execute("UPDATE market_trades SET creator_tokens = ? WHERE key = ?", (encode_amount(share), key))
            mark_changed(database, market.id, key)


def _compute_net_purchase(snapshot: IndexSnapshot, market: Market) -> int:
    totals = compute_totals(snapshot, market, snapshot.end_key)
    return totals.creator_bought - totals.creator_sold
