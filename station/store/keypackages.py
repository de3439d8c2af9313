"""The KeyPackage ledger: what each device has published, and who has claimed it for what.

A claimed or revoked package keeps its row until it expires, so that a repeated upload can't put
it back on offer. A claim's row lasts until an MLS Commit spends it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from station.mls.credential import Endpoint
from station.mls.ledger import Package
from station.wire.canonical import dumps, loads

if TYPE_CHECKING:
    from station.store.log import Log
    from station.store.transaction import Transaction

SCHEMA = """
CREATE TABLE keypackages (
    ref TEXT PRIMARY KEY,
    principal TEXT NOT NULL,
    device_id TEXT NOT NULL,
    offered INTEGER NOT NULL,  -- 0 once claimed or revoked
    last_resort INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    capabilities TEXT NOT NULL,
    message BLOB NOT NULL
);
CREATE INDEX keypackages_by_device
    ON keypackages (principal, device_id, offered, last_resort, expires_at);
CREATE INDEX keypackages_expiry ON keypackages (expires_at);

CREATE TABLE claims (
    id TEXT PRIMARY KEY,
    realm_id TEXT NOT NULL,
    stream TEXT NOT NULL,
    requester TEXT NOT NULL,
    request_id TEXT NOT NULL,
    request_digest TEXT NOT NULL,
    principal TEXT NOT NULL,
    device_id TEXT NOT NULL,
    ref TEXT NOT NULL,
    claimed_at INTEGER NOT NULL,
    expires_at INTEGER NOT NULL
);
CREATE INDEX claims_by_request ON claims (requester, request_id);
CREATE INDEX claims_by_package ON claims (ref);
CREATE INDEX claims_expiry ON claims (expires_at);
"""

_PACKAGE = "ref, message, capabilities, expires_at, last_resort"
_ON_OFFER = "offered = 1 AND expires_at > ?"
_PREFERENCE = "last_resort, expires_at"
_AMONG = "IN (SELECT value FROM json_each(?))"
_SWEEP_ROWS = 1000

Suitable = dict[str, list[str]]  # Each device's references, the best first.


class Claim(NamedTuple):
    id: str
    realm_id: str
    stream: str
    requester: str
    request_id: str
    request_digest: str
    principal: str
    device_id: str
    ref: str
    claimed_at: int
    expires_at: int


def count(tables: Log, principal: str, now: int) -> int:
    sql = "SELECT count(*) FROM keypackages WHERE principal = ? AND expires_at > ?"
    return int(tables.query(sql, (principal, now)).fetchone()[0])


def known(tables: Log, refs: Sequence[str]) -> set[str]:
    sql = f"SELECT ref FROM keypackages WHERE ref {_AMONG}"
    return {ref for (ref,) in tables.query(sql, (_json(refs),))}


def publish(txn: Transaction, endpoint: Endpoint, packages: Sequence[Package]) -> None:
    rows = [
        (p.ref, *endpoint, True, p.last_resort, p.expires_at, _json(p.capabilities), p.message)
        for p in packages
    ]
    txn.insert("keypackages", rows)


def stock(tables: Log, principal: str, now: int) -> list[tuple[str, int, int]]:
    """Each device with packages on offer, and its counts of ordinary and of last-resort ones."""
    return tables.query(
        "SELECT device_id, sum(NOT last_resort), sum(last_resort) FROM keypackages"
        " WHERE principal = ? AND offered AND expires_at > ? GROUP BY device_id",
        (principal, now),
    ).fetchall()


def suitable(tables: Log, principal: str, required: Sequence[str], now: int) -> Suitable:
    """A key's packages on offer that have some capabilities. This may read thousands."""
    found = tables.query(
        "SELECT device_id, ref, capabilities FROM keypackages WHERE principal = ? AND offered"
        f" AND expires_at > ? ORDER BY device_id, offered, {_PREFERENCE}",
        (principal, now),
    )
    wanted, refs = set(required), defaultdict(list)
    for device_id, ref, capabilities in found:
        if wanted.issubset(loads(capabilities)):
            refs[device_id].append(ref)
    return refs


