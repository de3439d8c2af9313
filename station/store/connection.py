"""An aiosqlite connection that runs a whole transaction in one hop to its thread."""

import asyncio
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import aiosqlite

_STATEMENTS = 1024  # Prepared statements kept: each busy stream's table needs a few.


class Connection:
    """One SQLite connection on its own thread. It runs one function at a time."""

    def __init__(self, path: Path, *, read_only: bool, busy_timeout: float) -> None:
        self._native: _Native | None = None
        self._opening: asyncio.Future[Any] | None = None

        def factory(*args: Any, **options: Any) -> _Native:
            self._native = _Native(*args, **options)
            return self._native

        # A URI, because `mode` keeps SQLite from making an empty file in a lost one's place.
        self._hop = aiosqlite.connect(
            f"{path.absolute().as_uri()}?mode={'ro' if read_only else 'rw'}",
            uri=True,
            timeout=busy_timeout,
            isolation_level=None,
            cached_statements=_STATEMENTS,
            factory=factory,
        )

    async def open(self) -> Self:
        # Cancelled midway, aiosqlite would open the file and never close it.
        self._opening = asyncio.ensure_future(self._hop)
        await asyncio.shield(self._opening)
        return self

    async def close(self) -> None:
        if self._opening and not self._opening.done():
            await asyncio.wait([self._opening])
        await self._hop.close()

    async def run[T](self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Run `work`, which issues its own BEGIN and COMMIT. Cancelling does not stop it."""
        assert self._native is not None
        results: list[T] = []
        self._native.staged.append(lambda db: results.append(work(db)))
        await self._hop.commit()
        return results.pop()


class _Native(sqlite3.Connection):
    """Makes aiosqlite's `commit` hop carry the staged transaction, from BEGIN on.

    A hop for each statement would cost ten times as much, and let transactions interleave.
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.staged: list[Callable[[sqlite3.Connection], None]] = []

    def commit(self) -> None:
        self.staged.pop(0)(self)
