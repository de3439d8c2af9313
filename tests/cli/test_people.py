"""Keys, invitations, rights and recovery, at the terminal."""

import os


def states(user):
    return {row["name"]: row["state"] for row in user.json("member", "list", "Notes")}


def test_an_invited_key_joins_by_link_and_goes_by_its_name(owner, guest):
    guest("send", "Notes", "hello")
    assert "guest" in owner("log", "Notes").stdout
    assert states(owner) == {"you": "member", "guest": "member"}
    assert owner.json("name", "list") == {"guest": guest.did}
    assert "another key's name" in owner.fails("name", "add", "guest", owner.did)
    assert "station name list" in owner.fails("member", "ban", "Notes", "nobody")
    guest("leave", "Notes", "-y")
    assert states(owner) == {"you": "member"}


def test_an_open_link_lets_its_holder_knock(owner, user):
    link, reader = owner("invite", "Notes").stdout, user("reader", url=None)
    assert "cut short" in reader.fails("join", link[:-30])
    admit = reader("join", link).stdout.splitlines()[-1].split()[1:]
    assert "knocking" in states(owner).values()
    owner(*admit, "--role", "reader")
    assert "You are in Notes" in reader("join", link).stdout
    owner("send", "Notes", "hello")
    assert reader.texts("Notes") == ["hello"]
    assert "station grant give" in reader.fails("send", "Notes", "no")


def test_grants_and_bans(owner, guest):
    [held] = owner.json("grant", "list", "Notes")
    assert "writer" in owner("grant", "list", "Notes").stdout
    owner("grant", "revoke", "Notes", held["id"][9:19])
    guest.fails("send", "Notes", "no")
    owner("grant", "give", "Notes", "guest", "ak.message.create", "--expires", "1h")
    guest("send", "Notes", "yes")
    assert "not a role" in owner.fails("grant", "give", "Notes", "guest", "boss")
    owner("member", "ban", "Notes", "guest")
    guest.fails("log", "Notes")
    assert states(owner)["guest"] == "banned"
    owner("member", "unban", "Notes", "guest")
    owner("invite", "Notes", "guest")
    owner("member", "remove", "Notes", "guest")
    guest.fails("join", "Notes")


def test_circles_and_sidecars_are_private(owner, guest):
    owner("circle", "create", "Notes", "Admins")
    owner("send", "Notes", "secret", "--circle", "Admins")
    owner("send", "Notes", "mine", "--sidecar")
    assert guest.json("circle", "list", "Notes") == guest.texts("Notes") == []
    owner("circle", "add", "Notes", "Admins", "guest")
    assert guest.texts("Notes", "--circle", "admins") == ["secret"]
    assert len(guest.json("circle", "members", "Notes", "Admins")) == 2
    owner("circle", "remove", "Notes", "Admins", "guest")
    guest.fails("log", "Notes", "--circle", "Admins")
    assert (owner.texts("Notes", "--sidecar"), guest.texts("Notes", "--sidecar")) == (["mine"], [])


def test_an_exported_key_carries_on_from_another_machine(owner, user, tmp_path):
    owner("key", "export", file := tmp_path / "owner.key")
    assert os.name == "nt" or file.stat().st_mode & 0o077 == 0
    assert "already exists" in owner.fails("key", "export", file)
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    laptop = user("laptop")
    assert "does not open" in laptop.fails("key", "import", file, STATION_PASSPHRASE="wrong")
    laptop("key", "import", file)
    laptop("send", "Notes", "back")
    assert laptop.did == owner.did
    assert owner.texts("Notes") == ["back"]


def test_a_second_key_stays_with_the_realm_that_it_made(user):
    both = user("both")
    did = both("key", "new", "work").stdout.strip()
    both("realm", "create", "Work", "--key", "work")
    assert both.json("send", "Work", "hello")["author"][-40:] == did[-40:]
    link = both("invite", "Work", both.did).stdout
    assert "--key default" in both("join", link).stdout
    both("leave", "Work", "--key", "default", "-y")
    assert both.json("send", "Work", "hello")["author"][-40:] == did[-40:]
    assert "no key 'play'" in both.fails("send", "Work", "hello", "--key", "play")
    assert "cannot name a key" in both.fails("key", "new", "../up")


def test_one_command_replaces_a_members_key(owner, guest, user):
    owner("circle", "create", "Notes", "Pair", "guest")
    laptop = user("laptop")
    lines = owner("member", "replace-key", "Notes", "guest", laptop.did).stdout.splitlines()
    laptop("join", lines[1].split()[-1])
    owner(*lines[2].split("station ")[1].split())
    laptop("send", "Notes", "back", "--circle", "Pair")
    guest.fails("log", "Notes")
    assert owner.json("name", "list") == {"guest": laptop.did}


def test_an_offline_key_takes_a_realm_back_from_a_stolen_laptop(owner, guest, user, tmp_path):
    realm_id = owner.json("recovery", "setup", "Notes", file := tmp_path / "spare.key")["realm_id"]
    owner("send", "Notes", "still an owner")
    owner.fails("member", "ban", "Notes", "recovery")
    laptop = user("laptop")
    laptop("recovery", "use", realm_id, file, "-y")
    owner.fails("log", "Notes")
    laptop("invite", "Notes", user("reader").did)
    guest("send", "Notes", "unaffected")
    assert laptop.texts("Notes") == ["still an owner", "unaffected"]
