"""`station verify` on a data folder."""

import asyncio
import json

import pytest

from station import Key
from station.realm import snapshot
from station.store import offline
from station.vault.findings import Fault, proved
from station.vault.verify import verify_folder
from tests.vault.helpers import OWNER, beside, command, sql

REALM_STREAM = "stream_1"


def first_fault(folder):
    with pytest.raises(Fault) as caught:
        proved(verify_folder(folder))
    return caught.value


def position_of(folder, text):
    statement = f"SELECT position FROM {REALM_STREAM} WHERE instr(CAST(entry AS TEXT), ?)"
    return sql(folder, statement, text)[0][0]


def test_a_sound_folder_verifies_and_its_erased_events_are_listed(folder, realm_id):
    lines = command("verify", "--data-dir", folder, "--json").splitlines()
    *erased, realm, result = map(json.loads, lines)
    assert [event["kind"].removeprefix("ak.") for event in erased] == [
        *("message.create", "reaction.add", "message.revise"),
        *("message.create", "message.create", "message.revise"),
        *("morph.create", "morph.update"),
    ]
    (stored,) = sql(folder, "SELECT sum(position + 1) FROM streams")[0]
    assert (realm["realm_id"], realm["commits"], realm["erased"]) == (realm_id, stored, 8)
    assert result["ok"]
    said = command("verify", folder, "--complete", status=4)
    assert f"position {erased[0]['position']} of {realm_id}: its Event has been erased" in said


async def test_it_works_while_the_station_writes_and_erases(
    make_station, connect, folder, realm_id, monkeypatch
):
    monkeypatch.setattr(offline, "_PAGE_COMMITS", 3)
    station = await make_station(data_dir=folder)
    realm = await (await connect(station, OWNER)).realm(realm_id)
    for _ in range(3):
        doomed = await realm.send("doomed")
        checking = asyncio.create_task(beside("verify", "--data-dir", folder))
        while not checking.done():
            await realm.revise(doomed, "still doomed")
            doomed, _ = await realm.send("doomed"), await realm.redact(doomed)
        assert "Verified" in await checking


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ("UPDATE {} SET entry = CAST(replace(entry, 'settled', 'sett1ed') AS BLOB)", "event_id"),
        ("UPDATE {} SET entry = substr(entry, 1, 900)", "invalid JSON"),
        ("UPDATE {0} SET entry = (SELECT entry FROM {0} WHERE position = 1)", "another position"),
        ("UPDATE {} SET audience = 'ak:circle:x'", "wrong readers"),
        ("DELETE FROM {}", "missing"),
        ("UPDATE journal SET tag = 'other'", "index of Event IDs"),
    ],
)
def test_the_first_bad_commit_is_named(folder, realm_id, change, problem):
    position = position_of(folder, '"body":"settled"')
    sql(folder, change.format(REALM_STREAM) + " WHERE position IN (?1, ?1 + 5)", position)
    fault = first_fault(folder)
    assert (fault.stream_id, fault.position) == (realm_id, position)
    assert problem in fault.problem


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (
            "UPDATE rows SET data = CAST(replace(data, 'Notes', 'Votes') AS BLOB)",
            "position 1 of .* realm_profile row",
        ),
        ("DELETE FROM rows WHERE kind = 'morph'", "morph row"),
        (
            "INSERT INTO rows SELECT realm, kind, 'more', stream, audience, settles, data"
            " FROM rows WHERE kind = 'morph'",
            "no Commit wrote",
        ),
        (f"UPDATE {REALM_STREAM} SET row_bytes = NULL", "message_revision row"),
        ("UPDATE streams SET row_bytes = row_bytes - 1", "head, floor or size"),
        ("UPDATE realms SET generation = 1", "stored governor"),
        ("UPDATE realms SET standing = 'forked'", "frozen"),
        ("DELETE FROM journal WHERE stream = 2 AND position = 2", "position 2 .* leaves it out"),
    ],
)
def test_stored_state_is_held_to_the_replay(folder, change, problem):
    sql(folder, change)
    with pytest.raises(Fault, match=problem):
        proved(verify_folder(folder))


def test_the_guard_is_held_to_rfc8785(folder, monkeypatch):
    monkeypatch.setattr(snapshot, "_LISTS", 4)
    assert "the guard measures" in first_fault(folder).problem


def test_blobs_are_checked(folder):
    (path,) = folder.glob("blobs/??/*")
    path.write_bytes(path.read_bytes()[:-1] + b"!")
    assert "does not hold the content" in first_fault(folder).problem
    path.unlink()
    assert f"{path.name} cannot be read" in first_fault(folder).problem


def test_the_key_and_the_station_are_checked(folder):
    other = Key.generate()
    assert other.id in command("verify", folder, "--station", other.did, status=4)
    (folder / "station.key").write_text(other.seed.hex())
    assert "is not the key of" in first_fault(folder).problem


@pytest.mark.parametrize("damage", ["overwritten", "truncated"])
async def test_a_damaged_file_is_laid_to_a_commit(make_station, connect, folder, realm_id, damage):
    station = await make_station(data_dir=folder)
    realm = await (await connect(station, OWNER)).realm(realm_id)
    receipts = [await realm.send(f"<{n}>" + "x" * 9000) for n in range(8)]
    await station.close()
    path, page = folder / "station.db", 16384
    data = path.read_bytes()
    start = data.index(b"<5>xxxx") // page * page
    rest = b"\xa5" * page + data[start + page :] if damage == "overwritten" else b""
    path.write_bytes(data[:start] + rest)
    said = command("verify", folder, status=4)
    assert f"the Commit at position {receipts[5].position} of {realm_id}" in said


@pytest.mark.parametrize("content", [b"", b"not a database" * 1000])
def test_a_file_that_is_no_database_fails(folder, content):
    (folder / "station.db").write_bytes(content)
    assert "is damaged" in command("verify", folder, status=4)


def test_a_wrong_path_is_said_and_nothing_is_made(tmp_path):
    said = command("verify", "--data-dir", tmp_path / "typo", status=1)
    assert "is not a Station's data folder" in said
    assert not (tmp_path / "typo").exists()
