import pytest

from station.realm import filters
from station.wire import schema
from tests.content.helpers import ids, missing, problem_of
from tests.support import collect, refused

VALUES = [1, 2, True, "1", "Tea and Cake", None, [1, "a"], {"k": 1}]
OBJECTS = [{"v": value} for value in VALUES] + [{}]


def where(op, *value, field="v"):
    return {"field": field, "op": op} | ({"value": value[0]} if value else {})


@pytest.mark.parametrize(
    ("node", "matches"),
    [
        (where("eq", 1), [0]),
        (where("eq", None), [5]),
        (where("eq", {"k": 1}), [7]),
        (where("neq", 1), [1, 2, 3, 4, 5, 6, 7, 8]),
        (where("in", [True, "1", [1, "a"]]), [2, 3, 6]),
        (where("not_in", [1, 2, None]), [2, 3, 4, 6, 7, 8]),
        (where("lt", 2), [0]),
        (where("lte", 2), [0, 1]),
        (where("gt", "1"), [4]),
        (where("gte", 1), [0, 1]),
        (where("contains", "a"), [4, 6]),
        (where("contains", True), []),
        (where("exists"), [0, 1, 2, 3, 4, 5, 6, 7]),
        (where("exists", False), [8]),
        (where("exists", field="v.k"), [7]),
        (where("prefix", "Tea"), [4]),
        (where("full_text", "cake TEA"), [4]),
        ({"or": [where("eq", 1), where("eq", 2)]}, [0, 1]),
        ({"and": [where("gte", 1), {"not": where("eq", 1)}]}, [1]),
        ({"or": []}, []),
    ],
)
def test_each_filter(node, matches):
    test = filters.compile_filter(schema.convert(node, filters.Filter))
    assert [index for index, item in enumerate(OBJECTS) if test(item)] == matches


@pytest.mark.parametrize(
    "node",
    [{}, where("eq"), where("in", 1), where("lt", None), where("eq", 1) | {"or": []}, {"op": "eq"}],
)
def test_a_senseless_filter_is_refused(node):
    with refused("schema_violation"):
        filters.compile_filter(schema.convert(node, filters.Filter))


def test_mixed_values_have_one_order():
    def order(**members):
        orders = [filters.Order("v", **members)]
        return filters.ordered(list(range(len(OBJECTS))), OBJECTS.__getitem__, orders)

    assert order() == [2, 0, 1, 3, 4, 6, 7, 5, 8]
    assert order(direction="desc", nulls="first") == [5, 8, 7, 6, 4, 3, 1, 0, 2]


async def fill(scope, count, **fields):
    events = (
        scope.sign_object("morph", morph_kind="task", schema_refs=["t"], fields={"n": n, **fields})
        for n in range(count)
    )
    return [receipt.object_id("morph") for receipt in await collect(scope.submit_many(events))]


async def test_a_query_by_kind_space_relation_and_field(realm):
    home = await realm.spaces.create("Home")
    a, b, c = [await realm.records.create("task", {"p": p, "n": n}) for n, p in enumerate("xyx")]
    note = await realm.records.create("note")
    await realm.relations.create(a, "belongs_to", home)
    await realm.relations.create(home, "contains", note)
    await realm.relations.create(a, "depends_on", b)
    await realm.relations.create(b, "depends_on", c)
    find = realm.records.find
    assert await find("task", order_by=["fields.p", "-fields.n"]) == [c, a, b]
    assert await find("task", order_by=["p", "-n"]) == [c, a, b]
    assert await find("task", {"p": "x"}, limit=1) == [a]
    assert await find(space=home) == [a, note]
    assert await find(relation={"kind": "depends_on", "source_ref": a.id}) == [b]
    assert await find(relation={"kind": "depends_on", "target_ref": c.id, "depth": 9}) == [a, b]
    both = {"kind": "depends_on", "source_ref": b.id, "direction": "both", "depth": 2}
    assert await find(relation=both) == [a, c]


async def test_a_stored_view_shows_each_reader_their_own_result(realm, member, circle):
    view = await realm.views.create("Tasks", {"morph_kinds": ["task"]})
    hidden_view = await circle.views.create("Ours", {})
    shared, hidden = await realm.records.create("task"), await circle.records.create("task")
    assert await realm.views.run(view) == [shared, hidden]
    assert await member.views.run(view) == [shared]
    assert await problem_of(member.views.run(hidden_view)) == await problem_of(
        member.views.run(missing("view"))
    )

    other = await realm.records.create("note")
    await circle.relations.create(shared, "references", other)
    linked = {"relation": {"kind": "references", "source_ref": shared.id}}
    await realm.write("ak.view.reconcile", {"target_ref": view.id, "query": linked})
    assert (await realm.views.run(view), await member.views.run(view)) == ([other], [])
    listed = await member.client.call("POST", "/_station/relations/query", {"realm_id": realm.id})
    assert listed == {"items": [], "total": 0, "has_more": False}

    with refused("schema_violation"):
        await realm.views.patch(view, {"query.filters": [{}]})
    await realm.views.delete(view)
    with refused("not_found"):
        await realm.views.run(view)


async def test_an_outsider_can_query_nothing(realm, guest):
    with refused("not_found"):
        await (await guest.realm(realm.id)).views.run({})


async def test_a_cursor_is_bound_to_the_caller_the_query_and_the_result(realm, member, circle):
    tasks = await fill(realm, 5)
    first = await member.views.page({}, limit=2)
    assert (ids(first.items), first.total) == (tasks[:2], 5)
    for misuse in (
        realm.views.page({}, cursor=first.cursor),
        member.views.page({"morph_kinds": ["task"]}, cursor=first.cursor),
    ):
        with refused("cursor_integrity_invalid"):
            await misuse

    await realm.send("unrelated")
    await circle.records.create("task")
    rest = await member.views.page({}, cursor=first.cursor)
    assert (ids(rest.items), rest.cursor) == (tasks[2:], None)

    await realm.records.update(tasks[0], {"n": 9})
    with refused("cursor_expired", "revision_changed"):
        await member.views.page({}, cursor=first.cursor)


async def test_a_page_is_bounded_by_count(realm):
    limits = realm.client.limits
    tasks = await fill(realm, limits.view_page_items + 1)
    assert len((await realm.views.page({})).items) == limits.view_page_default
    full = await realm.views.page({}, limit=limits.view_page_items)
    assert ids(full.items) == tasks[:-1] and full.cursor
    with refused("limit_exceeded", limit="view_page_items"):
        await realm.views.page({}, limit=limits.view_page_items + 1)
    assert ids(await realm.records.find()) == tasks


async def test_a_page_is_bounded_by_bytes(limited):
    realm = await limited(json_body_bytes=40_000)
    tasks = [(await realm.records.create("task", {"text": "x" * 15_000})).id for _ in range(5)]
    assert len((await realm.views.page({})).items) == 2
    assert ids(await realm.records.find()) == tasks


async def test_the_size_of_a_query_is_limited(realm):
    most = realm.client.limits.view_terms
    await realm.views.run({"filters": [where("exists")] * most})
    for query in (
        {"filters": [{"or": [where("exists")] * most}]},
        {"filters": [where("full_text", "word " * (most + 1))]},
        {"order_by": [{"field": "id"}] * (most + 1)},
    ):
        for use in (realm.views.run(query), realm.views.create("Long", query)):
            with refused("limit_exceeded", limit="view_terms"):
                await use
