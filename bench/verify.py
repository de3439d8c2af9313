"""Proving and keeping a log: verify, export, backup and restore, each as its own command."""

import asyncio
import os
import subprocess
import time

from bench import load
from bench.harness import CORES, SERVER_CORE, pin, server
from station import Client, Key
from tests.support.process import COMMAND, environment

BATCH = 10_000


def command(*args, cores=CORES):
    """Seconds from start to exit, and peak memory in MB."""
    started = time.perf_counter()
    with subprocess.Popen(
        [*COMMAND, *map(str, args), "--json"],
        env=environment(),
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: pin(*cores),
    ) as process:
        # The child's own rusage would count the memory of this process, which it was forked from.
        peak = 0
        while process.poll() is None:
            with open(f"/proc/{process.pid}/status") as status:
                peaks = [int(line.split()[1]) for line in status if line.startswith("VmHWM")]
            peak = peaks[0] if peaks else peak
            time.sleep(0.02)
    assert process.returncode == 0, args
    return time.perf_counter() - started, peak * 1024 / 1e6


async def run(run):
    with server() as served:
        folder, beside = served.data_dir, served.data_dir.parent
        async with Client(served.url, Key.generate()) as client:
            realm = await client.create_realm("Bench")
            for _ in range(8):
                messages = await load.messages(realm, run.size(BATCH))
                quiet = (await load.drive(served.url, messages, 64)).all_ok()
            await during_a_backup(run, served, realm, quiet)
            commits = await realm.head() + 1
        served.stop()

        seconds, _ = command("export", realm.id, beside / "archive", "--data-dir", folder)
        run.report("Export", commits / seconds, "Commits/s")
        allowed = 1 / (2 * run.verify_cost)  # One core, checking each Commit and its Event.
        for name, source, cores, target in (
            (f"a data folder, {len(CORES)} cores", folder, CORES, 60),
            (f"an archive, {len(CORES)} cores", beside / "archive", CORES, 60),
            ("a data folder, one core", folder, [SERVER_CORE], None),
        ):
            seconds, peak = command("verify", source, cores=cores)
            share = 100 * commits / seconds / allowed
            note = f"{commits / seconds:,.0f}/s over {commits:,}, peak {peak:.0f} MB"
            measure = f"Verify {name}, against one core's signatures"
            run.report(measure, share, "%", at_least=target, note=note)

        megabytes = served.disk_bytes() / 1e6
        seconds, peak = command("backup", beside / "backup", "--data-dir", folder)
        size = os.path.getsize(beside / "backup") / 1e6
        note = f"{megabytes:,.0f} MB into {size:,.0f} MB, peak {peak:.0f} MB"
        run.report("Backup", megabytes / seconds, "MB/s", note=note)
        seconds, _ = command(
            "restore", beside / "backup", "--data-dir", beside / "r", "--no-verify"
        )
        run.report("Restore, without verifying", megabytes / seconds, "MB/s")


async def during_a_backup(run, served, realm, quiet):
    """The backup shares the load generator's core."""
    messages = await load.messages(realm, run.size(BATCH))
    arguments = ("backup", served.data_dir.parent / "live", "--data-dir", served.data_dir)
    backup = asyncio.create_task(asyncio.to_thread(command, *arguments, cores=CORES[-1:]))
    result = (await load.drive(served.url, messages, 64)).all_ok()
    await backup
    note = f"p99 {result.percentile(99):.0f} ms, against {quiet.percentile(99):.0f} ms"
    run.report("Commit rate during a backup, against without", result.rate / quiet.rate, note=note)
