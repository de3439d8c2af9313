"""Signed things that contradict a Realm's log here: a rival to a Commit or a handoff that it
holds, or one of this Station's own that it lacks."""

from typing import TYPE_CHECKING, NamedTuple

from station.wire.canonical import Json, dumps, loads

if TYPE_CHECKING:
    from station.store.realms import StoredRealm
    from station.store.transaction import Transaction

SCHEMA = """
CREATE TABLE evidence (
    realm INTEGER NOT NULL,
    stream TEXT NOT NULL,  -- empty for handoffs
    forked INTEGER NOT NULL,
    place INTEGER NOT NULL,
    held BLOB,
    offered BLOB NOT NULL,
    PRIMARY KEY (realm, stream, forked)
);
"""


class Finding(NamedTuple):
    """Two Commits at one position of `stream`, or with no stream two whole transitions."""

    stream: str | None
    held: Json | None  # None if the log ends before `offered`.
    offered: Json

    @property
    def place(self) -> int:
        """The position, or the generation that the handoff ends."""
        offered = self.offered
        return int(
            offered["stream_position"] if self.stream else offered["handoff"]["from_generation"]
        )


def keep(txn: Transaction, realm: StoredRealm, finding: Finding) -> None:
    """Each stream keeps its earliest fork and its furthest loss, so evidence can't fill a disk."""
    stream, held, offered = finding
    row = (realm.header.num, stream or "", bool(held), finding.place)
    txn.insert(
        "evidence",
        [(*row, held and dumps(held), dumps(offered))],
        "ON CONFLICT (realm, stream, forked) DO UPDATE"
        " SET place = excluded.place, held = excluded.held, offered = excluded.offered"
        " WHERE iif(forked, excluded.place < place, excluded.place > place)",
    )


def forks(realm: StoredRealm) -> list[Finding]:
    return [finding for finding in _findings(realm) if finding.held]


def lacking(realm: StoredRealm) -> list[Json]:
    """What this Station has been shown of its own signing, and still does not hold."""

    def missing(finding: Finding) -> bool:
        if finding.stream is None:
            return finding.place >= realm.header.governor.generation
        stream = realm.stream(finding.stream)
        return stream is None or finding.place > stream.position

    return [found.offered for found in _findings(realm) if not found.held and missing(found)]


def _findings(realm: StoredRealm) -> list[Finding]:
    sql = "SELECT stream, held, offered FROM evidence WHERE realm = ? ORDER BY stream"
    found = realm.tables.query(sql, (realm.header.num,)).fetchall()
    return [
        Finding(stream or None, held and loads(held), loads(new)) for stream, held, new in found
    ]
