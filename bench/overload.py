"""Staying up and staying fair: each load against a calm one in the same run."""

import asyncio
import itertools
import re
import resource
import statistics
from contextlib import AsyncExitStack, asynccontextmanager
from urllib.parse import urlsplit

from bench import load
from bench.harness import server
from station import Client, Key
from station.client.connection import SESSIONS, session_proof
from station.wire.canonical import loads

MIB = 1 << 20
FAMILIES = ("msa.requests", "msa_batch.requests", "sfa.read", "sca.read")


def buckets(rate):
    lines = ["[rate_limiting]", 'window = "1h"', "[rate_limiting.protocols]"]
    return "\n".join(lines + [f"{name} = {{ rate = {rate} }}" for name in FAMILIES])


async def run(run):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for part in (crowd, flood, slow_peers, large_bodies, idle, identities, cost):
        await part(run)


@asynccontextmanager
async def community(members=0, **options):
    """A server, and one Realm as its owner and then each member sees it."""
    async with AsyncExitStack() as stack:
        served = stack.enter_context(server(**options))
        owner = await stack.enter_async_context(Client(served.url, Key.generate()))
        realms = [await owner.create_realm("Bench")]
        await load.drive(served.url, await load.messages(realms[0], 500), 10)
        for _ in range(members):
            client = await stack.enter_async_context(Client(served.url, Key.generate()))
            await realms[0].members.invite(client.key.id)
            realms.append(await client.join(realms[0].id))
            realms[-1].strand_id = realms[0].strand_id
        yield served, realms


async def connect(url):
    parts = urlsplit(url)
    return await asyncio.open_connection(parts.hostname, parts.port)


def commit_or_hint(status, head, body):
    answer = loads(body)
    assert "commit" in answer if status == 200 else status == 503 and answer["retry_after_ms"]


async def crowd(run):
    size, count = run.size(2000), int(run.floor * run.seconds / 2)
    async with community(size) as (served, realms):
        peak = await load.commit_rate(run, served.url, realms[0])
        requests = await load.mixed(realms, count)
        result = await load.drive(served.url, requests, size, run.seconds, commit_or_hint)
    assert "dropped" not in result.statuses
    name = f"{size:,} connections and identities, against the peak"
    run.report(name, result.rate / peak.rate, at_least=0.8, note=str(dict(result.statuses)))


