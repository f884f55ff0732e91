"""What both versions of Pons share for a creator's fees: the escrow's interface, and the search for launches."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from fly.amounts import ETH, Asset
from fly.core.bounded_cache import BoundedCache
from fly.deployment import LaunchpadConfig
from fly.evm.abi import Log, encode_address_topic
from fly.evm.batch import CallBatch, CallResult
from fly.evm.logs import LogFilter, LogReader
from fly.evm.transaction import Step
from fly.launchpads.pons import abi
from fly.rules.decoders import pons as calls

_CLAIM_GAS = 150_000  # for a node that cannot simulate
# Fetched again on each search, in case the chain was reorganised or the node was behind.
_OVERLAP_BLOCKS = 3300
_SEARCH_SECONDS = 10


class _SearchProgress(NamedTuple):
    first_block: int
    last_block: int
    logs: list[Log]


class EscrowedFees(ABC):
    def __init__(self, config: LaunchpadConfig, logs: LogReader) -> None:
        self._contracts = config.contracts
        self._start_block = config.start_block
        self._logs = logs
        self._searches: BoundedCache[str, _SearchProgress] = BoundedCache(50)  # by wallet

    def request_credited(self, batch: CallBatch, escrow: str, wallet: str, asset: Asset) -> CallResult:
        if asset == ETH:
            return batch.add_call(escrow, abi.CREDITED_ETH, wallet)
        return batch.add_call(escrow, abi.CREDITED_TOKEN, wallet, asset.address)

    def build_claim_step(self, escrow: str, asset: Asset) -> Step:
        return Step(escrow, calls.CLAIM() if asset == ETH else calls.CLAIM_TOKEN(asset.address), gas=_CLAIM_GAS)

    def search_launches(self, wallet: str, head: int) -> tuple[list[Log], int]:
        """The next search resumes at the blocks that this one leaves unsearched."""
        deadline, factory = time.monotonic() + _SEARCH_SECONDS, self._contracts["factory"]
        first_filter, *other_filters = (
            LogFilter(factory, topics) for topics in self._list_search_topics(encode_address_topic(wallet))
        )
        first, last, cached_logs = self._searches.get(wallet) or _SearchProgress(head + 1, head, [])
        logs, searched_from = [], head + 1
        for is_new, low, high in ((True, last + 1, head), (False, self._start_block, first - 1)):
            for page in self._logs.iter_logs_descending(first_filter, low, high):
                logs += page.logs
                for other_filter in other_filters:
                    other_pages = self._logs.iter_logs_descending(other_filter, page.first, page.last)
                    logs += [log for other_page in other_pages for log in other_page.logs]
                searched_from = page.first
                if time.monotonic() > deadline:
                    break
            if searched_from > low:
                break
            if is_new:
                logs += [log for log in cached_logs if log.block <= last]
                searched_from = min(first, searched_from)
        logs.sort(key=lambda log: (log.block, log.log_index), reverse=True)
        self._searches.put(wallet, _SearchProgress(searched_from, max(searched_from - 1, head - _OVERLAP_BLOCKS), logs))
        return logs, max(0, searched_from - self._start_block)

    @abstractmethod
    def _list_search_topics(self, wallet_topic: str) -> Sequence[Sequence[str | None]]:
        """The topics of each event of the factory that makes a wallet a fee recipient."""
