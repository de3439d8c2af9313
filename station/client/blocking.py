"""The client for programs without asyncio: the same objects, run on a thread of their own."""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import is_dataclass
from typing import Any, Self

from station.client.client import Client
from station.wire.keys import Key

_END = sentinel("_END")


class Closed(RuntimeError):
    """The client was closed, before this call or by another thread during it."""

    def __init__(self) -> None:
        super().__init__("the client is closed")


class _Runner:
    """An event loop in a daemon thread. All of a client's state is touched on it alone."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._lock = threading.Lock()  # Orders calls against closing, so that none is left waiting.
        self.closed = False

    def run(self, function: Callable[[], Any]) -> Any:
        """Call `function` on the loop, await what it gives if need be, and wrap the result."""
        if threading.current_thread() is self._thread:
            raise RuntimeError("a callback cannot call the blocking client that is running it")

        async def call() -> Any:
            result = function()
            return await result if inspect.isawaitable(result) else result

        with self._lock:
            if self.closed:
                raise Closed
            future = asyncio.run_coroutine_threadsafe(call(), self._loop)
        try:
            return self.wrap(future.result())
        except CancelledError:
            raise Closed from None
        finally:
            future.cancel()  # After Ctrl-C, the call must not go on unseen.

    def wrap(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.wrap(item) for item in value]
        return Blocking(value, self) if _is_live(value) else value

    def close(self, client: Client) -> None:
        async def finish() -> None:
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
            await self._loop.shutdown_asyncgens()
            await client.close()

        with self._lock:
            if self.closed:
                return
            self.closed = True
        asyncio.run_coroutine_threadsafe(finish(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


def _is_live(value: Any) -> bool:
    """Whether a value acts, as a handle or a stream does, and is not just data."""
    if isinstance(value, AsyncIterator | AbstractAsyncContextManager):
        return True
    kind = type(value)
    if not kind.__module__.startswith("station.") or isinstance(value, tuple | Exception):
        return False
    if is_dataclass(value) or kind.__module__.startswith(("station.wire", "station.registry")):
        return any(map(inspect.iscoroutinefunction, vars(kind).values()))
    return True


class Blocking:
    """An object of the async client without `await`: `async for` is `for`, and so on."""

    def __init__(self, target: Any, runner: _Runner) -> None:
        self._target = target
        self._runner = runner

    def __repr__(self) -> str:
        return f"<blocking {self._target!r}>"

    def __dir__(self) -> list[str]:
        return dir(self._target)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._target, name)
        if not inspect.isroutine(member):
            return self._runner.wrap(member)

        def call(*args: Any, **options: Any) -> Any:
            passed = [_unwrap(value, feeds=name.endswith("_many")) for value in args]
            named = {key: _unwrap(value) for key, value in options.items()}
            return self._runner.run(lambda: member(*passed, **named))

        return call

    def __enter__(self) -> Any:
        return self._runner.run(self._target.__aenter__)

    def __exit__(self, *failure: Any) -> Any:
        return not self._runner.closed and self._runner.run(
            lambda: self._target.__aexit__(*failure)
        )

    def __iter__(self) -> Iterator[Any]:
        """Closing the client, from any thread, ends the loop quietly."""
        runner, items = self._runner, aiter(self._target)
        try:
            while (item := runner.run(lambda: anext(items, _END))) is not _END:
                yield item
        except Closed:
            return
        finally:
            if inspect.isasyncgen(items):
                with suppress(RuntimeError):
                    runner.run(items.aclose)


def _unwrap(value: Any, feeds: bool = False) -> Any:
    if isinstance(value, Blocking):
        return value._target
    return _fed(value) if feeds and isinstance(value, Iterator) else value


async def _fed(items: Iterator[Any]) -> AsyncIterator[Any]:
    """The caller's iterator may wait for input or call the client, so it runs off the loop."""
    while (item := await asyncio.to_thread(next, items, _END)) is not _END:
        yield item


class BlockingClient(Blocking):
    """`Client`, with the same options and methods. Any thread may call it."""

    def __init__(self, url: str, key: Key, **options: Any) -> None:
        super().__init__(Client(url, key, **options), _Runner())
        try:
            super().__enter__()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def close(self) -> None:
        self._runner.close(self._target)
