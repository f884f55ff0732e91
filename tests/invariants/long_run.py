"""The implementation of `bin/hostile`."""

import argparse
import secrets
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context

from tests.invariants.adversarial.run import run_steps
from tests.invariants.audit import InvariantViolation
from tests.invariants.crashes import sweep

STEPS_PER_SEED = 2500
_COUNTS = (
    *("steps", "calls", "transactions", "sends mined", "legs mined", "restarts", "background processes"),
    *("stops sold", "stops reported", "blocked exits", "exits changed", "liquidations", "withdrawals", "adoptions"),
    *("V3 trade transactions", "V3 launch transactions", "V3 claim transactions"),
)
_SHARES = ("steps with a verdict", "steps with only malformed arguments")


def main():
    parser = argparse.ArgumentParser("bin/hostile", description="Test Fly's invariants on a local chain.")
    parser.add_argument("--steps", type=int, default=100_000, help="actions in total (default 100000)")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="the first seed (default random)")
    parser.add_argument("--jobs", type=int, default=4, help="worker processes, which often wait (default 4)")
    parser.add_argument("--kills", action="store_true", help="instead, kill the server at every line of a send")
    options, started_at = parser.parse_args(), time.monotonic()
    if options.steps < 1 or options.jobs < 1:
        parser.error("--steps and --jobs must be at least 1")
    with ProcessPoolExecutor(options.jobs, get_context("spawn"), max_tasks_per_child=1) as pool:
        violation_count = _run_sweeps(pool) if options.kills else _run_seeds(pool, options.seed, options.steps)
    print(f"violations: {violation_count}, in {time.monotonic() - started_at:.0f} s")
    return int(violation_count > 0)


def _run_seeds(pool, first_seed, step_count):
    """One environment for each seed. Those with an odd seed have a threshold and a root."""
    tasks = {
        pool.submit(run_steps, seed, min(STEPS_PER_SEED, step_count - offset), seed % 2 == 1): f"seed {seed}"
        for seed, offset in enumerate(range(0, step_count, STEPS_PER_SEED), first_seed)
    }
    total, passed_count = Counter(), 0
    for name, counts in _iterate_results(tasks):
        total.update(counts)
        passed_count += 1
        print(f"{name}: {counts['sends mined']} sends mined; {total['steps']} steps so far", flush=True)
    print(f"first seed: {first_seed}")
    for name in _COUNTS:
        print(f"{name}: {total[name]}")
    for name in _SHARES:
        print(f"{name}: {total[name]} ({total[name] / max(1, total['steps']):.0%})")
    for group in ("served", "refused"):
        print(f"{group}: {', '.join(f'{key[1]} {count}' for key, count in total.most_common() if key[0] == group)}")
    return len(tasks) - passed_count


def _run_sweeps(pool):
    tasks = {pool.submit(sweep.run_sweep, scenario): scenario.__name__ for scenario in sweep.SCENARIOS}
    kill_counts = []
    for name, outcomes in _iterate_results(tasks):
        kill_counts.append(outcomes.total())
        print(f"{name}: {outcomes.total()} kills; {dict(outcomes)}", flush=True)
    print(f"kills: {sum(kill_counts)}")
    return len(tasks) - len(kill_counts)


def _iterate_results(tasks):
    """Yields the name and result of each task that passes, and prints the violations of the others."""
    for future in as_completed(tasks):
        try:
            yield tasks[future], future.result()
        except InvariantViolation as violation:
            print(f"{tasks[future]}: VIOLATION: {violation}", flush=True)
