"""Checkpoints that leave no stale copy of a row in the database's file.

`secure_delete` zeroes what is deleted. But when SQLite moves rows between pages it can leave
copies in a page's unused middle, where deleting the row later doesn't reach them. So after each
checkpoint, and while the WAL still lists the pages that it wrote, those gaps are zeroed in the
file. SQLite never reads a gap, so neither a reader nor a torn write can tell.

The offsets are those of https://sqlite.org/fileformat2.html.
"""

import os
import sqlite3
import struct
from collections.abc import Iterator
from typing import BinaryIO, Literal, NamedTuple

from station import files
from station.store.folder import WAL, Folder

_DATABASE_HEADER = struct.Struct(">16xH2xB")  # The size of a page, and of its reserved end.
_HEADER = struct.Struct(">8xI4x8s8x")  # The WAL's: the size of a page, and the salt.
_FRAME_HEADER = struct.Struct(">I4x8s8x")  # The page's number, and the salt.
_FRAMES_READ = 16
_TREE_HEADERS = {0x02: 12, 0x0A: 8, 0x0D: 8}  # By the type of page, for those that hold rows.
_LARGEST_PAGE = 1 << 16
_LOCK_BYTE = 1 << 30
_ZEROS = memoryview(bytes(_LARGEST_PAGE))


class _Layout(NamedTuple):
    """Read from the file, never assumed: macOS's SQLite, for one, reserves the end of each page."""

    page_bytes: int
    usable: int
    pages: int

    def stale_gap(self, data: bytes, start: int, number: int) -> range | None:
        """The space between a page's pointers and its rows, unless that is all zeros."""
        kind, _, rows, end = struct.unpack_from(">BHHH", data, start)
        # Other pages begin with a page's number, whose first byte is too small to pass for a type.
        if kind not in _TREE_HEADERS or self.pages >> 24 >= kind or self._is_pointer_map(number):
            return None
        gap = range(_TREE_HEADERS[kind] + 2 * rows, end or _LARGEST_PAGE)
        clean = gap.stop > self.usable or data.startswith(_ZEROS[: len(gap)], start + gap.start)
        return None if clean else gap

    def _is_pointer_map(self, number: int) -> bool:
        """One that would fall on the page of the lock bytes comes after it."""
        due = number - (number - 2) % (self.usable // 5 + 1)
        return number == due + (due == _LOCK_BYTE // self.page_bytes + 1)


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
        if self.size <= size + _HEADER.size:
            return False
        with self._path.open("rb", buffering=0) as wal:
            page_bytes, salt = _header(wal)
            wal.seek(size - size % (_FRAME_HEADER.size + page_bytes), os.SEEK_CUR)
            return salt in wal.read(_FRAME_HEADER.size)

    def checkpoint(self, mode: Literal["PASSIVE", "FULL"]) -> bool:
        """Returns whether all of the WAL is now in the database's file, and that is clean."""
        db = self._db
        version = db.execute("PRAGMA data_version").fetchone()
        busy, frames, copied = db.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()
        if busy or copied < frames:
            return False
        if frames:
            self._stale.update(self._find_stale(frames))
        if self._stale:
            # With the lock, and no other program's write since the checkpoint, the file is still.
            db.execute("BEGIN IMMEDIATE")
            try:
                if db.execute("PRAGMA data_version").fetchone() == version:
                    self._wipe()
            finally:
                db.execute("ROLLBACK")
        return not self._stale

    def empty(self) -> bool:
        """Returns whether the WAL is now empty."""
        if not self.checkpoint("FULL"):
            return False
        return not self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

    def _layout(self) -> _Layout:
        self._file.seek(0)
        size, reserved = _DATABASE_HEADER.unpack(self._file.read(_DATABASE_HEADER.size))
        size = _LARGEST_PAGE if size == 1 else size
        return _Layout(size, size - reserved, self._db.execute("PRAGMA page_count").fetchone()[0])

    def _find_stale(self, frames: int) -> Iterator[int]:
        layout = self._layout()
        frame = _FRAME_HEADER.size + layout.page_bytes
        with self._path.open("rb", buffering=0) as wal:
            _, salt = _header(wal)
            first = self._read[1] if salt == self._read[0] else 0
            wal.seek(_HEADER.size + first * frame)
            for low in range(first, frames, _FRAMES_READ):
                data = wal.read(min(_FRAMES_READ, frames - low) * frame)
                for start in range(0, len(data) - frame + 1, frame):
                    number, _ = _FRAME_HEADER.unpack_from(data, start)
                    if layout.stale_gap(data, start + _FRAME_HEADER.size, number):
                        yield number
        self._read = (salt, frames)

    def _wipe(self) -> None:
        file, layout = self._file, self._layout()
        for number in sorted(self._stale):
            file.seek(start := (number - 1) * layout.page_bytes)
            page = file.read(layout.page_bytes)
            if len(page) == layout.page_bytes and (gap := layout.stale_gap(page, 0, number)):
                file.seek(start + gap.start)
                file.write(_ZEROS[: len(gap)])
        files.sync(file.fileno())
        self._stale.clear()


def _header(wal: BinaryIO) -> tuple[int, bytes]:
    """All zeros if another program has just emptied the WAL."""
    page_bytes, salt = _HEADER.unpack(wal.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
    return page_bytes, salt
