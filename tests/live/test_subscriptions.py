"""Subscriptions as they are on the wire."""

import asyncio
import json
import os
import re
import signal
import socket
import sys
import tracemalloc
from types import SimpleNamespace

import pytest

from station.authority import Clock
from station.authority.frames import Places, Selector
from station.wire.canonical import dumps
from station.wire.schema import stream_of
from tests.live.helpers import open_narrow, position_of, text_of, until
from tests.support import collect
from tests.vault.helpers import append, records_of

FLOOD = 10_000 if os.environ.get("STATION_LONG_TESTS") else 600


def selector_of(realm):
    return Selector(realm.client.key.id, frozenset([realm.id]), frozenset(), frozenset())


def by_stream(frames):
    views = {}
    for frame in frames:
        stream_id = stream_of(frame["payload"]["commit"]["stream_ref"])
        views.setdefault(stream_id, []).append(frame["payload"])
    return views


async def test_without_catchup_it_is_a_checkpoint_and_then_what_is_new(realm, subscribe):
    await realm.send("old")
    feed = await subscribe(realm)
    assert feed.response.content_type == "application/x-ndjson"
    assert (await feed.frame())["kind"] == "checkpoint"
    receipt = await realm.send("new")
    line = await feed.response.content.readline()
    frame = json.loads(line)
    assert line == dumps(frame) + b"\n"
    assert re.fullmatch("ak:cursor:[A-Za-z0-9_-]{1,2028}", frame.pop("cursor"))
    assert frame == {"kind": "committed_event", "realm_id": realm.id, "payload": receipt.view}


async def test_catching_up_and_resuming_during_writes_has_no_gap_or_repeat(realm, subscribe):
    await collect(realm.send_many(map(str, range(300))))

    async def write():
        for number in range(60):
            await realm.send(f"during {number}")
        return await realm.send("end")

    writing = asyncio.create_task(write())
    feed, seen = await subscribe(realm, catchup="true"), []
    while not seen or text_of(seen[-1]) != "end":
        if (frame := await feed.frame())["kind"] == "committed_event":
            seen.append(frame)
            if len(seen) > 280 and len(seen) % 13 == 0:
                feed.response.close()
                feed = await subscribe(realm, after=frame["cursor"])
    assert list(map(position_of, seen)) == list(range((await writing).position + 1))


async def test_several_realms_come_in_the_order_of_committing(client, realm, subscribe):
    other = await client.create_realm("Other")
    both = [realm.id, other.id]
    live = await subscribe(realm, realm_ids=both)
    start = (await live.frame())["cursor"]
    events = [await (realm, other)[n % 3 == 0].compose(str(n)) for n in range(300)]
    for low in range(0, 300, 100):
        run = [{"event": event.json} for event in events[low : low + 100]]
        await client.call("POST", "/_station/events", {"events": run})
    for feed in (live, await subscribe(realm, realm_ids=both[::-1], after=start)):
        said = [text for frame in await feed.through("299") if (text := text_of(frame))]
        assert said == list(map(str, range(300)))


async def test_a_cursor_is_bound_to_its_caller_and_request_and_expires(
    make_station, connect, join, subscribe
):
    clock = Clock()
    realm = await (await connect(await make_station(clock=clock))).create_realm("Notes")
    member, cursor = await join(realm), (await (await subscribe(realm)).frame())["cursor"]
    for response in (
        await subscribe(member, after=cursor),
        await subscribe(realm, after=cursor, stream_ids=realm.id),
        await subscribe(realm, after=cursor[:-1]),
        await subscribe(realm, after="é"),
        await subscribe(realm, after=""),
    ):
        assert (await response.json())["type"].endswith("cursor_integrity_invalid")
    clock.set(clock.now() + 31 * 86_400_000)
    assert (await subscribe(realm, after=cursor)).status == 410


async def test_a_cursor_outlives_a_restart_and_not_a_restore(station, realm, connect, subscribe):
    async def restart():
        await station.start()
        return await (await connect(station, realm.client.key)).realm(realm.id)

    await realm.send("first")
    cursor = (await (await subscribe(realm)).frame())["cursor"]
    await station.close()
    copy = (station.data_dir / "station.db").read_bytes()
    await (again := await restart()).send("second")
    feed = await subscribe(again, after=cursor)
    assert list(map(text_of, await feed.through("catchup_complete"))) == ["second"]
    await station.close()
    (station.data_dir / "station.db").write_bytes(copy)
    response = await subscribe(await restart(), after=cursor)
    assert (response.status, (await response.json())["reason_code"]) == (410, "log_rolled_back")


