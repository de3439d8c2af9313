"""Mailboxes: durable sends of 1 KiB, alone and in batches, and reading them back.

The quotas are the defaults, and the mail goes to other members of the sender's Realm.
"""

import itertools
import json
import os
import statistics
import time
from contextlib import AsyncExitStack, asynccontextmanager
from uuid import uuid7

from bench import load
from bench.harness import server
from station import Client, Key
from station.client.mail import SEND
from station.registry import defaults
from station.wire.ids import b64

BATCH = 100
QUOTAS = defaults().storage
PER_READER = QUOTAS.max_mailboxes_per_owner * QUOTAS.max_messages_per_mailbox


async def run(run):
    await singles(run)
    await batches(run, "to one mailbox", run_length=BATCH, at_least=30_000)
    await batches(run, "to 100 mailboxes", run_length=1)
    await reading(run)


@asynccontextmanager
async def office(messages):
    """A server, a Realm whose owner sends, and other members' mailboxes with room for so many."""
    async with AsyncExitStack() as stack:
        served = stack.enter_context(server())

        def user():
            return stack.enter_async_context(Client(served.url, Key.generate()))

        realm, boxes = await (await user()).create_realm("Bench"), []
        for _ in range(-(-messages // PER_READER)):
            reader = await user()
            await realm.members.invite(reader.key.id)
            await reader.join(realm.id)
            for _ in range(QUOTAS.max_mailboxes_per_owner):
                boxes.append((reader.key.id, await reader.mail.open()))
        yield served, realm, boxes


async def requests(sender, boxes, count, size, run_length=1):
    """Requests of `size` messages. Each mailbox in turn gets `run_length` of the messages."""
    frame = await load.framer(sender, "POST", SEND)
    items = (
        {
            "message_id": f"ak:device_message:{uuid7()}",
            "principal_id": owner,
            "device_id": box.device_id,
            "content_b64": b64(os.urandom(1024)),
        }
        for owner, box in itertools.cycle(boxes)
        for _ in range(run_length)
    )
    return [frame({"messages": list(itertools.islice(items, size))}) for _ in range(count)]


async def singles(run):
    """Mail and Commits take turns on one server, so that both meet the same machine."""
    count, rounds = run.size(10_000), 3
    rates = {"mail": [], "commits": []}
    async with office(count * rounds) as (served, realm, boxes):
        for _ in range(rounds):
            prepared = {
                "mail": await requests(realm.client, boxes, count, 1),
                "commits": await load.messages(realm, count),
            }
            for name, each in prepared.items():
                rates[name].append((await load.drive(served.url, each, 64)).all_ok().rate)
    mail, commits = map(statistics.median, rates.values())
    name, note = "Mail sent, 64 connections", f"{mail:,.0f}/s against {commits:,.0f} Commits/s"
    run.report(name, mail / commits, "x Commits", at_least=1.3, note=note)


async def batches(run, shape, run_length, at_least=None):
    count, answers = run.size(1000), []
    async with office(count * BATCH) as (served, realm, boxes):
        prepared = await requests(realm.client, boxes, count, BATCH, run_length)
        cpu = served.cpu_seconds()
        result = await load.drive(served.url, prepared, 10, check=lambda *a: answers.append(a[2]))
        cpu = (served.cpu_seconds() - cpu) / (count * BATCH)
    assert sum(json.loads(answer)["accepted"] for answer in answers) == count * BATCH
    note = f"p50 {result.percentile(50):.1f} ms, {cpu * 1e6:.0f} µs of CPU a message"
    name = f"Batches of {BATCH}, {shape}"
    run.report(name, result.all_ok().rate * BATCH, "msgs/s", at_least=at_least, note=note)


async def reading(run):
    count = run.size(200)
    async with office(count * BATCH) as (served, realm, boxes):
        await load.drive(served.url, await requests(realm.client, boxes, count, BATCH, BATCH), 10)
        started, received = time.perf_counter(), 0
        for _, box in boxes:
            async for _ in box.receive(follow=False, limit=BATCH):
                received += 1
        seconds = time.perf_counter() - started
    assert received == count * BATCH
    run.report("Read and acknowledged, by the Python client", received / seconds, "msgs/s")
