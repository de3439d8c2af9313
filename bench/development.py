"""The development peer's start, and what an open console asks of a Station with many Realms."""

import statistics
import subprocess
import sys
import time

import aiohttp

from bench.harness import server
from station import Client, Key
from station.ephemeral import EphemeralStation
from tests.support.process import environment

FIRST_USE = """
import time, pytest
started = time.perf_counter()
import station.testing
loaded = time.perf_counter()
from station.ephemeral import EphemeralStation
with EphemeralStation.background():
    print(loaded - started, time.perf_counter() - loaded)
"""


async def run(run):
    fixture(run)
    await console(run)


def fixture(run):
    starts, stops = [], []
    for _ in range(run.size(100)):
        started = time.perf_counter()
        with EphemeralStation.background():
            ready = time.perf_counter()
        starts.append((ready - started) * 1000)
        stops.append((time.perf_counter() - ready) * 1000)
    run.report("pytest fixture: start, median", statistics.median(starts), "ms", under=100)
    run.report("pytest fixture: close, median", statistics.median(stops), "ms")
    printed = subprocess.check_output([sys.executable, "-c", FIRST_USE], env=environment())
    plugin, first = (float(seconds) * 1000 for seconds in printed.split())
    run.report("pytest fixture: loading the plugin", plugin, "ms")
    run.report("pytest fixture: first use in a process, with imports", first, "ms")


async def console(run):
    realms = run.size(3000)
    with server() as served:
        async with Client(served.url, Key.generate()) as client:
            for number in range(realms):
                await client.create_realm(f"{number}", settle_above_percent=None, strand=False)
        async with aiohttp.ClientSession(served.ops_url, raise_for_status=True) as session:
            for path in ("/ops/pulse", "/ops/holdings", "/ops/holdings?search=1"):
                times = []
                for _ in range(9):
                    started = time.perf_counter()
                    await (await session.get(path)).read()
                    times.append((time.perf_counter() - started) * 1000)
                median = statistics.median(times)
                run.report(f"console, {realms:,} Realms: {path}", median, "ms", under=100)
