"""What a caller is told by a Station that holds a Realm but may not write it."""

from station.realm.visibility import Viewer
from station.registry import Settings
from station.store.faults import unavailable
from station.store.realms import Header, Standing, StoredRealm, Tables
from station.wire.bundle import make_chain
from station.wire.canonical import loads
from station.wire.refusal import Refusal, not_found, precondition

_PASSING = "the Realm is being handed to another Station"
_WHY = {
    Standing.MIRROR: "this Station only mirrors the Realm: ask its governor",
    Standing.MOVING: _PASSING,
    Standing.HANDED: _PASSING,
    Standing.RESTORED: "this copy of the Realm may lack Commits that the Station once signed, and "
    "is read-only until the operator reopens it",
    Standing.FORKED: "the Realm is frozen: two different valid Commits were seen at one position, "
    "or two handoffs of one generation",
}


def signs(header: Header, station_id: str) -> bool:
    """Whether a Station may still sign a Realm's snapshots and bundles."""
    return header.governor.service_id == station_id and header.standing is not Standing.HANDED


def governed(tables: Tables, realm_id: str, principal: str, settings: Settings) -> StoredRealm:
    """A Realm that this Station may write."""
    realm = tables.realm(realm_id)
    if realm is None:
        raise not_found("Realm")
    if realm.header.standing is not Standing.GOVERNING:
        raise read_only(realm, principal, settings)
    return realm


def read_only(realm: StoredRealm, principal: str, settings: Settings) -> Refusal:
    """The refusal of a write by `principal`, who learns nothing unless a member."""
    if realm.header.standing in (Standing.MOVING, Standing.HANDED):
        refusal = unavailable(_PASSING, settings, "realm_moving")
    else:
        refusal = elsewhere(realm, settings)
    return refusal if Viewer(realm, principal).member else not_found("Realm")


def elsewhere(realm: StoredRealm, settings: Settings) -> Refusal:
    """The refusal of something that only the governor can sign.

    It carries the governor's locator, and the chain that proves it to be the governor.
    """
    header = realm.header
    governor = header.governor.service_id
    urls = [peer.url for peer in settings.access.peers if peer.id == governor and peer.url]
    genesis = realm.tables.entry(realm.number(header.id), 0)
    assert genesis
    where = f", at {urls[0]}" if urls and header.standing is Standing.MIRROR else ""
    refusal = precondition("realm_read_only", _WHY[header.standing] + where)
    refusal.extra = {
        "standing": header.standing.value,
        "governor": {"service_id": governor, "urls": urls},
        "authority": make_chain(loads(genesis.view), realm.transitions()),
    }
    return refusal
