"""The stored format: its tables, its version, and the steps from one version to the next."""

import sqlite3
from pathlib import Path

from station.config import StartupError
from station.store import (
    blobs,
    continuity,
    epochs,
    erasure,
    evidence,
    keypackages,
    mail,
    mirroring,
    push,
    removal,
)

APPLICATION_ID = int.from_bytes(b"ARKS")
PAGE_BYTES = 16384  # Five entries of a 1 KiB message fill a page.

_CORE = """
CREATE TABLE station (
    service_id TEXT NOT NULL,
    stream_tables INTEGER NOT NULL  -- stream_1 to stream_N exist
);

CREATE TABLE realms (
    num INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    owner TEXT NOT NULL,  -- the principal that created it
    standing TEXT NOT NULL,
    governor TEXT NOT NULL,
    generation INTEGER NOT NULL,
    authority_ref TEXT NOT NULL
);

CREATE TABLE transitions (
    realm INTEGER NOT NULL,
    generation INTEGER NOT NULL,  -- the one that it starts
    data BLOB NOT NULL,  -- as in an authority bundle
    PRIMARY KEY (realm, generation)
);

CREATE TABLE streams (
    num INTEGER PRIMARY KEY AUTOINCREMENT,  -- its Commits are in stream_<num>
    realm INTEGER NOT NULL,
    id TEXT NOT NULL,
    position INTEGER NOT NULL DEFAULT -1,
    commit_id TEXT,
    since_join INTEGER NOT NULL DEFAULT 0,
    settled INTEGER NOT NULL DEFAULT 0,
    pruned INTEGER NOT NULL DEFAULT 0,
    row_bytes INTEGER NOT NULL DEFAULT 0,
    settleable INTEGER NOT NULL DEFAULT 0,
    frame_bytes INTEGER NOT NULL DEFAULT 0,
    log_bytes INTEGER NOT NULL DEFAULT 0,  -- of its entries and stubs
    UNIQUE (realm, id)
);

CREATE TABLE rows (
    realm INTEGER NOT NULL,
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    stream INTEGER NOT NULL,
    audience TEXT,
    settles INTEGER,
    data BLOB NOT NULL,
    PRIMARY KEY (realm, kind, key)
);
CREATE INDEX rows_settling ON rows (stream, settles) WHERE settles IS NOT NULL;
CREATE INDEX rows_by_principal ON rows (key) WHERE kind IN ('member_state', 'invite_live_target');

-- Each Commit goes in the journal, which is filed into log and events in bulk: those two are
-- written at random places, and would otherwise cost a page apiece for every Commit.
CREATE TABLE journal (
    seq INTEGER PRIMARY KEY,
    realm INTEGER NOT NULL,
    stream INTEGER NOT NULL,
    position INTEGER NOT NULL,
    tag TEXT NOT NULL,  -- the end of the Event's ID
    at INTEGER NOT NULL
);
CREATE TABLE log (
    realm INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    stream INTEGER NOT NULL,
    position INTEGER NOT NULL,
    PRIMARY KEY (realm, seq)
) WITHOUT ROWID;
CREATE TABLE events (
    tag TEXT NOT NULL,
    stream INTEGER NOT NULL,
    position INTEGER NOT NULL,
    PRIMARY KEY (tag, stream, position)
) WITHOUT ROWID;
-- The last Commit that was filed.
CREATE TABLE filed (seq INTEGER NOT NULL, at INTEGER NOT NULL);
INSERT INTO filed VALUES (0, 0);

-- The later Events about an object, which are erased with it.
CREATE TABLE subjects (
    subject TEXT NOT NULL,
    stream INTEGER NOT NULL,
    position INTEGER NOT NULL,
    PRIMARY KEY (subject, stream, position)
) WITHOUT ROWID;

CREATE TABLE idempotency (
    principal TEXT NOT NULL,
    key TEXT NOT NULL,
    realm INTEGER NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (principal, key)
) WITHOUT ROWID;
"""

# The primary key is the head's compare-and-swap. A message's row is its entry read another way,
# so `row_bytes` is all that is stored of it: its weight, until it is revised or redacted.
STREAM_TABLE = """
CREATE TABLE stream_{} (
    position INTEGER PRIMARY KEY, row_bytes INTEGER, audience TEXT, annex BLOB, stub BLOB,
    entry BLOB NOT NULL
)"""

_FEATURES = (
    blobs,
    erasure,
    continuity,
    epochs,
    keypackages,
    mail,
    push,
    mirroring,
    evidence,
    removal,
)

# Step N takes a database from version N to N + 1. A released step is never edited.
STEPS: tuple[str, ...] = (_CORE + "".join(feature.SCHEMA for feature in _FEATURES),)
VERSION = len(STEPS)


def version_of(db: sqlite3.Connection, path: Path) -> int:
    """The format of a database, which is 0 while it is empty. Refuses one that isn't readable."""
    (application,) = db.execute("PRAGMA application_id").fetchone()
    (version,) = db.execute("PRAGMA user_version").fetchone()
    empty = db.execute("SELECT 1 FROM sqlite_schema LIMIT 1").fetchone() is None
    if application != APPLICATION_ID and not empty:
        raise StartupError(f"{path} is not a Station's database", "choose another data folder")
    if version > VERSION:
        raise StartupError(
            f"{path} has format {version}, and this release reads formats up to {VERSION}",
            "upgrade station",
        )
    return int(version)


def migrate(db: sqlite3.Connection, version: int, service_id: str) -> None:
    """Take each missing step in a transaction of its own, so that a kill leaves none half done."""
    for number, step in enumerate(STEPS[version:], start=version + 1):
        db.executescript(f"BEGIN IMMEDIATE; {step}")
        if number == 1:
            db.execute("INSERT INTO station VALUES (?, 0)", (service_id,))
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {number}")
        db.execute("COMMIT")
