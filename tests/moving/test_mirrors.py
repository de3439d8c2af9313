"""A mirror holds all of a Realm, shows each reader only their share, and trusts no byte."""

import cbor2
import pytest

from station.api.routes.mirrors import MIRRORS
from station.authority import cargo, feed
from station.wire import cbor
from tests.moving.sites import until
from tests.support import collect, refused, texts

FP = "failed_precondition"


async def test_reads_go_on_without_the_governor(pair, notes, open_at, connect):
    governor, mirror = pair
    reader = await connect(governor)
    await notes.members.invite(reader.key, "reader")
    await reader.join(notes.id)
    circle = await notes.circles.create("Hidden")
    await circle.send("secret")
    first = await notes.send("before")
    await mirror.mirror(notes, governor)
    blob, hidden = await notes.blobs.upload(b"x" * 700_000), await circle.blobs.upload(b"hidden")
    await notes.send("after")
    await mirror.level(notes, governor)
    await governor.stop()
    await mirror.restart()

    copy = await open_at(mirror, notes, reader.key)
    assert await texts(copy) == ["before", "after"]
    assert (await copy.get(first.event_id)).commit == first.commit
    assert await copy.blobs.read(blob) == b"x" * 700_000
    with refused("not_found"):
        await copy.blobs.read(hidden)
    with refused("not_found"):
        await texts(type(circle)(copy, circle.id))
    owned = await open_at(mirror, notes)
    assert await texts(type(circle)(owned, circle.id)) == ["secret"]
    with refused("not_found"):
        await texts(await open_at(mirror, notes, (await connect(mirror)).key))

    for attempt in (owned.send("no"), owned.snapshot(), owned.blobs.upload(b"no")):
        with refused(FP, "realm_read_only") as caught:
            await attempt
        assert caught.value.extra["governor"] == {"service_id": governor.id, "urls": [governor.url]}
    await mirror.verify()


async def test_a_subscriber_at_the_mirror_hears_new_commits(pair, notes, open_at):
    governor, mirror = pair
    await mirror.mirror(notes, governor)
    entries = (await open_at(mirror.station, notes)).subscribe(after=await notes.head())
    await notes.send("news")
    assert (await anext(entries)).text == "news"
    await entries.aclose()


async def test_erasures_reach_the_mirror(pair, notes):
    governor, mirror = pair
    await notes.redact(await notes.send("erased-before-mirroring"))
    old = await notes.send("erased-by-pruning")
    gone = await notes.send("erased-by-redaction", attachments=[b"erased-attachment"])
    loose = await notes.blobs.upload(b"erased-blob")
    await mirror.mirror(notes, governor)
    erased = [b"erased-by-pruning", b"erased-by-redaction", b"erased-attachment", b"erased-blob"]
    assert all(map(mirror.holds, erased))
    await notes.blobs.delete(loose)
    await notes.redact(gone)
    await notes.prune(old.position + 1)

    async def clean():
        return not mirror.holds(b"erased-")

    await until(clean)
    await mirror.level(notes, governor)
    await mirror.verify()


async def test_lag_is_reported_at_both_ends(pair, notes):
    governor, mirror = pair
    await mirror.mirror(notes, governor)

    async def behind(count):
        return [lag["behind"] for lag in await governor.lags()] == [count]

    await until(lambda: behind(0))
    await mirror.stop()
    await collect(notes.send_many(list("abc")))
    assert await behind(3)
    assert (await governor.station.authority.gauges())["station_mirror_lag_commits"] == 3
    await governor.stop()
    await mirror.start()
    assert "cannot reach" in (await mirror.failure()).detail
    await governor.start()
    await until(lambda: behind(0))