def best(tables: Log, endpoint: Endpoint, among: Suitable | None, now: int) -> Package | None:
    """The package to hand out next: the first to expire, and a last resort only when it is one."""
    sql = f"SELECT ref FROM keypackages WHERE principal = ? AND device_id = ? AND {_ON_OFFER}"
    if among is None:
        found = tables.query(f"{sql} ORDER BY {_PREFERENCE} LIMIT 1", (*endpoint, now)).fetchone()
    else:
        refs = among.get(endpoint.device_id, ())
        tries = (tables.query(f"{sql} AND ref = ?", (*endpoint, now, ref)) for ref in refs)
        found = next(filter(None, (cursor.fetchone() for cursor in tries)), None)
    return package(tables, found[0]) if found else None


def package(tables: Log, ref: str) -> Package | None:
    found = tables.query(f"SELECT {_PACKAGE} FROM keypackages WHERE ref = ?", (ref,)).fetchone()
    if found is None:
        return None
    _, message, capabilities, expires_at, last_resort = found
    return Package(ref, message, loads(capabilities), expires_at, bool(last_resort))


def reserve(txn: Transaction, claims: Sequence[Claim]) -> None:
    for claim in claims:
        sql = "UPDATE keypackages SET offered = 0 WHERE ref = ? AND NOT last_resort"
        txn.execute(sql, (claim.ref,))
        # A last resort stays on offer, so a requester's new claim on it replaces their old one.
        sql = "DELETE FROM claims WHERE ref = ? AND requester = ? AND stream = ?"
        txn.execute(sql, (claim.ref, claim.requester, claim.stream))
    txn.insert("claims", claims)


def requested(tables: Log, requester: str, request_id: str, now: int) -> list[Claim]:
    sql = "SELECT * FROM claims WHERE requester = ? AND request_id = ? AND expires_at > ?"
    found = tables.query(sql + " ORDER BY rowid", (requester, request_id, now))
    return [Claim(*row) for row in found]


def live(tables: Log, claim_ids: Sequence[str], now: int) -> dict[str, Claim]:
    sql = f"SELECT * FROM claims WHERE id {_AMONG} AND +expires_at > ?"
    return {row[0]: Claim(*row) for row in tables.query(sql, (_json(claim_ids), now))}


def spend(txn: Transaction, claim_ids: Sequence[str]) -> None:
    txn.execute(f"DELETE FROM claims WHERE id {_AMONG}", (_json(claim_ids),))


def revoke(txn: Transaction, endpoint: Endpoint, refs: Sequence[str] | None = None) -> int:
    """Withdraw a device's packages (all, by default) and their claims. Counts those withdrawn."""
    chosen = "principal = ? AND device_id = ?" + ("" if refs is None else f" AND ref {_AMONG}")
    parameters = endpoint if refs is None else (*endpoint, _json(refs))
    sql = f"DELETE FROM claims WHERE ref IN (SELECT ref FROM keypackages WHERE {chosen})"
    claimed = txn.execute(sql + " RETURNING ref", parameters).fetchall()
    sql = f"UPDATE keypackages SET offered = 0 WHERE {chosen} AND offered RETURNING ref"
    return len({*claimed, *txn.execute(sql, parameters).fetchall()})


def sweep(txn: Transaction) -> bool:
    """Delete some of what has expired. Returns whether there may be more."""
    more = False
    for table in ("claims", "keypackages"):
        expired = f"SELECT rowid FROM {table} WHERE expires_at <= ? LIMIT {_SWEEP_ROWS}"
        if txn.query(expired, (txn.now,)).fetchall():
            deleted = txn.execute(f"DELETE FROM {table} WHERE rowid IN ({expired})", (txn.now,))
            more |= deleted.rowcount == _SWEEP_ROWS
    return more


def export_claims(tables: Log, realm_id: str, after: str = "") -> Iterator[Claim]:
    """A Realm's unspent claims in the order of their IDs. Spending one needs no package row."""
    sql = "SELECT * FROM claims WHERE realm_id = ? AND id > ? ORDER BY id"
    return (Claim(*row) for row in tables.query(sql, (realm_id, after)))


def import_claims(txn: Transaction, realm_id: str, claims: Sequence[Claim]) -> None:
    mine = [claim._replace(realm_id=realm_id) for claim in claims]
    txn.insert("claims", mine, "ON CONFLICT DO NOTHING")


def drop_realm(txn: Transaction, realm_id: str) -> None:
    txn.execute("DELETE FROM claims WHERE realm_id = ?", (realm_id,))


def _json(texts: Sequence[str]) -> str:
    return dumps(list(texts)).decode()
