"""What every service of the authority is built on."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from station.authority.clock import Clock
from station.authority.ledger import Ledger
from station.authority.sequencer import Sequencer
from station.store.realms import Tables
from station.store.store import Store
from station.wire.cursor import Cursors
from station.wire.refusal import Refusal

log = logging.getLogger(__name__)


_WORKERS = 2  # Only signatures and hashes run beside the GIL, so more would just take turns.


class Core:
    """`write(job)` and `read(work)` are the two ways to the database."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self.store = store
        self.clock = clock
        self.settings = store.settings
        self.key = store.folder.key
        self.cursors = Cursors(self.key, self.settings.limits)
        self.ledger = Ledger(self.key, self.settings)
        self.sequencer = Sequencer(store, clock)
        self.write = self.sequencer.run
        self.read = store.read
        # Services add to these as they are made.
        self.sweeps: list[Callable[[], Awaitable[None]]] = []  # Run every `sweep_interval`.
        self.gauges: list[Callable[[Tables], Mapping[str, float]]] = []  # Sampled for metrics.
        self._workers = ThreadPoolExecutor(_WORKERS, "station-worker")
        self._tasks: set[asyncio.Task[Any]] = set()
        self.spawn(self._sweep())

    def offload[T](self, work: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        """Do work that would hold up the event loop on another thread."""
        return asyncio.get_running_loop().run_in_executor(self._workers, work, *args)

    def seal(self, place: Any, binding: Any) -> str:
        """A cursor with the usual lifetime."""
        until = self.clock.now() + int(self.settings.sessions.cursor_lifetime * 1000)
        return self.cursors.seal(place, binding, until)

    def spawn[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run in the background. The task is cancelled, and waited for, before storage closes."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def sweep(self) -> None:
        """Run each periodic job once."""
        for sweep in self.sweeps:
            try:
                await sweep()
            except Refusal as refusal:
                log.warning("a periodic job will try again later: %s", refusal)
            except Exception:
                log.exception("a periodic job failed")

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(self.settings.storage.sweep_interval)
            await self.sweep()

    async def close(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.sequencer.close()
        self._workers.shutdown(cancel_futures=True)
