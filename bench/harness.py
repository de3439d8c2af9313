"""What every suite needs: a pinned server, the signature floor, and a way to report.

A suite is a module of this package with `async def run(run: Run)`.
"""

import asyncio
import os
import random
import statistics
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from nacl.signing import SigningKey

from tests.support.process import Served

try:
    from uvloop import new_event_loop as new_loop
except ImportError:
    from asyncio import new_event_loop as new_loop

__all__ = ["Run", "Server", "new_loop", "pin", "server", "signature_costs", "text", "timed"]

CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, GENERATOR_CORE = CORES[0], CORES[-1]


def pin(*cores):
    os.sched_setaffinity(0, cores)


def signature_costs(batches=9):
    """Seconds for one PyNaCl verify, and for one sign."""
    key, message = SigningKey.generate(), os.urandom(400)
    signed = key.sign(message)

    def cost(work):
        return statistics.median(timed(work, 100) for _ in range(batches))

    return cost(lambda: key.verify_key.verify(signed)), cost(lambda: key.sign(message))


def floor_on(core):
    """The signature floor at this moment. A shared machine's speed drifts within seconds."""
    mine = os.sched_getaffinity(0)
    pin(core)
    try:
        return 1 / sum(signature_costs(3))
    finally:
        pin(*mine)


async def against_floor(work, rounds, core=SERVER_CORE):
    """Call `await work()` for a rate, so many times. Returns the median rate, and its ratio.

    The ratio is the median of each rate over the floor just before and after it.
    """
    floors, rates = [floor_on(core)], []
    for _ in range(rounds):
        rates.append(await work())
        floors.append(floor_on(core))
    ratios = [rate / statistics.mean(floors[n : n + 2]) for n, rate in enumerate(rates)]
    return statistics.median(rates), statistics.median(ratios)


def timed(work, times=1):
    """Mean seconds for a call."""
    started = time.perf_counter()
    for _ in range(times):
        work()
    return (time.perf_counter() - started) / times


def text(size=1024):
    """Text of `size` bytes that is new each time."""
    return random.randbytes(size // 2).hex()


class Run:
    """One suite's run. With `quick`, use tiny sizes: `run.size(10_000)` gives a hundredth."""

    def __init__(self, *, quick, seconds):
        self.quick = quick
        self.seconds = seconds
        self.rounds = 1 if quick else 3
        self.verify_cost, self.sign_cost = signature_costs()
        self.floor = 1 / (self.verify_cost + self.sign_cost)
        self.rows = []

    def size(self, full):
        return max(full // 100, 2) if self.quick else full

    def report(self, measure, value, unit="", *, at_least=None, under=None, note=""):
        """Print one figure, and whether it meets its target."""
        target, met = "", None
        if at_least is not None:
            target, met = f">= {at_least:,g}", value >= at_least
        elif under is not None:
            target, met = f"< {under:,g}", value < under
        shown = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
        verdict = {None: "", True: "met", False: "MISSED"}[met]
        print(f"  {measure:<58} {shown:>9} {unit:<9} {target:<10} {verdict:<6} {note}", flush=True)
        row = {"measure": measure, "value": value, "unit": unit, "target": target, "met": met}
        self.rows.append(row | {"note": note})


class Server(Served):
    """`station serve` on its own core. `ready_seconds` runs from spawning to its ready line."""

    def __init__(self, data_dir, *flags, cores=(SERVER_CORE,), **options):
        started = time.perf_counter()
        super().__init__(data_dir, *flags, preexec_fn=lambda: pin(*cores), **options)
        self.ready_seconds = time.perf_counter() - started
        self._proc = Path(f"/proc/{self.process.pid}")

    def megabytes(self, field="VmRSS"):
        """Resident memory in MB; the field "VmHWM" gives its peak."""
        lines = (self._proc / "status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6

    def cpu_seconds(self):
        fields = (self._proc / "stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    async def calm(self):
        """Wait until it has nearly stopped using the CPU."""
        while True:
            before = self.cpu_seconds()
            await asyncio.sleep(0.3)
            if self.cpu_seconds() - before < 0.05:
                return

    def descriptors(self):
        return len(list((self._proc / "fd").iterdir()))

    def disk_bytes(self):
        total = 0
        for path in self.data_dir.rglob("*"):
            with suppress(FileNotFoundError):
                total += path.stat().st_size if path.is_file() else 0
        return total


@contextmanager
def server(*flags, **options):
    """A Server on a new folder under TMPDIR, which must be on the disk to be measured."""
    with (
        tempfile.TemporaryDirectory(prefix="station-bench-") as folder,
        Server(Path(folder, "data"), *flags, **options) as served,
    ):
        yield served
