"""One HTTP connection: aiohttp's, plus the limits on heads and the stall timeout that it lacks."""

import asyncio
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, cast

from aiohttp import StreamReader, web
from aiohttp.http_exceptions import LineTooLong
from aiohttp.streams import EMPTY_PAYLOAD

from station.admission import addresses
from station.api.problems import problem
from station.registry import Limits
from station.wire.refusal import Code, Refusal, too_large, too_many

if sys.platform == "linux":
    import fcntl
    import termios

if TYPE_CHECKING:
    from station.api.listener import Listener

# The parser's own bounds are looser than the limits, which `check_head` measures exactly.
_MAX_HEADERS = 1024
_LINE_FRAMING = 32
_BROKEN_HEAD = b"\0\r\n\r\n"


def check_head(request: web.BaseRequest, limits: Limits) -> None:
    if len(request.raw_path.encode(errors="surrogateescape")) > limits.path_query_bytes:
        raise _long_url(limits)
    total = 0
    for name, value in request.raw_headers:
        if len(value) > limits.header_value_bytes:
            raise _long_header(limits)
        total += len(name) + len(value)
    if total > limits.header_total_bytes:
        raise _long_head(limits)


def _long_url(limits: Limits) -> Refusal:
    return too_large("the path with its query", "path_query_bytes", limits.path_query_bytes)


def _long_header(limits: Limits) -> Refusal:
    return too_large("a header's value", "header_value_bytes", limits.header_value_bytes)


def _long_head(limits: Limits) -> Refusal:
    return too_large("the sum of all headers", "header_total_bytes", limits.header_total_bytes)


class Connection(web.RequestHandler):
    def __init__(self, listener: Listener, address: addresses.Address, proxy: bool) -> None:
        settings = listener.settings
        limits = settings.limits
        super().__init__(
            listener.server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            keepalive_timeout=settings.performance.keepalive_timeout,
            max_line_size=limits.path_query_bytes + _LINE_FRAMING,
            max_field_size=limits.header_total_bytes + limits.header_value_bytes,
            max_headers=_MAX_HEADERS,
            read_bufsize=listener.small_bytes,
        )
        self._listener = listener
        self._max_head = self.max_line_size + self.max_field_size + _MAX_HEADERS * len(": \r\n")
        self.address = address
        self.proxy = proxy
        self.opened_at = self.used_at = time.monotonic()
        self.host: str | None = None  # The last Host header that was accepted.
        self.task: asyncio.Task[Any] | None = None  # Set while a request is being answered.
        self.sent = 0  # Bytes of answers handed to the transport.
        self.wire: asyncio.Transport | None = None  # Outlives `transport` while it is closing.
        self._body: StreamReader = EMPTY_PAYLOAD  # Of the latest request.
        self._head_bytes = 0  # Of a head that is still arriving.
        self._received = 0
        self._seen = (0, 0)  # Bytes received and delivered at the last sweep.
        self._quiet_sweeps = 0
        self._abandonable = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.wire = cast(asyncio.Transport, transport)
        super().connection_made(transport)

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self.wire, self._body = None, EMPTY_PAYLOAD
        self._listener.forget(self)
        if self._abandonable and self.task:
            self.task.cancel()

    def data_received(self, data: bytes) -> None:
        if data:  # With none, aiohttp is resuming its parser.
            self._received += len(data)
            self._listener.watch(self)
        queued, in_head = len(self._messages), self._body.is_eof()
        super().data_received(data)
        if len(self._messages) > queued:
            if not self._body.is_eof():
                # The parser has failed inside this body, and would leave its reader waiting.
                self._body.set_exception(web.RequestPayloadError())
                self._body.feed_eof()
            self._body, self._head_bytes = self._messages[-1][1], 0
        elif in_head and data:
            self._head_bytes += len(data)
            if self._head_bytes > self._max_head:
                # Failing the parser queues the refusal behind any answers that are still due.
                super().data_received(_BROKEN_HEAD)

    def log_exception(self, *args: Any, **options: Any) -> None:
        if not isinstance(options.get("exc_info"), web.RequestPayloadError):
            super().log_exception(*args, **options)

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """Answer what the parser refused with a problem, and without a line in the log."""
        if status != Code.PARAM_INVALID.status:
            return super().handle_error(request, status, exc, message)
        limits = self._listener.settings.limits
        if isinstance(exc, LineTooLong):
            refusal = (_long_url if exc.args[1] == self.max_line_size else _long_header)(limits)
        elif self._head_bytes > self._max_head:
            refusal = _long_head(limits)
        elif "Too many headers" in (message or ""):
            refusal = too_many("headers", "header_total_bytes", _MAX_HEADERS)
        else:
            refusal = Refusal(Code.PARAM_INVALID, "the request is not valid HTTP/1.1")
        reply = problem(refusal)
        response = web.Response(
            body=reply.body, status=reply.status, content_type=reply.content_type
        )
        response.force_close()
        return response

    @contextmanager
    def cancel_on_departure(self) -> Iterator[None]:
        """Mark a wait that is pointless once the client has left. Other work is never cut."""
        if self.wire is None:
            raise ConnectionResetError("the client has left")
        outer, self._abandonable = self._abandonable, True
        try:
            yield
        finally:
            self._abandonable = outer

    def abort(self) -> None:
        if self.wire:
            self.wire.abort()

    @property
    def idle(self) -> bool:
        return bool(self.wire and not self.task and not self.wire.get_write_buffer_size())

    def quiet_sweeps(self) -> int | None:
        """How many sweeps in a row the client has kept us waiting, or None if nothing is open."""
        if self.wire is None:
            return None
        unsent = self.wire.get_write_buffer_size() + _unacknowledged(self.wire)
        received, delivered = self._seen
        self._seen = (self._received, self.sent - unsent)
        arriving = self._head_bytes or not self._body.is_eof()
        if unsent:
            stalled = self.sent - unsent <= delivered
        elif arriving:
            # A sender that we have paused is not to blame.
            stalled = self._received == received and self.wire.is_reading()
        elif self.task:
            stalled = False
        else:
            self._quiet_sweeps = 0
            return None
        self._quiet_sweeps = self._quiet_sweeps + 1 if stalled else 0
        return self._quiet_sweeps


def _unacknowledged(transport: asyncio.Transport) -> int:
    """Bytes in the kernel's send queue, which can hide megabytes of a slow reader's progress."""
    if sys.platform == "linux" and (sock := transport.get_extra_info("socket")):
        with suppress(OSError, ValueError):
            queued = fcntl.ioctl(sock.fileno(), termios.TIOCOUTQ, bytes(4))
            return int.from_bytes(queued, sys.byteorder)
    return 0
