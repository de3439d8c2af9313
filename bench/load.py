"""A light load generator: requests are built beforehand, and answers are only counted."""

import asyncio
import gc
import random
import re
import time
from collections import Counter
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from bench.harness import text
from station.wire.canonical import dumps

EVENTS = "/_arkret/self/events"
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


async def framer(client, method, path):
    """A function from a body (bytes or JSON) to a whole request in the client's session."""
    head = (
        f"{method} {path} HTTP/1.1\r\nHost: {urlsplit(client.url).netloc}\r\n"
        f"Authorization: Bearer {await client.connection.token()}\r\n"
        "Content-Type: application/json\r\nContent-Length: "
    ).encode()

    def frame(body=b""):
        body = body if isinstance(body, bytes) else dumps(body)
        return b"%b%d\r\n\r\n%b" % (head, len(body), body)

    return frame


async def submissions(client, events):
    """A request for each signed Event."""
    frame = await framer(client, "POST", EVENTS)
    return [frame(b'{"event":%b}' % event.raw) for event in events]


async def messages(scope, count, size=1024):
    """Requests that each submit a new message of `size` bytes."""
    frame = await framer(scope.client, "POST", EVENTS)
    return [frame(b'{"event":%b}' % (await scope.compose(text(size))).raw) for _ in range(count)]


async def mixed(scopes, count):
    """`count` messages, from all of them in no order."""
    each = -(-count // len(scopes))
    requests = [one for scope in scopes for one in await messages(scope, each)]
    random.shuffle(requests)
    return requests


@dataclass
class Result:
    seconds: float = 0
    received: int = 0  # Bytes of bodies.
    statuses: Counter = field(default_factory=Counter)
    latencies: list = field(default_factory=list)  # Seconds, of the answers with status 200.

    @property
    def rate(self):
        return self.statuses[200] / self.seconds

    def percentile(self, share):
        """In milliseconds."""
        return sorted(self.latencies)[int(share / 100 * (len(self.latencies) - 1))] * 1000

    def all_ok(self):
        assert set(self.statuses) == {200}, self.statuses
        return self


class _Caller(asyncio.Protocol):
    """One connection, with one request in flight."""

    def __init__(self, requests, result, check):
        self.requests, self.result, self.check = requests, result, check
        self.done = asyncio.get_running_loop().create_future()
        self.deadline = self.sent_at = 0
        self.head, self.body, self.left = b"", [], None

    def connection_made(self, transport):
        self.transport = transport

    def connection_lost(self, error):
        if not self.done.done():
            self.result.statuses["dropped"] += 1
            self.done.set_result(None)

    def send(self, now):
        request = next(self.requests, None) if now < self.deadline else None
        if request is None:
            self.done.set_result(None)
        else:
            self.sent_at = now
            self.transport.write(request)

    def data_received(self, data):
        if self.left is None:
            self.head, found, data = (self.head + data).partition(b"\r\n\r\n")
            if not found:
                return
            length = _LENGTH.search(self.head)
            self.left = int(length[1]) if length else 0
            self.result.received += self.left
        self.left -= len(data)
        if self.check:
            self.body.append(data)
        if self.left <= 0:
            now, status = time.perf_counter(), int(self.head[9:12])
            self.result.statuses[status] += 1
            if status == 200:
                self.result.latencies.append(now - self.sent_at)
            if self.check:
                self.check(status, self.head, b"".join(self.body))
            self.head, self.body, self.left = b"", [], None
            self.send(now)


async def drive(url, requests, connections, seconds=3600, check=None):
    """Send `requests` over that many connections, until they or the `seconds` run out.

    `check(status, head, body)` sees each answer. Pass an iterator to go on with it afterwards.
    """
    loop, parts = asyncio.get_running_loop(), urlsplit(url)
    requests, result, callers = iter(requests), Result(), []
    for _ in range(connections):
        _, caller = await loop.create_connection(
            lambda: _Caller(requests, result, check), parts.hostname, parts.port
        )
        callers.append(caller)
    gc.freeze()
    started = time.perf_counter()
    for caller in callers:
        caller.deadline = started + seconds
        caller.send(time.perf_counter())
    await asyncio.gather(*(caller.done for caller in callers))
    result.seconds = time.perf_counter() - started
    for caller in callers:
        caller.transport.close()
    gc.unfreeze()
    return result


async def commit_rate(run, url, scope, connections=64):
    """The Result of committing 1 KiB messages in a scope for `run.seconds`."""
    most = int(run.floor * run.seconds * (0.5 if connections > 1 else 0.2))
    return (await drive(url, await messages(scope, most), connections, run.seconds)).all_ok()
