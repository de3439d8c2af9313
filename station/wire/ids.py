"""Digests, typed IDs and the text forms that they are built from."""

from __future__ import annotations

import os
import uuid
from hashlib import sha256

import pybase64

TOKEN_CHARS = 44
TOKEN_SUITE = b"\x01"  # SHA-256


def b64(data: bytes) -> str:
    """Unpadded base64url."""
    return pybase64.b64encode_as_string(data, altchars=b"-_").rstrip("=")


def unb64(text: str) -> bytes:
    """Decode unpadded base64url. Any other spelling of the same bytes is a ValueError."""
    if "+" in text or "/" in text:  # The decoder would take them, with a warning.
        raise ValueError("not base64url")
    data = pybase64.b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)
    if b64(data) != text:
        raise ValueError("not canonical base64url")
    return data


def digest(data: bytes) -> str:
    return "sha256:" + sha256(data).hexdigest()


def hashed_id(kind: str, hashed: bytes) -> str:
    """The ID of a `kind` whose preimage has this SHA-256."""
    return f"ak:{kind}:{b64(TOKEN_SUITE + hashed)}"


def content_id(kind: str, preimage: bytes) -> str:
    return hashed_id(kind, sha256(preimage).digest())


def retype(typed_id: str, kind: str) -> str:
    """The same token under another prefix: an object's ID from its Event's, and back."""
    return f"ak:{kind}:{typed_id[-TOKEN_CHARS:]}"


def kind_of(typed_id: str) -> str:
    """`circle` for `ak:circle:...`."""
    return typed_id.split(":", 2)[1]


def uuid7(now_ms: int) -> str:
    bits = now_ms << 80 | int.from_bytes(os.urandom(10))
    return str(uuid.UUID(int=bits & ~(0xF << 76 | 3 << 62) | 7 << 76 | 2 << 62))
