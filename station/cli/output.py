"""Printing. Everything goes through here, so nobody's text can drive the terminal."""

import json
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import click
lazy from tqdm import tqdm

# Control characters, line separators, and the marks that reorder the text around them.
_UNSAFE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PROGRESS_AFTER = 0.5  # Seconds. A job that ends sooner shows no bar.


def plain(value: object) -> str:
    """One line of inert text."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(value))


def write(line: str, *, err: bool = False) -> None:
    """Print a line that is already safe, whatever the terminal's encoding can spell."""
    stream = sys.stderr if err else sys.stdout
    encoding = stream.encoding or "utf-8"
    click.echo(line.encode(encoding, "backslashreplace").decode(encoding), err=err)


def say(*lines: object) -> None:
    write("\n".join(map(plain, lines)))


def note(*lines: object) -> None:
    """Words for the person, which a pipe should not carry."""
    write("\n".join(map(plain, lines)), err=True)


def dump(value: Any) -> None:
    """One line of JSON, in UTF-8 whatever the locale."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    click.echo(_UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode())


def table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> None:
    lines = [[plain(cell) for cell in row] for row in ([header] if header else []) + list(rows)]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        cells = (c + " " * (width - _width(c)) for c, width in zip(line, widths, strict=True))
        text = "  ".join(cells).rstrip()
        write(click.style(text, dim=True) if header and not number else text)


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} GiB"


def span(seconds: float) -> str:
    """A length of time in its largest unit."""
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} seconds"


def local_time(timestamp: str) -> str:
    try:
        return f"{datetime.fromisoformat(timestamp).astimezone():%Y-%m-%d %H:%M:%S}"
    except OSError, OverflowError, ValueError:  # Beyond what this system's calendar covers.
        return timestamp


@contextmanager
def progress(
    unit: str, total: int | None = None, *, quiet: bool = False
) -> Iterator[Callable[[int], object]]:
    """Gives a function that adds to the count. A bar shows only on a terminal."""
    if quiet or not sys.stderr.isatty():
        yield lambda _: None
        return

    with tqdm(total=total, unit=unit, unit_scale=True, leave=False, delay=_PROGRESS_AFTER) as bar:
        yield bar.update
