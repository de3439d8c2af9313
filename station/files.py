"""Files that are private to their user and survive a power cut."""

import errno
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

if sys.platform == "darwin":
    import fcntl

# How a file system says that it has no such call, as opposed to the call having failed.
_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY)


@contextmanager
def _where_supported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


def sync(descriptor: int) -> None:
    """Flush a file to the drive itself, which plain fsync does not do on macOS."""
    if sys.platform == "darwin":
        with _where_supported():  # A network share has only fsync.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    """Make the names in a folder durable. Windows does so itself, and cannot open a folder."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            with _where_supported():  # Some shared folders sync only files.
                sync(descriptor)
        finally:
            os.close(descriptor)


def make_folder(folder: Path) -> None:
    """Create a private folder, and any that is missing above it."""
    if not folder.is_dir():
        if folder.parent != folder:  # On Windows even a root, such as Z:\, can be missing.
            make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync_folder(folder.parent)


@contextmanager
def creating(path: Path) -> Iterator[BinaryIO]:
    """A private file that takes its name when the block ends, whole or not at all."""
    try:
        descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    except OSError as error:
        error.filename = str(path)
        raise
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            sync(descriptor)
        os.replace(temporary, path)
    except BaseException as error:
        os.unlink(temporary)
        if isinstance(error, OSError) and error.filename in (None, temporary):
            error.filename = str(path)
        raise
    sync_folder(path.parent)


def write_file(path: Path, data: bytes) -> None:
    with creating(path) as file:
        file.write(data)
