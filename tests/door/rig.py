"""A real front door on real sockets, in front of handlers that a test can hold still."""

import asyncio
import json
import socket
import uuid
from contextlib import AsyncExitStack
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import msgspec

from station import config
from station.api.door import Door
from station.api.listener import bind, url_of
from station.api.operation import Operation, Stream
from station.api.ops import Ops
from station.api.routes import service
from station.wire.canonical import dumps
from station.wire.ids import b64
from station.wire.keys import Key

SESSIONS = "/_station/sessions"
BUCKETS = ["msa", "msa_batch", "mta", "maa", "mma"] + [
    f"{family}.{kind}" for family in ("sda", "sfa", "sca") for kind in ("read", "write")
]


async def until(condition, timeout=20):
    async with asyncio.timeout(timeout):
        while not condition():
            await asyncio.sleep(0.003)


@dataclass
class Answer:
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def problem(self):
        """The status, code and limit of a refusal."""
        assert self.headers["content-type"] == "application/problem+json"
        return self.status, self.json["type"].rpartition("/")[2], self.json.get("limit")


class Line:
    """One connection, which sends exactly the bytes that it is told to."""

    def __init__(self, reader, writer, token=None):
        self.reader, self.writer, self.token = reader, writer, token

    @classmethod
    async def open(cls, url, token=None, receive_buffer=None):
        sock = socket.socket()
        if receive_buffer:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        sock.connect(("127.0.0.1", int(url.rpartition(":")[2])))
        return cls(*await asyncio.open_connection(sock=sock), token)

    def head(self, path, length=None, method=None, headers=None):
        sent = {"Host": "localhost", "Content-Length": length}
        sent |= {"Authorization": self.token and f"Bearer {self.token}"} | (headers or {})
        lines = "".join(f"{name}: {text}\r\n" for name, text in sent.items() if text is not None)
        method = method or ("GET" if length is None else "POST")
        return f"{method} {path} HTTP/1.1\r\n{lines}\r\n".encode("latin-1")

    def send(self, path, body=None, **options):
        body = json.dumps(body).encode() if isinstance(body, dict | list) else body
        self.writer.write(self.head(path, body and len(body), **options) + (body or b""))
        return self

    async def read(self):
        status, *lines = (await self.reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): text for name, text in (line.split(": ", 1) for line in lines)}
        body = await self.reader.readexactly(int(headers.get("content-length", 0)))
        return Answer(int(status.split()[1]), headers, body)

    async def ask(self, path, body=None, **options):
        return await self.send(path, body, **options).read()

    async def ended(self):
        """Read until the other end closes."""
        try:
            return await asyncio.wait_for(self.reader.read(), 20)
        except ConnectionError:
            return b""

    def close(self):
        self.writer.transport.abort()


def proof(key, htu, nonce, header=None, **claims):
    jwk = {"kty": "OKP", "crv": "Ed25519", "x": b64(key.public)}
    header = {"typ": "dpop+jwt", "alg": "EdDSA", "jwk": jwk} | (header or {})
    claims = {
        "jti": str(uuid.uuid4()),
        "iat": 0,
        "htm": "POST",
        "htu": htu,
        "nonce": nonce,
    } | claims
    signed = f"{b64(dumps(header))}.{b64(dumps(claims))}"
    return f"{signed}.{b64(key.sign(signed.encode()))}"


async def sign_in(url, key=None):
    line = await Line.open(url)
    try:
        nonce = (await line.ask(SESSIONS, method="POST")).headers["dpop-nonce"]
        headers = {"DPoP": proof(key or Key.generate(), url + SESSIONS, nonce)}
        return (await line.ask(SESSIONS, method="POST", headers=headers)).json["token"]
    finally:
        line.close()


class Query(msgspec.Struct, forbid_unknown_fields=True):
    n: int = 0
    flag: bool = False
    tags: list[str] = []


class Rig(AsyncExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.entered = []  # The `n` of each request to /hold, in the order of their admission.
        self.gate = asyncio.Semaphore(0)
        self.streams = 0
        self.fault = None

    async def start(self, **overrides):
        settings = config.load(overrides=overrides)
        sock, ops_sock = (self.enter_context(bind("127.0.0.1:0", "")) for _ in range(2))
        self.url, self.ops_url = url_of(sock), url_of(ops_sock)
        authority = SimpleNamespace(
            key=Key.generate(),
            check=self._check,
            gauges=self._gauges,
            pool_stats=dict,
            mail=SimpleNamespace(stats=dict),
        )
        self.door = Door(sock, None, authority, settings, self.folder, self._operations())
        self.push_async_callback(Ops(ops_sock, self.door).listener.close)
        self.push_async_callback(self.door.close)
        self.callback(self.open_gate, 1000)
        self.slots, self.listener = self.door.slots, self.door.listener
        return self

    def open_gate(self, times=1):
        for _ in range(times):
            self.gate.release()

    async def line(self, token=None, url=None, **options):
        line = await Line.open(url or self.url, token, **options)
        self.callback(line.close)
        return line

    async def user(self, key=None):
        return await self.line(await sign_in(self.url, key))

    async def hold(self, token, n=0):
        """A request that has reached its handler, or its place in the queue."""
        before = len(self.entered) + self.slots.waiting
        line = (await self.line(token)).send(f"/hold?n={n}")
        await until(lambda: len(self.entered) + self.slots.waiting > before)
        return line

    async def ops(self, path, **options):
        line = await self.line(url=self.ops_url)
        answer = await line.ask(path, **options)
        line.close()
        return answer

    async def metrics(self):
        rows = (await self.ops("/metrics")).body.decode().splitlines()
        samples = (row.rsplit(" ", 1) for row in rows if not row.startswith("#"))
        return {name: float(value) for name, value in samples}

    async def _check(self):
        if self.fault == "hung":
            await asyncio.Event().wait()
        return self.fault

    async def _gauges(self):
        return {"ricochet_database_bytes": 7, 'ricochet_mailbox_depth{bucket="10"}': 2}

    def _operations(self):
        async def hold(call):
            self.entered.append(call.query.n)
            await self.gate.acquire()
            return {}

        async def echo(call):
            return {"peer": call.peer, "size": call.size, "params": dict(call.params)}

        async def query(call):
            return msgspec.to_builtins(call.query)

        async def large(call):
            return b'"' + b"x" * (call.query.n - 2) + b'"'

        async def charge(call):
            call.charge("mta", call.query.n)

        async def create(call):
            call.require_creator()

        async def poll(call):
            return {"woken": await call.park(self.gate.acquire())}

        async def fail(call):
            raise KeyError("a secret")

        async def frames():
            self.streams += 1
            try:
                while True:
                    yield b"frame\n"
                    await self.gate.acquire()
            finally:
                self.streams -= 1

        async def subscribe(call):
            return Stream(frames(), "application/x-ndjson", endless=True)

        simple = (hold, query, large, charge, create, poll, fail, subscribe)
        return [
            *service.OPERATIONS,
            *(Operation(f.__name__, "GET", f"/{f.__name__}", f, query=Query) for f in simple),
            *(Operation(name, "GET", f"/{name}", echo, bucket=name) for name in BUCKETS),
            Operation("echo", "POST", "/echo", echo, request=Any),
            Operation("small", "POST", "/small", echo, request=Any, body_limit="reason_chars"),
            Operation("item", "GET", "/items/{name}", echo),
        ]
