"""Letting a Realm be handed to another Station, and following it there."""

from typing import TYPE_CHECKING

from station.client.connection import Connection, station_url
from station.client.errors import Unreachable, Unverified, verifying
from station.client.results import Receipt
from station.wire import keys
from station.wire.bundle import CHANGE
from station.wire.refusal import Refusal

if TYPE_CHECKING:
    from station.client.client import Client
    from station.client.realm import Realm


async def allow(realm: Realm, station_id: str) -> Receipt:
    """Commit the root controller's consent, at whatever head if the Realm is too busy for one."""
    await realm.verifier.refresh()
    (head,) = [entry async for entry in realm.history(reverse=True, limit=1)]
    change = {
        "expected_governance_generation": realm.verifier.governors[-1].generation,
        "expected_realm_stream_commit_id": head.commit_id,
        "new_governance_station_id": keys.core_of(station_id),
    }
    try:
        return await realm.write(CHANGE, change)
    except Refusal as refusal:
        if refusal.reason != "cas_conflict":
            raise
    return await realm.write(CHANGE, change | {"expected_realm_stream_commit_id": None})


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
