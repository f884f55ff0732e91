"""Reads the state of indexed launches, and stores the terms that screening needs."""

from collections.abc import Callable, Mapping, Sequence
from itertools import batched

from fly.analytics.launch_rows import LaunchTimes
from fly.analytics.summaries import LaunchSummary, LaunchSummaryLoader
from fly.analytics.trade_terms import TradeTerms, request_trade_terms, store_trade_terms
from fly.chain import ChainClient
from fly.core.errors import FlyError
from fly.evm.abi import to_hex
from fly.evm.batch import CallBatch, Deferred
from fly.evm.rpc import RpcRequest
from fly.index.launches import Catalog, LaunchRow
from fly.index.market.writer import ensure_market
from fly.index.snapshot import IndexSnapshot
from fly.launchpads.types import LaunchState

_LAUNCHES_PER_CALL = 100


class LaunchStateLoader:
    """For one query. It reads each launch at most once."""

    def __init__(self, chain: ChainClient, catalog: Catalog) -> None:
        self._chain, self._catalog, self._snapshot = chain, catalog, catalog.snapshot
        self.summaries: dict[int, LaunchSummary] = {}  # by key
        self.omitted_keys: set[int] = set()  # of launches that the chain does not confirm, or that Fly cannot read
        self.unverified_keys: set[int] = set()  # the former

    def list_unloaded(self, rows: Sequence[LaunchRow]) -> list[LaunchRow]:
        return [row for row in rows if row.key not in self.summaries and row.key not in self.omitted_keys]

    def load_summaries(
        self,
        rows: Sequence[LaunchRow],
        *extra_requests: RpcRequest,
        add_calls: Callable[[CallBatch], None] = lambda _: None,
        reads_header: bool = True,
    ) -> None:
        """In one round trip, which `extra_requests` and the calls that `add_calls` adds share."""
        catalog, times = self._catalog, LaunchTimes(self._catalog)
        loader = LaunchSummaryLoader(self._chain, self._snapshot.index.launchpads)
        deferred_states = [loader.request_row_state(catalog.build_launch(row)) for row in rows]
        add_calls(loader.batch)
        # The budget of calls has room for either the names or a header.
        time_requests = times.build_requests(rows) if reads_header and all(row.has_names for row in rows) else []
        rows = catalog.load_names(rows, loader.batch.build_request(), *time_requests, *extra_requests)
        states = self._resolve_states(rows, deferred_states)
        times.record_times(states)
        for row, state in states.items():
            self.summaries[row.key] = loader.build_summary(state, row.name, row.symbol, times.estimate_time(row))

    def store_loaded_terms(self, rows: Sequence[LaunchRow]) -> None:
        summaries = {row: self.summaries[row.key] for row in rows if row.key in self.summaries}
        terms = {row: (each.state, each.launch_time and each.launch_time.timestamp) for row, each in summaries.items()}
        _store_terms(self._snapshot, terms)

    def fetch_terms(self, rows: Sequence[LaunchRow], with_trade_terms: bool = False) -> None:
        """For many launches, without their names."""
        catalog, times = self._catalog, LaunchTimes(self._catalog)
        launchpads, requests = self._snapshot.index.launchpads, times.build_requests(rows)
        deferred_states, trade_terms = list[Deferred[LaunchState]](), dict[LaunchRow, Deferred[TradeTerms]]()
        for batch in batched(rows, _LAUNCHES_PER_CALL, strict=False):
            loader = LaunchSummaryLoader(self._chain, launchpads)
            for row in batch:
                launch = catalog.build_launch(row)
                deferred_states.append(loader.request_row_state(launch))
                if with_trade_terms:
                    trade_terms[row] = request_trade_terms(launchpads, loader.batch, launch, deferred_states[-1])
            requests.append(loader.batch.build_request())
        self._snapshot.index.rpc.request_batch(*requests)
        states = self._resolve_states(rows, deferred_states)
        times.record_times(states)
        terms = {}
        for row, state in states.items():
            estimate = times.estimate_time(row)
            terms[row] = state, estimate.timestamp if estimate else state.launched_at
        _store_terms(self._snapshot, terms)
        store_trade_terms(self._snapshot, {row: trade_terms[row].get_result() for row in trade_terms.keys() & states})

    def _resolve_states(
        self, rows: Sequence[LaunchRow], deferred_states: Sequence[Deferred[LaunchState]]
    ) -> dict[LaunchRow, LaunchState]:
        """Omits a launch that the factory does not know or whose pair is unsupported, so that it cannot fail a list."""
        states = {}
        for row, deferred_state in zip(rows, deferred_states, strict=True):
            try:
                state = deferred_state.get_result()
            except FlyError as error:
                if error.code not in ("unknown_launch", "unsupported_asset"):
                    raise
                may_be_stale = error.code == "unknown_launch"
            else:
                if state.phase != "unverified":  # such a launch may be no token, or another launchpad's
                    states[row] = state
                    continue
                self.unverified_keys.add(row.key)
                may_be_stale = row.block > self._snapshot.confirmed_block
            self.omitted_keys.add(row.key)
            if may_be_stale:
                self._snapshot.report_mismatch(to_hex(row.token))
        return states


def _store_terms(snapshot: IndexSnapshot, terms: Mapping[LaunchRow, tuple[LaunchState, int | None]]) -> None:
    """Each launch's state and its timestamp. A supply of zero marks a launch that trades in an unknown pool."""
    if not terms:
        return
    update = "UPDATE markets SET (supply, virtual_reserve, creator_tax_bps, launched_at) = (?, ?, ?, ?) WHERE id = ?"
    with snapshot.write_transaction() as database:
        for row, (state, launched_at) in terms.items():
            supply, tax_bps = (0, None) if state.phase == "unpinned_hook" else (state.supply, state.creator_tax_bps)
            virtual_reserve = state.curve and str(state.curve.pair_reserve - state.curve.raised)
            database.execute(update, (str(supply), virtual_reserve, tax_bps, launched_at, ensure_market(database, row)))
