"""Serving a Realm to the peers that mirror it, and knowing how far each has got."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from station.authority import cargo
from station.authority.core import Core
from station.authority.projections import held
from station.realm.policies import title_of
from station.registry import MIB
from station.store import blobs, mirroring, replica
from station.store.mirroring import Ack
from station.store.realms import Standing, StoredRealm, Tables
from station.store.writer import Durable
from station.wire import cbor, schema
from station.wire.canonical import Json, dumps
from station.wire.refusal import Refusal, denied, not_found
from station.wire.schema import Closed

LOG = "/_station/mirror/log"
ACK = "/_station/mirror/ack"
COMMITS = "/_station/mirror/commits"
BLOB = "/_station/mirror/blob"
REALMS = "/_station/mirror/realms"

_PAGE_BYTES = 2 * MIB  # A page ends with the item that passes this.


class Place(Closed, frozen=True):
    """A Commit. Copies of a Realm's log have one order, so it is a cursor at any of them."""

    stream: str
    position: schema.Counter
    commit_id: str
    seq: schema.Counter = 0  # Its sequence number at the source, if known, which saves a search.


class Extent(Closed, frozen=True):
    """How much of a Realm a Station holds. Any change to the Realm changes this."""

    commits: schema.Counter
    generation: schema.Counter
    last_upload: schema.Counter
    blob_bytes: schema.Counter


class Page(Closed, frozen=True):
    records: list[Any] | None  # None if the source does not hold the Commit to go on from.
    end: Place  # The last record's, and else the source's own last.
    more: bool
    transitions: list[bytes]
    extent: Extent
    doubtful: bool  # The source may have lost things, so what it lacks was not deleted.


def extent_of(realm: StoredRealm) -> Extent:
    tables, realm_id = realm.tables, realm.realm_id
    return Extent(
        mirroring.commits(tables, realm_id),
        realm.header.governor.generation,
        mirroring.last_upload(tables, realm_id),
        blobs.usage(tables, realm_id),
    )


def place_at(realm: StoredRealm, stream_id: str, position: int, seq: int = 0) -> Place:
    return Place(
        stream_id, position, replica.commit_at(realm, stream_id, position)["commit_id"], seq
    )


def last_place(realm: StoredRealm) -> Place:
    return place_at(realm, *mirroring.last_place(realm))


def holds(realm: StoredRealm, place: Place) -> bool:
    stream = realm.stream(place.stream)
    if stream is None or place.position > stream.position:
        return False
    return place_at(realm, place.stream, place.position).commit_id == place.commit_id


class Feed:
    def __init__(self, core: Core) -> None:
        self._core = core
        # Saving each acknowledgement would add a sync to every write, and a lost one costs nothing.
        self._latest: dict[tuple[str, str], Ack | None] = {}
        self._news: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        core.sequencer.listeners.append(self._hear)
        core.sweeps.append(self._save)

    async def page(self, realm_id: str, after: Place | None) -> bytes:
        """The whole log, hidden streams and stubs included, from after a Commit."""
        most = self._core.settings.limits.scan_page_commits

        def read(tables: Tables) -> bytes:
            realm = held(tables, realm_id)
            last, num = last_place(realm), realm.header.num
            records, end, more = None, last, False
            if after is None or holds(realm, after):
                seq = after and mirroring.seq_of(realm, after.stream, after.position, after.seq)
                found = replica.page(tables, num, seq or 0, most, _PAGE_BYTES)
                records = [record for _, record in found]
                if found:
                    seq, entry = next(tables.after(num, found[-1][0] - 1, 1))
                    end = place_at(realm, tables.names(entry.stream)[1], entry.position, seq)
                    more = end.commit_id != last.commit_id
            transitions = [dumps(transition) for transition in realm.transitions()]
            doubtful = realm.header.standing in (Standing.RESTORED, Standing.FORKED)
            return _encode(Page(records, end, more, transitions, extent_of(realm), doubtful))

        return await self._core.read(read)

    async def part(self, realm_id: str, peer: str, name: str, after: Any) -> bytes:
        part = cargo.PARTS[name]
        after = schema.convert(after, part.cursor, "$.after")
        most = self._core.settings.limits.scan_page_commits

        def read(tables: Tables) -> bytes:
            realm, leaving = held(tables, realm_id), mirroring.handoff(tables, realm_id)
            if part.private and not (leaving and leaving.peer == peer):
                raise denied(f"only the Station that the Realm is handed to gets its {name}")
            items, cursor, room = [], after, _PAGE_BYTES
            for cursor, item in part.export(realm, after):
                items.append(item)
                room -= len(cbor.dumps(item))
                if room <= 0 or len(items) == most:
                    return _encode(cargo.Load(items, cursor, more=True))
            return _encode(cargo.Load(items, cursor, more=False))

        return await self._core.read(read)

    async def commits(self, realm_id: str, positions: dict[str, int]) -> list[Json]:
        """Each stream's Commit at a position, or its head if that comes first."""

        def read(tables: Tables) -> list[Json]:
            realm = held(tables, realm_id)
            return [
                replica.commit_at(realm, stream.id, min(position, stream.position))
                for stream_id, position in positions.items()
                if (stream := realm.stream(stream_id)) and stream.position >= 0
            ]

        return await self._core.read(read)

    async def blob_size(self, realm_id: str, blob_ref: str) -> int:
        for upload in await self._core.read(lambda tables: blobs.uploads_of(tables, blob_ref)):
            if upload.realm_id == realm_id:
                return upload.size
        raise not_found("Blob")

    async def realms(self) -> list[Json]:
        def read(tables: Tables) -> list[Json]:
            return [summary(StoredRealm(tables, header)) for header in tables.headers()]

        return await self._core.read(read)

    async def news(self, realm_id: str, seen: Extent | None) -> asyncio.Event:
        """An event that is set once the Realm has moved on from `seen`."""
        news = self._news.setdefault(realm_id, asyncio.Event())
        if await self._core.read(lambda tables: extent_of(held(tables, realm_id))) != seen:
            news = asyncio.Event()
            news.set()
        return news

    async def acknowledge(self, realm_id: str, peer: str, commits: int | None) -> None:
        """Note how many Commits a peer holds, or with None that it has stopped mirroring."""
        name = (realm_id, peer)
        known = name in self._latest
        self._latest[name] = None if commits is None else Ack(commits, self._core.clock.now())
        if not known or commits is None:
            with suppress(Refusal):
                change = {name: self._latest[name]}
                await self._core.write(partial(mirroring.keep_acks, changes=change))

    def acks(self, tables: Tables) -> dict[tuple[str, str], Ack]:
        """By Realm and peer, for those that are still named as peers."""
        named = {peer.id for peer in self._core.settings.access.peers}
        merged = {**mirroring.acks(tables), **self._latest}
        return {name: ack for name, ack in merged.items() if ack and name[1] in named}

    async def _save(self) -> None:
        if self._latest:
            await self._core.write(partial(mirroring.keep_acks, changes=dict(self._latest)))

    def _hear(self, durable: Durable) -> None:
        if self._news:
            for realm_id in durable.altered.union(draft.realm_id for draft, _ in durable.landed):
                if news := self._news.pop(realm_id, None):
                    news.set()


def summary(realm: StoredRealm) -> Json:
    return {
        "realm_id": realm.realm_id,
        "title": title_of(realm),
        "standing": realm.header.standing.value,
        "commits": mirroring.commits(realm.tables, realm.realm_id),
    }


def _encode(answer: Page | cargo.Load) -> bytes:
    return cbor.dumps(msgspec.to_builtins(answer, builtin_types=(bytes,)))
