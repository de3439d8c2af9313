"""What a Realm, a Circle and a Sidecar have in common: one stream to write to and to read."""

import asyncio
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Iterable,
    Mapping,
    Sequence,
)
from functools import cached_property
from typing import TYPE_CHECKING, Any

from station.client import bulk, history, live, texts
from station.client.blobs import Blobs
from station.client.bodies import Attachments, Content, body_of
from station.client.errors import Unverified, verifying
from station.client.mls import Mls
from station.client.reactions import Reactions
from station.client.records import Records, Strands
from station.client.results import MESSAGE, REVISION, Entry, Receipt, Row, message_id
from station.client.structure import Relations, Spaces, Views
from station.client.values import clean, given
from station.client.verifier import Verifier
from station.realm.history import PRUNE, SETTLE
from station.wire import schema
from station.wire.event import Event
from station.wire.ids import retype
from station.wire.times import timestamp

if TYPE_CHECKING:
    from station.client.client import Client
    from station.client.realm import Realm

EVENTS = "/_arkret/self/events"
ROWS = "/_station/rows"
DEFAULT_STRAND = "General"


class Scope:
    """A handle on one stream. `id` is that of the Realm, Circle or Sidecar."""

    def __init__(self, realm: Realm, scope_id: str) -> None:
        self.realm: Realm = realm
        self.verifier: Verifier = realm.verifier
        self.id = scope_id
        self.ref = schema.stream_ref(realm.verifier.realm_id, scope_id)
        self.strand_id: str | None = None  # The default Strand, once known.
        self._finding_strand = asyncio.Lock()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    @property
    def client(self) -> Client:
        """The one that opened the Realm, or its like at the Station that the Realm has moved to."""
        return self.verifier.successor or self.realm.opened_by

    # An app's data

    @cached_property
    def records(self) -> Records:
        return Records(self)

    @cached_property
    def strands(self) -> Strands:
        return Strands(self)

    @cached_property
    def spaces(self) -> Spaces:
        return Spaces(self)

    @cached_property
    def relations(self) -> Relations:
        return Relations(self)

    @cached_property
    def views(self) -> Views:
        return Views(self)

    @cached_property
    def reactions(self) -> Reactions:
        return Reactions(self)

    @cached_property
    def blobs(self) -> Blobs:
        return Blobs(self)

    @cached_property
    def mls(self) -> Mls:
        return Mls(self)

    # Any kind of Event

    def sign(self, kind: str, payload: Mapping[str, Any], **members: Any) -> Event:
        """Make an Event without sending it. `members` go in its envelope."""
        self.verifier.witness.check(self.id)
        return self.client.sign(kind, self.ref, payload, **{"actor_id": self.realm.actor} | members)

    async def submit(self, event: Event, **members: Any) -> Receipt:
        """Commit a signed Event. Submitting it again is safe, and gives the same Commit."""
        body = {"event": event.json, **members} if members else b'{"event":%b}' % event.raw
        return await self.verifier.receipt(event, await self.client.call("POST", EVENTS, body))

    def submit_many(
        self, events: Iterable[Event] | AsyncIterable[Event]
    ) -> AsyncGenerator[Receipt]:
        """Commit Events in order, yielding their receipts. It stops at the first refusal."""
        return bulk.submit_all(self.verifier, bulk.each(events))

    async def write(self, kind: str, payload: Mapping[str, Any], **members: Any) -> Receipt:
        """Sign and commit an Event."""
        return await self.submit(self.sign(kind, payload, **members))

    def sign_object(self, noun: str, /, **members: Any) -> Event:
        """Sign the creation of a "strand", "morph", "space" or "circle" in this scope."""
        now = self.client.stamp()
        created = given(
            schema=f"ak.schema.{noun}.v1",
            realm_id=self.realm.id,
            scope_circle_id=self.ref.get("circle_id"),
            created_by=self.realm.actor,
            created_at=now,
        )
        return self.sign(
            f"ak.{noun}.create", {"object": created | given(**members)}, created_at=now
        )

    # Messages

    async def send(self, content: Content, **options: Any) -> Receipt:
        """Commit a message. The options are those of `compose`."""
        return await self.submit(await self.compose(content, **options))

    def send_many(
        self, contents: Iterable[Content] | AsyncIterable[Content], **options: Any
    ) -> AsyncGenerator[Receipt]:
        """Commit messages in order, yielding their receipts. It stops at the first refusal."""
        if isinstance(contents, str):
            raise TypeError("send_many takes a list of messages: for one, use send")

        async def events() -> AsyncIterator[Event]:
            async for content in bulk.each(contents):
                yield await self.compose(content, **options)

        return self.submit_many(events())

    async def compose(
        self,
        content: Content,
        *,
        fields: Mapping[str, Any] | None = None,
        reply_to: str | Entry | None = None,
        strand: str | None = None,
        track_name: str = "discussion",
        attachments: Attachments = (),
        **members: Any,
    ) -> Event:
        """Sign a message without sending it. `members`, such as `mentions`, go in its payload."""
        payload = given(
            strand_id=strand or await self.default_strand(),
            track_name=track_name,
            reply_to_id=reply_to and message_id(reply_to),
            **await body_of(self, content, fields, attachments) | members,
        )
        # The salt keeps messages distinct, so they need no stamp of their own.
        return self.sign(MESSAGE, payload, created_at=timestamp(self.client.clock()))

    async def revise(
        self,
        message: str | Entry,
        content: Content,
        *,
        fields: Mapping[str, Any] | None = None,
        reason: str | None = None,
        attachments: Attachments = (),
    ) -> Receipt:
        """Replace a message's content, fields and attachments. Earlier versions stay in the log."""
        target = given(message_id=message_id(message), reason=reason)
        return await self.write(
            REVISION, target | await body_of(self, content, fields, attachments)
        )

    async def redact(self, message: str | Entry, *, reason: str | None = None) -> Receipt:
        """Erase a message and its revisions for good."""
        payload = given(message_id=message_id(message), reason=reason)
        return await self.write("ak.message.redact", payload)

    async def default_strand(self) -> str:
        """Where messages go unless told otherwise: the oldest active Strand, or else a new one."""
        if self.strand_id is None:
            async with self._finding_strand:
                self.strand_id = self.strand_id or await self._find_strand()
        return self.strand_id

    async def _find_strand(self) -> str:
        strands = [row.value for row in await self.rows("strand") if row.stream == self.id]
        active = [(s["created_at"], s["id"]) for s in strands if s["state"] == "active"]
        if active:
            return str(min(active)[1])
        tracks = {"discussion": {"is_primary": True}}
        event = self.sign_object("strand", metadata={"title": DEFAULT_STRAND}, tracks=tracks)
        return (await self.submit(event)).object_id("strand")

    # Reading

    def history(
        self,
        *,
        after: int | None = None,
        before: int | None = None,
        reverse: bool = False,
        limit: int | None = None,
    ) -> AsyncGenerator[Entry]:
        """The stream's entries, verified as they are read. Both positions are exclusive."""
        if limit is not None and limit < 0:
            raise ValueError("limit cannot be negative")
        start, stop = (before, after) if reverse else (after, before)
        entries = history.read(self.verifier, self.ref, start, stop, reverse, limit)
        return texts.completed(self.blobs, entries)

    def subscribe(self, *, after: int | None = None) -> AsyncGenerator[Entry]:
        """The entries after a position, and then each new one, verified, across reconnects.

        With -1 it starts at the floor, and with None at the head as of the first turn of the loop.
        It ends only by raising, as when the caller loses access.
        """
        if after is not None and after < -1:
            raise ValueError("after must be a position, or -1 for all of the history")
        return live.Follower(self, after).entries()

    async def get(self, event_id: str) -> Entry:
        """One entry, by the ID of its Event or of what that created."""
        event_id = retype(event_id, "event")
        schema.convert(event_id, schema.EventId, "event_id")
        view = await self.client.call("GET", f"/_arkret/self/committed-events/{event_id}")
        entry = await self.verifier.entry(view)
        if entry.event_id != event_id:
            raise Unverified(f"the Station answered with another Event than {event_id}")
        return await texts.complete(self.blobs, entry)

    async def rows(self, kind: str, keys: Sequence[str] | None = None) -> list[Row]:
        """The Realm's current rows of a kind that the caller may see, on any of its streams.

        These are the Station's word, and carry no signature: `Realm.snapshot` is the signed form.
        """
        answer = await self._state(kind, keys)
        with verifying("the list of rows"):
            return [Row.of(row) for row in answer["rows"]]

    async def row(self, kind: str, key: str = "") -> Row | None:
        return next(iter(await self.rows(kind, [key])), None)

    async def head(self) -> int:
        """The position of the stream's newest Commit, or -1 if it has none."""
        answer = await self._state("realm_profile", [])
        with verifying("the head"):
            return int(answer["head"]["stream_position"]) if answer.get("head") else -1

    async def _state(self, kind: str, keys: Sequence[str] | None) -> Any:
        query = given(realm_id=self.realm.id, kind=kind, keys=clean(keys), stream_ref=self.ref)
        return await self.client.call("POST", ROWS, query)

    # Making room

    async def settle(self, before: int | None = None) -> Receipt:
        """Drop messages before a position (all, by default) from the state. History keeps them."""
        position = await self.head() + 1 if before is None else before
        return await self.write(SETTLE, {"before_position": position})

    async def prune(self, before: int) -> Receipt:
        """Erase the messages before a position for good."""
        return await self.write(PRUNE, {"before_position": before})
