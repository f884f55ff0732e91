"""What events need besides their logs: launches' names and states, and receipts. A failed look-up is retried."""

import time
from collections.abc import Collection, Hashable, Mapping
from contextlib import suppress
from itertools import batched
from typing import Any, NamedTuple

from fly.analytics.launch_states import LaunchStateLoader
from fly.analytics.summaries import LaunchSummary
from fly.chain import ChainClient
from fly.core.bounded_cache import BoundedCache
from fly.core.errors import FlyError
from fly.evm import methods
from fly.evm.abi import Log, to_hex
from fly.evm.methods import Receipt
from fly.evm.rpc import RpcRequest
from fly.index.database import MARKET_STREAM, get_log_key, unpack_log_key
from fly.index.launches import Catalog, LaunchRow
from fly.index.snapshot import IndexSnapshot

LAUNCHES_PER_REQUEST = 40
_CACHE_SIZE = 2000
_RETRY_SECONDS = (0, 0, 2, 4, 8)
# Every backend has a confirmed block, so this many failures are not lag.
_MAX_CONFIRMED_FAILURES = 3


class _Failures(NamedTuple):
    total_count: int = 0
    confirmed_count: int = 0
    retry_at: float = 0


class RetrySchedule:
    def __init__(self) -> None:
        self._failures: BoundedCache[Hashable, _Failures] = BoundedCache(_CACHE_SIZE)

    def is_due(self, key: Hashable) -> bool:
        return time.monotonic() >= self._get_failures(key).retry_at

    def is_exhausted(self, key: Hashable) -> bool:
        return self._get_failures(key).confirmed_count >= _MAX_CONFIRMED_FAILURES

    def record_failure(self, key: Hashable, is_confirmed: bool) -> None:
        total_count, confirmed_count, _ = self._get_failures(key)
        retry_at = time.monotonic() + _RETRY_SECONDS[min(total_count, len(_RETRY_SECONDS) - 1)]
        self._failures.put(key, _Failures(total_count + 1, confirmed_count + is_confirmed, retry_at))

    def _get_failures(self, key: Hashable) -> _Failures:
        return self._failures.get(key) or _Failures()


class LaunchLookup:
    """Caches a launch for the life of the process, so that its later events cost no request."""

    def __init__(self, chain: ChainClient) -> None:
        self._chain = chain
        self._summaries: BoundedCache[bytes, LaunchSummary] = BoundedCache(_CACHE_SIZE)  # by venue
        self._retries = RetrySchedule()

    def get_summary(self, row: LaunchRow) -> LaunchSummary | None:
        return self._summaries.get(row.venue)

    def is_unverifiable(self, token: bytes) -> bool:
        """Whether the chain lastingly contradicts the launch's event. Lists omit such a launch too."""
        return self._retries.is_exhausted(token)

    def load_summaries(self, catalog: Catalog, rows: Collection[LaunchRow], *extra_requests: RpcRequest) -> None:
        """Also stores the launches' terms in the index. `extra_requests` share the first round trip."""
        loader = LaunchStateLoader(self._chain, catalog)
        due_rows = [row for row in rows if self._retries.is_due(row.token)]
        for batch in batched(due_rows, LAUNCHES_PER_REQUEST, strict=False):
            loader.load_summaries(batch, *extra_requests, reads_header=False)
            loader.store_loaded_terms(batch)
            extra_requests = ()
            for row in batch:
                if summary := loader.summaries.get(row.key):
                    self._summaries.put(row.venue, summary)
                else:
                    self._retries.record_failure(row.token, row.block <= catalog.snapshot.confirmed_block)
        catalog.snapshot.index.rpc.request_batch(*extra_requests)

    def locate_tokens(self, catalog: Catalog, launchpads: Mapping[str, str]) -> dict[str, LaunchRow]:
        """Omits a token that cannot be found, such as one that was reorganised away, so that it fails no other."""
        rows = {}
        for token, launchpad in launchpads.items():
            if launchpad not in catalog.snapshot.index.events.by_launchpad:
                continue
            if not (row := catalog.find_row(token, launchpad)) and self._retries.is_due(token):
                self._retries.record_failure(token, is_confirmed=False)
                with suppress(FlyError):
                    row = catalog.locate_tokens({token: launchpad}).get(token)
            if row:
                rows[token] = row
        return rows

    def locate_graduates(self, catalog: Catalog, blocks: Mapping[bytes, int]) -> dict[str, LaunchRow]:
        """For tokens that graduated in `blocks`, and whose launches are older than the index."""
        index, due = catalog.snapshot.index, [token for token in blocks if self._retries.is_due(token)]
        phases = index.events.fetch_phases(index.rpc, [*map(to_hex, due)])
        rows = catalog.locate_tokens({token: launchpad for token, (launchpad, _) in phases.items()})
        for token in (token for token in due if to_hex(token) not in rows):
            self._retries.record_failure(token, blocks[token] <= catalog.snapshot.confirmed_block)
        return rows


class ReceiptLookup:
    """Send what `build_requests` returns, then call `collect_receipts`. A trade is named by its key."""

    def __init__(self) -> None:
        self._retries = RetrySchedule()
        self._hashes: dict[int, str | None] = {}
        self._receipts: dict[str, Receipt] = {}

    def is_unavailable(self, key: int) -> bool:
        return self._retries.is_exhausted(key)

    def build_requests(self, snapshot: IndexSnapshot, keys: Collection[int]) -> list[RpcRequest]:
        """The index keeps a transaction's hash only while its block is unconfirmed. The others cost a round trip."""
        query = f"SELECT tx FROM provisional_logs WHERE stream = {MARKET_STREAM} AND key = ?"
        due_keys = filter(self._retries.is_due, keys)
        self._hashes = {key: next((row[0] for row in snapshot.read(query, key)), None) for key in due_keys}
        self._receipts = {}
        blocks = {unpack_log_key(key)[0] for key, tx_hash in self._hashes.items() if not tx_hash}
        trade_filter = snapshot.index.events.trade_filter
        responses: list[list[Log]] = snapshot.index.logs.rpc.request_batch(
            *(trade_filter.build_request(block, block) for block in blocks)
        )
        self._hashes |= {
            key: log.tx_hash for logs in responses for log in logs if (key := get_log_key(log)) in self._hashes
        }
        return [self._record_response(each, methods.get_receipt(each)) for each in {*self._hashes.values()} if each]

    def collect_receipts(self, snapshot: IndexSnapshot) -> dict[int, Receipt]:
        """Omits a receipt that the node lacks, or that is from another fork."""
        # A node may have pruned its index of transaction hashes.
        pruned_blocks = {
            tx_hash: block
            for key, tx_hash in self._hashes.items()
            if tx_hash
            and tx_hash not in self._receipts
            and (block := unpack_log_key(key)[0]) <= snapshot.confirmed_block
        }
        snapshot.index.logs.rpc.request_batch(
            *(
                self._record_response(each, methods.get_receipt_from_block(block, each))
                for each, block in pruned_blocks.items()
            )
        )
        receipts = {}
        for key, tx_hash in self._hashes.items():
            receipt = self._receipts.get(tx_hash or "")
            if receipt and key in map(get_log_key, receipt.logs):
                receipts[key] = receipt
            else:
                self._retries.record_failure(key, unpack_log_key(key)[0] <= snapshot.confirmed_block)
        return receipts

    def _record_response(self, tx_hash: str, request: RpcRequest[Receipt | None]) -> RpcRequest:
        def record_receipt(response: Any) -> None:
            if receipt := request.parse(response):
                self._receipts[tx_hash] = receipt

        return request._replace(parse=record_receipt)
