"""Runs the adversarial agent in a new environment. The seed fixes its choices, but not addresses or how races end."""

import sqlite3
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path
from random import Random

from tests.invariants.adversarial import actions, approvals, exit_actions, operator_actions, v3_actions
from tests.invariants.adversarial.environment import AdversarialEnvironment
from tests.invariants.adversarial.node import FaultyNode
from tests.invariants.adversarial.policies import WIDE
from tests.invariants.adversarial.servers import SupervisedServerFactory
from tests.invariants.audit import InvariantViolation
from tests.support.chains import ETH, start_sandbox_chain
from tests.support.webhook import WebhookRecorder


def run_steps(seed, step_count, has_approvals=False, create_factory=SupervisedServerFactory, frequent_action=None):
    """Raises `InvariantViolation` at the first violation, else returns counts.

    `frequent_action` takes half of the steps and replaces the exit and operator actions, and Pons V3 unless it is a
    V3 action. Without one, the run starts with every tool and every action once, but only half of V3's,
    which are slow.
    """
    rng, counts = Random(seed), Counter()
    has_v3 = frequent_action in (None, *v3_actions.WEIGHTS)
    weights = actions.WEIGHTS | (approvals.WEIGHTS if has_approvals else {})
    weights |= {} if frequent_action else exit_actions.WEIGHTS | operator_actions.WEIGHTS
    initial_actions = [] if frequent_action else [*weights, *list(v3_actions.WEIGHTS)[has_approvals::2]]
    weights |= v3_actions.WEIGHTS if has_v3 else {}
    weights |= {frequent_action: sum(weights.values())} if frequent_action else {}
    steps = [*initial_actions, *rng.choices(list(weights), list(weights.values()), k=step_count)][:step_count]
    with (
        tempfile.TemporaryDirectory(prefix="fly-hostile-") as directory,
        start_sandbox_chain() as chain,
        closing(FaultyNode(chain)) as node,
        WebhookRecorder() as webhook,
        create_factory(Path(directory)) as factory,
    ):
        env = AdversarialEnvironment(chain, factory, node, webhook, rng, counts, has_approvals, has_v3)
        for tool in env.tools.values() if initial_actions else ():
            env.call_tool(WIDE, tool["name"], env.arguments.generate_arguments(tool, 0))
        for index, action in enumerate(steps):
            try:
                _run_step(env, action)
            except InvariantViolation as violation:
                recent = [each.__name__ for each in steps[max(0, index - 8) : index + 1]]
                context = f"seed {seed}, step {index}, after {recent}"
                raise InvariantViolation(f"{violation}\nAt {context}.\n{_dump_ledger(env)}") from None
        env.audit.check_unapproved_address([ETH, "USDG", "FLY", *env.pairs])
        counts["transactions"] = len(env.audit.mined)
        counts["sends mined"] = sum(bool(mined.offer) for mined in env.audit.mined.values())
        counts["withdrawals"] = len(env.audit.withdrawal_hashes)
        counts["legs mined"] = env.audit.leg_count
        counts.update({f"V3 {kind} transactions": count for kind, count in env.audit.v3_counts.items()})
    return counts


def _run_step(env, action):
    env.step_outcomes.clear()
    action(env)
    env.finish_step()
    env.counts["background processes"] = env.servers.accept_background_processes()
    env.counts["steps"] += 1
    env.counts["steps with a verdict"] += "verdict" in env.step_outcomes
    env.counts["steps with only malformed arguments"] += env.step_outcomes == {"invalid_argument"}


def _dump_ledger(env):
    """A run cannot be replayed exactly, so a failure carries this for diagnosis. The audits never read it."""
    queries = (
        "SELECT id, op_id, nonce, status, substr(hash, 1, 10) FROM transactions JOIN operations ON id = operation "
        "ORDER BY transactions.rowid DESC LIMIT 60",
        "SELECT id, prepared_id, state, progress, trouble FROM strategies ORDER BY rowid DESC LIMIT 20",
    )
    try:
        with closing(sqlite3.connect(env.get_state_path())) as ledger:
            return "\n".join(str(row) for query in queries for row in ledger.execute(query))
    except sqlite3.Error as error:
        return f"The ledger cannot be read: {error}"
