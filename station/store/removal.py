"""Deleting this Station's copy of a Realm that another governs."""

from typing import TYPE_CHECKING

from station.registry import MIB
from station.store import blobs, epochs, keypackages, mail
from station.wire.refusal import precondition

if TYPE_CHECKING:
    from station.store.log import Log
    from station.store.realms import StoredRealm
    from station.store.transaction import Transaction

SCHEMA = """
CREATE TABLE removed_realms (id TEXT PRIMARY KEY, generation INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE removed_streams (num INTEGER PRIMARY KEY);  -- whose tables are yet to be emptied
"""

_STREAMS = "stream IN (SELECT num FROM streams WHERE realm = ?)"
_PURGE_ROWS = 1000
_PURGE_BYTES = 4 * MIB


def remove(txn: Transaction, realm: StoredRealm) -> None:
    """Make the Realm unknown at once. Its entries are the bulk, and are left to `purge`."""
    num, realm_id = realm.header.num, realm.realm_id
    txn.flush()
    txn.file()  # So that no index row is left in the journal.
    blobs.drop_realm(txn, realm_id)
    epochs.drop_realm(txn, realm)
    keypackages.drop_realm(txn, realm_id)
    mail.drop_welcomes(txn, realm_id)
    txn.insert(
        "removed_realms",
        [(realm_id, realm.header.governor.generation)],
        "ON CONFLICT (id) DO UPDATE SET generation = max(generation, excluded.generation)",
    )
    txn.execute("INSERT INTO removed_streams SELECT num FROM streams WHERE realm = ?", (num,))
    for table in ("events", "subjects", "erasing"):
        txn.execute(f"DELETE FROM {table} WHERE {_STREAMS}", (num,))
    for table in ("log", "rows", "transitions", "idempotency", "evidence", "streams"):
        txn.execute(f"DELETE FROM {table} WHERE realm = ?", (num,))
    txn.execute("DELETE FROM realms WHERE num = ?", (num,))
    txn.forget(realm_id)
    txn.erased = True


def unpurged(tables: Log) -> int | None:
    found = tables.query("SELECT min(num) FROM removed_streams").fetchone()
    return None if found[0] is None else int(found[0])


def purge(txn: Transaction) -> bool:
    """Delete some entries of removed Realms. Returns whether there may be more."""
    if (number := unpurged(txn)) is None:
        return False
    sql = f"SELECT position, length(entry) FROM stream_{number} ORDER BY position LIMIT ?"
    last, room = None, _PURGE_BYTES
    for position, size in txn.query(sql, (_PURGE_ROWS,)).fetchall():
        if room > 0:
            last, room = position, room - size
    if last is None:
        txn.execute("DELETE FROM removed_streams WHERE num = ?", (number,))
        txn.erased = True
    else:
        txn.execute(f"DELETE FROM stream_{number} WHERE position <= ?", (last,))
    return True


def check_new(tables: Log, realm_id: str) -> None:
    """Creating a removed Realm again would sign its first positions a second time."""
    if tables.query("SELECT 1 FROM removed_realms WHERE id = ?", (realm_id,)).fetchone():
        raise precondition("realm_removed", "this Realm exists, and another Station governs it")


def outdates(realm: StoredRealm) -> bool:
    """Whether a copy that was removed had got further than this one, which names this Station."""
    sql = "SELECT 1 FROM removed_realms WHERE id = ? AND generation >= ?"
    place = realm.realm_id, realm.header.governor.generation
    return bool(realm.tables.query(sql, place).fetchone())
