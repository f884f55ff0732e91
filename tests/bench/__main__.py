"""Prints Markdown tables. Everything runs on loopback, with throwaway keys."""

import compileall
import os
import platform
import runpy
import sys

from tests.bench import (
    backtest,
    baseline,
    calls,
    interfaces,
    liquidation,
    paper,
    reaction,
    screening,
    startup,
    token_history,
    wallets,
    watch,
)
from tests.support.shared_data import ROOT

BENCHMARKS = {
    "startup": startup.run_benchmark,
    "calls": calls.run_benchmark,
    "floor": baseline.run_benchmark,
    "interfaces": interfaces.run_benchmark,
    "strategies": reaction.run_benchmark,
    "liquidation": liquidation.run_benchmark,
    "paper": paper.run_benchmark,
    "wallets": wallets.run_benchmark,
    "watch": watch.run_benchmark,
    "token": token_history.run_benchmark,
    "screening": screening.run_benchmark,
    "screening-10x": lambda: screening.run_benchmark(scale=10),
    "backtest": backtest.run_benchmark,
    "index": lambda: runpy.run_module("tests.bench.index", run_name="__main__"),
}

selected_names, sys.argv[1:] = sys.argv[1:] or list(BENCHMARKS), []
if not set(selected_names) <= BENCHMARKS.keys():
    sys.exit(f"The benchmarks are: {', '.join(BENCHMARKS)}")
compileall.compile_dir(ROOT / "fly", quiet=1)  # as pip does at installation
print(f"Python {platform.python_version()}, {platform.system()} {platform.machine()}, {os.cpu_count()} cores")
for name in selected_names:
    print(f"\n## {name}\n", flush=True)
    BENCHMARKS[name]()
