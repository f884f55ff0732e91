"""Expected figures, computed from a tape's recorded amounts. It shares no code with Fly or with the replay node.

Amounts are base units, and prices are base units of the pair for one base unit of the token. A window of
`window_seconds` is the `10 * window_seconds` blocks that end with `head`. A trade belongs to its recipient.
"""

import json
import lzma
from collections import Counter
from fractions import Fraction
from itertools import islice
from typing import NamedTuple

ETH, USDG = "0x" + "00" * 20, "0x5fc5360d0400a0fd4f2af552add042d716f1d168"
SUPPLY = 10**27
BLOCKS_PER_SECOND = 10
# The virtual reserve and the graduation threshold.
_PAIR_TERMS = {ETH: (168 * 10**16, 42 * 10**17), USDG: (3236 * 10**6, 8090 * 10**6)}
# Base units of USDG for one base unit of the pair, at the replay node's 2,500 USDG for an ETH.
USDG_RATES = {ETH: Fraction(2500 * 10**6, 10**18), USDG: Fraction(1)}


class Trade(NamedTuple):
    block: int
    is_buy: bool
    wallet: str
    amount: int  # of the pair: a buy's amount in, or a sale's amount out
    tokens: int
    pair_reserve: int  # after the trade
    token_reserve: int


class LaunchFigures(NamedTuple):
    token: str
    curve: str
    creator: str
    pair: str
    block: int
    creator_tax_bps: int
    # In the window
    volume: int
    trade_count: int
    buyers: frozenset[str]
    traders: frozenset[str]
    start_price: Fraction  # before the window's first block; the initial price for a launch in the window
    window_peak_price: Fraction
    # From the launch to the head
    price: Fraction  # a full curve keeps its last price
    peak_price: Fraction
    progress: Fraction  # 1 for a full curve
    graduation_block: int | None  # where the curve filled
    last_trade_block: int
    creator_bought: int  # tokens
    creator_sold: int
    creator_launch_count: int = 0  # includes this launch
    creator_graduation_count: int = 0

    @property
    def buyer_count(self):
        return len(self.buyers)

    @property
    def market_cap(self):
        return self.price * SUPPLY

    @property
    def market_cap_usdg(self):
        return self.market_cap * USDG_RATES[self.pair]

    @property
    def volume_usdg(self):
        return self.volume * USDG_RATES[self.pair]

    @property
    def change_pct(self):
        return 100 * (self.price / self.start_price - 1)

    @property
    def drawdown_pct(self):
        return 100 * (1 - self.price / self.peak_price)


class MarketTotals(NamedTuple):
    """In the window."""

    launch_count: int
    graduation_count: int
    trade_count: int
    trader_count: int
    buyer_count: int
    volumes: dict[str, int]  # by pair
    volume_usdg: Fraction


class Reference:
    """`launch_count` keeps only the first launches. In a scaled market, each copy has the same figures."""

    def __init__(self, path, launch_count=None):
        with lzma.open(path, "rt", encoding="utf-8") as file:
            self.last_block = json.loads(file.readline())["last_block"]
            self._launches = [(record, _parse_trades(record)) for record in map(json.loads, islice(file, launch_count))]

    def compute_launches(self, head=None, window_seconds=86_400):
        """`LaunchFigures` by token, oldest first, for every launch up to `head`, also those before the window."""
        first_block, head = self._get_window(head, window_seconds)
        launches = [
            _compute_figures(record, [trade for trade in trades if trade.block <= head], first_block)
            for record, trades in self._launches
            if record["block"] <= head
        ]
        launch_counts = Counter(launch.creator for launch in launches)
        graduation_counts = Counter(launch.creator for launch in launches if launch.graduation_block)
        return {
            launch.token: launch._replace(
                creator_launch_count=launch_counts[launch.creator],
                creator_graduation_count=graduation_counts[launch.creator],
            )
            for launch in launches
        }

    def iter_launches(self, pair):
        """Each launch's record and its `Trade`s."""
        return (launch for launch in self._launches if launch[0]["pair"] == pair)

    @staticmethod
    def compute_figures(record, trades, head):
        """Since the launch, without the creator's counts."""
        return _compute_figures(record, [trade for trade in trades if trade.block <= head], record["block"])

    def compute_totals(self, head=None, window_seconds=86_400):
        first_block, head = self._get_window(head, window_seconds)
        launches = self.compute_launches(head, window_seconds).values()
        return MarketTotals(
            launch_count=sum(launch.block >= first_block for launch in launches),
            graduation_count=sum(each.graduation_block >= first_block for each in launches if each.graduation_block),
            trade_count=sum(launch.trade_count for launch in launches),
            trader_count=len({wallet for launch in launches for wallet in launch.traders}),
            buyer_count=len({wallet for launch in launches for wallet in launch.buyers}),
            volumes={pair: sum(launch.volume for launch in launches if launch.pair == pair) for pair in _PAIR_TERMS},
            volume_usdg=sum(launch.volume_usdg for launch in launches),
        )

    def _get_window(self, head, window_seconds):
        head = self.last_block if head is None else head
        return head - window_seconds * BLOCKS_PER_SECOND + 1, head


def _parse_trades(record):
    trades, pair_reserve, token_reserve = [], _PAIR_TERMS[record["pair"]][0], SUPPLY
    for block, _, side, wallet, *amounts in record.pop("trades"):
        amount_in, amount_out, fee, tax = map(int, amounts)
        is_buy = side == "buy"
        amount, tokens = (amount_in, amount_out) if is_buy else (amount_out, amount_in)
        pair_reserve += (amount if is_buy else -amount) - fee - tax
        token_reserve += -tokens if is_buy else tokens
        trades.append(Trade(block, is_buy, wallet, amount, tokens, pair_reserve, token_reserve))
    return trades


def _compute_figures(record, trades, first_block):
    virtual_reserve, threshold = _PAIR_TERMS[record["pair"]]
    prices = [Fraction(virtual_reserve, SUPPLY), *(Fraction(each.pair_reserve, each.token_reserve) for each in trades)]
    window_trades = [trade for trade in trades if trade.block >= first_block]
    window_prices = prices[len(trades) - len(window_trades) :]
    creator_trades = [trade for trade in trades if trade.wallet == record["creator"]]
    last_trade = trades[-1]
    is_full = last_trade.token_reserve <= SUPPLY * virtual_reserve // (virtual_reserve + threshold)
    return LaunchFigures(
        **{key: record[key] for key in ("token", "curve", "creator", "pair", "block", "creator_tax_bps")},
        volume=sum(trade.amount for trade in window_trades),
        trade_count=len(window_trades),
        buyers=frozenset(trade.wallet for trade in window_trades if trade.is_buy),
        traders=frozenset(trade.wallet for trade in window_trades),
        start_price=window_prices[0],
        window_peak_price=max(window_prices),
        price=prices[-1],
        peak_price=max(prices),
        progress=Fraction(1) if is_full else Fraction(last_trade.pair_reserve - virtual_reserve, threshold),
        graduation_block=last_trade.block if is_full else None,
        last_trade_block=last_trade.block,
        creator_bought=sum(trade.tokens for trade in creator_trades if trade.is_buy),
        creator_sold=sum(trade.tokens for trade in creator_trades if not trade.is_buy),
    )
