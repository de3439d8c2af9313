"""Whole Realms in memory, for the reads that need every row. A cache, limited in bytes."""

import asyncio
from collections import OrderedDict
from dataclasses import dataclass

from station.authority.core import Core
from station.realm.projection import Projection
from station.realm.visibility import Viewer
from station.registry import MIB
from station.store.realms import Header, StoredRealm, Tables
from station.store.writer import Durable
from station.wire.refusal import not_found

_MEMORY_PER_BYTE = 4  # What a byte of snapshot takes once its rows are objects, some parsed.
_MEMORY_PER_REALM = 16384


@dataclass(slots=True)
class Cached:
    """A Realm as of `seq`. It changes whenever the event loop runs, so don't await while in it."""

    header: Header
    state: Projection
    seq: int

    @property
    def footprint(self) -> int:
        return _MEMORY_PER_REALM + _MEMORY_PER_BYTE * self.state.weight

    def advance(self, durable: Durable) -> None:
        for draft, records in durable.landed:
            if draft.realm_id == self.header.id and records[-1].seq > self.seq:
                self.state.merge(draft)
                self.seq = records[-1].seq


def held(tables: Tables, realm_id: str) -> StoredRealm:
    """A Realm, for a caller that may see all of it."""
    realm = tables.realm(realm_id)
    if realm is None:
        raise not_found("Realm")
    return realm


def open_realm(tables: Tables, realm_id: str, peer: str) -> tuple[StoredRealm, Viewer]:
    """A stored Realm and what `peer` may see of it. Outsiders are told that there is none."""
    realm = tables.realm(realm_id)
    if realm is None or not (viewer := Viewer(realm, peer)).member:
        raise not_found("Realm")
    return realm, viewer


class Projections:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._budget = core.settings.database.projection_cache_mb * MIB
        self._cached: OrderedDict[str, Cached] = OrderedDict()
        self._loading = asyncio.Lock()  # One at a time, which bounds memory and repeated work.
        self._missed: list[Durable] | None = None  # What became durable during a load.
        core.sequencer.listeners.append(self._hear)

    async def open(self, realm_id: str, peer: str) -> tuple[Cached, Viewer]:
        """The Realm with every acknowledged write in it, and what `peer` may see of it."""
        cached = self._cached.get(realm_id)
        if cached is None:
            await self._core.read(lambda tables: open_realm(tables, realm_id, peer))
            async with self._loading:
                while (cached := self._cached.get(realm_id)) is None:
                    await self._load(realm_id)
        self._cached.move_to_end(realm_id)
        viewer = Viewer(cached.state, peer)
        if not viewer.member:
            raise not_found("Realm")
        return cached, viewer

    async def _load(self, realm_id: str) -> None:
        def load(tables: Tables) -> Cached:
            realm = held(tables, realm_id)
            return Cached(realm.header, realm.project(), tables.last()[0])

        missed: list[Durable] = []
        self._missed = missed
        try:
            cached = await self._core.read(load)
        finally:
            self._missed = None
        if not any(realm_id in durable.altered for durable in missed):
            for durable in missed:
                cached.advance(durable)
            self._cached[realm_id] = cached
            self._trim()

    def _hear(self, durable: Durable) -> None:
        if self._missed is not None:
            self._missed.append(durable)
        if self._cached:
            for realm_id in durable.altered:
                self._cached.pop(realm_id, None)
            touched = {draft.realm_id for draft, _ in durable.landed} & self._cached.keys()
            for realm_id in touched:
                self._cached[realm_id].advance(durable)
            if touched:
                self._trim()

    def _trim(self) -> None:
        """The latest stays even if it is over the limit alone: a snapshot's budget bounds it."""
        total = sum(cached.footprint for cached in self._cached.values())
        while total > self._budget and len(self._cached) > 1:
            total -= self._cached.popitem(last=False)[1].footprint
