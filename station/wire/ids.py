"""Digests, typed IDs and the text forms that they are built from."""

from hashlib import sha256

import pybase64

TOKEN_CHARS = 44
TOKEN_SUITE = b"\x01"  # SHA-256


def b64(data: bytes) -> str:
    """Unpadded base64url."""
    return pybase64.b64encode_as_string(data, altchars=b"-_", padded=False)


def unb64(text: str) -> bytes:
    """Decode unpadded base64url. Any other spelling of the same bytes is a ValueError."""
    return pybase64.b64decode(text, b"-_", padded=False, ignorechars=b"", canonical=True)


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
