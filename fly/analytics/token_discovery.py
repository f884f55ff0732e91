"""Which emitters of a wallet's transfers are launch tokens. A factory confirms a token before it is called."""

from collections.abc import Collection, Container, Sequence
from itertools import batched

from fly.chain import ChainClient
from fly.core.bounded_cache import BoundedCache
from fly.evm.batch import Deferred
from fly.evm.rpc import RpcRequest
from fly.index.launches import Catalog
from fly.index.snapshot import IndexSnapshot, LaunchRowChangedError
from fly.rules.intent import Launch

_ADDRESSES_PER_CALL = 200


class TokenDiscovery:
    def __init__(self, chain: ChainClient) -> None:
        self._chain = chain
        self._recorded: BoundedCache[str, str] = BoundedCache(20_000)  # by address: its launchpad, or empty

    def find_launchpads(
        self, snapshot: IndexSnapshot, addresses: Sequence[str], bought_tokens: Container[str]
    ) -> dict[str, str]:
        """By token. An untrusted factory that drops a record does not hide a token that Fly bought or has indexed."""
        catalog, events, launchpads = Catalog(snapshot), snapshot.index.events, {}
        recorded = {address: self._recorded.get(address) for address in addresses}
        unknown = [address for address, name in recorded.items() if name is None]
        phases = events.fetch_phases(snapshot.index.rpc, unknown)
        recorded |= {each: self._recorded.put(each, phases[each][0] if each in phases else "") for each in unknown}
        for token, recorded_name in recorded.items():
            names = [recorded_name] if recorded_name else sorted(events.untrusted_launchpads)
            if token in self._chain.deployment.assets:  # a listed asset is a launch only on a trusted factory's word
                names = [name for name in names if name not in events.untrusted_launchpads]
            if not recorded_name and token not in bought_tokens:
                names = [name for name in names if catalog.find_row(token, name)]
            if names:
                launchpads[token] = names[0]
        return launchpads

    def request_recheck(
        self, snapshot: IndexSnapshot, addresses: Collection[str]
    ) -> tuple[list[RpcRequest], Deferred[None]]:
        """A lagging backend or a failing factory may have denied a launch. If so, the result restarts the query."""
        requests, records = [], dict[str, Deferred[Launch | None]]()
        denied = (address for address in addresses if self._recorded.get(address) == "")
        for group in batched(denied, _ADDRESSES_PER_CALL, strict=False):
            batch = self._chain.create_batch()
            records |= {address: snapshot.index.launchpads.request_launch(batch, address) for address in group}
            requests.append(batch.build_request())

        def require_no_launch() -> None:
            launches = [launch for record in records.values() if (launch := record.get_result())]
            for launch in launches:
                self._recorded.put(launch.token, launch.launchpad)
            if launches:
                raise LaunchRowChangedError

        return requests, Deferred(require_no_launch)
