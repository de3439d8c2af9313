"""Each MLS group's recent epochs: where their Commits are, and their public state.

The last `epoch_gap` epochs are listed, for catching up. The state is kept for the current one,
which the next Commit is checked against, and for those that welcomed someone, whose tree a
newcomer needs.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from station.realm.encryption import GROUP
from station.wire.canonical import loads
from station.wire.ids import digest
from station.wire.refusal import Code, Refusal, precondition

if TYPE_CHECKING:
    from station.store.realms import StoredRealm
    from station.store.transaction import Transaction

SCHEMA = """
CREATE TABLE mls_epochs (
    stream INTEGER NOT NULL,
    epoch INTEGER NOT NULL,
    position INTEGER NOT NULL,
    welcomed INTEGER NOT NULL,
    state BLOB,
    PRIMARY KEY (stream, epoch)
);
"""

_OF_REALM = "stream IN (SELECT num FROM streams WHERE realm = ?)"


class Epoch(NamedTuple):
    stream: str
    number: int
    position: int  # Of the Commit that began it.
    welcomed: bool
    state: bytes | None  # An encoded `station.mls.group.Group`.


def get(realm: StoredRealm, stream: str, number: int) -> Epoch | None:
    sql = "SELECT position, welcomed, state FROM mls_epochs WHERE stream = ? AND epoch = ?"
    found = realm.tables.query(sql, (realm.number(stream), number)).fetchone()
    return Epoch(stream, number, found[0], bool(found[1]), found[2]) if found else None


def positions(realm: StoredRealm, stream: str, after: int) -> list[int]:
    """Where the listed epochs that follow `after` began."""
    sql = "SELECT position FROM mls_epochs WHERE stream = ? AND epoch > ? ORDER BY epoch"
    return [position for (position,) in realm.tables.query(sql, (realm.number(stream), after))]


def advance(txn: Transaction, realm: StoredRealm, epoch: Epoch) -> None:
    stream, oldest = realm.number(epoch.stream), epoch.number - txn.settings.limits.epoch_gap
    txn.execute("DELETE FROM mls_epochs WHERE stream = ? AND epoch < ?", (stream, oldest))
    sql = "UPDATE mls_epochs SET state = NULL WHERE stream = ? AND epoch = ? AND NOT welcomed"
    txn.execute(sql, (stream, epoch.number - 1))
    _put(txn, realm, epoch)


def export_realm(realm: StoredRealm, after: tuple[str, int] = ("", 0)) -> Iterator[Epoch]:
    """A Realm's epochs in the order of stream and number, so a transfer can resume `after` one."""
    listed = realm.tables.query(
        "SELECT id, epoch FROM mls_epochs JOIN streams ON streams.num = mls_epochs.stream"
        " WHERE realm = ? AND (id, epoch) > (?, ?) ORDER BY id, epoch",
        (realm.header.num, *after),
    )
    return filter(None, (get(realm, stream, number) for stream, number in listed.fetchall()))


def check(realm: StoredRealm, epoch: Epoch) -> None:
    """Refuse an epoch that is not the one that the Realm's log records at its position."""
    known = realm.stream(epoch.stream)
    entry = known and realm.tables.entry(realm.number(epoch.stream), epoch.position)
    annex = loads(entry.annex) if entry and entry.annex else {}
    if annex.get("epoch") != epoch.number or (
        epoch.state is not None and digest(epoch.state) != annex["state_digest"]
    ):
        detail = f"the MLS state of {epoch.stream} at epoch {epoch.number} differs from its log"
        raise Refusal(Code.DIGEST_MISMATCH, detail)


def check_current(realm: StoredRealm) -> None:
    """Refuse a Realm in which some group lacks the state that its next Commit needs."""
    for row in realm.rows(GROUP):
        epoch = get(realm, row.key, row.value["epoch"])
        if epoch is None or epoch.state is None:
            detail = f"the MLS state of {row.key} at epoch {row.value['epoch']} is missing"
            raise precondition("mls_state_unavailable", detail)
        check(realm, epoch)


def import_epoch(txn: Transaction, realm: StoredRealm, epoch: Epoch) -> None:
    """Take one exported epoch, once the log has arrived. Doing it twice is harmless."""
    check(realm, epoch)
    _put(txn, realm, epoch)


def drop_realm(txn: Transaction, realm: StoredRealm) -> None:
    txn.execute(f"DELETE FROM mls_epochs WHERE {_OF_REALM}", (realm.header.num,))


def _put(txn: Transaction, realm: StoredRealm, epoch: Epoch) -> None:
    sql = "INSERT OR REPLACE INTO mls_epochs VALUES (?, ?, ?, ?, ?)"
    txn.execute(sql, (realm.number(epoch.stream), *epoch[1:]))
