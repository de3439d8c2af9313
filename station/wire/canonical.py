"""Arkret's JSON profile: RFC 8785 with safe integers only, and text that is already NFC."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import jiter
import orjson
import rfc8785

from station.registry import Limits
from station.wire.refusal import Code, Refusal, too_deep, too_large

Json = dict[str, Any]

_OPTIONS = orjson.OPT_SORT_KEYS | orjson.OPT_STRICT_INTEGER
_ASTRAL_LEADS = range(0xF0, 0xF5)
_NEGATIVE_ZERO = re.compile(rb"-0(?![0-9])")
_WHITESPACE = b" \t\r\n"
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_NOT_OPENING = _NOT_BRACKETS + b"]}"
_STEP = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_SLICE = 1 << 18  # The pre-scan's step, so that other threads get their turn.
_TEXT_SLICE = 1 << 14  # Likewise for checking normalisation, in characters.


def dumps(value: Any) -> bytes:
    """The canonical bytes of a value that holds no float.

    The result holds several kilobytes of spare memory: pass one that is kept through `compact`.
    """
    data = orjson.dumps(value, option=_OPTIONS)
    # orjson sorts keys by code point, and RFC 8785 by UTF-16 unit. They differ only where a
    # character beyond the Basic Multilingual Plane meets one from U+E000 to U+FFFF.
    if (
        not data.isascii()
        and (0xEE in data or 0xEF in data)
        and any(lead in data for lead in _ASTRAL_LEADS)
        and any(key and max(key) > "\uffff" for key in _keys(value))
    ):
        return rfc8785.dumps(value)
    return data


def compact(data: bytes) -> bytes:
    """A copy that takes no more memory than its length."""
    return bytes(memoryview(data))


def loads(data: bytes) -> Any:
    """Read back JSON that has already been through `parse`."""
    return orjson.loads(data)


def without(obj: Json, *names: str) -> Json:
    rest = obj.copy()
    for name in names:
        rest.pop(name, None)
    return rest


def parse(data: bytes, limits: Limits) -> Any:
    """Parse untrusted JSON within bounds, refusing whatever the profile forbids."""
    if too_nested(data, limits.nesting_depth):
        raise too_deep("the JSON", "nesting_depth", limits.nesting_depth)
    try:
        value = jiter.from_json(
            data,
            allow_inf_nan=False,
            catch_duplicate_keys=True,
            cache_mode="keys",
            float_mode="lossless-float",
        )
    except ValueError as error:
        raise Refusal(Code.JSON_INVALID, f"invalid JSON: {str(error)[:200]}") from None
    try:
        encoded = orjson.dumps(value, option=orjson.OPT_STRICT_INTEGER)
    except orjson.JSONEncodeError:
        detail = "numbers must be integers within ±(2^53 - 1), with no fraction or exponent"
        raise Refusal(Code.JSON_INVALID, detail) from None
    # "-0" is the one number that loses a byte on the way through.
    if len(encoded) != len(data) and _has_negative_zero(data):
        raise Refusal(Code.JSON_INVALID, "the number -0 is not allowed")
    if not encoded.isascii():
        _check_text(encoded.decode(), value)
    if len(encoded) > limits.json_body_bytes:
        raise too_large("the canonical body", "json_body_bytes", limits.json_body_bytes)
    return value


def too_nested(data: bytes, depth: int) -> bool:
    """Whether JSON text nests deeper than `depth`, found without building anything."""
    if len(data) <= _SLICE and len(data.translate(None, _NOT_OPENING)) <= depth:
        return False
    level = 0
    for part in _outside_strings(data):
        steps = map(_STEP.__getitem__, part.translate(None, _NOT_BRACKETS))
        levels = list(accumulate(steps, initial=level))
        if max(levels) > depth:
            return True
        level = levels[-1]
    return False


def structure_over(data: bytes, size: int) -> bool:
    """Whether JSON text holds over `size` bytes besides whitespace and the inside of strings.

    Parsing costs time and memory by the value, not by the byte, and this bounds the values.
    """
    if len(data) <= size:
        return False
    sizes = (len(part.translate(None, _WHITESPACE)) for part in _outside_strings(data))
    return any(total > size for total in accumulate(sizes))


def _outside_strings(data: bytes) -> Iterator[bytes]:
    """JSON text in consecutive parts, with each string cut down to one quote."""
    inside, escape = False, b""
    for start in range(0, len(data), _SLICE):
        text = escape + data[start : start + _SLICE]
        if b"\\" in text:  # Looking for one byte is far quicker than for two.
            text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
        escape = b"\\" if text.endswith(b"\\") else b""
        parts = text.split(b'"')
        yield b'"'.join(parts[inside::2])
        inside ^= len(parts) % 2 == 0


def _has_negative_zero(data: bytes) -> bool:
    if not _NEGATIVE_ZERO.search(data):
        return False
    return b"-0" in b"".join(_outside_strings(data))


def _check_text(document: str, value: Any) -> None:
    if "\ufeff" in document:
        raise Refusal(Code.JSON_INVALID, "text may not hold U+FEFF (a byte-order mark)")
    # The last letter of an escape can combine with the character after it, so a document
    # that fails as a whole is judged string by string.
    if is_nfc(document):
        return
    for text in _strings(value):
        if not is_nfc(text):
            raise Refusal(Code.JSON_INVALID, f"text must be in Unicode NFC: {text[:40]!a}")


def is_nfc(text: str, step: int = _TEXT_SLICE) -> bool:
    """Whether text is in NFC, judged `step` characters at a time."""
    if len(text) <= step:
        return unicodedata.is_normalized("NFC", text)
    context = ""
    for start in range(0, len(text), step):
        piece = context + text[start : start + step]
        if not unicodedata.is_normalized("NFC", piece):
            return False
        # What follows depends only on the last starter, and the first mark of each class after it.
        by_class = {}
        for character in reversed(piece):
            by_class[unicodedata.combining(character)] = character
            if 0 in by_class:
                break
        context = "".join(reversed(by_class.values()))
    return True


def _walk(value: Any) -> Iterator[Any]:
    pending = [value]
    while pending:
        item = pending.pop()
        yield item
        if isinstance(item, dict):
            pending.extend(item.values())
        elif isinstance(item, list | tuple):
            pending.extend(item)


def _keys(value: Any) -> Iterator[str]:
    return (key for item in _walk(value) if isinstance(item, dict) for key in item)


def _strings(value: Any) -> Iterator[str]:
    yield from _keys(value)
    yield from (item for item in _walk(value) if isinstance(item, str))
