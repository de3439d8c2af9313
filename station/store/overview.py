"""What the operator's console shows of the database: sizes, counts and Realms' titles."""

from collections import Counter, defaultdict

from station.realm import snapshot
from station.realm.policies import PROFILE
from station.realm.state import MESSAGE
from station.store.realms import StoredRealm, Tables
from station.wire.canonical import Json

# Totals come from the catalogue, a row a stream. Only the Realms shown have their rows read.
_FULLEST = """
SELECT id, commits, row_bytes FROM realms JOIN (
    SELECT realm, sum(position + 1) AS commits, sum(row_bytes) AS row_bytes,
        sum(row_bytes + frame_bytes) AS weight
    FROM streams GROUP BY realm
) ON realm = num ORDER BY weight DESC, num"""
_TITLES = """
SELECT realms.id, json_extract(CAST(data AS TEXT), '$.value.title')
FROM realms CROSS JOIN rows ON realm = num AND kind = ? AND key = ''"""
_KINDS = """
SELECT kind, sum(length(data) + 1) FROM rows
WHERE realm = ? AND kind >= 'a' GROUP BY kind"""  # Private kinds start with "_", before "a".
_BY_OWNER = {
    "log_bytes": """
        SELECT owner, sum(log_bytes) FROM streams JOIN realms ON realms.num = realm
        GROUP BY owner""",
    "blob_bytes": "SELECT * FROM blob_usage WHERE holder GLOB 'ak:did_core:*' AND bytes > 0",
    "mail_bytes": "SELECT principal, sum(bytes) FROM mailboxes WHERE bytes > 0 GROUP BY principal",
    "realms": "SELECT owner, count(*) FROM realms GROUP BY owner",
}


def realms(tables: Tables, search: str, skip: int, most: int) -> Json:
    """A page of the Realms with `search` in their title or ID, the fullest first."""
    found = tables.query(_FULLEST).fetchall()
    if search := search.casefold():
        titles = tables.query(_TITLES, (PROFILE,))
        wanted = {id for id, title in titles if search in f"{title}\n{id}".casefold()}
        found = [row for row in found if row[0] in wanted]
    page = [_capacity(tables, *row) for row in found[skip : skip + most]]
    return {"total": len(found), "items": page}


def _capacity(tables: Tables, realm_id: str, commits: int, row_bytes: int) -> Json:
    realm = tables.realm(realm_id)
    assert realm
    realm.weigh()
    header = realm.header
    by_kind = Counter[str](dict(tables.query(_KINDS, (header.num,)).fetchall()))
    by_kind[MESSAGE] += row_bytes - by_kind.total()  # A message has no stored row until revised.
    return {
        "realm_id": realm_id,
        "title": title(realm),
        "standing": header.standing,
        "commits": commits,
        "used_bytes": snapshot.measure(
            realm, header.governor.generation, header.governor.service_id
        ),
        "by_kind": +by_kind,
    }


def title(realm: StoredRealm | None) -> str:
    """A mirror has none until its first page has come."""
    row = realm and realm.row(PROFILE)
    return row.value["title"] if row else ""


def owners(tables: Tables, most: int) -> Json:
    """The keys that store the most. A Realm's log counts for the key that created it."""
    figures = {name: dict(tables.query(sql).fetchall()) for name, sql in _BY_OWNER.items()}
    totals: defaultdict[str, int] = defaultdict(int)
    for name, by_owner in figures.items():
        if name.endswith("_bytes"):
            for owner, size in by_owner.items():
                totals[owner] += size
    items = [
        {"owner": owner, "bytes": size} | {name: figures[name].get(owner, 0) for name in figures}
        for owner, size in Counter(totals).most_common(most)
    ]
    return {"total": len(totals), "items": items}
