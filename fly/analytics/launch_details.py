"""One launch's state, fee rates and metadata."""

from typing import NamedTuple

from fly.analytics.summaries import LaunchSummary, LaunchSummaryLoader
from fly.chain import ChainClient
from fly.core.errors import FlyError
from fly.evm.bulk_calls import fetch_names
from fly.evm.rpc import RpcRequest
from fly.index.block_times import BlockTime, build_time_request
from fly.index.database import get_log_key
from fly.index.launches import find_launch_block, format_launch_id
from fly.index.snapshot import Index
from fly.launchpads.types import FeeRates, RawTokenMetadata, parse_launch_id
from fly.rules.intent import Launch
lazy from fly.metadata.client import MetadataClient
lazy from fly.rules.token_metadata import TokenMetadata

# Enough for the longest texts that the launchpad accepts. It bounds how much a token can return.
_METADATA_GAS = 1_500_000


class LaunchDetails(NamedTuple):
    id: str | None
    summary: LaunchSummary
    fee_rates: FeeRates
    metadata: RawTokenMetadata
    saved_metadata: TokenMetadata | None = None
    saved_metadata_error: FlyError | None = None


class LaunchDetailsService:
    def __init__(self, chain: ChainClient, index: Index, metadata_client: MetadataClient | None) -> None:
        self._chain = chain
        self._index = index
        self._metadata_client = metadata_client

    def fetch_details(self, launch: Launch, launch_id: str | None) -> LaunchDetails:
        """Without `launch_id`, the result has an id only if the index knows the block and the chain confirms it."""
        chain, launchpads = self._chain, self._index.launchpads
        loader = LaunchSummaryLoader(chain, launchpads)
        deferred_state = loader.request_state(launch)
        fee_rates = launchpads.request_fee_rates(loader.batch, launch, deferred_state, None)
        # A separate eth_call, so that a token's metadata cannot make the read of its state fail.
        metadata = launchpads.get_adapter(launch.launchpad).request_metadata(
            metadata_batch := chain.create_batch(), launch
        )
        requests = [loader.batch.build_request(), metadata_batch.build_request(_METADATA_GAS, lambda _: True)]
        confirmed_ids: list[str] = []
        position = parse_launch_id(launch_id or "")
        block, times = position[0] if position else find_launch_block(self._index, launch), dict[int, int]()
        if block is not None and launch_id is None:
            requests.append(self._build_id_request(launch, block, confirmed_ids))
        if block is not None and not self._index.events.by_launchpad[launch.launchpad].reports_launch_time:
            requests.append(build_time_request(block, times))
        ((name, symbol),) = fetch_names(chain.rpc, chain.deployment.contracts["multicall"], [launch.token], *requests)
        state, launch_id = deferred_state.get_result(), confirmed_ids[0] if confirmed_ids else launch_id
        block_time = BlockTime(times[block]) if launch_id and block in times else None
        details = LaunchDetails(
            id=launch_id,
            fee_rates=fee_rates.get_result(),
            summary=loader.build_summary(state, name, symbol, block_time),
            metadata=metadata.get_result(),
        )
        if self._metadata_client is None:
            return details
        try:
            return details._replace(saved_metadata=self._metadata_client.fetch_metadata(state.launch))
        except FlyError as error:
            return details._replace(saved_metadata_error=error)

    def _build_id_request(self, launch: Launch, block: int, confirmed_ids: list[str]) -> RpcRequest:
        """The request appends to `confirmed_ids`, since `fetch_names` discards the responses to extra requests."""
        log_filter = self._index.events.by_launchpad[launch.launchpad].build_launch_filter(launch.token)
        request: RpcRequest = log_filter.build_request(block, block)

        def record_ids(response: object) -> None:
            confirmed_ids.extend(format_launch_id(get_log_key(log)) for log in request.parse(response))

        return request._replace(parse=record_ids, on_error=lambda _: None)
