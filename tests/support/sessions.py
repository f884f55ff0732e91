"""Opens sessions on a test chain, and calls them directly as their owner or their key."""

import json
from contextlib import contextmanager
from pathlib import Path

from fly.chain import ChainClient
from fly.deployment import load_deployment
from fly.evm.abi import Function, decode_abi, from_hex
from fly.evm.hashing import ZERO_ADDRESS
from fly.evm.rpc import RpcClient
from fly.rules.policy import UNLIMITED
from fly.sandbox.deploy import DOLLAR, ETHER
from fly.sandbox.node_client import DEFAULT_GAS_LIMIT, build_call_fields, generate_address, parse_logs
from fly.session import owner
from fly.session.contract import ERRORS, TRADE, TRADED, compute_factory_address
from fly.session.status import fetch_status
from fly.session.terms import MIN_DELAY_S, Limits, cap
from tests.support.shared_data import ROOT

DAY_SECONDS = 86_400
NO_DEADLINE = 2**48
RELAY = Function("relay(address,bytes)")
SUCCESSFUL_CALL_COUNT = Function("callsThatPassed()", "uint256")


def load_chain_deployment(chain):
    return load_deployment(chain.env["FLY_DEPLOYMENT"])


def write_deployment(chain, directory, launchpad):
    """Returns the path of a copy of the chain's deployment file that has only `launchpad`."""
    deployment = json.loads(Path(chain.env["FLY_DEPLOYMENT"]).read_bytes())
    path = directory / f"{launchpad}.json"
    path.write_text(json.dumps(deployment | {"launchpads": {launchpad: deployment["launchpads"][launchpad]}}))
    return str(path)


@contextmanager
def replace_code(chain, address, code):
    original = chain.rpc("eth_getCode", address, "latest")
    chain.rpc("anvil_setCode", address, code)
    try:
        yield
    finally:
        chain.rpc("anvil_setCode", address, original)


def send_step(chain, sender, step):
    return chain.contracts.send_transaction(sender, step.to, step.data, step.value)


def send_unchecked(chain, sender, to, data, gas=DEFAULT_GAS_LIMIT):
    """Returns the receipt even if the transaction reverts."""
    fields = build_call_fields(sender, to, data, gas=gas) | {"maxPriorityFeePerGas": "0x0"}
    return chain.contracts.wait_for_receipt(chain.rpc("eth_sendTransaction", fields))


def ensure_factory(chain, deployment=None):
    deployment = deployment or load_chain_deployment(chain)
    if chain.rpc("eth_getCode", compute_factory_address(deployment), "latest") == "0x":
        send_step(chain, chain.owner, owner.deploy_factory(deployment))
    return compute_factory_address(deployment)


def open_session(
    chain,
    owner_key,
    session_key_address,
    rules=None,
    wrap=10 * ETHER,
    approve=(),
    delay_s=MIN_DELAY_S,
    v3_pairs=None,
    deployment=None,
    **limits,
):
    """Returns the session's address. The default caps are 1 ETH and 1,000 USDG a trade, and five times that a day.

    Every capped asset is approved without limit, as is each token in `approve`. `limits` are fields of Limits.
    """
    deployment, wallet = deployment or load_chain_deployment(chain), chain.get_address(owner_key)
    ensure_factory(chain, deployment)
    if rules is None:
        rules = [cap(ZERO_ADDRESS, ETHER, 5 * ETHER), cap(chain.resolve_asset("USDG"), 1000 * DOLLAR, 5000 * DOLLAR)]
    terms = Limits(**{"key": session_key_address, "expiry": chain.get_timestamp() + 7 * DAY_SECONDS} | limits)
    salt = int(generate_address(), 16)
    session = owner.predict(deployment, wallet, salt)
    send_step(chain, wallet, owner.create(deployment, terms, rules, delay_s, salt, v3_pairs))
    if wrap:
        send_step(chain, wallet, owner.wrap(deployment, wrap))
    for asset in (*(rule.token for rule in rules if rule.capped), *approve):
        send_step(chain, wallet, owner.approve(deployment, session, asset, UNLIMITED))
    return session


