"""The worst requests within the limits, and the longest that a writer and a reader beside one wait.

Each case prepares its requests on a server of its own, which is restarted so that it is cold.
"""

import asyncio
import itertools
import os
from types import SimpleNamespace
from uuid import uuid7

from bench import load
from bench.access import circle_requests
from bench.core import MIB, SCAN
from bench.harness import CORES, Server, server, text
from bench.mls import newcomer
from bench.records import tasks
from bench.verify import command
from station import Client, Key
from station.client.bulk import PIPELINE
from station.client.mail import QUEUE, SEND
from station.client.objects import QUERY
from station.client.realm import SNAPSHOT, USAGE
from station.client.scope import ROWS
from station.wire.ids import b64
from tests.mls.party import Person, Seat

LARGE = 256 * 1024


class Stage(SimpleNamespace):
    """A `run`, a server that is `served`, and a `client` with an empty `realm`."""

    async def request(self, path, body=b"", method="POST"):
        return [(await load.framer(self.client, method, path))(body)]

    async def get(self, path):
        return await self.request(f"{path}?realm_id={self.realm.id}", method="GET")

    async def submit(self, kind, payload):
        return await load.submissions(self.client, [self.realm.sign(kind, payload)])

    async def pipeline(self, events):
        return await self.request(PIPELINE, {"events": [{"event": one.json} for one in events]})

    async def commit(self, events):
        return [receipt async for receipt in self.realm.submit_many(events)]

    async def send(self, count, size):
        requests = await load.messages(self.realm, self.run.size(count), size)
        (await load.drive(self.served.url, requests, 16)).all_ok()

    async def fill(self):
        """Nearly to the point of settling, with the most rows: those of short messages."""
        await self.send(1000, 8)
        while not self.run.quick and (await self.realm.usage())["used_bytes"] < 6.8 * MIB:
            await self.send(500, 8)

    async def signed(self, action):
        """The request that `action` would have made."""
        events = []

        async def keep(event, **_):
            events.append(event)

        self.realm.submit = keep
        await action
        return await load.submissions(self.client, events)


