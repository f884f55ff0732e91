"""Simulates, signs and sends a session owner's transactions."""

import json
import os
import sys
import time
from argparse import Namespace
from collections.abc import Iterable
from typing import Any, NamedTuple

from fly.amounts import ETH, UNLISTED_DECIMALS, Asset
from fly.chain import ChainClient
from fly.cli import prompts
from fly.cli.options import find_settings_file
from fly.core.errors import FlyError, create_argument_error, parse_argument
from fly.core.redact import log_warning
from fly.evm import methods
from fly.evm.abi import to_hex
from fly.evm.erc20 import DECIMALS
from fly.evm.hashing import ZERO_ADDRESS, keccak, parse_address, to_checksum_address
from fly.evm.reverts import create_revert_error
from fly.evm.rpc import RpcRequest
from fly.evm.simulation import call_step
from fly.evm.transaction import Step, Transaction
from fly.launchpads.registry import LaunchpadRegistry
from fly.rules.intent import Launch
from fly.session.contract import ERRORS, list_pinned_addresses
from fly.session.status import SessionStatus, request_status
from fly.session.terms import to_asset_address
from fly.settings import parsers, read_deployment, read_rpc_urls
from fly.settings.paper import create_paper_refusal
from fly.settings.source import SettingsSource, UnreadableFileError
from fly.wallet.key import Key

_RECEIPT_TIMEOUT_SECONDS = 120
_POLL_SECONDS = 0.25
# The hot key, the envelope and the limits are not read: the owner revokes when those are lost or invalid.
_OWNER_SETTINGS = ("FLY_DEPLOYMENT", "FLY_RPC_URL", "FLY_SESSION", "FLY_DRY_RUN", "FLY_PAPER")


class Action(NamedTuple):
    summary: str
    step: Step
    sender: str | None  # None where any wallet may send it
    details: dict[str, Any]
    checks_code_hashes: bool = True  # off where it grants nothing, so that a changed contract cannot block it


def _read_source(options: Namespace) -> SettingsSource:
    environment_only = SettingsSource(os.environ, names=_OWNER_SETTINGS)
    try:
        return SettingsSource(os.environ, find_settings_file(options), _OWNER_SETTINGS)
    except UnreadableFileError as error:
        if "FLY_RPC_URL" not in environment_only:  # the default node may serve another chain than the file's
            remedy = (
                "To proceed without the file, set FLY_RPC_URL in the environment, and FLY_DEPLOYMENT if the file does."
            )
            raise FlyError(error.code, f"{error.message} {remedy}") from None
        log_warning(f"fly: {error.message} Only the environment's settings are used.")
        return environment_only


