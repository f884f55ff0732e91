"""The candidates of the lists that rank by the latest trades alone, and so stay quick on an empty index."""

from collections.abc import Sequence

from fly.analytics.figures import MarketView
from fly.analytics.screening import UNIT_SCORE, compute_score
from fly.evm.abi import to_hex
from fly.index.launches import Catalog, LaunchFilter, LaunchRow
from fly.index.market.fill import BlockWindow, MarketFill

_MAX_NEWEST_CANDIDATES = 500
_MAX_TRADED_CANDIDATES = 5000


class Rankings:
    def __init__(self, catalog: Catalog, launchpads: Sequence[str]) -> None:
        """`launchpads` is empty for all."""
        self._catalog, self._snapshot, self._launchpads = catalog, catalog.snapshot, launchpads
        # A creator's counts need every launchpad's newest events, which share a request once the index has launches.
        self.fill = MarketFill(catalog, launchpads if catalog.is_empty() else ())

    def fetch_view(self, is_trending: bool, window: BlockWindow | None = None) -> MarketView:
        """Reading the curves takes a round trip too, so a ranking by progress fetches less."""
        return MarketView(self._catalog, self.fill, self.fill.fill_recent_blocks(not is_trending, window), {})

    def list_candidates(self, filters: LaunchFilter, view: MarketView) -> list[LaunchRow]:
        """The launches that traded in the window, and the newest."""
        catalog = self._catalog
        if filters.search:
            catalog.backfill_names(0, view.end_key, LaunchFilter(launchpads=filters.launchpads))
        has_traded = view.build_traded_condition(view.end_key)
        traded = catalog.select_rows(filters, 0, view.end_key, _MAX_TRADED_CANDIDATES, has_traded)
        return [*{*traded, *catalog.select_rows(filters, 0, view.end_key, _MAX_NEWEST_CANDIDATES)}]

    def fetch_progress_scores(self, rows: Sequence[LaunchRow]) -> dict[int, int]:
        """By key. The curves are read, since the index may lack their earlier trades."""
        index, scores = self._snapshot.index, {}
        for launchpad, curves in index.events.curves.items():
            own_rows = [row for row in rows if self._catalog.get_launchpad(row) == launchpad]
            amounts = curves.fetch_raised_amounts(index.rpc, [to_hex(row.venue) for row in own_rows])
            for amount, row in zip(amounts, own_rows, strict=True):
                scores[row.key] = compute_score(amount, row.threshold)
        return scores

    def get_first_candidate_block(self, filters: LaunchFilter) -> int:
        """Before this block, only the launches that traded are candidates."""
        newest = self._catalog.select_rows(filters, 0, self._snapshot.end_key, _MAX_NEWEST_CANDIDATES)
        return newest[-1].block if len(newest) == _MAX_NEWEST_CANDIDATES else 0

    def list_full_curves(self, view: MarketView) -> list[LaunchRow]:
        """Rounding leaves a full curve slightly below its threshold, so the tolerance is 0.1%."""
        rows = self.list_candidates(LaunchFilter(phase="curve", launchpads=self._launchpads), view)
        scores = self.fetch_progress_scores(rows)
        return [row for row in rows if scores.get(row.key, 0) >= UNIT_SCORE - UNIT_SCORE // 1000]
