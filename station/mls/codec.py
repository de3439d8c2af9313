"""The TLS presentation language as RFC 9420 section 2.1 extends it.

No structure is recursive and every item takes at least a byte, so the cost of parsing is linear
in the input, and a length is checked against the bytes that are left before it is used.
"""

from collections.abc import Callable, Iterable

from station.mls.errors import malformed


class Reader:
    """A position in `data`. Inside a vector, `end` is the vector's end."""

    __slots__ = ("at", "data", "end")

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at = 0
        self.end = len(data)

    def take(self, size: int) -> bytes:
        start = self.at
        self.at = stop = start + size
        if stop > self.end:
            raise malformed("a field runs past the end")
        return self.data[start:stop]

    def u8(self) -> int:
        return self.take(1)[0]

    def uint(self, width: int) -> int:
        return int.from_bytes(self.take(width))

    def length(self) -> int:
        first = self.take(1)[0]
        if first < 0x40:
            return first
        if first < 0x80:
            value, least = (first & 0x3F) << 8 | self.u8(), 1 << 6
        elif first < 0xC0:
            value, least = (first & 0x3F) << 24 | self.uint(3), 1 << 14
        else:
            raise malformed("a length has the reserved prefix")
        if value < least:
            raise malformed("a length is not in its shortest form")
        return value

    def opaque(self) -> bytes:
        # Most of a large tree's parsing time is spent here, on fields with a one-byte length.
        start = self.at + 1
        if start <= self.end and (size := self.data[start - 1]) < 0x40 and start + size <= self.end:
            self.at = stop = start + size
            return self.data[start:stop]
        return self.take(self.length())

    def sized(self, size: int, what: str) -> bytes:
        """A variable-length field whose size the cipher suite fixes."""
        value = self.opaque()
        if len(value) != size:
            raise malformed(f"{what} must be {size} bytes")
        return value

    def vector[T](self, read_item: Callable[[Reader], T]) -> tuple[T, ...]:
        size = self.length()
        outer, inner = self.end, self.at + size
        if inner > outer:
            raise malformed("a vector runs past the end")
        self.end = inner
        items = []
        while self.at < inner:
            items.append(read_item(self))
        self.end = outer
        return tuple(items)

    def optional[T](self, read_item: Callable[[Reader], T]) -> T | None:
        present = self.u8()
        if present > 1:
            raise malformed("an optional value's flag is neither 0 nor 1")
        return read_item(self) if present else None

    def since(self, start: int) -> bytes:
        """The bytes read since `start`: signatures and hashes cover the encoding as it came."""
        return self.data[start : self.at]


def parse[T](data: bytes, read: Callable[[Reader], T]) -> T:
    """Read exactly one structure from `data`."""
    reader = Reader(data)
    value = read(reader)
    if reader.at != len(data):
        raise malformed("bytes follow the structure")
    return value


def length(size: int) -> bytes:
    if size < 1 << 6:
        return size.to_bytes(1)
    if size < 1 << 14:
        return (0x4000 | size).to_bytes(2)
    return (0x8000_0000 | size).to_bytes(4)


def opaque(value: bytes) -> bytes:
    return length(len(value)) + value


def vector(items: Iterable[bytes]) -> bytes:
    return opaque(b"".join(items))
