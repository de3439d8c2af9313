"""A self-contained Arkret v1 Station, and its client."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from station.client import Client, Unreachable, Unverified
    from station.config import StartupError
    from station.server import Station
    from station.wire.keys import Key
    from station.wire.refusal import Code, Refusal

__all__ = [
    "Client",
    "Code",
    "Key",
    "Refusal",
    "StartupError",
    "Station",
    "Unreachable",
    "Unverified",
]

# Each name is imported on first use, so a program that needs no server never loads one.
_HOMES = {
    "Client": "station.client",
    "Code": "station.wire.refusal",
    "Key": "station.wire.keys",
    "Refusal": "station.wire.refusal",
    "StartupError": "station.config",
    "Station": "station.server",
    "Unreachable": "station.client",
    "Unverified": "station.client",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
