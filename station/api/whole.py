"""The usual answer, sent without the steps that `web.Response` takes for the unusual ones."""

import time
from email.utils import formatdate
from functools import lru_cache

from aiohttp import HttpVersion11, web
from multidict import CIMultiDict


class Whole(web.StreamResponse):
    """A 200 with a body at hand, on a connection that stays open."""

    keep_alive = True

    def __init__(self, body: bytes, headers: dict[str, str]) -> None:
        super().__init__()
        self._whole = body, headers

    @staticmethod
    def suits(request: web.BaseRequest) -> bool:
        return request.keep_alive and request.version == HttpVersion11 and request.method != "HEAD"

    async def prepare(self, request: web.BaseRequest) -> None:
        body, headers = self._whole
        headers["Content-Length"], headers["Date"] = str(len(body)), _date(int(time.time()))
        await request.writer.write_headers("HTTP/1.1 200 OK", CIMultiDict(headers))
        await request.writer.write_eof(body)

    async def write_eof(self, data: bytes = b"") -> None:
        """`prepare` has sent everything."""


@lru_cache(maxsize=1)
def _date(second: int) -> str:
    return formatdate(second, usegmt=True)
