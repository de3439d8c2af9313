"""Caps on connections, trimming, and the stall timeout in both directions."""

import asyncio
from ipaddress import ip_address

import pytest

from station import config
from station.admission import addresses
from station.registry import MIB
from tests.door.rig import sign_in, until

DESCRIBE = "/_arkret/describe"


async def test_the_cap_turns_the_excess_away_and_recovers(rig):
    await rig.start(performance={"max_concurrent_connections": 3})
    lines = [await rig.line() for _ in range(3)]
    refused = await (await rig.line()).read()
    assert refused.problem == (503, "temporarily_unavailable", "max_concurrent_connections")
    assert refused.headers["retry-after"]
    assert (await lines[0].ask(DESCRIBE)).status == 200
    lines[1].close()
    await until(lambda: len(rig.listener.connections) == 2)
    assert (await (await rig.line()).ask(DESCRIBE)).status == 200


async def test_trimming_closes_the_longest_idle_and_spares_the_busy(rig):
    await rig.start(performance={"max_concurrent_connections": 20, "trim_grace": 0})
    token = await sign_in(rig.url)
    await until(lambda: not rig.listener.connections)
    busy = await rig.hold(token)
    idle = [await rig.line() for _ in range(17)]
    assert (await idle[0].ask(DESCRIBE)).status == (await idle[-1].ask(DESCRIBE)).status == 200
    assert (len(rig.listener.connections), rig.listener.trimmed) == (18, 0)
    await rig.line()
    assert [await line.ended() for line in idle[1:4]] == [b""] * 3
    assert len(rig.listener.connections) == 16
    rig.open_gate()
    assert (await busy.read()).status == (await idle[0].ask(DESCRIBE)).status == 200


async def test_trimming_waits_until_connections_have_had_their_grace(rig):
    await rig.start(performance={"max_concurrent_connections": 10, "trim_grace": 0.3})
    started = asyncio.get_running_loop().time()
    for _ in range(10):
        await rig.line()
    await until(lambda: rig.listener.trimmed)
    assert asyncio.get_running_loop().time() - started >= 0.3


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("192.0.2.1", "::ffff:192.0.2.1", True),
        ("192.0.2.1", "192.0.2.2", False),
        ("2001:db8:0:100::1", "2001:db8:0:1ff::2", True),
        ("2001:db8:0:100::1", "2001:db8:0:200::1", False),
    ],
)
def test_addresses_count_by_ipv4_address_or_ipv6_site(one, other, same):
    assert (
        addresses.group(addresses.parse(one)) == addresses.group(addresses.parse(other))
    ) == same


@pytest.mark.parametrize(
    ("headers", "client"),
    [
        (["198.51.100.9, 192.0.2.1"], "192.0.2.1"),
        (["198.51.100.9", "192.0.2.1, 10.1.1.1"], "192.0.2.1"),
        (["127.0.0.1, 192.0.2.1:4711"], "192.0.2.1"),
        (["[2001:db8::1]:4711"], "2001:db8::1"),
        (["192.0.2.1, unknown"], "10.0.0.1"),
        ([], "10.0.0.1"),
    ],
)
def test_forwarded_addresses_are_read_from_the_right_past_trusted_hops(headers, client):
    known = addresses.Addresses(
        config.load(overrides={"server": {"trusted_proxies": ["10.0.0.0/8"]}})
    )
    assert known.forwarded(ip_address("10.0.0.1"), headers) == ip_address(client)


@pytest.mark.parametrize(("proxies", "third"), [(["127.0.0.1"], 503), ([], 200)])
async def test_the_address_cap_believes_only_a_trusted_proxy(rig, proxies, third):
    await rig.start(server={"trusted_proxies": proxies}, performance={"max_connections_per_ip": 2})
    token = await sign_in(rig.url)

    async def send(path, address):
        return (await rig.line(token)).send(path, headers={"X-Forwarded-For": address})

    held = [await send("/hold", f"192.0.2.{n}") for n in (1, 1, 2, 3)]
    await until(lambda: len(rig.entered) == 4)
    assert (await (await send("/msa", "198.51.100.7, 192.0.2.1")).read()).status == third
    rig.open_gate(4)
    assert [(await line.read()).status for line in held] == [200] * 4
    assert (await (await send("/msa", "192.0.2.1")).read()).status == 200


