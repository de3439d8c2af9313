"""An app's data: updating records, and querying them."""

import random
import statistics
import time

from bench import load
from bench.harness import server, text
from station import Client, Key


async def run(run):
    count = run.size(5000)
    with server() as served:
        async with Client(served.url, Key.generate()) as client:
            realm = await client.create_realm("Bench")
            ids = [r.object_id("morph") async for r in realm.submit_many(tasks(realm, count))]
            await queries(run, realm, ids)
            await updates(run, served, realm, ids)


def tasks(realm, count):
    for number in range(count):
        fields = {"title": text(40), "done": number % 3 == 0, "due": random.randrange(10**6)}
        yield realm.sign_object("morph", morph_kind="task", schema_refs=["task"], fields=fields)


async def queries(run, realm, ids):
    query = {
        "morph_kinds": ["task"],
        "filters": [{"field": "fields.done", "op": "eq", "value": False}],
        "order_by": [{"field": "fields.due", "direction": "desc"}],
    }
    times = []
    for _ in range(21):
        await realm.records.update(random.choice(ids), {"due": random.randrange(10**6)})
        started = time.perf_counter()
        await realm.views.page(query, limit=100)
        times.append((time.perf_counter() - started) * 1000)
    name = f"A filtered, ordered page of 100 from {len(ids):,} records"
    note = f"each just after a write; {times[0]:.0f} ms cold"
    run.report(name, statistics.median(times), "ms", under=20, note=note)


async def updates(run, served, realm, ids):
    chat, ratios = await realm.client.create_realm("Messages"), []
    for _ in range(3):
        events = [
            realm.sign(
                "ak.morph.update",
                {"target_ref": random.choice(ids), "patch": {"fields.title": text(40)}},
            )
            for _ in range(int(run.floor * run.seconds / 2))
        ]
        requests = await load.submissions(realm.client, events)
        rate = (await load.drive(served.url, requests, 64, run.seconds)).all_ok().rate
        ratios.append(rate / (await load.commit_rate(run, served.url, chat)).rate)
    name = "Record updates, against messages"
    run.report(name, statistics.median(ratios), at_least=0.8, note=f"{rate:,.0f}/s")
