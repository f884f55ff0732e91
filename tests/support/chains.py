"""Sets up and inspects a test chain, with one interface for the sandbox and anvil.

Amounts are integers in base units, addresses are lower case, and an asset is an address or a name in `addresses`.
"""

import http.client
import json
import threading
from contextlib import contextmanager, nullcontext
from functools import cache
from urllib.parse import urlsplit

from eth_account import Account

from fly.evm.abi import Function, to_hex
from fly.evm.hashing import ZERO_ADDRESS, to_checksum_address
from fly.sandbox import start_sandbox
from fly.sandbox.deploy import CHAIN_ID, DOLLAR, ETHER
from fly.sandbox.launchpad import BALANCE_OF, Launchpad
from fly.sandbox.node.errors import NodeError
from fly.sandbox.node_client import DEFAULT_GAS_LIMIT
from fly.sandbox.runtime import create_funded_key

ETH = ZERO_ADDRESS
ALLOWANCE = Function("allowance(address,address)", "uint256")
SNIPE_TAX_START = Function("snipeTaxStartBps()", "uint256")


class HttpRpc:
    """A client independent of the one under test. An error response raises NodeError, with its code and data."""

    def __init__(self, url):
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
        self._lock = threading.Lock()

    def post(self, body):
        with self._lock:
            try:
                self._connection.request("POST", "/", body, {"Content-Type": "application/json"})
                return json.loads(self._connection.getresponse().read())
            except OSError:
                self.close()  # so that the next request reconnects
                raise

    def __call__(self, method, *params):
        reply = self.post(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode())
        if "error" in reply:
            raise NodeError(**reply["error"])
        return reply["result"]

    def close(self):
        self._connection.close()


@cache
def derive_address(key):
    return Account.from_key(key).address.lower()


class Chain:
    get_address = staticmethod(derive_address)

    def __init__(self, contracts, rpc, env, tokens):
        self.contracts = contracts
        self.rpc = rpc
        self.env = env
        self.tokens = tokens  # the seed market, by symbol; shared between tests, so do not trade these
        self.addresses = contracts.addresses
        self.owner = contracts.owner  # also the protocol's fee recipient and the sweep operator
        self.call_contract = contracts.call_contract
        self.send_as_owner = contracts.send_as_owner
        self.launchpad = Launchpad(contracts)

    def resolve_asset(self, name_or_address):
        return self.addresses.get(name_or_address, name_or_address).lower()

    def create_funded_key(self, eth=100 * ETHER, usdg=100_000 * DOLLAR):
        return create_funded_key(self.contracts, eth, usdg)

    def get_balance(self, wallet, asset=ETH):
        if self.resolve_asset(asset) == ETH:
            return int(self.rpc("eth_getBalance", wallet, "latest"), 16)
        return self.call_contract(self.resolve_asset(asset), BALANCE_OF, wallet)

    def get_nonce(self, wallet):
        return int(self.rpc("eth_getTransactionCount", wallet, "latest"), 16)

    def get_allowance(self, token, owner, spender):
        return self.call_contract(self.resolve_asset(token), ALLOWANCE, owner, self.resolve_asset(spender))

    def get_timestamp(self):
        return int(self.rpc("eth_getBlockByNumber", "latest", False)["timestamp"], 16)

    def sign_transaction(self, key, to, data=b"", value=0, gas=None, **overrides):
        """The raw transaction, in hexadecimal. `to` is None for a creation."""
        fields = {
            "chainId": CHAIN_ID,
            "nonce": self.get_nonce(self.get_address(key)),
            "to": to_checksum_address(to) if to else b"",
            "data": data,
            "value": value,
            "gas": gas or DEFAULT_GAS_LIMIT,
            "maxFeePerGas": 2 * int(self.rpc("eth_getBlockByNumber", "latest", False)["baseFeePerGas"], 16),
            "maxPriorityFeePerGas": 0,
        }
        return to_hex(bytes(Account.sign_transaction(fields | overrides, key).raw_transaction))

    def send_transaction(self, key, to, data=b"", value=0, gas=None):
        """Signs and sends a transaction. Returns the receipt even if it reverts."""
        return self.contracts.wait_for_receipt(
            self.rpc("eth_sendRawTransaction", self.sign_transaction(key, to, data, value, gas))
        )

    def launch_token(
        self, key, name="Test Token", symbol="TEST", pair=ETH, skip_snipe_tax=True, launchpad="pons-v2", **options
    ):
        """`options`: creator_tax_bps, description, logo, website, buyback, first_buy (an amount of the pair), salt.

        The snipe tax is fixed at launch, so `skip_snipe_tax` sets it to 0 instead of advancing the clock.
        """
        with self.disable_snipe_tax(launchpad) if skip_snipe_tax else nullcontext():
            return self.launchpad.launch_token(
                self.get_address(key), name, symbol, self.resolve_asset(pair), launchpad=launchpad, **options
            )

    @contextmanager
    def disable_snipe_tax(self, launchpad):
        """Tokens launched inside the block have no snipe tax."""
        if launchpad == "pons-v3":
            setter, disabled, restored = ("pons_v3_factory", "setSnipeTaxEnabled(bool)"), False, True
        else:
            setter, disabled = ("factory", "setSnipeTaxStartBps(uint256)"), 0
            restored = self.call_contract(self.addresses["factory"], SNIPE_TAX_START)
        self.send_as_owner(*setter, disabled)
        try:
            yield
        finally:
            self.send_as_owner(*setter, restored)

    def get_launch(self, token):
        return self.launchpad.get_launch(token)

    def get_curve(self, token):
        return self.get_launch(token).curve

    def buy_token(self, key, token, amount):
        """Buys on the curve, or in the pool of a graduated or V3 token. Returns the receipt."""
        return self._trade_token(key, token, "buy", amount)

    def sell_token(self, key, token, amount):
        return self._trade_token(key, token, "sell", amount)

    def _trade_token(self, key, token, side, amount):
        if self.get_launch(token).phase == 2:
            return self.launchpad.trade_in_pool(self.get_address(key), token, side, amount)
        return self.launchpad.trade_on_curve(self.get_address(key), token, side, amount)

    def graduate_token(self, token, to="pool"):
        """`to`: "stuck" (full, phase 0), "swept" (phase 1), "pool" (phase 2) or "rescued" (phase 3)."""
        self.launchpad.graduate_token(token, to)

    def advance_time(self, seconds):
        """Irreversible: the chain stays ahead of the wall clock, so do not call this on a shared chain."""
        self.rpc("evm_increaseTime", seconds)
        self.rpc("evm_mine")


@contextmanager
def start_sandbox_chain():
    with start_sandbox() as sandbox:
        rpc = HttpRpc(sandbox.url)
        chain = Chain(sandbox.contracts, rpc, sandbox.env, sandbox.tokens)
        chain.sandbox = sandbox
        try:
            yield chain
        finally:
            rpc.close()
