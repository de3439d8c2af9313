"""The Realms that this Station follows: starting, keeping at it, removing, and reporting."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from station.authority import cargo, feed
from station.authority.core import Core
from station.authority.evidence import Evidence
from station.authority.feed import Feed
from station.authority.follower import Follower
from station.authority.peers import Patience, Peers, as_refusal
from station.authority.projections import held
from station.authority.uploads import Uploads
from station.store import mirroring, removal
from station.store.realms import Header, Standing, Tables
from station.store.transaction import Transaction
from station.wire.refusal import Refusal, not_found, precondition

_AT_ONCE = 4  # Realms that take pages at one time, which bounds memory however many there are.


class Lag(NamedTuple):
    realm_id: str
    peer: str
    role: str  # The peer's: "mirror" if it follows this Station, "source" if this one follows it.
    behind: int  # Commits.
    silent_ms: int | None  # Since the peer was last heard.
    level: bool  # Whether the mirror has had everything, Blobs included, since its last failure.
    failure: Refusal | None


@dataclass(slots=True)
class _Following:
    follower: Follower
    patience: Patience
    task: asyncio.Task[None] | None = None


class Mirrors:
    def __init__(self, core: Core, uploads: Uploads) -> None:
        self._core = core
        self._uploads = uploads
        self.peers = Peers(core)
        self.feed = Feed(core)
        self.evidence = Evidence(core)
        self._following: dict[str, _Following] = {}
        self._changing = asyncio.Lock()  # Over `_following` and its table.
        self._pages = asyncio.Semaphore(_AT_ONCE)
        core.gauges.append(self._gauges)
        core.sweeps += (self.resume, self._purge)
        core.spawn(self._open())

    async def follow(self, realm_id: str, source: str) -> Follower:
        """Mirror a Realm from a peer, or if it is this Station's own catch up from there once."""

        def job(txn: Transaction) -> None:
            if txn.realm(realm_id):
                cargo.copy_of(txn, realm_id)
            mirroring.follow(txn, realm_id, source)

        async with self._changing:
            running = self._following.get(realm_id)
            if running and running.follower.source == source:
                return running.follower
            await self._core.write(job)
            await self._stop(realm_id)
            return self._start(realm_id, source)

    async def resume(self) -> None:
        """Follow just what the database says, after a transaction has changed that."""
        async with self._changing:
            sources = await self._core.read(mirroring.sources)
            for realm_id in self._following.keys() - sources.keys():
                await self._stop(realm_id)
            for realm_id in sources.keys() - self._following.keys():
                self._start(realm_id, sources[realm_id])

    async def remove(self, realm_id: str) -> None:
        """Stop mirroring a Realm, and delete the copy."""

        def job(txn: Transaction) -> str | None:
            realm, source = txn.realm(realm_id), mirroring.sources(txn).get(realm_id)
            if realm is None and source is None:
                raise not_found("Realm")
            if realm and realm.header.governor.service_id == self._core.key.id:
                raise precondition("realm_governed_here", "this Station governs that Realm")
            mirroring.follow(txn, realm_id, None)
            if realm:
                removal.remove(txn, realm)
            return source

        try:
            async with self._changing:
                await self._stop(realm_id)
                source = await self._core.write(job)
        finally:
            await self.resume()
        for name in await self._core.read(self.feed.acks):
            if name[0] == realm_id:
                await self.feed.acknowledge(*name, None)
        await self._purge()
        if source:
            with suppress(Exception):  # If it can't be told, it only goes on reporting lag.
                await self.peers.call(source, feed.ACK, {"realm_id": realm_id}, type(None))

    async def lag(self) -> list[Lag]:
        """Of every mirror here or of a Realm here, the furthest behind first."""
        return sorted(await self._core.read(self._lag), key=lambda lag: -lag.behind)

    def _lag(self, tables: Tables) -> list[Lag]:
        now, found = self._core.clock.now(), []
        for (realm_id, peer), ack in self.feed.acks(tables).items():
            behind = max(mirroring.commits(tables, realm_id) - ack.commits, 0)
            found.append(Lag(realm_id, peer, "mirror", behind, now - ack.at, not behind, None))
        for realm_id, one in self._following.copy().items():
            follower = one.follower
            there = follower.extent.commits if follower.extent else 0
            behind = max(there - mirroring.commits(tables, realm_id), 0)
            silent = follower.heard_at and now - follower.heard_at
            level, failure = follower.level and not behind, one.patience.failure
            found.append(Lag(realm_id, follower.source, "source", behind, silent, level, failure))
        return found

    def _gauges(self, tables: Tables) -> dict[str, float]:
        lags = self._lag(tables)
        return {
            "station_mirrors": len(lags),
            "station_mirrors_failing": sum(lag.failure is not None for lag in lags),
            "station_mirror_lag_commits": max((lag.behind for lag in lags), default=0),
            "station_mirror_silent_seconds": max((x.silent_ms or 0 for x in lags), default=0)
            / 1000,
        }

    async def _open(self) -> None:
        with suppress(Refusal):  # The sweep tries again.
            await self.resume()
            await self._purge()

    async def _purge(self) -> None:
        more = await self._core.read(removal.unpurged) is not None
        while more:
            more = await self._core.write(removal.purge)

    def _start(self, realm_id: str, source: str) -> Follower:
        following = _Following(
            self._follower(realm_id, source), Patience(self._core, f"mirroring {realm_id}")
        )
        following.task = self._core.spawn(self._keep_up(following))
        self._following[realm_id] = following
        return following.follower

    def _follower(self, realm_id: str, source: str) -> Follower:
        return Follower(self._core, self.peers, self.evidence, self._uploads, realm_id, source)

    async def _stop(self, realm_id: str) -> None:
        if (following := self._following.pop(realm_id, None)) and following.task:
            following.task.cancel()
            await asyncio.wait([following.task])

    async def _keep_up(self, following: _Following) -> None:
        while True:
            follower = following.follower
            try:
                if not await self._core.read(partial(self._closed, follower.realm_id)):
                    async with self._pages:
                        await follower.sync()
                following.patience.succeeded()
                header = (await self._core.read(partial(held, realm_id=follower.realm_id))).header
                source = self._next_source(header, follower.source)
                if source == follower.source:
                    await follower.wait()
                    continue
                await self._core.write(partial(mirroring.follow, realm_id=header.id, source=source))
                if source is None:
                    self._following.pop(header.id, None)
                    return
                following.follower = self._follower(header.id, source)
            except Exception as failure:
                await following.patience.failed(as_refusal(failure))

    def _closed(self, realm_id: str, tables: Tables) -> bool:
        realm = tables.realm(realm_id)
        return bool(realm and not cargo.is_copy(realm))

    def _next_source(self, header: Header, source: str) -> str | None:
        """A mirror goes to the Realm's new governor if that is a peer too. None ends it."""
        governor = header.governor.service_id
        if header.standing is not Standing.MIRROR:
            return None
        return governor if self.peers.urls.get(governor) else source
