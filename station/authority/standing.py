"""What a caller is told by a Station that holds a Realm but may not write it."""

from __future__ import annotations

from station.realm.visibility import Viewer
from station.registry import Settings
from station.store.realms import Standing, StoredRealm
from station.wire.refusal import Refusal, not_found, precondition

_WHY = {
    Standing.MIRROR: "this Station only mirrors the Realm: ask its governor",
    Standing.MOVING: "the Realm is being handed to another Station",
    Standing.RESTORED: "the Realm was restored, and is read-only until the operator reopens it",
    Standing.FORKED: "the Realm is frozen: two different valid Commits were seen at one position",
}


def read_only(realm: StoredRealm, principal: str, settings: Settings) -> Refusal:
    """The refusal of a write by `principal`, who learns nothing unless a member."""
    return elsewhere(realm, settings) if Viewer(realm, principal).member else not_found("Realm")


def elsewhere(realm: StoredRealm, settings: Settings) -> Refusal:
    """The refusal of something that only the governor can sign, with the governor's locator."""
    header = realm.header
    refusal = precondition("realm_read_only", _WHY[header.standing])
    refusal.extra = {"standing": header.standing.value}
    if header.standing is Standing.MIRROR:
        governor = header.governor.service_id
        urls = [peer.url for peer in settings.access.peers if peer.id == governor and peer.url]
        refusal.extra["governor"] = {"service_id": governor, "urls": urls}
    return refusal
