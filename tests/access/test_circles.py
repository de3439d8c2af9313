"""Circles and Sidecars: who gets in, and what everyone else is told."""

import pytest

from station.client.circles import Circle
from station.client.scope import Scope
from station.realm.directory import bucket
from station.wire.ids import content_id
from tests.access.helpers import SEND, failed, forbidden, hidden, key, over, problem_of
from tests.support import collect, refused, texts


@pytest.fixture
async def creator(realm, join):
    return await join(realm)


@pytest.fixture
async def member(realm, join):
    return await join(realm)


def handle(realm, circle):
    return Circle(realm, circle.id)


async def test_one_call_makes_a_circle_with_members(creator, member, guest):
    with failed("circle_member_must_be_realm_member"):
        await creator.circles.create("Refused", [guest.key])
    circle = await creator.circles.create("Private", [key(member)])
    theirs = await member.circles.get(circle.id)
    await theirs.send("inside")
    assert await texts(circle) == ["inside"]
    assert await texts(creator) == []
    assert [entry.position async for entry in circle.history()] == [0, 1, 2, 3]
    assert {found.id for found in await theirs.members()} == {key(creator).id, key(member).id}
    assert [(c.title, c.membership) for c in await member.circles.all()] == [("Private", "join")]
    assert (await member.snapshot()).heads.keys() == {member.id, circle.id}


@pytest.mark.parametrize("noun", ["circle", "sidecar"])
async def test_not_even_the_owner_can_tell_that_one_exists(realm, creator, noun):
    scope = await (creator.circles.create("Secret") if noun == "circle" else creator.sidecar())
    message = await scope.send("Secret")

    async def answers(scope_id, event_id):
        theirs = Circle(realm, scope_id) if noun == "circle" else Scope(realm, scope_id)
        attempts = [
            collect(theirs.history()),
            collect(theirs.history(after=99)),
            theirs.head(),
            theirs.settle(99),
            theirs.write(SEND, message.payload),
            realm.get(event_id),
            realm.redact(event_id),
            realm.send("reply", reply_to=event_id),
        ]
        if noun == "circle":
            attempts += [theirs.join(), theirs.knock(), theirs.leave(), theirs.archive()]
            attempts += [theirs.remove(key(creator)), theirs.update(title="Mine")]
            attempts += [theirs.hide_history()]
        return [await problem_of(attempt) for attempt in attempts]

    real = await answers(scope.id, message.event_id)
    assert real == await answers(content_id(noun, b""), content_id("event", b""))
    assert {problem["status"] for problem in real} == {404}
    assert (await realm.get(scope.id)).withheld
    assert await realm.circles.all() == []
    shown = str((await realm.snapshot()).json) + str(await realm.usage())
    assert scope.id not in shown
    assert "Secret" not in shown


async def test_a_listed_circle_shows_a_preview_without_its_title(realm, creator, member):
    circle = await creator.circles.create("Secret", [key(member)], listed=True, join_rule="knock")
    (info,) = await realm.circles.all()
    assert (info.id, info.title) == (circle.id, None)
    assert (info.preview["join_rule"], info.preview["member_count_bucket"]) == ("knock", "2-3")
    assert (await realm.snapshot()).rows("circle") == []
    await circle.update(title="Renamed")
    assert await realm.circles.all() == [info]
    await circle.update(directory_visibility="members")
    assert await realm.circles.all() == []


def test_member_counts_are_blurred():
    counts = {0: "0", 1: "1", 3: "2-3", 4: "4-7", 127: "64-127", 128: "128+"}
    assert {count: bucket(count) for count in counts} == counts


async def test_knocking_and_bans(creator, member):
    circle = await creator.circles.create("Club", join_rule="knock")
    theirs = handle(member, circle)
    with hidden():
        await theirs.join()
    await theirs.knock()
    with failed("invalid_membership_transition"):
        await theirs.join()
    with hidden():
        await theirs.head()
    (knocker,) = await circle.knocks()
    await circle.add(knocker)
    await theirs.send("let in")
    await circle.ban(key(member))
    await circle.update(join_rule="public")
    for attempt in (theirs.join(), theirs.leave(), theirs.head()):
        with hidden():
            await attempt
    await circle.remove(key(member))
    await theirs.join()


async def test_writing_needs_a_grant_as_well_as_a_place(realm, creator, join):
    reader = await join(realm, "reader")
    circle = await creator.circles.create("Private", [key(reader)])
    await circle.send("read me")
    assert await texts(handle(reader, circle)) == ["read me"]
    for write in (handle(reader, circle).send("refused"), reader.circles.create("Refused")):
        with forbidden():
            await write


async def test_managing_needs_a_grant_that_only_the_circle_sees(realm, join, member):
    admin, outsider = await join(realm, "admin"), await join(realm)
    circle = await realm.circles.create("Private", [key(admin), key(member)])
    for manager in (admin, member):
        theirs = handle(manager, circle)
        for write in (theirs.add(key(outsider)), theirs.update(title="Mine"), theirs.archive()):
            with forbidden():
                await write
    actions = ["ak.circle.manage", "ak.circle.member.manage"]
    grant = await realm.grants.give(key(member), actions, on=circle.id)
    await theirs.update(title="Ours")
    await theirs.remove(key(admin))
    revocation = await realm.grants.revoke(grant)
    for receipt in (grant, revocation):
        assert (await outsider.get(receipt.event_id)).withheld
    assert circle.id not in str((await outsider.snapshot()).json)