async def flood(run):
    count = int(run.floor * run.seconds / 2)
    async with community(64) as (served, (flooder, polite, *others)):

        async def polite_beside(requests, connections):
            mine = await load.messages(polite, count // 8)
            result, _ = await asyncio.gather(
                load.drive(served.url, mine, 1, run.seconds),
                load.drive(served.url, requests, connections, run.seconds),
            )
            return result.all_ok().percentile(99)

        calm = await polite_beside(await load.mixed(others, count), len(others))
        flooded = await polite_beside(await load.messages(flooder, count), 500)
    note = f"{flooded:.1f} ms against {calm:.1f} ms"
    run.report("A polite peer's p99 in a flood, against equals", flooded / calm, under=3, note=note)


async def slow_peers(run):
    async with community(1) as (served, (realm, slow)):
        calm = await load.commit_rate(run, served.url, realm)
        body = (await load.messages(slow, 1, 16 * 1024))[0]
        query = {"realm_id": realm.id, "stream_ref": realm.ref, "after_position": 0, "limit": 1000}
        scan = (await load.framer(slow.client, "POST", "/_arkret/self/streams/scan"))(query)
        senders = [(await connect(served.url))[1] for _ in range(run.size(500))]
        readers = [(await connect(served.url))[1] for _ in range(run.size(200))]
        for reader in readers:
            reader.transport.pause_reading()
            reader.write(scan * 8)  # More than the kernel's buffers hold.
        for sender in senders:
            sender.write(body[:1000])

        async def drip():
            for at in itertools.count(1000):
                for sender in senders:
                    sender.write(body[at : at + 1])
                await asyncio.sleep(1)

        dripping = asyncio.create_task(drip())
        await served.calm()
        result = await load.commit_rate(run, served.url, realm)
        dripping.cancel()
        peak = served.megabytes("VmHWM")
        for writer in senders + readers:
            writer.transport.abort()
    name = f"Beside {len(senders)} slow senders and {len(readers)} stalled readers"
    run.report(name, result.rate / calm.rate, at_least=0.8, note=f"{peak:.0f} MB at most")


async def large_bodies(run):
    """Each is read, parsed and only then refused, as an Event over its limit."""
    count = run.size(200)
    async with community(1) as (served, (realm, heavy)):
        event = (await heavy.compose("@")).raw.replace(b"@", b"x" * (8 * MIB - 2048))
        request = (await load.framer(heavy.client, "POST", load.EVENTS))(b'{"event":%b}' % event)
        small = iter(await load.messages(realm, 20_000))
        large = asyncio.create_task(load.drive(served.url, [request] * count, count))
        latencies = []
        while not large.done():
            latencies += (await load.drive(served.url, small, 1, 0.2)).all_ok().latencies
        assert set(large.result().statuses) <= {413, 503}, large.result().statuses
        peak = served.megabytes("VmHWM")
    note = f"{len(latencies):,} small writes meanwhile, the slowest {max(latencies) * 1e3:.0f} ms"
    run.report(f"Memory under {count} bodies of 8 MiB", peak, "MB", under=400, note=note)


async def idle(run):
    count = run.size(10_000)
    with server(config="[performance]\nmax_concurrent_connections = 12000") as served:
        before, writers = served.megabytes(), []
        for _ in range(count):
            reader, writer = await connect(served.url)
            writer.write(b"POST %b HTTP/1.1\r\nHost: localhost\r\n\r\n" % SESSIONS.encode())
            await reader.readuntil(b"}")
            writers.append(writer)
        assert served.descriptors() > count
        grown = served.megabytes() - before
        for writer in writers:
            writer.transport.abort()
    run.report(f"Memory for {count:,} idle connections", grown, "MB", under=150)


async def identities(run):
    """Each signs in, and makes one request that charges a bucket."""
    rounds, each = 20, run.size(5000)
    with server(config=buckets(2)) as served:
        host, sizes, answers = f"Host: {urlsplit(served.url).netloc}\r\n", [], []

        def keep(status, head, body):
            answers.append((head, body))

        sign_in = f"POST {SESSIONS} HTTP/1.1\r\n{host}"
        for _ in range(rounds):
            await load.drive(served.url, [f"{sign_in}\r\n".encode()], 1, check=keep)
            nonce = re.search(rb"(?i)dpop-nonce: (\S+)", answers.pop()[0])[1].decode()
            url = served.url + SESSIONS
            proofs = (session_proof(Key.generate(), url, nonce) for _ in range(each))
            requests = [f"{sign_in}DPoP: {proof}\r\n\r\n".encode() for proof in proofs]
            (await load.drive(served.url, requests, 16, check=keep)).all_ok()
            listing = f"GET /_station/realms HTTP/1.1\r\n{host}Authorization: Bearer "
            requests = [f"{listing}{loads(body)['token']}\r\n\r\n".encode() for _, body in answers]
            (await load.drive(served.url, requests, 16)).all_ok()
            answers.clear()
            sizes.append(served.megabytes())
    note = ", ".join(f"{size:.0f}" for size in sizes[3::4]) + " MB after each fifth"
    name = f"Memory growth over the last fifth of {rounds * each:,} identities"
    run.report(name, sizes[-1] - sizes[-5], "MB", under=2, note=note)


async def cost(run):
    async with (
        community(config=buckets(10**9)) as on,
        community(config="[admission_control]\nenabled = false") as off,
    ):
        ratios = []
        for _ in range(1 if run.quick else 5):
            rates = [(await load.commit_rate(run, s.url, r[0])).rate for s, r in (on, off)]
            ratios.append(rates[0] / rates[1])
    lost = 100 * (1 - statistics.median(ratios))
    run.report("Throughput lost to admission and buckets", lost, "%", under=5)
