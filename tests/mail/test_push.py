"""Wake-ups, as a gateway on loopback sees them, and the routes that govern them."""

import asyncio
import time

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from station.authority.clock import Clock
from station.client.push import PRIVATE_EVENTS
from tests.mail.helpers import DAY, admitted, new_device, queue, until, welcome
from tests.support import refused


class Gateway:
    """Takes what is posted to any path, and answers once `open` is set."""

    def __init__(self):
        self.requests = []
        self.caught = asyncio.Queue()
        self.open = asyncio.Event()
        self.open.set()
        self.server = RawTestServer(self.serve, host="127.0.0.1")
        self.status = 204

    async def serve(self, request):
        self.requests.append(request)
        self.caught.put_nowait(await request.json())
        await self.open.wait()
        return web.Response(status=self.status, headers={"Location": "/elsewhere"})

    async def next(self):
        return await asyncio.wait_for(self.caught.get(), 30)


@pytest.fixture
async def gateway(stack):
    gateway = Gateway()
    await stack.enter_async_context(gateway.server)
    stack.callback(gateway.open.set)
    gateway.url = str(gateway.server.make_url("/wake"))
    return gateway


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def settings(gateway):
    return {"access": {"push_gateways": [gateway.url]}, "performance": {"push_timeout": "1h"}}


@pytest.fixture
async def station(make_station, settings, clock):
    return await make_station(settings, clock=clock)


@pytest.fixture
def register(gateway):
    return lambda client, device=None, key="key": client.push.register(
        device or new_device(), gateway.url, key
    )


@pytest.fixture
def woken(station, connect, gateway, register):
    """`await woken()` gives the kind of each wake-up since it was last called, by target."""

    async def woken():
        # Rounds go in order, so when a last one has been answered, all before it have been.
        marker = await connect(station)
        target, kinds = await register(marker), {}
        await marker.mail.send(marker.key.id, target.device_id, "")
        while target.id not in kinds:
            kinds.update([(await gateway.next()).values()])
        await counted(station, in_flight=0)
        while not gateway.caught.empty():
            kinds.update([gateway.caught.get_nowait().values()])
        del kinds[target.id]
        return kinds

    return woken


async def counted(station, **expected):
    async with asyncio.timeout(30):
        while True:
            gauges = await station.authority.gauges()
            if all(gauges[f"station_push_{name}"] == n for name, n in expected.items()):
                return
            await asyncio.sleep(0.01)


def poke(client, target):
    return client.mail.send(client.key.id, target.device_id, "hello")


async def test_a_wake_up_is_blind_and_follows_its_commit(station, guest, realm, gateway, register):
    theirs = await admitted(realm, guest)
    target = await register(guest, key="a-secret-push-key")
    head = await theirs.head()
    sending = asyncio.create_task(realm.send("the plan"))
    assert await gateway.next() == {"push_target_id": target.id, "wakeup_kind": "message"}
    assert await theirs.head() == head + 1
    await sending
    (request,) = gateway.requests
    assert (request.method, request.path_qs) == ("POST", "/wake")
    usual = {"Host", "Accept", "Accept-Encoding", "Content-Type", "Content-Length", "User-Agent"}
    assert set(request.headers) <= usual
    files = station.data_dir.glob("station.db*")
    assert not any(b"a-secret-push-key" in path.read_bytes() for path in files)


async def test_only_those_who_may_read_a_message_are_woken(
    station, client, guest, realm, connect, register, woken
):
    reader, invited = await connect(station), await connect(station)
    for member in (guest, reader):
        await admitted(realm, member)
    await realm.members.invite(invited.key.id)
    circle = await realm.circles.create("Inner", [guest.key.id])
    _, guests, readers, _ = [(await register(each)).id for each in (client, guest, reader, invited)]

    await realm.send("to all", mentions=[reader.actor, invited.actor])
    assert await woken() == {guests: "message", readers: "mention"}
    await circle.send("to some", mentions=[reader.actor])
    assert await woken() == {guests: "message"}
    await realm.members.remove(guest.key.id)
    await realm.send("to the rest")
    assert await woken() == {readers: "message"}


async def test_mail_and_welcomes_wake_their_own_device(station, client, realm, register, woken):
    mailed, welcomed, refused_mail = [await register(client) for _ in range(3)]
    await poke(client, mailed)
    await queue(station, welcome(realm, client, welcomed.device_id))
    with refused("failed_precondition"):
        await client.mail.send(client.key.id, refused_mail.device_id, "late", expires_in=-1)
    assert await woken() == {mailed.id: "message", welcomed.id: "message"}


async def test_only_a_listed_gateway_is_contacted(
    station, client, gateway, register, make_station, connect
):
    for unlisted in (gateway.url + "/more", gateway.url + "?x", gateway.url.removesuffix("/wake")):
        with refused("capability_denied", "push_gateway_not_listed"):
            await client.push.register(new_device(), unlisted, "key")
    target = await register(client)
    await station.close()

    listed = gateway.url + "/new"
    again = await make_station({"access": {"push_gateways": [listed]}}, data_dir=station.data_dir)
    client = await connect(again, client.key)
    await client.push.register(target.device_id, listed, "key")
    await poke(client, target)
    await counted(again, sent_total=1, in_flight=0)
    assert [request.path for request in gateway.requests] == ["/wake/new"]


async def test_a_target_outlives_a_restart(
    station, client, gateway, register, settings, make_station, connect
):
    target = await register(client)
    await station.close()
    again = await make_station(settings, data_dir=station.data_dir)
    await poke(await connect(again, client.key), target)
    assert (await gateway.next())["push_target_id"] == target.id


