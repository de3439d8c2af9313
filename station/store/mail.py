"""Mailboxes: one ordered queue for each key and device, of device messages and Welcomes.

A delivery is stored in its wire form. Triggers keep each mailbox's counts, so that no way of
adding or removing mail can leave them wrong.
"""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson

from station.registry import MIB
from station.wire.canonical import Json, compact, dumps, loads
from station.wire.refusal import Code, Refusal
from station.wire.schema import principal_of

if TYPE_CHECKING:
    from station.store.log import Log
    from station.store.transaction import Transaction

SCHEMA = """
CREATE TABLE mailboxes (
    num INTEGER PRIMARY KEY AUTOINCREMENT,
    principal TEXT NOT NULL,
    device_id TEXT NOT NULL,
    waiting INTEGER NOT NULL DEFAULT 0,  -- device messages, which alone count against the quota
    welcomes INTEGER NOT NULL DEFAULT 0,
    bytes INTEGER NOT NULL DEFAULT 0,
    last INTEGER NOT NULL DEFAULT 0,  -- the highest seq that it has ever held
    UNIQUE (principal, device_id)
);

CREATE TABLE mail (
    mailbox INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    tag INTEGER NOT NULL,  -- a hash of its ID and of whose ID that is
    realm_id TEXT,  -- of a Welcome
    expires_at INTEGER NOT NULL,
    dated INTEGER NOT NULL,  -- 0 until its retention has been counted from a sound clock
    data BLOB NOT NULL,
    UNIQUE (mailbox, seq),
    UNIQUE (mailbox, tag)
);
CREATE INDEX mail_expiry ON mail (expires_at);
CREATE INDEX mail_undated ON mail (dated) WHERE dated = 0;
CREATE INDEX mail_welcomes ON mail (realm_id) WHERE realm_id IS NOT NULL;

CREATE TRIGGER mail_added AFTER INSERT ON mail BEGIN
    UPDATE mailboxes SET
        waiting = waiting + (new.realm_id IS NULL),
        welcomes = welcomes + (new.realm_id IS NOT NULL),
        bytes = bytes + length(new.data),
        last = new.seq
    WHERE num = new.mailbox;
END;
CREATE TRIGGER mail_removed AFTER DELETE ON mail BEGIN
    UPDATE mailboxes SET
        waiting = waiting - (old.realm_id IS NULL),
        welcomes = welcomes - (old.realm_id IS NOT NULL),
        bytes = bytes - length(old.data)
    WHERE num = old.mailbox;
END;
"""

NEVER = (1 << 63) - 1

# One job removes no more than this, so that other writes get their turn.
_CHUNK_ROWS = 1000
_CHUNK_BYTES = 8 * MIB
_SEQ_PER_MS = 1000

_NAMED = """
SELECT mailboxes.* FROM json_each(?1)
CROSS JOIN mailboxes ON principal = json_extract(value, '$[0]')
    AND device_id = json_extract(value, '$[1]')"""
# The redundant test of `theirs.kind` is the condition of the index rows_by_principal.
_REACHABLE = f"""{_NAMED}
WHERE principal = ?2 OR EXISTS (
    SELECT 1 FROM rows AS theirs INDEXED BY rows_by_principal
    CROSS JOIN rows AS mine
        ON mine.realm = theirs.realm AND mine.kind = 'member_state' AND mine.key = ?2
    WHERE theirs.key = principal AND theirs.kind IN ('member_state', 'invite_live_target')
        AND json_extract(CAST(theirs.data AS TEXT), '$.value.membership') = 'join'
        AND json_extract(CAST(mine.data AS TEXT), '$.value.membership') = 'join'
)"""

Address = tuple[str, str]  # A principal and a device ID.


class Mailbox(NamedTuple):
    num: int
    principal: str
    device_id: str
    waiting: int
    welcomes: int
    bytes: int
    last: int


class Letter(NamedTuple):
    """A delivery on its way to a mailbox."""

    address: Address
    tag: int
    data: bytes
    expires_at: int = NEVER
    realm_id: str | None = None


class Chunk(NamedTuple):
    """How many rows a bounded job dealt with, and whether it left some."""

    rows: int
    more: bool


def tag_of(origin: str, delivery_id: str) -> int:
    """IDs are their sender's own, so that nobody can use up another's."""
    hashed = blake2b(f"{origin} {delivery_id}".encode(), digest_size=8)
    return int.from_bytes(hashed.digest(), signed=True)


def mailbox(tables: Log, principal: str, device_id: str) -> Mailbox | None:
    sql = "SELECT * FROM mailboxes WHERE principal = ? AND device_id = ?"
    found = tables.query(sql, (principal, device_id)).fetchone()
    return Mailbox(*found) if found else None


