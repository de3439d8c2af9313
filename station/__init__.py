"""A self-contained Arkret v1 Station, and its client."""

# Lazy, so a program that needs no server never loads one.
lazy from station.client import (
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
lazy from station.config import StartupError
lazy from station.server import Station
lazy from station.wire.keys import Key
lazy from station.wire.refusal import Code, Refusal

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