async def body_of_small_values(s):
    return await s.request(load.EVENTS, b'{"event":[%b0]}' % (b"{}," * (8 * MIB // 3 - 9))), 400


async def body_of_short_strings(s):
    keys = b",".join(b'"\xc3\xa9%d"' % number for number in range(8 * MIB // 11))
    return await s.request(ROWS, b'{"keys":[%b]}' % keys), 400


async def body_of_combining_marks(s):
    """It is in NFC, which only normalising all of it can show."""
    return await s.request(load.EVENTS, {"event": "q\u0301" * (8 * MIB // 3 - 9)}), 400


async def event_of_combining_marks(s):
    event = await s.realm.compose("q\u0301" * (LARGE // 3), fields={"a": "q\u0301" * 250_000})
    return await load.submissions(s.client, [event]), 200


async def event_of_many_keys(s):
    """With keys that sort differently in UTF-16."""
    fields = {f"{number:x}": 0 for number in range(100_000)} | {"\ue000": 0, "🙂": 0}
    return await load.submissions(s.client, [await s.realm.compose("x", fields=fields)]), 200


async def pipeline_of_large_messages(s):
    count = s.client.limits.pipeline_events
    return await s.pipeline([await s.realm.compose(text(56_000)) for _ in range(count)]), 200


async def pipeline_of_redactions(s):
    count = s.run.size(s.client.limits.pipeline_events)
    sent = await s.commit([await s.realm.compose(text(LARGE)) for _ in range(count)])
    events = [s.realm.sign("ak.message.redact", {"message_id": one.message_id}) for one in sent]
    return await s.pipeline(events), 200


async def full_snapshot(s):
    await s.fill()
    return await s.get(USAGE) + await s.get(SNAPSHOT), 200


async def view_of_many_records(s):
    await s.commit(tasks(s.realm, s.run.size(5000)))
    query = {"morph_kinds": ["task"], "order_by": [{"field": "fields.title"}]}
    return await s.request(QUERY, {"realm_id": s.realm.id, "query": query, "limit": 1000}), 200


async def scan_of_large_messages(s):
    await s.send(1000, 8000)
    await s.send(40, LARGE)
    query = {"realm_id": s.realm.id, "stream_ref": s.realm.ref, "limit": 1000}
    edges = ({"after_position": None}, {"before_position": None})
    return [(await s.request(SCAN, query | edge))[0] for edge in edges], 200


async def settling_a_full_realm(s):
    await s.fill()
    return await s.signed(s.realm.settle()), 200


async def pruning_a_full_realm(s):
    await s.fill()
    return await s.signed(s.realm.prune(await s.realm.head())), 200


async def pruning_large_messages(s):
    await s.send(400, LARGE)
    return await s.signed(s.realm.prune(await s.realm.head())), 200


async def burst_of_circles(s):
    created, joined = await circle_requests(s.realm, s.run.size(1000))
    return created + joined, 200, 60


async def pipeline_of_circles(s):
    count = s.client.limits.pipeline_events
    return await s.pipeline([s.realm.circles.compose("Bench") for _ in range(count)]), 200


async def commit_with_many_welcomes(s):
    seat = Seat(Person(s.realm), s.realm)
    await seat.create()
    claims = [await newcomer(s.served.url, seat) for _ in range(s.run.size(1000))]
    return await s.request(load.EVENTS, (await seat.prepare(claims))[0]), 200


async def largest_mail(s):
    """Sent, and then read."""
    device = (await s.client.mail.open()).device_id
    letter = {
        "message_id": f"ak:device_message:{uuid7()}",
        "principal_id": s.client.key.id,
        "device_id": device,
        "content_b64": b64(os.urandom(s.client.limits.mail_bytes)),
    }
    read = await s.request(f"{QUEUE}?device_id={device}", method="GET")
    return await s.request(SEND, {"messages": [letter]}) + read, 200


async def export(s):
    await s.send(20_000, 1024)
    return ("export", s.realm.id, s.served.data_dir.parent / "archive"), None


async def backup(s):
    await s.send(20_000, 1024)
    return ("backup", s.served.data_dir.parent / "backup"), None


async def nothing(s):
    return await s.get(USAGE), 200


CASES = (
    nothing,
    body_of_small_values,
    body_of_short_strings,
    body_of_combining_marks,
    event_of_combining_marks,
    event_of_many_keys,
    pipeline_of_large_messages,
    pipeline_of_redactions,
    pipeline_of_circles,
    burst_of_circles,
    full_snapshot,
    view_of_many_records,
    scan_of_large_messages,
    settling_a_full_realm,
    pruning_a_full_realm,
    pruning_large_messages,
    commit_with_many_welcomes,
    largest_mail,
    export,
    backup,
)


async def perform(served, tokens, work, status, connections=1):
    """Send requests that must be answered like `status`; with no status, run a command.

    Sessions end with the process, so the first of `tokens` is replaced by the second.
    """
    if status is None:
        arguments = (*work, "--data-dir", served.data_dir)
        return (await asyncio.to_thread(command, *arguments, cores=CORES[-1:]))[0]

    requests, answers = (request.replace(*tokens, 1) for request in work), []
    result = await load.drive(served.url, requests, connections, check=lambda *a: answers.append(a))
    assert len(answers) == len(work), result.statuses
    for answered, _, body in answers:
        assert answered // 100 == status // 100 and b'"problem":' not in body, body[-500:]
    return result.seconds


async def beside(bystander, work, linger):
    """What `work` returns, and the longest waits meanwhile of a writer and a reader, in ms."""
    url, client, busy = bystander.client.url, bystander.client, True
    sample, submit = await bystander.compose("hi"), await load.framer(client, "POST", load.EVENTS)
    writes = (
        submit({"event": bystander.sign(sample.kind, sample.json["payload"]).json})
        for _ in itertools.count()
    )
    query = {"realm_id": bystander.id, "stream_ref": bystander.ref, "before_position": None}
    reads = itertools.repeat((await load.framer(client, "POST", SCAN))(query | {"limit": 1}))
    probes = asyncio.gather(
        *(load.drive(url, itertools.takewhile(lambda _: busy, one), 1) for one in (writes, reads))
    )
    await asyncio.sleep(0.1)
    try:
        result = await work
        await asyncio.sleep(linger)  # For what goes on in the background.
    finally:
        busy = False
    return result, [probe.all_ok().percentile(100) for probe in await probes]


async def run(run):
    for case in CASES:
        with server() as served:
            async with (
                Client(served.url, Key.generate()) as client,
                Client(served.url, Key.generate()) as other,
            ):
                bystander, realm = (
                    await other.create_realm("Beside"),
                    await client.create_realm("B"),
                )
                plan = await case(Stage(run=run, served=served, client=client, realm=realm))
                lapsed = await client.connection.token()
                served.stop()
                with Server(served.data_dir, listen=served.listen) as again:
                    await bystander.send("Warm")
                    await client.mail.devices()  # Signs in again.
                    tokens = lapsed.encode(), (await client.connection.token()).encode()
                    work = perform(again, tokens, *plan)
                    seconds, (write, read) = await beside(bystander, work, run.seconds / 3)
        name = f"Longest wait beside: {case.__name__.replace('_', ' ')}"
        note = f"writer {write:.0f}, reader {read:.0f}; it took {seconds * 1000:,.0f}"
        run.report(name, max(write, read), "ms", under=100, note=note)