async def test_a_redirect_is_not_followed(station, client, gateway, register):
    gateway.status = 307
    await poke(client, await register(client))
    await counted(station, failed_total=1, sent_total=0)
    assert [request.path for request in gateway.requests] == ["/wake"]


async def test_a_hung_gateway_holds_up_nothing(station, client, guest, realm, gateway, register):
    await admitted(realm, guest)
    for _ in range(7):
        await register(guest)
    gateway.open.clear()
    await realm.send("first")
    await until(lambda: len(gateway.requests) == 4)
    await counted(station, in_flight=4, dropped_total=3)
    await realm.send("second")
    await counted(station, in_flight=4, dropped_total=10)
    assert len(gateway.requests) == 4
    await asyncio.wait_for(station.close(), 30)


async def test_a_silent_gateway_gives_its_worker_back(
    make_station, connect, settings, gateway, register
):
    station = await make_station(settings | {"performance": {"push_timeout": "50ms"}})
    client = await connect(station)
    gateway.open.clear()
    await poke(client, await register(client))
    await counted(station, failed_total=1, in_flight=0)


async def test_a_route_has_a_revision_that_survives_it(station, client, register, woken):
    push, target = client.push, await register(client)
    device = target.device_id
    assert await push.set_route("main", target) == 1
    with refused("conflict", "cas_conflict"):
        await push.set_route("main", target, revision=0)
    assert await push.set_route("spare", target) == 1
    assert await push.revoke_route(device, "spare") == 2
    await poke(client, target)
    assert await woken() == {target.id: "message"}

    event = push.sign_route(device, "main", 1, {"revoked": True})
    for status in ("accepted", "duplicate"):
        answer = await client.call("POST", PRIVATE_EVENTS, {"event": event.json})
        assert answer == {"event_id": event.id, "status": status, "server_revision": 2}
    await station.authority.core.sweep()
    await poke(client, target)
    assert (await woken(), await push.targets(device), await push.routes(device)) == ({}, [], [])
    assert await push.set_route("main", await register(client, device)) == 3


async def test_a_route_is_its_owners_alone(client, guest, register, raw_user):
    target = await register(client)
    await client.push.set_route("main", target)
    with refused("failed_precondition", "push_target_unknown"):
        await guest.push.set_route("main", target)
    await guest.push.unregister(target)
    event = client.push.sign_route(target.device_id, "main", 1, {"revoked": True})
    scope, submit = event.json["scope_ref"], raw_user(guest).call
    for bad, status, code in (
        (event.json, 403, "capability_denied"),
        (guest.sign(event.kind, scope, event.payload).json, 403, "capability_denied"),
        (guest.sign(event.kind, scope, {"revoked": True}).json, 422, "schema_violation"),
        (guest.sign("ak.message.create", scope, {}).json, 501, "unsupported_event_kind"),
        (event.json | {"actor_id": guest.actor}, 422, "schema_violation"),
    ):
        (await submit("POST", PRIVATE_EVENTS, {"event": bad})).refused(status, code)
    (route,) = await client.push.routes(target.device_id)
    assert (route.name, route.revision, route.target_id) == ("main", 1, target.id)


async def test_wake_ups_end_with_the_route_the_target_or_the_device(
    station, client, clock, register, woken
):
    expiring, unregistered, closed, kept = targets = [await register(client) for _ in range(4)]
    await client.push.set_route("main", expiring, expires_in=600)
    await client.push.unregister(unregistered)
    await client.mail.mailbox(closed.device_id).close()
    await client.mail.open(closed.device_id)
    clock.set(time.time_ns() // 1_000_000 + DAY)
    for _ in ("before the sweep", "and after it"):
        for target in targets:
            await poke(client, target)
        assert await woken() == {kept.id: "message"}
        await station.authority.core.sweep()
    assert (await client.push.route(expiring.device_id, "main")).revision == 1


async def test_a_target_id_is_rotated_or_lapses(client, guest, clock, register, woken):
    clock.set(start := time.time_ns() // 1_000_000 // (45 * DAY) * (45 * DAY))
    first, forgotten = await register(client), await register(client)
    assert first == await register(client, first.device_id)
    assert len({first.id, forgotten.id, (await register(guest, first.device_id)).id}) == 3
    await client.push.set_route("main", first)

    clock.set(start + 45 * DAY)
    second = await register(client, first.device_id)
    assert second.id != first.id
    assert (await client.push.route(first.device_id, "main")).target_id == second.id
    for now, expected in ((90 * DAY - 1, {second.id, forgotten.id}), (90 * DAY, {second.id})):
        clock.set(start + now)
        await poke(client, first)
        await poke(client, forgotten)
        assert set(await woken()) == expected


async def test_the_limits_of_a_device(make_station, connect, settings, register):
    station = await make_station(settings | {"limits": {"push_routes_per_device": 2}})
    client, device = await connect(station, retries=0), new_device()
    target, _, _ = [await register(client, device, key) for key in ("one", "two", "two")]
    with refused("limit_exceeded", "push_route_limit_exceeded", limit="push_routes_per_device"):
        await register(client, device, "three")
    for name in ("one", "two", "two"):
        await client.push.set_route(name, target)
    with refused("limit_exceeded", "push_route_limit_exceeded", limit="push_routes_per_device"):
        await client.push.set_route("three", target)
    await client.push.revoke_route(device, "two")
    await client.push.set_route("three", target)


async def test_changes_to_a_devices_routes_are_paced(make_station, connect, settings, register):
    station = await make_station(settings | {"limits": {"push_route_writes": 1}})
    client = await connect(station, retries=0)
    target = await register(client)
    await client.push.set_route("main", target)
    with refused("rate_limited", limit="push_route_writes"):
        await client.push.set_route("main", target)
    await client.push.set_route("main", await register(client))
