"""Archives and checkpoints: what an auditor can prove with no server."""

import json
import random
import shutil

import pytest

from station import Key
from station.store.folder import read_key
from station.vault import frames
from station.vault.archive import verify_archive
from station.vault.checkpoint import Checkpoint
from station.vault.findings import Fault, proved
from station.wire.canonical import loads
from station.wire.times import timestamp
from tests.moving.sites import MIRRORS
from tests.vault.helpers import ATTACHED, GUEST, OWNER, beside, command, signed_again


@pytest.fixture
def archive(folder, tmp_path):
    command("export", "Notes", tmp_path / "notes.archive", "--data-dir", folder)
    return tmp_path / "notes.archive"


def sealed_again(archive, key, change):
    """Rewrite an archive's frames, as a dishonest operator could."""
    with archive.open("rb") as file:
        found = list(frames.Reader(file))
    with archive.open("wb") as file:
        writer = frames.Writer(file)
        for frame in change(found):
            writer.write(frame)
        writer.seal(key, timestamp(0))


def log_of(found):
    return [frame for frame in found if not isinstance(frame, frames.Upload | frames.Piece)]


def test_an_archive_proves_itself_and_holds_nothing_erased(folder, archive, realm_id):
    station, data = read_key(folder), archive.read_bytes()
    shutil.rmtree(folder)
    said = command("verify", archive, "--station", station.did)
    assert f"{realm_id} 'Notes'" in said and said.count("erased  position") == 8
    assert b"in the Sidecar" in data and ATTACHED[:1000] in data
    assert b"pruned words" not in data and b"redacted words" not in data
    command("verify", archive, "--complete", status=4)
    assert "and not from" in command("verify", archive, "--station", OWNER.did, status=4)


def test_an_existing_file_is_kept(folder, archive):
    assert "--force" in command("export", "Notes", archive, "--data-dir", folder, status=1)
    command("export", "notes", archive, "--data-dir", folder, "--force")
    assert "no Realm" in command(
        "export", "Other", archive, "--data-dir", folder, "--force", status=1
    )


def test_any_changed_byte_or_cut_fails(archive):
    data, rng = archive.read_bytes(), random.Random(7)
    log_ends = data.index(ATTACHED[:100])
    places = [0, 16, 18, 21, 22, len(data) - 9, log_ends - 5, log_ends + 5]
    for place in places + rng.sample(range(log_ends), 12):
        for bad in (data[:place], data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]):
            archive.write_bytes(bad)
            with pytest.raises(Fault):
                proved(verify_archive(archive))
    archive.write_bytes(data + b"\n")
    assert "bytes follow" in command("verify", archive, status=4)


def test_a_new_seal_does_not_hide_changed_words(folder, archive):
    def change(found):
        found = log_of(found)
        found[-1].view = found[-1].view.replace(b'"last"', b'"lost"')
        change.position = loads(found[-1].view)["commit"]["stream_position"]
        return found

    sealed_again(archive, read_key(folder), change)
    assert f"the Commit at position {change.position} " in command("verify", archive, status=4)


def test_a_stranger_cannot_shorten_an_archive_and_seal_it(archive):
    stranger = Key.generate()
    sealed_again(archive, stranger, lambda found: log_of(found)[:-1])
    assert f"--station {stranger.id}" in command("verify", archive, status=4)
    command("verify", archive, "--station", stranger.id)


def test_two_commits_at_one_position_are_both_shown(folder, archive):
    key = read_key(folder)

    def change(found):
        rival = signed_again(found[3].record, key, committed_at=timestamp(0))
        return [*log_of(found), frames.Record(*rival)]

    sealed_again(archive, key, change)
    fault = list(verify_archive(archive))[-1]
    assert [commit["stream_position"] for commit in fault.evidence] == [2, 2]
    assert fault.evidence[0] != fault.evidence[1]


