"""What a message or its revision says: its content, its fields and its attachments."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from station.client import texts
from station.client.blobs import Blob, Source
from station.client.values import clean, salt
from station.realm.content import TEXT
from station.realm.encryption import GROUP
from station.wire.canonical import Json
from station.wire.refusal import precondition, too_many

if TYPE_CHECKING:
    from station.client.scope import Scope

Content = str | Mapping[str, Any]  # Text, or a content block such as {"kind": ..., "body": ...}.
Attachments = Sequence[Blob | Source]  # Each is uploaded to the scope, unless it has been.


async def body_of(
    scope: Scope, content: Content, fields: Mapping[str, Any] | None, attachments: Attachments
) -> Json:
    """The payload's members, once whatever travels as a Blob has been uploaded."""
    if fields and "salt" in fields:
        raise ValueError('the field name "salt" is taken: the client puts a random one there')
    if isinstance(content, str):
        content = {"kind": TEXT, "body": content}
    elif not isinstance(content, Mapping):
        raise TypeError(f"a message is text, not {type(content).__name__}: put data in `fields`")
    body: Json = {
        "content": content,
        "metadata": {"fields": {**(fields or {}), "salt": salt()}},
    }
    limits = scope.client.limits
    if (long := texts.is_long(content, limits)) or attachments:
        await _check_uploads(scope, body, attachments)
    if long:
        body["content"] = await texts.as_blob(scope.blobs, content, limits)
    if attachments:
        body["blob_refs"] = [
            (one if isinstance(one, Blob) else await scope.blobs.upload(one)).ref
            for one in attachments
        ]
    return body


async def _check_uploads(scope: Scope, body: Json, attachments: Attachments) -> None:
    """Refuse now what would be refused later, and leave its Blobs behind."""
    if isinstance(attachments, str | bytes):
        raise ValueError("attachments must be a list")
    if len(attachments) > (most := scope.client.limits.message_attachments):
        raise too_many("attachments", "message_attachments", most)
    clean(body["metadata"], "payload.metadata")
    if await scope.row(GROUP, scope.id):
        raise precondition("mls_activation_required", "this scope takes only encrypted content")
