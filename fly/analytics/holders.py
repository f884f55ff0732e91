"""What a token's stored history shows about its holders, its traders and its first buyers."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import batched, takewhile
from typing import NamedTuple

from fly.deployment import Deployment
from fly.evm.hashing import ZERO_ADDRESS
from fly.evm.rpc import BATCH_SIZE
from fly.index.block_times import BlockClock, filter_blocks_until
from fly.index.history.aggregates import BlockBuys, BuyerGroup, CreatorActivity, HistoryAggregates, WalletTotals
from fly.index.history.fill import TokenHistory
from fly.index.history.indirect_buys import Gifts
from fly.index.history.store import HistoryStore
from fly.index.snapshot import IndexSnapshot
from fly.launchpads.trades import TokenActivity
from fly.rules.intent import Launch

EARLY_BUY_SECONDS, TOP_WALLET_COUNT = 10, 10
# Far more than the first seconds of a launch can have.
_MAX_EARLY_BLOCKS = 1000
# A receipt is read for each indirect buy of a wallet that has up to this many.
_MAX_TRADER_RECEIPTS, _MAX_CREATOR_RECEIPTS = 8, 64
# Gifts can move some of the wallets with the largest volumes out of the top traders.
_TRADER_CANDIDATE_COUNT = 3 * TOP_WALLET_COUNT
_BURN_ADDRESSES = (
    ZERO_ADDRESS,
    "0x0000000000000000000000000000000000000001",
    "0x000000000000000000000000000000000000dead",
    "0xdead000000000000000000000000000000000000",
    "0xdead000000000000000042069420694206942069",
    "0xffffffffffffffffffffffffffffffffffffffff",
)


class Holders(NamedTuple):
    holder_count: int  # a lower bound unless the history is complete
    top_balances: dict[str, int]  # by wallet, the largest first
    reserved_balances: dict[str, int]  # by the role of the addresses that cannot sell
    creator_balance: int


class Trader(NamedTuple):
    """Without the buys that third parties paid for. `paid` and `received` are in the pair asset."""

    wallet: str
    trade_count: int
    paid: int
    received: int
    balance: int
    unverified_count: int  # of its buys, whose receipts were not read


class Traders(NamedTuple):
    top: list[Trader]  # the largest volume first
    creator: CreatorActivity
    creator_unverified_count: int


def assign_reserved_roles(
    deployment: Deployment, launch: Launch, reserved_holders: Mapping[str, str], vault: str | None
) -> dict[str, str]:
    """The role of each address that cannot sell. `reserved_holders` are the launchpad's contracts, by role."""
    contracts = (launch.token, *deployment.list_contracts().values(), *deployment.assets)
    roles = dict.fromkeys(contracts, "contracts") | ({vault: "vault"} if vault else {})
    roles |= dict.fromkeys(_BURN_ADDRESSES, "burnt")
    return roles | {address: role for role, address in reserved_holders.items()}


def read_holders(
    aggregates: HistoryAggregates, creator: str, roles: Mapping[str, str], reported_balances: Mapping[str, int]
) -> Holders:
    """The token's `reported_balances` take precedence, so a partial history still gives exact ones."""

    def get_balance(address: str) -> int:
        balance = reported_balances.get(address)
        return max(0, aggregates.read_wallet(address).balance) if balance is None else balance

    top_wallets = sorted(aggregates.list_top_wallets("balance", TOP_WALLET_COUNT, roles), key=get_balance, reverse=True)
    reserved_balances = dict.fromkeys(roles.values(), 0)
    for address, role in roles.items():
        reserved_balances[role] += get_balance(address)
    top_balances = {wallet: get_balance(wallet) for wallet in top_wallets}
    return Holders(aggregates.count_holders(roles), top_balances, reserved_balances, get_balance(creator))


