"""A Realm's whole state in memory: what snapshots and Views read, and what a replay builds."""

from collections import defaultdict
from collections.abc import Iterable
from operator import itemgetter

from station.realm import snapshot
from station.realm.state import Draft, Logged, Row, RowId, State, Stream
from station.wire.canonical import compact


class Projection(State):
    def __init__(self, realm_id: str, streams: Iterable[Stream] = (), rows: Iterable[Row] = ()):
        self.realm_id = realm_id
        self._streams = {stream.id: stream for stream in streams}
        self.weight = sum(s.row_bytes + s.frame_bytes for s in self._streams.values())
        self.settleable = sum(stream.settleable for stream in self._streams.values())
        self._kinds: defaultdict[str, dict[str, Row]] = defaultdict(dict)
        for row in rows:
            self._kinds[row.kind][row.key] = row
        # The public rows with their sort keys, as last put in order, and what changed since.
        self._order: list[tuple[bytes, Row]] | None = None
        self._unordered: set[RowId] = set()

    def row(self, kind: str, key: str = "") -> Row | None:
        return self._kinds[kind].get(key)

    def rows(self, kind: str, prefix: str = "") -> list[Row]:
        rows = self._kinds[kind]
        return [rows[key] for key in sorted(key for key in rows if key.startswith(prefix))]

    def of_kind(self, kind: str) -> Iterable[Row]:
        """The rows of a kind, in no order."""
        return self._kinds[kind].values()

    def every_row(self) -> list[Row]:
        return [row for rows in self._kinds.values() for row in rows.values()]

    def stream(self, stream_id: str) -> Stream | None:
        return self._streams.get(stream_id)

    def streams(self) -> Iterable[Stream]:
        return self._streams.values()

    def settling(self, stream_id: str, before: int) -> list[tuple[int, int]]:
        return sorted((row.settles or 0, row.weight) for row in self._settling(stream_id, before))

    def logged(self, event_id: str) -> Logged | None:
        return None

    def merge(self, draft: Draft) -> None:
        """Take on a Draft that was made over this state, or over an equal one."""
        for (kind, key), row in draft.changed.items():
            self._set(kind, key, row)
        for stream in draft.moved.values():
            before = self._streams.get(stream.id)
            self._streams[stream.id] = stream
            if before and before.settled < stream.settled:
                for row in self._settling(stream.id, stream.settled):
                    self._set(row.kind, row.key, None)
        self.weight, self.settleable = draft.weight, draft.settleable

    def ordered(self) -> list[Row]:
        """The public rows, in a snapshot's order."""
        if self._order is None:
            order, fresh = [], self.every_row()
        else:
            changed = self._unordered
            keys = {key for _, key in changed}  # Spares most rows the making of a pair.
            order = [
                item
                for item in self._order
                if item[1].key not in keys or (item[1].kind, item[1].key) not in changed
            ]
            fresh = [row for kind, key in changed if (row := self.row(kind, key))]
        order += [(snapshot.row_order(row), row) for row in fresh if row.public]
        order.sort(key=itemgetter(0))
        self._order, self._unordered = order, set()
        return [row for _, row in order]

    def maximal(self, generation: int) -> snapshot.Cut:
        """Everything that anyone could be shown: the cut that the guard measures."""
        streams = snapshot.in_order(self.streams())
        floors = [(stream, snapshot.widest_floor(stream)) for stream in streams]
        return snapshot.cut_of(self, generation, self.ordered(), floors)

    def _set(self, kind: str, key: str, row: Row | None) -> None:
        if row is None:
            self._kinds[kind].pop(key, None)
        else:
            data = compact(row.data)
            self._kinds[kind][key] = Row(kind, key, row.stream, row.audience, row.settles, data)
        if self._order is not None:
            self._unordered.add((kind, key))
            if len(self._unordered) > len(self._order):
                self._order, self._unordered = None, set()

    def _settling(self, stream_id: str, before: int) -> list[Row]:
        return [
            row
            for row in self.every_row()
            if row.settles is not None and row.settles < before and row.stream == stream_id
        ]
