"""Where the Station of a data folder is listening, for its operator's commands to find it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout
lazy from platformdirs import user_data_path

from station.store.folder import LOCK

log = logging.getLogger(__name__)

ADDRESS = "address.json"


class Address(msgspec.Struct, frozen=True):
    url: str
    certificate: str = ""  # The path of the one that it presents, if it speaks HTTPS.


def default_data_dir() -> Path:

    return user_data_path("station", appauthor=False)


@contextmanager
def published(folder: Path, address: Address) -> Iterator[None]:
    """For the holder of the folder's lock. A full disk must not keep it from serving reads."""
    path = folder / ADDRESS
    try:
        path.write_bytes(msgspec.json.encode(address))
    except OSError as error:
        log.warning("operator commands cannot find this Station: %s: %s", path, error.strerror)
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()


def find(folder: Path) -> Address | None:
    """The address of the Station that is running on a folder, if one is."""
    try:
        address = msgspec.json.decode((folder / ADDRESS).read_bytes(), type=Address)
        # A killed Station leaves its address behind, and another program may have the port now.
        with FileLock(folder / LOCK, mode=0o600, blocking=False):
            return None
    except Timeout:
        return address
    except FileNotFoundError, msgspec.DecodeError:
        return None
