"""What the client hands back."""

from dataclasses import dataclass, field
from typing import Any, Self

from station.realm.content import LONG_TEXT
from station.wire.canonical import Json
from station.wire.ids import retype
from station.wire.schema import principal_of, stream_of

MESSAGE = "ak.message.create"
REVISION = "ak.message.revise"


@dataclass(frozen=True, slots=True, repr=False)
class Entry:
    """A verified Commit, with its Event unless the Station withholds that."""

    commit: Json
    event: Json | None
    long_text: str | None = field(default=None, compare=False, kw_only=True)  # From its Blob.

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.position} {self.kind or 'withheld'}>"

    @property
    def position(self) -> int:
        return int(self.commit["stream_position"])

    @property
    def commit_id(self) -> str:
        return str(self.commit["commit_id"])

    @property
    def event_id(self) -> str:
        return str(self.commit["event_ref"])

    @property
    def stream(self) -> str:
        """The ID of the Realm, Circle or Sidecar whose stream this is on."""
        return stream_of(self.commit["stream_ref"])

    @property
    def committed_at(self) -> str:
        return str(self.commit["committed_at"])

    @property
    def revision(self) -> Json:
        """What an `expected_revision` cites for a row that this Commit wrote."""
        return {"commit_id": self.commit_id, "stream_position": self.position}

    @property
    def withheld(self) -> bool:
        return self.event is None

    @property
    def kind(self) -> str | None:
        return self.event["kind"] if self.event else None

    @property
    def author(self) -> str | None:
        """The `Key.id` of the Event's actor."""
        return principal_of(self.event["actor_id"]) if self.event else None

    @property
    def payload(self) -> Json:
        return self.event["payload"] if self.event else {}

    @property
    def message_id(self) -> str | None:
        """The message that this Event creates, revises or redacts."""
        if self.kind == MESSAGE:
            return self.object_id("message")
        return self.payload.get("message_id")

    @property
    def text(self) -> str | None:
        """The body of a message or of its revision, and None for any other Event."""
        if self.kind not in (MESSAGE, REVISION):
            return None
        if self.long_text is not None:
            return self.long_text
        body = self.payload.get("content", {}).get("body")
        return body if isinstance(body, str) else None

    @property
    def abridged(self) -> bool:
        """Whether `text` is only the start of a long text, whose Blob is gone or too large."""
        content = self.payload.get("content")
        long = isinstance(content, dict) and content.get("kind") == LONG_TEXT
        return long and self.long_text is None and self.kind in (MESSAGE, REVISION)

    @property
    def attachments(self) -> list[str]:
        """The IDs of the Blobs that are attached to a message or its revision."""
        return list(self.payload.get("blob_refs", ()))

    @property
    def fields(self) -> Json:
        """A message's own `metadata.fields`, without the salt."""
        fields = self.payload.get("metadata", {}).get("fields", {})
        return {name: value for name, value in fields.items() if name != "salt"}

    @property
    def view(self) -> Json:
        """The entry in its wire form."""
        if self.event is None:
            return {"commit": self.commit, "event_disclosure": {"status": "withheld"}}
        return {"commit": self.commit, "event": self.event}

    def object_id(self, kind: str) -> str:
        """The ID of the `kind` that this Event creates: a "strand", a "grant", a "circle"..."""
        return retype(self.event_id, kind)


@dataclass(frozen=True, slots=True, repr=False)
class Receipt(Entry):
    """The proof that an Event was committed. `duplicate` means that an earlier try had landed."""

    event: Json
    duplicate: bool = False


def message_id(message: str | Entry) -> str:
    """A message goes by its ID, its Event's ID, or its receipt or entry."""
    if isinstance(message, Entry):
        return message.message_id or message.object_id("message")
    return retype(message, "message")


@dataclass(frozen=True, slots=True)
class Row:
    """One row of a Realm's current state."""

    selector: Json
    stream: str
    revision: Json
    value: Any

    @classmethod
    def of(cls, row: Json) -> Self:
        stream = stream_of(row["source_stream_ref"])
        return cls(row["selector"], stream, row["revision"], row["value"])


@dataclass(frozen=True, slots=True, repr=False)
class Snapshot:
    """A verified snapshot. `json` is the signed document."""

    json: Json

    def __repr__(self) -> str:
        return f"<Snapshot {self.json['snapshot_id']}>"

    @property
    def heads(self) -> dict[str, Json]:
        """Each visible stream's head, by the stream's ID."""
        return {stream_of(head["stream_ref"]): head for head in self.json["visible_stream_heads"]}

    def rows(self, kind: str | None = None) -> list[Row]:
        rows = self.json["current_state_entries"]
        return [Row.of(row) for row in rows if kind in (None, row["selector"]["kind"])]
