"""`scope.blobs`: files of any size, streamed both ways and checked against their IDs."""

import asyncio
import io
import mimetypes
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import dataclass
from email.message import Message
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from station.client.connection import Connection
from station.client.errors import Unreachable, Unverified, verifying
from station.client.pacing import Pacer
from station.client.values import clean_text, given, salt
from station.registry import KIB
from station.wire.canonical import dumps, loads

if TYPE_CHECKING:
    from station.client.scope import Scope

UPLOAD = "/_arkret/self/blob/upload"
GET = "/_arkret/self/blob/get"
PRESIGN = "/_arkret/self/blob/presign"
LIST = "/_station/blobs/list"
DELETE = "/_station/blobs/delete"
_PREFIX = "ak:blob:sha256:"
_PIECE = 256 * KIB

Source = bytes | str | os.PathLike[str]  # The content itself, or a file's path.
Progress = Callable[[int], object] | None  # Told the length of each piece that moves.


@dataclass(frozen=True, slots=True)
class Blob:
    """`ref` is the hash of the content. The name and the type are only its uploader's word."""

    ref: str
    size: int
    media_type: str | None = None
    filename: str | None = None
    uploader: str | None = None


def ref_of(blob: str | Blob) -> str:
    return blob if isinstance(blob, str) else blob.ref


class Blobs:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    @property
    def _connection(self) -> Connection:
        return self._scope.client.connection

    async def upload(
        self,
        source: Source,
        *,
        media_type: str | None = None,
        filename: str | None = None,
        progress: Progress = None,
    ) -> Blob:
        """Store bytes, or the file at a path, for everyone who may read this scope."""
        if isinstance(source, str | os.PathLike):
            if not Path(source).is_file() and Path(source).exists():
                raise ValueError(f"{source} is not a regular file")
            filename = filename or os.fsencode(Path(source).name).decode(errors="replace")
            with open(source, "rb"):  # So that what is wrong with it is not taken for the network.
                size = os.path.getsize(source)
        else:
            size = len(source)
        filename = filename and clean_text(filename)
        media_type = media_type or _type_of(filename or "")
        fields = given(
            realm_id=self._scope.realm.id,
            scope_ref=dumps(self._scope.ref).decode(),
            size_bytes=size,
            media_type=media_type,
            filename=filename,
        )
        form = _Form(fields, source, progress)
        headers = {"Content-Type": f"multipart/form-data; boundary={form.boundary}"}
        async with self._connection.request(
            "POST", UPLOAD, data=form.pieces, headers=headers
        ) as response:
            with verifying("the answer to an upload"):
                if loads(await response.read())["blob_ref"] != form.ref:
                    raise Unverified("the Station stored other content than was sent")
        return Blob(form.ref, size, media_type, filename, self._connection.key.id)

    async def stream(
        self, blob: str | Blob, start: int = 0, stop: int | None = None
    ) -> AsyncGenerator[bytes]:
        """The content in pieces, resuming if the link breaks.

        A whole Blob is checked after its last piece. A part of one cannot be checked.
        """
        ref, offset, hashed = ref_of(blob), start, sha256()
        if start < 0 or (stop is not None and stop < start):
            raise ValueError("start and stop must be in order, and not negative")
        pacer = Pacer(self._connection.options)
        while offset != stop:
            last = "" if stop is None else stop - 1
            headers = {"Range": f"bytes={offset}-{last}"} if offset or stop else {}
            answered = False
            try:
                async with self._connection.request(
                    "GET", GET, params={"blob_ref": ref}, headers=headers
                ) as response:
                    answered = True
                    if headers and response.status != 206:
                        raise Unverified("a range was asked for, and something else was sent")
                    async for piece in response.content.iter_chunked(_PIECE):
                        hashed.update(piece)
                        offset += len(piece)
                        pacer = Pacer(self._connection.options)
                        yield piece
                break
            except Unreachable as failure:
                if not answered:
                    raise
                await pacer.wait(failure)
        if not start and stop is None and _PREFIX + hashed.hexdigest() != ref:
            raise Unverified(f"the content that came is not that of {ref}")

    async def read(
        self, blob: str | Blob, start: int = 0, stop: int | None = None, *, most: int | None = None
    ) -> bytes:
        """The content, in memory. More than `most` bytes is a ValueError."""
        content = io.BytesIO()
        async with aclosing(self.stream(blob, start, stop)) as pieces:
            async for piece in pieces:
                content.write(piece)
                if most is not None and content.tell() > most:
                    raise ValueError(f"{ref_of(blob)} is over {most} bytes")
        return content.getvalue()

    async def save(
        self, blob: str | Blob, path: str | os.PathLike[str], *, progress: Progress = None
    ) -> Path:
        """Download to a file, which appears, or is replaced, only once it has been checked."""
        target = Path(path)
        partial = target.with_name(f".{salt()}.part")
        try:
            with partial.open("xb") as file:
                async with aclosing(self.stream(blob)) as pieces:
                    async for piece in pieces:
                        await asyncio.to_thread(file.write, piece)
                        if progress:
                            progress(len(piece))
            return partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    async def info(self, blob: str | Blob) -> Blob:
        """The size and the name. The name may be anything, so never use it as a path unchecked."""
        ref, head = ref_of(blob), Message()
        async with self._connection.request("HEAD", GET, params={"blob_ref": ref}) as response:
            with verifying("the Blob's head"):
                head["Content-Disposition"] = response.headers["Content-Disposition"]
                size = int(response.headers["Content-Length"])
            return Blob(ref, size, response.content_type, head.get_filename())

    async def presign(
        self, blob: str | Blob, *, seconds: int | None = None, purpose: str = "download"
    ) -> str:
        """A URL that needs no session. The Realm's policy must have `direct_download_allowed`."""
        request = given(blob_ref=ref_of(blob), max_age_seconds=seconds, purpose=purpose)
        answer = await self._connection.call("POST", PRESIGN, request)
        with verifying("the presigned URL"):
            return str(answer["url"])

    async def list(self) -> list[Blob]:
        """This scope's Blobs, once for each who has uploaded them."""
        scope, blobs = self._scope, []
        await self._connection.meet()
        most = self._connection.limits.view_page_items
        request = {"realm_id": scope.realm.id, "stream_ref": scope.ref, "limit": most}
        while True:
            page = await self._connection.call("POST", LIST, request)
            with verifying("the list of Blobs"):
                for item in page["items"]:
                    said = map(item.get, ("media_type", "filename", "uploader"))
                    blobs.append(Blob(item["blob_ref"], item["size_bytes"], *said))
                if "next_cursor" not in page:
                    return blobs
                request["cursor"] = page["next_cursor"]

    async def delete(self, blob: str | Blob) -> None:
        """Withdraw the caller's upload from this scope. An admin withdraws everyone's."""
        request = {"blob_ref": ref_of(blob), "scope_ref": self._scope.ref}
        await self._connection.call("POST", DELETE, request)


