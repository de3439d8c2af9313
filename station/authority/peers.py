"""Calling other Stations. Only those that the operator has named, with a URL, are ever called."""

import asyncio
import logging
import random
from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager
from typing import Any

import msgspec
lazy from aiohttp import ClientResponse

from station import registry
from station.authority.core import Core
from station.wire import cbor, keys, schema
from station.wire.canonical import Json, dumps, parse
from station.wire.refusal import Code, Refusal, precondition, too_large
lazy from station.client.connection import Connection
lazy from station.client.errors import Unverified

log = logging.getLogger(__name__)


CBOR_TYPE = "application/cbor"
_JSON = {"Content-Type": "application/json"}


class Peers:
    def __init__(self, core: Core) -> None:
        self._core = core
        self.urls = {peer.id: peer.url for peer in core.settings.access.peers}
        self._connections: dict[str, Connection] = {}

    def named(self, name: str) -> str:
        """The ID of the peer that a did:key, a DID core or a URL stands for."""
        for peer_id, url in self.urls.items():
            if url and name.rstrip("/") in (peer_id, keys.did_of(peer_id), url.rstrip("/")):
                return peer_id
        raise precondition(
            "peer_unknown",
            f"{name[:200]} is not a peer with a URL; add it under [access] in station.toml, as "
            'peers = [{ id = "did:key:...", url = "https://..." }], and restart the Station',
        )

    def _connection(self, peer_id: str) -> Connection:
        """It waits out a rate limit, and gives up early on the rest, for its user to report."""
        if peer_id not in self._connections:
            url, core = self.urls[self.named(peer_id)], self._core
            options = msgspec.structs.replace(core.settings.client, retries=1)
            self._connections[peer_id] = Connection(url, core.key, peer_id, options)
        return self._connections[peer_id]

    async def call[T](self, peer_id: str, path: str, body: Json, shape: type[T]) -> T:
        """Send JSON to a peer, and hold its answer, in JSON or CBOR, to a type."""
        limits, data = registry.defaults().limits, bytearray()
        async with self._post(peer_id, path, body) as response:
            while chunk := await response.content.readany():
                data += chunk
                if len(data) > limits.http_content_bytes:
                    raise too_large("its answer", "http_content_bytes", limits.http_content_bytes)
        value: Any
        if response.content_type == CBOR_TYPE:
            value = cbor.loads(
                bytes(data),
                max_bytes=limits.http_content_bytes,
                max_depth=limits.nesting_depth,
                max_items=limits.cbor_container_items,
            )
        else:
            value = parse(bytes(data), limits) if data else None
        return schema.convert(value, shape, "the peer's answer")

    async def stream(self, peer_id: str, path: str, body: Json) -> AsyncGenerator[bytes]:
        async with self._post(peer_id, path, body) as response:
            while chunk := await response.content.readany():
                yield chunk

    def _post(
        self, peer_id: str, path: str, body: Json
    ) -> AbstractAsyncContextManager[ClientResponse]:
        return self._connection(peer_id).request("POST", path, data=dumps(body), headers=_JSON)

    async def close(self) -> None:
        for connection in self._connections.values():
            await connection.close()


def as_refusal(failure: Exception) -> Refusal:
    """Whatever went wrong in work with a peer, in a form to pass on."""
    if isinstance(failure, Refusal):
        return failure
    if isinstance(failure, Unverified):
        return precondition("peer_unverified", str(failure))
    if isinstance(failure, OSError):
        return Refusal(Code.TEMPORARILY_UNAVAILABLE, str(failure) or "the peer stopped answering")
    log.error("work with a peer failed", exc_info=failure)
    return Refusal(Code.INTERNAL_ERROR, "the Station failed; its log has the cause")


class Patience:
    """The pauses of work that is never given up. `failure` is the last, until a success."""

    def __init__(self, core: Core, work: str) -> None:
        self._options = core.settings.client
        self._work = work
        self._pause = 0.0
        self.failure: Refusal | None = None

    def succeeded(self) -> None:
        if self.failure:
            log.info("%s goes on", self._work)
        self.failure, self._pause = None, 0.0

    async def failed(self, failure: Refusal) -> None:
        if self.failure is None or self.failure.code != failure.code:
            log.warning("%s is held up, and will be tried again: %r", self._work, str(failure))
        self.failure = failure
        self._pause = min(max(2 * self._pause, self._options.backoff), self._options.max_backoff)
        await asyncio.sleep(random.uniform(self._pause / 2, self._pause))
