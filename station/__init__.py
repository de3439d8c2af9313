"""A self-contained Arkret v1 Station, and its client."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from station.client import (
        Blob,
        BlockingClient,
        Circle,
        Client,
        Closed,
        Entry,
        Forked,
        Item,
        Link,
        Outbox,
        Realm,
        Receipt,
        RolledBack,
        Scope,
        Unreachable,
        Unverified,
        WrongStation,
        keyfile,
    )
    from station.config import StartupError
    from station.server import Station
    from station.wire.keys import Key
    from station.wire.refusal import Code, Refusal

__all__ = [
    "Blob",
    "BlockingClient",
    "Circle",
    "Client",
    "Closed",
    "Code",
    "Entry",
    "Forked",
    "Item",
    "Key",
    "Link",
    "Outbox",
    "Realm",
    "Receipt",
    "Refusal",
    "RolledBack",
    "Scope",
    "StartupError",
    "Station",
    "Unreachable",
    "Unverified",
    "WrongStation",
    "keyfile",
]

# Each name is imported on first use, so a program that needs no server never loads one.
# Those not listed here are the client's.
_HOMES = {
    "Code": "station.wire.refusal",
    "Key": "station.wire.keys",
    "Refusal": "station.wire.refusal",
    "StartupError": "station.config",
    "Station": "station.server",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, "station.client")), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
