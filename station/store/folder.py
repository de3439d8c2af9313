"""The data folder's lock, key and high-water mark."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from filelock import FileLock, Timeout

from station import files
from station.config import StartupError
from station.wire.keys import Key

DATABASE = "station.db"
KEY = "station.key"
MARK = "high-water"
LOCK = "station.lock"


class Folder:
    """A data folder that this process holds alone, from construction until `close`.

    The mark is the sequence number of the last Commit, kept outside the database so that an
    older database copied into place is noticed. It is written after each transaction and is not
    synced: after a power cut it can only be behind, which is harmless.
    """

    def __init__(self, path: Path, seed: bytes | None = None) -> None:
        self.path = path
        self.database = path / DATABASE
        self._lock = FileLock(path / LOCK, mode=0o600, thread_local=False)
        self._mark = -1
        try:
            files.make_folder(path)
            self._lock.acquire(blocking=False)
            self._open(seed)
        except Timeout:
            raise StartupError(
                f"another Station is using {path}", "stop it, or choose another data folder"
            ) from None
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise StartupError(
                    f"cannot use {error.filename or path}: {error.strerror}",
                    "the data folder must be a folder that this user can write",
                ) from error
            raise

    def _open(self, seed: bytes | None) -> None:
        mark = self.path / MARK
        self.high_water = int.from_bytes(mark.read_bytes()[:8]) if mark.exists() else 0
        used = self.database.exists() and self.database.stat().st_size > 0
        if self.high_water and not used:
            raise StartupError(
                f"{self.database} is missing or empty, and this Station has signed Commits",
                "restore a backup into a new folder with `station restore`",
            )
        if not used and not os.path.lexists(self.path / KEY):
            key = Key(seed) if seed else Key.generate()
            files.write_file(self.path / KEY, f"{key.seed.hex()}\n".encode())
        self.key = read_key(self.path)
        # SQLite gives its WAL the permissions of the database, so make that file first.
        os.close(os.open(self.database, os.O_RDWR | os.O_CREAT, 0o600))
        binary = getattr(os, "O_BINARY", 0)
        self._mark = os.open(mark, os.O_RDWR | os.O_CREAT | binary, 0o600)
        if not used:
            # Claim the mark's block now, so that a full disk can't refuse it later.
            self.mark(0)
            files.sync_folder(self.path)

    def mark(self, seq: int) -> None:
        if sys.platform == "win32":
            os.lseek(self._mark, 0, os.SEEK_SET)
            os.write(self._mark, seq.to_bytes(8))
        else:
            os.pwrite(self._mark, seq.to_bytes(8), 0)
        self.high_water = seq

    def close(self) -> None:
        if self._mark >= 0:
            os.close(self._mark)
            self._mark = -1
        self._lock.release()


def read_key(folder: Path) -> Key:
    path = folder / KEY
    remedy = "put the Station's own key file back, from a backup if need be"
    try:
        return Key(bytes.fromhex(path.read_text("utf-8-sig")))
    except FileNotFoundError:
        raise StartupError(f"{path} is missing, and the folder is not new", remedy) from None
    except ValueError:
        raise StartupError(f"{path} does not hold a key", remedy) from None