def simulate_revert(chain, sender, to, data, value=0, at=None):
    """The error's name and arguments, or None if the call succeeds. `at` overrides the block timestamp."""
    block = {"calls": [build_call_fields(sender, to, data, value)]} | (
        {"blockOverrides": {"time": hex(at)}} if at else {}
    )
    result = chain.rpc("eth_simulateV1", {"blockStateCalls": [block]}, "latest")[0]["calls"][0]
    if result["status"] == "0x1":
        return None
    return decode_error(from_hex(result["error"].get("data") or result["returnData"]))


def get_receipt_timestamp(chain, receipt):
    return int(chain.rpc("eth_getBlockByNumber", receipt["blockNumber"], False)["timestamp"], 16)


def decode_error(data):
    for error in map(Function, ERRORS):
        if error.selector == data[:4]:
            return (error.name, *decode_abi(error.inputs, data[4:]))
    return (data[:4],)  # an error of another contract


class SessionHarness:
    """A new session with a new owner and a new key, driven without the server."""

    def __init__(self, chain, key=None, **terms):
        self.chain, self.deployment = chain, load_chain_deployment(chain)
        self.owner_key = chain.create_funded_key()
        self.owner, self.key = chain.get_address(self.owner_key), key or generate_address()
        if not key:
            chain.contracts.set_balance(self.key, ETHER)
        self.address = open_session(chain, self.owner_key, self.key, **terms)

    def get_status(self, *assets):
        return fetch_status(
            ChainClient(self.deployment, RpcClient(self.chain.env["FLY_RPC_URL"])), self.address, assets
        )

    def send_as_owner(self, step):
        return send_step(self.chain, self.owner, step)

    def approve(self, asset, amount=UNLIMITED):
        self.send_as_owner(owner.approve(self.deployment, self.address, asset, amount))

    def set_limits(self, *rules, v3_pairs=None, **limits):
        new_limits = self.get_status().limits._replace(**limits)
        return self.send_as_owner(owner.set_limits(self.deployment, self.address, new_limits, rules, v3_pairs))

    @staticmethod
    def encode_order(token, side, amount, expected=1, slippage_bps=0, deadline=NO_DEADLINE):
        return TRADE((token, side == "buy", amount, expected, slippage_bps, deadline))

    def quote_trade(self, *order, **options):
        result = self.chain.contracts.simulate_call(
            build_call_fields(self.key, self.address, self.encode_order(*order, **options))
        )
        return TRADE.decode_result(from_hex(result["returnData"]))

    def get_revert_error(self, *order, at=None, **options):
        return simulate_revert(self.chain, self.key, self.address, self.encode_order(*order, **options), at=at)

    def trade(self, *order, **options):
        """Returns the amounts spent and received, and sets `receipt`."""
        self.receipt = self.chain.contracts.send_transaction(
            self.key, self.address, self.encode_order(*order, **options)
        )
        return TRADED.find_in_logs(parse_logs(self.receipt), self.address)[0][2:]

    def get_residual_balances(self, *tokens):
        """The session contract's nonzero balances, of which there should be none."""
        balances = {
            asset: self.chain.get_balance(self.address, asset) for asset in (ZERO_ADDRESS, "weth", "USDG", *tokens)
        }
        return {asset: balance for asset, balance in balances.items() if balance}


def deploy_malicious_pair(chain):
    """Deploys a TrickToken and approves it as a pair asset, with ETH's curve parameters."""
    code = json.loads((ROOT / "tests" / "contracts" / "build.json").read_bytes())["TrickToken"]["code"]
    token = chain.contracts.send_transaction(chain.owner, None, from_hex(code))["contractAddress"].lower()
    economics = (token, 168 * ETHER // 100, 42 * ETHER // 10, 18)
    chain.send_as_owner("factory", "setPairTokenEconomics(address,uint256,uint256,uint8)", *economics)
    chain.send_as_owner("factory", "setPairTokenApproved(address,bool)", token, True)
    return token


def call_as_owner(chain, token, signature, *arguments):
    chain.contracts.send_transaction(chain.owner, token, Function(signature)(*arguments))
