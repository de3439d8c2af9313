"""Who has put which Blob where, and which Events name it. `blobfiles` keeps the bytes.

An **upload** is a row for one Blob, scope and uploader, and is what gives access. It lasts until
it is deleted, or until the last of its uploader's Events that name it in that scope is erased.
Nobody else's Event keeps it or takes it away. A file with no upload left is garbage.
"""

import re
from typing import TYPE_CHECKING, NamedTuple

from station.wire.canonical import dumps
from station.wire.event import Event

if TYPE_CHECKING:
    from station.store.log import Log
    from station.store.transaction import Transaction

BLOCK = 4096  # The least that a Blob counts for, or empty ones would be free.
_NAMED = re.compile(rb'"(ak:blob:sha256:[0-9a-f]{64})"')

SCHEMA = f"""
-- A row is committed before its file is put in place, and deleted after the file is.
CREATE TABLE blob_files (
    blob TEXT PRIMARY KEY,
    size INTEGER NOT NULL,
    uploads INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;
CREATE INDEX blob_garbage ON blob_files (blob) WHERE uploads = 0;

CREATE TABLE blob_uploads (
    blob TEXT NOT NULL,
    realm TEXT NOT NULL,  -- '' outside any Realm
    stream TEXT NOT NULL,
    uploader TEXT NOT NULL,
    size INTEGER NOT NULL,
    media_type TEXT NOT NULL,
    filename TEXT NOT NULL,
    position INTEGER NOT NULL,  -- the stream's next when it was uploaded; 0 once a use is erased
    pruned INTEGER NOT NULL DEFAULT 0,  -- every Event that named it has been pruned
    PRIMARY KEY (blob, stream, uploader)
) WITHOUT ROWID;
CREATE INDEX blob_uploads_by_realm ON blob_uploads (realm, stream);
CREATE INDEX blob_uploads_pruned ON blob_uploads (stream, position) WHERE pruned;

CREATE TABLE blob_uses (
    realm TEXT NOT NULL,
    stream TEXT NOT NULL,
    blob TEXT NOT NULL,
    author TEXT NOT NULL,
    position INTEGER NOT NULL,
    message INTEGER NOT NULL,  -- so it is hidden from a reader whose floor is above it
    PRIMARY KEY (realm, stream, blob, author, position)
) WITHOUT ROWID;

-- Bytes by uploader and by Realm, and under '' those of all files.
CREATE TABLE blob_usage (holder TEXT PRIMARY KEY, bytes INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO blob_usage VALUES ('', 0);

CREATE TRIGGER blob_file_added AFTER INSERT ON blob_files BEGIN
    UPDATE blob_usage SET bytes = bytes + max(new.size, {BLOCK}) WHERE holder = '';
END;
CREATE TRIGGER blob_file_removed AFTER DELETE ON blob_files BEGIN
    UPDATE blob_usage SET bytes = bytes - max(old.size, {BLOCK}) WHERE holder = '';
END;
CREATE TRIGGER blob_upload_added AFTER INSERT ON blob_uploads BEGIN
    UPDATE blob_files SET uploads = uploads + 1 WHERE blob = new.blob;
    INSERT INTO blob_usage SELECT holder, max(new.size, {BLOCK})
    FROM (SELECT new.uploader AS holder UNION SELECT new.realm) WHERE holder != ''
    ON CONFLICT (holder) DO UPDATE SET bytes = bytes + excluded.bytes;
END;
CREATE TRIGGER blob_upload_removed AFTER DELETE ON blob_uploads BEGIN
    UPDATE blob_files SET uploads = uploads - 1 WHERE blob = old.blob;
    UPDATE blob_usage SET bytes = bytes - max(old.size, {BLOCK})
    WHERE holder IN (old.uploader, old.realm) AND holder != '';
    DELETE FROM blob_usage WHERE holder IN (old.uploader, old.realm) AND holder != '' AND bytes = 0;
END;
"""

_COLUMNS = "blob, realm, stream, uploader, size, media_type, filename, position"
_UPLOAD = "blob = ? AND stream = ? AND uploader = ?"
_USE = "realm = ? AND stream = ? AND blob = ? AND author = ?"
_UNNAMED = (
    "NOT EXISTS (SELECT 1 FROM blob_uses AS uses WHERE (uses.realm, uses.stream, uses.blob,"
    " author) = (blob_uploads.realm, blob_uploads.stream, blob_uploads.blob, uploader))"
)

Place = tuple[str, str, str]  # An upload's stream, Blob and uploader, which order a listing.


class Upload(NamedTuple):
    blob_ref: str
    realm_id: str  # Empty, like the stream's, for a Blob that only its uploader may read.
    stream_id: str
    uploader: str
    size: int
    media_type: str = ""
    filename: str = ""
    position: int = 0

    @property
    def place(self) -> Place:
        return self.stream_id, self.blob_ref, self.uploader


def uploads_of(tables: Log, blob_ref: str, stream_id: str | None = None) -> list[Upload]:
    """A Blob's uploads, in all scopes or in one."""
    sql = f"SELECT {_COLUMNS} FROM blob_uploads WHERE blob = ?1 AND stream = coalesce(?2, stream)"
    return [Upload(*found) for found in tables.query(sql, (blob_ref, stream_id))]