async def test_live_and_replayed_frames_show_what_a_scan_shows(realm, member, subscribe):
    live = await subscribe(member, catchup="true")
    before = await live.through("catchup_complete")
    hidden, shared = await realm.circles.create("Hidden"), await realm.circles.create("Shared")
    await shared.add(member.client.key)
    await hidden.send("in the Circle")
    await (await realm.sidecar()).send("in the Sidecar")
    await shared.send("shared")
    await realm.send("end")
    theirs = await member.circles.get(shared.id)
    scanned = {scope.id: [e.view async for e in scope.history()] for scope in (member, theirs)}
    replayed = await (await subscribe(member, catchup="true")).through("end")
    heard = before + await live.through("end")
    assert hidden.id not in json.dumps(heard + replayed)
    assert by_stream(replayed) == scanned
    assert by_stream(heard).keys() == scanned.keys()
    assert by_stream(heard)[shared.id][-1] == scanned[shared.id][-1]
    assert len(by_stream(heard)[realm.id]) == len(scanned[realm.id])
    assert (await subscribe(member, stream_ids=hidden.id)).status == 404


async def test_catchup_starts_at_the_floor(realm, join, subscribe):
    await realm.admin.set_history("since_join")
    await realm.send("before")
    late = await join(realm)
    frames = await (await subscribe(late, catchup="true")).through("catchup_complete")
    assert [frame["payload"] for frame in frames] == [e.view async for e in late.history()]
    assert position_of(frames[0]) > 0


async def test_a_filter_by_actor_does_not_tell_who_wrote_a_withheld_event(realm, member, subscribe):
    await realm.default_strand()
    live = await subscribe(member, actor_ids=realm.client.key.id)
    start = (await live.frame())["cursor"]
    await realm.circles.create("Hidden")
    await member.send("mine")
    await realm.send("theirs")
    for feed in (live, await subscribe(member, actor_ids=realm.client.key.id, after=start)):
        assert list(map(text_of, await feed.through("theirs"))) == ["theirs"]


async def test_losing_access_ends_it_at_once(realm, member, circle, subscribe):
    await circle.add(member.client.key)
    whole, inner = await subscribe(member), await subscribe(member, stream_ids=circle.id)
    await circle.send("while in")
    for feed in (whole, inner):
        await feed.through("while in")
    await circle.remove(member.client.key)
    assert await inner.through("unauthorized") == []
    assert await inner.frame() is None
    await circle.send("after")
    await realm.send("still a member")
    assert list(map(text_of, await whole.through("still a member"))) == ["still a member"]
    await realm.members.remove(member.client.key)
    assert await whole.through("unauthorized") == []
    assert await whole.frame() is None
    assert (await subscribe(member)).status == 404


async def test_what_is_erased_before_it_is_sent_is_never_sent(realm, subscribe):
    message = await realm.compose("regretted")
    feed = await subscribe(realm)
    await realm.send("live")
    await feed.through("live")
    redaction = realm.sign("ak.message.redact", {"message_id": message.object_id("message")})
    run = [{"event": event.json} for event in (message, redaction, await realm.compose("end"))]
    await realm.client.call("POST", "/_station/events", {"events": run})
    assert list(map(text_of, await feed.through("end"))) == [None, None, "end"]


async def test_an_idle_subscriber_gets_heartbeats_and_holds_no_slot(
    make_station, connect, subscribe
):
    settings = {"subscriptions": {"heartbeat": 0.05}, "admission_control": {"max_in_flight": 1}}
    station = await make_station(settings)
    realm = await (await connect(station)).create_realm("Quiet")
    feeds = [await subscribe(realm) for _ in range(3)]
    for feed in feeds:
        assert await feed.through("heartbeat") == await feed.through("heartbeat") == []
    assert station.door.slots.in_flight == 0
    await realm.send("served")
    for feed in feeds:
        feed.response.close()
    await until(lambda: station.authority.subscriptions.count == 0)


async def test_an_entry_is_sealed_once_for_all_subscribers(realm, subscribe, monkeypatch):
    feeds = [await subscribe(realm) for _ in range(10)]
    await realm.send("warm")
    for feed in feeds:
        await feed.through("warm")
    sealed, seal = [], Places.seal
    monkeypatch.setattr(Places, "seal", lambda self, seq: sealed.append(seq) or seal(self, seq))
    await realm.send("shared")
    for feed in feeds:
        await feed.through("shared")
    assert len(sealed) == 1


