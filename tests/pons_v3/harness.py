"""One wallet on a shared chain, whose clock is never advanced. The chain's balances are the reference."""

import json
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from fly.amounts import parse_amount
from fly.api import FlyError
from fly.app import _create_exit_runner, _create_order_runner
from fly.core.request_context import RequestContext
from fly.deployment import Pool, load_deployment
from fly.rules.decoders.universal_router import Hop, Swap, build_swap
from fly.sandbox.deploy import DOLLAR, ETHER
from tests.approval.conftest import ApprovalHarness
from tests.exits.harness import decode_transaction

V3 = "pons-v3"
TIMEOUT_SECONDS = 60
CONSUME_ALL_GAS = "0xfe"  # the INVALID opcode
BUY_AMOUNTS = {"ETH": "0.02", "USDG": "50"}
_TRADER_AMOUNTS = {"ETH": ETHER, "USDG": 2500 * DOLLAR}


def to_base_units(amount, asset=None):
    return parse_amount(amount, 6 if asset == "USDG" else 18)


def capture_error(action, *arguments, **keywords):
    with pytest.raises(FlyError) as raised:
        action(*arguments, **keywords)
    assert raised.value.funds_moved == "no"
    return raised.value


def send_plan(fly, plan, **arguments):
    assert plan["verdict"] == "sign", plan
    result = fly.send_prepared(plan["prepared_id"], **arguments)
    assert result["status"] == "ok", result
    return result


def get_strategy(fly, strategy_id):
    return fly.call("fly_list_strategies", {"id": strategy_id})["strategies"][0]


def wait_until(condition, interval_seconds=0.3):
    """Returns the first true result of `condition()`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition is still false after {TIMEOUT_SECONDS} s."
        time.sleep(interval_seconds)
    return result


class StrategyDriver:
    """Runs the ticks of an API instance's strategy loops on demand, so that no CPU time goes to idle polls."""

    def __init__(self, fly):
        self._fly = fly
        self._runners = [_create_exit_runner(fly.app), _create_order_runner(fly.app)]

    def run_ticks(self, tick_count=1):
        for runner in self._runners * tick_count:
            with RequestContext():
                runner.run_tick()

    def run_until_done(self, *strategy_ids):
        def is_done():
            self.run_ticks()
            return all(get_strategy(self._fly, each)["state"] == "done" for each in strategy_ids)

        wait_until(is_done, 0.5)


class V3Harness(ApprovalHarness):
    def __init__(self, chain, servers, proxy, directory):
        super().__init__(chain, servers, proxy, directory)
        self.trader_key = chain.create_funded_key()
        self.settings |= {"ALLOW_STRATEGIES": 1, "ALLOW_LAUNCH": "on"}

    def launch_token(self, pair="ETH", launchpad=V3, **options):
        """Another trader creates it with a large first buy, for `lower_price` to sell."""
        first_buy = _TRADER_AMOUNTS[pair]
        return self.chain.launch_token(self.trader_key, pair=pair, launchpad=launchpad, first_buy=first_buy, **options)

    def raise_price(self, token, pair="ETH"):
        self.chain.buy_token(self.trader_key, token, _TRADER_AMOUNTS[pair])

    def lower_price(self, token):
        """A position that was bought after the trader's loses about 60%."""
        balance = self.chain.get_balance(self.chain.get_address(self.trader_key), token)
        self.chain.sell_token(self.trader_key, token, balance)

    def get_balance(self, asset):
        """For ETH, plus the gas that the wallet has paid."""
        balance = self.chain.get_balance(self.wallet, asset)
        for raw in set(self.proxy.list_raw_transactions()) if asset == "ETH" else ():
            receipt = self.chain.contracts.wait_for_receipt(decode_transaction(raw).hash)
            balance += int(receipt["gasUsed"], 16) * int(receipt["effectiveGasPrice"], 16)
        return balance

    def read_deployment(self):
        return json.loads(Path(self.chain.env["FLY_DEPLOYMENT"]).read_bytes())

    def write_released_deployment(self):
        """In the format that has one launchpad, Pons V2, at the top level. Returns its path."""
        deployment = self.read_deployment()
        section = deployment.pop("launchpads")["pons-v2"]
        deployment |= section | {"launchpad": "pons-v2", "contracts": deployment["contracts"] | section["contracts"]}
        (path := self.directory / "released.json").write_text(json.dumps(deployment))
        return path

    def build_router_buy(self, launch, amount=ETHER // 100, min_out=1):
        """Another program's transaction, which pays ETH into the pool whose key is built from `launch`."""
        pool = Pool.from_key(launch.token, launch.pair, launch.pool_fee, launch.tick_spacing, launch.hook)
        swap = Swap([Hop(pool, launch.pair)], amount, min_out, self.wallet, int(time.time()) + 120)
        step = build_swap(swap, load_deployment(self.chain.env["FLY_DEPLOYMENT"]))
        return {"to": step.to, "data": "0x" + step.data.hex(), "value": hex(step.value)}

    @contextmanager
    def replace_code(self, contract, code):
        address = self.chain.resolve_asset(contract)
        original = self.chain.rpc("eth_getCode", address, "latest")
        self._set_code(address, code)
        try:
            yield
        finally:
            self._set_code(address, original)

    @contextmanager
    def assert_no_transactions(self):
        broadcast_count, nonce = len(self.proxy.list_raw_transactions()), self.chain.get_nonce(self.wallet)
        yield
        assert (len(self.proxy.list_raw_transactions()), self.chain.get_nonce(self.wallet)) == (broadcast_count, nonce)

    def _set_code(self, address, code):
        self.chain.rpc("anvil_setCode", address, code)
        self.chain.rpc("evm_mine")
