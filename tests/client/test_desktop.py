"""The blocking client and the outbox."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from station import Key, Station
from station.client import BlockingClient, Receipt, WrongStation
from station.client.blocking import Closed
from tests.support import refused, texts


@pytest.fixture
def blocking(tmp_path):
    with (
        Station.background(tmp_path / "data", listen="127.0.0.1:0") as station,
        BlockingClient(station.url, Key.generate()) as client,
    ):
        yield client


def test_the_blocking_client_is_the_same_client(blocking):
    realm = blocking.create_realm("Notes")
    receipt = realm.send("hello")
    assert isinstance(receipt, Receipt)
    # This generator calls back into the client that is consuming it.
    assert len(list(realm.submit_many(realm.compose(text) for text in "ab"))) == 2
    assert [entry.text for entry in realm.history() if entry.text] == ["hello", "a", "b"]
    assert next(iter(blocking.realm(realm.id).history(reverse=True))).text == "b"
    with refused("failed_precondition", "position_beyond_head"):
        realm.settle(1000)


def test_closing_ends_another_threads_subscription(blocking):
    realm = blocking.create_realm("Notes")
    entries = iter(realm.subscribe(after=realm.head()))
    realm.send("hello")
    assert next(entries).text == "hello"
    with ThreadPoolExecutor() as threads:
        rest = threads.submit(list, entries)
        blocking.close()
        assert rest.result() == []
    with pytest.raises(Closed):
        realm.send("late")


async def test_the_outbox_outlives_the_program_and_reports_conflicts(
    make_station, connect, tmp_path
):
    station = await make_station()
    url, folder = station.url, tmp_path / "outbox"
    client = await connect(station)
    online = await client.outbox(folder).realm((await client.create_realm("Notes")).id)
    gone = await online.send("gone")
    await online.redact(gone)
    landed = await online.compose("landed")  # As if the program died before its receipt.
    await online.submit(landed)
    await station.close()

    outbox = (await connect(url, client.key, offline=True)).outbox(folder)
    realm = await outbox.realm(online.id)
    content = {"kind": "ak.content.text", "body": "edit"}
    edit = realm.sign("ak.message.revise", {"message_id": gone.message_id, "content": content})
    for event in (landed, await realm.compose("one"), edit, await realm.compose("two")):
        await outbox.add(event)
    flushed = await outbox.flush()
    assert (flushed.committed, flushed.waiting) == ([], 4)
    assert isinstance(flushed.stopped_by, ConnectionError)

    stranger = await make_station(listen=url.removeprefix("http://"))
    with pytest.raises(WrongStation):
        await outbox.flush()
    await stranger.close()

    await make_station(data_dir=station.data_dir, listen=url.removeprefix("http://"))
    outbox = (await connect(url, client.key, offline=True)).outbox(folder)
    flushed = await outbox.flush()
    assert [(r.text, r.duplicate) for r in flushed.committed] == [
        ("landed", True),
        ("one", False),
        ("two", False),
    ]
    assert await texts(online) == ["landed", "one", "two"]
    [conflict] = client.outbox(folder).refused()
    assert (conflict.event.raw, conflict.refusal.reason) == (edit.raw, "message_redacted")
    outbox.dismiss(conflict)
    assert outbox.refused() == outbox.waiting() == []
