"""A whole Station as one object, for `station serve`, tests and host programs alike."""

import asyncio
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from station import config as configuration
from station.api.door import Door
from station.api.listener import bind, tls_context, url_of
from station.api.operation import Operation
from station.api.ops import Ops
from station.api.routes import OPERATIONS
from station.authority import Authority, Clock
from station.registry import Settings
from station.store import address
from station.store.address import default_data_dir
from station.store.folder import note_config


class Station:
    """A Station on `data_dir`. Making one opens nothing; `start` does, or raises StartupError.

    `listen` and `ops_listen` are HOST:PORT, where port 0 picks a free one. There is no ops
    listener without `ops_listen`, and True takes its address from the settings, which `config`,
    `preset` and `overrides` (shaped like the config file) choose.
    `clock` and `seed` are for tests: the source of time,
    and the 32 bytes from which a new folder's key is made.

    It leaves the host's signal handlers, logging set-up, collector and loop policy alone.
    """

    url: str
    ops_url: str | None
    service_id: str
    settings: Settings
    authority: Authority
    door: Door
    _operations: Sequence[Operation] = OPERATIONS

    def __init__(
        self,
        data_dir: str | os.PathLike[str] | None = None,
        *,
        listen: str | None = None,
        ops_listen: str | bool | None = None,
        config: str | os.PathLike[str] | None = None,
        preset: str | None = None,
        overrides: Mapping[str, Any] | None = None,
        clock: Clock | None = None,
        seed: bytes | None = None,
    ) -> None:
        self.data_dir = default_data_dir() if data_dir is None else Path(data_dir).absolute()
        self._listen = listen
        self._ops_listen = ops_listen
        self._config = config
        self._preset = preset
        self._overrides = overrides
        self._clock = clock
        self._seed = seed
        self._opened: AsyncExitStack | None = None
        self._closing: asyncio.Task[None] | None = None

    async def start(self) -> Self:
        """Open the data folder and listen. A failure leaves nothing open."""
        if self._opened:
            raise RuntimeError("this Station is already running")
        async with AsyncExitStack() as stack:
            await self._open(stack)
            self._opened = stack.pop_all()
        return self

    async def _open(self, stack: AsyncExitStack) -> None:
        self.settings = settings = self.load_settings()
        tls = tls_context(settings.server)
        # The ports come first, so that a taken one doesn't leave a new data folder behind.
        sock = stack.enter_context(bind(settings.server.listen, "--listen"))
        ops_sock = None
        if settings.ops.listen:
            ops_sock = stack.enter_context(bind(settings.ops.listen, "--ops-listen"))
        self.authority = await Authority.open(
            self.data_dir, settings, clock=self._clock, seed=self._seed
        )
        stack.push_async_callback(self.authority.close)
        note_config(self.data_dir, self._config)
        self.door = Door(sock, tls, self.authority, settings, self.data_dir, self._operations)
        if ops_sock:  # It closes after the door, so that /readyz can report the drain.
            stack.push_async_callback(Ops(ops_sock, self.door).listener.close)
        stack.push_async_callback(self.door.close)
        self.url = url_of(sock, secure=tls is not None)
        self.ops_url = url_of(ops_sock) if ops_sock else None
        self.service_id = self.authority.key.id
        certificate = os.path.abspath(settings.server.tls_cert) if tls else ""
        here = address.Address(self.url, certificate)
        stack.enter_context(address.published(self.data_dir, here))

    async def close(self) -> None:
        """Drain, then close the storage. Closing twice is harmless, and `start` works again."""
        if self._opened:
            self._closing = asyncio.create_task(self._opened.aclose())
            self._opened = None
        if self._closing:
            # Half a close would leave the database's thread to hang the interpreter's exit.
            try:
                await asyncio.shield(self._closing)
            except asyncio.CancelledError:
                await asyncio.wait([self._closing])
                raise

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    @classmethod
    @contextmanager
    def background(cls, *args: Any, **options: Any) -> Iterator[Self]:
        """Run a Station on a thread and loop of its own for the length of a `with` block."""
        station = cls(*args, **options)
        started: Future[None] = Future()
        stop: Future[None] = Future()
        finished: Future[None] = Future()

        async def serve() -> None:
            async with station:
                started.set_result(None)
                await asyncio.wrap_future(stop)

        def run() -> None:
            try:
                with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
                    runner.run(serve())
            except BaseException as error:
                (finished if started.done() else started).set_exception(error)
            if not finished.done():
                finished.set_result(None)

        thread = threading.Thread(target=run, name="station", daemon=True)
        thread.start()
        try:
            started.result()
            yield station
        finally:
            stop.set_result(None)
            thread.join()
            finished.result()

    def load_settings(self) -> Settings:
        """The settings that `start` would use now."""
        settings = configuration.load(
            self._config, preset=self._preset, overrides=self._overrides, data_dir=self.data_dir
        )
        addresses = {}
        if self._listen is not None:
            addresses["server"] = {"listen": self._listen}
        if self._ops_listen is not True:
            addresses["ops"] = {"listen": self._ops_listen or ""}
        return configuration.overlay(settings, addresses, "settings")
