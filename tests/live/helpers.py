import asyncio
import json
import socket
from contextlib import closing, suppress
from hashlib import sha256

import aiohttp
from yarl import URL

from station.client.live import SUBSCRIBE


def ref(content):
    return "ak:blob:sha256:" + sha256(content).hexdigest()


def blob_files(station):
    return [path for path in (station.data_dir / "blobs").rglob("*") if path.is_file()]


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


async def fetch(url, client=None, method="GET", headers=None, **options):
    """The response to a plain request, with its body read, in the session of `client` if any."""
    headers = dict(headers or {})
    if client:
        headers["Authorization"] = f"Bearer {await client.connection.token()}"
        url = client.url + url
    async with aiohttp.request(method, url, headers=headers, **options) as response:
        response.data = await response.read()
        return response


def text_of(frame):
    return frame["payload"].get("event", {}).get("payload", {}).get("content", {}).get("body")


def position_of(frame):
    return frame["payload"]["commit"]["stream_position"]


async def take(entries, count):
    async with asyncio.timeout(30):
        return [await anext(entries) for _ in range(count)]


class Feed:
    """A subscription as it is on the wire."""

    def __init__(self, response):
        self.response = response

    async def frame(self):
        """The next frame, or None at the end."""
        line = await asyncio.wait_for(self.response.content.readline(), 60)
        return json.loads(line) if line else None

    async def through(self, last):
        """The frames of entries, as far as the frame of this kind or the message with this text."""
        entries = []
        while (frame := await self.frame())["kind"] != last:
            if frame["kind"] == "committed_event":
                entries.append(frame)
                if text_of(frame) == last:
                    break
        return entries


async def open_narrow(realm):
    """A subscription whose socket takes very little unread, as (reader, writer)."""
    url, token = URL(realm.client.url), await realm.client.connection.token()
    sock = socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
    sock.connect((url.host, url.port))
    reader, writer = await asyncio.open_connection(sock=sock, limit=1 << 20)
    head = f"GET {SUBSCRIBE}?realm_ids={realm.id} HTTP/1.0\r\nHost: {url.authority}\r\n"
    writer.write(f"{head}Authorization: Bearer {token}\r\n\r\n".encode())
    await reader.readuntil(b'"checkpoint"}\n')
    writer.transport.pause_reading()
    return reader, writer


class Relay:
    """A TCP relay to a Station, whose open links can go silent without closing."""

    def __init__(self):
        self.port = None  # The Station's.
        self._writers, self._dead = [], set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._link, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for writer in self._writers:
            writer.transport.abort()
        await asyncio.sleep(0)

    def silence(self):
        """Cut off the links that carry a subscription."""
        self._dead.update(writer for writer in self._writers if hasattr(writer, "subscribed"))

    async def _link(self, near_reader, near):
        far_reader, far = await asyncio.open_connection("127.0.0.1", self.port)
        self._writers += [near, far]
        await asyncio.gather(self._pipe(near_reader, far), self._pipe(far_reader, near))

    async def _pipe(self, reader, writer):
        with suppress(ConnectionError), closing(writer):
            while data := await reader.read(1 << 16):
                if b"x-ndjson" in data:
                    writer.subscribed = True
                if writer not in self._dead:
                    writer.write(data)
