import asyncio

import pytest

from station.wire.canonical import dumps
from station.wire.refusal import Refusal
from tests.content.helpers import ids, stored_bytes
from tests.support import collect, refused


@pytest.fixture(params=["realm", "circle", "sidecar"])
async def scope(request, realm):
    if request.param == "circle":
        return await realm.circles.create("Private")
    return await realm.sidecar() if request.param == "sidecar" else realm


async def test_a_records_life(scope):
    records = scope.records
    task = await records.create("task", {"title": "Milk", "done": False, "note": "2 l"})
    assert await records.get(task.id) == task

    await records.update(task, {"done": True, "by": {"$op": "unset"}}, unset=["note"])
    await records.patch(task, {"fields.tags": {"$op": "add", "value": "shop"}})
    fields = {"title": "Milk", "done": True, "by": {"$op": "unset"}, "tags": ["shop"]}
    assert (await records.get(task)).fields == fields

    with refused("failed_precondition", "morph_not_archived"):
        await records.restore(task)
    await records.archive(task)
    assert (await records.find(), ids(await records.find(archived=True))) == ([], [task.id])
    for change in (records.update(task, {"done": False}), records.archive(task)):
        with refused("failed_precondition", "morph_not_active"):
            await change
    await records.restore(task)
    assert ids(await records.find("task", {"done": True})) == [task.id]

    await records.delete(task)
    with refused("not_found"):
        await records.get(task)
    with refused("failed_precondition", "morph_already_terminal"):
        await records.delete(task)


async def test_compare_and_swap_loses_no_update(realm):
    counter = await realm.records.create("counter", {"n": 0})

    async def increment():
        while True:
            seen = await realm.records.get(counter)
            try:
                return await realm.records.update(seen, {"n": seen.fields["n"] + 1}, expect=seen)
            except Refusal as refusal:
                assert (refusal.code, refusal.reason) == ("conflict", "cas_conflict")

    await asyncio.gather(*(increment() for _ in range(6)))
    assert (await realm.records.get(counter)).fields == {"n": 6}


async def test_a_patch_leaves_a_valid_record_of_the_same_kind(realm):
    task = await realm.records.create("task")
    for path in ("morph_kind", "schema_refs", "state", "id", "created_by", "fields", "content"):
        with refused("schema_violation"):
            await realm.records.patch(task, {path: "other"})
    with refused("failed_precondition", "scope_rebind_forbidden"):
        await realm.records.patch(task, {"scope_circle_id": None})
    with refused("schema_violation"):
        await realm.records.archive(await realm.default_strand())


async def test_nobody_creates_in_anothers_name_or_picks_an_id(realm, guest):
    with refused("schema_violation"):
        await realm.records.create("task", created_by=guest.actor)
    with refused("schema_violation", "object_id_not_event_derived"):
        await realm.records.create("task", id="mine")


async def test_a_record_is_limited_however_it_grows(realm):
    empty = realm.sign_object("morph", morph_kind="k", schema_refs=["k"], fields={"a": ""})
    room = realm.client.limits.record_bytes - len(dumps(empty.payload["object"]))
    full = await realm.records.create("k", {"a": "x" * room})
    await realm.records.update(full, {"a": "y" * room})
    for write in (
        realm.records.create("k", {"a": "x" * (room + 1)}),
        realm.records.update(full, {"a": "x" * (room + 1)}),
    ):
        with refused("payload_too_large", limit="record_bytes"):
            await write


async def test_a_float_is_explained(realm):
    with pytest.raises(ValueError, match=r"fields\.price is the float 1\.5"):
        await realm.records.create("item", {"price": 1.5})
    with pytest.raises(ValueError, match="float"):
        await realm.records.find("item", {"price": 1.5})


async def test_deleting_erases_every_version_from_the_files(make_station, connect):
    station = await make_station()
    realm = await (await connect(station)).create_realm("Notes")
    note = await realm.records.create("note", {"text": "marker-one"})
    await realm.records.update(note, {"text": "marker-two"})
    await realm.records.archive(note, reason="marker-three")
    strand = await realm.strands.create("marker-four")
    await realm.strands.update(strand, {"x": "marker-five"})
    assert b"marker-" in stored_bytes(station)

    await realm.records.delete(note)
    await realm.strands.delete(strand)
    assert sum(entry.withheld for entry in await collect(realm.history())) == 5
    await station.close()
    assert b"marker-" not in stored_bytes(station)


async def test_settling_keeps_records_and_clears_what_deleting_left(realm):
    before = len((await realm.snapshot()).rows())
    kept, gone = await realm.records.create("note"), await realm.records.create("note")
    space, view = await realm.spaces.create("Old"), await realm.views.create("Old", {})
    await realm.relations.delete(await realm.relations.create(gone, "belongs_to", space))
    await realm.records.delete(gone)
    await realm.spaces.delete(space)
    await realm.views.delete(view)
    await realm.settle()
    assert len((await realm.snapshot()).rows()) == before + 1
    assert await realm.records.find() == [kept]


async def test_strands_take_the_same_patches(scope):
    strand = await scope.strands.create("Plan", {"stage": 1})
    await scope.strands.update(strand, {"stage": 2}, title="Plan B", expect=strand)
    with refused("conflict", "cas_conflict"):
        await scope.strands.update(strand, {"stage": 3}, expect=strand)
    with refused("schema_violation"):
        await scope.strands.patch(strand, {"metadata.title": {"$op": "unset"}})
    current = await scope.strands.get(strand)
    assert (current.title, current.fields) == ("Plan B", {"stage": 2})


async def test_updating_a_record_does_not_push_its_realm_out_of_the_cache(station, realm):
    task, footprints = await realm.records.create("task", {"count": 0}), set()
    for count in range(1, 10):
        await realm.records.update(task, {"count": count})
        if await realm.head() >= 10:  # From here on, positions keep their width.
            footprints.add(
                await station.authority.core.write(lambda t: t.realm(realm.id).footprint)
            )
    assert len(footprints) == 1