async def test_stalled_heads_and_bodies_are_dropped_and_hold_no_slot(rig):
    await rig.start(performance={"connection_timeout_sec": 0.2})
    head, body, large, idle, held = [await rig.user() for _ in range(5)]
    held.send("/hold")
    assert (await idle.ask("/msa")).status == 200
    head.writer.write(b"GET /msa HTTP/1.1\r\nHost: loc")
    body.writer.write(body.head("/echo", 100) + b'{"a":')
    large.writer.write(large.head("/echo", MIB) + b" " * (MIB // 2))
    await until(lambda: rig.door.bodies.spooled)
    assert rig.slots.in_flight == 1
    assert [await line.ended() for line in (head, body, large)] == [b""] * 3
    await until(lambda: not rig.door.bodies.spooled)
    rig.open_gate()
    assert (await held.read()).status == (await idle.ask("/msa")).status == 200
    assert rig.listener.stalled == 3


async def test_a_reader_that_stops_is_dropped_and_holds_no_slot(rig):
    await rig.start(performance={"connection_timeout_sec": 0.2})
    line = await rig.line(await sign_in(rig.url), receive_buffer=4096)
    line.send(f"/large?n={8 * MIB}")
    await until(lambda: rig.door.bodies.outgoing.held)
    assert rig.slots.in_flight == 0
    await until(lambda: rig.listener.stalled == 1 and not rig.door.bodies.outgoing.held)


async def test_slow_but_moving_transfers_are_never_cut(rig):
    await rig.start(performance={"connection_timeout_sec": 0.5})
    token = await sign_in(rig.url)
    sender, reader = await rig.line(token), await rig.line(token, receive_buffer=32768)
    request = sender.head("/echo", 200) + b" " * 198 + b"{}"
    reader.send(f"/large?n={8 * MIB}")
    await reader.reader.readuntil(b"\r\n\r\n")
    read = 0
    for start in range(0, len(request), 12):
        sender.writer.write(request[start : start + 12])
        read += len(await reader.reader.readexactly(32768))
        await asyncio.sleep(0.03)
    assert (await sender.read()).json["size"] == 200
    assert (await reader.reader.readexactly(8 * MIB - read)).endswith(b'x"')


async def test_an_idle_connection_is_closed_and_an_idle_door_keeps_no_timer(rig):
    await rig.start(performance={"keepalive_timeout": 0.1, "connection_timeout_sec": 0.2})
    line = await rig.line()
    assert (await line.ask(DESCRIBE)).status == 200
    assert await line.ended() == b""
    await until(lambda: rig.listener._sweep_timer is None)


async def test_large_bodies_wait_for_memory_while_small_ones_flow(rig):
    await rig.start(performance={"body_budget_mb": 1}, admission_control={"acquire_timeout": 0.1})
    large, small = await rig.user(), await rig.user()
    body = {"text": "x" * 600_000}
    assert rig.door.bodies.incoming.take(MIB // 2)
    large.send("/echo", body)
    assert (await small.ask("/echo", {"text": "x"})).status == 200
    assert (await large.read()).problem == (503, "temporarily_unavailable", "body_budget_mb")
    rig.door.bodies.incoming.release(MIB // 2)
    assert (await large.ask("/echo", body)).status == 200
    assert (await large.ask("/echo", {"text": "x" * 2 * MIB})).status == 200
    assert (rig.door.bodies.incoming.held, rig.door.bodies.spooled) == (0, 0)
    assert not list(rig.folder.iterdir())


async def test_the_spool_is_bounded(rig):
    await rig.start(performance={"spool_mb": 0.5})
    answer = await (await rig.user()).ask("/echo", {"text": "x" * MIB})
    assert answer.problem == (503, "temporarily_unavailable", "spool_mb")


async def test_answers_beyond_the_memory_budget_wait_on_disk(rig):
    await rig.start(performance={"body_budget_mb": 8})
    token = await sign_in(rig.url)
    lines = [await rig.line(token, receive_buffer=65536) for _ in range(3)]
    for line in lines:
        line.send(f"/large?n={8 * MIB}")
    await until(lambda: rig.door.bodies.spooled == 16 * MIB)
    assert rig.door.bodies.outgoing.held == 8 * MIB
    for line in lines:
        assert (await line.read()).json == "x" * (8 * MIB - 2)
    await until(lambda: rig.door.bodies.spooled == rig.door.bodies.outgoing.held == 0)
