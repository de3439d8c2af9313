"""Bodies in both directions, with bounded memory however many are large and however slow."""

import asyncio
import errno
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import IO

from aiohttp import StreamReader

from station.admission.budget import ByteBudget
from station.admission.slots import overloaded
from station.api.connection import Connection
from station.registry import KIB, MIB, Settings
from station.wire.refusal import Code, Refusal, too_large

# What is handed to a transport at a time, and so about what a stalled reader pins there.
SLICE = 256 * KIB


class Spool:
    """A nameless file in the data folder, which leaves nothing behind after a crash."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.size = 0

    def read_all(self) -> bytes:
        self.file.seek(0)
        return self.file.read()


class Bodies:
    def __init__(self, settings: Settings, folder: Path, max_spools: int) -> None:
        performance = settings.performance
        self._settings = settings
        self._folder = folder
        self._free_spools = max_spools
        self.small = performance.small_body_kb * KIB
        self.spooled = 0
        self.incoming = ByteBudget(int(performance.body_budget_mb * MIB))
        # Apart, so that clients that read slowly can't keep others' requests waiting.
        self.outgoing = ByteBudget(self.incoming.size)
        # Apart too, so that clients that send slowly can only send others by way of the disk.
        self.middling = ByteBudget(self.incoming.size // 8)

    def hold(self, length: int) -> bool:
        """Take memory for a body that would cost more to spool than to serve, if there is room."""
        fits = self.small < length <= min(SLICE, self.middling.size)
        return fits and self.middling.take(length)

    def check_length(self, length: int) -> None:
        if length > (most := self._settings.limits.http_content_bytes):
            raise too_large("the body", "http_content_bytes", most)

    async def read_start(self, content: StreamReader) -> bytes:
        """A small body whole; of a larger one, more than `small` bytes."""
        data = bytearray()
        while len(data) <= self.small and (chunk := await content.readany()):
            data += chunk
            self.check_length(len(data))
        return bytes(data)

    @asynccontextmanager
    async def read_large(
        self, start: bytes, content: StreamReader, connection: Connection
    ) -> AsyncIterator[Spool]:
        """Spool the rest of a body, then hold its share of memory for the whole block."""
        with self._spool() as spool:
            chunk = start
            while chunk:
                self.check_length(spool.size + len(chunk))
                await self._append(spool, chunk)
                chunk = await self.read_start(content)
            try:
                async with asyncio.timeout(self._settings.admission_control.acquire_timeout):
                    with connection.cancel_on_departure():
                        await self.incoming.acquire(spool.size)
            except TimeoutError:
                raise overloaded(self._settings, "server at capacity", "body_budget_mb") from None
            try:
                yield spool
            finally:
                self.incoming.release(spool.size)

    async def slices(self, body: bytes) -> AsyncGenerator[bytes]:
        """A large answer, from memory while that has room, and else by way of the disk."""
        size = len(body)
        if not self.outgoing.take(size):
            # An answer must go out even when the disk is full, so that falls back on memory.
            with suppress(Refusal), self._spool() as spool:
                await self._append(spool, body)
                body = b""
                spool.file.seek(0)
                while chunk := await asyncio.to_thread(spool.file.read, SLICE):
                    yield chunk
                return
            self.outgoing.held += size
        try:
            for start in range(0, size, SLICE):
                yield body[start : start + SLICE]
        finally:
            self.outgoing.release(size)

    @contextmanager
    def _spool(self) -> Iterator[Spool]:
        if not self._free_spools:
            raise overloaded(self._settings, "too many large bodies at once")
        with self._disk_errors():
            spool = Spool(tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
        self._free_spools -= 1
        try:
            yield spool
        finally:
            self._free_spools += 1
            self.spooled -= spool.size
            with suppress(OSError):
                spool.file.close()

    async def _append(self, spool: Spool, data: bytes) -> None:
        if self.spooled + len(data) > self._settings.performance.spool_mb * MIB:
            raise overloaded(self._settings, "too many large bodies at once", "spool_mb")
        self.spooled += len(data)
        spool.size += len(data)

        def write() -> None:
            spool.file.write(data)
            spool.file.flush()

        with self._disk_errors():
            await asyncio.to_thread(write)

    @contextmanager
    def _disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            refusal = overloaded(self._settings, f"cannot hold a large body: {error.strerror}")
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                refusal.code = Code.INSUFFICIENT_STORAGE
            raise refusal from None
