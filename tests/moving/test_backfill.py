"""Bundle, then snapshot, then each stream's tail."""

import json

import pytest

from station import Key, Station
from station.client import BlockingClient, Incomplete, Unverified
from station.client.verifier import SCAN
from station.realm.state import MESSAGE
from tests.support import collect


def said(entries):
    return sorted(entry.text for entry in entries if entry.text)


async def test_the_tails_start_at_the_snapshot(pair, notes, open_at):
    circle = await notes.circles.create("Plans")
    await notes.send("old")
    await circle.send("old in the Circle")
    pair[0].relay.paths.clear()
    backfill = await notes.backfill()
    assert [path.rpartition("/")[2] for path in pair[0].relay.paths] == ["bundle", "head"]
    assert len(backfill.snapshot.rows(MESSAGE)) == 2
    await notes.send("new")
    await circle.send("new in the Circle")
    assert said(await collect(backfill)) == ["new", "new in the Circle"]
    assert await collect(backfill) == []

    await (await notes.sidecar()).send("in a newer stream")
    later = await (await open_at(pair[0], notes)).backfill(backfill.positions)
    assert said(await collect(later)) == ["in a newer stream"]
    assert len(said(await collect(await notes.backfill({})))) == 5


def _forge(page):
    page["committed_events"][-1]["event"]["payload"]["content"]["body"] = "forged"


def _cut(page):
    del page["committed_events"][-1]


@pytest.mark.parametrize("lie", [_forge, _cut])
async def test_a_failing_stream_stops_no_other(pair, notes, open_at, lie):
    circles = [await notes.circles.create(f"Circle {number}") for number in range(5)]
    for number, circle in enumerate(circles):
        await circle.send(str(number))

    async def tamper(path, ask):
        answer = await ask()
        if path == SCAN and b'"body":"0"' in answer.body:
            lie(page := json.loads(answer.body))
            answer.body = json.dumps(page).encode()
        return answer

    pair[0].relay.tamper = tamper
    backfill, entries = await (await open_at(pair[0], notes)).backfill({}), []
    with pytest.raises(Incomplete) as caught:
        async for entry in backfill:
            entries.append(entry)
    assert said(entries) == list("1234")
    assert list(caught.value.failures) == [circles[0].id]
    assert isinstance(backfill.failures[circles[0].id], Unverified)
    pair[0].relay.tamper = None
    assert said(await collect(backfill)) == ["0"]


def test_without_await(tmp_path):
    with (
        Station.background(tmp_path, listen="127.0.0.1:0") as station,
        BlockingClient(station.url, Key.generate()) as client,
    ):
        realm = client.create_realm("Notes")
        realm.send("hello")
        assert said(realm.backfill({})) == ["hello"]
