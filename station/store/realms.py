"""Reading a Realm's current state from the tables, a row at a time."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec

from station.realm.kind import row_json
from station.realm.projection import Projection
from station.realm.state import MESSAGE, Logged, Row, RowId, State, Stream
from station.store.log import Entry, Log
from station.wire.canonical import Json, compact, dumps, loads
from station.wire.commit import Governor
from station.wire.ids import retype

STREAM_COLUMNS = ", ".join(Stream.__struct_fields__)
_ROWS = """
SELECT kind, key, streams.id, audience, settles, data
FROM rows JOIN streams ON streams.num = rows.stream WHERE rows.realm = ?"""
_OVERHEAD = 600  # Bytes of memory for a cached row or stream, besides its data.
_PARSED = 5  # What a row's data grows by once it is parsed.


class Standing(StrEnum):
    """What this Station is to a Realm. Only its governor, while it is sure, may write."""

    GOVERNING = "governing"
    MIRROR = "mirror"  # Another Station governs it.
    MOVING = "moving"  # Frozen for a handoff.
    HANDED = "handed"  # This Station has signed the handoff, and awaits the countersignature.
    RESTORED = "restored"  # This copy may be behind what the Station once signed.
    FORKED = "forked"  # Two valid Commits at one position, or two handoffs, have been seen.


class Header(NamedTuple):
    """A Realm's row in the catalogue."""

    num: int
    id: str
    owner: str
    standing: Standing
    governor: Governor


class Tables(Log):
    """The whole database as one transaction sees it."""

    def headers(self) -> list[Header]:
        return [_header(*found) for found in self.query("SELECT * FROM realms")]

    def realm(self, realm_id: str) -> StoredRealm | None:
        found = self.query("SELECT * FROM realms WHERE id = ?", (realm_id,)).fetchone()
        return StoredRealm(self, _header(*found)) if found else None

    def names(self, stream: int) -> tuple[str, str]:
        """The IDs of a stream's Realm and of the stream itself."""
        realm_id, stream_id = self.query(
            "SELECT realms.id, streams.id FROM streams JOIN realms ON realms.num = streams.realm"
            " WHERE streams.num = ?",
            (stream,),
        ).fetchone()
        return realm_id, stream_id

    def realms_of(self, principal: str) -> list[str]:
        """The Realms in which a principal has a membership row or an invite, in any state."""
        found = self.query(
            "SELECT DISTINCT realms.id FROM rows JOIN realms ON realms.num = rows.realm"
            " WHERE key = ? AND kind IN ('member_state', 'invite_live_target') ORDER BY realms.num",
            (principal,),
        )
        return [realm_id for (realm_id,) in found]

    def idempotency_digest(self, principal: str, key: str) -> str | None:
        sql = "SELECT digest FROM idempotency WHERE principal = ? AND key = ?"
        found = self.query(sql, (principal, key)).fetchone()
        return found[0] if found else None


def _header(num: int, realm_id: str, owner: str, standing: str, *governor: Any) -> Header:
    return Header(num, realm_id, owner, Standing(standing), Governor(*governor))


def _footprint(row: Row | None) -> int:
    return _OVERHEAD + (_PARSED * len(row.data) if row else 0)