async def test_a_stalled_reader_is_dropped_and_resumes_with_no_loss(
    make_station, connect, subscribe
):
    settings = {"subscriptions": {"buffer_kb": 256}, "performance": {"connection_timeout_sec": 600}}
    station = await make_station(settings)
    realm = await (await connect(station)).create_realm("Busy")
    await realm.default_strand()
    first = await realm.head() + 1
    reader, writer = await open_narrow(realm)
    for connection in station.door.listener.connections:
        sock = connection.wire.get_extra_info("socket")
        if sock.getpeername() == writer.get_extra_info("sockname"):
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    healthy = asyncio.create_task((await subscribe(realm)).through("end"))
    for _ in range(FLOOD // 50):
        await collect(realm.send_many(["x"] * 50))
    expected = list(range(first, (await realm.send("end")).position + 1))
    assert list(map(position_of, await healthy)) == expected

    writer.transport.resume_reading()
    *frames, last = map(json.loads, (await reader.read()).splitlines())
    writer.close()
    assert last["kind"] == "dropped"
    frames = [frame for frame in frames if frame["kind"] == "committed_event"]
    assert len(frames) < 300
    frames += await (await subscribe(realm, after=last["cursor"])).through("end")
    assert list(map(position_of, frames)) == expected


async def test_a_burst_larger_than_the_buffer_drops_nobody(make_station, connect, subscribe):
    station = await make_station({"subscriptions": {"buffer_kb": 1}})
    realm = await (await connect(station)).create_realm("Bursts")
    await realm.default_strand()
    feed = await subscribe(realm)
    await collect(realm.send_many(map(str, range(50))))
    assert list(map(text_of, await feed.through("49"))) == list(map(str, range(50)))


async def test_heartbeats_expose_a_link_that_takes_nothing(make_station, connect):
    if sys.platform != "linux":
        pytest.skip("only Linux says what the peer has acknowledged")
    settings = {"subscriptions": {"heartbeat": 0.001}, "performance": {"connection_timeout_sec": 1}}
    station = await make_station(settings)
    _, writer = await open_narrow(await (await connect(station)).create_realm("Asleep"))
    await until(lambda: station.authority.subscriptions.count == 0)
    assert station.door.listener.stalled >= 1
    writer.close()


@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="needs POSIX signals")
async def test_sigterm_closes_an_idle_subscriber_without_waiting(serve, connect, subscribe):
    served = serve(config="[ops]\nshutdown_timeout = 600")
    feed = await subscribe(await (await connect(served)).create_realm("Idle"))
    await feed.through("checkpoint")
    assert await asyncio.to_thread(served.stop) == 0
    assert await feed.frame() is None
    assert "Traceback" not in served.log


async def test_a_mirror_serves_it_under_the_same_rules(
    station, realm, member, circle, make_station, connect, subscribe
):
    mirror, copied = await make_station(), 0

    async def copy():
        nonlocal copied
        numbers, records = zip(*await records_of(station, realm.id, copied), strict=True)
        await append(mirror, realm.id, records)
        copied = numbers[-1]

    await copy()
    there = SimpleNamespace(id=realm.id, client=await connect(mirror, member.client.key))
    feed = await subscribe(there)
    await circle.send("hidden")
    await realm.redact(await realm.send("erased"))
    await realm.send("news")
    await copy()
    assert [text for frame in await feed.through("news") if (text := text_of(frame))] == ["news"]
    await realm.members.remove(member.client.key)
    await copy()
    assert await feed.through("unauthorized") == []


async def test_one_keys_unread_subscriptions_hold_only_so_much(make_station, connect, subscribe):
    station = await make_station({"subscriptions": {"peer_buffer_mb": 1}})
    realm = await (await connect(station)).create_realm("Busy")
    hub, selector = station.authority.subscriptions, selector_of(realm)
    unread = [await hub.open(selector, None, catchup=False) for _ in range(4)]
    checkpoints = [json.loads(await anext(frames)) for frames in unread]
    await realm.send("large", fields={"pad": "x" * 600_000})
    *started, third, fourth = [await anext(frames) for frames in unread]
    assert all(b'"committed_event"' in piece for piece in started)
    assert json.loads(third)["kind"] == json.loads(fourth)["kind"] == "dropped"
    for frames in unread:
        await frames.aclose()
    for cursor in (checkpoints[0]["cursor"], json.loads(third)["cursor"]):
        assert (
            text_of((await (await subscribe(realm, after=cursor)).through("large"))[-1]) == "large"
        )


async def test_an_idle_subscriber_keeps_nothing_that_it_has_sent(make_station, connect, stack):
    station = await make_station({"subscriptions": {"heartbeat": 0.01}})
    realm = await (await connect(station)).create_realm("Busy")
    await realm.default_strand()
    hub = station.authority.subscriptions
    idle = [await hub.open(selector_of(realm), None, catchup=False) for _ in range(10)]
    for frames in idle:
        stack.push_async_callback(frames.aclose)
        for _ in ("checkpoint", "heartbeat", "heartbeat"):
            await anext(frames)
    await realm.send("large", fields={"pad": "x" * 600_000})
    tracemalloc.start()
    stack.callback(tracemalloc.stop)
    for frames in idle:
        for wanted in (b"committed_event", b"heartbeat"):
            while wanted not in await anext(frames):
                pass
    assert tracemalloc.get_traced_memory()[0] < 3_000_000