def fetch_traders(snapshot: IndexSnapshot, history: TokenHistory, creator: str, excluded: Collection[str]) -> Traders:
    """Reads the receipts that decide who paid for the listed wallets' buys, once."""
    while True:
        with history.read_store() as store:
            traders, positions = _read_traders(store.aggregates, creator, excluded)
            activities = _list_activities(store, positions) if snapshot.has_time() else []
        # A node that has none of one batch has pruned its index of transactions.
        counts = (
            snapshot.has_time() and history.resolve_payers(batch)
            for batch in batched(activities, BATCH_SIZE, strict=False)
        )
        if not sum(takewhile(bool, counts)):
            return traders


def fetch_early_buyers(snapshot: IndexSnapshot, history: TokenHistory, launched_at: int) -> BuyerGroup:
    end_time, clock, candidates = launched_at + EARLY_BUY_SECONDS, BlockClock(snapshot), list[BlockBuys]()
    with history.read_store() as store:
        for activities in store.iter_segments():
            count = bisect_right(activities, end_time, key=lambda each: clock.get_bounds(each.block)[0])
            candidates += store.aggregates.list_block_buys(activities[:count])
            if len(candidates) >= _MAX_EARLY_BLOCKS or count < len(activities):
                break
    early_blocks = set(filter_blocks_until(snapshot, [each.block for each in candidates], end_time))
    blocks, deliveries = [each for each in candidates if each.block in early_blocks], Counter[str]()
    for each in blocks:
        deliveries.update(each.deliveries)
    with history.read_store() as store:
        current_balance = sum(store.aggregates.read_wallet(wallet).balance for wallet in deliveries)
    return BuyerGroup(
        block_count=len(blocks),
        max_wallets_per_block=max((len(each.deliveries) for each in blocks), default=0),
        wallet_count=len(deliveries),
        buyer_count=len({buyer for each in blocks for buyer in each.buyers}),
        bought=deliveries.total(),
        current_balance=current_balance,
    )


def _read_traders(
    aggregates: HistoryAggregates, creator: str, excluded: Collection[str]
) -> tuple[Traders, set[tuple[int, int]]]:
    """Also returns the block and the log index of each buy whose receipt could change the result."""

    def read_gifts(wallet: str, totals: WalletTotals) -> tuple[Gifts, int]:
        if 0 < totals.indirect_buy_count <= (_MAX_CREATOR_RECEIPTS if wallet == creator else _MAX_TRADER_RECEIPTS):
            gifts = aggregates.indirect_buys.read_gifts(wallet)
            unresolved[wallet] = gifts.unresolved
            return gifts, len(gifts.unresolved)
        return Gifts(), totals.indirect_buy_count

    unresolved, traders = dict[str, tuple[tuple[int, int], ...]](), []
    for wallet, totals in aggregates.list_top_wallets("volume", _TRADER_CANDIDATE_COUNT, excluded).items():
        gifts, unverified_count = read_gifts(wallet, totals)
        if trade_count := totals.trade_count - gifts.trade_count:
            paid = totals.paid - gifts.paid
            traders.append(Trader(wallet, trade_count, paid, totals.received, totals.balance, unverified_count))
    top = sorted(traders, key=lambda each: (each.paid + each.received, each.wallet), reverse=True)[:TOP_WALLET_COUNT]
    gifts, unverified_count = read_gifts(creator, aggregates.read_wallet(creator))
    activity = aggregates.read_creator_activity()
    positions = {each for wallet in (creator, *(each.wallet for each in top)) for each in unresolved.get(wallet, ())}
    activity = activity._replace(bought=activity.bought - gifts.tokens, paid=activity.paid - gifts.paid)
    return Traders(top, activity, unverified_count), positions


def _list_activities(store: HistoryStore, positions: Collection[tuple[int, int]]) -> list[TokenActivity]:
    """The transactions of the trades at `positions`, the latest first."""
    return [
        activity
        for block in sorted({block for block, _ in positions}, reverse=True)
        for activity in store.read_block(block)
        if any((block, trade.log_index) in positions for trade in activity.trades)
    ]
