"""The Python client. Whatever it returns as committed, it has verified."""

from station.client.blocking import BlockingClient
from station.client.client import Client
from station.client.errors import Unreachable, Unverified, WrongStation
from station.client.objects import Item, Page
from station.client.realm import Realm
from station.client.results import Entry, Receipt, Row, Snapshot
from station.client.scope import Scope

__all__ = [
    "BlockingClient",
    "Client",
    "Entry",
    "Item",
    "Page",
    "Realm",
    "Receipt",
    "Row",
    "Scope",
    "Snapshot",
    "Unreachable",
    "Unverified",
    "WrongStation",
]
