"""A key in a file: as it is, for a private folder, or under a passphrase, for carrying about."""

import os
import unicodedata
from collections.abc import Callable
from pathlib import Path

import msgspec
from nacl.exceptions import CryptoError
from nacl.pwhash import argon2id
from nacl.secret import Aead

from station import files
from station.wire.ids import b64, unb64
from station.wire.keys import Key


class _Plain(msgspec.Struct, tag_field="format", tag="station.key.v1"):
    did: str
    seed: str


class _Sealed(msgspec.Struct, tag_field="format", tag="station.sealed-key.v1"):
    """XChaCha20-Poly1305 under Argon2id. The format fixes the cost, so a file can't inflate it."""

    did: str
    salt: str
    sealed: str


def save(path: str | os.PathLike[str], key: Key, passphrase: str | None = None) -> None:
    """Write a key to a new file that only its user can read."""
    path = Path(path)
    if os.path.lexists(path):
        raise ValueError(f"{path} already exists, and a key is never written over a file")
    stored: _Plain | _Sealed = _Plain(key.did, b64(key.seed))
    if passphrase is not None:
        if not passphrase:
            raise ValueError("the passphrase is empty")
        salt = os.urandom(argon2id.SALTBYTES)
        stored = _Sealed(key.did, b64(salt), b64(_box(passphrase, salt).encrypt(key.seed)))
    files.make_folder(path.absolute().parent)
    files.write_file(path, msgspec.json.format(msgspec.json.encode(stored)) + b"\n")


def load(path: str | os.PathLike[str], passphrase: str | Callable[[], str] | None = None) -> Key:
    """Read a key. A function is asked for the passphrase only if the file needs one."""
    try:
        stored = msgspec.json.decode(Path(path).read_text("utf-8-sig"), type=_Plain | _Sealed)
        data = unb64(stored.seed if isinstance(stored, _Plain) else stored.sealed)
        salt = unb64(stored.salt) if isinstance(stored, _Sealed) else None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text, as a key file is") from None
    except (msgspec.DecodeError, ValueError) as error:
        raise ValueError(f"{path} is not a key file: {error}") from None
    if salt is not None:
        if passphrase is None:
            raise ValueError(f"{path} is under a passphrase, and none was given")
        try:
            data = _box(passphrase() if callable(passphrase) else passphrase, salt).decrypt(data)
        except CryptoError:
            raise ValueError(f"the passphrase does not open {path}") from None
    key = Key(data)
    if key.did != stored.did:
        raise ValueError(f"{path} is damaged: its key is not the one that it names")
    return key


def load_or_create(path: str | os.PathLike[str]) -> Key:
    """The key in a file, made on first use."""
    if not os.path.lexists(path):
        save(path, Key.generate())
    return load(path)


def _box(passphrase: str, salt: bytes) -> Aead:
    # Keyboards differ in how they compose the same letters.
    secret = unicodedata.normalize("NFC", passphrase).encode()
    passes, memory = argon2id.OPSLIMIT_SENSITIVE, argon2id.MEMLIMIT_INTERACTIVE  # Fits a Pi.
    return Aead(argon2id.kdf(Aead.KEY_SIZE, secret, salt, passes, memory))
