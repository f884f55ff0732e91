"""`fly sync`: backfills the index, so that searches and rankings reach further back."""

import math
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

from fly.analytics.coverage import parse_window_seconds
from fly.analytics.market_window import DEFAULT_WINDOW, WindowRequest
from fly.analytics.prefetch import prefetch_window
from fly.app import App
from fly.chain import ChainClient
from fly.cli.options import create_parser, read_settings
from fly.cli.progress import format_progress_bar
from fly.core.errors import FlyError
from fly.core.request_context import Priority, RequestContext
from fly.index.backfill import backfill_ranges, expire_tails, get_first_common_block
from fly.index.database import pack_log_key
from fly.index.launches import Catalog
from fly.index.snapshot import IndexSnapshot
from fly.index.wallet_events import WalletEventTable
from fly.trading.arguments import parse_address_argument

# Requests are concurrent, so that the rate limit bounds throughput and not the node's latency.
_WORKER_COUNT = 6
_BLOCKS_PER_JOB = 960_000
# A block this deep survives a reorganisation, which then costs only what was cached after it.
_ANCHOR_DEPTH = 1000


def run(argv: list[str]) -> int:
    parser = create_parser(
        "sync", "Backfill the index of launches, their names and recent trades. An interrupted run loses nothing."
    )
    parser.add_argument("--window", default="all", help="how far back to go, such as 7d; all by default")
    parser.add_argument(
        "--trades", metavar="WINDOW", help=f"the same for trades; {DEFAULT_WINDOW}, or --window if shorter"
    )
    parser.add_argument("--wallet", metavar="ADDRESS", help="also index this wallet's transfers")
    options = parser.parse_args(argv)
    seconds = parse_window_seconds(options.window)
    wallet = options.wallet and parse_address_argument("--wallet", options.wallet)
    trade_seconds = (
        parse_window_seconds(options.trades) if options.trades else min(seconds, parse_window_seconds(DEFAULT_WINDOW))
    )
    app = App.from_settings(read_settings(options))
    index = app.index
    with RequestContext(math.inf, Priority.BACKGROUND):
        print(
            index.run_query(
                lambda snapshot: _sync_index(snapshot, snapshot.get_block_before(seconds), wallet), refetches=True
            )
        )
    with _TradeProgress(math.inf, Priority.BACKGROUND):
        print(index.run_query(lambda snapshot: _sync_trades(app.chain, snapshot, trade_seconds)))
    return 0


class _TradeProgress(RequestContext):
    def report_progress(self, done: int, total: int, message: str) -> None:
        _print_progress(done, total)


def _sync_trades(chain: ChainClient, snapshot: IndexSnapshot, seconds: int) -> str:
    view, shortfall = prefetch_window(chain, snapshot, WindowRequest(seconds, seconds))
    _print_progress(1, 1)
    print(file=sys.stderr)
    ((trade_count,),) = snapshot.read("SELECT count(*) FROM market_trades WHERE key >= ?", view.start_key)
    note = " Older data does not fit in FLY_INDEX_MAX_MB." if shortfall == "size" else ""
    return f"Indexed {trade_count:,} trades in blocks {view.window.first:,} to {view.window.last:,}.{note}"


def _sync_index(snapshot: IndexSnapshot, first: int, wallet: str | None) -> str:
    path, head, stopped = snapshot.index.database.path, snapshot.head.number, threading.Event()
    if path is None:
        raise FlyError("index_unwritable", "The index cannot be written to FLY_STATE_DIR, so it cannot be backfilled.")
    snapshot.fetch_blocks([max(0, head - _ANCHOR_DEPTH), *_list_dating_blocks(snapshot, first)])
    catalog = Catalog(snapshot)
    expire_tails(snapshot)
    log_ranges = [
        *catalog.build_lifecycle_ranges(),
        *(WalletEventTable(snapshot, wallet).build_scan_ranges(first) if wallet else ()),
    ]

    def backfill_range(last: int) -> None:
        range_start = max(first, last - _BLOCKS_PER_JOB + 1)
        with RequestContext(math.inf, Priority.BACKGROUND) as request:
            request.cancelled = stopped
            job_ranges = [each._replace(first=max(each.first, range_start), last=last) for each in log_ranges]
            if last < head and snapshot.index.size_limit.is_full():
                return
            backfill_ranges(snapshot, job_ranges)
            catalog.backfill_names(pack_log_key(range_start), pack_log_key(last + 1))

    last_blocks = range(head, first - 1, -_BLOCKS_PER_JOB)
    with ThreadPoolExecutor(_WORKER_COUNT) as workers:
        try:
            _print_progress(0, len(last_blocks))
            for done, finished in enumerate(
                as_completed([workers.submit(backfill_range, last) for last in last_blocks]), 1
            ):
                finished.result()
                _print_progress(done, len(last_blocks))
        finally:
            stopped.set()
            print(file=sys.stderr)
    snapshot.enforce_size_limit()
    first = max(first, get_first_common_block(snapshot, catalog.build_lifecycle_ranges()))
    launch_count = catalog.count_launches(first)
    return f"Indexed {launch_count:,} launches in blocks {first:,} to {head:,}: {path}"


def _list_dating_blocks(snapshot: IndexSnapshot, first: int) -> list[int]:
    """The blocks between whose timestamps a list interpolates the launch times that no contract reports."""
    index = snapshot.index
    undated = [name for name, logs in index.events.by_launchpad.items() if not logs.reports_launch_time]
    starts = [max(first, index.deployment.launchpads[name].start_block) for name in undated]
    return list(range(min(starts), snapshot.head.number, _BLOCKS_PER_JOB)) if starts else []


def _print_progress(done: int, total: int) -> None:
    print(f"\r{format_progress_bar(done, total)}", end="", file=sys.stderr, flush=True)
