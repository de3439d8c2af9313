"""Heads, bodies, routes and problems, with each limit at its value and one past it."""

import asyncio
import random

import pytest

from station.registry import MIB, defaults
from tests.door.rig import until

LIMITS = defaults().limits
DESCRIBE = "/_arkret/describe"


def too_large(key):
    return 413, "payload_too_large", key


@pytest.fixture
async def user(rig):
    return await (await rig.start()).user()


async def test_header_value_bytes(rig, user):
    assert (await user.ask("/msa", headers={"X": "x" * LIMITS.header_value_bytes})).status == 200
    for extra in (1, 50_000):
        line = await rig.line()  # With no session, as sizes come before authentication.
        answer = await line.ask("/msa", headers={"X": "x" * (LIMITS.header_value_bytes + extra)})
        assert answer.problem == too_large("header_value_bytes")


async def test_header_total_bytes(rig, user):
    line = await rig.line()
    headers = {f"X-{n:03}": "x" * 95 for n in range(320)}
    room = LIMITS.header_total_bytes - 320 * 100 - len("Hostlocalhost") - len("Y")
    assert (await line.ask(DESCRIBE, headers=headers | {"Y": "y" * room})).status == 200
    answer = await line.ask(DESCRIBE, headers=headers | {"Y": "y" * (room + 1)})
    assert answer.problem == too_large("header_total_bytes")


async def test_a_head_that_never_ends_is_refused_before_it_does(user):
    user.writer.write(user.head("/msa", headers={f"X-{n}": "x" * 8000 for n in range(8)})[:-2])
    assert (await user.read()).problem == too_large("header_total_bytes")


async def test_path_query_bytes(user):
    path = "/msa?".ljust(LIMITS.path_query_bytes, "x")
    assert (await user.ask(path)).status == 200
    assert (await user.ask(path + "x")).problem == too_large("path_query_bytes")
    assert (await user.ask(path * 2)).problem == too_large("path_query_bytes")


async def test_http_content_bytes(user):
    assert (await user.ask("/echo", b"{}".ljust(LIMITS.http_content_bytes))).status == 200
    user.writer.write(user.head("/echo", LIMITS.http_content_bytes + 1))
    assert (await user.read()).problem == too_large("http_content_bytes")


@pytest.mark.parametrize("limit", [1000, 200_000])
async def test_a_chunked_body_is_refused_on_crossing_the_limit(rig, limit):
    user = await (await rig.start(limits={"http_content_bytes": limit})).user()
    head = user.head("/echo", method="POST", headers={"Transfer-Encoding": "chunked"})
    chunk = b"%x\r\n%s\r\n" % (limit, b"{}".ljust(limit))
    user.writer.write(head + chunk + b"0\r\n\r\n")
    assert (await user.read()).json["size"] == limit
    user.writer.write(head + chunk + b"1\r\n \r\n0\r\n\r\n")
    assert (await user.read()).problem == too_large("http_content_bytes")
    user.writer.write(head + chunk * 2)
    assert (await user.read()).problem == too_large("http_content_bytes")


@pytest.mark.parametrize(("path", "status"), [("/echo", 400), ("/nowhere", 404)])
async def test_framing_that_breaks_midway_is_refused_quietly(rig, user, caplog, path, status):
    head = user.head(path, method="POST", headers={"Transfer-Encoding": "chunked"})
    user.writer.write(head + b"1\r\n{\r\n")
    await (await rig.line()).ask(DESCRIBE)
    user.writer.write(b"nonsense\r\n")
    assert (await asyncio.wait_for(user.read(), 10)).problem[0] == status
    await user.ended()
    assert not caplog.records


async def test_json_body_bytes_measures_the_canonical_form_both_ways(user):
    most = LIMITS.json_body_bytes
    assert (await user.ask("/echo", b' "\\u0078%s" ' % (b"x" * (most - 3)))).status == 200
    answer = await user.ask("/echo", b'"%s"' % (b"x" * (most - 1)))
    assert answer.problem == too_large("json_body_bytes")
    assert len((await user.ask(f"/large?n={most}")).body) == most
    assert (await user.ask(f"/large?n={most + 1}")).problem == too_large("json_body_bytes")


async def test_an_operation_can_have_a_smaller_limit(user):
    assert (await user.ask("/small", b' "%s"' % (b"x" * 510))).status == 200
    assert (await user.ask("/small", b'"%s"' % (b"x" * 511))).problem == too_large("reason_chars")


async def test_millions_of_values_are_refused_unparsed(user):
    answer = await user.ask("/echo", b"[" + b"[]," * MIB + b"oops")
    assert answer.problem == too_large("event_bytes")


async def test_nesting_depth(user):
    depth = LIMITS.nesting_depth
    assert (await user.ask("/echo", b"[" * depth + b"]" * depth)).status == 200
    answer = await user.ask("/echo", b"[" * (depth + 1) + b"]" * (depth + 1))
    assert answer.problem == (422, "schema_violation", "nesting_depth")
    assert answer.json["reason_code"] == "structure_depth_exceeded"


