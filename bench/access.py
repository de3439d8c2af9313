"""What access control costs: delegated grants, many streams, and one caller's large snapshot."""

import hashlib
import socket
import statistics
import threading
import time
from contextlib import AsyncExitStack

from bench import load
from bench.harness import SERVER_CORE, Server, pin, server, text, timed
from station import Client, Key, Station
from station.client.circles import Circle
from station.client.realm import SNAPSHOT


async def run(run):
    for part in (delegated, many_streams, late_joiner):
        await part(run)


async def bring_in(stack, inviter, role="writer"):
    """A new member's handle on the inviter's Realm."""
    client = await stack.enter_async_context(Client(inviter.client.url, Key.generate()))
    await inviter.members.invite(client.key, role)
    return await client.join(inviter.id)


async def circle_requests(realm, circles):
    """Requests that create Circles, and others that give each its first Commit."""
    owner = await realm.members.get(realm.client.key)
    created = [realm.circles.compose("Bench") for _ in range(circles)]
    joins = [Circle(realm, event.object_id("circle")).compose_join(owner) for event in created]
    return [await load.submissions(realm.client, events) for events in (created, joins)]


async def delegated(run):
    """A grant at the end of the longest chain, against the owner of a Realm of one."""
    size, rates = run.size(1000), {"simple": [], "delegated": []}
    with server() as served:
        async with AsyncExitStack() as stack:
            client = await stack.enter_async_context(Client(served.url, Key.generate()))
            simple, crowded = (
                await client.create_realm("Simple"),
                await client.create_realm("Crowd"),
            )
            writer, depth = crowded, client.limits.delegation_depth
            for role in ["admin"] * (depth - 1) + ["writer"]:
                writer = await bring_in(stack, writer, role)
            for _ in range(size - depth - 1):
                async with AsyncExitStack() as visit:
                    await bring_in(visit, crowded)
            for requests in await circle_requests(crowded, size):
                (await load.drive(served.url, requests, 64)).all_ok()
            # The first round brings both Realms to the size at which they settle.
            for _ in range(4):
                for name, scope in (("simple", simple), ("delegated", writer)):
                    requests = await load.messages(scope, run.size(6000))
                    rates[name].append((await load.drive(served.url, requests, 64)).all_ok().rate)
    plain, chained = (statistics.median(measured[1:]) for measured in rates.values())
    name = f"Delegated Commits/s, {size:,} members and Circles"
    note = f"{chained:,.0f}/s against {plain:,.0f}/s"
    run.report(name, chained / plain, "x simple", at_least=0.8, note=note)


async def add_streams(url, client, streams):
    """Create Realms full of Circles. Returns the seconds taken, without signing the Circles."""
    seconds = 0
    while streams:
        started = time.perf_counter()
        realm = await client.create_realm("Bench", strand=False)
        seconds += time.perf_counter() - started
        circles = min(streams - 1, client.limits.active_circles)
        for requests in await circle_requests(realm, circles) if circles else ():
            seconds += (await load.drive(url, requests, 64)).all_ok().seconds
        streams -= circles + 1
    return seconds


async def many_streams(run):
    streams, most = run.size(11_001), run.size(30_000)
    with server() as served:
        async with Client(served.url, Key.generate()) as client:
            seconds = await add_streams(served.url, client, streams)
        run.report(f"Creating {streams:,} streams", seconds, "s", under=30)
        served.stop()
        with Server(served.data_dir) as again:
            run.report(f"Restart with {streams:,} streams", again.ready_seconds, "s", under=2)
            again.stop()
        await table_block(run, served.data_dir, most)


async def table_block(run, data_dir, tables):
    """A block of spare tables holds up the writer, and each reader then parses the schema again.

    Both costs follow the number of tables alone, so the rest are made empty.
    """
    async with Station(data_dir, listen="127.0.0.1:0") as station:
        core = station.authority.core

        def grow(txn):
            for _ in range(min(tables - txn._tables, 100)):
                txn._add_table()
            return txn._tables

        def block(txn):
            claimed, txn._claimed = txn._claimed, txn._tables  # As if none were spare.
            before = txn._tables
            txn.provision()
            txn._claimed = claimed
            return txn._tables - before

        while await core.write(grow) < tables:
            pass
        writes, reads, made = [], [], []
        for _ in range(5):
            await core.read(lambda reader: reader.last())
            started = time.perf_counter()
            made.append(await core.write(block))
            written = time.perf_counter()
            await core.read(lambda reader: reader.last())
            writes.append(written - started)
            reads.append(time.perf_counter() - written)
    name, note = f"A block of tables at {tables:,} streams", f"{statistics.median(made)} tables"
    run.report(f"{name}: the writer", statistics.median(writes) * 1000, "ms", under=100, note=note)
    run.report(f"{name}: the next read", statistics.median(reads) * 1000, "ms")


def sending_cost(body):
    """Seconds to move `body` over loopback, from the server's core to the generator's."""
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def send():
            pin(SERVER_CORE)
            with listener.accept()[0] as connection:
                while connection.recv(1):
                    connection.sendall(body)

        sender = threading.Thread(target=send)
        sender.start()
        with socket.create_connection(listener.getsockname()) as connection:
            buffer = bytearray(len(body))

            def fetch():
                connection.send(b"?")
                connection.recv_into(buffer, len(buffer), socket.MSG_WAITALL)

            cost = statistics.median(timed(fetch) for _ in range(9))
        sender.join()
    return cost


async def late_joiner(run):
    """The reader's floor hides the first messages, and each read follows a write."""
    with server() as served:
        async with AsyncExitStack() as stack:
            client = await stack.enter_async_context(Client(served.url, Key.generate()))
            realm = await client.create_realm(
                "Full", history="since_join", settle_above_percent=None
            )
            await load.drive(served.url, await load.messages(realm, 10), 1)
            reader = await bring_in(stack, realm, "reader")
            record = await realm.records.create("counter", {"count": 10})
            await load.drive(served.url, await load.messages(realm, run.size(6000)), 64)
            frame = await load.framer(reader.client, "GET", f"{SNAPSHOT}?realm_id={realm.id}")
            results = []
            for number in range(11, 26):
                await realm.records.update(record, {"count": number})
                results.append((await load.drive(served.url, [frame()], 1)).all_ok())
    body = text(results[-1].received).encode()
    hashing = statistics.median(timed(lambda: hashlib.sha256(body).digest()) for _ in range(9))
    floor = 2 * hashing + sending_cost(body)
    taken = statistics.median(result.seconds for result in results)
    note = f"{len(body) / (1 << 20):.2f} MiB in {taken * 1000:.1f} ms against {floor * 1000:.1f} ms"
    run.report(
        "A late joiner's snapshot, after a write", taken / floor, "x cost", under=3, note=note
    )
