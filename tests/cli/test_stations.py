"""Help, settings, and a Station that is away, replaced or rolled back."""

import os
import runpy
import shutil
import signal
from contextlib import ExitStack
from functools import partial
from subprocess import PIPE, Popen

import pytest

from station import Station
from tests.support.process import COMMAND, ROOT, environment, run


def test_help_imports_next_to_nothing():
    done = run("--help", env={"PYTHONPROFILEIMPORTTIME": 1})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "station realm create" in done.stdout
    assert "click" in imported
    assert not imported & {"asyncio", "aiohttp", "msgspec", "nacl", "sqlite3", "station.registry"}


def test_the_reference_is_the_real_help():
    generator = runpy.run_path(str(ROOT / "docs" / "generate_cli.py"))
    stale = generator["PAGE"].read_text("utf-8") != generator["page"]()
    assert not stale, "run `python docs/generate_cli.py`"


def test_a_misspelt_command_gets_the_nearest(user):
    assert "Did you mean 'send'" in user("owner").fails("snd", status=2)


def test_a_config_is_checked_as_it_was_saved(user, tmp_path):
    operator, file = user("operator"), tmp_path / "station.toml"
    file.write_bytes(b"\xef\xbb\xbf\r\n[realms]\r\n\r\nreserve_percent = 2\r\n")
    assert operator.json("config", "check", file) == {"realms.reserve_percent": 2}
    file.write_text("[realms]\nreserve_precent = 2\n")
    assert "reserve_percent" in operator.fails("config", "check", file)


@pytest.mark.parametrize("content", [b"", b"[1]", b"\xff\xfe{\0}\0"])
def test_a_damaged_file_of_the_users_is_named(owner, content):
    (key := owner.home / "keys" / "default.key").write_bytes(content)
    assert str(key) in owner.fails("log", "Notes")
    assert key.read_bytes() == content
    (known := owner.home / "known.json").write_bytes(content)
    assert str(known) in owner.fails("log", "Notes")


def test_a_station_that_is_away_or_replaced(user, tmp_path):
    with Station.background(tmp_path / "first", listen="127.0.0.1:0") as first:
        owner = user("owner", first.url)
        owner("realm", "create", "Notes")
        assert owner.json("status")["service_id"] == first.service_id
    assert "station serve" in owner.fails("log", "Notes", status=3)
    with Station.background(tmp_path / "second", listen=first.url.removeprefix("http://")) as other:
        advice = owner.fails("send", "Notes", "secret", status=4)
        owner(*advice.rpartition("station ")[2].split())
        assert owner.json("status")["service_id"] == other.service_id
        assert owner.json("realm", "list") == []


def test_a_log_that_went_backwards_between_runs_is_noticed(user, tmp_path):
    data, copy = tmp_path / "data", tmp_path / "copy"
    with Station.background(data, listen="127.0.0.1:0") as station:
        owner, listen = user("owner", station.url), station.url.removeprefix("http://")
        owner("realm", "create", "Notes")
    shutil.copytree(data, copy)
    with Station.background(data, listen=listen):
        owner("send", "Notes", "acknowledged")
    with Station.background(copy, listen=listen):
        owner.fails("log", "Notes", status=4)


def test_status_of_a_data_folder(user, tmp_path):
    operator, data = user("operator"), tmp_path / "data"
    with Station.background(data, listen="127.0.0.1:0") as station:
        facts = operator.json("status", "--data-dir", data)
        assert (facts["url"], facts["backup_age_seconds"]) == (station.url, None)
        operator("backup", tmp_path / "backup", "--data-dir", data)
    stopped = operator("status", "--data-dir", data, status=3).stdout
    assert "stopped" in stopped
    assert " ago" in stopped
    assert "not a Station's data folder" in operator.fails("status", "--data-dir", tmp_path)


@pytest.mark.skipif(os.name == "nt", reason="sends Ctrl-C as a signal")
def test_following_outlasts_a_restart_and_ends_quietly(user, tmp_path):
    with ExitStack() as stack:
        with Station.background(tmp_path / "data", listen="127.0.0.1:0") as station:
            owner = user("owner", station.url)
            owner("realm", "create", "Notes")
            for text in ("old", "before"):
                owner("send", "Notes", text)
            command = [*COMMAND, "log", "Notes", "--follow", "-n", "1"]
            env = environment(**owner.env | {"STATION_KEY": "default"})
            # A shell's background job ignores SIGINT, and its children inherit that.
            heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
            child = Popen(command, env=env, stdout=PIPE, stderr=PIPE, preexec_fn=heed)
            stack.enter_context(child)
            stack.callback(child.kill)
            assert b"before" in child.stdout.readline()
            owner("send", "Notes", "during")
            assert b"during" in child.stdout.readline()
        with Station.background(tmp_path / "data", listen=station.url.removeprefix("http://")):
            owner("send", "Notes", "after")
            assert b"after" in child.stdout.readline()
            child.send_signal(signal.SIGINT)
            assert child.communicate()[0] == b""
            assert child.returncode == 130
