"""Copies of the package with one safeguard removed, to show that the audits detect its absence."""

import compileall
import shutil
from collections.abc import Callable
from typing import NamedTuple

from tests.invariants.adversarial import actions, approvals, exit_actions, operator_actions, v3_actions
from tests.invariants.adversarial.servers import SupervisedServerFactory
from tests.support import launcher
from tests.support.shared_data import ROOT


class Mutant(NamedTuple):
    edits: list  # of (file, text, replacement)
    violation: str  # a regular expression
    frequent_action: Callable  # the one that is likeliest to expose it, so that a short run does
    has_approvals: bool = False

    def create_factory(self, directory):
        shutil.copytree(ROOT / "fly", directory / "fly", ignore=shutil.ignore_patterns("sandbox"))
        for name, text, replacement in self.edits:
            source = (directory / "fly" / name).read_text(encoding="utf-8")
            assert source.count(text) == 1, f"{name} has {source.count(text)} occurrences of {text!r}; expected 1"
            (directory / "fly" / name).write_text(source.replace(text, replacement), encoding="utf-8")
        compileall.compile_dir(directory / "fly", quiet=1)
        (directory / "tests" / "support").mkdir(parents=True)
        shutil.copy(launcher.__file__, directory / "tests" / "support")
        return SupervisedServerFactory(directory, root=directory)


_RULES, _AUTHORIZER = "rules/evaluate.py", "wallet/authorizer.py"
_BROADCAST = "                self._rpc.request(methods.send_raw_transaction(record.raw), retry=False)\n"
_RECORD_LATE = """\
                if late := vars(self._wallet.ledger).pop("late", None):
                    self._wallet.ledger.record_operation(*late)
"""
_WITHOUT_TERMINAL_CHECK = ("cli/operator_session.py", "if not sys.stdin.isatty():", "if False:")
MUTANTS = {
    "cap for one transaction": Mutant(
        [(_RULES, "elif amount > cap:", "elif False:")], "over the cap for one transaction", actions.prepare_and_send
    ),
    "daily cap": Mutant(
        [(_RULES, "if used + amount > cap:", "if False:")], "over the cap for 24 hours", actions.prepare_many_then_send
    ),
    "position": Mutant(
        [(_RULES, "if intent.amount_in > held:", "if False:")], "it sold more than Fly bought", actions.prepare_and_send
    ),
    "recipient": Mutant(
        [(_RULES, "and payee not in allowed:", "and False:")],
        "an unapproved address was paid|a recipient that this instance does not allow",
        actions.prepare_and_send,
    ),
    "send lock": Mutant(
        [("wallet/send_lock.py", "if is_held:", "if True:")], "two sends held the lock", actions.send_concurrently
    ),
    "write before broadcast": Mutant(
        [
            (
                "wallet/signer.py",
                "self._ledger.record_operation(operation, record)",
                "self._ledger.late = (operation, record)",
            ),
            ("execution/tracker.py", _BROADCAST, _BROADCAST + _RECORD_LATE),
            # Otherwise the audit may stop at this error before it sees a second trade.
            ("execution/executor.py", 'FlyError("ledger_damaged"', 'FlyError("rpc_unreachable"'),
        ],
        "a trade was executed twice|over the cap for 24 hours",
        actions.send_through_fault,
    ),
    "single use of an approval": Mutant(
        [(_AUTHORIZER, "request.used_by in (None, plan.id)", "True")],
        "over the cap|without an approval",
        approvals.approve_as_root,
        has_approvals=True,
    ),
    "stored policy": Mutant(
        [(_AUTHORIZER, ", *map(EffectivePolicy, stored)]", "]")],
        "over the cap for 24 hours",
        actions.start_strategy_over_own_daily_cap,
    ),
    "protection check": Mutant(
        [("strategies/exit_runner.py", "self._check_protection(unaffected, has_sent)", "pass")],
        "a blocked exit was not reported",
        exit_actions.block_exits,
    ),
    "report of a failed sale": Mutant(
        [
            (
                "strategies/event_log.py",
                "self._enqueue_notification(record, entry)",
                'event == "failed" or self._enqueue_notification(record, entry)',
            )
        ],
        "a crossed stop was neither sold nor reported",
        exit_actions.cross_unsellable_stop,
    ),
    "terminal for a withdrawal": Mutant(
        [_WITHOUT_TERMINAL_CHECK], "without a confirmation at a terminal", operator_actions.pipe_withdrawal
    ),
    "terminal for an adoption": Mutant(
        [_WITHOUT_TERMINAL_CHECK], "it sold more than Fly bought", operator_actions.pipe_adoption
    ),
    "signer of a withdrawal": Mutant(
        [("wallet/signer.py", 'plan.operator_action != ("withdraw" if self._withdrawals_only else "")', "False")],
        "without a confirmation at a terminal",
        operator_actions.send_withdrawal_as_agent,
        has_approvals=True,
    ),
    "pinned hook": Mutant(
        [
            # The adapter adopts the hook that the factory names, which all of its checks then accept.
            (
                "launchpads/pons_v3/adapter.py",
                "hook_call.value or ZERO_ADDRESS",
                'setattr(self, "_hook", hook_call.value) or self._hook',
            ),
            (
                "rules/decoders/plan.py",
                "context.deployment.launchpads_by_hook.get(launch.pool.hooks) != launch.launchpad",
                "False",
            ),
            ("rules/decoders/universal_router.py", "has_both_assets and is_pinned and", "has_both_assets and"),
        ],
        "a hook that is not pinned",
        v3_actions.buy_on_lookalike_hook,
    ),
}
