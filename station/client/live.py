"""Following one stream for good: its history, then a subscription, again after every break.

The place to resume from is the last verified Commit, which, unlike a cursor, never expires and
holds at any Station that serves the Realm. Whatever a subscription skips is fetched by a scan.
"""

import asyncio
import logging
import random
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TYPE_CHECKING

import aiohttp

from station.client import history, texts
from station.client.connection import Connection
from station.client.errors import Unreachable, Unverified, verifying
from station.client.results import Entry
from station.registry import defaults
from station.wire.canonical import Json, loads
from station.wire.commit import check_follows
from station.wire.refusal import Refusal, violation

if TYPE_CHECKING:
    from station.client.scope import Scope

log = logging.getLogger("station.client")

SUBSCRIBE = "/_arkret/self/committed-events/subscribe"
_MISSED_HEARTBEATS = 2.5


class Follower:
    def __init__(self, scope: Scope, after: int | None) -> None:
        self._scope = scope
        self._position = after
        self._commit_id: str | None = None  # Of the entry at that position, once one has come.
        self._pause = self._connection.options.backoff

    @property
    def _connection(self) -> Connection:
        return self._scope.client.connection

    async def entries(self) -> AsyncGenerator[Entry]:
        if self._position is None:
            self._position = await self._scope.head()
        while True:
            try:
                async with aclosing(self._session()) as entries:
                    async for entry in entries:
                        self._check(entry)
                        whole = await texts.complete(self._scope.blobs, entry)
                        self._position, self._commit_id = entry.position, entry.commit_id
                        yield whole
                failure: Exception = Unreachable("the Station ended the subscription")
            except (Unreachable, Refusal) as error:
                if isinstance(error, Refusal) and not error.retryable:
                    raise
                failure = error
            await self._wait(failure)

    async def _session(self) -> AsyncGenerator[Entry]:
        """If it ends as `unauthorized`, the next scan says so, unless the Realm has only moved."""
        scope = self._scope
        # Before subscribing too, so that no frames pile up behind a long history.
        async with aclosing(self._scan()) as entries:
            async for entry in entries:
                yield entry
        query = {"realm_ids": scope.realm.id, "stream_ids": scope.id}
        async with (
            self._connection.request("GET", SUBSCRIBE, params=query, retry=False) as response,
            aclosing(self._frames(response)) as batches,
        ):
            async for frames in batches:
                with verifying("a frame"):
                    kinds = {frame["kind"] for frame in frames}
                    views = [f["payload"] for f in frames if f["kind"] == "committed_event"]
                if "checkpoint" in kinds:
                    async with aclosing(self._scan()) as entries:
                        async for entry in entries:
                            yield entry
                else:
                    self._pause = self._connection.options.backoff
                for entry in await scope.verifier.entries(views):
                    if entry.position > self._next:
                        return
                    if entry.position == self._next:
                        yield entry

    @property
    def _next(self) -> int:
        assert self._position is not None
        return self._position + 1

    def _scan(self) -> AsyncGenerator[Entry]:
        start = self._position if self._next else None
        return history.read(self._scope.verifier, self._scope.ref, start, None, False, None)

    def _check(self, entry: Entry) -> None:
        """Only a scan may skip positions, and it has checked that they lie below the floor."""
        with verifying("an entry"):
            if entry.commit["stream_ref"] != self._scope.ref:
                raise violation("it is a Commit of another stream")
            if self._commit_id and entry.position == self._next:
                check_follows(entry.commit, self._next - 1, self._commit_id)

    async def _frames(self, response: aiohttp.ClientResponse) -> AsyncGenerator[list[Json]]:
        """The frames that have arrived together. Silence for too long means a dead link."""
        with verifying("the subscription"):
            stated = response.headers.get("Heartbeat-Ms")
            beat = int(stated) / 1000 if stated else defaults().subscriptions.heartbeat
        buffer, most = bytearray(), defaults().limits.json_body_bytes
        while True:
            try:
                async with asyncio.timeout(beat * _MISSED_HEARTBEATS):
                    chunk = await response.content.readany()
            except TimeoutError:
                raise Unreachable(f"no heartbeat from {self._connection.url}") from None
            if not chunk:
                return
            lines, newline, rest = chunk.rpartition(b"\n")
            if newline:
                with verifying("a frame"):
                    frames = [loads(line) for line in (bytes(buffer) + lines).split(b"\n") if line]
                buffer.clear()
                yield frames
            buffer += rest
            if len(buffer) > most:
                raise Unverified(f"a frame is over {most} bytes")

    async def _wait(self, failure: Exception) -> None:
        hint = failure.retry_after_ms if isinstance(failure, Refusal) else None
        pause = hint / 1000 if isinstance(hint, int) else random.uniform(0.5, 1) * self._pause
        self._pause = min(2 * self._pause, self._connection.options.max_backoff)
        log.info("subscribing again in %.2f s: %s", pause, failure)
        await asyncio.sleep(pause)
