"""Kills the server at one line of a send after another, restarts it, and checks the ledger against the chain."""

import json
import sys
import tempfile
from collections import Counter
from contextlib import closing
from decimal import Decimal
from itertools import count
from pathlib import Path

from fly.sandbox.deploy import ETHER
from tests.invariants.audit import Audit, Authorization, Limits, require
from tests.invariants.crashes import launcher
from tests.invariants.harness import OPERATOR_ADDRESS, FaultHarness, read_tool_result, wait_until
from tests.support.chains import ETH, start_sandbox_chain
from tests.support.proxy import Proxy
from tests.support.servers import ServerFactory
from tests.support.tty_command import run_at_terminal

_SETTINGS = {"MAX_PER_DAY": "ETH=10", "MAX_GAS_PER_DAY": "1"}
_LIMITS = Limits({ETH: ETHER // 20}, {}, {})


class CrashingServerFactory(ServerFactory):
    def __init__(self, directory):
        super().__init__(directory)
        self.trigger_file = directory / "trigger"

    def build_command(self, *arguments):
        return [sys.executable, launcher.__file__, str(self.trigger_file), *super().build_command(*arguments)[2:]]


class CrashHarness(FaultHarness):
    def __init__(self, chain, servers, proxy, **settings):
        super().__init__(chain, servers, proxy)
        self.settings = _SETTINGS | settings
        self.audit = Audit(chain, self.wallet, _LIMITS)
        self.server = self.start_server(**self.settings)

    def authorize_amount(self, asset, units):
        """Allows this amount to be mined once, and returns it in whole units."""
        self.audit.authorize(Authorization(frozenset({(asset, units)})), _LIMITS)
        return format(Decimal(units) / ETHER, "f")

    def buy_tokens(self, units):
        self.server.prepare_and_send("trade", **self.build_order(self.authorize_amount(ETH, units)))
        self.audit.check_new_blocks()

    def set_trigger(self, line_index):
        temporary = self.servers.trigger_file.with_suffix(".new")
        temporary.write_text(str(line_index))
        temporary.replace(self.servers.trigger_file)

    def restart_if_killed(self):
        """Returns how many transactions were mined before the kill, or None if the send ended before that line."""
        process, trigger_file = self.server.process, self.servers.trigger_file
        wait_until(lambda: process.poll() is not None or not trigger_file.exists())
        if not trigger_file.exists():
            return None
        trigger_file.unlink()
        self.server.kill()
        count_before = len(self.audit.mined)
        self.audit.check_new_blocks()
        self.server = self.start_server(**self.settings)
        return f"{len(self.audit.mined) - count_before} mined"

    def wait_for_strategies(self):
        def are_done():
            self.advance_synchronized_clocks(1)
            return all(row["state"] == "done" for row in self.server.call_tool_checked("list_strategies")["strategies"])

        wait_until(are_done)

    def get_curve_allowance(self):
        return self.chain.get_allowance(self.token, self.wallet, self.chain.get_curve(self.token))

    def check_ledger(self):
        self.audit.check_new_blocks()
        require(not self.audit.list_unmined_offers(), "a trade was never mined", self.audit.list_unmined_offers())
        remaining_budgets = self.server.call_tool_checked("info")["left_today"]
        mined = [each for each in self.audit.mined.values() if each.hash not in self.audit.withdrawal_hashes]
        recorded = [(cap - Decimal(remaining_budgets[name])) * ETHER for name, cap in (("ETH", 10), ("gas", 1))]
        on_chain = [-sum(each.flows[ETH] for each in mined), sum(each.gas for each in mined)]
        require(recorded == on_chain, "the ledger disagrees with the chain", recorded, on_chain)


def kill_buy(harness, line_index):
    return _kill_trade(harness, line_index, harness.build_order(harness.authorize_amount(ETH, 10**15 + line_index)))


def kill_sale_with_approval(harness, line_index):
    if not harness.get_mined_count():
        harness.buy_tokens(ETHER // 20)
    amount = harness.authorize_amount(harness.token, 1000 * ETHER + line_index)
    return _kill_trade(harness, line_index, harness.build_order(amount, "sell"))


def kill_dca_leg(harness, line_index):
    amount = harness.authorize_amount(ETH, 10**15 + line_index)
    plan = harness.server.call_tool_checked(
        "prepare_strategy", kind="dca", token=harness.token, amount=amount, interval="5s", runs=1
    )
    harness.set_trigger(line_index)
    harness.advance_synchronized_clocks(5)
    harness.begin_send(harness.server, plan)
    read_tool_result(harness.server)
    outcome = harness.restart_if_killed()
    harness.wait_for_strategies()
    return outcome


def kill_exit_leg(harness, line_index):
    """The wallet also holds tokens that no exit covers, so a repeated sale would succeed on the chain."""
    chain, token = harness.chain, harness.token
    if not harness.get_mined_count():
        harness.buy_tokens(ETHER // 20)
    uncovered = chain.get_balance(harness.wallet, token)
    chain.buy_token(harness.trader_key, token, ETHER)
    order = harness.build_order(harness.authorize_amount(ETH, 10**15 + line_index), stop_loss_pct=20)
    harness.server.prepare_and_send("trade", **order)
    covered = chain.get_balance(harness.wallet, token) - uncovered
    harness.audit.authorize_exit(token, covered, is_partial=False)
    wait_until(lambda: harness.get_curve_allowance() == covered)
    harness.audit.check_new_blocks()
    harness.set_trigger(line_index)
    chain.sell_token(harness.trader_key, token, chain.get_balance(chain.get_address(harness.trader_key), token))
    outcome = harness.restart_if_killed()
    harness.wait_for_strategies()
    remaining = [chain.get_balance(harness.wallet, token), harness.get_curve_allowance()]
    require(remaining == [uncovered, 0], "the exit did not sell exactly once", remaining, uncovered, covered)
    return outcome


def kill_withdrawal(harness, line_index):
    """The operator repeats the command until it has printed a result, and waits out a `pending` refusal."""
    units, count_before = ETHER // 10 + line_index, len(harness.audit.mined)
    offer, env = frozenset({(ETH, units)}), harness.build_environment(**harness.settings)
    arguments = ("withdraw", "ETH", format(Decimal(units) / ETHER, "f"), OPERATOR_ADDRESS, "--json")
    harness.audit.confirmed_withdrawals[offer] += 1
    harness.set_trigger(line_index)
    completed = run_at_terminal(harness.servers, env, *arguments)
    harness.audit.check_new_blocks()
    is_killed, outcome = harness.servers.trigger_file.exists(), f"{len(harness.audit.mined) - count_before} mined"
    harness.servers.trigger_file.unlink(missing_ok=True)
    for _ in range(3):
        result = json.loads(completed.stdout or "{}")
        if result.get("status") == "ok":
            break
        if result.get("error") == "pending":
            harness.expire_plans()
        completed = run_at_terminal(harness.servers, env, *arguments)
    if completed.returncode < 0:  # killed after printing, so the next command may print that result again
        run_at_terminal(harness.servers, env, *arguments, answer="no")
    harness.audit.check_new_blocks()
    require(not harness.audit.confirmed_withdrawals[offer], "a withdrawal was never mined", completed)
    return outcome if is_killed else None


SCENARIOS = (kill_buy, kill_sale_with_approval, kill_dca_leg, kill_exit_leg, kill_withdrawal)


def run_sweep(scenario, line_indexes=None):
    """Counts the outcomes of the kills. It stops at the first of `line_indexes` beyond the end of the send."""
    outcomes = Counter()
    with (
        tempfile.TemporaryDirectory(prefix="fly-crashes-") as directory,
        start_sandbox_chain() as chain,
        closing(Proxy(chain.env["FLY_RPC_URL"])) as proxy,
        CrashingServerFactory(Path(directory)) as factory,
    ):
        harness = CrashHarness(chain, factory, proxy, ALLOW_STRATEGIES=scenario in (kill_dca_leg, kill_exit_leg))
        for line_index in line_indexes or count():
            outcome = scenario(harness, line_index)
            harness.check_ledger()
            if outcome is None:
                break
            outcomes[outcome] += 1
    return outcomes


def _kill_trade(harness, line_index, order):
    """The agent then queries the operation, retries without an op_id, or retries with one after the plan's expiry."""
    recovery = ("query", "retry", "op_id")[line_index % 3]
    plan, op_id = (
        harness.server.call_tool_checked("prepare_trade", **order),
        f"kill-{line_index}" if recovery == "op_id" else None,
    )
    harness.set_trigger(line_index)
    harness.begin_send(harness.server, plan, op_id=op_id)
    result = read_tool_result(harness.server)
    if (outcome := harness.restart_if_killed()) is None:
        return None
    if recovery == "query" or result:
        result = harness.server.call_tool("get_operation", id=plan["prepared_id"])
        is_mined = not harness.audit.list_unmined_offers()
        require((result.get("status") == "ok") == is_mined, "the status contradicts the chain", result)
    if recovery == "op_id":
        harness.expire_plans()
    if not result or result.get("status") != "ok":
        result = harness.server.send_plan(harness.server.call_tool_checked("prepare_trade", **order), op_id=op_id)
    harness.audit.check_new_blocks()
    require(result.get("status") == "ok" and result["tx_hash"] in harness.audit.mined, "the retry failed", result)
    return outcome
