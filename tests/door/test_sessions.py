"""Signing in, the Station's names, and who counts as a creator."""

import asyncio
import socket

import pytest

from station import Key
from tests.door.rig import SESSIONS, Rig, proof, sign_in

KEY = Key(bytes(32))


async def nonce_of(line):
    answer = await line.ask(SESSIONS, method="POST")
    assert answer.status == 401
    return answer.headers["dpop-nonce"]


async def present(line, text):
    return await line.ask(SESSIONS, method="POST", headers={"DPoP": text})


@pytest.mark.parametrize("alg", ["EdDSA", "Ed25519"])
async def test_a_proof_earns_a_token_once_whatever_its_clock(rig, alg):
    line = await (await rig.start()).line()
    text = proof(KEY, rig.url + SESSIONS, await nonce_of(line), {"alg": alg})
    line.token = (await present(line, text)).json["token"]
    assert (await line.ask("/msa")).json["peer"] == KEY.id
    assert (await present(line, text)).json["reason_code"] == "proof_replayed"


async def test_bad_proofs_are_refused(rig):
    line = await (await rig.start()).line()
    nonce, url = await nonce_of(line), rig.url + SESSIONS
    forged = proof(KEY, url, nonce).rsplit(".", 1)[0] + "." + proof(KEY, url, nonce).split(".")[2]
    for text in (
        forged,
        "",
        "a.b",
        "é.é.é",
        proof(KEY, url, "stale"),
        proof(KEY, url, nonce, htm="GET"),
        proof(KEY, url, nonce, {"alg": "none"}),
        proof(KEY, url, nonce, {"typ": "JWT"}),
        proof(KEY, "http://[", nonce),
    ):
        answer = await present(line, text)
        assert answer.problem[:2] == (401, "unauthenticated") and answer.headers["dpop-nonce"]


async def test_a_proof_made_for_another_station_is_refused(rig):
    line = await (await rig.start(server={"public_urls": ["https://a.example/in/"]})).line()
    port = rig.url.rpartition(":")[2]
    own = [f"http://localhost:{port}", f"http://{socket.gethostname()}:{port}"]
    for base in (*own, "https://a.example/in", "https://A.example:443/in"):
        assert (
            await present(line, proof(KEY, base + SESSIONS, await nonce_of(line)))
        ).status == 200
    for base in (
        rig.ops_url,
        f"http://b.example:{port}",
        "https://a.example",
        "https://a.example/out",
        "http://a.example/in",
    ):
        answer = await present(line, proof(KEY, base + SESSIONS, await nonce_of(line)))
        assert answer.status == 401 and "public_urls" in answer.json["detail"]


async def test_a_foreign_host_is_refused_even_after_a_good_one(rig):
    user = await (await rig.start(server={"public_urls": ["https://a.example/in"]})).user()
    for host in ("localhost:1", "127.0.0.1", "[::1]:80", "A.example"):
        for path in ("/msa", "/in/msa"):
            assert (await user.ask(path, headers={"Host": host})).status == 200
    for host in ("b.example", "localhost.b.example", "b.example@localhost", "192.0.2.1"):
        answer = await user.ask("/msa", headers={"Host": host})
        assert answer.status == 403 and "public_urls" in answer.json["detail"]


async def test_tokens_are_bound_to_their_key_and_their_station(rig, tmp_path):
    user = await (await rig.start()).user(KEY)
    async with Rig(tmp_path) as other:
        foreign = await sign_in((await other.start()).url, KEY)
    renamed = Key.generate().did.rpartition(":")[2] + user.token[user.token.index(".") :]
    for header in (
        None,
        f"DPoP {user.token}",
        f"Bearer {foreign}",
        f"Bearer {renamed}",
        "Bearer é",
    ):
        answer = await user.ask("/msa", headers={"Authorization": header})
        assert answer.problem[:2] == (401, "unauthenticated")


async def test_tokens_and_nonces_lapse(rig):
    user = await (await rig.start(sessions={"lifetime": 0.01, "nonce_lifetime": 0.4})).user()
    nonce = await nonce_of(user)
    await asyncio.sleep(0.41)
    assert (await user.ask("/msa")).problem[:2] == (401, "auth_expired")
    stale = await present(user, proof(KEY, rig.url + SESSIONS, nonce))
    assert stale.json["reason_code"] == "use_dpop_nonce"
    fresh = proof(KEY, rig.url + SESSIONS, stale.headers["dpop-nonce"])
    assert (await present(user, fresh)).status == 200


async def test_no_proof_works_again_once_it_is_forgotten(rig):
    line = await (await rig.start(sessions={"proofs_per_nonce": 4})).line()
    used = []
    for _ in range(10):
        used.append(proof(KEY, rig.url + SESSIONS, await nonce_of(line)))
        assert (await present(line, used[-1])).status == 200
        assert {(await present(line, text)).status for text in used} == {401}


@pytest.mark.parametrize(
    ("settings", "headers", "allowed"),
    [
        ({}, {}, True),
        ({}, {"X-Forwarded-For": "192.0.2.1"}, False),
        ({}, {"Forwarded": "for=192.0.2.1"}, False),
        ({"server": {"public_urls": ["https://a.example"]}}, {}, False),
        ({"access": {"creators": "anyone"}}, {"X-Forwarded-For": "192.0.2.1"}, True),
        ({"access": {"creators": [KEY.did]}}, {"X-Forwarded-For": "192.0.2.1"}, True),
        ({"access": {"creators": []}}, {}, False),
    ],
)
async def test_who_is_a_creator(rig, settings, headers, allowed):
    answer = await (await (await rig.start(**settings)).user(KEY)).ask("/create", headers=headers)
    assert answer.status == (204 if allowed else 403)
    assert allowed or f'creators = ["{KEY.did}"]' in answer.json["detail"]
