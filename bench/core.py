"""The main job: committing 1 KiB messages, scanning them, and starting up."""

import asyncio
import itertools
import statistics
import time

from bench import load
from bench.harness import CORES, GENERATOR_CORE, Server, against_floor, server, text
from station import Client, Key

SCAN = "/_arkret/self/streams/scan"
MIB = 1 << 20


async def run(run):
    for part in (start_up, writes, second_core, full_realm, scans, pipelined):
        await part(run)


async def start_up(run):
    firsts, restarts = [], []
    for _ in range(1 if run.quick else 5):
        with server() as first:
            first.stop()
            with Server(first.data_dir) as again:
                await asyncio.sleep(0.5)
                idle = again.megabytes()
            firsts.append(first.ready_seconds)
            restarts.append(again.ready_seconds)
    run.report("Start to ready, new folder", statistics.median(firsts), "s", under=0.4)
    run.report("Start to ready, again", statistics.median(restarts), "s", under=0.4)
    run.report("Idle memory", idle, "MB", under=50)


async def writes(run):
    for connections, target in ((1, 10), (10, None), (64, 33)):
        beyond = await conversation(run, connections, target)
    run.report("Disk for a Commit, beyond its text", beyond / 1000, "KB", under=3)


async def conversation(run, connections, target, **options):
    """In one Realm with the default policy. Returns a Commit's bytes on disk, beyond its text."""
    total = load.Result()
    with server(**options) as served:
        async with Client(served.url, Key.generate()) as client:
            realm = await client.create_realm("Bench")
            await load.drive(served.url, await load.messages(realm, run.size(1000)), 10)

            async def write():
                result = await load.commit_rate(run, served.url, realm, connections)
                total.latencies += result.latencies
                return result.rate

            cpu = served.cpu_seconds()
            rate, share = await against_floor(write, run.rounds)
            cpu = (served.cpu_seconds() - cpu) / len(total.latencies)
            commits = await realm.head() + 1
        note = (
            f"{rate:,.0f}/s, p50 {total.percentile(50):.2f} ms, "
            f"p99 {total.percentile(99):.2f} ms, {cpu * 1e6:.0f} µs of CPU each"
        )
        name = f"Commits/s, {connections} connection{'s' * (connections > 1)}"
        name += ", two cores shared with the load" * ("cores" in options)
        run.report(name, 100 * share, "% floor", at_least=target, note=note)
        served.stop()
        return served.disk_bytes() / commits - 1024


async def second_core(run):
    await conversation(run, 64, None, cores=CORES)


async def full_realm(run):
    """Nearly empty Realms, one after another, against one kept between 6 and 8 MiB."""
    count, each = run.size(10_000), 500
    rates = {"empty": [], "full": []}
    with server() as served:
        async with Client(served.url, Key.generate()) as client:
            full = await client.create_realm("Full", settle_above_percent=97)
            await load.drive(served.url, await load.messages(full, run.size(6000)), 64)
            for _ in range(3):
                requests = {"empty": [], "full": await load.messages(full, count)}
                for _ in range(max(count // each, 1)):
                    requests["empty"] += await load.messages(await client.create_realm("New"), each)
                for name in rates:
                    result = await load.drive(served.url, requests[name], 64)
                    rates[name].append(result.all_ok().rate)
            used = (await full.usage())["used_bytes"] / MIB
    ratio = statistics.median(rates["full"]) / statistics.median(rates["empty"])
    note = f"{used:.1f} MiB at the end"
    run.report("Rate in a full Realm, against nearly empty ones", ratio, at_least=0.85, note=note)


async def scans(run):
    count = run.size(20_000)
    with server() as served:
        async with Client(served.url, Key.generate()) as client:
            realm = await client.create_realm("Bench")
            first = await realm.head()
            await load.drive(served.url, await load.messages(realm, count), 64)
            frame = await load.framer(client, "POST", SCAN)
            for limit, target in ((100, None), (min(1000, count), 12)):
                query = {"realm_id": realm.id, "stream_ref": realm.ref, "limit": limit}
                starts = range(first, first + count - limit + 1, limit)
                pages = [frame(query | {"after_position": start}) for start in starts]
                result = await load.drive(served.url, itertools.cycle(pages), 1, run.seconds)
                rate = result.all_ok().rate * limit
                note = f"{rate:,.0f}/s, {result.received / result.seconds / 1e6:,.0f} MB/s"
                name = f"Scan, pages of {limit:,}"
                run.report(name, rate / run.floor, "x floor", at_least=target, note=note)


async def pipelined(run):
    """The client signs each Event and verifies each receipt, so its floor is the Station's."""
    lines = [text() for _ in range(run.size(10_000))]
    with server() as served:
        async with Client(served.url, Key.generate()) as client:
            realm = await client.create_realm("Bench")

            async def send():
                started = time.perf_counter()
                async for _ in realm.send_many(lines):
                    pass
                return len(lines) / (time.perf_counter() - started)

            rate, share = await against_floor(send, run.rounds, GENERATOR_CORE)
    note = f"{rate:,.0f}/s"
    run.report("Python client, pipelined", 100 * share, "% floor", at_least=60, note=note)
