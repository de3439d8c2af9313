"""Backfill in the client, and handing a large Realm to another Station."""

import asyncio
import time

from bench import load
from bench.harness import CORES, GENERATOR_CORE, Server, pin, server
from station import Client, Key
from station.api.routes.handoff import HANDOFFS
from station.store.folder import read_key

_BATCH = 10_000  # Requests signed at a time, which bounds the generator's own memory.


async def run(run):
    count, owner = run.size(100_000), Key.generate()
    with server() as old, server() as new:
        async with Client(old.url, owner) as client:
            realm = await client.create_realm("Bench")
            for done in range(0, count, _BATCH):
                requests = await load.messages(realm, min(_BATCH, count - done))
                (await load.drive(old.url, requests, 64)).all_ok()
            await realm.allow_handoff(new.service_id)
        for cores in (CORES[:2], [GENERATOR_CORE]):
            # In a thread of its own, whose workers inherit its cores.
            await asyncio.to_thread(on_cores, cores, backfill(run, old, owner, realm.id, cores))
        old.stop()
        new.stop()
        # Started afresh, so that each one's peak memory is that of the handoff.
        with (
            Server(old.data_dir, listen=old.listen, config=peer(new)) as old_again,
            Server(
                new.data_dir, listen=new.listen, config=peer(old), cores=(GENERATOR_CORE,)
            ) as new_again,
        ):
            await handoff(run, old_again, new_again, realm.id)


def on_cores(cores, work):
    pin(*cores)
    asyncio.run(work)


def peer(served):
    return f'access.peers = [{{ id = "{served.service_id}", url = "{served.url}" }}]'


async def backfill(run, served, owner, realm_id, cores):
    """Each entry has two signatures to check: its Commit's and its Event's."""
    async with Client(served.url, owner) as client:
        realm, count = await client.realm(realm_id), 0
        started = time.perf_counter()
        async for _ in await realm.backfill({}):
            count += 1
        rate = count / (time.perf_counter() - started)
    share = 100 * rate * 2 * run.verify_cost
    name = f"Backfill on {len(cores)} of the cores, against one's signature checks"
    run.report(name, share, "%", at_least=60, note=f"{rate:,.0f}/s")


async def handoff(run, old, new, realm_id):
    async with Client(old.url, read_key(old.data_dir)) as operator:
        started, frozen = time.perf_counter(), None
        asked = {"realm_id": realm_id, "peer": new.service_id}
        status = await operator.call("POST", HANDOFFS, asked)
        while status["to"]:
            if status["step"] == "copying":
                frozen = time.perf_counter()
            await asyncio.sleep(0.05)
            status = await operator.call("GET", HANDOFFS, params={"realm_id": realm_id})
    ended = time.perf_counter()
    assert status["governor"] == new.service_id, status
    commits = status["commits"]
    note = f"{commits / (ended - started):,.0f}/s"
    run.report(f"Handoff of {commits:,} Commits", ended - started, "s", note=note)
    run.report("Writes held during it", ended - (frozen or started), "s")
    for name, served in (("old", old), ("new", new)):
        run.report(f"Peak memory of the {name} Station", served.megabytes("VmHWM"), "MB", under=200)
