"""A Station that lies: a real one, behind a proxy that a test lets change the answers."""

import json
from collections import Counter

import aiohttp
from aiohttp import web

from station.wire.refusal import Refusal

DROP = object()  # As an answer: close the connection after the Station has done the work.
_PASSED = ("Authorization", "Content-Type", "DPoP", "DPoP-Nonce", "Host")


class Liar:
    """`lie(path, change)` passes that path's JSON answers through `change`.

    `change` edits the answer in place, or returns another, DROP or an aiohttp response.
    `refuse(path, *refusals)` answers the next requests without asking the Station.
    """

    def __init__(self):
        self.upstream = None
        self.requests = Counter()
        self.bodies = []
        self._changes, self._refusals = {}, {}

    async def __aenter__(self):
        self._http = aiohttp.ClientSession()
        self._runner = web.ServerRunner(web.Server(self._handle), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
        await self._http.close()

    def lie(self, path, change, times=1):
        self._changes[path] = [change] * times

    def refuse(self, path, *refusals: Refusal):
        self._refusals[path] = list(refusals)

    async def _handle(self, request):
        path, body = request.path, await request.read()
        self.requests[path] += 1
        self.bodies.append(body)
        if self._refusals.get(path):
            refusal = self._refusals[path].pop(0)
            options = {"status": refusal.status, "content_type": "application/problem+json"}
            return web.json_response(refusal.problem(), **options)
        sent = {name: request.headers[name] for name in _PASSED if name in request.headers}
        url = self.upstream + request.raw_path
        async with self._http.request(request.method, url, data=body or None, headers=sent) as real:
            kept = {name: real.headers[name] for name in _PASSED if name in real.headers}
            data = await real.read()
        if real.status != 200 or not self._changes.get(path):
            return web.Response(status=real.status, body=data, headers=kept)
        answer = json.loads(data)
        changed = self._changes[path].pop()(answer)
        if changed is DROP:
            request.transport.abort()
            return web.Response()
        if isinstance(changed, web.Response):
            return changed
        return web.json_response(answer if changed is None else changed)
