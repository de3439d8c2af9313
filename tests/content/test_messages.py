import pytest

from station.wire.canonical import dumps
from tests.content.helpers import missing, problem_of
from tests.support import collect, refused, texts

BLOB = "ak:blob:sha256:" + "0" * 64


async def kinds(realm):
    """The kinds of the rows that are about messages."""
    rows = (await realm.snapshot()).rows()
    about = ("message_revision", "message_reactions", "object_redaction")
    return sorted(row.selector["kind"] for row in rows if row.selector["kind"] in about)


async def test_a_revision_replaces_the_row_and_a_redaction_erases_every_version(realm):
    sent = await realm.send("first")
    revised = await realm.revise(sent, "second")
    await realm.reactions.add(sent, "+1", annotation="first!")
    assert (await realm.row("message_revision", sent.message_id)).value == revised.payload

    await realm.redact(sent, reason="typo")
    assert await kinds(realm) == ["object_redaction"]
    assert await texts(realm) == []
    assert sum(entry.withheld for entry in await collect(realm.history())) == 3
    for again in (realm.revise(sent, "third"), realm.redact(sent), realm.reactions.add(sent, "x")):
        with refused("failed_precondition", "message_redacted"):
            await again


async def test_a_messages_rows_settle_together_however_late_they_were_written(realm):
    kept, redacted = await realm.send("kept"), await realm.send("redacted")
    later = await realm.send("later")
    await realm.revise(kept, "revised")
    await realm.reactions.add(kept, "+1")
    await realm.redact(redacted)
    await realm.settle(later.position)
    assert await kinds(realm) == ["message_revision"]

    for change in (realm.revise(kept, "again"), realm.reactions.add(kept, "-1")):
        with refused("failed_precondition", "message_settled"):
            await change
    with refused("failed_precondition", "message_redacted"):
        await realm.redact(redacted)
    await realm.send("an answer", reply_to=kept)
    await realm.redact(kept)
    assert await texts(realm) == ["later", "an answer"]
    assert await kinds(realm) == ["message_revision"] * 2


async def test_a_writer_changes_only_their_own_messages(realm, member):
    owners, members = await realm.send("mine"), await member.send("theirs")
    for change in (member.revise(owners, "no"), member.redact(owners)):
        with refused("capability_denied"):
            await change
    await member.revise(members, "yes")
    await realm.redact(members)


async def test_a_hidden_target_answers_as_a_missing_one(realm, member, circle):
    secret = await circle.send("secret")
    strand = await circle.default_strand()
    record, space = await circle.records.create("note"), await circle.spaces.create("Plans")
    mine = await member.records.create("note")
    attempts = [
        (lambda target: member.send("hi", strand=target), strand),
        (lambda target: member.send("hi", reply_to=target), secret.message_id),
        (lambda target: member.revise(target, "hi"), secret.message_id),
        (member.redact, secret.message_id),
        (lambda target: member.reactions.add(target, "+1"), secret.message_id),
        (member.records.get, record.id),
        (member.records.archive, record.id),
        (member.records.delete, record.id),
        (lambda target: member.records.update(target, {"x": 1}), record.id),
        (lambda target: member.relations.create(mine, "references", target), record.id),
        (lambda target: member.spaces.create("Child", parent=target), space.id),
    ]
    for deleted in (False, True):
        for attempt, hidden in attempts:
            absent = missing(hidden.split(":")[1])
            assert await problem_of(attempt(hidden)) == await problem_of(attempt(absent))
        if not deleted:
            await circle.reactions.add(secret, "+1")
            assert await member.reactions.of(secret) == {}
            await circle.redact(secret)
            await circle.records.delete(record)


async def test_a_message_below_the_floor_answers_as_a_missing_one(client, join):
    realm = await client.create_realm("Late", history="since_join")
    early = await realm.send("before")
    await realm.reactions.add(early, "+1")
    member = await join(realm, "admin")
    assert await problem_of(member.redact(early)) == await problem_of(
        member.redact(missing("message"))
    )
    assert await member.reactions.of(early) == {}


