"""Files, at the terminal."""

from pathlib import Path
from urllib.request import urlopen

import pytest

from station.client import BlockingClient, keyfile

CONTENT = bytes(range(256)) * 2000


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """A file to upload, with an empty working folder for downloads."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    (file := tmp_path / "Zoë's plan.bin").write_bytes(CONTENT)
    return file


def test_a_file_goes_up_and_comes_down(owner, guest, plan):
    ref = owner("blob", "put", "Notes", plan).stdout.strip()
    [listed] = guest.json("blob", "list", "Notes")
    assert (listed["id"], listed["name"], listed["size"]) == (ref, plan.name, len(CONTENT))
    guest("blob", "get", "Notes", plan.name)
    assert Path(plan.name).read_bytes() == CONTENT
    assert "already exists" in guest.fails("blob", "get", "Notes", ref)
    assert guest("blob", "get", "Notes", ref, "-o", "-").stdout_bytes == CONTENT
    assert "--blob-links on" in owner.fails("blob", "link", "Notes", ref)
    owner("realm", "set", "Notes", "--blob-links", "on")
    with urlopen(guest("blob", "link", "Notes", ref, "--expires", "1m").stdout.strip()) as download:
        assert download.read() == CONTENT
    owner("blob", "delete", "Notes", ref, "-y")
    assert guest.json("blob", "list", "Notes") == []


def test_an_attachment_is_fetched_as_the_log_shows_it_and_outlasts_an_edit(owner, guest, plan):
    sent = owner.json("send", "Notes", "--attach", plan)
    assert sent["text"] == plan.name
    owner("edit", "Notes", sent["position"], "the plan")
    shown = guest("log", "Notes", "-n", 1).stdout.partition("(attached: ")[2].partition(")")[0]
    guest("blob", "get", "Notes", shown, "-o", "copy")
    assert Path("copy").read_bytes() == CONTENT


@pytest.mark.parametrize("name", ["..\\outside", ".profile", "C:outside", "\u202egpj.exe"])
def test_an_uploaders_name_is_not_trusted_as_a_path(owner, station, plan, name):
    with BlockingClient(station.url, keyfile.load(owner.home / "keys" / "default.key")) as client:
        ref = client.realm(client.realms()[0].id).blobs.upload(b"x", filename=name).ref
    assert "give one with -o" in owner.fails("blob", "get", "Notes", ref)
    assert not list(Path().iterdir())


def test_a_long_text_is_sent_and_read_whole(owner):
    text = "A long line. " * 30_000 + "The end."
    owner("send", "Notes", input=text)
    assert owner.texts("Notes") == [text]
