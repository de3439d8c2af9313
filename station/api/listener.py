"""A listening socket and its connections: the caps, trimming, and one sweep for all stalls."""

import asyncio
import errno
import logging
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from heapq import nsmallest

from aiohttp import web

from station.admission import addresses
from station.admission.floodlog import FloodLog
from station.admission.slots import overloaded
from station.api.connection import Connection
from station.api.problems import problem
from station.config import StartupError, split_address
from station.registry import KIB, Server, Settings

log = logging.getLogger(__name__)

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

_SWEEPS_PER_TIMEOUT = 4
_ACCEPTS_PER_TURN = 128
_ACCEPT_PAUSE = 0.1


def bind(address: str, flag: str) -> socket.socket:
    """Listen on HOST:PORT, or refuse to start. `flag` is how the operator picks another."""
    host, port = split_address(address)
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, target = min(found, key=lambda row: row[0] != socket.AF_INET)
        sock = socket.create_server(
            target,
            family=family,
            backlog=socket.SOMAXCONN,
            dualstack_ipv6=host == "::" and socket.has_dualstack_ipv6(),
        )
    except (OSError, UnicodeError) as error:
        cause, other = "no such host", ""
        # os.strerror knows neither Windows's socket errors nor the resolver's, positive on macOS.
        if isinstance(error, OSError) and not isinstance(error, socket.gaierror):
            cause = str(error.strerror).partition(" (while attempting")[0]
            other = "stop what is using it, or " if error.errno == errno.EADDRINUSE else ""
        remedy = f"{other}choose another address with {flag}"
        raise StartupError(f"cannot listen on {address}: {cause}", remedy) from None
    sock.setblocking(False)
    return sock


def url_of(sock: socket.socket, secure: bool = False) -> str:
    """A URL at which a program on this machine reaches a listening socket."""
    host, port, *_ = sock.getsockname()
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http{'s' * secure}://{f'[{host}]' if ':' in host else host}:{port}"


def tls_context(server: Server) -> ssl.SSLContext | None:
    if not server.tls_cert and not server.tls_key:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # The empty password keeps OpenSSL from prompting for one.
        context.load_cert_chain(server.tls_cert, server.tls_key or None, password="")
    except OSError as error:
        raise StartupError(
            f"cannot load tls_cert {server.tls_cert!r} with tls_key {server.tls_key!r}: "
            f"{error.strerror}",
            "name a PEM certificate and its unencrypted key under [server]",
        ) from None
    return context


