"""What a handler is given: one request, its caller, and the Station that it came to."""

import asyncio
from collections.abc import Awaitable, Mapping
from typing import TYPE_CHECKING, Any

from aiohttp import web

from station.admission.buckets import BucketName
from station.api.connection import Connection
from station.api.names import is_forwarded
from station.registry import Settings
from station.wire.keys import did_of
from station.wire.refusal import denied

if TYPE_CHECKING:
    from station.api.door import Door
    from station.api.operation import Operation
    from station.authority import Authority


class Call:
    """A handler starts with a slot, and keeps it until it returns or calls `release`."""

    operation: Operation
    params: Mapping[str, str]  # The path's {name} segments.
    peer = ""  # The session's DID core; empty on a public operation called without one.
    json: Any = None  # The body as parsed,
    body: Any = None  # and as the operation's request type.
    query: Any = None
    size = 0  # The body's bytes as sent, which its canonical bytes never exceed.
    bucket: BucketName | None = None  # The first one charged.
    account = ""  # Whose slots and buckets are used: the peer's, or else the address's.
    forwarded_group: str | None = None  # The address that a proxy's request counts against.
    _admitted = False

    def __init__(self, door: Door, request: web.BaseRequest, connection: Connection) -> None:
        self.door = door
        self.authority: Authority = door.authority
        self.settings: Settings = door.settings
        self.request = request
        self.connection = connection

    def charge(self, bucket: BucketName, cost: int = 1) -> None:
        """Take tokens from one of the caller's buckets, or refuse."""
        self.bucket = self.bucket or bucket
        if (tokens := self.door.buckets.get(bucket)) is not None:
            tokens.charge(self.account, cost)

    @property
    def is_creator(self) -> bool:
        """Whether the caller may take up storage without belonging to a Realm here."""
        creators = self.settings.access.creators
        if creators == "local":
            return self.door.local and not is_forwarded(self.request)
        return creators == "anyone" or self.peer in creators

    def require_creator(self) -> None:
        if not self.is_creator:
            raise denied(
                "this key may not create anything on this Station; to allow it, its operator "
                f'adds under [access] in station.toml: creators = ["{did_of(self.peer)}"]',
                "not_a_creator",
            )

    @property
    def base_url(self) -> str:
        """The Station's URL for this caller, with any path prefix and no final slash."""
        return self.door.names.base_url(self.request)

    def release(self) -> None:
        """Give up the slot. Do so before waiting on the client, as in reading an upload."""
        if self._admitted:
            self._admitted = False
            self.door.slots.release(self.account)

    def try_admit(self) -> bool:
        """Take a slot if one is free now."""
        self._admitted = self._admitted or self.door.slots.take(self.account)
        return self._admitted

    async def admit(self) -> None:
        """Take a slot, waiting in line if need be, or refuse."""
        if not self.try_admit():
            with self.connection.cancel_on_departure():
                await self.door.slots.wait(self.account)
            self._admitted = True

    async def park(self, event: Awaitable[object], timeout: float | None = None) -> bool:
        """Give up the slot and wait for `event`; `admit` takes one again.

        Returns False, having cancelled `event`, if the time runs out or the Station shuts down.
        The handler is cancelled if the client leaves.
        """
        self.release()
        scope = asyncio.timeout(0 if self.door.closing else timeout)
        self.door.parked.add(scope)
        try:
            async with scope:
                with self.connection.cancel_on_departure():
                    await event
        except TimeoutError:
            if not scope.expired():
                raise
        finally:
            self.door.parked.discard(scope)
            if asyncio.iscoroutine(event):
                event.close()  # It was never started if the client had already left.
        return not scope.expired()
