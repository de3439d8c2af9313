"""A log that is handed from one Station to another as records."""

import pytest

from station.realm.kinds import stub_of
from station.realm.record import LogRecord, examine
from station.realm.replay import Equivocation, Rebuild
from station.wire.canonical import dumps, loads
from station.wire.commit import withhold
from station.wire.keys import Key
from tests.support import refused
from tests.vault.helpers import OWNER, append, records_of, signed_again, state_of


@pytest.fixture
async def station(make_station, folder):
    return await make_station(data_dir=folder)


@pytest.fixture
async def realm(station, connect, realm_id):
    return await (await connect(station, OWNER)).realm(realm_id)


@pytest.fixture
async def records(station, realm):
    return [record for _, record in await records_of(station, realm.id)]


@pytest.mark.parametrize("page", [1, 1000])
async def test_a_copy_reaches_the_same_state(station, make_station, realm, records, page):
    copy = await make_station()
    for start in range(0, len(records), page):
        await append(copy, realm.id, records[start : start + page])
    assert await append(copy, realm.id, records, last=True) == 0
    assert await state_of(copy, realm.id) == await state_of(station, realm.id)
    assert [record for _, record in await records_of(copy, realm.id)] == records


async def test_a_replay_in_memory_reaches_the_same_state(station, realm, records):
    replay = Rebuild(realm.id, commit_at=None)
    assert all(replay.take(examine(record)) for record in records)
    replay.finish()
    streams, rows = await state_of(station, realm.id)
    assert {stream.id: stream for stream in replay.state.streams()} == streams
    assert {(row.kind, row.key): row.data for row in replay.state.every_row()} == {
        name: row[-1] for name, row in rows.items()
    }


async def test_an_erasure_reaches_a_copy_that_had_the_words(station, make_station, realm):
    copy, secret = await make_station(), await realm.send("secret")
    before = await records_of(station, realm.id)
    await append(copy, realm.id, [record for _, record in before])
    await realm.redact(secret)
    rest = await records_of(station, realm.id, after=before[-1][0])
    await append(copy, realm.id, [record for _, record in rest], last=True)
    assert not any(b"secret" in record.view for _, record in await records_of(copy, realm.id))


async def test_a_gap_is_refused_and_leaves_nothing(make_station, realm, records):
    copy = await make_station()
    with refused("dependency_missing"):
        await append(copy, realm.id, records[:3] + records[4:])
    assert await copy.authority.core.read(lambda tables: tables.headers()) == []


async def test_changed_words_and_other_signers_are_refused(make_station, realm, records):
    *earlier, last = records
    with refused("schema_violation"):
        examine(last._replace(view=last.view.replace(b'"last"', b'"lost"')))
    with refused("signature_invalid"):
        await append(await make_station(), realm.id, [*earlier, signed_again(last, Key.generate())])


async def test_a_second_commit_at_a_position_is_equivocation(station, make_station, realm, records):
    copy = await make_station()
    await append(copy, realm.id, records)
    other = signed_again(
        records[-1], station.authority.key, committed_at="2020-01-01T00:00:00.000Z"
    )
    with pytest.raises(Equivocation) as caught:
        await append(copy, realm.id, [other])
    assert caught.value.held == loads(records[-1].view)["commit"]
    assert caught.value.offered == loads(other.view)["commit"]


async def test_a_stub_needs_an_eraser_that_covers_it(make_station, realm, records):
    *earlier, last = records
    event = examine(last).event
    stub = dumps(stub_of(event, loads(records[0].view)["commit"]["event_ref"]))
    hidden = LogRecord(withhold(last.view), stub, None)
    with refused("dependency_missing", "stub_uncovered"):
        await append(await make_station(), realm.id, [*earlier, hidden], last=True)


async def test_a_governor_takes_no_records(station, realm, records):
    last = loads(records[-1].view)["commit"]
    following = {"stream_position": last["stream_position"] + 1}
    following["previous_commit_ref"] = last["commit_id"]
    with refused("failed_precondition", "realm_governed_here"):
        await append(
            station, realm.id, [signed_again(records[-1], station.authority.key, **following)]
        )
