"""Every operation through the Python client, at a usual size and at ten times that.

The inputs are awkward on purpose: text that isn't ASCII, 256 KiB messages, a writer at the end of
the longest chain of delegation, many members, and caches emptied by a restart.
"""

import os
import statistics
import time
from collections import defaultdict
from contextlib import AsyncExitStack, aclosing, contextmanager

from bench.harness import Server, server, text
from bench.moving import peer
from station import Client, Key, Station
from station.api.routes import OPERATIONS
from station.api.routes.handoff import HANDOFFS
from station.api.routes.mirrors import MIRRORS
from station.api.routes.recovery import RESTORED
from station.authority import cargo, feed
from station.client import Letter
from station.store.folder import read_key
from station.wire.bundle import EVIDENCE
from station.wire.canonical import dumps
from tests.mls.party import Person, Seat

ELSEWHERE = {
    "moving": ("start_handoff", "prepare_handoff", "accept_handoff"),
    "commands": ("call_off_handoff", "reopen", "import_archive"),
}
COLD = ("submit", "scan", "rows", "usage", "snapshot", "query_view", "list_realms", "mls_state")
SAME, MORE = 1, 10  # How much larger a job is in a world ten times the size.


def prose(size=1024):
    """About `size` bytes in several scripts."""
    line = "Grüße, Ελλάδα, 東京, \ufb01 🙂 "
    return text(16) + line * ((size - 16) // len(line.encode()))


async def drained(items):
    return [item async for item in items]


class World:
    """A Realm with `n` of most things, and the clients that use it, which outlive restarts."""

    async def build(self, stack, served, other, n):
        def user(key=None, url=served.url):
            return stack.enter_async_context(Client(url, key or Key.generate()))

        async def bring_in(inviter, role):
            await inviter.members.invite((client := await user()).key, role)
            return await client.join(inviter.id)

        self.other, self.made = other, defaultdict(list)
        self.operator = await user(read_key(served.data_dir))
        self.peer = await user(read_key(other.data_dir))
        self.abroad = await (await user(url=other.url)).create_realm("Abroad")
        self.client = client = await user()
        self.realm = self.deep = realm = await client.create_realm("Größe")
        await realm.admin.set_policy(direct_download_allowed=True)
        for role in ["admin"] * (client.limits.delegation_depth - 1) + ["writer"]:
            self.deep = await bring_in(self.deep, role)
        self.message, self.box = await realm.send(prose()), await client.mail.open()
        self.task = await realm.records.create("task", {"title": prose(80)})
        self.space = await realm.spaces.create("Ort")
        secret = await client.create_realm("Secret")
        self.seat = Seat(Person(secret), secret)
        await self.seat.create()
        for _ in range(n):
            member = await bring_in(realm, "writer")
            await member.reactions.add(self.message, "👍")
            await realm.circles.create(prose(60), [member.client.key])
            note = await realm.records.create("note")
            await realm.relations.create(note, "belongs_to", self.space)
            self.blob = await realm.blobs.upload(os.urandom(100_000), filename="größe.bin")
            await self.seat.add(Person(await bring_in(self.seat.scope, "writer")))
            await self.seat.person.publish()
            await client.create_realm(prose(60))
            await client.mail.send_batch(self.letters(5))
            await drained(realm.submit_many(self.record() for _ in range(10)))
            await drained(realm.send_many(prose() for _ in range(20)))
        self.large = await realm.send(prose(256 * 1024))
        self.quiet = await client.mail.open()  # It gets no mail, so no wake-up is ever sent.
        return self

    def record(self):
        fields = {"title": prose(80), "done": False}
        return self.realm.sign_object("morph", morph_kind="task", schema_refs=["t"], fields=fields)

    def letters(self, count):
        return [Letter(self.client.key.id, self.box.device_id, prose()) for _ in range(count)]

    async def fetch(self, path, body):
        data, headers = dumps(body), {"Content-Type": "application/json"}
        async with self.peer.request("POST", path, data=data, headers=headers) as response:
            await response.read()

    async def sign_in(self):
        async with Client(self.client.url, self.client.key) as client:
            await client.connection.token()

    async def hear(self):
        async with aclosing(self.realm.subscribe(after=self.large.position - 1)) as entries:
            await anext(entries)


def cases(w):
    """Each operation, perhaps with a variant, in an order that lets one use what another made."""
    client, realm, me, made, mls = w.client, w.realm, w.client.key.id, w.made, w.seat.mls
    here, device, gateway = {"realm_id": realm.id}, w.quiet.device_id, w.other.url + "/wake"
    abroad, source = {"realm_id": w.abroad.id}, {"peer": w.other.service_id}
    page = {"morph_kinds": ["task"], "order_by": [{"field": "fields.title"}]}

    def earlier():
        path = f"/_station/snapshots/{made['snapshot'][-1].json['snapshot_id']}"
        return client.call("GET", path, params=here)

    def revoke():
        return client.keypackages.revoke(w.seat.person.device.id, made["upload_keypackages"].pop())

    return {
        "describe": (SAME, client.connection.describe),
        "openapi": (SAME, lambda: client.call("GET", "/_station/openapi.json")),
        "sign_in": (SAME, w.sign_in),
        "scan": (SAME, lambda: drained(realm.history(before=w.large.position, limit=20))),
        "get_event": (SAME, lambda: w.deep.get(w.message.event_id)),
        "get_event 256 KiB": (SAME, lambda: w.deep.get(w.large.event_id)),
        "subscribe": (SAME, w.hear),
        "snapshot": (MORE, realm.snapshot),
        "earlier_snapshot": (MORE, earlier),
        "rows": (SAME, lambda: realm.members.get(me)),
        "rows of all members": (MORE, realm.members.all),
        "usage": (MORE, realm.usage),  # It counts each row that the caller can see.
        "bundle": (SAME, realm.verifier.refresh),
        "list_realms": (MORE, client.realms),
        "list_circles": (MORE, realm.circles.all),
        "list_grants": (SAME, lambda: realm.grants.of(w.deep.client.key)),
        "query_view": (MORE, lambda: realm.views.page(page, limit=20)),
        "list_relations": (MORE, lambda: realm.relations.find(w.space)),
        "get_reactions": (MORE, lambda: realm.reactions.of(w.message)),
        "mirror_log": (MORE, lambda: w.fetch(feed.LOG, here | {"after": None})),
        "mirror_part": (
            MORE,
            lambda: w.fetch(cargo.PATH, here | {"part": "uploads", "after": 0}),
        ),
        "mirror_commits": (
            SAME,
            lambda: w.fetch(feed.COMMITS, here | {"positions": {realm.id: 1}}),
        ),
        "mirror_blob": (SAME, lambda: w.fetch(feed.BLOB, here | {"blob_ref": w.blob.ref})),
        "mirror_realms": (MORE, lambda: w.fetch(feed.REALMS, {})),
        "mirror_ack": (SAME, lambda: w.fetch(feed.ACK, here | {"commits": 1})),
        "submit": (SAME, lambda: realm.send(prose())),
        "submit delegated": (SAME, lambda: w.deep.send(prose())),
        "submit 256 KiB": (SAME, lambda: realm.send(prose(256 * 1024))),
        "submit redaction": (SAME, lambda: realm.redact(made["submit 256 KiB"].pop())),
        "submit record": (SAME, lambda: realm.records.update(w.task, {"title": prose(80)})),
        "submit invite": (SAME, lambda: realm.members.invite(Key.generate())),
        "submit Circle": (SAME, lambda: realm.circles.create("Kreis")),
        "submit Realm": (SAME, lambda: client.create_realm("Neu")),
        "submit MLS Commit": (MORE, w.seat.commit),
        "pipeline of 32": (SAME, lambda: drained(realm.send_many(prose() for _ in range(32)))),
        "open_device": (SAME, client.mail.open),
        "list_devices": (SAME, client.mail.devices),
        "close_device": (SAME, lambda: made["open_device"].pop().close()),
        "send_mail": (SAME, lambda: client.mail.send_batch(w.letters(1))),
        "send_mail of 20": (SAME, lambda: client.mail.send_batch(w.letters(20))),
        "read_mail": (SAME, lambda: w.box.read(limit=10)),
        "acknowledge_mail": (SAME, lambda: w.box.acknowledge(made["read_mail"].pop())),
        "upload_keypackages": (SAME, w.seat.person.publish),
        "keypackage_stock": (SAME, client.keypackages.available),
        "claim_keypackages": (SAME, lambda: mls.claim(me)),
        "revoke_keypackages": (SAME, revoke),
        "mls_commits": (SAME, lambda: mls.catch_up(w.seat.group.context.epoch - 1)),
        "mls_state": (MORE, mls.public_state),
        "register_device": (SAME, lambda: client.push.register(device, gateway, "key")),
        "submit_private": (SAME, lambda: client.push.set_route("main", made["register_device"][0])),
        "push_status": (SAME, lambda: client.push.targets(device)),
        "unregister_device": (SAME, lambda: client.push.unregister(made["register_device"].pop())),
        "upload": (SAME, lambda: realm.blobs.upload(os.urandom(100_000))),
        "download": (SAME, lambda: realm.blobs.read(w.blob)),
        "download HEAD": (SAME, lambda: realm.blobs.info(w.blob.ref)),
        "presign": (SAME, lambda: realm.blobs.presign(w.blob)),
        "list_blobs": (MORE, realm.blobs.list),
        "delete_blob": (SAME, lambda: realm.blobs.delete(made["upload"].pop())),
        "show_evidence": (
            SAME,
            lambda: client.call("POST", EVIDENCE, here | {"commits": [w.message.commit]}),
        ),
        "read_evidence": (SAME, realm.evidence),
        "peer_realms": (
            SAME,
            lambda: w.operator.call("POST", "/_station/operator/peer-realms", source),
        ),
        "list_mirrors": (MORE, lambda: w.operator.call("GET", MIRRORS)),
        "handoff_status": (SAME, lambda: w.operator.call("GET", HANDOFFS, params=here)),
        "restored": (SAME, lambda: w.operator.call("GET", RESTORED)),
        "add_mirror": (SAME, lambda: w.operator.call("POST", MIRRORS, abroad | source)),
        "remove_mirror": (SAME, lambda: w.operator.call("DELETE", MIRRORS, params=abroad)),
    }


def check_coverage(table):
    timed = {name.split()[0] for name in table}.union(*ELSEWHERE.values())
    assert not (odd := timed ^ {operation.name for operation in OPERATIONS}), odd


@contextmanager
def peers():
    """Two servers that know each other. The first may take the second for a push gateway."""
    with server() as one, server() as two:
        one.stop()
        two.stop()
        config = f'{peer(two)}\naccess.push_gateways = ["{two.url}/wake"]'
        with (
            Server(one.data_dir, listen=one.listen, config=config) as served,
            Server(two.data_dir, listen=two.listen, config=peer(one)) as other,
        ):
            served.config = served.data_dir.with_suffix(".toml")
            yield served, other


async def milliseconds(call, results):
    started = time.perf_counter()
    results.append(await call())
    return (time.perf_counter() - started) * 1000


async def time_all(world, table, times, served=None):
    """The median milliseconds of each, and the mean of the server's CPU."""
    clock = (~served.process.pid << 3) | 2 if served else time.CLOCK_PROCESS_CPUTIME_ID
    figures = {}
    for name, (_, call) in table.items():
        count = 1 if name.endswith("_mirror") else times  # There is one Realm to mirror.
        cpu = time.clock_gettime(clock)  # As from clock_getcpuclockid: far finer than /proc.
        taken = [await milliseconds(call, world.made[name]) for _ in range(count)]
        figures[name] = statistics.median(taken), (time.clock_gettime(clock) - cpu) * 1000 / count
    return figures


async def measure(n, times):
    with peers() as (served, other):
        async with AsyncExitStack() as stack:
            world = await World().build(stack, served, other, n)
            check_coverage(table := cases(world))
            apart, cold = await time_all(world, table, times, served), {}
            served.stop()
            for name in COLD:
                with Server(served.data_dir, "--config", served.config, listen=served.listen):
                    await world.client.mail.devices()  # Connects and signs in again.
                    cold[name] = await milliseconds(table[name][1], [])
            async with Station(served.data_dir, listen=served.listen, config=served.config):
                world.quiet = await world.client.mail.open()  # With its own quota of route changes.
                embedded = await time_all(world, cases(world), times)
    return {
        name: (job, *apart[name], embedded[name][0], cold.get(name))
        for name, (job, _) in table.items()
    }


def outgrows(job, usual, large):
    """With allowance for noise, which is most of a call of under a millisecond."""
    return large > 1.5 * job * usual + 0.5


async def run(run):
    sizes, times = ((1, 3), 2) if run.quick else ((10, 100), 7)
    usual, large = [await measure(n, times) for n in sizes]
    heads = ("client", "server CPU", "embedded", "cold")
    print(f"  {'ms, usual and x10':<22}", *(f"{head:>15}" for head in heads), " growth  job")
    flagged = []
    for name, (job, *small) in usual.items():
        pairs = list(zip(small, large[name][1:], strict=True))
        if outgrows(job, *pairs[0]) and outgrows(job, *pairs[2]):
            flagged.append(name)
        cells = (f"{a:7.1f} {b:7.1f}" if a is not None else " " * 15 for a, b in pairs)
        growth, flag = pairs[0][1] / pairs[0][0], " OUTGROWS IT" * (name in flagged)
        print(f"  {name:<22}", *cells, f"{growth:7.1f} {job:4}{flag}")
    for suite, names in ELSEWHERE.items():
        print(f"  In the suite `{suite}`: {', '.join(names)}")
    name = "Operations that grow faster than their job"
    run.report(name, len(flagged), under=1, note=", ".join(flagged))
