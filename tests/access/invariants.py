"""What must be true of a Station at any point of a walk."""

import asyncio
import json
from collections import defaultdict
from contextlib import suppress
from itertools import product

import rfc8785

from station.client.circles import Circle
from station.client.live import SUBSCRIBE
from station.client.objects import QUERY
from station.client.realm import SNAPSHOT
from station.client.scope import Scope
from station.client.structure import RELATIONS
from station.realm import snapshot
from station.wire.ids import content_id, retype
from station.wire.refusal import Refusal
from station.wire.schema import stream_of, stream_ref
from tests.access.helpers import problem_of
from tests.access.walk import TITLE
from tests.support import collect

BUDGET = 100_000  # Small enough that a walk settles by policy, or else meets the budget.
NO_BLOB = "ak:blob:sha256:" + "0" * 64
ROW_KINDS = (
    "message_revision",
    "morph",
    "circle",
    "circle_member_state",
    "sidecar",
    "_circle_name",
)


async def maximal_snapshot(station, walk):
    """The stored rows and heads in a real snapshot's frame, checked against the guard."""
    realm_id, core = walk.model.realm.id, station.authority.core
    stored = await core.read(lambda tables: tables.realm(realm_id).project())
    whole = await walk.owner.client.call("GET", SNAPSHOT, params={"realm_id": realm_id})
    whole["current_state_entries"] = [row.json for row in stored.every_row() if row.public]
    heads = whole["visible_stream_heads"] = []
    floors = whole["retention_and_history_floor"]["stream_floors"] = []
    for stream in stored.streams():
        if stream.commit_id:
            place, ref = walk.model.places[stream.id], stream_ref(realm_id, stream.id)
            head = {"commit_id": stream.commit_id, "stream_position": stream.position}
            heads.append(head | {"stream_ref": ref})
            widest = stream.position if place.since_join else place.pruned
            floors.append({"oldest_position": widest, "stream_ref": ref})
    guarded = await core.write(lambda txn: snapshot.measure(txn.realm(realm_id), 0, core.key.id))
    assert guarded == len(rfc8785.dumps(whole)) <= BUDGET
    return whole, guarded


async def check_snapshot(walk, user, whole, size):
    """The user's snapshot is the maximal one less what the model says that they may not see."""
    model, own = walk.model, (await walk.handles[user].snapshot()).json
    assert len(rfc8785.dumps(own)) <= size
    floors = {place.id: model.floor(place, user) for place in model.places.values()}
    heads = [
        h for h in whole["visible_stream_heads"] if floors[stream_of(h["stream_ref"])] is not None
    ]
    assert sorted(own["visible_stream_heads"], key=str) == sorted(heads, key=str)
    assert {
        stream_of(floor["stream_ref"]): floor["oldest_position"]
        for floor in own["retention_and_history_floor"]["stream_floors"]
    } == {(stream := stream_of(head["stream_ref"])): floors[stream] for head in heads}

    created = {
        r.object_id("message"): r.position for p in model.places.values() for r in p.receipts
    }
    unknown = [place.id for place in model.places.values() if not model.knows(place, user)]

    def shown(row):
        floor = floors[stream_of(row["source_stream_ref"])]
        if floor is None or any(place_id in str(row) for place_id in unknown):
            return False
        selector = row["selector"]
        return selector["kind"] != "message_revision" or created[selector["message_id"]] >= floor

    expected = filter(shown, whole["current_state_entries"])
    assert sorted(own["current_state_entries"], key=str) == sorted(expected, key=str)
    return own


def assert_silent(walk, user, told):
    """Nothing of the content or the positions of a place that the user is outside."""
    for number, place in enumerate(walk.model.places.values()):
        if walk.model.floor(place, user) is None:
            secrets = [place.secret, *(receipt.commit_id for receipt in place.receipts)]
            assert not [secret for secret in secrets if secret in told]
        if not walk.model.knows(place, user):
            assert f"{TITLE}-{number}-only" not in told


async def subscription(realm, **query):
    """The entries of one subscription, until it ends or has caught up."""
    params = {"realm_ids": realm.id, **query}
    async with realm.client.request("GET", SUBSCRIBE, params=params, retry=False) as response:
        async for line in response.content:
            frame = json.loads(line)
            if frame["kind"] == "catchup_complete":
                return
            if frame["kind"] == "committed_event":
                yield frame["payload"]


