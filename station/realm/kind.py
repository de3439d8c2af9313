"""What an Event kind is made of.

**Admitting** and **applying** are kept apart. `need` and `check` admit: they see the limits and
the clock, change nothing, and raise a Refusal. `apply` changes the state: it sees neither, and
never refuses, because mirrors and `verify` replay it alone, under other limits and with erased
Events missing. So it must allow for a row that an erased Event would have written being absent.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from station.realm.state import Draft, Row, State
from station.registry import Settings
from station.wire.canonical import Json, dumps
from station.wire.event import Event
from station.wire.schema import stream_ref


class Need(Struct, frozen=True, gc=False):
    """What a write asks of a grant. The Event's Realm and Circle are always among its targets."""

    actions: tuple[str, ...]  # Any one of them will do.
    targets: tuple[str, ...] = ()  # IDs of the object and of those that contain it.
    object_kind: str | None = None  # Of the object that is created or changed.
    space_kind: str | None = None
    track: str | None = None
    fields: tuple[str, ...] | None = None  # The paths that a patch writes.
    target_created_at: int | None = None  # When the message to revise or redact was committed.


class Attempt(Struct, gc=False):
    """An Event asking to be admitted."""

    state: State
    event: Event
    settings: Settings
    now: int  # Milliseconds, and the Commit's time if it is admitted.
    station_id: str
    approvals: Sequence[Json] = ()
    generation: int = 0  # Of the Realm's governance.
    founding: bool = False  # It is part of the unit that creates the Realm.
    # Set while admitting:
    reserved: bool = False  # It is an admin's removal, and may use the snapshot's reserve.
    annex: Json | None = None  # See Write.


class Write(Struct, gc=False):
    """A Commit being applied. Reducers change the state through it."""

    state: Draft
    event: Event
    commit: Json
    # Facts that admission worked out and `apply` needs. They are stored and mirrored with the
    # Commit, and shown to no reader.
    annex: Json | None = None
    # Set while applying:
    audience: str | None = None  # Withhold the Event from whoever may not see this Circle/Sidecar.
    subject: str | None = None  # The object whose erasure takes this Event along.
    erases: str | None = None  # Erase this object's creating Event, and those with it as subject.

    @property
    def position(self) -> int:
        position: int = self.commit["stream_position"]
        return position

    def put(
        self,
        kind: str,
        key: str,
        value: Any,
        selector: Json | None = None,
        *,
        settles: int | None = None,
        new: bool = False,
    ) -> None:
        """Write a row, which has this Write's stream and audience.

        `selector` holds the selector's members besides `kind`. With `settles`, the row leaves
        when the stream is settled beyond that position. `new` promises that the key is free, as
        one made from this Event's ID is, and saves looking.
        """
        event = self.event
        json = row_json(kind, selector, value, event.realm_id, event.stream, self.commit)
        if not new:
            self.state.remove(kind, key)
        self.state.insert(Row(kind, key, event.stream, self.audience, settles, dumps(json), json))

    def remove(self, kind: str, key: str = "") -> None:
        self.state.remove(kind, key)


def row_json(
    kind: str, selector: Json | None, value: Any, realm_id: str, stream_id: str, commit: Json
) -> Json:
    """A row as a snapshot carries it."""
    return {
        "revision": {
            "commit_id": commit["commit_id"],
            "stream_position": commit["stream_position"],
        },
        "selector": {"kind": kind, **selector} if selector else {"kind": kind},
        "source_stream_ref": stream_ref(realm_id, stream_id),
        "value": value,
    }


def anyone(attempt: Attempt, payload: Any) -> None:
    """The `need` of a kind that takes no action, or whose `check` decides by itself."""


@dataclass(frozen=True, slots=True)
class Kind[P]:
    """One row of the table of kinds."""

    name: str
    payload: type[P]
    apply: Callable[[Write, P], None]
    # Runs once the Event is authorized.
    check: Callable[[Attempt, P], None] | None = None
    # An action, or a function that works out the Need. By default the action is the name.
    need: str | Callable[[Attempt, P], Need | None] | None = None
    # Where it may land: "realm", "circle" or "sidecar".
    streams: tuple[str, ...] = ("realm",)
    # `check` decides whether someone who is not in the Realm, or the Circle, may write it.
    outsiders: bool = False
    # Accepted in an archived or frozen Realm.
    while_frozen: bool = False
    # Accepted in a Realm that is over its budget, if it brings the Realm back within it.
    governance: bool = False
    # For a kind that can be erased: the payload's members, IDs only, that its stub keeps,
    stub: tuple[str, ...] | None = None
    # and what replaying the stub does, if anything.
    apply_stub: Callable[[Write], None] | None = None


ANY_STREAM = ("realm", "circle", "sidecar")