@pytest.mark.parametrize("forgery", ["rewritten", "removed"])
def test_a_checkpoint_catches_the_operator(folder, archive, tmp_path, forgery):
    key, saved = read_key(folder), tmp_path / "heads.json"
    command("verify", archive, "--save", saved)

    def change(found):
        *earlier, last = log_of(found)
        again = frames.Record(*signed_again(last.record, key, committed_at=timestamp(0)))
        return [*earlier, again] if forgery == "rewritten" else earlier

    sealed_again(archive, key, change)
    command("verify", archive, "--station", key.id)
    before = saved.read_bytes()
    assert forgery in command("verify", archive, "--since", saved, "--save", saved, status=4)
    assert saved.read_bytes() == before


async def test_a_member_saves_a_checkpoint_that_later_logs_extend(
    make_station, connect, folder, realm_id, archive, tmp_path
):
    station = await make_station(data_dir=folder)
    realm = await (await connect(station, GUEST)).realm(realm_id)
    newest = await realm.send("after the export")
    seen, every = tmp_path / "seen.json", tmp_path / "every.json"
    (await Checkpoint.fetch(realm)).write(seen)
    await beside("checkpoint", "Notes", every, "--data-dir", folder)
    assert Checkpoint.read(seen).heads == [newest.commit]
    assert len(Checkpoint.read(every).heads) == 3
    await realm.send("later still")
    await beside("verify", folder, "--since", seen, "--since", every)
    assert "ends before" in await beside("verify", archive, "--since", seen, status=4)

    await beside("realm", "create", "Other", "--url", station.url)
    await beside("checkpoint", "Other", seen, "--force")
    assert "Realm is not here" in await beside("verify", archive, "--since", seen, status=4)


def test_a_checkpoint_is_read_as_people_save_it_and_never_forged(folder, archive, tmp_path):
    path = tmp_path / "heads.json"
    command("checkpoint", "Notes", path, "--data-dir", folder)
    saved = json.loads(path.read_text())
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_text(json.dumps(saved, indent=2) + "\n\n", encoding, newline="\r\n")
        command("verify", archive, "--since", path)
    saved["heads"][0]["stream_position"] -= 1
    for text in (json.dumps(saved), json.dumps(saved | {"heads": []}), "{", "[" * 100_000, ""):
        path.write_text(text)
        assert "checkpoint" in command("verify", archive, "--since", path, status=1)


async def test_another_station_imports_a_read_only_copy(folder, archive, make_station, connect):
    other = await make_station()
    assert "(mirror)" in await beside("import", archive, "--data-dir", other.data_dir)
    assert "Added 0" in await beside("import", archive, "--data-dir", other.data_dir)
    assert "mirror" in await beside("verify", other.data_dir)
    assert [path.read_bytes() for path in other.data_dir.glob("blobs/??/*")] == [ATTACHED]

    stranger = Key.generate()
    sealed_again(archive, stranger, list)
    said = await beside("import", archive, "--data-dir", other.data_dir, status=4)
    assert f"--station {stranger.id}" in said


async def test_an_archive_follows_a_handoff(make_sites, make_station, connect, tmp_path):
    old, new = await make_sites(2)
    realm = await (await connect(old)).create_realm("Notes")
    await beside("checkpoint", "Notes", tmp_path / "heads", "--data-dir", old.folder)
    await beside("export", "Notes", tmp_path / "early", "--data-dir", old.folder)
    await old.hand(realm, new)
    await realm.send("under the new governor")
    await beside("export", "Notes", tmp_path / "moved", "--data-dir", new.folder)
    await beside("verify", tmp_path / "moved", "--station", new.id, "--since", tmp_path / "heads")
    third = await make_station()
    await beside("import", tmp_path / "moved", "--data-dir", third.data_dir)
    assert f"governed by {new.id}" in await beside("verify", third.data_dir)

    await old.ask("DELETE", MIRRORS, realm_id=realm.id)
    said = await beside("import", tmp_path / "early", "--data-dir", old.folder, status=1)
    assert "realm_removed" in said

    def without_handoffs(found):
        return [frame for frame in found if not isinstance(frame, frames.Handoff)]

    sealed_again(tmp_path / "moved", new.key, without_handoffs)
    assert "no handoff" in await beside("verify", tmp_path / "moved", status=4)
