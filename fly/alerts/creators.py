"""Compares creators' balances with their known trades, which reveals those that they made through routers."""

import math
import time
from collections.abc import Collection, Mapping

from fly.core.bounded_cache import BoundedCache
from fly.evm.abi import to_hex
from fly.evm.bulk_calls import READS_PER_CALL, build_multicall_request
from fly.evm.multicall import CallResults, read_uint256
from fly.evm.rpc import RpcRequest
from fly.index.database import LOG_INDEX_BITS, pack_log_key
from fly.index.launches import Catalog, LaunchRow
from fly.index.market.creators import attribute_transfers, build_balance_calls, check_balances, fetch_creator_balances
from fly.index.snapshot import IndexSnapshot

# A check costs a request. The second interval is for a repeat, in case the first check reached a lagging backend.
_NEW_TRADE_INTERVAL_SECONDS, _REPEAT_INTERVAL_SECONDS = 8, 30
_CACHE_SIZE = 50_000
_UNCHECKED_MARKETS = (
    "SELECT venue, token, last_key FROM markets WHERE last_key >= ? AND last_key != launch_key "
    f"AND creator_checked_block < last_key >> {LOG_INDEX_BITS}"
)


class CreatorChecker:
    def __init__(self) -> None:
        self._checked_keys: BoundedCache[bytes, int] = BoundedCache(_CACHE_SIZE)  # the last trade's, by venue
        self._checked_at = -math.inf
        self._postponed: tuple[IndexSnapshot, dict[LaunchRow, int]] | None = None  # the last keys, and of which scan
        self._responses: CallResults = []

    def is_checked(self, row: LaunchRow, last_key: int) -> bool:
        return self._checked_keys.get(row.venue) == last_key

    def check_recent(self, catalog: Catalog, first_block: int, tokens: Collection[str], is_urgent: bool) -> bool:
        """For the launches that have traded from `first_block`; of `tokens`, unless that is empty.

        False if some remain unchecked. Without `is_urgent`, the check waits for its interval.
        """
        markets = catalog.snapshot.read(_UNCHECKED_MARKETS, pack_log_key(first_block))
        keys = {venue: last_key for venue, token, last_key in markets if not tokens or to_hex(token) in tokens}
        last_keys = {row: keys[venue] for venue, row in catalog.find_rows_by_venue(keys).items()}
        if not last_keys:
            return True
        has_new_trade = not all(self.is_checked(*entry) for entry in last_keys.items())
        interval_seconds = _NEW_TRADE_INTERVAL_SECONDS if has_new_trade else _REPEAT_INTERVAL_SECONDS
        if not is_urgent and time.monotonic() - self._checked_at < interval_seconds:
            self._postponed, self._responses = (catalog.snapshot, last_keys), []
            return False
        is_complete = self.check_launches(catalog, last_keys)
        self._checked_at = time.monotonic()
        return is_complete

    def build_requests(self, snapshot: IndexSnapshot) -> list[RpcRequest]:
        """For a check that this scan has postponed. Send them only in a round trip that is needed anyway."""
        rows = [*self._get_postponed(snapshot)]
        if self._responses or not 0 < len(rows) <= READS_PER_CALL:
            return []
        request = build_multicall_request(snapshot.index.deployment.contracts["multicall"], build_balance_calls(rows))
        return [
            request._replace(
                parse=lambda response: setattr(self, "_responses", request.parse(response)),
                on_error=lambda _: None,
                is_speculative=True,
            )
        ]

    def check_responses(self, snapshot: IndexSnapshot) -> bool:
        """True if they complete the postponed check. A balance that disagrees is left to the next scan."""
        last_keys = self._get_postponed(snapshot)
        balances = {row: read_uint256(data) for row, data in zip(last_keys, self._responses, strict=False) if data}
        if not balances or len(balances) < len(last_keys):
            return False
        if check_balances(snapshot, balances):
            self._checked_at = -math.inf
            return False
        self._checked_at = time.monotonic()
        for row, last_key in last_keys.items():
            self._checked_keys.put(row.venue, last_key)
        return True

    def _get_postponed(self, snapshot: IndexSnapshot) -> dict[LaunchRow, int]:
        return self._postponed[1] if self._postponed and self._postponed[0] is snapshot else {}

    def check_launches(self, catalog: Catalog, last_keys: Mapping[LaunchRow, int]) -> bool:
        """False if the deadline came first."""
        snapshot = catalog.snapshot
        mismatched = check_balances(snapshot, fetch_creator_balances(snapshot, [*last_keys]))
        unresolved = attribute_transfers(snapshot, mismatched)
        for row in last_keys.keys() - {*unresolved}:
            self._checked_keys.put(row.venue, last_keys[row])
        return not unresolved
