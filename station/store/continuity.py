"""What keeps a Station that has gone back in time from signing a position twice."""

from typing import TYPE_CHECKING

from station.store.realms import Standing
from station.wire.event import Event
from station.wire.refusal import precondition
from station.wire.times import millis, timestamp

if TYPE_CHECKING:
    from station.store.log import Log
    from station.store.transaction import Transaction

SCHEMA = """
CREATE TABLE continuity (
    -- Transactions that changed a Realm's standing. Signing a handoff is one, and has no Commit.
    changes INTEGER NOT NULL,
    restored_at INTEGER NOT NULL  -- when the database was last found to be an old copy, or 0
);
INSERT INTO continuity VALUES (0, 0);
"""


def changes(log: Log) -> int:
    return int(log.query("SELECT changes FROM continuity").fetchone()[0])


def count_change(txn: Transaction) -> None:
    txn.execute("UPDATE continuity SET changes = changes + 1")


def restored_at(log: Log) -> int:
    return int(log.query("SELECT restored_at FROM continuity").fetchone()[0])


def note_restore(txn: Transaction, at: int) -> int:
    """Close every Realm that this Station could sign for. Returns how many there were."""
    # The high-water mark falls back to this copy, so `changes` leaps past that of every other.
    txn.execute(
        "UPDATE continuity SET restored_at = max(restored_at + 1, ?1),"
        " changes = max(changes + 1, ?1)",
        (at,),
    )
    sql = "UPDATE realms SET standing = ? WHERE standing IN (?, ?)"
    return txn.execute(sql, (Standing.RESTORED, Standing.GOVERNING, Standing.MOVING)).rowcount


def check_new(txn: Transaction, genesis: Event) -> None:
    """Refuse to create a Realm that this Station may have created before, and then lost."""
    if txn.restored_at and millis(genesis.json["created_at"]) <= txn.restored_at:
        raise precondition(
            "genesis_before_restore",
            f"this Station was restored at {timestamp(txn.restored_at)}, and may have lost a Realm "
            "whose genesis is dated before that: check your clock, and create a new Realm",
        )
