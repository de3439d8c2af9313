"""What a retention policy needs to know of the log."""

from station.realm.history import POLICY
from station.realm.messages import CREATE
from station.store.log import Log
from station.store.realms import Standing


def pruning_realms(tables: Log) -> list[str]:
    """The Realms governed here whose policy has a maximum."""
    found = tables.query(
        "SELECT id FROM realms CROSS JOIN rows ON rows.realm = num AND kind = ? AND key = ''"
        " WHERE standing = ? AND instr(CAST(data AS TEXT), '\"max_')",
        (POLICY, Standing.GOVERNING),
    )
    return [realm_id for (realm_id,) in found]


def messages(tables: Log, stream: int, start: int, stop: int) -> list[tuple[int, str]]:
    """The position and the time of each message in a range, be it erased or not."""
    return tables.query(
        "SELECT position, json_extract(CAST(entry AS TEXT), '$.commit.committed_at')"
        f" FROM stream_{stream} WHERE position >= ? AND position < ? AND ? = coalesce("
        " json_extract(CAST(stub AS TEXT), '$.kind'),"
        " json_extract(CAST(entry AS TEXT), '$.event.kind')) ORDER BY position",
        (start, stop, CREATE),
    ).fetchall()
