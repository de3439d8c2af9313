"""An open Station without its HTTP: the services, put together over one data folder."""

import logging
from pathlib import Path
from typing import Self

from station.authority.blobs import Blobs
from station.authority.clock import Clock
from station.authority.core import Core
from station.authority.directory import Directory
from station.authority.groups import Groups
from station.authority.handoff import Handoffs
from station.authority.intake import Intake
from station.authority.keypackages import KeyPackages
from station.authority.mail import Mail
from station.authority.mirrors import Mirrors
from station.authority.projections import Projections
from station.authority.push import Push
from station.authority.queries import Queries
from station.authority.reads import Reads
from station.authority.recovery import Recovery
from station.authority.retention import Retention
from station.authority.snapshots import Snapshots
from station.authority.subscriptions import Subscriptions
from station.authority.takeover import Takeovers
from station.registry import Settings
from station.store.realms import Tables
from station.store.store import Store
from station.wire.refusal import Refusal
from station.wire.times import timestamp

log = logging.getLogger(__name__)


class Authority:
    def __init__(self, store: Store, clock: Clock) -> None:
        self.core = core = Core(store, clock)
        self.key = core.key
        self.clock = clock
        self.projections = Projections(core)
        self.intake = Intake(core)
        self.reads = Reads(core, self.projections)
        self.snapshots = Snapshots(core, self.projections)
        self.directory = Directory(core)
        self.mail = Mail(core)
        self.push = Push(core)
        self.queries = Queries(core, self.reads)
        self.blobs = Blobs(core)
        self.keypackages = KeyPackages(core)
        self.groups = Groups(core, self.intake, self.blobs)
        self.retention = Retention(core)
        self.subscriptions = Subscriptions(core)
        self.mirrors = Mirrors(core, self.blobs.uploads)
        self.handoffs = Handoffs(core, self.mirrors)
        self.recovery = Recovery(core, self.blobs.uploads)
        self.takeovers = Takeovers(core, self.mirrors, self.blobs.uploads)

    @classmethod
    async def open(
        cls,
        folder: Path,
        settings: Settings,
        *,
        clock: Clock | None = None,
        seed: bytes | None = None,
    ) -> Self:
        """Lock the folder and open it. `seed` makes the key of a new folder."""
        store = await Store.open(folder, settings, seed)
        clock = clock or Clock()
        if (last := store.writer.txn.last_at) > clock.now():
            log.warning(
                "the clock says %s, before the last Commit; Commits are dated %s meanwhile",
                timestamp(clock.now()),
                timestamp(last),
            )
        try:
            return cls(store, clock)
        except BaseException:
            await store.close()
            raise

    async def close(self) -> None:
        try:
            await self.core.close()
            await self.mirrors.peers.close()
        finally:
            await self.core.store.close()

    async def check(self) -> str | None:
        """What is wrong with the storage, if anything."""
        try:
            await self.core.read(Tables.last)
        except Refusal as refusal:
            return refusal.detail
        return self.core.store.fault

    def pool_stats(self) -> dict[str, int]:
        return self.core.store.readers.stats()

    async def gauges(self) -> dict[str, float]:
        core = self.core

        def sample(tables: Tables) -> dict[str, float]:
            return {name: value for gauge in core.gauges for name, value in gauge(tables).items()}

        return await core.read(sample) | {
            "ricochet_database_bytes": core.store.writer.database_bytes,
            "ricochet_storage_max_bytes": core.settings.storage.max_storage_bytes,
            "station_streams": core.store.writer.txn.stream_count,
            "station_commits_total": core.sequencer.commits,
            "station_transactions_total": core.sequencer.transactions,
        }
