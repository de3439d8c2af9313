"""An Event's limits over a real socket: each at its value and one past it, taking no position."""

import copy
import random

import pytest

from station.client.scope import EVENTS
from station.registry import defaults
from station.wire.event import sign_event
from station.wire.ids import hashed_id
from tests.support import collect, refused, texts

LIMITS = defaults().limits
SCAN = "/_arkret/self/streams/scan"


@pytest.fixture
async def message(client, realm):
    """Signs a message with none of the client's own checks."""
    strand = await realm.default_strand()

    def sign(text="", fields=None, **members):
        payload = {
            "strand_id": strand,
            "track_name": "discussion",
            "content": {"kind": "ak.content.text", "body": text},
            "metadata": {"fields": fields or {}},
        }
        kind = "ak.message.create"
        return sign_event(
            client.key, kind, realm.ref, realm.actor, payload, client.stamp(), **members
        )

    return sign


@pytest.fixture
def edge(raw, realm):
    """The Event past a limit is refused, and the one at it then takes the next position."""

    async def check(at, past, *problem, limit):
        [head] = await collect(realm.history(reverse=True, limit=1))
        (await raw.submit(past)).refused(*problem, limit=limit)
        assert (await raw.submit(at)).ok()["commit"]["stream_position"] == head.position + 1
        assert (await collect(realm.history()))[-1].event_id == at.id

    return check


async def test_event_bytes(message, edge):
    room = LIMITS.event_bytes - len(message(fields={"pad": ""}).raw)
    at, past = (message(fields={"pad": "x" * size}) for size in (room, room + 1))
    assert len(at.raw) == LIMITS.event_bytes
    await edge(at, past, 413, "payload_too_large", limit="event_bytes")


async def test_inline_text_bytes(message, edge):
    text = "é" * (LIMITS.inline_text_bytes // 2)
    await edge(
        message(text), message(text + "x"), 413, "payload_too_large", limit="inline_text_bytes"
    )


async def test_event_depth_and_the_snapshot_that_carries_it(message, edge, realm):
    nested = []
    for _ in range(LIMITS.event_depth - 5):  # The Event, its payload, metadata and fields.
        nested = [nested]
    at, past = message(fields={"a": nested}), message(fields={"a": [nested]})
    await edge(at, past, 422, "schema_violation", "structure_depth_exceeded", limit="event_depth")
    assert await realm.snapshot()


@pytest.mark.parametrize(
    ("limit", "kind", "role"),
    [("semantic_refs", "event", "parent_event"), ("authorized_by_refs", "grant", "authorized_by")],
)
async def test_reference_counts(message, edge, limit, kind, role):
    refs = [
        {"id": hashed_id(kind, n.to_bytes(32)), "role": role, "critical": False}
        for n in range(getattr(LIMITS, limit) + 1)
    ]
    at, past = message(semantic_refs=refs[:-1]), message(semantic_refs=refs)
    await edge(at, past, 413, "limit_exceeded", limit=limit)


async def test_events_per_submit(raw, realm, message):
    events = [{"event": message(text).json} for text in "ab"]
    answer = await raw.call("POST", EVENTS, {"events": events})
    answer.refused(413, "limit_exceeded", limit="events_per_submit")
    assert await texts(realm) == []


async def test_scan_page_commits(raw, realm):
    def scan(limit):
        body = {"realm_id": realm.id, "stream_ref": realm.ref, "after_position": None}
        return raw.call("POST", SCAN, body | {"limit": limit})

    (await scan(LIMITS.scan_page_commits)).ok()
    (await scan(LIMITS.scan_page_commits + 1)).refused(
        413, "limit_exceeded", limit="scan_page_commits"
    )
    for limit in (0, -1, "1", True, None):
        (await scan(limit)).refused(422, "schema_violation")


async def test_commit_bytes_can_be_lowered(make_station, connect):
    client = await connect(await make_station({"limits": {"commit_bytes": 500}}))
    with refused("payload_too_large", limit="commit_bytes"):
        await client.create_realm("Notes")


async def test_counter_max_can_be_lowered(make_station, connect):
    realm = await (await connect(await make_station({"limits": {"counter_max": 12}}))).create_realm(
        "N"
    )
    while (await realm.send("fits")).position < 12:
        pass
    with refused("limit_exceeded", limit="counter_max"):
        await realm.send("one more")


async def test_forbidden_members_at_the_root(raw, realm, message):
    names = "unsigned producer_revision hlc domain_refs commit_authorization_state commit_base"
    for name in [*names.split(), "preconditions", "expected_revision", "requirements"]:
        assert (
            name
            in (await raw.submit(message(**{name: 1}))).refused(422, "schema_violation")["detail"]
        )
    assert await texts(realm) == []


def places(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value)
    for name, child in children:
        yield (*path, name)
        if isinstance(child, dict | list):
            yield from places(child, (*path, name))


def damaged(body, rng):
    """Copies of `body`, each with one member replaced by something that doesn't belong there."""
    for path in places(body):
        for junk in rng.sample([None, True, -1, 2**53 - 1, "", "\0", [], [[]], {}, {"kind": 1}], 3):
            holder = changed = copy.deepcopy(body)
            for name in path[:-1]:
                holder = holder[name]
            if holder[path[-1]] != junk:
                holder[path[-1]] = junk
                yield changed


async def test_damaged_submissions_are_refused_and_take_no_position(raw, realm, message):
    event = message(
        "whole", semantic_refs=[{"id": message().id, "role": "after", "critical": False}]
    )
    before = await collect(realm.history())
    for body in damaged({"event": event.json}, random.Random(2)):
        assert 400 <= (await raw.call("POST", EVENTS, body)).status < 500, body
    assert len(await collect(realm.history())) == len(before)


async def test_signed_nonsense_and_damaged_reads_never_get_a_500(raw, client, realm, message):
    rng = random.Random(3)
    for payload in damaged(message("whole").payload, rng):
        event = sign_event(
            client.key, "ak.message.create", realm.ref, realm.actor, payload, client.stamp()
        )
        assert (await raw.submit(event)).status < 500, payload
    reads = {
        SCAN: {"realm_id": realm.id, "stream_ref": realm.ref, "after_position": 1, "limit": 1},
        "/_arkret/open/realm-authority/bundle": {"realm_id": realm.id, "nonce": "A" * 43},
    }
    for path, whole in reads.items():
        for body in damaged(whole, rng):
            assert (await raw.call("POST", path, body)).status < 500, body
    for tail in ("committed-events/%ff", "committed-events/ak:event:", "realm-state-snapshot/head"):
        assert 400 <= (await raw.call("GET", f"/_arkret/self/{tail}")).status < 500
