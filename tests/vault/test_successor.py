"""Copying a Realm that can't go on into a new one."""

import json

from station import Key
from station.client.successor import succeed
from tests.support import collect, refused, texts
from tests.vault.helpers import ATTACHED, GUEST, OWNER, beside, commits_in


async def test_the_surviving_state_is_copied(make_station, connect, folder, realm_id):
    station = await make_station(data_dir=folder)
    old = await (await connect(station, OWNER)).realm(realm_id)
    banned, (task,) = Key.generate(), await old.records.find("task")
    await old.members.ban(banned.id)
    board = await old.spaces.create("Board", kind="board")
    doing = await old.spaces.create("Doing", kind="list", parent=board)
    card = await old.strands.create("Card")
    await old.strands.move(card, doing, "m")
    await old.relations.create(task, "references", card)
    await old.views.create("Doing", {"object_types": ["strand"], "space_id": doing.id})
    await old.records.archive(await old.records.create("task", {"n": 2}))
    await old.grants.give(GUEST, "ak.strand.archive", on=card.id)
    question = await (await (await connect(station, GUEST)).realm(realm_id)).send("a question")
    await old.send("an answer", reply_to=question)
    await station.close()
    (folder / "high-water").unlink()
    station, before = await make_station(data_dir=folder), commits_in(folder)

    guest = await connect(station, GUEST)
    with refused("capability_denied"):
        await succeed(await guest.realm(realm_id))
    made = await succeed(await (await connect(station, OWNER)).realm(realm_id))
    assert made.left == {}
    after = commits_in(folder)
    assert {place: after[place] for place in after if place[0] in dict(before.keys())} == before

    new = await guest.join(made.realm.id)
    assert await new.title() == "Notes"
    assert await texts(new) == ["second draft 𝄞", "with a file", "last", "a question", "an answer"]
    *_, asked, answered = [entry for entry in await collect(new.history()) if entry.text]
    assert asked.fields["copied_from"]["author"] == GUEST.id
    assert answered.payload["reply_to_id"] == asked.message_id == made.ids[question.message_id]
    (copy,) = await new.records.find("task")
    assert copy.value["fields"] == {"n": 0, "done": True}
    (edge,) = await new.relations.find(copy)
    (shown,) = await new.views.run((await new.views.find())[0])
    assert edge.value["to_ref"] == shown.id == made.ids[card.id]
    await new.strands.archive(shown)
    await new.send("the grant came too, and so did the role")
    assert await new.blobs.read((await new.blobs.list())[0]) == ATTACHED
    assert (await new.members.get(banned.id)).membership == "ban"

    assert await new.circles.all() == []
    (inner,) = await made.realm.circles.all()
    assert await texts(await made.realm.circles.get(inner.id)) == ["in the Circle"]
    assert await texts(await made.realm.sidecar()) == ["in the Sidecar"]


async def test_the_command_passes_the_title_on(station):
    await beside("realm", "create", "Notes", "--url", station.url)
    await beside("send", "Notes", "hello")
    made = json.loads(await beside("successor", "Notes", "--json"))
    assert made["copied"] == {"strand": 1, "message": 1}
    assert made["realm_id"] in await beside("send", "Notes", "again", "--json")
