"""One wallet, one launch and real servers behind a faulty proxy."""

import json
import sqlite3
import time
from contextlib import closing, suppress

from eth_account.typed_transactions import TypedTransaction
from hexbytes import HexBytes

from fly.core.request_context import REQUEST_TIMEOUT_SECONDS
from fly.evm.erc20 import TRANSFER
from fly.rules.plan import PLAN_TTL_SECONDS
from fly.sandbox.deploy import CHAIN_ID
from tests.mcp.harness import TIMEOUT_SECONDS, build_request, parse_tool_result
from tests.support.proxy import HttpFault

DAY_SECONDS = 86_400
UNAPPROVED_ADDRESS = "0x" + "5a" * 20
OPERATOR_ADDRESS = "0x" + "6b" * 20  # only withdrawals may pay it
BROADCAST, GET_RECEIPT, GET_BALANCE = "eth_sendRawTransaction", "eth_getTransactionReceipt", "eth_getBalance"
NOTHING_DEBITED = "No funds were debited."


def decode_transaction_fields(raw):
    """A signed transaction, decoded by an implementation independent of Fly's."""
    return TypedTransaction.from_bytes(HexBytes(raw)).as_dict()


def create_result_fault(result):
    return lambda call, forward: {"result": result}


def create_fault_sequence(*faults):
    """Applies each of `faults` to one call, in order, and forwards all later calls."""
    remaining_faults = list(faults)
    return lambda call, forward: remaining_faults.pop(0)(call, forward) if remaining_faults else forward(call)


def create_http_error_fault(status, body=b""):
    def fault(call, forward):
        raise HttpFault(status, body)

    return fault


def forward_before_fault(fault):
    """The node executes the call, and `fault` produces the response."""

    def forward_then_fail(call, forward):
        forward(call)
        return fault(call, forward)

    return forward_then_fail


def run_before_forwarding(action):
    """A fault that runs `action` and then forwards the call."""

    def fault(call, forward):
        action()
        return forward(call)

    return fault


def begin_tool_call(server, tool, request_id="open", **arguments):
    """Starts a call whose result `read_tool_result` returns."""
    server.send_message(
        build_request(request_id, "tools/call", name=f"fly_{tool}", arguments=arguments, _meta=server.meta)
    )


def read_tool_result(server):
    """The result, or None if the server has exited."""
    with suppress(json.JSONDecodeError):
        return parse_tool_result(server.read_message())
    return None


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class FaultHarness:
    def __init__(self, chain, servers, proxy):
        self.chain, self.servers, self.proxy, self.faults = chain, servers, proxy, proxy.faults
        self.key, self.trader_key = chain.create_funded_key(), chain.create_funded_key()
        self.wallet = chain.get_address(self.key)
        self.token = chain.launch_token(self.trader_key)

    def build_environment(self, **settings):
        return self.servers.build_environment(self.chain, self.key, **{"RPC_URL": self.proxy.url, **settings})

    def start_server(self, revision="2025-11-25", capabilities=None, **settings):
        server = self.servers.start_with_environment(self.build_environment(**settings), revision, capabilities)
        call_tool = server.call_tool
        server.call_tool = lambda tool, /, **arguments: self.wait_for_acknowledgement(call_tool(tool, **arguments))
        return server

    def get_state_path(self, name="ledger.sqlite"):
        return self.servers.state_directory / f"{CHAIN_ID}-{self.wallet}" / name

    def wait_for_acknowledgement(self, result):
        """A server marks a result acknowledged after writing it. A test that skips the send interval races that."""
        if result.get("status") in ("ok", "reverted") and result.get("tx_hash"):
            with closing(sqlite3.connect(self.get_state_path())) as ledger:
                query = "SELECT reported FROM operations WHERE id = ?"
                wait_until(lambda: ledger.execute(query, (result["id"],)).fetchall() == [(1,)])
        return result

    def build_order(self, amount="0.01", side="buy", **arguments):
        return {"token": self.token, "side": side, "amount": amount, **arguments}

    def prepare_trade(self, server, amount="0.01", side="buy", **arguments):
        return server.call_tool("prepare_trade", **self.build_order(amount, side, **arguments))

    def send_trade(self, server, amount="0.01", side="buy", op_id=None, **arguments):
        return server.send_plan(self.prepare_trade(server, amount, side, **arguments), op_id=op_id)

    def begin_send(self, server, plan, **arguments):
        self.servers.skip_send_interval()
        begin_tool_call(server, "send_prepared", prepared_id=plan["prepared_id"], **arguments)

    def transfer_to_wallet(self, token, amount):
        """Sent by the other trader, so that Fly's ledger has no record of it."""
        self.chain.contracts.send_transaction(
            self.chain.get_address(self.trader_key), token, TRANSFER(self.wallet, amount)
        )

    def get_remaining_budget(self, server, asset="ETH"):
        return server.call_tool_checked("info")["left_today"][asset]

    def get_mined_count(self):
        return self.chain.get_nonce(self.wallet)

    def list_signed_transactions(self):
        """Each transaction that reached the proxy, once."""
        return list(dict.fromkeys(self.proxy.list_raw_transactions()))

    def mine_withheld_transaction(self, raw):
        """Broadcasts `raw` directly to the node, and returns its receipt."""
        return self.chain.contracts.wait_for_receipt(self.chain.rpc(BROADCAST, raw))

    def accelerate_receipt_polls(self, fault=None, seconds=1.1):
        """Each receipt poll advances the servers' monotonic clock by `seconds`, so that their timers expire early."""

        def poll_receipt(call, forward):
            self.servers.advance_clocks(monotonic=seconds)
            return fault(call, forward) if fault else forward(call)

        self.faults[GET_RECEIPT] = poll_receipt

    def add_request_timeout(self, fault):
        """Applies `fault`, and then advances the monotonic clock past the request's deadline."""

        def apply_fault(call, forward):
            try:
                return fault(call, forward)
            finally:
                self.servers.advance_clocks(monotonic=REQUEST_TIMEOUT_SECONDS)

        return apply_fault

    def send_with_dropped_broadcast(self, server, plan, **arguments):
        """The node accepts the transaction and drops it. Returns the result and the raw transaction."""
        self.faults[BROADCAST] = self.add_request_timeout(create_result_fault("0x" + "00" * 32))
        result = server.send_plan(plan, **arguments)
        del self.faults[BROADCAST]
        assert result["status"] == "unknown", result
        return result, self.list_signed_transactions()[-1]

    def expire_plans(self):
        self.servers.advance_clocks(wall=PLAN_TTL_SECONDS + 1)

    def advance_synchronized_clocks(self, seconds):
        """Advances the chain's clock and the servers' clocks to the same time. Requires a dedicated chain."""
        self.chain.advance_time(seconds + max(0, int(self.get_wall_time()) - self.chain.get_timestamp()))
        self.servers.advance_clocks(wall=self.chain.get_timestamp() - self.get_wall_time(), monotonic=seconds)

    def get_wall_time(self):
        return time.time() + self.servers.wall_offset