async def test_json_outside_the_profile_is_invalid(user):
    bad = [b"{", b"1.0", b"1e2", b"-0", b'{"a":1,"a":2}', b'"\xff"', b'"\\ud800"', b"NaN", b"{}{}"]
    for body in [*bad, b"\xef\xbb\xbf{}", '"e\u0301"'.encode(), b"%d" % 2**53, b"9" * 5000]:
        assert (await user.ask("/echo", body)).problem == (400, "json_invalid", None), body
    assert (await user.ask("/echo", method="POST")).problem == (400, "json_invalid", None)
    assert (await user.ask("/echo", b"%d" % (2**53 - 1))).status == 200


async def test_the_order_is_session_encoding_size(rig, user):
    headers = {"Content-Encoding": "gzip"}
    for line, status in ((await rig.line(), 401), (user, 415)):
        line.writer.write(line.head("/echo", LIMITS.http_content_bytes + 1, headers=headers))
        assert (await line.read()).status == status


async def test_expect_continue_is_answered_only_when_the_body_is_wanted(rig, user):
    stranger = await rig.line()
    for line, status in ((stranger, 401), (user, 100)):
        line.writer.write(line.head("/echo", 2, headers={"Expect": "100-continue"}))
        assert (await line.read()).status == status
    user.writer.write(b"{}")
    assert (await user.read()).json["size"] == 2


async def test_routes_methods_and_the_operation_header(user):
    assert (await user.ask("/nowhere")).problem == (404, "unrecognized_endpoint", None)
    wrong = await user.ask("/echo")
    assert (wrong.problem[:2], wrong.headers["allow"]) == ((405, "method_not_allowed"), "POST")
    item = await user.ask("/items/ak%3Aa%2Fb", headers={"Arkret-Operation": "item"})
    assert item.json["params"] == {"name": "ak:a/b"}
    assert (item.headers["arkret-operation"], item.headers["cache-control"]) == ("item", "no-store")
    for headers in (
        {"Arkret-Operation": "x"},
        {"Arkret-Operation": "msa", "arkret-operation": "msa"},
    ):
        answer = await user.ask("/msa", headers=headers)
        assert answer.problem[:2] == (422, "unsupported_operation_version")


async def test_queries_are_typed(user):
    answer = await user.ask("/query?n=-3&flag=true&tags=1&tags=%C3%A9")
    assert answer.json == {"n": -3, "flag": True, "tags": ["1", "é"]}
    for query in ("n=1.0", "n=x", "flag=1", "other=1", "n=" + "9" * 5000, "%ff=1"):
        assert (await user.ask(f"/query?{query}")).problem[:2] == (422, "schema_violation")
    assert (await user.ask("/query?n=1&n=2")).problem[:2] == (400, "param_invalid")


async def test_a_fault_is_logged_once_and_not_shown(rig, user, caplog):
    for _ in range(3):
        answer = await user.ask("/fail")
        assert answer.problem == (500, "internal_error", None) and b"secret" not in answer.body
    assert len(caplog.records) == 1 and "KeyError" in caplog.text
    assert rig.slots.in_flight == 0


async def test_damaged_requests_never_get_a_500_or_a_log_line(rig, user, caplog):
    rng, loop = random.Random(1), asyncio.get_running_loop()
    chunked = {"Transfer-Encoding": "chunked"}
    requests = [
        user.head("/echo", 7) + b'{"a":1}',
        user.head("/echo", method="POST", headers=chunked) + b"2\r\n{}\r\n0\r\n\r\n",
        user.head("/query?n=1&tags=a%20b"),
        user.head("http://localhost:1/items/a", headers={"Origin": "http://a"}),
        user.head("/_station/sessions", 0, headers={"DPoP": "e30.e30.e30", "Authorization": None}),
    ]
    statuses = set()
    for _ in range(250):
        data = bytearray(rng.choice(requests))
        data[rng.choice([rng.randrange(60), -rng.randrange(1, 25)])] = rng.choice(b"\0\xff%[: 9@\n")
        line = await rig.line()
        line.writer.write(data)
        # The padding completes whatever the damage has left open.
        padding = loop.call_later(0.01, line.writer.write, b"?\r\n\r\n" * 40)
        answer = await line.read()
        padding.cancel()
        statuses.add(answer.status if answer.status == 200 else answer.problem[0])
        line.close()
    assert {200, 400} <= statuses and max(statuses) < 500
    await until(lambda: not rig.door._running)
    assert not caplog.records


async def test_only_listed_origins_may_read_answers(rig):
    line = await (await rig.start(server={"cors_origins": ["https://App.example/"]})).line()
    listed, other = {"Origin": "https://app.example"}, {"Origin": "https://other.example"}
    preflight = await line.ask("/echo", method="OPTIONS", headers=listed)
    assert (preflight.status, preflight.headers["access-control-allow-methods"]) == (204, "POST")
    challenge = await line.ask("/_station/sessions", method="POST", headers=listed)
    for answer in (preflight, challenge):
        assert answer.headers["access-control-allow-origin"] == "https://app.example"
    assert "DPoP-Nonce" in challenge.headers["access-control-expose-headers"]
    assert (await line.ask("/echo", method="OPTIONS", headers=other)).status == 403
    assert "access-control-allow-origin" not in (await line.ask(DESCRIBE, headers=other)).headers
