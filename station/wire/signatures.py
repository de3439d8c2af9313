"""Detached signatures over Commits, snapshots, assertions, handoffs and Welcomes."""

from typing import Literal

from station.wire import keys
from station.wire.canonical import Json, dumps, without
from station.wire.ids import b64, content_id, digest, unb64
from station.wire.keys import Key
from station.wire.refusal import Code, Refusal
from station.wire.schema import Closed, Digest, Method, Timestamp


class Signature(Closed, frozen=True):
    context: str
    signature_algorithm: Literal["Ed25519"]
    verification_method: Method
    signed_digest: Digest
    created_at: Timestamp
    sig: str


def statement(name: str, method: str, signed_digest: str, created_at: str) -> Json:
    """A signature object without its `sig`. `name` is `realm_commit`, `realm_snapshot`..."""
    return {
        "context": f"ak.{name}_signature.v1",
        "created_at": created_at,
        "signature_algorithm": "Ed25519",
        "signed_digest": signed_digest,
        "verification_method": method,
    }


def signing_input(unsigned: Json) -> bytes:
    return b"%b\n%b" % (unsigned["context"].encode(), dumps(unsigned))


def sign_digest(key: Key, name: str, signed_digest: str, created_at: str) -> Json:
    signature = statement(name, key.method, signed_digest, created_at)
    signature["sig"] = b64(key.sign(signing_input(signature)))
    return signature


def sign(key: Key, name: str, host: Json, created_at: str) -> Json:
    """The signature object for `host`, which holds its own ID and no signature yet."""
    return sign_digest(key, name, digest(dumps(host)), created_at)


def check(signature: Json, name: str, host: Json, signer: str) -> None:
    """Check that the key of the core `signer` made `signature` over `host`."""
    expected = statement(name, keys.method_of(signer), digest(dumps(host)), signature["created_at"])
    if without(signature, "sig") != expected:
        raise Refusal(Code.SIGNATURE_INVALID, f"the {name} signature is not {signer}'s over this")
    check_bytes(signer, signing_input(expected), signature["sig"], f"the {name} signature")


def check_bytes(signer: str, message: bytes, sig: str, what: str) -> None:
    """Check a base64url signature by the key of the core `signer`."""
    try:
        valid = keys.verify(keys.public_of(signer), message, unb64(sig))
    except ValueError as error:
        raise Refusal(Code.SIGNATURE_INVALID, f"{what} cannot be checked: {error}") from None
    if not valid:
        raise Refusal(Code.SIGNATURE_INVALID, f"{what} does not verify")


def check_identified(signed: Json, name: str, id_member: str, signer: str) -> None:
    """Check the ID and the signature of a Commit or a snapshot."""
    host = without(signed, "signature")
    if signed[id_member] != content_id(name, dumps(without(host, id_member))):
        raise Refusal(Code.DIGEST_MISMATCH, f"{id_member} does not match the content")
    check(signed["signature"], name, host, signer)
