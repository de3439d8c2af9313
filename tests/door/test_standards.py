"""What the RFCs, and other people's HTTP clients, expect of the front door."""

import json

import pytest

from station import Key
from station.client.blobs import GET
from station.wire.ids import b64, unb64
from tests.door.rig import SESSIONS, proof
from tests.live.helpers import fetch

KEY = Key(bytes(32))
JWK = {"kty": "OKP", "crv": "Ed25519", "x": b64(KEY.public)}


@pytest.fixture
async def present(rig):
    """`await present(make)` sends the proofs that `make(url, nonce)` lists, each in a header."""
    line = await (await rig.start()).line()
    nonce = (await line.ask(SESSIONS, method="POST")).headers["dpop-nonce"]

    async def present(make):
        headers = dict(zip(("DPoP", "dpop"), make(rig.url + SESSIONS, nonce), strict=False))
        return await line.ask(SESSIONS, method="POST", headers=headers)

    return present


@pytest.mark.parametrize(
    ("header", "cause"),
    [({"crit": ["zip"], "zip": "DEF"}, "crit"), ({"jwk": JWK | {"d": b64(KEY.seed)}}, "private")],
)
async def test_a_proof_with_an_extension_or_a_private_key_is_refused(present, header, cause):
    answer = await present(lambda url, nonce: [proof(KEY, url, nonce, header)])
    assert answer.status == 401 and cause in answer.json["detail"]
    assert b64(KEY.seed) not in answer.json["detail"]


async def test_two_proofs_are_refused(present):
    answer = await present(lambda url, nonce: [proof(KEY, url, nonce), proof(KEY, url, nonce)])
    assert answer.status == 401


async def test_a_proof_is_plain_json_as_any_jwt_library_writes_it(present):
    def make(url, nonce):
        header = {"typ": "dpop+jwt", "alg": "EdDSA", "jwk": JWK, "kid": "e\u0301"}
        claims = {"jti": "1", "iat": 1700000000.25, "htm": "POST", "htu": url, "nonce": nonce}
        signed = ".".join(b64(json.dumps(part).encode()) for part in (header, claims))
        return [f"{signed}.{b64(KEY.sign(signed.encode()))}"]

    assert (await present(make)).status == 200


@pytest.mark.parametrize("protocol", ["h2c", "websocket"])
async def test_an_offer_to_upgrade_is_passed_over(rig, protocol):
    user = await (await rig.start()).user()
    offer = {"Connection": "Upgrade", "Upgrade": protocol}
    assert (await user.ask("/echo", b"[1]", headers=offer)).json["size"] == 3
    assert (await user.ask("/msa", headers=offer)).status == 200
    assert (await user.ask("/msa")).status == 200


@pytest.mark.parametrize(
    ("method", "content", "wanted", "status", "length"),
    [
        ("HEAD", b"0123", "1-2", 200, 4),
        ("GET", b"", "-5", 200, 0),
        ("GET", b"0123", f"1-{2**64 - 1}", 206, 3),
    ],
)
async def test_the_edges_of_ranges(client, realm, method, content, wanted, status, length):
    blob = await realm.blobs.upload(content)
    headers, params = {"Range": f"bytes={wanted}"}, {"blob_ref": blob.ref}
    response = await fetch(GET, client, method, headers, params=params)
    assert (response.status, response.content_length) == (status, length)


@pytest.mark.filterwarnings("error")
def test_the_other_base64_alphabet_is_refused_without_a_warning():
    with pytest.raises(ValueError):
        unb64("+/8")