def mailboxes(tables: Log, principal: str) -> list[Mailbox]:
    sql = "SELECT * FROM mailboxes WHERE principal = ? ORDER BY device_id"
    return [Mailbox(*row) for row in tables.query(sql, (principal,))]


def reachable(tables: Log, sender: str, addresses: Iterable[Address]) -> dict[Address, Mailbox]:
    """Those of the mailboxes that are the sender's own, or of someone in a Realm with them."""
    return _by_address(tables.query(_REACHABLE, (_json(set(addresses)), sender)))


def bytes_of(tables: Log, principals: Iterable[str]) -> dict[str, int]:
    """What waits in all the mailboxes of each of these keys."""
    sql = (
        "SELECT value, (SELECT sum(bytes) FROM mailboxes WHERE principal = value) FROM json_each(?)"
    )
    return dict(tables.query(sql, (_json(set(principals)),)).fetchall())


def open_mailbox(txn: Transaction, principal: str, device_id: str) -> Mailbox:
    """A device's mailbox, made if the quotas allow."""
    if found := mailbox(txn, principal, device_id):
        return found
    txn.require_room()
    most = txn.settings.storage
    if len(mailboxes(txn, principal)) >= most.max_mailboxes_per_owner:
        cause = f"this key has {most.max_mailboxes_per_owner} mailboxes: close one"
        raise full(txn, cause, "max_mailboxes_per_owner")
    if txn.query("SELECT count(*) FROM mailboxes").fetchone()[0] >= most.max_mailboxes:
        raise full(txn, "this Station has no mailbox to spare: ask its operator", "max_mailboxes")
    sql = "INSERT INTO mailboxes (principal, device_id) VALUES (?, ?) RETURNING *"
    return Mailbox(*txn.execute(sql, (principal, device_id)).fetchall()[0])


def full(txn: Transaction, detail: str, limit: str) -> Refusal:
    hint = int(txn.settings.storage.retry_after * 1000)
    return Refusal(Code.INSUFFICIENT_STORAGE, detail, limit=limit, retry_after_ms=hint)


def close_mailbox(txn: Transaction, box: Mailbox) -> None:
    """Forget a mailbox that `remove_through` has emptied."""
    txn.execute("DELETE FROM mailboxes WHERE num = ?", (box.num,))


def held(tables: Log, letters: Iterable[tuple[Mailbox, Letter]]) -> dict[tuple[int, int], bytes]:
    """What is waiting under these letters' IDs, by mailbox and tag, to compare them with.

    One of another size comes back empty, so that no more is read than was sent.
    """
    found = tables.query(
        "SELECT mailbox, tag, iif(length(data) = json_extract(value, '$[2]'), data, x'')"
        " FROM json_each(?) CROSS JOIN mail"
        " ON mailbox = json_extract(value, '$[0]') AND tag = json_extract(value, '$[1]')",
        (_json((box.num, letter.tag, len(letter.data)) for box, letter in letters),),
    )
    return {(box, tag): data for box, tag, data in found}


def append(
    txn: Transaction, letters: Sequence[tuple[Mailbox, Letter]], kept_until: int | None
) -> None:
    """Queue letters in order. With no `kept_until`, their retention is left to `date`."""
    # Starting from the time keeps a restored database from giving out a number again, which
    # would let an old acknowledgement remove new mail.
    floor, latest, dated = txn.now * _SEQ_PER_MS, kept_until or NEVER, kept_until is not None
    last: dict[int, int] = {}
    rows = []
    for box, (address, tag, data, expires_at, realm_id) in letters:
        last[box.num] = seq = max(last.get(box.num, box.last), floor) + 1
        rows.append((box.num, seq, tag, realm_id, min(expires_at, latest), dated, data))
        txn.mailed.add(address)
    txn.insert("mail", rows)


def page(
    tables: Log, box: Mailbox, after: int, now: int, count: int, room: int
) -> tuple[list[bytes], int, bool]:
    """Deliveries within a count and a size, but at least one; the last seq; whether more follow."""
    window = "FROM mail WHERE mailbox = ? AND seq > ? AND +expires_at > ? ORDER BY seq LIMIT ?"
    sql = f"SELECT seq, length(data) + 1 {window}"
    sizes = tables.query(sql, (box.num, after, now, count + 1)).fetchall()
    taken = _fitting([size for _, size in sizes[:count]], room)
    if not taken:
        return [], after, False
    found = tables.query(f"SELECT data {window}", (box.num, after, now, taken))
    return [data for (data,) in found], sizes[taken - 1][0], taken < len(sizes)


