"""Checkpoints that leave no stale copy of a row in the database's file.

`secure_delete` zeroes what is deleted. But when SQLite moves rows between pages it can leave
copies in a page's unused middle, where deleting the row later doesn't reach them. So after each
checkpoint, and while the WAL still lists the pages that it wrote, those gaps are zeroed in the
file. SQLite never reads a gap, so neither a reader nor a torn write can tell.

The offsets are those of https://sqlite.org/fileformat2.html.
"""

from __future__ import annotations

import sqlite3
import struct
from collections.abc import Iterator
from typing import Literal

from station import files
from station.store.folder import WAL, Folder
from station.store.schema import PAGE_BYTES

_HEADER, _HEADER_SALT = 32, 16
_FRAME_HEADER, _FRAME_SALT = 24, 8
_SALT_BYTES = 8
_FRAME = _FRAME_HEADER + PAGE_BYTES
_FRAMES_READ = 16
_TREE_HEADERS = {0x02: 12, 0x0A: 8, 0x0D: 8}  # By the type of page, for those that hold rows.
_POINTER_MAP_EVERY = PAGE_BYTES // 5 + 1
_ZEROS = memoryview(bytes(PAGE_BYTES))


class Wal:
    """For the writer's thread, between transactions. SQLite's own checkpoints must be off."""

    def __init__(self, db: sqlite3.Connection, folder: Folder) -> None:
        self._db = db
        self._path = folder.path / WAL
        self._file = folder.database_file
        self._read = (b"", 0)  # The WAL's salt, and how many of its frames have been looked at.
        self._stale: set[int] = set()  # Pages with something in their gaps.

    @property
    def size(self) -> int:
        try:
            return self._path.stat().st_size
        except FileNotFoundError:
            return 0

    def holds(self, size: int) -> bool:
        """Whether this much is in use. The file is longer once it has been started afresh."""
        if self.size < size + _FRAME:
            return False
        with self._path.open("rb", buffering=0) as wal:
            salt = wal.read(_HEADER)[_HEADER_SALT:][:_SALT_BYTES]
            wal.seek(_HEADER + size // _FRAME * _FRAME + _FRAME_SALT)
            return wal.read(_SALT_BYTES) == salt

    def checkpoint(self, mode: Literal["PASSIVE", "FULL"]) -> bool:
        """Returns whether all of the WAL is now in the database's file, and that is clean."""
        db = self._db
        version = db.execute("PRAGMA data_version").fetchone()
        busy, frames, copied = db.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()
        if busy or copied < frames:
            return False
        (pages,) = db.execute("PRAGMA page_count").fetchone()
        if frames:
            self._stale.update(self._find_stale(frames, pages))
        if self._stale:
            # With the lock, and no other program's write since the checkpoint, the file is still.
            db.execute("BEGIN IMMEDIATE")
            try:
                if db.execute("PRAGMA data_version").fetchone() == version:
                    self._wipe(pages)
            finally:
                db.execute("ROLLBACK")
        return not self._stale

    def empty(self) -> bool:
        """Returns whether the WAL is now empty."""
        if not self.checkpoint("FULL"):
            return False
        return not self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

    def _find_stale(self, frames: int, pages: int) -> Iterator[int]:
        with self._path.open("rb", buffering=0) as wal:
            salt = wal.read(_HEADER)[_HEADER_SALT:][:_SALT_BYTES]
            first = self._read[1] if salt == self._read[0] else 0
            wal.seek(_HEADER + first * _FRAME)
            for low in range(first, frames, _FRAMES_READ):
                data = wal.read(min(_FRAMES_READ, frames - low) * _FRAME)
                for start in range(0, len(data) - _FRAME + 1, _FRAME):
                    (number,) = struct.unpack_from(">I", data, start)
                    if _stale_gap(data, start + _FRAME_HEADER, number, pages):
                        yield number
        self._read = (salt, frames)

    def _wipe(self, pages: int) -> None:
        file = self._file
        for number in sorted(self._stale):
            file.seek(start := (number - 1) * PAGE_BYTES)
            page = file.read(PAGE_BYTES)
            if len(page) == PAGE_BYTES and (gap := _stale_gap(page, 0, number, pages)):
                file.seek(start + gap.start)
                file.write(_ZEROS[: len(gap)])
        files.sync(file.fileno())
        self._stale.clear()


def _stale_gap(data: bytes, start: int, number: int, pages: int) -> range | None:
    """The space between a page's pointers and its rows, unless that is all zeros."""
    kind, _, rows, end = struct.unpack_from(">BHHH", data, start)
    # Other pages begin with a page's number, whose first byte is too small to pass for a type.
    if kind not in _TREE_HEADERS or pages >> 24 >= kind or number % _POINTER_MAP_EVERY == 2:
        return None
    gap = range(_TREE_HEADERS[kind] + 2 * rows, end)
    clean = end > PAGE_BYTES or data.startswith(_ZEROS[: len(gap)], start + gap.start)
    return None if clean else gap
