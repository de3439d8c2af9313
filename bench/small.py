"""A small machine: little memory, nothing to do, and a slow disk."""

import asyncio
import itertools
from pathlib import Path

from bench import load
from bench.core import MIB, SCAN
from bench.harness import server
from station import Client, Key
from station.registry import defaults
from tests.support import disk

PRESET = ("--preset", "small")


async def run(run):
    for part in (memory, idle, slow_disk):
        await part(run)


async def memory(run):
    with server(*PRESET) as served:
        async with Client(served.url, Key.generate()) as client:

            def report(stage, note):
                peak = served.megabytes("VmHWM")
                run.report(f"Peak memory, after {stage}", peak, "MB", under=128, note=note)

            realm = await client.create_realm("Bench")
            written = await load.drive(served.url, await load.messages(realm, run.size(20_000)), 64)
            report("writes at 64 connections", f"{written.all_ok().rate:,.0f}/s")

            frame = await load.framer(client, "POST", SCAN)
            query = {"realm_id": realm.id, "stream_ref": realm.ref, "limit": 1000}
            starts = range(0, await realm.head(), 1000)
            pages = itertools.cycle([frame(query | {"after_position": at}) for at in starts])
            scanned = (await load.drive(served.url, pages, 10, run.seconds)).all_ok()
            report(
                "scans at 10 connections", f"{scanned.received / scanned.seconds / 1e6:.0f} MB/s"
            )

            full = await client.create_realm("Full", settle_above_percent=None)
            while not run.quick and (await full.usage())["used_bytes"] < 7.6 * MIB:
                (await load.drive(served.url, await load.messages(full, 100), 64)).all_ok()
            await full.snapshot()
            report("a full snapshot", f"{(await full.usage())['used_bytes'] / MIB:.1f} MiB")


def activity(served):
    """Bytes written to storage, and the context switches of every thread."""
    folder, counts = Path(f"/proc/{served.process.pid}"), {}
    for task in folder.glob("task/*"):
        lines = (task / "status").read_text().splitlines()
        counts[task.name] = sum(int(line.split()[1]) for line in lines if "ctxt_switches" in line)
    io = dict(line.split(": ") for line in (folder / "io").read_text().splitlines())
    return int(io["write_bytes"]), counts


def files(served):
    return {(path, path.stat().st_mtime_ns) for path in served.data_dir.rglob("*")}


async def idle(run):
    """With a retention policy and a mailbox, and sweeps made frequent enough to be seen."""
    seconds = 2 if run.quick else 20
    # So long after its last write, a Station takes one checkpoint and then rests.
    rest = 0 if run.quick else defaults().performance.message_timeout_sec + 2
    for name, sweep in (("Idle", "5m"), ("Idle, with a sweep every second", "1s")):
        with server(*PRESET, config=f'[storage]\nsweep_interval = "{sweep}"') as served:
            async with Client(served.url, Key.generate()) as client:
                realm = await client.create_realm("Bench")
                await realm.set_retention(max_age_seconds=86400, max_messages=100)
                await realm.send("hello")
                await client.mail.send(client.key.id, (await client.mail.open()).device_id, "hello")
            await asyncio.sleep(rest)
            (written, switches), before = activity(served), files(served)
            await asyncio.sleep(seconds)
            (written_now, switches_now), changed = activity(served), files(served) - before
        woken = sum(count - switches.get(task, 0) for task, count in switches_now.items())
        run.report(f"{name}: written", written_now - written, "bytes", under=1)
        run.report(f"{name}: files changed", len(changed), under=1)
        run.report(f"{name}: wakes", woken / seconds, "/s", under=1 if sweep == "5m" else None)


async def slow_disk(run):
    if not disk.AVAILABLE:
        print("  A slow disk needs gcc: skipped")
        return
    with server(*PRESET, env=disk.slow_sync(20)) as served:
        async with Client(served.url, Key.generate()) as client:
            result = await load.commit_rate(run, served.url, await client.create_realm("Bench"))
    name, note = "64 writers, with fsync 20 ms slower", f"p50 {result.percentile(50):.0f} ms"
    run.report(name, result.rate, "Commits/s", at_least=1200, note=note)
