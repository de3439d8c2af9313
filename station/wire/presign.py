"""The token of a presigned Blob URL: a compact JWS by the Station's key."""

from typing import NamedTuple

from station.wire.canonical import dumps, loads
from station.wire.ids import b64, unb64
from station.wire.keys import Key, verify
from station.wire.times import millis, timestamp

SCHEME = "ak.blob.presign.v1"
_HEADER = b64(dumps({"alg": "Ed25519", "typ": SCHEME}))


class Grant(NamedTuple):
    blob_ref: str
    realm_id: str
    purpose: str
    issued_at: int
    expires_at: int


def sign(key: Key, grant: Grant, nonce: str) -> str:
    claims = grant._asdict() | {
        "scheme": SCHEME,
        "issuer_id": key.id,
        "issued_at": timestamp(grant.issued_at),
        "expires_at": timestamp(grant.expires_at),
        "nonce": nonce,
        "access_scope": {"method": ["GET", "HEAD"]},
    }
    signed = f"{_HEADER}.{b64(dumps(claims))}"
    return f"{signed}.{b64(key.sign(signed.encode()))}"


def read(key: Key, token: str) -> Grant | None:
    """What a token grants, if `key` signed it. Its times are for the caller to judge."""
    try:
        header, body, signature = token.split(".")
        signed = f"{header}.{body}".encode()
        if header != _HEADER or not verify(key.public, signed, unb64(signature)):
            return None
    except ValueError:
        return None
    claims = loads(unb64(body))
    times = millis(claims["issued_at"]), millis(claims["expires_at"])
    return Grant(claims["blob_ref"], claims["realm_id"], claims["purpose"], *times)
