"""Blobs: upload, download, presign, list and delete."""

import unicodedata
from contextlib import AsyncExitStack
from functools import partial
from typing import Annotated, Any, Literal
from urllib.parse import urlencode

from msgspec import UNSET, Meta, UnsetType

from station.api import downloads
from station.api.call import Call
from station.api.multipart import Form
from station.api.operation import Operation, Reply, Stream
from station.api.problems import problem
from station.api.residency import require_resident
from station.api.routes.log import stream_in
from station.authority.blobs import PIECE
from station.realm.listing import page_size
from station.store.blobs import Upload
from station.wire import canonical, schema
from station.wire.canonical import Json
from station.wire.refusal import Code, Refusal, violation
from station.wire.schema import BlobRef, Closed
from station.wire.times import timestamp

GET = "/_arkret/self/blob/get"

_MediaType = Annotated[
    str, schema.form(r"[\w.+-]+/[\w.+-]+(?: *;[ -~]*)?", "a type like image/png", max_length=255)
]
_Filename = Annotated[str, schema.form(r"[^\x00-\x1f\x7f]*", "a file's name", max_length=255)]


class Fields(Closed, frozen=True):
    """The members of the form besides `content`."""

    size_bytes: Annotated[str, schema.form("[0-9]{1,16}", "a number of bytes")] | UnsetType = UNSET
    realm_id: schema.RealmId | UnsetType = UNSET
    scope_ref: schema.StreamRef | UnsetType = UNSET
    content_digest: schema.Digest | UnsetType = UNSET
    media_type: _MediaType | UnsetType = UNSET
    filename: _Filename | UnsetType = UNSET
    purpose: str | UnsetType = UNSET


class Uploaded(Closed, frozen=True):
    blob_ref: BlobRef
    size_bytes: int
    media_type: str | UnsetType = UNSET


class Download(Closed, frozen=True):
    blob_ref: BlobRef
    presign: str | UnsetType = UNSET


class Presign(Closed, frozen=True):
    blob_ref: BlobRef
    max_age_seconds: Annotated[int, Meta(ge=1)] | UnsetType = UNSET
    purpose: Literal["media_inline", "thumbnail", "download"] = "download"


class Presigned(Closed, frozen=True):
    url: str
    expires_at: schema.Timestamp
    purpose: str


class Listing(Closed, frozen=True):
    realm_id: schema.RealmId
    stream_ref: schema.StreamRef | UnsetType = UNSET
    limit: Annotated[int, Meta(ge=1)] | UnsetType = UNSET
    cursor: str | UnsetType = UNSET


class Listed(Closed, frozen=True):
    items: list[dict[str, Any]]
    next_cursor: str | UnsetType = UNSET


class Delete(Closed, frozen=True):
    blob_ref: BlobRef
    scope_ref: schema.StreamRef | UnsetType = UNSET


async def upload(call: Call) -> Json:
    """Store the `content` of a multipart form for a scope, or else for the caller alone."""
    blobs, limits = call.authority.blobs, call.settings.limits
    form = Form(call.request, limits.header_value_bytes)
    fields: Json = {}
    incoming = None
    call.release()
    async with AsyncExitStack() as stack:
        while part := await form.part():
            if part.name == "content" and incoming is None:
                content = part
                await _authorize(call, _described(fields, call.peer))
                check = partial(blobs.check_progress, call.peer)
                receiving = blobs.uploads.receive(form.pieces(PIECE), call.peer, check)
                incoming = await stack.enter_async_context(receiving)
            elif part.name in fields or part.name not in Fields.__struct_fields__:
                raise violation(f"form: {part.name[:80]!r} is unknown, or is given twice")
            elif part.name == "scope_ref":
                fields[part.name] = canonical.parse((await form.text()).encode(), limits)
            else:
                fields[part.name] = await form.text()
        if incoming is None:
            raise violation("form: content is missing")
        own = {"filename": content.filename, "media_type": content.media_type}
        described = _described({name: own[name] for name in own if own[name]} | fields, call.peer)
        if "size_bytes" in fields and described.size != incoming.size:
            raise violation(f"form.size_bytes: the content has {incoming.size} bytes")
        if described.blob_ref not in ("", incoming.blob_ref):
            raise Refusal(Code.DIGEST_MISMATCH, "content_digest is not that of the content")
        await call.admit()
        kept = await blobs.keep(incoming, described)
    typed = {"media_type": kept.media_type} if kept.media_type else {}
    return {"blob_ref": kept.blob_ref, "size_bytes": kept.size, **typed}


def _described(form: Json, uploader: str) -> Upload:
    fields = schema.convert(form, Fields, "form")
    scope = form.get("scope_ref", {"realm_id": fields.realm_id or ""})
    if fields.realm_id not in (UNSET, scope["realm_id"]):
        raise violation("form.scope_ref.realm_id: must equal realm_id")
    return Upload(
        f"ak:blob:{fields.content_digest}" if fields.content_digest else "",
        scope["realm_id"],
        schema.stream_of(scope),
        uploader,
        int(fields.size_bytes or 0),
        fields.media_type or "",
        # macOS decomposes names, and a listing must be canonical JSON.
        unicodedata.normalize("NFC", (fields.filename or "").replace("\ufeff", "")),
    )