class Listeners:
    """Keeps each member subscribed to the whole Realm."""

    def __init__(self, walk):
        self.walk = walk
        self.heard = defaultdict(set)  # By principal: the IDs of Commits.
        self.tasks = {}

    def renew(self):
        for user in self.walk.model.realm.joined:
            if user not in self.tasks or self.tasks[user].done():
                self.tasks[user] = asyncio.create_task(self._listen(user))

    async def _listen(self, user):
        with suppress(Refusal):  # The user has left meanwhile.
            async for view in subscription(self.walk.handles[user]):
                self.heard[user].add(view["commit"]["commit_id"])

    async def close(self):
        for task in self.tasks.values():
            task.cancel()
        await asyncio.gather(*self.tasks.values(), return_exceptions=True)

    def check(self):
        """Nobody has heard what was committed in a place since they were last in it."""
        model = self.walk.model
        for (user, heard), place in product(self.heard.items(), model.places.values()):
            if model.floor(place, user) is None:
                since = place.receipts[place.left.get(user, 0) :]
                assert not heard.intersection(receipt.commit_id for receipt in since)


async def read_everything(walk, user):
    """The answer to every read that is open to a member."""
    realm, told, files = walk.handles[user], [], []
    for place in walk.model.places.values():
        if (floor := walk.model.floor(place, user)) is not None:
            scope = walk.scope(user, place)
            entries = await collect(scope.history())
            assert [e.position for e in entries] == list(range(floor, await scope.head() + 1))
            told += [entry.view for entry in entries]
            files += await scope.blobs.list()
        else:
            await check_as_if_absent(walk, user, place)
    replayed = [view async for view in subscription(realm, catchup="true")]
    assert sorted(replayed, key=str) == sorted(told, key=str)
    told += files
    told += [await realm.rows(kind) for kind in ROW_KINDS]
    queries = {QUERY: {"object_types": ["morph", "strand", "space", "view"]}, RELATIONS: {}}
    for path, query in queries.items():
        body = {"realm_id": realm.id, "query": query, "limit": 1000}
        page = await realm.client.call("POST", path, body)
        assert page["total"] == len(page["items"])
        told.append(page)
    return told


async def check_as_if_absent(walk, user, place):
    """Reads and writes aimed at a hidden place get the answers for one that doesn't exist."""
    realm, absent = walk.handles[user], content_id("event", b"absent")
    inner = walk.random.choice(place.receipts).event_id if place.receipts else absent

    async def answers(place_id, event_id, blob):
        scope = (Circle if place.noun == "circle" else Scope)(realm, place_id)
        attempts = [
            collect(scope.history(after=10_000)),
            scope.head(),
            scope.prune(10_000),
            scope.blobs.list(),
            scope.blobs.upload(b"pushed in"),
            realm.blobs.read(blob),
            realm.blobs.presign(blob),
            collect(subscription(realm, stream_ids=place_id)),
            realm.get(event_id),
            realm.redact(event_id),
            realm.records.delete(retype(event_id, "morph")),
            realm.views.run(retype(event_id, "view")),
        ]
        return [*[await problem_of(a) for a in attempts], await realm.reactions.of(event_id)]

    nothing = await answers(retype(absent, place.noun), absent, NO_BLOB)
    assert await answers(place.id, inner, walk.random.choice(place.blobs or [NO_BLOB])) == nothing


async def check_user(walk, user, whole, size):
    model, realm = walk.model, walk.handles[user]
    if user not in model.realm.joined:
        for read in (realm.snapshot(), collect(realm.history()), realm.circles.all()):
            assert (await problem_of(read))["status"] == 404
        return
    told = str([await check_snapshot(walk, user, whole, size), await read_everything(walk, user)])
    circles = await realm.circles.all()
    assert_silent(walk, user, told + str(circles) + str(await realm.grants.of(walk.anyone())))
    known = {place.id for place in model.places.values() if model.knows(place, user)}
    assert {place_id for place_id in model.places if place_id in told} == known
    assert {c.id for c in circles if c.circle} == {id for id in known if ":circle:" in id}