class OwnerWallet:
    """The node, and the owner's keystore if there is one."""

    def __init__(self, options: Namespace) -> None:
        self.options = options
        self.source = _read_source(options)
        if "FLY_PAPER" in self.source:
            raise create_paper_refusal("manage a session", "it is a real contract. Run this without FLY_PAPER")
        self.deployment = read_deployment(self.source)
        self.chain = ChainClient.connect(self.deployment, read_rpc_urls(self.source, self.deployment))
        self.dry_run = self.source.get("FLY_DRY_RUN", parsers.parse_flag, False)
        self.key = self._open_keystore()

    def _open_keystore(self) -> Key | None:
        if not self.options.keystore:
            if self.options.password_file:
                raise create_argument_error("--password-file", "needs --keystore")
            return None
        password = prompts.request_password(self.options.password_file)
        key = parse_argument("--keystore", lambda path: Key.from_keystore(path, password), self.options.keystore)
        key.unlock()
        return key

    def resolve_owner(self) -> str:
        if self.options.owner:
            return parse_argument("--owner", parse_address, self.options.owner)
        if not self.key:
            raise create_argument_error("--owner ADDRESS or --keystore FILE", "must identify the session's owner")
        return self.key.address

    def fetch_status(self, assets: Iterable[str] = (), include_tokens: bool = True) -> SessionStatus:
        """Also works for an earlier factory's session, for which `is_session` is false."""
        argument = self.options.session
        if argument:
            session = parse_argument("--session", parse_address, argument)
        elif configured := self.source.get("FLY_SESSION", parse_address, None):
            session = configured
        else:
            raise create_argument_error("--session ADDRESS or FLY_SESSION", "must name the session")
        batch = self.chain.create_batch()
        status = request_status(batch, self.deployment, session, assets, include_tokens)
        batch.execute()
        return status.get_result()

    def has_code(self, address: str) -> bool:
        return bool(self.chain.rpc.request(RpcRequest("eth_getCode", [address, "latest"], lambda code: code != "0x")))

    def resolve_asset(self, field: str, name: str) -> Asset:
        if listed := self.deployment.find_listed_asset("ETH" if name.upper() == "WETH" else name):
            return listed
        if not name.lower().startswith("0x"):
            symbols = ", ".join(asset.symbol for asset in self.deployment.assets.values())
            raise create_argument_error(field, f"must name a token's address or one of {symbols}")
        return self.deployment.get_asset(to_asset_address(self.deployment, parse_argument(field, parse_address, name)))

    def resolve_token(self, field: str, name: str) -> Asset:
        """Returns an asset whose decimals are verified."""
        asset, batch = self.resolve_asset(field, name), self.chain.create_batch()
        decimals = batch.add_call(asset.address, DECIMALS)
        batch.execute()
        if not asset.symbol and decimals.value != UNLISTED_DECIMALS:
            raise create_argument_error(
                field, f"names {asset.label}, which is neither listed nor a token with 18 decimals"
            )
        return asset

    def fetch_launch(self, launchpad: str, token: str) -> Launch | None:
        """Calls only that launchpad, so that a failure of another cannot block the command."""
        if not (adapter := LaunchpadRegistry(self.chain).adapters.get(launchpad)):
            return None
        launch = adapter.request_launch(batch := self.chain.create_batch(), token)
        batch.execute()
        return launch.get_result()

    def execute_action(self, action: Action) -> dict[str, Any]:
        if self.key and action.sender not in (None, self.key.address):
            actual, expected = to_checksum_address(self.key.address), to_checksum_address(action.sender or "")
            raise FlyError("not_the_owner", f"The keystore holds {actual}, but the owner is {expected}.")
        sender = self.key.address if self.key else action.sender
        self._check_chain(action)
        step = self._simulate_step(sender, action.step) if sender else action.step
        call = step.as_rpc(sender or ZERO_ADDRESS) | {"chainId": hex(self.deployment.chain_id)}
        if not sender:
            del call["from"]
        plan = {"summary": action.summary, **action.details}
        if not self.key or self.dry_run:
            return {"status": "dry_run" if self.key else "unsigned", **plan, "transaction": call}
        return plan | self._sign_and_send(self.key, step, plan | {"transaction": call})

    def _check_chain(self, action: Action) -> None:
        deployment = self.deployment
        addresses = {action.step.to, *list_pinned_addresses(deployment)} if action.checks_code_hashes else set()
        pinned = addresses & deployment.code_hashes.keys()
        batch = self.chain.create_batch()
        chain_id = batch.add_request(methods.get_chain_id())
        code_hashes = batch.add_request(methods.get_code_hashes(sorted(pinned)))
        batch.execute()
        self.chain.require_chain_id(chain_id.get_result())
        self.chain.require_pinned_code(code_hashes.get_result(), pinned)

    def _simulate_step(self, sender: str, step: Step) -> Step:
        """Raises if `step` would revert. Returns it with a gas limit 30% above the estimate."""
        (simulation,) = self.chain.rpc.request(call_step(sender, step))
        if not simulation.succeeded:
            raise create_revert_error(simulation, ERRORS, "The transaction would fail")
        estimate = self.chain.rpc.request(RpcRequest("eth_estimateGas", [step.as_rpc(sender)], methods.parse_quantity))
        return step._replace(gas=estimate * 13 // 10)

    def _sign_and_send(self, key: Key, step: Step, display_fields: dict[str, Any]) -> dict[str, Any]:
        max_fee = 2 * self.chain.rpc.request(methods.get_block()).base_fee
        display_fields["transaction"]["data"] = to_hex(step.data[:4]) + f"... ({len(step.data)} bytes)"
        display_fields = display_fields | {"most_gas_cost": ETH.format_with_symbol(step.gas * max_fee)}
        print(json.dumps(display_fields, indent=2), file=sys.stderr)
        for warning in display_fields.get("warnings", ()):
            log_warning(f"Warning: {warning}")
        if not prompts.request_confirmation("Sign and send this?"):
            raise FlyError("declined", "Nothing was signed.")
        nonce = self.chain.rpc.request(methods.get_transaction_count(key.address, "pending"))
        transaction = Transaction(self.deployment.chain_id, nonce, 0, max_fee, step)
        raw = transaction.encode_signed(key.sign_digest(transaction.compute_digest()))
        tx_hash = to_hex(keccak(raw))
        print(f"Sending {tx_hash}", file=sys.stderr)
        try:
            self.chain.rpc.request(methods.send_raw_transaction(raw))
            receipt = self._wait_for_receipt(tx_hash)
        except FlyError as error:
            message = f"{error.message} Look up {tx_hash} before trying again."
            raise FlyError(error.code, message, "unknown", **error.details) from None
        if not receipt.succeeded:
            raise FlyError("reverted", f"The transaction {tx_hash} reverted.", "gas_only")
        return {"status": "ok", "tx_hash": tx_hash, "gas_paid": ETH.format(receipt.gas_cost)}

    def _wait_for_receipt(self, tx_hash: str) -> methods.Receipt:
        deadline = time.monotonic() + _RECEIPT_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            receipt: methods.Receipt | None = self.chain.rpc.request(methods.get_receipt(tx_hash))
            if receipt:
                return receipt
            time.sleep(_POLL_SECONDS)
        raise FlyError("timeout", f"There was no receipt after {_RECEIPT_TIMEOUT_SECONDS} s.")
