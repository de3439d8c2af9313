"""The head of a Blob's download: its range, and headers that keep it from being a page."""

import re
from urllib.parse import quote

from station.store.blobs import Upload
from station.wire.refusal import Code, Refusal

OPAQUE = "application/octet-stream"
# No browser runs any of these. SVG, XML, HTML, scripts and styles go as opaque bytes.
_MEDIA = re.compile(r"image/(png|jpeg|gif|webp|avif|bmp)|(audio|video)/[a-z0-9.-]+")
_DOCUMENTS = re.compile(r"text/(plain|csv|markdown)|application/(json|pdf|zip|gzip)")
_RANGE = re.compile(r"bytes=([0-9]{0,20})-([0-9]{0,20})", re.IGNORECASE)


def head_of(upload: Upload, *, inline: bool) -> tuple[str, dict[str, str]]:
    """The content type and the other headers."""
    media_type = upload.media_type.partition(";")[0].strip().lower()
    is_media = _MEDIA.fullmatch(media_type)
    disposition = "inline" if inline and is_media else "attachment"
    if upload.filename:
        disposition += f"; filename*=UTF-8''{quote(upload.filename, safe='')}"
    return media_type if is_media or _DOCUMENTS.fullmatch(media_type) else OPAQUE, {
        "Accept-Ranges": "bytes",
        "Content-Disposition": disposition,
        "Content-Security-Policy": "default-src 'none'; sandbox",
        "ETag": f'"{upload.blob_ref.rpartition(":")[2]}"',
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
    }


def span_of(header: str, size: int) -> range | None:
    """The bytes that a Range header asks for. One that isn't a single range is ignored."""
    match = _RANGE.fullmatch(header.strip())
    if not match or not any(match.groups()):
        return None
    first, last = match.groups()
    if not first:
        if int(last) and not size:  # Satisfiable, though no Content-Range could say so.
            return None
        span = range(max(size - int(last), 0), size)
    elif last and int(last) < int(first):
        return None
    else:
        span = range(int(first), min(int(last or size) + 1, size))
    if not span:
        raise Refusal(Code.RANGE_NOT_SATISFIABLE, f"the Blob has {size} bytes")
    return span
