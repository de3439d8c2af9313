import pytest

from tests.content.helpers import ids
from tests.support import refused


@pytest.fixture
async def notes(realm):
    return [await realm.records.create("note") for _ in range(3)]


async def test_a_relations_life(realm, notes):
    a, b, _ = notes
    edge = await realm.relations.create(a, "blocks", b, fields={"why": "first"})
    assert await realm.relations.find(b) == [edge]
    with refused("failed_precondition", "relation_already_active"):
        await realm.relations.create(a, "blocks", b)

    await realm.relations.update(edge, {"why": "second"}, rank="m")
    with refused("conflict", "cas_conflict"):
        await realm.relations.delete(edge)
    (edge,) = await realm.relations.find(source=a, kind="blocks")
    assert (edge.fields, edge.value["rank"]) == ({"why": "second"}, "m")
    await realm.relations.delete(edge)
    assert await realm.relations.find(a) == []
    with refused("failed_precondition", "relation_already_terminal"):
        await realm.relations.delete(edge)

    again = await realm.relations.create(a, "blocks", b)
    assert again.id != edge.id and len(await realm.rows("relation")) == 1


async def test_some_kinds_allow_one_edge_from_an_object(realm, notes):
    a, b, c = notes
    await realm.relations.create(a, "belongs_to", b)
    with refused("failed_precondition", "relation_already_active"):
        await realm.relations.create(a, "belongs_to", c)
    late = await realm.relations.create(a, "references", b, rank="z")
    early = await realm.relations.create(a, "references", c, rank="a")
    assert await realm.relations.find(kind="references") == [early, late]


async def test_an_end_can_be_a_message_or_an_actor(realm, notes):
    sent, me = await realm.send("do this"), realm.client.key.id
    await realm.relations.create(notes[0], "derived_from", sent)
    await realm.relations.create(notes[1], "assigned_to", me)
    assert len(await realm.relations.find(target=sent)) == 1
    mine = {"kind": "assigned_to", "target_ref": realm.actor}
    assert await realm.records.find(relation=mine) == [notes[1]]


async def test_the_domain_must_be_the_relations_own(realm, notes):
    a, b, c = ids(notes)
    relation = {"relation_kind": "blocks", "from_ref": a, "to_ref": b}
    for domain in (
        relation | {"domain_kind": "tuple", "to_ref": c},
        {"domain_kind": "from", "relation_kind": "blocks", "from_ref": a},
    ):
        payload = {"primary_conflict_domain": domain, "expected_revision": None}
        with refused("schema_violation"):
            await realm.write("ak.relation.create", payload | {"relation": relation})
    with refused("schema_violation", "relation_kind_watches_derived"):
        await realm.relations.create(a, "watches", b)


async def test_an_edge_takes_the_narrower_scope(realm, circle, notes):
    inside = await circle.records.create("note")
    with refused("failed_precondition", "scope_ref_mismatch"):
        await realm.relations.create(notes[0], "references", inside)
    await circle.relations.create(notes[0], "references", inside)
    elsewhere = await (await realm.circles.create("Other")).records.create("note")
    with refused("failed_precondition", "scope_incomparable"):
        await circle.relations.create(inside, "references", elsewhere)


async def test_the_count_is_limited_at_either_end_and_by_scope(limited, join):
    realm = await limited(relations_per_object=2)
    member, circle = await join(realm), await realm.circles.create("Private")
    hub, *others = [await realm.records.create("note") for _ in range(4)]
    for scope in (circle, member):
        first = await scope.relations.create(hub, "blocks", others[0])
        await scope.relations.create(others[1], "blocks", hub)
        for source, target in ((hub, others[2]), (others[2], hub)):
            with refused("limit_exceeded", limit="relations_per_object"):
                await scope.relations.create(source, "blocks", target)
    await member.relations.delete(first)
    await member.relations.create(hub, "blocks", others[2])
    selectors = [str(row.selector) for row in await realm.rows("relation")]
    assert len(set(selectors)) == len(selectors) == 5
