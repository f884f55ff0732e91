"""A token's totals, overall and by wallet.

Each is a sum over blocks. So blocks can be added in any order, and a block that is replaced is subtracted.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import log2
from operator import attrgetter
from sqlite3 import Connection
from typing import Literal, NamedTuple

from fly.evm.abi import from_hex, to_hex
from fly.index.history.encoding import pack_integers, unpack_integers
from fly.index.history.indirect_buys import IndirectBuys, is_indirect_buy, list_wallet_trades
from fly.launchpads.trades import TokenActivity
from fly.rules.intent import Launch

_BUNDLE_SIZE_PREFIX = "bundle_size:"
# A rank is a logarithm with this scale, which fits four bytes and separates amounts that differ by 1e-7.
_RANK_SCALE = 2**24
# This many more wallets are compared exactly, in case their ranks are equal.
_RANK_MARGIN = 5


@dataclass(slots=True)
class WalletTotals:
    balance: int = 0
    trade_count: int = 0
    paid: int = 0  # in the pair asset
    received: int = 0
    # A bundle is a block in which buys delivered to several wallets. These count the wallet's part in them.
    bundle_recipient_count: int = 0
    bundle_buyer_count: int = 0
    indirect_buy_count: int = 0  # of the buys whose logs do not show who paid

    @property
    def volume(self) -> int:
        return self.paid + self.received

    def list_values(self) -> list[int]:
        return [getattr(self, name) for name in self.__slots__]


class CreatorActivity(NamedTuple):
    bought: int = 0
    sold: int = 0
    transferred_out: int = 0
    paid: int = 0  # in the pair asset
    proceeds: int = 0


class BuyerGroup(NamedTuple):
    """The wallets to which buys in a launch's first venue delivered, in some blocks."""

    block_count: int
    max_wallets_per_block: int
    wallet_count: int
    buyer_count: int  # the buys of one transaction have one buyer
    bought: int
    current_balance: int


class BlockBuys(NamedTuple):
    block: int
    deliveries: Counter[str]  # tokens, by recipient
    buyers: set[str]


