"""Fills the market index ahead of a question: for `fly sync`, and after a call that ran out of time."""

from collections.abc import Iterator
from contextlib import contextmanager

from fly.analytics.figures import MarketView
from fly.analytics.launch_states import LaunchStateLoader
from fly.analytics.market_window import MarketWindow, Shortfall, WindowRequest
from fly.analytics.screening import fetch_missing_terms
from fly.chain import ChainClient
from fly.core.errors import FlyError
from fly.index.background import BackgroundFill
from fly.index.launches import Catalog, LaunchFilter
from fly.index.market.fill import MarketFill
from fly.index.snapshot import IndexSnapshot


def prefetch_window(
    chain: ChainClient, snapshot: IndexSnapshot, request: WindowRequest
) -> tuple[MarketView, Shortfall | None]:
    catalog = Catalog(snapshot)
    window = MarketWindow(chain, catalog, request)
    view, loader = window.fetch_view(), LaunchStateLoader(chain, catalog)
    has_terms = window.is_finished and fetch_missing_terms(view, loader, view.iter_active_rows(LaunchFilter()))
    return view, window.get_shortfall() if has_terms else "time"


class Prefetcher:
    def __init__(self, chain: ChainClient, background: BackgroundFill) -> None:
        self._chain, self._background = chain, background

    def submit_window(self, request: WindowRequest) -> None:
        latest = request._replace(window=None)
        self._background.submit_job(
            latest, lambda snapshot: prefetch_window(self._chain, snapshot, latest)[1] != "time"
        )

    def submit_launch_history(self) -> None:
        self._background.submit_job(None, lambda each: MarketFill(Catalog(each)).fill_blocks(each.head.number))

    @contextmanager
    def continue_after_timeout(self, request: WindowRequest | None) -> Iterator[None]:
        try:
            yield
        except FlyError as error:
            if request and error.code in ("timeout", "rpc_timeout"):
                self.submit_window(request)
            raise
