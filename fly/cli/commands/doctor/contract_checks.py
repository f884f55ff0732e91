"""Checks the deployment's contracts on one node, in one request."""

from collections.abc import Collection

from fly.app import App
from fly.cli.commands.doctor.report import Finding
from fly.core.errors import FlyError
from fly.evm import methods
from fly.evm.abi import to_hex
from fly.evm.hashing import keccak, to_checksum_address

# EXTCODEHASH of an account that does not exist, and of one without code.
_EMPTY_CODE_HASHES = (to_hex(bytes(32)), to_hex(keccak(b"")))


class ContractChecks:
    def __init__(self, app: App) -> None:
        self.code_hashes: dict[str, str] = {}  # as the node reports them; set by `check_shared_contracts`
        self._chain, self._deployment = app.chain, app.deployment

    def check_shared_contracts(self) -> Finding:
        """The chain's own contracts and the listed assets."""
        deployment = self._deployment
        owned = {address for config in deployment.launchpads.values() for address in config.contracts.values()}
        self.code_hashes = self._chain.rpc.request(methods.get_code_hashes(sorted({*deployment.code_hashes, *owned})))
        return self._check_code(deployment.code_hashes.keys() - owned)

    def check_launchpad_contracts(self, launchpad: str, required: Collection[str]) -> Finding:
        """Its contracts that have a pinned hash, and `required`, which must at least have code."""
        addresses = self._deployment.launchpads[launchpad].contracts.values()
        return self._check_code({*required, *(self._deployment.code_hashes.keys() & addresses)})

    def _check_code(self, addresses: set[str]) -> Finding:
        pinned = addresses & self._deployment.code_hashes.keys()
        self._chain.require_pinned_code(self.code_hashes, pinned)
        if pinned == addresses:
            return Finding("ok", f"All {len(pinned)} have the pinned code.")
        if empty := [
            to_checksum_address(each) for each in sorted(addresses) if self.code_hashes[each] in _EMPTY_CODE_HASHES
        ]:
            raise FlyError("wrong_code", f"There is no code at {', '.join(empty)}.")
        return Finding("ok", f"All {len(addresses)} have code; {len(addresses - pinned)} have no pinned hash.")