async def test_pages_follow_one_another_across_streams(make_sites, connect):
    def small_pages(governor, mirror):
        governor.settings["limits"] = {"scan_page_commits": 3}

    governor, mirror = await make_sites(2, adjust=small_pages)
    realm = await (await connect(governor)).create_realm("Notes")
    sidecar = await realm.sidecar()
    sent = [await scope.send("hello") for _ in range(4) for scope in (realm, sidecar)]
    for number in range(5):
        await realm.blobs.upload(b"%d" % number)
    await realm.redact(sent[0])
    await mirror.mirror(realm, governor)
    assert [one.heads for one in await mirror.verify()] == [
        o.heads for o in await governor.verify()
    ]
    assert len(list(mirror.folder.glob("blobs/??/*"))) == 5


async def test_only_named_peers_and_the_operator_are_served(make_sites, connect):
    def one_sided(governor, mirror):
        governor.settings["access"]["peers"] = []

    governor, mirror = await make_sites(2, adjust=one_sided)
    owner = await connect(governor)
    realm = await owner.create_realm("Notes")
    await mirror.follow(realm, governor)
    failure = await mirror.failure()
    assert failure.reason == "not_a_peer"
    assert mirror.key.did in failure.detail
    with refused(FP, "peer_unknown"):
        await governor.follow(realm, mirror)
    assert not mirror.relay.paths
    with refused("capability_denied", "not_a_peer"):
        await owner.call("POST", feed.LOG, {"realm_id": realm.id, "after": None})
    with refused("capability_denied", "not_operator"):
        await owner.call("GET", MIRRORS)


async def test_a_mirror_gets_no_welcomes(pair, notes, connect):
    peer = await connect(pair[0], pair[1].key)
    with refused("capability_denied"):
        await peer.call("POST", cargo.PATH, {"realm_id": notes.id, "part": "welcomes", "after": 0})


def _altered(page):
    page["records"][-1][0] = page["records"][-1][0].replace(b"honest", b"forged")


def _gap(page):
    del page["records"][-2]


def _shapeless(page):
    page["records"][-1] = 7


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (_altered, "schema_violation"),
        (_gap, "dependency_missing"),
        (_shapeless, "schema_violation"),
    ],
)
async def test_a_false_page_is_not_stored(pair, notes, change, code):
    governor, mirror = pair
    await notes.send("honest")

    async def tamper(path, ask):
        answer = await ask()
        if path == feed.LOG:
            change(page := cbor2.loads(answer.body))
            answer.body = cbor.dumps(page)
        return answer

    governor.relay.tamper = tamper
    await mirror.follow(notes, governor)
    assert (await mirror.failure()).code == code
    assert not await mirror.held(notes)
    governor.relay.tamper = None
    await mirror.level(notes, governor)


async def test_a_false_blob_is_not_stored(pair, notes):
    governor, mirror = pair
    await notes.blobs.upload(b"honest")

    async def tamper(path, ask):
        answer = await ask()
        if path == feed.BLOB:
            answer.body = b"forged"
        return answer

    governor.relay.tamper = tamper
    await mirror.follow(notes, governor)
    assert (await mirror.failure()).code == "digest_mismatch"
    assert not list(mirror.folder.glob("blobs/??/*"))


async def test_removing_a_mirror_deletes_the_copy(pair, notes, open_at, connect):
    governor, mirror = pair
    kept = await (await connect(mirror)).create_realm("Kept")
    sent = await notes.send("removed-text", attachments=[b"removed-blob"])
    await mirror.mirror(notes, governor)
    copy = await open_at(mirror, notes)
    with refused(FP, "realm_governed_here"):
        await governor.ask("DELETE", MIRRORS, realm_id=notes.id)
    await mirror.ask("DELETE", MIRRORS, realm_id=notes.id)
    with refused("not_found"):
        await copy.get(sent.event_id)
    assert await governor.lags() == await mirror.lags() == []

    async def clean():
        return not mirror.holds(b"removed-")

    await until(clean)
    await mirror.restart()
    await kept.send("still written")
    await mirror.mirror(notes, governor)
    assert (await copy.get(sent.event_id)).text == "removed-text"
    assert len(await mirror.verify()) == 2
