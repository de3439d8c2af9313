"""The Python client. Whatever it returns as committed, it has verified."""

from station.client import keyfile
from station.client.blobs import Blob
from station.client.blocking import BlockingClient, Closed
from station.client.circles import Circle
from station.client.client import Client
from station.client.errors import (
    Forked,
    Incomplete,
    RolledBack,
    Unreachable,
    Unverified,
    WrongStation,
)
from station.client.grants import constraint
from station.client.links import Link
from station.client.mail import Delivery, Letter, Mailbox
from station.client.objects import Item, Page
from station.client.outbox import Outbox
from station.client.realm import Realm
from station.client.results import Entry, Receipt, Row, Snapshot
from station.client.scope import Scope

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