class Listener:
    """Accepts by itself, so that a connection counts from its descriptor, TLS handshake and all."""

    def __init__(
        self,
        sock: socket.socket,
        handler: Handler,
        settings: Settings,
        cap: int,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.settings = settings
        self.server = web.Server(handler)
        self.addresses = addresses.Addresses(settings)
        self.small_bytes = settings.performance.small_body_kb * KIB
        self.cap = cap
        self.connections: dict[Connection, str | None] = {}  # With the group that each counts in.
        self.refused = self.trimmed = self.stalled = 0
        self._sock = sock
        self._tls = tls
        self._loop = asyncio.get_running_loop()
        self._trim_above = cap * settings.performance.trim_above_percent // 100
        self._watched: set[Connection] = set()
        self._sweep_timer: asyncio.TimerHandle | None = None
        self._trim_timer: asyncio.TimerHandle | None = None
        self._log = FloodLog(log, "connection refused", settings.ops.log_summary_interval)
        self._tasks = {self._loop.create_task(self._accept())}

    async def close(self) -> None:
        """Stop listening, drop every connection and cancel what is still being answered."""
        tasks = self._tasks | {conn.task for conn in self.connections if conn.task}
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        self._sock.close()
        for connection in list(self.connections):
            connection.abort()
        await asyncio.sleep(0)  # Transports report their loss on the loop's next turn.
        await self.server.shutdown(_ACCEPT_PAUSE)
        for timer in (self._sweep_timer, self._trim_timer):
            if timer:
                timer.cancel()

    def watch(self, connection: Connection) -> None:
        """Have the sweep look at a connection until nothing is open on it."""
        self._watched.add(connection)
        if self._sweep_timer is None:
            period = self.settings.performance.connection_timeout_sec / _SWEEPS_PER_TIMEOUT
            self._sweep_timer = self._loop.call_later(period, self._sweep)

    def forget(self, connection: Connection) -> None:
        self._watched.discard(connection)
        self.addresses.leave(self.connections.pop(connection, None))

    async def _accept(self) -> None:
        while True:
            try:
                self._greet(*await self._loop.sock_accept(self._sock))
                # A busy loop turns slowly, and one accept a turn would starve newcomers.
                for _ in range(_ACCEPTS_PER_TURN):
                    self._greet(*self._sock.accept())
            except BlockingIOError, ConnectionError:
                pass
            except OSError as error:  # Out of descriptors, most likely: don't spin.
                self._log.report("%s", error)
                await asyncio.sleep(_ACCEPT_PAUSE)
            await asyncio.sleep(0)

    def _greet(self, sock: socket.socket, remote: tuple[str, int]) -> None:
        sock.setblocking(False)
        address = addresses.parse(remote[0])
        # A proxy's clients are counted request by request, under their own addresses.
        proxy = self.addresses.is_proxy(address)
        group = None if proxy else addresses.group(address)
        if len(self.connections) >= self.cap:
            self._turn_away(sock, address, "max_concurrent_connections")
        elif not self.addresses.enter(group):
            self._turn_away(sock, address, "max_connections_per_ip")
        else:
            connection = Connection(self, address, proxy)
            self.connections[connection] = group
            task = self._loop.create_task(self._connect(sock, connection))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            if len(self.connections) > self._trim_above and self._trim_timer is None:
                self._trim_timer = self._loop.call_later(0, self._trim)

    async def _connect(self, sock: socket.socket, connection: Connection) -> None:
        timeout = self.settings.performance.connection_timeout_sec if self._tls else None
        try:
            await self._loop.connect_accepted_socket(
                lambda: connection, sock, ssl=self._tls, ssl_handshake_timeout=timeout
            )
        except OSError:
            self.forget(connection)

    def _turn_away(self, sock: socket.socket, address: addresses.Address, limit: str) -> None:
        self.refused += 1
        self._log.report("address=%s limit=%s", address, limit)
        reply = problem(overloaded(self.settings, "too many connections", limit))
        headers = {"Content-Type": reply.content_type, "Content-Length": len(reply.body)}
        lines = "".join(
            f"{name}: {value}\r\n" for name, value in {**headers, **reply.headers}.items()
        )
        head = f"HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\n{lines}\r\n"
        with sock, suppress(OSError):
            if not self._tls:
                sock.send(head.encode() + reply.body)
                sock.recv(self.small_bytes)  # Closing over unread bytes resets the connection.

    def _trim(self) -> None:
        self._trim_timer = None
        if len(self.connections) <= self._trim_above:
            return
        performance = self.settings.performance
        opened_by = time.monotonic() - performance.trim_grace
        idle = (conn for conn in self.connections if conn.opened_at <= opened_by and conn.idle)
        excess = len(self.connections) - self.cap * performance.trim_to_percent // 100
        for connection in nsmallest(excess, idle, key=lambda conn: conn.used_at):
            self.trimmed += 1
            connection.abort()
        period = max(performance.trim_grace / _SWEEPS_PER_TIMEOUT, _ACCEPT_PAUSE)
        self._trim_timer = self._loop.call_later(period, self._trim)

    def _sweep(self) -> None:
        watched, self._watched, self._sweep_timer = self._watched, set(), None
        for connection in watched:
            quiet = connection.quiet_sweeps()
            if quiet is not None and quiet < _SWEEPS_PER_TIMEOUT:
                self.watch(connection)
            elif quiet is not None:
                self.stalled += 1
                connection.abort()
