"""The way of a request, in the order of its checks:

head limits > Host > route > session > bucket > body > peer slot > server slot > parse > handler

A slot covers only the parse and the handler, so a client that sends or reads slowly holds none.
"""

import asyncio
import logging
import socket
import ssl
import time
from collections.abc import Sequence
from contextlib import aclosing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

from aiohttp import HttpVersion11, web
from aiohttp.http_exceptions import HttpProcessingError

from station.admission import addresses, buckets, descriptors
from station.admission.floodlog import FloodLog
from station.admission.slots import Slots, overloaded
from station.api import cors
from station.api.bodies import SLICE, Bodies
from station.api.call import Call
from station.api.connection import Connection, check_head
from station.api.listener import Listener
from station.api.meter import Meter, outcome_of
from station.api.names import Names
from station.api.operation import JSON_TYPE, Answer, Operation, Reply, Stream
from station.api.problems import problem
from station.api.router import Router, parse_query
from station.api.sessions import Sessions
from station.api.whole import Whole
from station.config import split_address
from station.registry import Settings, defaults
from station.wire import canonical
from station.wire.refusal import Code, Refusal, denied, too_large
from station.wire.schema import convert

if TYPE_CHECKING:
    from station.authority import Authority

log = logging.getLogger(__name__)

_HEADERS = {"Cache-Control": "no-store", "Server": "station"}


