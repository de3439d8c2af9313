"""What SQLite's errors mean to a caller."""

import sqlite3

from station.registry import Settings
from station.store.transaction import out_of_room
from station.wire.refusal import Code, Refusal


def code_of(error: sqlite3.Error) -> int:
    """The primary result code, or 0 for an error that did not come from SQLite itself."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def is_damage(error: sqlite3.Error) -> bool:
    return code_of(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def is_fault(error: BaseException) -> bool:
    """Whether the storage failed, as opposed to the statement being wrong."""
    return isinstance(error, sqlite3.Error) and code_of(error) not in (
        0,
        sqlite3.SQLITE_ERROR,
        sqlite3.SQLITE_CONSTRAINT,
        sqlite3.SQLITE_TOOBIG,
        sqlite3.SQLITE_MISMATCH,
    )


def unavailable(detail: str, settings: Settings, reason: str | None = None) -> Refusal:
    hint = int(settings.storage.retry_after * 1000)
    return Refusal(Code.TEMPORARILY_UNAVAILABLE, detail, reason=reason, retry_after_ms=hint)


def refusal_for(error: sqlite3.Error, settings: Settings) -> Refusal:
    if code_of(error) == sqlite3.SQLITE_FULL:
        return out_of_room("the Station's disk is full", settings)
    if is_damage(error):
        detail = "the Station's database is damaged: its operator should run `station verify`"
        return unavailable(detail, settings, "storage_damaged")
    return unavailable(f"the Station's storage failed: {error}", settings, "storage_failed")
