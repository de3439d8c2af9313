"""Cursors: a place in a listing, sealed so that only the Station can read or make one."""

from typing import Any

from nacl.exceptions import CryptoError
from nacl.secret import Aead

from station.registry import Limits
from station.wire import cbor
from station.wire.canonical import dumps
from station.wire.ids import b64, unb64
from station.wire.keys import Key
from station.wire.refusal import Code, Refusal, too_large

PREFIX = "ak:cursor:"


class Cursors:
    """Seals and opens cursors.

    `binding` is any JSON that names the operation, the caller and the selector. It is
    authenticated and not carried, so a cursor opens only for the request that it was made for.
    """

    def __init__(self, key: Key, limits: Limits) -> None:
        self._box = Aead(key.derive("cursors"))
        self._limits = limits

    def seal(self, place: Any, binding: Any, expires_at: int) -> str:
        return PREFIX + b64(self._box.encrypt(cbor.dumps([expires_at, place]), dumps(binding)))

    def open(self, cursor: str, binding: Any, now: int) -> Any:
        limits = self._limits
        try:
            if not cursor.startswith(PREFIX):
                raise ValueError(cursor)
            sealed = unb64(cursor.removeprefix(PREFIX))
        except ValueError:
            raise Refusal(Code.PARAM_INVALID, f"a cursor is {PREFIX} and base64url") from None
        if len(sealed) > limits.cursor_bytes:
            raise too_large("the cursor", "cursor_bytes", limits.cursor_bytes)
        try:
            content = self._box.decrypt(sealed, dumps(binding))
        except CryptoError, ValueError:  # PyNaCl raises the latter for one shorter than a tag.
            detail = "the cursor was not made by this Station for this caller and request"
            raise Refusal(Code.CURSOR_INTEGRITY_INVALID, detail) from None
        expires_at, place = cbor.loads(
            content,
            max_bytes=limits.cursor_bytes,
            max_depth=limits.nesting_depth,
            max_items=limits.cbor_container_items,
        )
        if now > expires_at:
            raise Refusal(Code.CURSOR_EXPIRED, "the cursor has expired: start again without it")
        return place
