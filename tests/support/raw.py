"""A user who sends exactly what a test says, and gets the answer as it came."""

import asyncio
import json
from dataclasses import dataclass

import aiohttp
from multidict import CIMultiDictProxy
from yarl import URL

from station.client.scope import EVENTS


@dataclass
class Reply:
    status: int
    headers: CIMultiDictProxy
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    def ok(self):
        assert 200 <= self.status < 300, (self.status, self.body[:400])
        return self.json if self.body else None

    def refused(self, status, code, reason=None, *, limit=None):
        """Assert that this is the problem named, and return it."""
        assert self.status == status, (self.status, self.body[:400])
        assert self.headers["Content-Type"].startswith("application/problem+json")
        problem = self.json
        assert problem["type"].rsplit("/", 1)[1] == code, problem
        assert reason in (None, problem.get("reason_code")), problem
        assert limit in (None, problem.get("limit")), problem
        return problem


class RawUser:
    """Borrows a Client's session, and nothing else: no checks, no repairs, no retries."""

    def __init__(self, client):
        self.client = client
        self.http = aiohttp.ClientSession(auto_decompress=False)

    async def close(self):
        await self.http.close()

    async def call(self, method, path, body=None, *, headers=None, params=None, auth=True):
        """A dict or a list goes as JSON, floats and all. Any other body goes to aiohttp."""
        if isinstance(body, dict | list):
            body = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()
        sent = {"Content-Type": "application/json"} if isinstance(body, bytes) else {}
        if auth:
            sent["Authorization"] = f"Bearer {await self.client.connection.token()}"
        url = URL(self.client.url + path, encoded=True)
        options = {"data": body, "params": params, "headers": sent | (headers or {})}
        async with self.http.request(method, url, **options) as response:
            return Reply(response.status, response.headers, await response.read())

    async def submit(self, event, **members):
        """Submit an Event, or any JSON in the place of one."""
        return await self.call("POST", EVENTS, {"event": getattr(event, "json", event), **members})

    async def socket(self):
        """A bare (reader, writer) to the Station, for bytes that no HTTP library would send."""
        url = URL(self.client.url)
        return await asyncio.open_connection(url.host, url.port)
