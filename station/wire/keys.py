"""Ed25519 keys and their did:key names."""

import os
from functools import lru_cache
from hashlib import blake2b
from typing import Self

import base58
from nacl import bindings
from nacl.exceptions import BadSignatureError

DID_PREFIX = "did:key:"
CORE_PREFIX = "ak:did_core:key:"
_MULTICODEC = b"\xed\x01"
_NAME_CHARS = 48


class Key:
    """A private key. `id` is the DID core that stands for it in Events and sessions."""

    __slots__ = ("_secret", "did", "id", "method", "public", "seed")

    def __init__(self, seed: bytes) -> None:
        if len(seed) != bindings.crypto_sign_SEEDBYTES:
            raise ValueError(f"a key's seed is {bindings.crypto_sign_SEEDBYTES} bytes")
        self.seed = seed
        self.public, self._secret = bindings.crypto_sign_seed_keypair(seed)
        self.id = core_of_public(self.public)
        self.did = did_of(self.id)
        self.method = method_of(self.id)

    @classmethod
    def generate(cls) -> Self:
        return cls(os.urandom(bindings.crypto_sign_SEEDBYTES))

    def __repr__(self) -> str:
        return f"<Key {self.did}>"

    def sign(self, message: bytes) -> bytes:
        return bindings.crypto_sign(message, self._secret)[: bindings.crypto_sign_BYTES]

    def derive(self, purpose: str) -> bytes:
        """A 32-byte secret for one purpose, which reveals nothing of the key."""
        return blake2b(purpose.encode(), key=self.seed, digest_size=32).digest()


def verify(public: bytes, message: bytes, signature: bytes) -> bool:
    if (
        len(signature) != bindings.crypto_sign_BYTES
        or len(public) != bindings.crypto_sign_PUBLICKEYBYTES
    ):
        return False
    try:
        bindings.crypto_sign_open(signature + message, public)
    except BadSignatureError:
        return False
    return True


def core_of_public(public: bytes) -> str:
    return f"{CORE_PREFIX}z{base58.b58encode(_MULTICODEC + public).decode()}"


@lru_cache(maxsize=4096)
def public_of(core: str) -> bytes:
    """The public key inside a did:key core. Anything else is a ValueError."""
    name = core.removeprefix(CORE_PREFIX)
    if name != core and len(name) == _NAME_CHARS and name.startswith("z"):
        data = base58.b58decode(name[1:])
        public = data.removeprefix(_MULTICODEC)
        if len(data) - len(_MULTICODEC) == len(public) == bindings.crypto_sign_PUBLICKEYBYTES:
            return public
    raise ValueError(f"{core[:80]!r} is not an Ed25519 did:key identity")


def core_of(identity: str) -> str:
    """The core of an identity written either way, `did:key:...` or `ak:did_core:key:...`."""
    core = identity
    if identity.startswith(DID_PREFIX):
        core = CORE_PREFIX + identity.removeprefix(DID_PREFIX)
    public_of(core)
    return core


def did_of(core: str) -> str:
    return DID_PREFIX + core.removeprefix(CORE_PREFIX)


def method_of(core: str) -> str:
    name = core.removeprefix(CORE_PREFIX)
    return f"{DID_PREFIX}{name}#{name}"