def in_realm(
    tables: Log, realm_id: str, after: Place = ("", "", ""), count: int = -1
) -> list[Upload]:
    """A Realm's uploads, by `place`."""
    found = tables.query(
        f"SELECT {_COLUMNS} FROM blob_uploads WHERE realm = ? AND (stream, blob, uploader) >"
        " (?, ?, ?) ORDER BY stream, blob, uploader LIMIT ?",
        (realm_id, *after, count),
    )
    return [Upload(*columns) for columns in found]


def held_files(tables: Log) -> list[tuple[str, int]]:
    """The ID and size of every Blob whose file must exist."""
    return tables.query("SELECT blob, size FROM blob_files WHERE uploads > 0").fetchall()


def usage(tables: Log, holder: str = "") -> int:
    """The bytes counted against an uploader or a Realm, or with neither those of all files."""
    found = tables.query("SELECT bytes FROM blob_usage WHERE holder = ?", (holder,)).fetchone()
    return int(found[0]) if found else 0


def exists(tables: Log, upload: Upload) -> bool:
    sql = f"SELECT 1 FROM blob_uploads WHERE {_UPLOAD}"
    key = (upload.blob_ref, upload.stream_id, upload.uploader)
    return tables.query(sql, key).fetchone() is not None


def is_below(tables: Log, upload: Upload, floor: int) -> bool:
    """Whether all that names an upload is messages before a position."""
    sql = f"SELECT min(message AND position < ?) FROM blob_uses WHERE {_USE}"
    key = (upload.realm_id, upload.stream_id, upload.blob_ref, upload.uploader)
    return bool(floor and tables.query(sql, (floor, *key)).fetchone()[0])


def announce(txn: Transaction, blob_ref: str, size: int) -> None:
    """Record a file that is about to be put in place, so that a crash can't strand it."""
    txn.execute("INSERT OR IGNORE INTO blob_files (blob, size) VALUES (?, ?)", (blob_ref, size))


def add(txn: Transaction, upload: Upload) -> None:
    """Give access to a Blob whose file is in place."""
    announce(txn, upload.blob_ref, upload.size)
    txn.execute(
        f"INSERT INTO blob_uploads ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        " ON CONFLICT (blob, stream, uploader) DO UPDATE SET media_type = excluded.media_type,"
        " filename = excluded.filename, position = excluded.position",
        upload,
    )


def drop(txn: Transaction, upload: Upload) -> None:
    _drop(txn, _UPLOAD, upload.blob_ref, upload.stream_id, upload.uploader)


def drop_realm(txn: Transaction, realm_id: str) -> None:
    _drop(txn, "realm = ?", realm_id)
    txn.execute("DELETE FROM blob_uses WHERE realm = ?", (realm_id,))


def garbage(tables: Log, after: str, count: int) -> list[str]:
    sql = "SELECT blob FROM blob_files WHERE uploads = 0 AND blob > ? ORDER BY blob LIMIT ?"
    return [blob_ref for (blob_ref,) in tables.query(sql, (after, count))]


def forget(txn: Transaction, blob_refs: list[str]) -> None:
    """Strike off garbage whose files are gone."""
    for blob_ref in blob_refs:
        txn.execute("DELETE FROM blob_files WHERE blob = ? AND uploads = 0", (blob_ref,))


def note_uses(txn: Transaction, event: Event, position: int) -> None:
    """Record the Blobs that a committed Event names, wherever in it that is."""
    if named := _named(event):
        sql = "INSERT INTO blob_uses SELECT ?1, ?2, value, ?3, ?5, ?6 FROM json_each(?4)"
        txn.execute(sql, (*_uses(event, named), position, event.kind.startswith("ak.message.")))


def end_uses(txn: Transaction, event: Event, position: int, *, pruning: bool) -> int:
    """An Event is being erased. Returns how many Blobs it named."""
    if named := _named(event):
        uses = _uses(event, named)
        where = "stream = ?2 AND blob IN (SELECT value FROM json_each(?4))"
        sql = f"DELETE FROM blob_uses WHERE realm = ?1 AND {where} AND author = ?3"
        txn.execute(f"{sql} AND position = ?5", (*uses, position))
        own = f"{where} AND uploader = ?3"
        sql = f"UPDATE blob_uploads SET position = 0 WHERE {own} AND position <= ?5"
        txn.execute(sql, (*uses, position))
        if pruning:
            txn.execute(f"UPDATE blob_uploads SET pruned = 1 WHERE {own} AND {_UNNAMED}", uses)
        else:
            _drop(txn, f"{own} AND {_UNNAMED}", *uses)
    return len(named)


def drop_pruned(txn: Transaction, stream_id: str, floor: int) -> None:
    """One that was uploaded again above the floor stays: its new message may be on its way."""
    _drop(txn, f"pruned AND stream = ? AND position < ? AND {_UNNAMED}", stream_id, floor)


def _drop(txn: Transaction, condition: str, *parameters: str | int) -> None:
    if txn.execute(f"DELETE FROM blob_uploads WHERE {condition}", parameters).rowcount:
        txn.erased = True  # Which also has the garbage collected.


def _named(event: Event) -> list[str]:
    """In order, which makes thousands of them quick to insert."""
    return sorted({ref.decode() for ref in _NAMED.findall(event.raw)})


def _uses(event: Event, named: list[str]) -> tuple[str, str, str, str]:
    return event.realm_id, event.stream, event.principal, dumps(named).decode()
