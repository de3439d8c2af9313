"""`station mirror` and `station handoff`, beside running Stations."""

import asyncio
import json

import pytest

from tests.cli.conftest import User


@pytest.fixture
def terminal(tmp_path):
    """`await terminal(name)(...)` runs a command as that person, and gives its Result."""

    def person(name):
        user = User(tmp_path / name, None)
        return lambda *args, **options: asyncio.to_thread(user, *args, **options)

    return person


async def test_mirror_and_catch_up(pair, notes, terminal):
    governor, mirror = pair
    run, at_governor, at_mirror = terminal("operator"), *(("--data-dir", s.folder) for s in pair)
    refusal = await run("mirror", "add", "--from", "http://127.0.0.1:1", *at_mirror, status=1)
    assert "peers = [" in refusal.stderr
    await governor.back_up()
    last = await notes.send("after the backup")
    added = await run("mirror", "add", "--from", governor.url, *at_mirror)
    assert added.stdout == f"Mirroring Notes: {last.position + 1} Commits\n"
    assert "Notes" in (await run("mirror", "list", *at_governor)).stdout
    evidence = await run("mirror", "evidence", "notes", *at_mirror)
    assert json.loads(evidence.stdout) == {"forks": []}

    await governor.restore()
    caught = await run("mirror", "catch-up", "--from", mirror.key.did, *at_governor)
    assert "Notes: 1 Commit recovered" in caught.stdout
    await run("reopen", "--all", "--yes", *at_governor)
    assert (await notes.send("again")).position == last.position + 1

    await mirror.stop()
    await run("mirror", "remove", "Notes", "--yes", *at_mirror)
    assert "Nothing is mirrored" in (await run("mirror", "list", *at_mirror)).stdout


async def test_handoff(pair, terminal):
    old, new = pair
    owner, operator = terminal("owner"), terminal("operator")
    await owner("realm", "create", "Notes", "--url", old.url)
    await owner("send", "Notes", "before")
    there = ("handoff", "Notes", "--to", new.url, "--data-dir", old.folder)
    assert "--agree" in (await operator(*there, status=1)).stderr
    await operator("handoff", "Notes", "--cancel", "--data-dir", old.folder)
    for _ in range(2):
        assert f"governed by {new.id}" in (await owner(*there)).stdout
    late = await operator("handoff", "Notes", "--cancel", "--data-dir", old.folder, status=1)
    assert "too late" in late.stderr

    await old.stop()
    assert "station serve" in (await owner(*there, status=1)).stderr
    await owner("send", "Notes", "after")
    await old.start()
    await owner("handoff", "Notes", "--agree", "--to", old.key.did)
    await operator("handoff", "Notes", "--to", old.url, "--data-dir", new.folder)
    log = (await owner("log", "Notes", "--json")).stdout.splitlines()
    assert [json.loads(line)["text"] for line in log] == ["before", "after"]