async def test_a_grant_concerns_one_circle_at_most(realm, member):
    circles = [(await realm.circles.create(title)).id for title in ("One", "Two")]
    with failed("scope_incomparable"):
        await realm.grants.give(key(member), SEND, on=circles)


@pytest.mark.parametrize("way", ["added", "public"])
async def test_leaving_the_realm_ends_a_place_for_good(realm, member, way):
    circle = await realm.circles.create("Private", [key(member)], join_rule="public")
    theirs, stay = handle(member, circle), await realm.members.get(key(member))
    await theirs.send("first stay")
    head = await circle.head()
    await member.members.leave()
    await realm.members.invite(key(member))
    await member.members.join()
    for attempt in (theirs.head(), theirs.send("refused")):
        with hidden():
            await attempt
    assert await circle.head() == head
    assert [found.id for found in await circle.members()] == [key(realm).id]
    await (circle.add(key(member)) if way == "added" else theirs.join())
    assert await texts(theirs) == ["first stay"]
    await theirs.leave()
    with failed("circle_member_must_be_realm_member"):
        await circle.submit(circle.compose_join(stay))


async def test_a_move_can_expect_a_membership(realm, member):
    circle = await realm.circles.create("Private")
    join = circle.compose_join(await realm.members.get(key(member)))
    with refused("schema_violation"):
        await circle.write(join.kind, join.payload | {"membership": "ban"})
    with refused("conflict"):
        await circle.write(join.kind, join.payload | {"expected_membership": "leave"})
    await circle.write(join.kind, join.payload | {"expected_membership": None})


async def test_each_circle_has_its_own_floor(creator, member):
    await creator.send("in the Realm")
    circle = await creator.circles.create("Private")
    await circle.send("early")
    await circle.add(key(member))
    await circle.send("late")
    theirs = handle(member, circle)
    assert await texts(theirs) == ["early", "late"]
    wide = await member.snapshot()
    await circle.hide_history()
    assert await texts(theirs) == ["late"]
    assert await texts(circle) == ["early", "late"]
    rows = (await member.snapshot()).rows("message_revision")
    assert {row.value["content"]["body"] for row in rows} == {"in the Realm", "late"}
    with hidden():
        path = f"/_station/snapshots/{wide.json['snapshot_id']}"
        await member.client.call("GET", path, params={"realm_id": member.id})
    change = {"circle_id": circle.id, "from": "since_join", "to": "all_history_for_current_members"}
    with failed("history_access_widening"):
        await creator.write("ak.circle.history_access", change)


async def test_a_circles_life(realm, member):
    circle = await realm.circles.create("Private", [key(member)], short_name="Team")
    await circle.send("kept")
    with failed("circle_short_name_taken"):
        await realm.circles.create("Other", short_name="TEAM")
    with refused("schema_violation"):
        await circle.update(history_access="since_join")
    with failed("circle_not_archived"):
        await circle.restore()
    await circle.archive()
    await handle(member, circle).leave()
    for write in (circle.send("refused"), circle.add(key(member)), circle.update(title="No")):
        with failed("circle_not_active"):
            await write
    await circle.restore()
    await circle.tombstone()
    with failed("circle_already_terminal"):
        await circle.restore()
    assert await texts(circle) == ["kept"]
    await realm.circles.create("Other", short_name="TEAM")


async def test_a_thousand_circles(realm):
    owner = await realm.members.get(key(realm))
    created = [realm.circles.compose(f"Circle {number}") for number in range(1000)]
    circles = [Circle(realm, event.object_id("circle")) for event in created]
    await collect(realm.submit_many([*created, *(c.compose_join(owner) for c in circles)]))
    with over("active_circles"):
        await realm.circles.create("One more")
    assert len((await realm.snapshot()).heads) == 1001
    assert len(await realm.circles.all()) == 1000
    await circles[-1].send("the last one works")

    await circles[0].archive()
    await realm.circles.create("One more")
    with over("active_circles"):
        await circles[0].restore()


async def test_a_sidecar_is_one_per_member_and_outlives_a_stay(realm, member):
    sidecar = await member.sidecar()
    assert (await member.snapshot()).heads.keys() == {realm.id}
    await sidecar.send("a note")
    with failed("sidecar_already_exists"):
        await member.write("ak.sidecar.create", {})
    await member.members.leave()
    with hidden():
        await sidecar.head()
    await realm.members.invite(key(member))
    await member.members.join()
    assert await texts(await member.sidecar()) == ["a note"]


async def test_a_sidecar_attaches_only_what_its_controller_sees(realm, member):
    sidecar, circle = await member.sidecar(), await realm.circles.create("Private")

    def attach(strand_id):
        source = {"kind": "strand", "strand_id": strand_id}
        payload = {"sidecar_id": sidecar.id, "source_context_ref": source, "version": 1}
        return sidecar.write("ak.sidecar.context.attach", payload)

    with hidden():
        await attach(await circle.default_strand())
    await attach(realm.strand_id)
    assert len(await member.rows("sidecar_context")) == 1
    assert await realm.rows("sidecar_context") == []


@pytest.mark.parametrize(
    ("limit", "value"),
    [("active_sidecars", 2), ("manifest_streams", 3), ("streams_per_station", 3)],
)
async def test_the_limits_on_sidecars_and_streams(limited, join, limit, value):
    realm = await limited(**{limit: value})
    await realm.sidecar()
    await (await join(realm, "reader")).sidecar()
    with over(limit):
        await (await join(realm, "reader")).sidecar()