async def test_an_event_lands_on_its_targets_stream(realm, circle):
    inside, outside = await circle.send("in"), await realm.send("out")
    for crossing in (
        realm.revise(inside, "x"),
        circle.redact(outside),
        realm.send("x", reply_to=inside),
        circle.send("x", strand=await realm.default_strand()),
        realm.records.create("note", scope_circle_id=circle.id),
    ):
        with refused("failed_precondition", "scope_ref_mismatch"):
            await crossing


async def test_another_events_id_is_no_message(realm):
    record = await realm.records.create("note")
    with refused("not_found"):
        await realm.redact(record.id)


async def test_a_closed_strand_takes_no_messages(realm):
    strand = await realm.strands.create("Plans")
    sent = await realm.send("one", strand=strand.id)
    with refused("failed_precondition", "track_unknown"):
        await realm.write("ak.message.create", sent.payload | {"track_name": "other"})
    await realm.strands.archive(strand)
    for write in (realm.send("two", strand=strand.id), realm.revise(sent, "two")):
        with refused("failed_precondition", "strand_not_active"):
            await write
    await realm.strands.restore(strand)
    await realm.send("two", strand=strand.id)
    await realm.strands.delete(strand)
    with refused("failed_precondition", "strand_already_terminal"):
        await realm.send("three", strand=strand.id)
    await realm.redact(sent)
    assert await texts(realm) == ["two"]


async def test_the_limits_of_a_message(realm):
    limits = realm.client.limits

    def text(size, kind):
        return {"kind": kind, "body": "é" * (size // 2) + "x" * (size % 2), "blob_ref": BLOB}

    for key, send in {
        "inline_text_bytes": lambda n: realm.send(text(n, "com.example.note")),
        "long_text_preview_bytes": lambda n: realm.send(text(n, "ak.content.long_text")),
        "message_attachments": lambda n: realm.send("files", blob_refs=[BLOB] * n),
    }.items():
        await send(getattr(limits, key))
        problem = await problem_of(send(getattr(limits, key) + 1))
        assert (problem["status"], problem["limit"]) == (413, key)


@pytest.mark.parametrize(
    "members",
    [
        {},
        {"content": {"kind": "ak.content.text"}},
        {"content": {"kind": "ak.content.long_text", "body": "x"}},
        {"content": {"kind": "ak.content.text", "body": 1}},
        {"content": {"kind": "x"}, "mentions": ["someone"]},
        {"content": {"kind": "x"}, "unknown": 1},
    ],
)
async def test_a_malformed_message_is_refused(realm, members):
    payload = {"strand_id": await realm.default_strand(), "track_name": "discussion"}
    with refused("schema_violation"):
        await realm.write("ak.message.create", payload | members)


async def test_reactions_add_up_and_each_takes_back_only_their_own(realm, member):
    sent = await realm.send("lunch?")
    owner_id, member_id = realm.client.key.id, member.client.key.id
    for who, key in ((realm, "👍"), (member, "👍"), (member, "👍"), (realm, "🍕")):
        await who.reactions.add(sent, key)
    await member.reactions.remove(sent, "🍕")
    assert await member.reactions.of(sent) == {"👍": [owner_id, member_id], "🍕": [owner_id]}
    last = await realm.reactions.remove(sent, "🍕")
    assert await realm.reactions.of(sent) == {"👍": [owner_id, member_id]}
    elements = (await realm.row("message_reactions", sent.message_id)).value
    assert len(elements) == 6
    assert elements[-1] == {"tag_id": f"{last.event_id}:0", "value": last.payload}


async def test_reactions_are_limited_but_can_always_be_taken_back(limited):
    realm = await limited(reaction_bytes=1000)
    sent = await realm.send("popular")
    with refused("payload_too_large", limit="reaction_bytes"):
        for key in "abcdefgh":
            await realm.reactions.add(sent, key)
    assert len(dumps((await realm.row("message_reactions", sent.message_id)).value)) < 1000
    await realm.reactions.remove(sent, "a")
    with refused("payload_too_large", limit="reaction_bytes"):
        await realm.reactions.remove(sent, "a")
