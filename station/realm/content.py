"""What messages, Strands and records carry: content blocks."""

from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType

from station.registry import Limits
from station.wire.refusal import too_large, violation
from station.wire.schema import BlobRef, Counter

TEXT = "ak.content.text"
LONG_TEXT = "ak.content.long_text"
FILE = "ak.content.file"

Name = Annotated[str, Meta(min_length=1, max_length=128)]
Title = Annotated[str, Meta(min_length=1)]
Fields = dict[str, Any]

_UTF8_WIDEST = 4


class Block(Struct, frozen=True, gc=False):
    """A content block. It is open: an app brings its own kinds, with their own members."""

    kind: Name
    body: str | UnsetType = UNSET
    blob_ref: BlobRef | UnsetType = UNSET
    size_bytes: Counter | UnsetType = UNSET


def check_block(block: Block, limits: Limits) -> None:
    body = block.body
    if body is UNSET:
        if block.kind in (TEXT, LONG_TEXT):
            raise violation(f"content: {block.kind} needs a body")
    elif _over(body, limits.inline_text_bytes):
        refusal = too_large("content.body", "inline_text_bytes", limits.inline_text_bytes)
        refusal.detail += f": upload it as a Blob, and send {LONG_TEXT}"
        raise refusal
    elif block.kind == LONG_TEXT and _over(body, limit := limits.long_text_preview_bytes):
        raise too_large("the preview in content.body", "long_text_preview_bytes", limit)
    if block.blob_ref is UNSET and block.kind in (LONG_TEXT, FILE):
        raise violation(f"content: {block.kind} needs a blob_ref")


def _over(text: str, size: int) -> bool:
    return len(text) * _UTF8_WIDEST > size and len(text.encode()) > size