async def _authorize(call: Call, so_far: Upload) -> None:
    """The scope may be named only after the content, and is then checked when that has come."""
    await call.admit()
    if not so_far.realm_id:
        await require_resident(call)
    await call.authority.blobs.foresee(so_far)
    call.release()


async def download(call: Call) -> Stream | Reply:
    """A Blob's bytes, or one Range of them. With `presign` it needs no session."""
    query: Download = call.query
    blobs, headers = call.authority.blobs, call.request.headers
    if query.presign is UNSET:
        peer = call.door.sessions.peer(headers.get("Authorization"))
        call.charge("sda.read")
        found, purpose = await blobs.find(query.blob_ref, peer), "download"
    elif "Authorization" in headers:
        raise Refusal(Code.PARAM_INVALID, "send either presign or Authorization, not both")
    else:
        call.charge("sda.read")
        found, purpose = await blobs.find_presigned(query.blob_ref, query.presign)
    media_type, head = downloads.head_of(found, inline=purpose != "download")
    ranged = call.request.method == "GET" and headers.get("If-Range", head["ETag"]) == head["ETag"]
    try:
        span = downloads.span_of(headers.get("Range", "") if ranged else "", found.size)
    except Refusal as refusal:
        return problem(refusal, {"Content-Range": f"bytes */{found.size}"})
    if span:
        head["Content-Range"] = f"bytes {span.start}-{span[-1]}/{found.size}"
    sent = span or range(found.size)
    pieces = blobs.pieces(found.blob_ref, sent.start, sent.stop)
    return Stream(pieces, media_type, 206 if span else 200, len(sent), head)


async def presign(call: Call) -> Json:
    """A URL at which anyone can download a Blob for a short time."""
    request: Presign = call.body
    token, until = await call.authority.blobs.presign(
        request.blob_ref, call.peer, request.max_age_seconds or None, request.purpose
    )
    query = urlencode({"blob_ref": request.blob_ref, "presign": token})
    url = f"{call.base_url}{GET}?{query}"
    return {"url": url, "expires_at": timestamp(until), "purpose": request.purpose}


async def list_blobs(call: Call) -> Json:
    """A page of the Blobs of one scope, with who uploaded each."""
    request: Listing = call.body
    core, stream_id = call.authority.core, stream_in(call.json)
    count = page_size(request.limit or None, call.settings.limits)
    binding, now = [call.operation.id, call.peer, stream_id], core.clock.now()
    after = core.cursors.open(request.cursor, binding, now) if request.cursor else ("", "")
    found, last = await call.authority.blobs.listing(
        request.realm_id, stream_id, call.peer, after, count
    )
    page: Json = {"items": [_item(upload) for upload in found]}
    if last:
        page["next_cursor"] = core.seal([last.blob_ref, last.uploader], binding)
    return page


def _item(upload: Upload) -> Json:
    named = {"media_type": upload.media_type, "filename": upload.filename}
    item = {"blob_ref": upload.blob_ref, "size_bytes": upload.size, "uploader": upload.uploader}
    return item | {name: value for name, value in named.items() if value}


async def delete_blob(call: Call) -> None:
    """Withdraw the caller's upload of a Blob from a scope. An admin withdraws everyone's."""
    scope = call.json.get("scope_ref", {"realm_id": ""})
    await call.authority.blobs.delete(
        call.body.blob_ref, scope["realm_id"], schema.stream_of(scope), call.peer
    )


OPERATIONS = (
    Operation(
        "ak.self.blob.upload.create.v1",
        "POST",
        "/_arkret/self/blob/upload",
        upload,
        "sda.write",
        response=Uploaded,
        upload=True,
        shape=Fields,
        consumes="multipart/form-data",
    ),
    *(
        Operation(
            f"ak.self.blob.resource.{method.lower()}.v1",
            method,
            GET,
            download,
            query=Download,
            public=True,
            produces=downloads.OPAQUE,
            statuses=(200, 206),
        )
        for method in ("GET", "HEAD")
    ),
    Operation(
        "ak.self.blob.command.presign.v1",
        "POST",
        "/_arkret/self/blob/presign",
        presign,
        "sda.read",
        request=Presign,
        response=Presigned,
    ),
    Operation(
        "ak.x_station.blob.list.v1",
        "POST",
        "/_station/blobs/list",
        list_blobs,
        "sca.read",
        request=Listing,
        response=Listed,
    ),
    Operation(
        "ak.x_station.blob.delete.v1",
        "POST",
        "/_station/blobs/delete",
        delete_blob,
        "sda.write",
        request=Delete,
    ),
)
