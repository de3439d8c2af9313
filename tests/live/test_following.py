"""`scope.subscribe`: one verified loop, whatever happens to the link."""

import asyncio
import signal
from itertools import islice

import pytest
from yarl import URL

from station import Key
from station.authority.frames import Item
from station.client import BlockingClient, Unverified
from tests.door.test_deployment import nginx
from tests.live.helpers import Relay, take, until
from tests.support import refused

__all__ = ["nginx"]


@pytest.fixture
def follow(stack):
    def follow(scope, **options):
        entries = scope.subscribe(**options)
        stack.push_async_callback(entries.aclose)
        return entries

    return follow


async def listening(station, entries, count):
    """A task that takes `count` entries, once its subscription is open."""
    taking = asyncio.create_task(take(entries, count))
    await until(lambda: station.authority.subscriptions.count or taking.done())
    return taking


async def test_history_and_then_live(station, realm, member, circle, follow):
    last = await realm.send("old")
    taking = await listening(station, follow(member, after=-1), last.position + 3)
    await circle.send("elsewhere")
    await realm.send("new")
    await realm.send("long " * 60_000)
    entries = await taking
    assert [entry.position for entry in entries] == list(range(last.position + 3))
    assert [entry.text for entry in entries[-3:]] == ["old", "new", "long " * 60_000]


async def test_by_default_only_what_is_new(station, circle, follow):
    await circle.send("old")
    taking = await listening(station, follow(circle), 1)
    await circle.send("new")
    assert [entry.text for entry in await taking] == ["new"]


async def test_it_survives_a_restart(station, realm, make_station, follow):
    await realm.default_strand()
    taking = await listening(station, follow(realm), 3)
    await realm.send("before")
    await station.close()
    await make_station(data_dir=station.data_dir, listen=URL(station.url).authority)
    await realm.send("between")
    await realm.send("after")
    assert [entry.text for entry in await taking] == ["before", "between", "after"]


async def test_a_silent_link_is_noticed_and_nothing_is_missed(make_station, connect, stack, follow):
    relay = await stack.enter_async_context(Relay())
    settings = {"subscriptions": {"heartbeat": 0.1}, "access": {"creators": "anyone"}}
    station = await make_station(settings | {"server": {"public_urls": [relay.url]}})
    relay.port = URL(station.url).port
    realm = await (await connect(relay.url, timeout=600)).create_realm("Roaming")
    await realm.default_strand()
    entries = follow(realm)
    taking = await listening(station, entries, 1)
    await realm.send("heard")
    await taking
    relay.silence()
    await realm.send("in the dark")
    await realm.send("and another")
    assert [entry.text for entry in await take(entries, 2)] == ["in the dark", "and another"]


@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="needs POSIX signals")
async def test_it_outlasts_a_suspended_station(serve, connect, follow):
    served = serve(config='[subscriptions]\nheartbeat = "50ms"')
    realm = await (await connect(served)).create_realm("Laptop")
    first = await realm.send("awake")
    taking = asyncio.create_task(take(follow(realm, after=first.position), 2))
    await realm.send("sleepy")
    served.process.send_signal(signal.SIGSTOP)
    await asyncio.sleep(0.5)
    served.process.send_signal(signal.SIGCONT)
    await realm.send("awake again")
    assert [entry.text for entry in await taking] == ["sleepy", "awake again"]


async def test_overdue_periodic_jobs_run_once(make_station, monkeypatch):
    station, runs = await make_station({"storage": {"sweep_interval": 30}}), []

    async def job():
        runs.append(True)

    station.authority.core.sweeps.append(job)
    loop = asyncio.get_running_loop()
    await asyncio.sleep(0)
    monkeypatch.setattr(loop, "time", lambda time=loop.time: time() + 120)
    await until(lambda: runs)
    await asyncio.sleep(0.1)
    assert runs == [True]


async def test_it_raises_when_access_is_lost(station, realm, member, follow):
    taking = await listening(station, follow(member), 1)
    await realm.members.remove(member.client.key)
    with refused("not_found"):
        await taking


async def test_it_goes_on_at_the_floor_after_a_prune(realm, follow):
    first, _, kept = [await realm.send(text) for text in ("first", "pruned", "kept")]
    await realm.prune(kept.position)
    assert (await take(follow(realm, after=first.position), 1))[0].text == "kept"


async def test_a_forged_frame_is_refused(station, realm, follow, monkeypatch):
    entries = follow(realm, after=(await realm.send("first")).position)
    taking = await listening(station, entries, 1)
    await realm.send("true")
    await taking
    tail = Item._tail
    monkeypatch.setattr(Item, "_tail", lambda *args: tail(*args).replace(b"honest", b"forged"))
    await realm.send("honest")
    with pytest.raises(Unverified):
        await take(entries, 1)


async def test_the_blocking_client_follows_with_a_plain_loop(station, client, realm):
    await realm.default_strand()

    def listen():
        with BlockingClient(client.url, client.key) as blocking:
            return [entry.text for entry in islice(blocking.realm(realm.id).subscribe(), 2)]

    heard = asyncio.create_task(asyncio.to_thread(listen))
    await until(lambda: station.authority.subscriptions.count)
    await realm.send("one")
    await realm.send("two")
    assert await heard == ["one", "two"]
    await until(lambda: not station.authority.subscriptions.count)


async def test_blobs_and_subscriptions_behind_nginx(nginx, make_station, connect, follow):
    (url, start), owner = nginx, Key.generate()
    server = {"public_urls": [url], "trusted_proxies": ["127.0.0.1"]}
    station = await make_station({"server": server, "access": {"creators": [owner.did]}})
    await start(station.url)
    realm = await (await connect(url, owner)).create_realm("Proxied")
    await realm.admin.set_policy(direct_download_allowed=True)
    await realm.default_strand()
    entries = follow(realm)
    for text in ("first", "second"):
        taking = await listening(station, entries, 1)
        await realm.send(text, attachments=[bytes(20 << 20)] * (text == "second"))
        (entry,) = await taking
        assert entry.text == text
    assert await realm.blobs.read(entry.attachments[0]) == bytes(20 << 20)
    assert (await realm.blobs.presign(entry.attachments[0])).startswith(url + "/_arkret/")
