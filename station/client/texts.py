"""Text that is too long for an Event travels as a Blob, and is put back when it is read."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from station.client.results import Entry
from station.client.values import clean_text
from station.realm.content import LONG_TEXT, TEXT
from station.registry import Limits, defaults
from station.wire.canonical import dumps
from station.wire.refusal import Code, Refusal

if TYPE_CHECKING:
    from station.client.blobs import Blobs

_WIDEST = 6  # Bytes that one character can take in JSON.


def is_long(block: Mapping[str, Any], limits: Limits) -> bool:
    """Whether a block's text is over the inline limit, or once escaped would crowd its Event."""
    body, inline, escaped = block.get("body"), limits.inline_text_bytes, limits.event_bytes // 2
    if block.get("kind") != TEXT or not isinstance(body, str):
        return False
    if len(body) * _WIDEST * _WIDEST <= min(inline, escaped):  # Normalising can lengthen it too.
        return False
    body = clean_text(body)
    return len(body.encode()) > inline or len(dumps(body)) > escaped


async def as_blob(blobs: Blobs, block: Mapping[str, Any], limits: Limits) -> dict[str, Any]:
    text = clean_text(block["body"]).encode()
    blob = await blobs.upload(text, media_type="text/plain; charset=utf-8")
    return {
        **block,
        "kind": LONG_TEXT,
        "body": text[: limits.long_text_preview_bytes].decode(errors="ignore"),
        "body_kind": "prefix",
        "blob_ref": blob.ref,
        "size_bytes": blob.size,
        "media_type": "text/plain",
    }


async def complete(blobs: Blobs, entry: Entry) -> Entry:
    """An entry with all of its text. One author's bad Blob must not stop everyone's reading."""
    if not entry.abridged:
        return entry
    content, most = entry.payload["content"], defaults().limits.http_content_bytes
    try:
        if content.get("size_bytes", 0) <= most:
            text = await blobs.read(content["blob_ref"], most=most)
            return replace(entry, long_text=text.decode())
    except ValueError:
        pass
    except Refusal as refusal:
        if refusal.code is not Code.NOT_FOUND:
            raise
    return entry


async def completed(blobs: Blobs, entries: AsyncGenerator[Entry]) -> AsyncGenerator[Entry]:
    async with aclosing(entries):
        async for entry in entries:
            yield await complete(blobs, entry) if entry.abridged else entry
