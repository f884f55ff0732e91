"""Each launchpad's launches, graduations and trades in a window."""

from collections import Counter
from fractions import Fraction
from statistics import median_low
from typing import NamedTuple

from fly.analytics.coverage import Coverage
from fly.analytics.figures import MarketView
from fly.analytics.filters import STABLE_DECIMALS
from fly.analytics.market_window import MarketWindow, Shortfall, WindowRequest
from fly.analytics.prefetch import Prefetcher
from fly.chain import ChainClient
from fly.evm.abi import to_hex
from fly.index.database import unpack_log_key
from fly.index.launches import Catalog, LaunchFilter
from fly.index.market.senders import resolve_senders
from fly.index.market.totals import count_traders, update_totals
from fly.index.snapshot import Index, IndexSnapshot


class LaunchpadStats(NamedTuple):
    launchpad: str
    launch_count: int
    graduation_count: int | None  # None where launches start in a pool
    trade_count: int
    trader_count: int
    volumes: dict[str, int]  # by pair
    stable_volume: Fraction  # in whole units, of the pairs that have a price
    unpriced_trade_count: int  # in the other pairs
    median_lifetime_seconds: int | None  # from launch to latest trade, of the window's launches


class MarketStats(NamedTuple):
    launchpads: list[LaunchpadStats]
    coverage: Coverage
    shortfall: Shortfall | None


class MarketStatsService:
    def __init__(self, chain: ChainClient, index: Index, prefetcher: Prefetcher) -> None:
        self._chain, self._index, self._prefetcher = chain, index, prefetcher

    def fetch_stats(self, seconds: int) -> MarketStats:
        request = WindowRequest(seconds)
        with self._prefetcher.continue_after_timeout(request):
            stats = self._index.run_query(lambda snapshot: self._fetch_stats(snapshot, request))
        if stats.shortfall == "time":
            self._prefetcher.submit_window(request)
        return stats

    def _fetch_stats(self, snapshot: IndexSnapshot, request: WindowRequest) -> MarketStats:
        window = MarketWindow(self._chain, Catalog(snapshot), request)
        view = window.fetch_view()
        resolve_senders(snapshot)
        update_totals(snapshot, view.start_key)
        with snapshot.read_transaction():
            launchpads = [_compute_stats(view, name) for name in self._index.events.by_launchpad]
        return MarketStats(launchpads, window.compute_coverage(view), window.get_shortfall())


def _compute_stats(view: MarketView, launchpad: str) -> LaunchpadStats:
    snapshot, volumes, trade_counts = view.snapshot, Counter[bytes](), Counter[bytes]()
    lifetimes, markets = [], []
    for rows in view.iter_active_rows(LaunchFilter(launchpads=[launchpad])):
        for figures in view.build_figures(rows):
            if figures.is_new:
                lifetimes.append(max(0, unpack_log_key(figures.totals.last_trade_key)[0] - figures.row.block))
            if figures.market and figures.trade_count:
                volumes[figures.row.pair] += figures.volume
                trade_counts[figures.row.pair] += figures.trade_count
                markets.append((figures.market.id, figures.market.is_current(view.end_key)))
    stable_volume = sum((volumes[pair] * Fraction(*rate) for pair, rate in view.rates.items()), Fraction())
    has_curves, block_time_ms = launchpad in snapshot.index.events.curves, snapshot.index.deployment.block_time_ms
    return LaunchpadStats(
        launchpad=launchpad,
        launch_count=len(lifetimes),
        graduation_count=view.catalog.count_graduations(launchpad, *view.window.key_range) if has_curves else None,
        trade_count=trade_counts.total(),
        trader_count=count_traders(snapshot, markets, *view.window.key_range),
        volumes={to_hex(pair): volume for pair, volume in volumes.items()},
        stable_volume=stable_volume / 10**STABLE_DECIMALS,
        unpriced_trade_count=sum(count for pair, count in trade_counts.items() if pair not in view.rates),
        median_lifetime_seconds=median_low(lifetimes) * block_time_ms // 1000 if lifetimes else None,
    )
