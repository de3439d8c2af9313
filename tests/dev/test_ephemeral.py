import asyncio
import json
import subprocess
import sys
import time
import urllib.request
from datetime import datetime
from pathlib import Path

import pytest

from station.client import Unreachable
from tests.support import refused, texts
from tests.support.process import COMMAND, environment, run

SUBMIT = "ak.self.events.command.submit.v1"
LATER = "2040-01-01T00:00:00.000Z"


@pytest.fixture
def station(ephemeral_station):
    return ephemeral_station


@pytest.fixture
async def impatient(station, connect):
    """A Realm whose client never retries."""
    return await (await connect(station, retries=0)).create_realm("Notes")


def test_the_command_keeps_nothing_and_its_token_works_in_plain_http(
    make_ephemeral_station, tmp_path
):
    command = [*COMMAND, "serve", "--ephemeral", "--seed", "0", "--json", "--exit-with-parent"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(), **pipes) as process:
        ready = json.loads(process.stdout.readline())
        assert Path(ready["data_dir"], "station.db").exists() and ready["ops_url"]
        token = run("token", "--url", ready["url"], env={"STATION_HOME": tmp_path}).stdout.strip()
        headers = {"Authorization": f"Bearer {token}"}
        request = urllib.request.Request(ready["url"] + "/_station/realms", headers=headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            assert json.load(answer) == {"realms": []}
    assert process.returncode == 0
    assert not Path(ready["data_dir"]).exists()
    ids = [make_ephemeral_station(seed=seed).service_id for seed in (0, 1, None, None)]
    assert ids[0] == ready["service_id"] and len(set(ids)) == 4


@pytest.mark.parametrize("flags", [("--seed", 1), ("--ephemeral", "--data-dir", "kept")])
def test_a_known_key_and_kept_data_never_meet(flags):
    done = run("serve", *flags)
    assert done.returncode == 2 and "--ephemeral" in done.stderr


async def test_an_ordinary_station_has_no_controls(make_station, connect):
    client = await connect(await make_station())
    for name in ("clock", "faults"):
        with refused("unrecognized_endpoint"):
            await client.call("PUT", f"/_station/dev/{name}", {})


@pytest.mark.parametrize(
    "kind", ["rate_limited", "temporarily_unavailable", "insufficient_storage"]
)
async def test_a_refusal_happens_when_and_as_often_as_asked(station, impatient, kind):
    station.inject(kind, operation=SUBMIT, skip=1, count=2, retry_after_ms=7)
    await impatient.send("first")
    for _ in range(2):
        with refused(kind) as caught:
            await impatient.send("refused")
        assert caught.value.retry_after_ms == 7
    await impatient.send("last")
    assert await texts(impatient) == ["first", "last"]


async def test_a_fault_can_single_out_one_key(station, impatient, realm):
    station.inject("rate_limited", peer=impatient.client.key.did)
    await realm.send("unaffected")
    with refused("rate_limited"):
        await impatient.send("refused")


async def test_a_dropped_answer_leaves_its_commit(station, impatient):
    station.inject("drop_answer")
    event = await impatient.compose("once")
    with pytest.raises(Unreachable):
        await impatient.submit(event)
    assert await texts(impatient) == ["once"]
    again = await impatient.client.call("POST", "/_arkret/self/events", {"event": event.json})
    assert again["status"] == "duplicate"


async def test_the_client_rides_out_every_fault(station, realm):
    for kind in ("rate_limited", "auth_expired", "drop_answer"):
        station.inject(kind, retry_after_ms=1)
    await realm.send("once")
    assert station.pending_faults() == []
    assert await texts(realm) == ["once"]


async def test_a_delay_holds_one_request_and_no_other(station, realm):
    station.inject("delay", delay_ms=50)
    started = time.monotonic()
    await realm.send("late")
    assert time.monotonic() - started >= 0.03
    station.inject("delay", delay_ms=3_600_000)
    held = asyncio.create_task(realm.send("held"))
    while station.pending_faults():
        await asyncio.sleep(0.005)
    await realm.send("prompt")
    assert await texts(realm) == ["late", "prompt"]
    held.cancel()


async def test_commits_carry_the_time_that_is_set(station, client, realm):
    async def committed_at():
        body = {"event": (await realm.compose("hello")).json}
        return (await client.call("POST", "/_arkret/self/events", body))["commit"]["committed_at"]

    station.set_clock(LATER)
    assert await committed_at() == LATER
    station.advance_clock(90)
    assert await committed_at() == "2040-01-01T00:01:30.000Z"
    for spelling in ("2040-01-01T01:01:30+01:00", datetime(2040, 1, 1, 0, 1, 30)):
        station.set_clock(spelling)
        assert (await client.call("GET", "/_station/dev/clock"))["now"] == await committed_at()
    station.set_clock(None)
    assert (await client.call("GET", "/_station/dev/clock"))["now"] < LATER
    assert await committed_at() == "2040-01-01T00:01:30.000Z"


def test_a_mistaken_control_is_refused_and_changes_nothing(station):
    mistakes = [
        lambda: station.inject("flood"),
        lambda: station.inject("delay"),
        lambda: station.inject("rate_limited", operation="submit"),
        lambda: station.inject("rate_limited", peer="owner"),
        lambda: station.set_clock("1969-01-01T00:00:00.000Z"),
        lambda: station.advance_clock(10**12),
    ]
    for mistake in mistakes:
        with refused("schema_violation"):
            mistake()
    assert station.pending_faults() == []


def test_the_plugin_loads_nothing_of_the_station_until_it_is_used():
    check = (
        "import sys, pytest; before = set(sys.modules); import station.testing;"
        "print(*sorted(set(sys.modules) - before))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", check], env=environment(), text=True)
    assert loaded.split() == ["station", "station.testing"]
