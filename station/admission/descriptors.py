"""Fit the connection cap to the number of files that the process may open."""

import logging
import sys
from contextlib import suppress
from typing import NamedTuple

from station.registry import Settings

if sys.platform != "win32":
    import resource

log = logging.getLogger(__name__)

_HOUSEKEEPING = 32  # Standard streams, the loop's own, listeners, the lock and the writer.
_PER_READER = 2  # The database and its log.
_MACOS_OPEN_MAX = 10240


class Allowance(NamedTuple):
    connections: int
    spools: int


def raise_limit() -> None:
    """Take all the descriptors that this process is allowed. Not for a host program's process."""
    if sys.platform != "win32":
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        # macOS reports an infinite hard limit and then refuses it.
        for wanted in (min(hard, _MACOS_OPEN_MAX), hard):
            with suppress(ValueError, OSError):
                if wanted > soft:
                    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def allowance(settings: Settings) -> Allowance:
    """How many connections and spool files may be open, so that storage never runs short."""
    wanted = settings.performance.max_concurrent_connections
    limit = sys.maxsize
    if sys.platform != "win32" and (soft := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) > 0:
        limit = soft
    reserved = (
        _HOUSEKEEPING + settings.ops.max_connections + _PER_READER * settings.database.pool_size
    )
    # A quarter of the rest is for the files that requests open: spools and Blobs, half each.
    eighth = max(1, (limit - reserved) // 8)
    connections = min(wanted, 6 * eighth)
    if connections < wanted:
        log.info(
            "connection cap lowered from %d to %d to fit the limit of %d open files; "
            "raise that limit (ulimit -n) for more",
            wanted,
            connections,
            limit,
        )
    return Allowance(connections, eighth)
