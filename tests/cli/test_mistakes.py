"""The slips that people make at a terminal: each is named, and changes nothing."""

from zipfile import ZipFile

import pytest

from station import Station
from station.client.roles import ROLES
from station.store import address


def test_help_is_a_command_too(user):
    assert user("owner")("help", "realm", "create").stdout.startswith("Usage: main realm create")
    assert user("owner")("help").stdout == user("owner")("--help").stdout


@pytest.mark.parametrize(
    ("args", "status", "said"),
    [
        (["--url=http://127.0.0.1", "log", "Notes"], 2, "Put --url after the command"),
        (["send", "Notes", "-5 degrees"], 2, "Put -- before text"),
        (["send", "Ntoes", "hello"], 1, "did you mean 'Notes'?"),
        (["record", "add", "Notes", "title=Milk"], 2, "Give a KIND"),
        (["grant", "give", "Notes", "you", "ak.mesage.create"], 1, "mean ak.message.create?"),
        (["grant", "give", "Notes", "you", "writer", "ak.realm.profile"], 1, "writer is a role"),
        (["grant", "give", "Notes", "you", "writer", "--expires", "5"], 2, "12h or 30d"),
        (["member", "admit", "Notes", "you"], 1, "a member already"),
        (["prune", "Notes", "--before", "5"], 1, "pass --yes"),
        (["leave", "Notes", "--yes"], 1, "station realm transfer"),
    ],
)
def test_a_slip_is_named_and_commits_nothing(owner, args, status, said):
    before = owner.log("Notes", "--all")
    assert said in owner.fails(*args, status=status)
    assert owner.log("Notes", "--all") == before


def test_every_action_of_a_role_can_be_granted_by_name(owner):
    owner("grant", "give", "Notes", "you", *ROLES["admin"], "ak.realm.owner")
    assert set(ROLES["admin"]) < set(owner.json("grant", "list", "Notes")[0]["rights"])


def test_a_knock_shows_at_both_ends(owner, user):
    guest = user("guest")
    assert "not knocking" in owner.fails("member", "admit", "Notes", guest.did, "--name", "guest")
    assert owner.json("name", "list") == {}
    guest("join", owner("invite", "Notes").stdout)
    assert "You have knocked" in guest("realm", "list").stderr
    owner("member", "admit", "Notes", guest.did, "--role", "reader")
    assert rights(guest) == {owner.did: ["root"], guest.did: ["reader"]}


def rights(user):
    return {row["key"]: row["granted"] for row in user.json("member", "list", "Notes")}


def test_an_owner_hands_over_and_can_then_leave(owner, guest):
    owner.fails("realm", "transfer", "Notes", "guest", input="n\n")
    assert rights(owner)[owner.did] == ["root"]
    owner("realm", "transfer", "Notes", "guest", input="y\n")
    assert rights(owner) == {owner.did: ["writer"], guest.did: ["root"]}
    assert "not have root control" in owner.fails("realm", "transfer", "Notes", "you", "--yes")
    owner("leave", "Notes", "--yes")


def test_a_search_for_text_that_looks_like_json_says_so(owner):
    owner("record", "add", "Notes", "task", "done:=false")
    assert "Try done:=false" in owner("record", "list", "Notes", "done=false").stderr


def test_wrong_paths_are_named(owner, tmp_path):
    backup = tmp_path / "station.zip"
    ZipFile(backup, "w").close()
    assert "station restore" in owner.fails("verify", backup)
    owner("blob", "put", "Notes", backup)
    target = tmp_path / "absent" / "copy"
    assert "no folder" in owner.fails("blob", "get", "Notes", backup.name, "-o", target)


def test_a_script_is_told_where_a_passphrase_goes(owner, tmp_path):
    said = owner.fails("key", "export", tmp_path / "my.key", STATION_PASSPHRASE=None)
    assert "set STATION_PASSPHRASE" in said


def test_no_grant_is_suggested_to_someone_who_may_not_create(user, tmp_path):
    closed = {"access": {"creators": [user("other").did]}}
    with Station.background(tmp_path / "data", listen="127.0.0.1:0", overrides=closed) as station:
        said = user("owner", station.url).fails("realm", "create", "Notes")
    assert "creators" in said
    assert "station grant give" not in said


def test_ones_own_station_is_found_on_any_port(user, station, monkeypatch):
    monkeypatch.setattr(address, "default_data_dir", lambda: station.data_dir)
    assert user("owner", url=None).json("realm", "create", "Notes")["url"] == station.url
    assert user("owner").json("status")["data_dir"] == str(station.data_dir)


def test_explain_reads_what_log_prints(owner):
    for count in (1, 2):
        owner("send", "Notes", "hello")
        said = owner("explain", "-", input=owner("log", "Notes", "--json").stdout).stdout
        assert said.count("is valid.") == count
