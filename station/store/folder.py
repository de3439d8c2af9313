"""The data folder's lock, key and high-water mark."""

import os
import struct
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from station import files
from station.config import CONFIG_NAME, StartupError
from station.wire.keys import Key
from station.wire.times import millis

DATABASE = "station.db"
WAL = "station.db-wal"
KEY = "station.key"
MARK = "high-water"
LOCK = "station.lock"
LAST_BACKUP = "last-backup"
CONFIG_PATH = "config-path"  # Names the settings file, if that is kept outside the folder.
RESTORING = "restoring"  # A folder that is there until `station restore` has finished.

_MARK = struct.Struct(">QQq")


class Mark(NamedTuple):
    """How far the database has got."""

    seq: int = 0  # Of the last Commit.
    changes: int = 0  # To Realms' standings.
    at: int = 0  # The time of the last Commit.

    def exceeds(self, other: Mark) -> bool:
        return self.seq > other.seq or self.changes > other.changes


class Folder:
    """A data folder that this process holds alone, from construction until `close`.

    The mark is kept outside the database, so that an older database copied into place is noticed.
    It is written after each transaction and is not synced: after a power cut it can only be
    behind, which is harmless. It is made before the key, so a key without one has been brought
    from elsewhere, and `high_water` is then None.
    """

    def __init__(self, path: Path, seed: bytes | None = None) -> None:
        self.path = path
        self.database = path / DATABASE
        self._held = ExitStack()
        self._mark = -1
        try:
            self._held.enter_context(hold(path))
            self._open(seed)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise unusable(path, error) from error
            raise

    def _open(self, seed: bytes | None) -> None:
        if (self.path / RESTORING).exists():
            raise StartupError(
                f"a restore into {self.path} did not finish", "run `station restore` again"
            )
        self.high_water: Mark | None = read_mark(self.path)
        used = self.database.exists() and self.database.stat().st_size > 0
        if self.high_water and self.high_water.seq and not used:
            raise StartupError(
                f"{self.database} is missing or empty, and this Station has signed Commits",
                "restore a backup into a new folder with `station restore`",
            )
        if not used and not os.path.lexists(self.path / KEY):
            self.mark(Mark())
            key = Key(seed) if seed else Key.generate()
            files.write_file(self.path / KEY, f"{key.seed.hex()}\n".encode())
        self.key = read_key(self.path)
        # SQLite gives its WAL the permissions of the database, so make that file first.
        # Closing any descriptor of it would drop SQLite's locks, so this one stays open.
        flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)
        self.database_file = self._held.enter_context(
            FileIO(os.open(self.database, flags, 0o600), "r+")
        )
        if not used:
            files.sync_folder(self.path)
        sync_wal(self.path)

    def mark(self, mark: Mark) -> None:
        data = _MARK.pack(*mark)
        if self.high_water is None:
            files.write_file(self.path / MARK, data)
        if self._mark < 0:
            self._mark = os.open(self.path / MARK, os.O_RDWR | getattr(os, "O_BINARY", 0))
        # In place, so that a full disk can't refuse it.
        if sys.platform == "win32":
            os.lseek(self._mark, 0, os.SEEK_SET)
            os.write(self._mark, data)
        else:
            os.pwrite(self._mark, data, 0)
        self.high_water = mark

    def close(self) -> None:
        if self._mark >= 0:
            os.close(self._mark)
            self._mark = -1
        self._held.close()


@contextmanager
def hold(folder: Path) -> Iterator[None]:
    """Make a data folder if need be, and keep every other process from using it."""
    files.make_folder(folder)
    lock = FileLock(folder / LOCK, mode=0o600, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        remedy = "stop it, or choose another data folder"
        raise StartupError(f"another Station is using {folder}", remedy) from None
    try:
        yield
    finally:
        lock.release()


def unusable(folder: Path, error: OSError) -> StartupError:
    return StartupError(
        f"cannot use {error.filename or folder}: {error.strerror}",
        "the data folder must be a folder that this user can write, with room to spare",
    )


def sync_wal(folder: Path) -> None:
    """A kill can leave a transaction written and not synced. SQLite would show it to readers."""
    with suppress(FileNotFoundError), open(folder / WAL, "r+b") as wal:
        files.sync(wal.fileno())
        files.sync_folder(folder)


def read_mark(folder: Path) -> Mark | None:
    try:
        return Mark(*_MARK.unpack((folder / MARK).read_bytes()))
    except FileNotFoundError, struct.error:
        return None


def last_backup(folder: Path) -> int | None:
    """When the last backup that succeeded began, in milliseconds."""
    try:
        return millis((folder / LAST_BACKUP).read_text("ascii").strip())
    except OSError, TypeError, ValueError:
        return None


def note_config(folder: Path, config: str | os.PathLike[str] | None) -> None:
    """Tell backups where the settings are. A full disk must not keep a Station from starting."""
    with suppress(OSError):
        if config is None:
            (folder / CONFIG_PATH).unlink()
        else:
            files.write_file(folder / CONFIG_PATH, os.fsencode(os.path.abspath(config)))


def config_of(folder: Path) -> Path | None:
    """The settings file that the folder's Station last started with, if it is still there."""
    try:
        path = Path(os.fsdecode((folder / CONFIG_PATH).read_bytes()))
    except FileNotFoundError:
        path = folder / CONFIG_NAME
    return path if path.is_file() else None


def read_key(folder: Path) -> Key:
    path = folder / KEY
    remedy = "put the Station's own key file back, from a backup if need be"
    try:
        return Key(bytes.fromhex(path.read_text("utf-8-sig")))
    except FileNotFoundError:
        raise StartupError(f"{path} is missing, and the folder is not new", remedy) from None
    except ValueError:
        raise StartupError(f"{path} does not hold a key", remedy) from None
