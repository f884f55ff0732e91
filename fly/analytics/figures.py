"""A launch's figures in a window of blocks, from the market index."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from fractions import Fraction
from math import isqrt

from fly.analytics.filters import STABLE_DECIMALS, scale_percent
from fly.evm.abi import from_hex
from fly.index.block_times import estimate_block_time
from fly.index.database import pack_log_key, unpack_log_key
from fly.index.launches import Catalog, Condition, LaunchFilter, LaunchRow
from fly.index.market.fill import BlockWindow, MarketFill
from fly.index.market.totals import (
    MIN_PRICING_INFLOW,
    NO_TOTALS,
    Market,
    Totals,
    compute_totals,
    count_buyers,
    read_markets,
)
from fly.index.market.trades import iter_trades
from fly.launchpads.trades import PRICE_UNIT
from fly.launchpads.types import LaunchState

CREATOR_TRADE_FIELDS = ("creator_bought_pct", "creator_sold_pct")
HISTORY_FIELDS = ("drawdown_pct", *CREATOR_TRADE_FIELDS)  # these need every trade since the launch
STABLE_FIELDS = ("market_cap_usdg", "volume_usdg")
CREATOR_COUNT_FIELDS = ("creator_launches", "creator_graduations")
_TRADE_FIELDS = frozenset(("volume", "volume_usdg", "buyers"))
# Assumed until a launch's state has been read, which happens before it is shown.
NOMINAL_SUPPLY = 10**27
_ROWS_PER_READ = 900
_FULL_PROGRESS = scale_percent(1, 1)

type Price = tuple[int, int]  # base units of the pair, for base units of the token
type Rates = dict[bytes, tuple[int, int]]  # by pair: a `_usdg` field's units, for base units of the pair


class MarketView:
    """What the figures of all launches in one window share."""

    def __init__(self, catalog: Catalog, fill: MarketFill, window: BlockWindow, rates: Mapping[str, Fraction]) -> None:
        """`rates` are base units of the stable asset for one of each pair."""
        self.catalog, self.snapshot, self.window = catalog, catalog.snapshot, window
        self.start_key, self.end_key = window.key_range
        self.rates = self.scale_rates(rates)
        # A pool's trades are matched only through the event that opened it, so the launches must be covered too.
        self.first_history_key = pack_log_key(max(fill.get_first_trade_block(), fill.get_first_launch_block()))
        self.first_trade_key = pack_log_key(fill.get_first_trade_block())
        self.timestamp: int | None = estimate_block_time(self.snapshot, window.last, {}).timestamp
        self._closing_keys: dict[bytes, int] = dict(
            self.snapshot.read("SELECT token, key FROM stages WHERE pool IS NULL AND state = 'closed'")
        )
        self.states: dict[bytes, LaunchState] = {}  # by venue, for the launches of a page
        # By venue, for the creators whose balance this query has read: whether all of its trades are known.
        self.creator_checks: dict[bytes, bool] = {}
        self.assumes_known_creators = True  # until a check shows otherwise; False once there is no time for checks
        self._has_all_launches = MarketFill(catalog).has_all_launches()  # `fill` may be for one launchpad
        self._creator_counts: dict[bytes, tuple[int, int]] = {}

    def scale_rates(self, rates: Mapping[str, Fraction]) -> Rates:
        scale = Fraction(10**STABLE_DECIMALS, 10**self.snapshot.index.deployment.stable.decimals)
        return {from_hex(pair): (rate * scale).as_integer_ratio() for pair, rate in rates.items()}

    def rewind_to(self, block: int, rates: Rates) -> MarketView:
        """The view at the end of an earlier block of the window, with the `rates` of that time."""
        view = copy(self)
        view.window, view.end_key = BlockWindow(self.window.first, block), pack_log_key(block + 1)
        # An interpolated timestamp would depend on later blocks, so ages are counted in blocks.
        view.rates, view.timestamp, view.states, view._creator_counts = rates, None, {}, {}
        return view

    def is_closed(self, token: bytes) -> bool:
        return self._closing_keys.get(token, self.end_key) < self.end_key

    def build_traded_condition(self, end_key: int) -> Condition:
        """For `Catalog.select_rows`: the launches before `end_key` that may have traded in the window."""
        return "token IN (SELECT token FROM markets WHERE last_key >= ? AND launch_key < ?)", self.start_key, end_key

    def iter_active_rows(self, filters: LaunchFilter, *conditions: Condition) -> Iterator[list[LaunchRow]]:
        """In batches: the launches of the window, and the older ones that may have traded in it."""
        # Each read of the older ones scans an index of the window's markets, so its batches are larger.
        batches = (
            (self.start_key, self.end_key, _ROWS_PER_READ, ()),
            (0, self.start_key, 5000, (self.build_traded_condition(self.start_key),)),
        )
        for start_key, end_key, limit, extra in batches:
            while rows := self.catalog.select_rows(filters, start_key, end_key, limit, *extra, *conditions):
                yield rows
                if len(rows) < limit:
                    break
                end_key = rows[-1].key

    def build_figures(self, rows: Sequence[LaunchRow]) -> list[LaunchFigures]:
        markets = read_markets(self.snapshot, [row.venue for row in rows])
        return [LaunchFigures(self, row, markets.get(row.venue)) for row in rows]

    def count_creator_launches(self, creator: bytes) -> tuple[int, int] | tuple[None, None]:
        """All of them, and those that filled their curve."""
        if not self._has_all_launches:
            return None, None
        if creator not in self._creator_counts:
            self._creator_counts[creator] = self.catalog.count_creator_launches(creator, self.end_key)
        return self._creator_counts[creator]


class LaunchFigures:
    """A field is computed only when it is read. Its value is scaled as in `filters`, and None where it is unknown."""

    __slots__ = ("_start_totals", "_view", "market", "row", "totals")

    def __init__(self, view: MarketView, row: LaunchRow, market: Market | None) -> None:
        self._view, self.row, self.market = view, row, market
        self.totals = compute_totals(view.snapshot, market, view.end_key) if market else NO_TOTALS
        self._start_totals = NO_TOTALS if self.is_new else None

    def get_value(self, field: str) -> int | None:
        if field in _TRADE_FIELDS and not self.has_known_venue:
            return None
        value: int | None = getattr(self, field)
        return value

    def contradicts_state(self, state: LaunchState) -> bool:
        """Whether the indexed trades do not lead to the reserves of an open curve."""
        curve = state.curve
        if curve is None or curve.is_swept or not self._has_history():
            return False
        return state.supply - self.totals.sold != curve.token_reserve

    @property
    def is_new(self) -> bool:
        return self.row.key >= self._view.start_key

    @property
    def is_active(self) -> bool:
        """Whether the window holds this launch."""
        return self.is_new or self.totals.last_trade_key >= self._view.start_key

    @property
    def has_terms(self) -> bool:
        return self.market is not None and self.market.supply is not None

    @property
    def needs_creator_check(self) -> bool:
        """Whether there has been a trade since the creator's balance last agreed with its known trades."""
        return self._is_creator_unchecked() and self._has_creator_trades()

    @property
    def is_full(self) -> bool:
        return self.row.threshold is not None and self.progress_pct == _FULL_PROGRESS

    @property
    def volume(self) -> int:
        """In the pair asset."""
        return self.totals.volume - self._get_start_totals().volume

    @property
    def trade_count(self) -> int:
        return self.totals.trade_count - self._get_start_totals().trade_count

    @property
    def market_cap(self) -> int | None:
        """In the pair asset."""
        price = self._compute_current_price()
        return price[0] * self._get_terms()[0] // price[1] if price else None

    @property
    def age_s(self) -> int:
        view = self._view
        if self.market and self.market.launched_at is not None and view.timestamp is not None:
            return max(0, view.timestamp - self.market.launched_at)
        return (view.window.last - self.row.block) * view.snapshot.index.deployment.block_time_ms // 1000

    @property
    def progress_pct(self) -> int | None:
        if self.row.threshold is None:
            return None
        if self.totals.pool_price:
            return _FULL_PROGRESS
        if not (price := self._compute_price(self.totals)):
            state = self._view.states.get(self.row.venue)
            return scale_percent(*state.progress.as_integer_ratio()) if state and state.progress is not None else None
        (supply, virtual_reserve), threshold = self._get_terms(), int(self.row.threshold)
        # An implied reserve is inexact, so a curve within a billionth of its end counts as full.
        tolerance = 0 if self._has_history() else supply // 10**9
        if price[1] <= supply * virtual_reserve // (virtual_reserve + threshold) + tolerance:
            return _FULL_PROGRESS
        return max(0, scale_percent(price[0] - virtual_reserve, threshold))

    @property
    def market_cap_usdg(self) -> int | None:
        price, rate = self._compute_current_price(), self._view.rates.get(self.row.pair)
        return price[0] * self._get_terms()[0] * rate[0] // (price[1] * rate[1]) if price and rate else None

    @property
    def volume_usdg(self) -> int | None:
        rate = self._view.rates.get(self.row.pair)
        return self.volume * rate[0] // rate[1] if rate else None

    @property
    def buyers(self) -> int:
        view, market = self._view, self.market
        if market is None or self.totals.last_trade_key < view.start_key:
            return 0
        if self.is_new and market.is_current(view.end_key):
            return market.buyer_count
        return count_buyers(view.snapshot, market, view.start_key, view.end_key)

    @property
    def change_pct(self) -> int | None:
        """Since the start of the window, or since the launch if that is later."""
        if not (end := self._compute_current_price()):
            return None
        if self.totals.last_key < self._view.start_key:
            return 0
        start = self._compute_price(self._get_start_totals()) if self._has_history() else self._imply_start_price()
        return _compute_change(start, end) if start else None

    @property
    def drawdown_pct(self) -> int | None:
        """From the highest price since the launch."""
        if not self._has_history() or not (price := self._compute_current_price()):
            return None
        totals, peaks = self.totals, [price, (self.totals.peak_pool_price, PRICE_UNIT)]
        if self.row.threshold is not None:
            supply, virtual_reserve = self._get_terms()
            peaks.append((virtual_reserve + totals.peak_raised, supply - totals.peak_sold))
        return max(-_compute_change(peak, price) for peak in peaks if min(peak) > 0) if price[0] else None

    @property
    def creator_tax_bps(self) -> int | None:
        return self.market.creator_tax_bps if self.market else None

    @property
    def creator_bought_pct(self) -> int | None:
        return scale_percent(self.totals.creator_bought, self._get_terms()[0]) if self._has_creator_trades() else None

    @property
    def creator_sold_pct(self) -> int | None:
        bought, sold = self.totals.creator_bought, self.totals.creator_sold
        return scale_percent(sold, bought or 1) if (bought or not sold) and self._has_creator_trades() else None

    @property
    def creator_launches(self) -> int | None:
        return self._view.count_creator_launches(self.row.creator)[0]

    @property
    def creator_graduations(self) -> int | None:
        return self._view.count_creator_launches(self.row.creator)[1]

    def _has_history(self) -> bool:
        return self.row.key >= self._view.first_history_key

    @property
    def has_known_venue(self) -> bool:
        return self.market is None or self.market.supply != "0"

    def _has_creator_trades(self) -> bool:
        is_same_creator = self.market is None or self.market.creator == self.row.creator
        view = self._view
        is_known = view.creator_checks.get(
            self.row.venue, view.assumes_known_creators or not self._is_creator_unchecked()
        )
        return is_known and is_same_creator and self._has_history() and self.has_known_venue

    def _is_creator_unchecked(self) -> bool:
        if self.market is None or self.row.venue in self._view.creator_checks:
            return False
        return unpack_log_key(self.totals.last_trade_key)[0] > self.market.creator_checked_block

    def _get_terms(self) -> tuple[int, int]:
        """The supply, and the curve's virtual reserve."""
        if self.market and self.market.supply:
            return int(self.market.supply), int(self.market.virtual_reserve or 0)
        return NOMINAL_SUPPLY, int(self.row.opening_value)

    def _get_start_totals(self) -> Totals:
        if self._start_totals is None:
            view, market = self._view, self.market
            has_changed = market and self.totals.last_key >= view.start_key
            self._start_totals = (
                compute_totals(view.snapshot, market, view.start_key) if market and has_changed else self.totals
            )
        return self._start_totals

    def _compute_current_price(self) -> Price | None:
        if self._view.is_closed(self.row.token) or not self.has_known_venue:
            return None
        if price := self._compute_price(self.totals):
            return price
        state = self._view.states.get(self.row.venue)
        return state.price.as_integer_ratio() if state and state.price else None

    def _compute_price(self, totals: Totals) -> Price | None:
        """On a curve, its reserves."""
        if not self._has_history() and totals.last_key < self._view.first_trade_key:
            return None
        if totals.pool_price:
            return totals.pool_price, PRICE_UNIT
        supply, virtual_reserve = self._get_terms()
        if self.row.threshold is None:
            opening_price = self.totals.first_pool_price
            return (opening_price, PRICE_UNIT) if opening_price else (int(self.row.opening_value), NOMINAL_SUPPLY)
        if not self._has_history():
            return self._imply_reserves(totals.last_inflow, totals.last_tokens)
        reserves = virtual_reserve + totals.raised, supply - totals.sold
        return reserves if min(reserves) > 0 else None

    def _imply_start_price(self) -> Price | None:
        """The price before the window's first trade, for a launch whose earlier trades are not indexed."""
        view, inflow, tokens = self._view, 0, 0
        for trade in iter_trades(view.snapshot, self.market.id, view.start_key, view.end_key) if self.market else ():
            if trade.pool_prices:
                return (trade.pool_prices[0], PRICE_UNIT) if trade.pool_prices[0] else None
            inflow, tokens = inflow + trade.inflow, tokens + trade.tokens
            if abs(trade.inflow) >= MIN_PRICING_INFLOW and (
                reserves := self._imply_reserves(trade.inflow, trade.tokens)
            ):
                return (reserves[0] - inflow, reserves[1] + tokens) if reserves[0] > inflow else None
        return None

    def _imply_reserves(self, inflow: int, tokens: int) -> Price | None:
        """After a curve trade. The product of the reserves is constant, so the trade's average price locates it."""
        supply, virtual_reserve = self._get_terms()
        if inflow * tokens <= 0:
            return None
        product = supply * virtual_reserve
        token_reserve = (isqrt(tokens**2 + 4 * product * tokens // inflow) - tokens) // 2
        return (product // token_reserve, token_reserve) if 0 < token_reserve < product else None


def _compute_change(start: Price, end: Price) -> int:
    return scale_percent(end[0] * start[1] - start[0] * end[1], max(1, start[0] * end[1]))
