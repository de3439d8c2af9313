"""Whose leaf is this? Each basic credential answers for itself.

Its identity is the text `<principal_id>#<device_id>#<endorsement>`, where the endorsement is the
principal's signature over the device and the leaf's signature key. A principal is its own public
key, so members can check every leaf without trusting the Station that handed it to them.
"""

from typing import NamedTuple

from station.mls.nodes import LeafNode
from station.wire.ids import b64
from station.wire.keys import Key
from station.wire.refusal import Refusal, precondition
from station.wire.signatures import check_bytes


class Endpoint(NamedTuple):
    principal: str
    device_id: str


def identity(key: Key, device_id: str, signature_key: bytes) -> bytes:
    """The identity for a leaf that signs with `signature_key` on one of `key`'s devices."""
    return f"{key.id}#{device_id}#{b64(key.sign(_endorsed(device_id, signature_key)))}".encode()


def endpoint_of(leaf: LeafNode) -> Endpoint:
    """Whom a leaf claims to be. Every leaf in a Station's tree has passed `verify`."""
    principal, device_id, _ = _parts(leaf)
    return Endpoint(principal, device_id)


def verify(leaf: LeafNode) -> Endpoint:
    principal, device_id, endorsement = _parts(leaf)
    try:
        endorsed = _endorsed(device_id, leaf.signature_key)
        check_bytes(principal, endorsed, endorsement, "a credential's endorsement")
    except Refusal as refusal:
        raise precondition("mls_credential_invalid", refusal.detail) from None
    return Endpoint(principal, device_id)


def _endorsed(device_id: str, signature_key: bytes) -> bytes:
    return f"ak.x_station.mls_credential.v1\n{device_id}\n".encode() + signature_key


def _parts(leaf: LeafNode) -> list[str]:
    if leaf.identity.isascii() and leaf.identity.count(b"#") == 2:
        return leaf.identity.decode().split("#")
    detail = "a credential's identity must be <principal_id>#<device_id>#<endorsement>"
    raise precondition("mls_credential_invalid", detail)
