"""multipart/form-data, read as it arrives, with every part but a file's held to a bound."""

import re
from collections.abc import AsyncIterator
from email.parser import HeaderParser
from email.utils import unquote
from typing import NamedTuple
from urllib import parse

from aiohttp import web

from station.wire.refusal import Code, Refusal, too_large

# The email package's reading of these runs any codec that the sender names, and can raise.
_PARAMETER = re.compile(r';\s*([\w*-]+)=("(?:[^"\\]|\\.)*"|[^;]*)')


class Part(NamedTuple):
    name: str
    filename: str
    media_type: str


class Form:
    """Call `part`, then one of `text` and `pieces`, until there are no more parts."""

    def __init__(self, request: web.BaseRequest, most: int) -> None:
        content_type = request.headers.get("Content-Type", "")
        boundary = _parameters(content_type).get("boundary")
        if not (content_type.lower().startswith("multipart/form-data") and boundary):
            raise _malformed("send it as multipart/form-data, with a boundary")
        self._content = request.content
        self._delimiter = b"\r\n--" + boundary.encode(errors="replace")
        self._most = most
        self._buffer = bytearray(b"\r\n")  # So the first boundary looks like the others.
        self._started = False

    async def part(self) -> Part | None:
        if not self._started:
            self._started = True
            await self._small(self._delimiter)
        while len(self._buffer) < 2:
            await self._fill()
        if self._buffer.startswith(b"--"):
            return None
        head = (await self._small(b"\r\n\r\n")).decode(errors="replace")
        headers = HeaderParser().parsestr(head.partition("\r\n")[2])
        named = _parameters(headers.get("Content-Disposition", ""))
        charset, _, encoded = named.get("filename*", "").partition("''")
        filename = parse.unquote(encoded) if charset.lower() == "utf-8" else named.get("filename")
        return Part(named.get("name", ""), filename or "", headers.get("Content-Type", ""))

    async def text(self) -> str:
        try:
            return (await self._small(self._delimiter)).decode()
        except UnicodeDecodeError:
            raise _malformed("a field is not UTF-8") from None

    def pieces(self, size: int) -> AsyncIterator[bytes]:
        return self._until(self._delimiter, size)

    async def _small(self, end: bytes) -> bytes:
        data = b""
        async for piece in self._until(end, self._most + 1):
            if len(data := data + piece) > self._most:
                raise too_large("a field of the form", "header_value_bytes", self._most)
        return data

    async def _until(self, end: bytes, size: int) -> AsyncIterator[bytes]:
        buffer, searched = self._buffer, 0
        while (found := buffer.find(end, searched)) < 0:
            searched = max(len(buffer) - len(end), 0)
            if searched >= size:
                yield bytes(buffer[:searched])
                del buffer[:searched]
                searched = 0
            await self._fill()
        yield bytes(buffer[:found])
        del buffer[: found + len(end)]

    async def _fill(self) -> None:
        if not (chunk := await self._content.readany()):
            raise _malformed("it ends before its last boundary")
        self._buffer += chunk


def _parameters(header: str) -> dict[str, str]:
    return {name.lower(): unquote(value.strip()) for name, value in _PARAMETER.findall(header)}


def _malformed(detail: str) -> Refusal:
    return Refusal(Code.PARAM_INVALID, f"the body is not a form: {detail}")
