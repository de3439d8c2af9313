"""Bounded, deterministic CBOR (RFC 8949 section 4.2.1).

The profile is integers, byte strings, text, arrays, maps, booleans and null, so a value has
exactly one encoding. Floats, tags and other simple values are refused.

cbor2 builds the values, but it has no item limit, ignores trailing bytes and sorts keys by
length first. So a scan that allocates nothing runs before it, and the writer orders the keys.
"""

from typing import Any

lazy import cbor2

from station.wire.refusal import Code, Refusal, violation

_BYTES, _TEXT, _ARRAY, _MAP, _TAG, _SIMPLE = range(2, 8)
_FALSE_TRUE_NULL = b"\xf4\xf5\xf6"
# Additional information -> (width of the argument, the least value that needs this width).
_WIDE_ARGUMENTS = {24: (1, 24), 25: (2, 1 << 8), 26: (4, 1 << 16), 27: (8, 1 << 32)}


def dumps(value: object) -> bytes:
    """Encode `value`; a value outside the profile is the caller's bug and raises TypeError."""
    return cbor2.dumps(_ordered(value))


def loads(data: bytes, *, max_bytes: int, max_depth: int, max_items: int) -> Any:
    """Decode exactly one value. The root container is depth 1, and a map's item is a pair."""
    if len(data) > max_bytes:
        raise Refusal(Code.PAYLOAD_TOO_LARGE, f"CBOR over {max_bytes} bytes")
    if _Scan(data, max_depth, max_items).skip(0, depth=1) != len(data):
        raise _malformed("bytes follow the value")
    try:
        return cbor2.loads(data, max_depth=max_depth + 1)
    except cbor2.CBORDecodeError:  # The scan has checked everything else.
        raise _malformed("a text string is not UTF-8") from None


def _ordered(value: object) -> object:
    if value is None or isinstance(value, str | bytes):
        return value
    if isinstance(value, int) and -(1 << 64) <= value < 1 << 64:
        return value
    if isinstance(value, list | tuple):
        return [_ordered(item) for item in value]
    if isinstance(value, dict) and all(type(key) in (int, str, bytes) for key in value):
        return {key: _ordered(value[key]) for key in sorted(value, key=dumps)}
    raise TypeError(f"this {type(value).__name__} is outside the deterministic CBOR profile")


def _malformed(problem: str) -> Refusal:
    return violation(f"not deterministic CBOR: {problem}")


class _Scan:
    """Walks the items' heads. Each method takes an offset and returns the one after its item."""

    def __init__(self, data: bytes, max_depth: int, max_items: int) -> None:
        self._data = data
        self._max_depth = max_depth
        self._max_items = max_items

    def skip(self, at: int, depth: int) -> int:
        major, argument, at = self._head(at)
        if major in (_BYTES, _TEXT):
            return self._within(at + argument)
        if major in (_ARRAY, _MAP):
            self._check_container(argument, depth)
            if major == _MAP:
                return self._skip_pairs(at, argument, depth + 1)
            for _ in range(argument):
                at = self.skip(at, depth + 1)
        return at

    def _skip_pairs(self, at: int, count: int, depth: int) -> int:
        previous = b""
        for _ in range(count):
            end = self.skip(at, depth)
            key = self._data[at:end]
            if key[0] >> 5 > _TEXT:
                raise _malformed("a map key must be an integer, bytes or text")
            if key == previous:
                raise _malformed("a map has a duplicate key")
            if key < previous:
                raise _malformed("a map's keys are out of bytewise order")
            previous = key
            at = self.skip(end, depth)
        return at

    def _check_container(self, items: int, depth: int) -> None:
        if depth > self._max_depth:
            raise violation(f"CBOR nests over {self._max_depth} deep", "structure_depth_exceeded")
        if items > self._max_items:
            raise Refusal(Code.LIMIT_EXCEEDED, f"a CBOR container has over {self._max_items} items")

    def _head(self, at: int) -> tuple[int, int, int]:
        start = self._within(at + 1)
        first = self._data[at]
        major, info = first >> 5, first & 31
        if major == _TAG or (major == _SIMPLE and first not in _FALSE_TRUE_NULL):
            raise _malformed("tags, floats and simple values are not allowed")
        if info < 24:
            return major, info, start
        if info not in _WIDE_ARGUMENTS:
            raise _malformed("a length is indefinite or reserved")
        width, least = _WIDE_ARGUMENTS[info]
        end = self._within(start + width)
        argument = int.from_bytes(self._data[start:end])
        if argument < least:
            raise _malformed("a number is not in its shortest form")
        return major, argument, end

    def _within(self, end: int) -> int:
        if end > len(self._data):
            raise _malformed("it ends early")
        return end
