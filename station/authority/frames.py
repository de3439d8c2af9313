"""A subscription's frames. An entry is encoded and sealed once, however many are sent it.

A cursor is a sealed place in the log, which subscribers share, followed by a short keyed hash
that ties it to one caller and selector.
"""

from functools import cached_property
from hashlib import blake2b
from hmac import compare_digest
from typing import NamedTuple

from station.authority.core import Core
from station.wire.canonical import dumps
from station.wire.commit import withhold
from station.wire.refusal import Code, Refusal

HEARTBEAT = b'{"kind":"heartbeat"}\n'
_BINDING = "subscribe"
_TAG_BYTES = 16


class Selector(NamedTuple):
    """Who is subscribing, and to what. No `stream_ids`, or no `actor_ids`, means all."""

    peer: str
    realm_ids: frozenset[str]
    stream_ids: frozenset[str]
    actor_ids: frozenset[str]


class Places:
    """Seals sequence numbers. Those of a database that has since been restored mean nothing."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._era = core.store.writer.txn.restored_at
        self.secret = core.key.derive("subscriptions")

    def seal(self, seq: int) -> bytes:
        # A fixed width, or a cursor's length would say how busy the Station has been.
        return self._core.seal([self._era, seq.to_bytes(8)], _BINDING).encode()

    def open(self, sealed: str, last: int) -> int:
        era, packed = self._core.cursors.open(sealed, _BINDING, self._core.clock.now())
        if era != self._era or (seq := int.from_bytes(packed)) > last:
            detail = "the Station was restored from a backup since this cursor was made"
            raise Refusal(Code.CURSOR_EXPIRED, f"{detail}: read again", reason="log_rolled_back")
        return seq


class Item:
    """One Commit on its way to subscribers."""

    def __init__(
        self,
        places: Places,
        seq: int,
        realm_id: str,
        stream_id: str,
        position: int,
        audience: str | None,
        author: str | None,
        view: bytes,
    ) -> None:
        self._places = places
        self.seq = seq
        self.realm_id = realm_id
        self.scope = (realm_id, stream_id, audience)  # All that decides who may read it,
        self.position = position  # with this.
        self.author = author  # None once the Event is erased.
        self.view = view

    @cached_property
    def place(self) -> bytes:
        return self._places.seal(self.seq)

    @cached_property
    def shown(self) -> bytes:
        return self._tail(self.view)

    @cached_property
    def withheld(self) -> bytes:
        return self._tail(withhold(self.view))

    def _tail(self, view: bytes) -> bytes:
        tail = b'","kind":"committed_event","payload":%b,"realm_id":"%b"}\n'
        return tail % (view, self.realm_id.encode())


class Framer:
    """Makes one subscriber's frames."""

    def __init__(self, places: Places, selector: Selector) -> None:
        self._places = places
        self._actor_ids = selector.actor_ids
        binding = dumps([selector.peer, *map(sorted, selector[1:])])
        self._key = blake2b(binding, key=places.secret).digest()

    def entry(self, item: Item, floor: int | None, seen: bool) -> bytes:
        """Nothing, unless the subscriber's floor is at or below the entry."""
        if floor is None or item.position < floor:
            return b""
        if self._actor_ids and not (seen and item.author in self._actor_ids):
            return b""
        tail = item.shown if seen else item.withheld
        return b"".join((b'{"cursor":"', item.place, self._tag(item.place), tail))

    def mark(self, kind: str, seq: int, **members: object) -> bytes:
        place = self._places.seal(seq)
        return control(kind, cursor=(place + self._tag(place)).decode(), **members)

    def open(self, cursor: str, last: int) -> int:
        """The sequence number that a cursor stands for, in a log that ends at `last`."""
        place, tag = cursor[: -2 * _TAG_BYTES], cursor[-2 * _TAG_BYTES :]
        if not compare_digest(self._tag(place.encode()), tag.encode()):
            detail = "the cursor was not made by this Station for this caller and request"
            raise Refusal(Code.CURSOR_INTEGRITY_INVALID, detail)
        return self._places.open(place, last)

    def _tag(self, place: bytes) -> bytes:
        return blake2b(place, key=self._key, digest_size=_TAG_BYTES).hexdigest().encode()


def control(kind: str, **members: object) -> bytes:
    return dumps({"kind": kind, **members}) + b"\n"
