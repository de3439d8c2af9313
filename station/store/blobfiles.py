"""Blobs on disk, each a file named by its SHA-256. Everything here blocks.

No file stays open between pieces, so slow transfers use up no descriptors, and an erased Blob's
space returns at once.
"""

import os
import shutil
from hashlib import sha256
from pathlib import Path

from station import files
from station.registry import MIB

FOLDER = "blobs"
PREFIX = "ak:blob:sha256:"
_INCOMING = "incoming"
_SYNC_BYTES = 16 * MIB  # A long backlog would hold up the database's own sync.


def path_of(data_dir: Path, blob_ref: str) -> Path:
    digest = bytes.fromhex(blob_ref.removeprefix(PREFIX)).hex()
    return data_dir / FOLDER / digest[:2] / digest


def read(data_dir: Path, blob_ref: str, start: int, count: int) -> bytes:
    with path_of(data_dir, blob_ref).open("rb") as file:
        file.seek(start)
        data = file.read(count)
    if len(data) < count:
        raise OSError(f"the file of {blob_ref} is cut short")
    return data


def remove(data_dir: Path, blob_refs: list[str]) -> list[str]:
    """Delete files for good. Returns the Blobs that are now gone."""
    gone, folders = [], set()
    for blob_ref in blob_refs:
        path = path_of(data_dir, blob_ref)
        try:
            path.unlink()
            folders.add(path.parent)
        except FileNotFoundError:
            pass
        except PermissionError:  # Windows, while a piece of it is being read.
            continue
        gone.append(blob_ref)
    for folder in folders:
        files.sync_folder(folder)
    return gone


def clear_incoming(data_dir: Path) -> None:
    """Remove the uploads that a crash cut short."""
    shutil.rmtree(data_dir / FOLDER / _INCOMING, ignore_errors=True)


class Incoming:
    """A Blob on its way in: `write` its pieces, then `place` it, and in any case `discard`."""

    def __init__(self, data_dir: Path) -> None:
        self._data_dir = data_dir
        self._path = data_dir / FOLDER / _INCOMING / os.urandom(16).hex()
        self._hash = sha256()
        self._synced = 0
        self.size = 0

    @property
    def blob_ref(self) -> str:
        return PREFIX + self._hash.hexdigest()

    def write(self, data: bytes, *, last: bool = False) -> None:
        if not self.size:
            files.make_folder(self._path.parent)
        with open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(data)
            self.size += len(data)
            if last or self.size - self._synced >= _SYNC_BYTES:
                file.flush()
                files.sync(file.fileno())
                self._synced = self.size
        self._hash.update(data)

    def place(self) -> None:
        """Make it durable under its name. The work is the same whether or not it was there."""
        self.write(b"", last=True)
        target = path_of(self._data_dir, self.blob_ref)
        files.make_folder(target.parent)
        try:
            os.replace(self._path, target)
        except PermissionError:  # Windows, while a piece of the same content is being read.
            if not target.is_file():
                raise
        files.sync_folder(target.parent)

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)
