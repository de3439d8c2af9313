"""Whom this Station follows, who follows it, and which Realms it is handing over."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from station.store.blobs import Upload
from station.wire.canonical import Json, dumps, loads

if TYPE_CHECKING:
    from station.store.log import Log
    from station.store.realms import StoredRealm
    from station.store.transaction import Transaction

# A mirror keeps no cursor: its own last Commit says where it is, whoever it asks.
SCHEMA = """
CREATE TABLE follows (realm_id TEXT PRIMARY KEY, source TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE mirrors (
    realm_id TEXT NOT NULL,
    peer TEXT NOT NULL,
    commits INTEGER NOT NULL,  -- how many it has acknowledged; the rest are its outbox
    at INTEGER NOT NULL,
    PRIMARY KEY (realm_id, peer)
) WITHOUT ROWID;

CREATE TABLE handoffs (
    realm_id TEXT PRIMARY KEY,
    peer TEXT NOT NULL,
    offer BLOB  -- the handoff with this Station's signature, which is never taken back
);

-- Uploads in the order of their last change, so that a mirror asks only for the new ones.
CREATE TABLE upload_order (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    realm TEXT NOT NULL,
    blob TEXT NOT NULL,
    stream TEXT NOT NULL,
    uploader TEXT NOT NULL,
    UNIQUE (blob, stream, uploader)
);
CREATE INDEX upload_order_by_realm ON upload_order (realm);
CREATE TRIGGER upload_listed AFTER INSERT ON blob_uploads BEGIN
    INSERT INTO upload_order VALUES (NULL, new.realm, new.blob, new.stream, new.uploader);
END;
CREATE TRIGGER upload_relisted AFTER UPDATE OF position ON blob_uploads BEGIN
    DELETE FROM upload_order WHERE (blob, stream, uploader) = (old.blob, old.stream, old.uploader);
    INSERT INTO upload_order VALUES (NULL, new.realm, new.blob, new.stream, new.uploader);
END;
CREATE TRIGGER upload_unlisted AFTER DELETE ON blob_uploads BEGIN
    DELETE FROM upload_order WHERE (blob, stream, uploader) = (old.blob, old.stream, old.uploader);
END;
"""

_LOG = "SELECT seq, stream, position FROM {} WHERE realm = ?"


class Ack(NamedTuple):
    commits: int
    at: int


class Leaving(NamedTuple):
    peer: str
    offer: Json | None


def sources(tables: Log) -> dict[str, str]:
    return dict(tables.query("SELECT realm_id, source FROM follows"))


def follow(txn: Transaction, realm_id: str, source: str | None) -> None:
    txn.execute("DELETE FROM follows WHERE realm_id = ?", (realm_id,))
    if source:
        txn.insert("follows", [(realm_id, source)])


def acks(tables: Log) -> dict[tuple[str, str], Ack]:
    """By Realm and peer."""
    return {row[:2]: Ack(*row[2:]) for row in tables.query("SELECT * FROM mirrors")}


def keep_acks(txn: Transaction, changes: Mapping[tuple[str, str], Ack | None]) -> None:
    for name, ack in changes.items():
        txn.execute("DELETE FROM mirrors WHERE realm_id = ? AND peer = ?", name)
        if ack:
            txn.insert("mirrors", [(*name, *ack)])


def leaving(tables: Log) -> list[str]:
    return [realm_id for (realm_id,) in tables.query("SELECT realm_id FROM handoffs")]


def handoff(tables: Log, realm_id: str) -> Leaving | None:
    sql = "SELECT peer, offer FROM handoffs WHERE realm_id = ?"
    found = tables.query(sql, (realm_id,)).fetchone()
    return Leaving(found[0], found[1] and loads(found[1])) if found else None


def keep_handoff(txn: Transaction, realm_id: str, state: Leaving | None) -> None:
    txn.execute("DELETE FROM handoffs WHERE realm_id = ?", (realm_id,))
    if state:
        txn.insert("handoffs", [(realm_id, state.peer, state.offer and dumps(state.offer))])


def commits(tables: Log, realm_id: str) -> int:
    """How many Commits of a Realm are here."""
    return _total(tables, realm_id, "position + 1")


def log_bytes(tables: Log, realm_id: str) -> int:
    return _total(tables, realm_id, "log_bytes")


def _total(tables: Log, realm_id: str, column: str) -> int:
    sql = f"SELECT total({column}) FROM streams WHERE realm = (SELECT num FROM realms WHERE id = ?)"
    return int(tables.query(sql, (realm_id,)).fetchone()[0])


def last_place(realm: StoredRealm) -> tuple[str, int]:
    """The stream and the position of the Realm's latest Commit."""
    found = _latest(realm, "")
    assert found
    return realm.tables.names(found[1])[1], found[2]


def seq_of(realm: StoredRealm, stream_id: str, position: int, hint: int) -> int:
    """The sequence number of a Commit that is here. Unless `hint` is it, this searches back."""
    place = " AND stream = ? AND position = ?"
    number = realm.number(stream_id)
    found = _latest(realm, place + " AND seq = ?", number, position, hint)
    found = found or _latest(realm, place, number, position)
    assert found
    return found[0]


def _latest(realm: StoredRealm, condition: str, *values: int) -> tuple[int, int, int] | None:
    for table in ("journal", "log"):
        sql = f"{_LOG.format(table)}{condition} ORDER BY seq DESC LIMIT 1"
        if found := realm.tables.query(sql, (realm.header.num, *values)).fetchone():
            return found[0], found[1], found[2]
    return None


def last_upload(tables: Log, realm_id: str) -> int:
    sql = "SELECT coalesce(max(seq), 0) FROM upload_order WHERE realm = ?"
    return int(tables.query(sql, (realm_id,)).fetchone()[0])


def uploads(tables: Log, realm_id: str, after: int) -> Iterator[tuple[int, Upload]]:
    found = tables.query(
        "SELECT seq, blob, listed.realm, stream, uploader, size, media_type, filename, position"
        " FROM upload_order AS listed JOIN blob_uploads USING (blob, stream, uploader)"
        " WHERE listed.realm = ? AND seq > ? ORDER BY seq",
        (realm_id, after),
    )
    return ((seq, Upload(*columns)) for seq, *columns in found)


def epochs_after(realm: StoredRealm, known: Mapping[str, int]) -> list[tuple[str, int]]:
    """The stream and number of each stored MLS epoch that is later than the one known."""
    found = realm.tables.query(
        "SELECT id, epoch FROM streams JOIN mls_epochs ON stream = num WHERE realm = ?"
        " ORDER BY id, epoch",
        (realm.header.num,),
    )
    return [(stream, epoch) for stream, epoch in found if epoch > known.get(stream, -1)]


def idempotency_keys(realm: StoredRealm) -> list[tuple[str, str, str]]:
    sql = "SELECT principal, key, digest FROM idempotency WHERE realm = ? ORDER BY principal, key"
    return realm.tables.query(sql, (realm.header.num,)).fetchall()