class Door:
    """Serves `operations` on a listening socket from the moment it is made."""

    def __init__(
        self,
        sock: socket.socket,
        tls: ssl.SSLContext | None,
        authority: Authority,
        settings: Settings,
        folder: Path,
        operations: Sequence[Operation],
    ) -> None:
        server = settings.server
        allowance = descriptors.allowance(settings)
        self.authority = authority
        self.settings = settings
        self.operations = operations
        self.names = Names(split_address(server.listen)[0], server.public_urls)
        self.local = addresses.is_loopback(sock.getsockname()[0]) and not server.public_urls
        self.sessions = Sessions(settings)
        self.slots = Slots(settings)
        self.buckets = buckets.configured(settings)
        self.bodies = Bodies(settings, folder, allowance.spools)
        self.meter = Meter(settings.ops.recent_refusals)
        self.started_at = time.monotonic()
        self.draining = False  # /readyz fails,
        self.closing = False  # and then new requests are refused.
        self.parked: set[asyncio.Timeout] = set()
        self._running: set[Connection] = set()
        self._finished = asyncio.Event()
        self._anonymous = buckets.anonymous(settings)
        self._router = Router(operations, self.names.prefixes)
        self._faults = FloodLog(log, "request failed", settings.ops.log_summary_interval)
        self.listener = Listener(sock, self._serve, settings, allowance.connections, tls)

    async def close(self) -> None:
        """Turn unready, refuse new requests, let running ones finish, and drop the rest."""
        ops = self.settings.ops
        self.draining = True
        try:
            await asyncio.sleep(ops.drain_delay)
            self.closing = True
            for scope in self.parked:
                if not scope.expired():
                    scope.reschedule(0)
            with suppress(TimeoutError):
                async with asyncio.timeout(ops.shutdown_timeout):
                    if self._running:
                        await self._finished.wait()
        finally:
            # Those whose clients have left are no longer the listener's to cancel.
            for connection in self._running:
                if connection.task:
                    connection.task.cancel()
            await self.listener.close()

    async def _serve(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = cast(Connection, request.protocol)
        connection.task = request.task
        connection.used_at = started = time.monotonic()
        self._running.add(connection)
        call = Call(self, request, connection)
        outcome = "error"  # The client left before there was an answer.
        try:
            try:
                answer = await self._answer(call)
                outcome = "ok"
                if isinstance(answer, Reply):
                    outcome = outcome_of(answer.status)
            except Exception as error:
                if connection.wire is None and isinstance(error, OSError):
                    return web.Response()
                answer = problem(self._refusal(call, error))
                outcome = outcome_of(answer.status)
            finally:
                call.release()
                call.json = call.body = None
                self.meter.count(_labels(call, outcome), time.monotonic() - started)
            if isinstance(answer, bytes) and len(answer) > SLICE:
                answer = Stream(self.bodies.slices(answer), JSON_TYPE, length=len(answer))
            if isinstance(answer, Stream):
                return await self._stream(call, answer)
            return self._response(call, answer)
        finally:
            connection.task = None
            if call.forwarded_group:
                self.listener.addresses.leave(call.forwarded_group)
            self._running.discard(connection)
            if self.closing and not self._running:
                self._finished.set()

    def _refusal(self, call: Call, error: Exception) -> Refusal:
        name = _labels(call, "")[1]
        if isinstance(error, Refusal):
            refusal = error
        elif isinstance(error, web.RequestPayloadError | HttpProcessingError):
            refusal = Refusal(Code.PARAM_INVALID, "the body's framing is not valid HTTP/1.1")
        else:
            self._faults.report("operation=%s", name, error=error)
            refusal = Refusal(Code.INTERNAL_ERROR, "the Station failed; its log has the cause")
        if refusal.retryable and refusal.retry_after_ms is None:
            refusal.retry_after_ms = overloaded(self.settings, "").retry_after_ms
        self.meter.remember(name, call.account, refusal)
        # Its frames hold the body, in a cycle that would wait for the collector.
        error.__traceback__ = error.__context__ = None
        return refusal

    async def _answer(self, call: Call) -> bytes | Reply | Stream | None:
        request, connection = call.request, call.connection
        check_head(request, self.settings.limits)
        if (host := request.headers.get("Host", "")) != connection.host:
            self._check_host(host, request)
            connection.host = host
        methods, call.params = self._router.find(request.rel_url.raw_path)
        if request.method not in methods:
            return cors.other_method(request, methods, self.settings.server.cors_origins)
        call.operation = operation = methods[request.method]
        self._identify(call, self._forwarded(call) if connection.proxy else connection.address)
        answer = await self._work(call)
        if isinstance(answer, dict | list):
            answer = canonical.dumps(answer)
        # A write has happened by now, so only a read can still be refused for its answer.
        most = self.settings.limits.json_body_bytes
        reads = request.method == "GET" or (operation.bucket or "").endswith(".read")
        if reads and isinstance(answer, bytes) and len(answer) > most:
            raise too_large("the answer", "json_body_bytes", most)
        return answer

    def _check_host(self, host: str, request: web.BaseRequest) -> None:
        if not self.names.is_host(request):
            raise denied(
                f"this Station does not go by {host[:200]!r}; if it should, its operator adds "
                "the URL to public_urls under [server] in station.toml",
                "unknown_host",
            )

    def _forwarded(self, call: Call) -> addresses.Address:
        """A proxy's connections serve many clients, so each request counts as one of theirs."""
        counted = self.listener.addresses
        hops = call.request.headers.getall("X-Forwarded-For", ())
        address = counted.forwarded(call.connection.address, hops)
        group = addresses.group(address)
        if not counted.enter(group):
            raise overloaded(self.settings, "too many connections", "max_connections_per_ip")
        call.forwarded_group = group
        return address

    def _identify(self, call: Call, address: addresses.Address) -> None:
        """Settle whose request this is, and charge them for it."""
        operation, headers = call.operation, call.request.headers
        authorization = headers.get("Authorization")
        try:
            if authorization is not None or not operation.public:
                call.account = call.peer = self.sessions.peer(authorization)
        except Refusal:
            # A client whose token has lapsed must still be able to get a new one.
            if not operation.public:
                raise
        finally:
            if not call.peer or operation.public:
                self._charge_address(call, address)
        if headers.getall("Arkret-Operation", None) not in (None, [operation.id]):
            detail = f"Arkret-Operation must be {operation.id}, sent once or not at all"
            raise Refusal(Code.UNSUPPORTED_OPERATION_VERSION, detail)
        if operation.bucket:
            call.charge(operation.bucket)
        if self.closing:
            raise overloaded(self.settings, "the Station is shutting down")

    def _charge_address(self, call: Call, address: addresses.Address) -> None:
        group = addresses.group(address)
        call.account = call.peer or group or str(address)
        if group and self._anonymous is not None:
            self._anonymous.charge(group)

    async def _work(self, call: Call) -> Answer:
        request, operation, bodies = call.request, call.operation, self.bodies
        if operation.query is not None:
            call.query = parse_query(request, operation.query)
        if operation.request is not None or operation.upload:
            if "Content-Encoding" in request.headers:
                detail = "send the body as it is, without Content-Encoding"
                raise Refusal(Code.UNSUPPORTED_CONTENT_ENCODING, detail)
            if not operation.upload:
                bodies.check_length(int(request.headers.get("Content-Length", 0)))
            if "Expect" in request.headers and request.version == HttpVersion11:
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if operation.request is None:
            await call.admit()
            return await operation.handler(call)
        content = request.content
        if bodies.hold(length := request.content_length or 0):
            try:
                data = await content.read()
                await call.admit()
                self._decode(call, data)
                return await operation.handler(call)
            finally:
                bodies.middling.release(length)
        data = content.read_nowait() if content.is_eof() else await bodies.read_start(content)
        bodies.check_length(len(data))
        if len(data) <= bodies.small:
            if not call.try_admit():
                await call.admit()
            self._decode(call, data)
            return await operation.handler(call)
        async with bodies.read_large(data, content, call.connection) as spool:
            del data
            await call.admit()
            await asyncio.to_thread(lambda: self._decode(call, spool.read_all()))
            return await operation.handler(call)

    def _decode(self, call: Call, data: bytes) -> None:
        operation, limits = call.operation, self.settings.limits
        call.size = len(data)
        # Parsing costs by the value, and no request needs more values than the largest Event.
        if canonical.structure_over(data, most := defaults().limits.event_bytes):
            raise too_large("the body's structure, its text aside,", "event_bytes", most)
        call.json = canonical.parse(data, limits)
        most = getattr(limits, operation.body_limit)
        if len(data) > most and len(canonical.dumps(call.json)) > most:
            raise too_large("the canonical body", operation.body_limit, most)
        call.body = convert(call.json, operation.request)

    def _headers(self, call: Call, status: int, content_type: str) -> dict[str, str]:
        headers = {**_HEADERS, "Content-Type": content_type}
        if status < 400 and hasattr(call, "operation"):
            headers["Arkret-Operation"] = call.operation.id
        if origins := self.settings.server.cors_origins:
            headers.update(cors.allow(call.request, origins))
        return headers

    def _response(self, call: Call, answer: bytes | Reply | None) -> web.StreamResponse:
        if isinstance(answer, bytes):
            body, status, headers = answer, 200, self._headers(call, 200, JSON_TYPE)
        else:
            reply = answer or Reply(status=204)
            body, status = reply.body, reply.status
            headers = {**self._headers(call, status, reply.content_type), **reply.headers}
        call.connection.sent += len(body)
        if isinstance(answer, bytes) and not self.closing and Whole.suits(call.request):
            return Whole(body, headers)
        response = web.Response(body=body, status=status, headers=headers)
        if self.closing:
            response.force_close()
        return response

    async def _stream(self, call: Call, stream: Stream) -> web.StreamResponse:
        connection = call.connection
        headers = {**self._headers(call, stream.status, stream.content_type), **stream.headers}
        response = web.StreamResponse(status=stream.status, headers=headers)
        response.content_length = stream.length
        if stream.endless:
            response.headers["X-Accel-Buffering"] = "no"  # Or nginx holds frames back.

        async def pump() -> None:
            async for chunk in stream.chunks:
                for start in range(0, len(chunk), SLICE):
                    piece = chunk[start : start + SLICE]
                    connection.sent += len(piece)
                    await response.write(piece)

        try:
            async with aclosing(stream.chunks):
                await response.prepare(call.request)
                if stream.endless:
                    await call.park(pump())
                elif call.request.method != "HEAD":
                    with connection.cancel_on_departure():
                        await pump()
        except Exception as error:
            # The status has gone out, so only a broken connection can say that this failed.
            if not isinstance(error, ConnectionError):
                self._refusal(call, error)
            connection.abort()
        return response


def _labels(call: Call, outcome: str) -> tuple[str, str, str]:
    if not hasattr(call, "operation"):
        return "none", "unrouted", outcome
    bucket = call.bucket or call.operation.bucket or "none"
    name = call.operation.name
    if bucket == "msa_batch" and name == "submit":
        name = "batch_submit"
    return bucket.partition(".")[0], name, outcome
