"""A mixed load at a fixed, moderate rate, under which memory, descriptors and the WAL stay flat.

It lasts 20 minutes, or as long as `--seconds` says when that is a minute or more.
"""

import asyncio
import itertools
import os
import random
import statistics
import time
from collections import Counter
from contextlib import AsyncExitStack, aclosing

from bench.harness import server, text
from station import Client, Key
from station.registry import defaults
from tests.support import process

MINUTES, REALMS, SAMPLES, BACKUPS = 20, 4, 120, 9
KEPT_MESSAGES, RECORDS = 1000, 100
CONFIG = '[storage]\nsweep_interval = "{sweep}ms"\n'


class Team:
    """A Realm that prunes itself, with its owner and a guest. Each method is one job."""

    async def open(self, owner, guest, kept):
        self.realm = await owner.create_realm("Soak")
        await self.realm.set_retention(settle_above_percent=90, max_messages=kept)
        await self.realm.members.invite(guest.key.id)
        self.theirs = await guest.join(self.realm.id)
        self.box = await guest.mail.open()
        self.tasks = [await self.realm.records.create("task", {"n": n}) for n in range(RECORDS)]
        return self

    async def write(self):
        await random.choice((self.realm, self.theirs)).send("Grüße " + text())

    async def redact(self):
        await self.realm.redact(await self.realm.send(text(20_000)))

    async def update(self):
        await self.realm.records.update(random.choice(self.tasks), {"title": text(40)})

    async def query(self):
        await self.theirs.records.find("task", order_by="fields.n", limit=20)

    async def attach(self):
        content = os.urandom(100_000)
        blob = await self.realm.blobs.upload(content)
        await self.realm.send("A file", attachments=[blob])
        assert await self.theirs.blobs.read(blob) == content

    async def mail(self):
        await self.realm.client.mail.send(self.theirs.client.key.id, self.box.device_id, text())
        assert await self.box.acknowledge(await self.box.read()) == 1

    async def snapshot(self):
        await self.theirs.snapshot()

    async def visit(self):
        """A new connection, session and subscription, all dropped again."""
        async with Client(self.realm.client.url, self.theirs.client.key) as client:
            realm = await client.realm(self.realm.id)
            async with aclosing(realm.subscribe(after=await realm.head())) as entries:
                await anext(entries)

    async def follow(self, done):
        async for _ in self.theirs.subscribe(after=await self.theirs.head()):
            done["heard"] += 1


# Times a second, in each Realm.
RATES = {
    Team.write: 5,
    Team.update: 1,
    Team.mail: 0.5,
    Team.query: 0.2,
    Team.redact: 0.2,
    Team.attach: 0.2,
    Team.visit: 0.2,
    Team.snapshot: 0.02,
}


async def every(period, job, *args, done):
    started = time.monotonic() + random.random() * period
    for turn in itertools.count():
        await asyncio.sleep(started + turn * period - time.monotonic())
        await job(*args)
        done[job.__name__] += 1


async def command(*args):
    result = await asyncio.to_thread(process.run, *args, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr


async def backup(folder):
    await command("backup", folder.parent / "backup", "--force", "--data-dir", folder)


async def watch(served, seconds):
    (wal,) = served.data_dir.glob("*-wal")
    samples = []
    for _ in range(SAMPLES):
        await asyncio.sleep(seconds / SAMPLES)
        samples.append((served.megabytes(), served.descriptors(), wal.stat().st_size / 2**20))
    return samples


async def run(run):
    seconds = 8 if run.quick else run.seconds if run.seconds >= 60 else MINUTES * 60
    done = Counter()
    with server(config=CONFIG.format(sweep=round(seconds * 1000 / 40))) as served:
        async with AsyncExitStack() as stack:

            def user():
                return stack.enter_async_context(Client(served.url, Key.generate()))

            kept = run.size(KEPT_MESSAGES)
            teams = [await Team().open(await user(), await user(), kept) for _ in range(REALMS)]
            jobs = [every(max(seconds / BACKUPS, 3), backup, served.data_dir, done=done)]
            for team in teams:
                jobs += (team.follow(done) for _ in range(2))
                jobs += (every(1 / rate, job, team, done=done) for job, rate in RATES.items())
            cpu = served.cpu_seconds() + time.process_time()
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(job) for job in jobs]
                samples = await watch(served, seconds)
                for task in tasks:
                    task.cancel()
            cpu = served.cpu_seconds() + time.process_time() - cpu
            oldest = [entry async for entry in teams[0].realm.history(limit=1)]
        assert served.stop() == 0
        note = ", ".join(f"{count:,} {name}" for name, count in done.most_common())
        run.report("Soak", seconds / 60, "min", note=note)
        run.report("CPU of the server and its users", cpu / seconds, "cores", under=0.5)
        run.report("Pruned from one Realm", oldest[0].position, "Commits", at_least=1)
        report_drift(run, samples)
        run.report("Tracebacks in the log", served.log.count("Traceback"), under=1)
        started = time.perf_counter()
        await command("verify", "--data-dir", served.data_dir)
        run.report("`station verify` passes, in", time.perf_counter() - started, "s")


def report_drift(run, samples):
    third = len(samples) // 3
    columns = list(zip(*samples, strict=True))
    for name, values in zip(("Memory, MB", "Descriptors", "WAL, MiB"), columns, strict=True):
        middle, last = statistics.mean(values[third:-third]), statistics.mean(values[-third:])
        note = f"{middle:.1f}, then {last:.1f}; at most {max(values):.1f}"
        # Erasing empties the WAL, so it swings, and is held to its bound instead.
        under = None if values is columns[-1] else 1.1
        measure = f"{name}: the last third against the middle"
        run.report(measure, last / (middle or 1), under=under, note=note)
    run.report("Largest WAL", max(columns[-1]), "MiB", under=defaults().database.wal_mb)
