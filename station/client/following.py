"""Letting a Realm be handed to another Station, and following it there."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from station.client.connection import Connection, station_url
from station.client.errors import Unreachable, Unverified, verifying
from station.client.results import Receipt
from station.wire import keys
from station.wire.bundle import CHANGE
from station.wire.canonical import Json
from station.wire.refusal import Refusal

if TYPE_CHECKING:
    from station.client.client import Client
    from station.client.realm import Realm


async def allow(realm: Realm, station_id: str) -> Receipt:
    """The Event must cite the head, so in a busy Realm it may take several tries."""
    verifier, new = realm.verifier, keys.core_of(station_id)
    deadline = time.monotonic() + verifier.connection.options.timeout
    while True:
        await verifier.refresh()
        change = {
            "expected_governance_generation": verifier.governors[-1].generation,
            "expected_realm_stream_commit_id": (await _head(realm))["commit_id"],
            "new_governance_station_id": new,
        }
        try:
            return await realm.write(CHANGE, change)
        except Refusal as refusal:
            if refusal.reason != "cas_conflict" or time.monotonic() > deadline:
                raise


async def _head(realm: Realm) -> Json:
    (newest,) = [entry async for entry in realm.history(reverse=True, limit=1)]
    return newest.commit


async def onward(client: Client, refusal: Refusal) -> Connection | None:
    """Where to send again what a Realm's former governor has refused, if anywhere.

    The chain of handoffs says who governs. The URL is only the old Station's word, so nothing
    signed goes there until it has answered a fresh challenge with that governor's key.
    A Station that only ever mirrored the Realm was chosen on purpose, and is not left.
    """
    if refusal.reason != "realm_read_only" or "authority" not in refusal.extra:
        return None
    with verifying("the refusal"):
        chain, locator = refusal.extra["authority"], refusal.extra["governor"]
        verifier = client.verifier(chain["realm_id"])
        named, urls = locator["service_id"], [station_url(url) for url in locator["urls"]]
    await verifier.learn(chain)
    *earlier, governor = (one.service_id for one in verifier.governors)
    if governor == client.station_id or client.station_id not in earlier:
        return None
    if verifier.connection.station_id == governor:
        return verifier.connection
    for url in urls if named == governor else ():
        if client.url.startswith("https:") and not url.startswith("https:"):
            refusal.add_note(f"{url} is not followed, as it would leave HTTPS")
            continue
        successor = client.at(url, governor)
        try:
            await successor.connection.describe()
            await verifier.move(successor)
        except Refusal as further:
            # It may have passed the Realm on in its turn. The chain grows, so this ends.
            if connection := await onward(successor, further):
                return connection
            refusal.add_note(f"the Realm has moved, but {url} says: {further}")
        except (Unreachable, Unverified) as failure:
            refusal.add_note(f"the Realm has moved, but {failure}")
        else:
            return successor.connection
    return None
