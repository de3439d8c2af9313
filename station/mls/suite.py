"""The public operations of cipher suite 1: SHA-256 and Ed25519 under RFC 9420's labels."""

import hashlib

from station.mls.codec import Reader, opaque
from station.mls.errors import unsupported
from station.wire import keys
from station.wire.refusal import precondition

NAME = "MLS_128_DHKEMX25519_AES128GCM_SHA256_Ed25519"
SUITE = b"\x00\x01"
VERSION = b"\x00\x01"
HASH_SIZE = KEY_SIZE = 32
SIGNATURE_SIZE = 64


def read_version(reader: Reader) -> None:
    if reader.take(2) != VERSION:
        raise unsupported("a protocol version other than MLS 1.0")


def read_suite(reader: Reader) -> None:
    if reader.take(2) != SUITE:
        raise unsupported(f"a cipher suite other than {NAME}")


def digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def ref_hash(label: bytes, value: bytes) -> bytes:
    return digest(opaque(label) + opaque(value))


def labelled(label: str, content: bytes) -> bytes:
    """What SignWithLabel signs."""
    return opaque(b"MLS 1.0 " + label.encode()) + opaque(content)


def verify(key: bytes, label: str, content: bytes, signature: bytes, what: str) -> None:
    if not keys.verify(key, labelled(label, content), signature):
        raise precondition("mls_signature_invalid", f"the signature on {what} is wrong")