class StoredRealm(State):
    """Remembers the rows and streams that it has read, so the writer keeps these as its cache."""

    def __init__(self, tables: Tables, header: Header, *, new: bool = False) -> None:
        self.tables = tables
        self.header = header
        self.realm_id = header.id
        self.footprint = _OVERHEAD  # An estimate of the memory held.
        self.numbers: dict[str, int] = {}  # Of the table of each stream that has been read.
        self._rows: dict[RowId, Row | None] = {}
        self._streams: dict[str, Stream] = {}
        if new:
            self.weight = self.settleable = self.stream_count = 0

    def weigh(self) -> None:
        """Read the totals, which only the writer needs."""
        self.weight, self.settleable, self.stream_count = self.tables.query(
            "SELECT sum(row_bytes + frame_bytes), sum(settleable), count(*)"
            " FROM streams WHERE realm = ?",
            (self.header.num,),
        ).fetchone()

    def row(self, kind: str, key: str = "") -> Row | None:
        try:
            return self._rows[kind, key]
        except KeyError:
            pass
        sql = _ROWS + " AND kind = ? AND key = ?"
        # Every row that the writer still buffers is remembered here, unless it is a message's.
        query = self.tables.query if kind == MESSAGE else self.tables.db.execute
        found = query(sql, (self.header.num, kind, key)).fetchone()
        row = Row(*found) if found else None
        if kind == MESSAGE:
            return row or self._message(key)
        self.keep_row(kind, key, row)
        return row

    def rows(self, kind: str, prefix: str = "") -> list[Row]:
        sql = _ROWS + " AND kind = ? AND key >= ? AND key < ?"
        found = self.tables.query(sql, (self.header.num, kind, prefix, prefix + "\U0010ffff"))
        rows = [Row(*columns) for columns in found]
        if kind == MESSAGE:
            rows += [row for row in self._messages(self.streams()) if row.key.startswith(prefix)]
        return sorted(rows, key=lambda row: row.key)

    def stream(self, stream_id: str) -> Stream | None:
        if stream_id not in self._streams:
            self._read_streams("AND id = ?", stream_id)
        return self._streams.get(stream_id)

    def streams(self) -> Iterable[Stream]:
        self._read_streams("")
        return list(self._streams.values())

    def number(self, stream_id: str) -> int:
        """The number of the table of a stream that exists."""
        self.stream(stream_id)
        return self.numbers[stream_id]

    def settling(self, stream_id: str, before: int) -> list[tuple[int, int]]:
        stream = self.stream(stream_id)
        if stream is None:
            return []
        number = self.numbers[stream_id]
        return self.tables.query(
            f"SELECT position, row_bytes FROM stream_{number}"
            " WHERE position >= ?1 AND position < ?2 AND row_bytes IS NOT NULL UNION ALL"
            " SELECT settles, length(data) + 1 FROM rows"
            " WHERE stream = ?3 AND settles < ?2 AND substr(kind, 1, 1) != '_' ORDER BY 1",
            (stream.settled, before, number),
        ).fetchall()

    def logged(self, event_id: str) -> Logged | None:
        entry = self.tables.find(event_id)
        logged = entry.logged() if entry else None
        return logged if logged and logged.event.realm_id == self.realm_id else None

    def transitions(self) -> list[Json]:
        """The Realm's handoffs, as its authority bundle lists them."""
        sql = "SELECT data FROM transitions WHERE realm = ? ORDER BY generation"
        return [loads(data) for (data,) in self.tables.query(sql, (self.header.num,))]

    def project(self) -> Projection:
        """Load all of it."""
        streams = self.streams()
        rows = [Row(*columns) for columns in self.tables.query(_ROWS, (self.header.num,))]
        return Projection(self.realm_id, streams, [*rows, *self._messages(streams)])

    def keep_row(self, kind: str, key: str, row: Row | None) -> None:
        if (kind, key) in self._rows:
            self.footprint -= _footprint(self._rows[kind, key])
        self._rows[kind, key] = row
        self.footprint += _footprint(row)

    def keep_stream(self, stream: Stream) -> None:
        if stream.id not in self._streams:
            self.footprint += _OVERHEAD
        self._streams[stream.id] = stream

    def drop_settled(self, stream: Stream) -> None:
        for name, row in self._rows.items():
            if row is None or row.stream != stream.id or row.settles is None:
                continue
            if row.settles < stream.settled:
                self.keep_row(*name, None)

    def _read_streams(self, condition: str, *parameters: str) -> None:
        sql = f"SELECT num, {STREAM_COLUMNS} FROM streams WHERE realm = ? {condition}"
        for number, *columns in self.tables.query(sql, (self.header.num, *parameters)):
            stream = Stream(*columns)
            stream.since_join = bool(stream.since_join)
            self.numbers[stream.id] = number
            self.keep_stream(stream)

    def _message(self, message_id: str) -> Row | None:
        entry = self.tables.find(retype(message_id, "event"))
        if entry is None or entry.row_bytes is None:
            return None
        realm_id, stream_id = self.tables.names(entry.stream)
        stream = self.stream(stream_id) if realm_id == self.realm_id else None
        if stream is None or entry.position < stream.settled:
            return None
        row = self._message_row(stream_id, entry)
        return row if row.key == message_id else None

    def _messages(self, streams: Iterable[Stream]) -> Iterator[Row]:
        for stream in streams:
            if stream.settleable:
                number = self.numbers[stream.id]
                for entry in self.tables.entries(number, stream.settled, stream.position + 1):
                    if entry.row_bytes is not None:
                        yield self._message_row(stream.id, entry)

    def _message_row(self, stream_id: str, entry: Entry) -> Row:
        view = _decode_view(entry.view)
        message_id = retype(view.event.event_id, "message")
        json = row_json(
            MESSAGE,
            {"message_id": message_id},
            view.event.payload,
            self.realm_id,
            stream_id,
            {"commit_id": view.commit.commit_id, "stream_position": entry.position},
        )
        data = compact(dumps(json))
        return Row(MESSAGE, message_id, stream_id, entry.audience, entry.position, data)


class _Commit(msgspec.Struct, gc=False):
    commit_id: str


class _Event(msgspec.Struct, gc=False):
    event_id: str
    payload: Any


class _View(msgspec.Struct, gc=False):
    """The little of an entry that a message's row is made from."""

    commit: _Commit
    event: _Event


_decode_view = msgspec.json.Decoder(_View).decode
