"""A whole Station in one ZIP file, and back again. Its members are laid out as in a data folder."""

import re
import shutil
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import IO, NamedTuple
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

from station import files
from station.config import CONFIG_NAME, StartupError
from station.registry import MIB
from station.store import blobfiles, blobs, offline
from station.store.folder import (
    DATABASE,
    KEY,
    LAST_BACKUP,
    LOCK,
    RESTORING,
    config_of,
    hold,
    read_key,
)
from station.store.offline import Damage, Offline, opened
from station.vault.findings import proved
from station.vault.verify import verify_folder
from station.wire.times import timestamp

Progress = Callable[[int], object]

_COMMENT = b"station backup 1"
_PLAIN = (KEY, CONFIG_NAME, DATABASE)
_BLOB = re.compile(rf"{blobfiles.FOLDER}/[0-9a-f]{{2}}/([0-9a-f]{{64}})")
_HARMLESS = {LOCK, "lost+found"}  # What a folder may hold and still count as empty.
_ID_CHARS = 8


class Backup(NamedTuple):
    path: Path
    service_id: str
    blobs: int
    config: Path | None
    bad_blobs: list[str]  # Missing or damaged in the data folder.


def back_up(
    folder: Path, target: Path, config: Path | None = None, progress: Progress = int
) -> Backup:
    """Write one cut of the database, with its Blobs, to a file, or to a dated one in a folder."""
    began = timestamp(time.time_ns() // 1_000_000)
    with opened(folder) as live:
        config = config or config_of(folder)
        if read_key(folder).id != live.service_id:
            raise StartupError(f"{folder / KEY} is not the key of {live.service_id}")
        if target.is_dir():
            target /= f"{_stem(live.service_id)}{re.sub('[-:.]', '', began)}.zip"
        with (
            files.creating(target) as file,
            tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name}.") as scratch,
            ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as zipped,
        ):
            zipped.comment = _COMMENT
            _add(zipped, folder / KEY, KEY, progress)
            if config:
                _add(zipped, config, CONFIG_NAME, progress)
            count, bad = _add_data(zipped, live, Path(scratch), progress)
    if not bad:
        with suppress(OSError):  # The backup is good even if the data folder can't be written.
            files.write_file(folder / LAST_BACKUP, f"{began}\n".encode())
            (folder / LAST_BACKUP).chmod(0o644)  # Root may have made it, for the Station to read.
    return Backup(target, live.service_id, count, config, bad)


def _add_data(
    zipped: ZipFile, live: Offline, scratch: Path, progress: Progress
) -> tuple[int, list[str]]:
    live.copy_to(scratch / DATABASE)
    with Offline(scratch) as copy:
        # Pages are copied unread, and a damaged backup must not push out the good ones.
        if damage := copy.damage(thorough=False):
            raise Damage(damage)
        held = [blob_ref for blob_ref, _ in blobs.held_files(copy.tables)]
    zipped.compression = ZIP_STORED
    gone, bad = [], []
    for blob_ref in held:
        name = blobfiles.path_of(Path(), blob_ref).as_posix()
        try:
            if blobfiles.PREFIX + _add(zipped, live.folder / name, name, progress) != blob_ref:
                bad.append(blob_ref)
        except FileNotFoundError:
            gone.append(blob_ref)
            if live.still_holds(blob_ref):
                bad.append(blob_ref)
    offline.withdraw(scratch, gone)
    zipped.compression = ZIP_DEFLATED
    _add(zipped, scratch / DATABASE, DATABASE, progress)
    return len(held) - len(gone), bad


def _add(zipped: ZipFile, path: Path, name: str, progress: Progress) -> str:
    with path.open("rb") as source, zipped.open(name, "w", force_zip64=True) as member:
        return _copy(source, member, progress)


def _copy(source: IO[bytes], target: IO[bytes], progress: Progress) -> str:
    """Returns the SHA-256 of what it copied."""
    hashed = sha256()
    while piece := source.read(MIB):
        target.write(piece)
        hashed.update(piece)
        progress(len(piece))
    return hashed.hexdigest()


def _stem(service_id: str) -> str:
    return f"station-{service_id[-_ID_CHARS:]}-"


def rotate(newest: Backup, keep: int) -> list[Path]:
    """Delete all but `keep` of this Station's dated backups beside the newest. Returns which."""
    dated = re.compile(rf"{_stem(newest.service_id)}[0-9]{{8}}T[0-9]{{9}}Z\.zip")
    beside = sorted(newest.path.parent.iterdir(), reverse=True)
    # The newest is known by its path, as a wrong clock may have dated it before the others.
    others = [path for path in beside if dated.fullmatch(path.name) and path != newest.path]
    old = others[keep - 1 :]
    for path in old:
        path.unlink()
    for path in beside:  # What killed backups left.
        found = path.name.startswith(".") and dated.match(path.name, 1)
        if found and found[0] < newest.path.name:
            _remove(path)
    return old


def restore(source: Path, folder: Path, *, check: bool = True, progress: Progress = int) -> str:
    """Fill an empty folder from a backup, and return the Station's ID.

    The folder gets no high-water mark, which is how its Station knows that it was restored.
    """
    with _reading(source) as zipped, _emptied(folder) as staging:
        for name in zipped.namelist():
            if name in _PLAIN or _BLOB.fullmatch(name):
                files.make_folder((staging / name).parent)
                with zipped.open(name) as member, files.creating(staging / name) as file:
                    _copy(member, file, progress)
        offline.upgrade(staging)
        if check:
            proved(verify_folder(staging))
        for name in (blobfiles.FOLDER, *_PLAIN):
            if (staging / name).exists():
                (staging / name).rename(folder / name)
        return read_key(folder).id


@contextmanager
def _reading(source: Path) -> Iterator[ZipFile]:
    try:
        with ZipFile(source) as zipped:
            if zipped.comment != _COMMENT or not {KEY, DATABASE} <= set(zipped.namelist()):
                raise BadZipFile("it was not made by `station backup`, or by a newer release")
            yield zipped
    except (BadZipFile, Damage, EOFError, RuntimeError, UnicodeError, zlib.error) as error:
        raise ValueError(f"{source} is not a Station's backup, or is damaged: {error}") from None


@contextmanager
def _emptied(folder: Path) -> Iterator[Path]:
    """Gives a folder inside this one. No Station starts while it exists, so a kill is safe."""
    staging = folder / RESTORING
    present = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    if present - _HARMLESS and RESTORING not in present:
        raise StartupError(f"{folder} is not empty", "restore into a new or empty folder")

    def clear() -> None:
        for name in (blobfiles.FOLDER, *_PLAIN) if staging.exists() else ():
            _remove(folder / name)
        _remove(staging)

    with hold(folder):
        clear()
        files.make_folder(staging)
        try:
            yield staging
            files.sync_folder(folder)
        except BaseException:
            clear()
            raise
        shutil.rmtree(staging)
        files.sync_folder(folder)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
