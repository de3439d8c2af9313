"""Subscribers, large Blobs, and writing while a Realm is pruned."""

import asyncio
import gc
import os
import re
import resource
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

from bench import load
from bench.harness import server, text
from station import Client, Key
from station.client.live import SUBSCRIBE

COMMITS_PER_SECOND = 20
POSITION = re.compile(rb'"stream_position":([0-9]+),')


async def run(run):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for measure in (subscribers, large_blob, pruning):
        with server() as served:
            async with Client(served.url, Key.generate()) as client:
                await measure(run, served, await client.create_realm("Bench"))


class Listener(asyncio.Protocol):
    """Notes when each position arrives."""

    def __init__(self, arrivals):
        self.arrivals, self.rest = arrivals, b""
        self.ready = asyncio.get_running_loop().create_future()

    def data_received(self, data):
        now = time.perf_counter()
        lines, _, self.rest = (self.rest + data).rpartition(b"}\n")
        self.arrivals += [(int(position), now) for position in POSITION.findall(lines)]
        if not self.ready.done() and b'"checkpoint"' in lines:
            self.ready.set_result(None)


async def subscribers(run, served, realm):
    count, url, loop = run.size(1000), urlsplit(served.url), asyncio.get_running_loop()
    commits = int(COMMITS_PER_SECOND * run.seconds * 3)
    events = [await realm.compose(text()) for _ in range(commits)]
    request = (await load.framer(realm.client, "GET", f"{SUBSCRIBE}?realm_ids={realm.id}"))()
    arrivals, transports, sent, idle = [], [], {}, served.megabytes()
    for _ in range(count):
        transport, listener = await loop.create_connection(
            lambda: Listener(arrivals), url.hostname, url.port
        )
        transport.write(request)
        transports.append(transport)
        await listener.ready

    async def submit(event, due):
        await asyncio.sleep(due - time.perf_counter())
        began = time.perf_counter()
        sent[(await realm.submit(event)).position] = began

    gc.freeze()
    start, cpu = time.perf_counter() + 0.1, served.cpu_seconds()
    await asyncio.gather(*(submit(e, start + n / COMMITS_PER_SECOND) for n, e in enumerate(events)))
    async with asyncio.timeout(30):
        while len(arrivals) < count * commits:
            await asyncio.sleep(0.01)
    busy = (served.cpu_seconds() - cpu) / (time.perf_counter() - start)
    delays = load.Result(latencies=[at - sent[position] for position, at in arrivals])
    name = f"{count:,} subscribers, {COMMITS_PER_SECOND} Commits/s: p99 to delivery"
    note = f"from submitting; median {delays.percentile(50):.0f} ms, {busy:.0%} of a core"
    run.report(name, delays.percentile(99), "ms", under=100, note=note)
    run.report("Memory for each subscriber", (served.megabytes() - idle) * 1000 / count, "kB")
    for transport in transports:
        transport.abort()


async def large_blob(run, served, realm):
    mebibytes = run.size(1024)
    await realm.blobs.read(await realm.blobs.upload(b"warm"))
    with tempfile.TemporaryDirectory(prefix="station-bench-") as folder:
        source, block = Path(folder, "source"), os.urandom(1 << 20)
        with source.open("wb") as file:
            file.writelines(block for _ in range(mebibytes))
        idle, started = served.megabytes(), time.perf_counter()
        blob = await realm.blobs.upload(source)
    uploaded = time.perf_counter()
    assert sum([len(piece) async for piece in realm.blobs.stream(blob)]) == blob.size
    up, down = mebibytes / (uploaded - started), mebibytes / (time.perf_counter() - uploaded)
    name = f"A {mebibytes:,} MiB Blob up and down: the Station's extra memory"
    note = f"{up:,.0f} MiB/s up, {down:,.0f} down"
    run.report(name, served.megabytes("VmHWM") - idle, "MB", under=50, note=note)


async def pruning(run, served, realm):
    count, other = run.size(20_000), await realm.client.create_realm("Other")
    async for last in realm.send_many(text() for _ in range(count)):  # noqa: B007
        pass
    await other.send("warm")
    await realm.redact(last)  # Which empties the write-ahead log.
    before, waits, started = served.disk_bytes(), [], time.perf_counter()
    prune = asyncio.create_task(realm.prune(last.position))
    while not prune.done() or time.perf_counter() < started + 2 * run.seconds:
        began = time.perf_counter()
        await other.records.create("tick")
        waits.append(time.perf_counter() - began)
        await asyncio.sleep(0.02)
    await prune
    name = f"Longest write while {count:,} messages are pruned"
    run.report(name, max(waits) * 1000, "ms", under=100)
    await other.redact(await other.send("again"))
    run.report("Disk in use afterwards", 100 * served.disk_bytes() / before, "%")
