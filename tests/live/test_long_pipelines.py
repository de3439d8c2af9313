"""A pipeline too heavy for one transaction takes several, and keeps its order."""

from station.client.bulk import PIPELINE

LARGE = 256 * 1024


async def pipe(station, realm, events):
    """The results, and how many transactions they took."""
    before = station.authority.core.sequencer.transactions
    answer = await realm.client.call(
        "POST", PIPELINE, {"events": [{"event": e.json} for e in events]}
    )
    return answer["results"], station.authority.core.sequencer.transactions - before


async def test_large_messages_and_their_redactions(station, realm):
    head, messages = await realm.head(), [await realm.compose("x" * LARGE) for _ in range(12)]
    redactions = [
        realm.sign("ak.message.redact", {"message_id": one.object_id("message")})
        for one in messages
    ]
    for events in (messages, redactions):
        results, transactions = await pipe(station, realm, events)
        assert [result["commit"]["event_ref"] for result in results] == [e.id for e in events]
        assert transactions > 1
    entries = [entry async for entry in realm.history(after=head)]
    assert [entry.event_id for entry in entries] == [e.id for e in messages + redactions]
    assert not any(entry.text for entry in entries)


async def test_a_refusal_in_a_later_transaction_ends_it(station, realm):
    head, events = await realm.head(), [await realm.compose("x" * LARGE) for _ in range(6)]
    missing = (await realm.compose("never sent")).object_id("message")
    events.insert(5, realm.sign("ak.message.redact", {"message_id": missing}))
    results, _ = await pipe(station, realm, events)
    assert ["problem" in result for result in results] == [False] * 5 + [True]
    assert await realm.head() == head + 5