def _type_of(filename: str) -> str | None:
    media_type, compression = mimetypes.guess_type(filename)
    return None if compression else media_type


class _Form:
    """An upload's body, which can be sent again. The content goes last, to be refused early."""

    def __init__(self, fields: dict[str, object], source: Source, progress: Progress) -> None:
        self.boundary = salt()
        self.ref = ""  # Of the content, once it has all been sent.
        self._fields = fields
        self._source = source
        self._progress = progress

    async def pieces(self) -> AsyncIterator[bytes]:
        start = f'--{self.boundary}\r\nContent-Disposition: form-data; name="{{}}"\r\n\r\n'
        parts = [f"{start.format(name)}{value}\r\n" for name, value in self._fields.items()]
        yield "".join([*parts, start.format("content")]).encode()
        hashed = sha256()

        def read(file: BinaryIO) -> bytes:
            hashed.update(piece := file.read(_PIECE))
            return piece

        with self._open() as file:
            while piece := await asyncio.to_thread(read, file):
                yield piece
                if self._progress:
                    self._progress(len(piece))
        self.ref = _PREFIX + hashed.hexdigest()
        yield f"\r\n--{self.boundary}--\r\n".encode()

    def _open(self) -> BinaryIO:
        source = self._source
        return open(source, "rb") if isinstance(source, str | os.PathLike) else io.BytesIO(source)
