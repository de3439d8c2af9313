"""Erasing Events from the log, which leaves their Commits and stubs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from station.realm.kinds import stub_of
from station.realm.state import Stream
from station.store.log import Entry
from station.store.realms import StoredRealm
from station.wire.canonical import dumps, loads
from station.wire.commit import withhold
from station.wire.ids import retype

if TYPE_CHECKING:
    from station.store.transaction import Transaction


def erase(txn: Transaction, realm: StoredRealm, object_id: str, erased_by: str) -> None:
    """Erase the Event that created an object, and the later ones that have it as subject."""
    event_id = retype(object_id, "event")
    sql = "SELECT stream, position FROM subjects WHERE subject = ?"
    later = [txn.entry(*place) for place in txn.query(sql, (event_id,)).fetchall()]
    for entry in (txn.find(event_id), *later):
        if entry and entry.stub is None:
            _leave_stub(txn, realm, entry, erased_by)
    txn.execute("DELETE FROM subjects WHERE subject = ?", (event_id,))


def prune(txn: Transaction, realm: StoredRealm, stream: Stream, start: int) -> None:
    """Erase the messages from `start` up to the stream's floor, which its head has just raised."""
    number = realm.number(stream.id)
    head = txn.entry(number, stream.position)
    assert head
    erased_by = loads(head.view)["commit"]["event_ref"]
    for position in range(start, stream.pruned):
        entry = txn.entry(number, position)
        assert entry
        event = entry.logged().event
        if event.kind == "ak.message.create":
            erase(txn, realm, event.id, erased_by)


def _leave_stub(txn: Transaction, realm: StoredRealm, entry: Entry, erased_by: str) -> None:
    event = entry.logged().event
    if event.realm_id == realm.realm_id:
        txn.execute(
            f"UPDATE stream_{entry.stream} SET row_bytes = NULL, stub = ?, entry = ?"
            " WHERE position = ?",
            (dumps(stub_of(event, erased_by)), withhold(entry.view), entry.position),
        )
        txn.erased = True