def remove_through(txn: Transaction, box: Mailbox, seq: int) -> Chunk:
    return _remove(txn, "mailbox = ? AND seq <= ? ORDER BY seq", box.num, seq)


def expire(txn: Transaction) -> Chunk:
    return _remove(txn, "expires_at <= ?", txn.now)


def date(txn: Transaction, kept_until: int) -> Chunk:
    """Start the retention of some of the mail that came while the clock was wrong."""
    sql = "UPDATE mail SET dated = 1, expires_at = min(expires_at, ?)"
    return _chunk(txn, sql, (kept_until,), "dated = 0", ())


def queue_welcomes(txn: Transaction, welcomes: Sequence[tuple[str, str, Json]]) -> None:
    """Queue each `(principal, device_id, Welcome)`, outside every quota, unless it is waiting."""
    letters = [
        Letter(
            (principal, device_id),
            tag_of(welcome["realm_id"], welcome["welcome_id"]),
            compact(dumps({"delivery_kind": "mls_welcome", "mls_welcome": welcome})),
            realm_id=welcome["realm_id"],
        )
        for principal, device_id, welcome in welcomes
    ]
    addresses = {letter.address for letter in letters}
    boxes = _by_address(txn.query(_NAMED, (_json(addresses),)))
    if missing := sorted(addresses - boxes.keys()):
        txn.insert("mailboxes (principal, device_id)", missing)
        boxes |= _by_address(txn.query(_NAMED, (_json(missing),)))
    new = {(boxes[each.address].num, each.tag): (boxes[each.address], each) for each in letters}
    for key, data in held(txn, new.values()).items():
        _, repeated = new.pop(key)
        if repeated.data != data:
            raise Refusal(Code.DUPLICATE_CONFLICT, "a welcome_id was used for another Welcome")
    append(txn, list(new.values()), NEVER)


def export_welcomes(tables: Log, realm_id: str, after: int = 0) -> Iterator[tuple[int, Json]]:
    """A Realm's waiting Welcomes, oldest first, each with the `after` that goes on from it."""
    sql = "SELECT rowid, data FROM mail WHERE realm_id = ? AND rowid > ? ORDER BY rowid"
    found = tables.query(sql, (realm_id, after))
    return ((place, loads(data)["mls_welcome"]) for place, data in found)


def import_welcomes(txn: Transaction, realm_id: str, welcomes: Iterable[Json]) -> None:
    """Queue what `export_welcomes` gave. Any that names another Realm is left out."""
    mine = [welcome for welcome in welcomes if welcome["realm_id"] == realm_id]
    queue_welcomes(txn, [(*_recipient(welcome), welcome) for welcome in mine])


def drop_welcomes(txn: Transaction, realm_id: str) -> None:
    txn.execute("DELETE FROM mail WHERE realm_id = ?", (realm_id,))


def census(tables: Log) -> list[tuple[int, int, int, int]]:
    """For each number of waiting messages: it, and those mailboxes' count, Welcomes and bytes."""
    sql = "SELECT waiting, count(*), sum(welcomes), sum(bytes) FROM mailboxes GROUP BY waiting"
    return tables.query(sql).fetchall()


def _remove(txn: Transaction, where: str, *values: int) -> Chunk:
    return _chunk(txn, "DELETE FROM mail", (), where, values)


def _chunk(
    txn: Transaction, change: str, given: Sequence[int], where: str, values: Sequence[int]
) -> Chunk:
    """Apply a statement to as much of the matching mail as one job should take on."""
    sql = f"SELECT rowid, length(data) FROM mail WHERE {where} LIMIT {_CHUNK_ROWS + 1}"
    found = txn.query(sql, values).fetchall()
    taken = _fitting([size for _, size in found[:_CHUNK_ROWS]], _CHUNK_BYTES)
    if taken:
        chosen = _json(rowid for rowid, _ in found[:taken])
        txn.execute(f"{change} WHERE rowid IN (SELECT value FROM json_each(?))", (*given, chosen))
    return Chunk(taken, taken < len(found))


def _fitting(sizes: Sequence[int], room: int) -> int:
    """How many of the first sizes fit in `room`. The first always does."""
    for count, size in enumerate(sizes):
        if (room := room - size) < 0:
            return max(count, 1)
    return len(sizes)


def _recipient(welcome: Json) -> Address:
    return principal_of(welcome["recipient_actor_id"]), welcome["recipient_endpoint"]["device_id"]


def _by_address(rows: Iterable[Any]) -> dict[Address, Mailbox]:
    return {(row[1], row[2]): Mailbox(*row) for row in rows}


def _json(items: Iterable[Any]) -> str:
    return orjson.dumps(list(items)).decode()  # Canonical JSON would not take a 64-bit tag.
