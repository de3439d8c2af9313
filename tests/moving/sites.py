"""Stations that name one another as peers, each behind a relay that keeps its address."""

import asyncio
import json
import shutil
from contextlib import AsyncExitStack, suppress

import aiohttp
from aiohttp import web

from station import Client, Key, Refusal, Station
from station.api.routes.handoff import HANDOFFS
from station.api.routes.mirrors import MIRRORS
from station.vault.findings import proved
from station.vault.verify import verify_folder
from tests.support.process import Served

_HOP = ("Content-Length", "Transfer-Encoding", "Connection", "Date")


async def until(condition):
    """Wait for an async function to give something true, and return that."""
    async with asyncio.timeout(120):
        while not (result := await condition()):
            await asyncio.sleep(0.03)
    return result


class Relay:
    """`tamper(path, ask)` may stand in for forwarding: it returns `await ask()`, or another
    answer, or None to break the connection. Subscriptions do not pass."""

    upstream = None
    tamper = None

    async def __aenter__(self):
        self.paths = []
        self._http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True))
        server = web.Server(self._handle, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
        await self._http.close()

    async def _handle(self, request):
        body = await request.content.read()
        self.paths.append(request.path)

        async def ask():
            if self.upstream is None:
                return None
            url, sent = self.upstream + request.raw_path, _passed(request.headers)
            with suppress(aiohttp.ClientError):
                async with self._http.request(request.method, url, data=body, headers=sent) as real:
                    data, headers = await real.read(), _passed(real.headers)
                    return web.Response(status=real.status, body=data, headers=headers)
            return None

        answer = await (self.tamper(request.path, ask) if self.tamper else ask())
        if answer is None and request.transport:
            request.transport.abort()
        return web.Response() if answer is None else answer


def _passed(headers):
    return {name: value for name, value in headers.items() if name not in _HOP}


class Site:
    """A Station, embedded or as a process, and its operator."""

    def __init__(self, stack, folder, relay, process):
        self.folder, self.relay, self.url = folder, relay, relay.url
        self.key = Key.generate()
        self.id = self.key.id
        self.settings = {
            "server": {"public_urls": [relay.url]},
            "access": {"creators": "anyone"},
            "client": {"backoff": "10ms", "max_backoff": "100ms"},
            "storage": {"retry_after": "50ms"},
            "subscriptions": {"heartbeat": "1s"},
        }
        self._process = process
        self._running = AsyncExitStack()
        self._closing = stack
        folder.mkdir()
        (folder / "station.key").write_text(self.key.seed.hex())

    async def start(self):
        if self._process:
            served = await asyncio.to_thread(Served, self.folder, config=_toml(self.settings))
            self.station = self._running.enter_context(served)
        else:
            embedded = Station(self.folder, listen="127.0.0.1:0", overrides=self.settings)
            self.station = await self._running.enter_async_context(embedded)
        self.relay.upstream = self.station.url
        self._operator = Client(self.station.url, self.key, retries=0)
        self._closing.push_async_callback(self._operator.close)

    async def stop(self):
        """A process is killed."""
        self.relay.upstream = None
        await self._running.aclose()

    async def restart(self):
        await self.stop()
        await self.start()

    async def back_up(self):
        await self.stop()
        shutil.copyfile(self.folder / "station.db", self.folder.with_suffix(".backup"))
        await self.start()

    async def restore(self):
        await self.stop()
        shutil.copyfile(self.folder.with_suffix(".backup"), self.folder / "station.db")
        await self.start()

    async def ask(self, method, path, body=None, **params):
        return await self._operator.call(method, path, body, params=params)

    async def held(self, realm):
        found = (await self.ask("GET", MIRRORS))["realms"]
        return next((one for one in found if one["realm_id"] == realm.id), {})

    async def stands(self, realm, standing):
        async def check():
            return (await self.held(realm)).get("standing") == standing

        await until(check)

    async def lags(self):
        return (await self.ask("GET", MIRRORS))["mirrors"]

    async def follow(self, realm, source):
        await self.ask("POST", MIRRORS, {"realm_id": realm.id, "peer": source.id})

    async def mirror(self, realm, source):
        await self.follow(realm, source)
        await self.level(realm, source)

    async def level(self, realm, source):
        async def check():
            commits = (await self.held(realm)).get("commits")
            lags = [lag for lag in await self.lags() if lag["role"] == "source"]
            there = (await source.held(realm))["commits"]
            return commits == there and all(lag["level"] for lag in lags)

        await until(check)

    async def failure(self):
        """What holds up the first mirror here that is held up."""

        async def check():
            return next(filter(None, (lag["failure"] for lag in await self.lags())), None)

        return Refusal.from_problem(await until(check))

    async def begin(self, realm, to):
        await self.ask("POST", HANDOFFS, {"realm_id": realm.id, "peer": to.id})

    async def status(self, realm):
        return await self.ask("GET", HANDOFFS, realm_id=realm.id)

    async def call_off(self, realm):
        await self.ask("DELETE", HANDOFFS, realm_id=realm.id)

    async def ended(self, realm):
        async def check():
            status = await self.status(realm)
            return status["to"] is None and status

        return await until(check)

    async def hand(self, realm, to):
        await realm.allow_handoff(to.id)
        await self.begin(realm, to)
        status = await self.ended(realm)
        assert status["governor"] == to.id, status

    async def verify(self):
        return await asyncio.to_thread(lambda: list(proved(verify_folder(self.folder))))

    def holds(self, content):
        files = (path for path in self.folder.rglob("*") if path.is_file())
        with suppress(FileNotFoundError):
            return any(content in path.read_bytes() for path in files if path.suffix != ".lock")
        return True


def _toml(settings):
    def value(item):
        if isinstance(item, dict):
            return "{" + ", ".join(f"{key} = {value(item[key])}" for key in item) + "}"
        return f"[{', '.join(map(value, item))}]" if isinstance(item, list) else json.dumps(item)

    return "\n".join(f"{table} = {value(settings[table])}" for table in settings)
