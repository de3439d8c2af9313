"""Run the benchmarks: the server on one core, and the load generator on another."""

import argparse
import asyncio
import importlib
import json
import pkgutil
from pathlib import Path

import bench
from bench import harness

SUPPORT = {"__main__", "harness", "load", "plot"}
SUITES = sorted({module.name for module in pkgutil.iter_modules(bench.__path__)} - SUPPORT)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)} (default: core)")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it runs")
    parser.add_argument("--seconds", type=float, default=3, help="length of each timed load")
    parser.add_argument("--json", type=Path, help="append each figure to this JSON Lines file")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")
    harness.pin(harness.GENERATOR_CORE)
    for name in options.suites or ["core"]:
        run = harness.Run(quick=options.quick, seconds=0.3 if options.quick else options.seconds)
        print(f"\n{name}: the signature floor is {run.floor:,.0f}/s")
        with asyncio.Runner(loop_factory=harness.new_loop) as runner:
            runner.run(importlib.import_module(f"bench.{name}").run(run))
        if options.json:
            with options.json.open("a", encoding="utf-8") as file:
                file.writelines(json.dumps({"suite": name} | row) + "\n" for row in run.rows)


main()
