"""Write the table of operations into http.md: `python docs/generate_operations.py`."""

import re
from pathlib import Path

from station.api.openapi import summary
from station.api.routes import OPERATIONS

PAGE = Path(__file__).with_name("http.md")
_HEAD = "| Request, and operation ID | Bucket | What it does |\n|---|---|---|\n"


def page() -> str:
    rows = "".join(
        f"| `{row.method} {row.path}`<br>`{row.id}` | {f'`{row.bucket}`' if row.bucket else ''} "
        f"| {summary(row)}{' Needs no session.' * row.public} |\n"
        for row in OPERATIONS
    )
    table = re.compile(re.escape(_HEAD) + r"(?:\|.*\n)*")
    text, found = table.subn(lambda _: _HEAD + rows, PAGE.read_text("utf-8"))
    assert found == 1
    return text


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8", newline="\n")