class HistoryAggregates:
    def __init__(
        self, database: Connection, history_id: int, launch: Launch, system_addresses: Collection[str]
    ) -> None:
        self._database, self._id = database, history_id
        self._launch, self._system_addresses = launch, system_addresses
        self.indirect_buys = IndirectBuys(database, history_id)

    def apply_changes(self, added: Sequence[TokenActivity], removed: Sequence[TokenActivity] = ()) -> None:
        """Both hold whole blocks."""
        totals, changes = self._read_totals(), defaultdict[str, WalletTotals](WalletTotals)
        for sign, activities in ((1, added), (-1, removed)):
            self._add_wallet_changes(changes, activities, sign)
            self._add_bundles(totals, changes, activities, sign)
            for name, amount in _sum_creator_activity(activities, self._launch.creator)._asdict().items():
                totals[name] += sign * amount
        self.indirect_buys.apply_changes(added, removed)
        for wallet, change in changes.items():
            before = self.read_wallet(wallet)
            after = WalletTotals(*map(sum, zip(before.list_values(), change.list_values(), strict=True)))
            _add_wallet_counts(totals, before, -1)
            _add_wallet_counts(totals, after, 1)
            self._write_wallet(wallet, after)
        text = json.dumps({name: value for name, value in totals.items() if value})
        self._database.execute("UPDATE token_histories SET totals = ? WHERE id = ?", (text, self._id))

    def read_wallet(self, wallet: str) -> WalletTotals:
        query = "SELECT totals FROM token_wallets WHERE history = ? AND wallet = ?"
        row = self._database.execute(query, (self._id, from_hex(wallet))).fetchone()
        return WalletTotals(*unpack_integers(row[0])) if row else WalletTotals()

    def list_top_wallets(
        self, order: Literal["balance", "volume"], count: int, excluded: Collection[str]
    ) -> dict[str, WalletTotals]:
        """The largest first."""
        query = (
            f"SELECT wallet, totals FROM token_wallets INDEXED BY token_wallets_by_{order} "
            f"WHERE history = ? AND {order}_rank IS NOT NULL ORDER BY {order}_rank DESC, wallet DESC LIMIT ?"
        )
        rows = self._database.execute(query, (self._id, count + _RANK_MARGIN + len(excluded))).fetchall()
        rows = [(to_hex(wallet), data) for wallet, data in rows if to_hex(wallet) not in excluded]
        wallets = {wallet: WalletTotals(*unpack_integers(data)) for wallet, data in rows[: count + _RANK_MARGIN]}
        ranked = sorted(wallets, key=lambda wallet: (getattr(wallets[wallet], order), wallet))
        return {wallet: wallets[wallet] for wallet in ranked[::-1][:count]}

    def count_holders(self, excluded: Iterable[str]) -> int:
        return self._read_totals()["holder_count"] - sum(self.read_wallet(each).balance > 0 for each in excluded)

    def read_creator_activity(self) -> CreatorActivity:
        return CreatorActivity._make(map(self._read_totals().__getitem__, CreatorActivity._fields))

    def read_bundles(self) -> BuyerGroup:
        totals = self._read_totals()
        block_counts = {
            int(name.removeprefix(_BUNDLE_SIZE_PREFIX)): count
            for name, count in totals.items()
            if name.startswith(_BUNDLE_SIZE_PREFIX)
        }
        sums = (totals[f"bundle_{name}"] for name in ("wallet_count", "buyer_count", "bought", "balance"))
        return BuyerGroup(sum(block_counts.values()), max(block_counts, default=0), *sums)

    def list_block_buys(self, activities: Iterable[TokenActivity]) -> list[BlockBuys]:
        """The buys in the launch's first venue, without the launchpad's own."""
        venue, blocks = "curve" if self._launch.has_curve else "pool", []
        for block, in_block in groupby(activities, attrgetter("block")):
            deliveries, buyers = Counter[str](), set[str]()
            for activity in in_block:
                trades = (each for each in list_wallet_trades(activity) if each.venue == venue and each.tokens > 0)
                buys = [each for each in trades if each.trader not in self._system_addresses]
                for buy in buys:
                    deliveries[buy.trader] += buy.tokens
                buyers.update(buy.trader for buy in buys[:1])
            if deliveries:
                blocks.append(BlockBuys(block, deliveries, buyers))
        return blocks

    def _add_wallet_changes(
        self, changes: defaultdict[str, WalletTotals], activities: Iterable[TokenActivity], sign: int
    ) -> None:
        for activity in activities:
            for wallet, change in activity.balance_changes.items():
                changes[wallet].balance += sign * change
            for trade in list_wallet_trades(activity):
                totals = changes[trade.trader]
                totals.trade_count += sign
                totals.indirect_buy_count += sign * is_indirect_buy(trade)
                if trade.tokens > 0:
                    totals.paid += sign * trade.amount
                else:
                    totals.received += sign * trade.amount

    def _add_bundles(
        self,
        totals: Counter[str],
        changes: defaultdict[str, WalletTotals],
        activities: Iterable[TokenActivity],
        sign: int,
    ) -> None:
        for _, deliveries, buyers in self.list_block_buys(activities):
            if len(deliveries) > 1:
                totals[f"{_BUNDLE_SIZE_PREFIX}{len(deliveries)}"] += sign
                totals["bundle_bought"] += sign * deliveries.total()
                for wallet in deliveries:
                    changes[wallet].bundle_recipient_count += sign
                for wallet in buyers:
                    changes[wallet].bundle_buyer_count += sign

    def _read_totals(self) -> Counter[str]:
        (text,) = self._database.execute("SELECT totals FROM token_histories WHERE id = ?", (self._id,)).fetchone()
        return Counter(json.loads(text))

    def _write_wallet(self, wallet: str, totals: WalletTotals) -> None:
        key, values = (self._id, from_hex(wallet)), totals.list_values()
        if any(values):
            row = (*key, _compute_rank(totals.balance), _compute_rank(totals.volume), pack_integers(values))
            self._database.execute("REPLACE INTO token_wallets VALUES (?, ?, ?, ?, ?)", row)
        else:
            self._database.execute("DELETE FROM token_wallets WHERE history = ? AND wallet = ?", key)


def _sum_creator_activity(activities: Iterable[TokenActivity], creator: str) -> CreatorActivity:
    bought = sold = transferred_out = paid = proceeds = 0
    for activity in activities:
        outflow = -activity.balance_changes.get(creator, 0)
        for trade in activity.trades:
            if trade.trader == creator:
                outflow += trade.tokens
                if trade.tokens < 0:
                    sold, proceeds = sold - trade.tokens, proceeds + trade.amount
                else:
                    bought, paid = bought + trade.tokens, paid + trade.amount
        transferred_out += max(0, outflow)
    return CreatorActivity(bought, sold, transferred_out, paid, proceeds)


def _add_wallet_counts(totals: Counter[str], wallet: WalletTotals, sign: int) -> None:
    """A wallet's part in the totals that depend on its whole history."""
    totals["holder_count"] += sign * (wallet.balance > 0)
    totals["bundle_buyer_count"] += sign * (wallet.bundle_buyer_count > 0)
    if wallet.bundle_recipient_count:
        totals["bundle_wallet_count"] += sign
        totals["bundle_balance"] += sign * wallet.balance


def _compute_rank(amount: int) -> int | None:
    return int(log2(amount) * _RANK_SCALE) if amount > 0 else None
