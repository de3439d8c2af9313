"""Whatever a Station changes, leaves out or makes up, the client does not believe."""

import pytest
from aiohttp import web

from station.client import Unverified, WrongStation
from station.client.bulk import PIPELINE
from station.client.connection import DESCRIBE
from station.client.history import SCAN
from station.client.realm import SNAPSHOT
from station.client.scope import EVENTS
from station.client.verifier import BUNDLE
from station.wire.canonical import without
from station.wire.commit import sign_commit
from station.wire.keys import Key
from tests.support import collect


def signed_by_a_stranger(commit):
    del commit["signature"]
    sign_commit(Key.generate(), commit)


async def test_false_receipts(liar, behind):
    earlier = (await behind.send("earlier")).commit
    for lie in [
        lambda answer: answer["commit"].update(stream_position=99),
        lambda answer: signed_by_a_stranger(answer["commit"]),
        lambda answer: answer.update(commit=earlier),
        lambda answer: answer.update(commit=without(answer["commit"], "signature")),
        lambda answer: answer["commit"].update(governance_generation=-1),
        lambda answer: answer["commit"].update(governance_generation=1),
        lambda answer: answer["commit"].update(governance_generation="0"),
        lambda answer: [],
        lambda answer: web.Response(text="<html>"),
        lambda answer: web.Response(status=307, headers={"Location": liar.url + EVENTS}),
    ]:
        liar.lie(EVENTS, lie)
        before = liar.requests[EVENTS]
        with pytest.raises(Unverified):
            await behind.send("hello")
        assert liar.requests[EVENTS] == before + 1


async def test_false_bulk_receipts(liar, behind):
    for lie in [
        lambda answer: answer["results"].reverse(),
        lambda answer: answer["results"].clear(),
        lambda answer: answer["results"].extend(answer["results"]),
    ]:
        liar.lie(PIPELINE, lie)
        with pytest.raises(Unverified):
            await collect(behind.send_many(list("xyz")))


@pytest.mark.parametrize("reverse", [False, True])
async def test_false_history(liar, behind, reverse):
    other = await collect((await behind.client.create_realm("Other")).history(reverse=reverse))
    message = 0 if reverse else -1

    def lies(views):
        yield lambda: views[message]["event"]["payload"]["content"].update(body="forged")
        yield lambda: views[message].update(event=views[2]["event"])
        yield lambda: views[message]["event"].update(
            producer_proof=views[2]["event"]["producer_proof"]
        )
        yield lambda: signed_by_a_stranger(views[3]["commit"])
        yield lambda: views.pop(3)
        yield lambda: views.pop(0)
        yield lambda: views.pop()
        yield lambda: views.insert(3, views[3])
        yield views.reverse
        yield views.clear
        yield lambda: (views.clear(), views.extend(entry.view for entry in other))

    for index in range(len(list(lies([])))):

        def lie(page, index=index):
            list(lies(page["committed_events"]))[index]()

        liar.lie(SCAN, lie)
        with pytest.raises(Unverified):
            await collect(behind.history(reverse=reverse))
    assert len(await collect(behind.history(reverse=reverse))) == await behind.head() + 1


async def test_a_page_that_never_ends(liar, behind):
    liar.lie(SCAN, lambda page: page.update(truncated=True), times=5)
    with pytest.raises(Unverified):
        await collect(behind.history())


async def test_another_event_than_the_one_asked_for(liar, behind):
    first, second = await behind.send("first"), await behind.send("second")
    liar.lie(f"/_arkret/self/committed-events/{first.event_id}", lambda view: second.view)
    with pytest.raises(Unverified):
        await behind.get(first.event_id)


async def test_false_snapshots(liar, behind):
    other = await (await behind.client.create_realm("Other")).snapshot()
    for lie in [lambda doc: doc.update(current_state_entries=[]), lambda doc: other.json]:
        liar.lie(SNAPSHOT, lie)
        with pytest.raises(Unverified):
            await behind.snapshot()


async def test_false_bundles(liar, behind, connect):
    await behind.verifier.refresh()
    for lie in [
        lambda bundle: behind.verifier.bundle,  # True, but made for another nonce.
        lambda bundle: bundle["genesis_event"]["payload"]["object"].update(
            governance_station_id=Key.generate().id
        ),
    ]:
        liar.lie(BUNDLE, lie)
        with pytest.raises(Unverified):
            await (await connect(liar)).realm(behind.id)


async def test_another_station_at_the_address_gets_no_event(liar, behind, make_station):
    server = {"public_urls": [liar.url]}
    liar.upstream = (await make_station({"server": server})).url
    with pytest.raises(WrongStation):
        await behind.send("hello")


async def test_a_pin_given_beforehand(liar, connect):
    await connect(liar, station_id=liar.station.service_id)
    with pytest.raises(WrongStation):
        await connect(liar, station_id=Key.generate().did)
    liar.lie(DESCRIBE, lambda description: {"hello": "world"})
    with pytest.raises(Unverified):
        await connect(liar)
