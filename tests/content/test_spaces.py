import random

from station.wire.refusal import Refusal
from tests.content.helpers import ids
from tests.support import collect, refused


async def chain(scope, length, parent=None):
    spaces = []
    for level in range(length):
        spaces.append(parent := await scope.spaces.create(f"Level {level}", parent=parent))
    return spaces


async def test_a_realm_holds_its_full_number_of_spaces(realm):
    most = realm.client.limits.active_spaces
    events = (realm.sign_object("space", kind="folder", title=f"S{n}") for n in range(most))
    first = (await collect(realm.submit_many(events)))[0].object_id("space")
    with refused("limit_exceeded", limit="active_spaces"):
        await realm.spaces.create("One more")

    await realm.spaces.archive(first)
    await realm.spaces.create("In its place")
    with refused("limit_exceeded", limit="active_spaces"):
        await realm.spaces.restore(first)
    assert len(set(ids(await realm.spaces.find()))) == most


async def test_depth_is_limited_for_a_new_space_and_for_a_subtree(realm):
    most = realm.client.limits.space_depth
    deep, short = await chain(realm, most), await chain(realm, 3)
    with refused("limit_exceeded", limit="space_depth"):
        await realm.spaces.create("Too deep", parent=deep[-1])
    with refused("limit_exceeded", limit="space_depth"):
        await realm.spaces.move(short[0], deep[-3])
    await realm.spaces.move(short[0], deep[-4])
    await realm.spaces.delete(short[2])
    await realm.spaces.move(short[0], deep[-3])
    assert (await realm.row("space_parent", short[0].id)).value == {"parent_space_id": deep[-3].id}


async def test_random_moves_agree_with_a_plain_model(limited):
    realm, chance = await limited(space_depth=4), random.Random(5)
    parents = {(await realm.spaces.create("S")).id: None for _ in range(9)}

    def depth(tree, space):
        path = []
        while space and space not in path:
            path.append(space)
            space = tree[space]
        return 99 if space else len(path)

    for _ in range(120):
        space, parent = chance.choice(list(parents)), chance.choice([*parents, None])
        moved = parents | {space: parent}
        deepest = max(depth(moved, each) for each in moved)
        expected = "space_parent_cycle" if deepest == 99 else "space_depth" if deepest > 4 else None
        try:
            await realm.spaces.move(space, parent)
            outcome, parents = None, moved
        except Refusal as refusal:
            outcome = refusal.reason or refusal.limit
        assert outcome == expected


async def test_a_move_names_the_parent_that_it_expects(realm):
    top, child = await chain(realm, 2)
    payload = {"space_id": child.id, "parent_space_id": None, "expected_parent_space_id": None}
    with refused("failed_precondition", "space_parent_mismatch"):
        await realm.write("ak.space.parent", payload)
    with refused("schema_violation"):
        await realm.spaces.patch(child, {"parent_space_id": None})
    assert ids(await realm.spaces.find(top)) == [child.id]


async def test_nothing_cascades(realm):
    top, child = await chain(realm, 2)
    await realm.spaces.archive(top)
    assert (await realm.spaces.get(child)).state == "active"
    with refused("failed_precondition", "space_not_active"):
        await realm.spaces.create("Late", parent=top)
    await realm.spaces.archive(child)
    with refused("failed_precondition", "space_has_live_dependents"):
        await realm.spaces.delete(top)
    await realm.spaces.delete(child)
    await realm.spaces.delete(top)
    with refused("failed_precondition", "space_already_terminal"):
        await realm.spaces.restore(top)


async def test_what_a_circle_keeps_under_a_space_never_shows_in_a_refusal(realm, circle, join):
    admin = await join(realm, "admin")
    shared, other = await realm.spaces.create("Shared"), await realm.spaces.create("Other")
    hidden = await chain(circle, realm.client.limits.space_depth - 1, shared)
    with refused("failed_precondition", "scope_ref_mismatch"):
        await realm.spaces.create("Wider than its parent", parent=hidden[0])
    with refused("failed_precondition", "space_has_live_dependents"):
        await realm.spaces.delete(shared)
    await admin.spaces.move(shared, other)
    await admin.spaces.delete(shared)
    await admin.settle()
    await circle.spaces.move(hidden[0], other)


async def test_a_spaces_policy_binds_its_children(realm, circle):
    space = await realm.spaces.create("Top")
    for policy, allowed in (
        ({"kind": "require_same_scope"}, [realm]),
        ({"kind": "require_scope_circle_id", "scope_circle_id": circle.id}, [circle]),
        ({"kind": "require_e2ee"}, []),
        ({"kind": "allow_any"}, [realm, circle]),
    ):
        await realm.spaces.patch(space, {"child_scope_policy": policy})
        assert (await realm.row("space_child_scope_policy", space.id)).value == policy
        for scope in (realm, circle):
            if scope in allowed:
                await scope.spaces.create("Child", parent=space)
                continue
            with refused("failed_precondition", "space_child_scope_violation"):
                await scope.spaces.create("Child", parent=space)
    with refused("schema_violation"):
        await realm.spaces.create("Vague", child_scope_policy={"kind": "require_scope_circle_id"})


async def test_a_strand_moves_between_a_boards_lists(realm):
    board = await realm.spaces.create("Board", kind="board")
    todo, done = [await realm.spaces.create(name, kind="list", parent=board) for name in "ab"]
    card = await realm.strands.create("Card")
    first = await realm.strands.move(card, todo, "m")
    await realm.strands.move(card, done, "m")
    found = [ids(await realm.strands.find(space=space)) for space in (board, todo, done)]
    assert found == [[card.id], [], [card.id]]

    with refused("conflict", "cas_conflict"):
        await realm.write("ak.strand.move", first.payload | {"expected_position": None})
    with refused("failed_precondition", "space_parent_mismatch"):
        await realm.strands.move(card, await realm.spaces.create("Folder", parent=board), "m")
    with refused("schema_violation", "relation_kind_contains_derived"):
        await realm.relations.create(todo, "contains", card)
    await realm.strands.delete(card)
    assert await realm.rows("strand_position") == []
