"""A Realm's current state: its streams and its rows, and drafts of changes to them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from station.wire.canonical import Json, loads
from station.wire.event import Event

RowId = tuple[str, str]  # Kind and key.

MESSAGE = "message_revision"  # The one kind of row that a reader's floor hides.


class Row(Struct, gc=False):
    """One piece of current state. A change makes a new Row: never alter one, or its value.

    A kind that starts with `_` is private: an index or a counter that reducers keep for
    themselves, which is in no snapshot and weighs nothing.
    """

    kind: str
    key: str  # Unique within the kind.
    stream: str  # Of the Commit that last wrote it.
    audience: str | None  # The Circle or Sidecar that a reader must also be allowed to see.
    settles: int | None  # Settling `stream` beyond this position removes the row.
    data: bytes  # Canonical, as a snapshot carries it.
    parsed: Json | None = None

    @property
    def json(self) -> Json:
        if self.parsed is None:
            self.parsed = loads(self.data)
        return self.parsed

    @property
    def value(self) -> Any:
        return self.json["value"]

    @property
    def selector(self) -> Json:
        selector: Json = self.json["selector"]
        return selector

    @property
    def revision(self) -> Json:
        revision: Json = self.json["revision"]
        return revision

    @property
    def public(self) -> bool:
        return self.kind[0] != "_"

    @property
    def weight(self) -> int:
        """What the row adds to a snapshot, with its comma."""
        return len(self.data) + 1 if self.kind[0] != "_" else 0


class Stream(Struct, gc=False):
    """The stream of the Realm, Circle or Sidecar `id`. Only a Draft alters one: its own copy."""

    id: str
    position: int = -1  # Of the head. A stream has no head before its first Commit.
    commit_id: str | None = None
    since_join: bool = False  # Its history access.
    settled: int = 0  # Rows that settle before this position have left the state.
    pruned: int = 0  # Nobody reads before this position.
    row_bytes: int = 0  # The weight of the rows that it last wrote.
    settleable: int = 0  # The share of that which settling could remove.
    frame_bytes: int = 0  # The weight of its head and its floor.


class Logged(NamedTuple):
    """A committed Event, or its stub if it has been erased."""

    event: Event
    commit: Json
    audience: str | None
    erased: bool


class State(ABC):
    """One Realm at one moment."""

    __slots__ = ()

    realm_id: str
    weight: int  # Of all rows, heads and floors in the maximal snapshot.
    settleable: int  # The share of that which settling could remove.

    @abstractmethod
    def row(self, kind: str, key: str = "") -> Row | None: ...

    @abstractmethod
    def rows(self, kind: str, prefix: str = "") -> list[Row]:
        """The rows of a kind whose keys start with `prefix`, by key. Stored ones cost a query."""

    @abstractmethod
    def stream(self, stream_id: str) -> Stream | None: ...

    @abstractmethod
    def streams(self) -> Iterable[Stream]: ...

    @abstractmethod
    def settling(self, stream_id: str, before: int) -> list[tuple[int, int]]:
        """`settles` and `weight` of each row that settling up to `before` removes, in order."""

    @abstractmethod
    def logged(self, event_id: str) -> Logged | None:
        """Look in this Realm's log. For checks only: a replay has no log behind it."""

    def value(self, kind: str, key: str = "", default: Any = None) -> Any:
        row = self.row(kind, key)
        return default if row is None else row.value


class Draft(State):
    """Changes laid over a State. Dropping the Draft leaves no trace of them."""

    __slots__ = ("base", "changed", "moved", "realm_id", "replaced", "settleable", "weight")

    def __init__(self, base: State) -> None:
        self.base = base
        self.realm_id = base.realm_id
        self.weight = base.weight
        self.settleable = base.settleable
        self.changed: dict[RowId, Row | None] = {}  # None for a row that is removed.
        self.replaced: list[Row] = []  # The rows that `changed` takes the place of.
        self.moved: dict[str, Stream] = {}

    def row(self, kind: str, key: str = "") -> Row | None:
        if self.changed and (kind, key) in self.changed:
            return self.changed[kind, key]
        return self.base.row(kind, key)

    def rows(self, kind: str, prefix: str = "") -> list[Row]:
        found: dict[str, Row | None] = {row.key: row for row in self.base.rows(kind, prefix)}
        for (of_kind, key), row in self.changed.items():
            if of_kind == kind and key.startswith(prefix):
                found[key] = row
        return [row for key in sorted(found) if (row := found[key]) is not None]

    def stream(self, stream_id: str) -> Stream | None:
        return self.moved.get(stream_id) or self.base.stream(stream_id)

    def streams(self) -> Iterable[Stream]:
        return ({stream.id: stream for stream in self.base.streams()} | self.moved).values()

    def settling(self, stream_id: str, before: int) -> list[tuple[int, int]]:
        assert not self.changed, "a Draft that settles changes no rows before it"
        return self.base.settling(stream_id, before)

    def logged(self, event_id: str) -> Logged | None:
        return self.base.logged(event_id)

    def edit(self, stream_id: str) -> Stream:
        """This Draft's own copy of a stream, which is opened if it is new."""
        stream = self.moved.get(stream_id)
        if stream is None:
            found = self.base.stream(stream_id)
            stream = self.moved[stream_id] = replace(found) if found else Stream(stream_id)
        return stream

    def insert(self, row: Row) -> None:
        """Add a row whose key is known to be free. One that has already settled is dropped."""
        if row.settles is None or row.settles >= self.edit(row.stream).settled:
            self.changed[row.kind, row.key] = row
            self._weigh(row, row.weight)

    def remove(self, kind: str, key: str) -> None:
        if (row := self.row(kind, key)) is not None:
            self.changed[kind, key] = None
            self.replaced.append(row)
            self._weigh(row, -row.weight)

    def settle(self, stream_id: str, before: int) -> None:
        """Take out the rows of a stream that settle before a position."""
        stream = self.edit(stream_id)
        if before > stream.settled:
            freed = sum(weight for _, weight in self.settling(stream_id, before))
            stream.settled = before
            stream.row_bytes -= freed
            stream.settleable -= freed
            self.weight -= freed
            self.settleable -= freed

    def _weigh(self, row: Row, weight: int) -> None:
        stream = self.edit(row.stream)
        stream.row_bytes += weight
        self.weight += weight
        if row.settles is not None:
            stream.settleable += weight
            self.settleable += weight
