"""Two Stations pass a Realm to and fro under traffic, while things go wrong at random.

FAULTS=500 makes it the full run, and FAULT_SEED another sequence.
"""

import asyncio
import json
import logging
import os
import random
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import count

import pytest

from station import Refusal, Unreachable
from station.authority import cargo, feed, takeover
from station.wire.schema import stream_of
from tests.moving.sites import until
from tests.support import collect

resource = pytest.importorskip("resource")

log = logging.getLogger(__name__)

FAULTS = int(os.environ.get("FAULTS", 16))
SEED = int(os.environ.get("FAULT_SEED", 1))
KINDS = {
    "kill": 1,
    "failed write": 2,
    "lost request": 2,
    "lost answer": 3,
    "duplicate": 3,
    "late": 3,
}
PATHS = ("/_arkret/self/events", feed.LOG, cargo.PATH, takeover.PREPARE, takeover.ACCEPT)
PASSING = {"realm_read_only", "cas_conflict", "handoff_signed", "handoff_not_agreed"}


class Run:
    def __init__(self, sites):
        self.sites = sites
        self.random = random.Random(SEED)
        self.done = Counter()
        self.during_handoff = 0
        self.receipts = []
        self.blobs = Counter()
        self.signed = defaultdict(set)  # The ID of every Commit that left a Station, by its place.
        self.handing = self.ending = False
        self._next = None  # A fault waiting for a request to strike: its kind, path and event.
        self._late, self._arriving = [], []
        for site in sites:
            site.relay.tamper = self._tamper

    async def _tamper(self, path, forward):
        async def ask():
            answer = await forward()
            if answer is not None and answer.body and answer.content_type == "application/json":
                json.loads(answer.body, object_hook=self._note)
            return answer

        kind = None
        if self._next and path.startswith(self._next[1]):
            (kind, _, struck), self._next = self._next, None
            struck.set()
        if kind == "lost request":
            return None
        if kind == "late":  # Its sender gives up on it, and it arrives after later ones.
            self._late.append(ask)
            return None
        if kind == "duplicate":
            self._late.append(ask)
            return (await asyncio.gather(ask(), ask()))[0]
        answer = await ask()
        return None if kind == "lost answer" else answer

    def _note(self, found):
        if "previous_commit_ref" in found:
            place = stream_of(found["stream_ref"]), found["stream_position"]
            self.signed[place].add(found["commit_id"])
        return found

    async def strike(self):
        """Each fault waits a while for a request of a chosen kind, and strikes with that."""
        (kind,) = self.random.choices(list(KINDS), KINDS.values())
        site, path = self.random.choice(self.sites), self.random.choice(PATHS)
        self._next = (kind, path, struck := asyncio.Event())
        with suppress(TimeoutError):
            await asyncio.wait_for(struck.wait(), 0.6)
        if not struck.is_set():
            self._next = (kind, "/", struck)
            await struck.wait()
        self.during_handoff += self.handing
        if kind == "kill":
            await site.restart()
        elif kind == "failed write":
            pid, limit = site.station.process.pid, resource.RLIMIT_FSIZE
            before = resource.prlimit(pid, limit)
            resource.prlimit(pid, limit, (0, before[1]))
            await asyncio.sleep(0.1)
            resource.prlimit(pid, limit, before)
        self.done[kind] += 1
        log.info("%s", dict(self.done))
        self.random.shuffle(self._late)
        while len(self._late) > 2:
            self._arriving.append(asyncio.create_task(self._late.pop()()))

    async def settle(self):
        await asyncio.gather(*self._arriving, *(ask() for ask in self._late))

    async def persist(self, attempt):
        """Try until it works. Only what a fault or a move explains may go wrong."""
        while True:
            try:
                return await attempt()
            except Unreachable:
                pass
            except Refusal as refusal:
                if not (refusal.retryable or refusal.reason in PASSING):
                    raise
            await asyncio.sleep(0.05)

    async def write(self, scope):
        for number in count():
            event = await self.persist(lambda: scope.compose("hello"))
            self.receipts.append(await self.persist(lambda event=event: scope.submit(event)))
            if number % 100 == 0:
                await self.persist(lambda number=number: scope.blobs.upload(b"%d" % number))
                self.blobs[scope.id] += 1
            if self.ending:
                return
            await asyncio.sleep(0.1)

    async def hand_over(self, realm):
        old, new = self.sites
        choices = random.Random(SEED)
        while not self.ending:
            await asyncio.sleep(0.2)
            await self.persist(lambda new=new: realm.allow_handoff(new.id))
            self.handing = True
            await self.persist(lambda old=old, new=new: old.begin(realm, new))
            if choices.random() < 0.25:
                await asyncio.sleep(choices.uniform(0, 0.1))
                with suppress(Refusal, Unreachable):
                    await old.call_off(realm)
            status = await self.persist(lambda old=old: old.ended(realm))
            self.handing = False
            self.done["handoffs" if status["governor"] == new.id else "called off"] += 1
            if status["governor"] == new.id:
                old, new = new, old
        return old, new


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs prlimit, to make writes fail")
@pytest.mark.timeout(120 + 3 * FAULTS)
async def test_no_receipt_is_lost_and_no_position_signed_twice(make_sites, connect, open_at):
    sites = await make_sites(2, process=True)
    realm = await (await connect(sites[0], retries=0)).create_realm("Notes")
    guest = await connect(sites[0], retries=0)
    await realm.members.invite(guest.key, "writer")
    joined, circle = await guest.join(realm.id), await realm.circles.create("Plans")
    await circle.default_strand()
    run = Run(sites)
    async with asyncio.TaskGroup() as tasks:
        for scope in (joined, circle):
            tasks.create_task(run.write(scope))
        handing = tasks.create_task(run.hand_over(realm))
        for _ in range(FAULTS):
            await run.strike()

        async def moved():
            return run.done["handoffs"]

        await until(moved)
        run.ending = True
    governor, mirror = handing.result()
    await run.settle()
    await mirror.level(realm, governor)
    print(f"{dict(run.done)}; {run.during_handoff} in a handoff; {len(run.receipts)} receipts")

    assert [(await site.held(realm))["standing"] for site in (governor, mirror)] == [
        "governing",
        "mirror",
    ]
    final = await open_at(governor, realm)
    log = {entry.event_id: entry.commit for entry in await collect(await final.backfill({}))}
    assert all(log[receipt.event_id] == receipt.commit for receipt in run.receipts)
    assert all(len(commit_ids) == 1 for commit_ids in run.signed.values())
    for scope in (final, await final.circles.get(circle.id)):
        assert len(await scope.blobs.list()) == run.blobs[scope.id]
    assert await final.evidence() == []
    heads = [[one.heads for one in await site.verify()] for site in sites]
    assert heads[0] == heads[1]
