"""Handing out a Realm's log as records, and appending records that were signed elsewhere."""

from collections.abc import Iterable, Sequence

from station.realm.kind import Write
from station.realm.record import Examined, LogRecord
from station.realm.replay import Replay
from station.store.log import Log
from station.store.realms import Standing, StoredRealm
from station.store.transaction import Record, Transaction
from station.wire.canonical import Json, dumps, loads
from station.wire.commit import Governor, split_entry
from station.wire.refusal import not_found, precondition, too_many
from station.wire.times import millis


def page(log: Log, realm: int, after: int, count: int, size: int) -> list[tuple[int, LogRecord]]:
    """The records that follow a sequence number, each with its own, up to about `size` bytes."""
    records = []
    for seq, entry in log.after(realm, after, count):
        records.append((seq, LogRecord(entry.view, entry.stub, entry.annex)))
        size -= len(entry.view)
        if size <= 0:
            break
    return records


def commit_at(realm: StoredRealm, stream_id: str, position: int) -> Json:
    """The Commit at a position that the stream has reached."""
    entry = realm.tables.entry(realm.number(stream_id), position)
    assert entry
    commit: Json = loads(split_entry(entry.view)[0])
    return commit


def append(
    txn: Transaction,
    realm_id: str,
    records: Sequence[Examined],
    transitions: Sequence[Json] = (),
    *,
    last: bool = False,
) -> int:
    """Take consecutive records of a Realm's log, in a write job. Returns how many were new.

    `transitions` are all of the Realm's handoffs, and each is stored once the log reaches it.
    `last` says that the log ends here, so no stub may still wait for its eraser. A Refusal, of
    which `Equivocation` is one, should leave the job: that undoes the records before it.

    A Realm that this creates or hands over is left as a MIRROR, or RESTORED if it is this
    Station's own to govern.
    """
    (station_id,) = txn.query("SELECT service_id FROM station").fetchone()
    if records:
        txn.require_room()
    realm = txn.realm(realm_id)
    if realm is None:
        if not records:
            raise not_found("Realm")
        first = records[0]
        standing = _standing(first.signer, station_id)
        realm = txn.unborn(realm_id, first.event.principal, standing, first.signer)
    before, most = txn.stream_count, txn.settings.limits.streams_per_station
    taken = _Appending(txn, realm, station_id).run(records, transitions, last)
    if txn.stream_count > max(most, before):
        raise too_many("streams on this Station", "streams_per_station", most)
    return taken


def _standing(governor: Governor, station_id: str) -> Standing:
    return Standing.RESTORED if governor.service_id == station_id else Standing.MIRROR


class _Appending(Replay):
    def __init__(self, txn: Transaction, realm: StoredRealm, station_id: str) -> None:
        if realm.header.num:
            super().__init__(realm, realm.header.governor, realm.transitions())
        else:
            super().__init__(realm)
        self._txn = txn
        self._realm = realm
        self._station_id = station_id

    def run(self, records: Iterable[Examined], transitions: Sequence[Json], last: bool) -> int:
        self.expect(transitions)
        taken = sum(map(self.take, records))
        if last:
            self.finish()
        else:
            self.pass_handoffs()
        return taken

    def held(self, stream_id: str, position: int) -> Json:
        return commit_at(self._realm, stream_id, position)

    def keep(self, write: Write, examined: Examined) -> None:
        if self._realm.header.standing in (Standing.GOVERNING, Standing.MOVING):
            raise precondition("realm_governed_here", "this Station writes that Realm itself")
        self._not_before(examined.signer, examined.commit["committed_at"])
        view, stub, _ = examined.record
        self._txn.append(self._realm, write.state, [Record(write, view, stub)])

    def keep_handoff(self, transition: Json, governor: Governor) -> None:
        txn, header = self._txn, self._realm.header
        self._not_before(governor, transition["change_commit"]["committed_at"])
        self._not_before(governor, transition["handoff"]["old_authority_signature"]["created_at"])
        row = (header.num, governor.generation, dumps(transition))
        txn.execute("INSERT INTO transitions VALUES (?, ?, ?)", row)
        frozen = header.standing is Standing.FORKED
        standing = header.standing if frozen else _standing(governor, self._station_id)
        txn.set_standing(self._realm, standing, governor)

    def _not_before(self, governor: Governor, moment: str) -> None:
        """Keep this Station's next Commits from being dated before those that they follow.

        All Realms share the one time, so another Station's wrong clock must not move it for a
        Realm that is only mirrored.
        """
        if governor.service_id == self._station_id:
            txn, at = self._txn, millis(moment)
            if at > txn.now:
                txn.last_at = txn.now = at
                # Where a restart reads it from, should nothing more be appended.
                txn.execute("UPDATE filed SET at = ?", (at,))
                txn.execute("UPDATE journal SET at = ? WHERE seq = ?", (at, txn.seq))
