"""The files and the standard input that people hand to commands, read as UTF-8."""

import asyncio
import io
import sys
import threading
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import jiter

from station.client.values import clean

STDIN = Path("-")
_CHUNK = 1 << 16


def label(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def read_text(path: Path) -> str:
    data = sys.stdin.buffer.read() if path == STDIN else path.read_bytes()
    return _decode(data, label(path)).replace("\r\n", "\n").replace("\r", "\n")


async def read_lines(path: Path) -> AsyncIterator[tuple[int, str]]:
    """Each line that is not blank, with its number, as soon as it has been written."""
    number = 0
    async for lines in _in_thread(path):
        for line in lines:
            number += 1
            text = _decode(line, f"line {number} of {label(path)}")
            if text.strip():
                yield number, text


def parse_json(text: str, where: str) -> Any:
    """JSON that can be signed."""
    try:
        value = jiter.from_json(text.encode(), allow_inf_nan=False, catch_duplicate_keys=True)
    except ValueError as error:
        cause = str(error) if "\n" in text else str(error).replace(" line 1 column", " column")
        raise ValueError(f"{where} is not valid JSON: {cause}") from None
    return clean(value, f"{where}: $")


def parse_object(text: str, where: str) -> dict[str, Any]:
    value = parse_json(text, where)
    if not isinstance(value, dict):
        raise ValueError(f'{where} is not a JSON object, such as {{"name": "value"}}')
    return value


def parse_fields(pairs: Iterable[str]) -> dict[str, Any]:
    """NAME=TEXT gives text, and NAME:=JSON any other value."""
    fields = {}
    for pair in pairs:
        name, found, value = pair.partition("=")
        if not found or not name.removesuffix(":"):
            raise ValueError(f"{pair!r} is neither NAME=TEXT nor NAME:=JSON")
        fields[name.removesuffix(":")] = parse_json(value, pair) if name.endswith(":") else value
    return fields


def _decode(data: bytes, where: str) -> str:
    try:
        text = data.decode("utf-8-sig")
        if "\0" not in text:  # UTF-16 without a byte-order mark would otherwise pass.
            return text
    except UnicodeDecodeError:
        pass
    raise ValueError(f"{where} is not UTF-8 text: save it as UTF-8")


async def _in_thread(path: Path) -> AsyncIterator[list[bytes]]:
    """Whole lines as they come. The thread is a daemon, so idle input never holds up an exit."""
    loop = asyncio.get_running_loop()
    queue: asyncio.Queue[bytes | OSError] = asyncio.Queue()
    room = threading.Semaphore(2)
    # Unbuffered: a daemon thread must not hold the lock of sys.stdin when the interpreter ends.
    source = io.FileIO(sys.stdin.fileno(), closefd=False) if path == STDIN else io.FileIO(path)

    def pump() -> None:
        with source, suppress(RuntimeError):  # The loop has closed.
            chunk: bytes | OSError = b"-"
            while chunk and isinstance(chunk, bytes):
                room.acquire()
                try:
                    chunk = source.read(_CHUNK)
                except OSError as error:
                    chunk = error
                loop.call_soon_threadsafe(queue.put_nowait, chunk)

    threading.Thread(target=pump, daemon=True).start()
    partial: list[bytes] = []
    after_return = False
    while chunk := await queue.get():
        if isinstance(chunk, OSError):
            raise chunk
        room.release()
        if after_return:  # A CRLF may be split between two reads.
            chunk = chunk.removeprefix(b"\n")
        after_return = chunk.endswith(b"\r")
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        if end:
            yield b"".join([*partial, chunk[:end]]).splitlines()
            partial.clear()
        partial.append(chunk[end:])
    yield b"".join(partial).splitlines()
