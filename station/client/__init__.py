"""The Python client. Whatever it returns as committed, it has verified."""

lazy from station.client import keyfile
lazy from station.client.blobs import Blob
lazy from station.client.blocking import BlockingClient, Closed
lazy from station.client.circles import Circle
lazy from station.client.client import Client
lazy from station.client.errors import (
    Forked,
    Incomplete,
    RolledBack,
    Unreachable,
    Unverified,
    WrongStation,
)
lazy from station.client.grants import constraint
lazy from station.client.links import Link
lazy from station.client.mail import Delivery, Letter, Mailbox
lazy from station.client.objects import Item, Page
lazy from station.client.outbox import Outbox
lazy from station.client.realm import Realm
lazy from station.client.results import Entry, Receipt, Row, Snapshot
lazy from station.client.scope import Scope

__all__ = [
    "Blob",
    "BlockingClient",
    "Circle",
    "Client",
    "Closed",
    "Delivery",
    "Entry",
    "Forked",
    "Incomplete",
    "Item",
    "Letter",
    "Link",
    "Mailbox",
    "Outbox",
    "Page",
    "Realm",
    "Receipt",
    "RolledBack",
    "Row",
    "Scope",
    "Snapshot",
    "Unreachable",
    "Unverified",
    "WrongStation",
    "constraint",
    "keyfile",
]
