"""Wiping the gaps in pages leaves the database whole, however its file is laid out."""

import sqlite3
import struct
from contextlib import closing

import pytest

from station.store.folder import Folder
from station.store.schema import PAGE_BYTES
from station.store.wal import Wal


def lay_out(path, page_bytes, reserved):
    """An empty database with bytes reserved at the end of each page, as macOS's SQLite makes."""
    with closing(sqlite3.connect(path)) as db:
        db.executescript(f"PRAGMA page_size = {page_bytes}; PRAGMA auto_vacuum = INCREMENTAL")
    page = bytearray(path.read_bytes())
    page[20] = reserved
    struct.pack_into(">H", page, 105, (page_bytes - reserved) & 0xFFFF)
    path.write_bytes(page)


@pytest.mark.parametrize(
    ("page_bytes", "reserved", "pages"),
    [(PAGE_BYTES, 12, 3400), (1024, 0, 1000), (4096, 32, 1000), (65536, 0, 20)],
)
def test_only_gaps_are_wiped(tmp_path, page_bytes, reserved, pages):
    with closing(Folder(tmp_path)) as folder:
        lay_out(folder.database, page_bytes, reserved)
        with closing(sqlite3.connect(folder.database, isolation_level=None)) as db:
            db.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0; PRAGMA synchronous = 0;"
                "PRAGMA secure_delete = FAST; CREATE TABLE churn (num INTEGER PRIMARY KEY, text)"
            )
            wal = Wal(db, folder)
            # A map of free pages begins with the same byte as a page of an index.
            db.execute("INSERT INTO churn VALUES (0, zeroblob(?))", (page_bytes * pages,))
            db.execute("DELETE FROM churn")
            db.execute("INSERT INTO churn VALUES (1, 'kept')")
            db.execute("PRAGMA secure_delete = OFF")
            db.execute("INSERT INTO churn VALUES (2, 'left in the gap')")
            db.execute("DELETE FROM churn WHERE num = 2")
            assert wal.empty()
        with closing(sqlite3.connect(folder.database)) as db:
            assert db.execute("PRAGMA integrity_check(3)").fetchall() == [("ok",)]
            assert db.execute("SELECT * FROM churn").fetchall() == [(1, "kept")]
        assert b"in the gap" not in folder.database.read_bytes()
