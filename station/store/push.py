"""Push targets, and the routes that govern them.

Registering at a gateway makes a target. A target that no route names is woken; one that routes
name is woken while any of them holds, and goes when the last of them ends.
"""

from typing import TYPE_CHECKING, NamedTuple

from station.store.mail import Address

if TYPE_CHECKING:
    from station.store.log import Log
    from station.store.transaction import Transaction

SCHEMA = """
CREATE TABLE push_targets (
    principal TEXT NOT NULL,
    device_id TEXT NOT NULL,
    registration TEXT NOT NULL,  -- stays the same when target_id is rotated
    target_id TEXT NOT NULL,
    gateway TEXT NOT NULL,
    expires_at INTEGER NOT NULL,
    PRIMARY KEY (principal, device_id, registration)
) WITHOUT ROWID;
CREATE INDEX push_targets_expiry ON push_targets (expires_at);

-- A route that has ended keeps its row, for its revision.
CREATE TABLE push_routes (
    principal TEXT NOT NULL,
    device_id TEXT NOT NULL,
    name TEXT NOT NULL,
    revision INTEGER NOT NULL,
    event_id TEXT NOT NULL,  -- of the Event that made this revision
    registration TEXT,  -- NULL, like expires_at, once it has ended
    expires_at INTEGER,
    PRIMARY KEY (principal, device_id, name)
) WITHOUT ROWID;
CREATE INDEX push_routes_active ON push_routes (principal, device_id, registration)
    WHERE registration IS NOT NULL;
CREATE INDEX push_routes_expiry ON push_routes (expires_at) WHERE expires_at IS NOT NULL;
"""

_DEVICE = "principal = ? AND device_id = ?"
_REGISTRATION = f"{_DEVICE} AND registration = ?"
_END = "UPDATE push_routes SET registration = NULL, expires_at = NULL"
_AWAKE = """
target.expires_at > ?1 AND coalesce((
    SELECT max(route.expires_at) > ?1 FROM push_routes AS route INDEXED BY push_routes_active
    WHERE (route.principal, route.device_id) = (target.principal, target.device_id)
        AND route.registration = target.registration
), TRUE)"""
_SWEEP_ROWS = 500


class Target(NamedTuple):
    principal: str
    device_id: str
    registration: str
    target_id: str
    gateway: str
    expires_at: int


class Route(NamedTuple):
    principal: str
    device_id: str
    name: str
    revision: int
    event_id: str
    registration: str | None
    expires_at: int | None


def any_targets(tables: Log) -> bool:
    return bool(tables.query("SELECT 1 FROM push_targets LIMIT 1").fetchall())


def of_device(tables: Log, address: Address, now: int) -> list[Target]:
    """A device's targets that are to be woken."""
    sql = f"SELECT * FROM push_targets AS target WHERE {_AWAKE} AND {_DEVICE}"
    return [Target(*row) for row in tables.query(sql, (now, *address))]


def of_realm(tables: Log, realm: int, now: int) -> list[Target]:
    """The targets to be woken of all who have a membership row in a Realm, in any state."""
    found = tables.query(
        "SELECT target.* FROM rows CROSS JOIN push_targets AS target ON principal = key"
        f" WHERE {_AWAKE} AND realm = ? AND kind = 'member_state'",
        (now, realm),
    )
    return [Target(*row) for row in found]


def route(tables: Log, address: Address, name: str) -> Route | None:
    sql = f"SELECT * FROM push_routes WHERE {_DEVICE} AND name = ?"
    found = tables.query(sql, (*address, name)).fetchone()
    return Route(*found) if found else None


def active_routes(tables: Log, address: Address, now: int) -> list[Route]:
    sql = (
        "SELECT * FROM push_routes INDEXED BY push_routes_active"
        f" WHERE {_DEVICE} AND registration IS NOT NULL AND expires_at > ? ORDER BY name"
    )
    return [Route(*row) for row in tables.query(sql, (*address, now))]


def put_target(txn: Transaction, target: Target) -> None:
    txn.execute("INSERT OR REPLACE INTO push_targets VALUES (?, ?, ?, ?, ?, ?)", target)


def drop_target(txn: Transaction, address: Address, registration: str) -> None:
    """Remove a target, and end the routes that name it."""
    txn.execute(f"DELETE FROM push_targets WHERE {_REGISTRATION}", (*address, registration))
    txn.execute(f"{_END} WHERE {_REGISTRATION}", (*address, registration))


def put_route(txn: Transaction, new: Route, old: Route | None) -> None:
    txn.execute("INSERT OR REPLACE INTO push_routes VALUES (?, ?, ?, ?, ?, ?, ?)", new)
    if old and old.registration:
        named = old.principal, old.device_id, old.registration
        if not txn.query(f"SELECT 1 FROM push_routes WHERE {_REGISTRATION}", named).fetchall():
            txn.execute(f"DELETE FROM push_targets WHERE {_REGISTRATION}", named)


def drop_device(txn: Transaction, address: Address) -> None:
    for table in ("push_targets", "push_routes"):
        txn.execute(f"DELETE FROM {table} WHERE {_DEVICE}", address)


def lapse(txn: Transaction, address: Address | None = None) -> bool:
    """End some of what has expired, or all that has of one device. Says if there may be more."""
    where = f"expires_at <= ?{f' AND {_DEVICE}' if address else ''} LIMIT {_SWEEP_ROWS}"
    values = txn.now, *(address or ())
    routes = txn.query(f"SELECT * FROM push_routes WHERE {where}", values).fetchall()
    for old in map(Route._make, routes):
        put_route(txn, old._replace(registration=None, expires_at=None), old)
    targets = txn.query(f"SELECT * FROM push_targets WHERE {where}", values).fetchall()
    for target in map(Target._make, targets):
        drop_target(txn, (target.principal, target.device_id), target.registration)
    return _SWEEP_ROWS in (len(routes), len(targets))
