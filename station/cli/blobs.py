"""`station blob`: files kept beside a Realm's log."""

import re
import sys
from pathlib import Path
lazy import os
lazy from dataclasses import asdict

import click

from station.cli import output
from station.cli.common import UPLOAD, confirm, duration, in_scope, realm_argument, yes_option
lazy from station.cli.session import Session, pick
lazy from station.client import Scope
lazy from station.client.blobs import Blob

blob_argument = click.argument("wanted", metavar="BLOB")


@click.group()
def blob() -> None:
    """Upload and download files.

    BLOB is a file's name, or its ID or the start of it, as `station blob list` and `station log`
    show it. To send a file with a message, use `station send --attach`.
    """


async def upload(scope: Scope, file: Path) -> Blob:
    with output.progress("B", file.stat().st_size) as advance:
        return await scope.blobs.upload(file, progress=advance)


async def _find(scope: Scope, wanted: str) -> str:

    if re.fullmatch("ak:blob:sha256:[0-9a-f]{64}", wanted):
        return wanted
    names = {found.ref: found.filename or found.ref for found in await scope.blobs.list()}
    return pick("Blob", wanted, names, "station blob list")


@blob.command()
@realm_argument
@click.argument("paths", metavar="FILE...", type=UPLOAD, nargs=-1, required=True)
@in_scope
async def put(session: Session, scope: Scope, paths: tuple[Path, ...]) -> None:
    """Upload files, and print their IDs."""
    for path in paths:
        stored = await upload(scope, path)
        session.report(asdict(stored), stored.ref)


@blob.command()
@realm_argument
@blob_argument
@click.option(
    "-o",
    "--output",
    "file",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    metavar="FILE",
    help="A new file, or - for standard output. [default: its own name, in this folder]",
)
@in_scope
async def get(session: Session, scope: Scope, wanted: str, file: Path | None) -> None:
    """Download a file, and check it against its ID."""
    found = await scope.blobs.info(await _find(scope, wanted))
    if file == Path("-"):
        if sys.stdout.isatty():
            raise ValueError("a file's bytes could drive the terminal: pipe them, or name a FILE")
        async for piece in scope.blobs.stream(found):
            click.echo(piece, nl=False)
        return
    if file is None:
        # The name is the uploader's word: it must not leave this folder, or hide in it.
        if not re.fullmatch(r"\w[\w .,+()@=&'-]*", found.filename or ""):
            raise ValueError(f"its name, {found.filename!r}, is not safe to use: give one with -o")
        file = Path(str(found.filename))
    if os.path.lexists(file):
        raise ValueError(f"{file} already exists: name a new file with -o")
    if not file.parent.is_dir():
        raise ValueError(f"there is no folder {file.parent}")
    with output.progress("B", found.size) as advance:
        await scope.blobs.save(found, file, progress=advance)
    session.report({"ref": found.ref, "file": str(file)}, f"Saved {file}")


@blob.command("list")
@realm_argument
@in_scope
async def list_blobs(session: Session, scope: Scope) -> None:
    """List the files."""
    found = await scope.blobs.list()
    rows: list[tuple[object, ...]] = [(b.ref, b.filename, b.size, b.uploader) for b in found]
    if not session.as_json:
        rows = [
            (b.ref, b.filename, output.size(b.size), session.who(b.uploader, scope)) for b in found
        ]
    session.listing(("id", "name", "size", "from"), rows)


@blob.command()
@realm_argument
@blob_argument
@click.option("--expires", type=duration, help="How long it works, such as 5m.")
@in_scope
async def link(session: Session, scope: Scope, wanted: str, expires: int | None) -> None:
    """Print a short-lived URL that needs no key.

    An admin must have allowed it, with `station realm set REALM --blob-links on`.
    """
    url = await scope.blobs.presign(await _find(scope, wanted), seconds=expires)
    session.report({"url": url}, url)


@blob.command()
@realm_argument
@blob_argument
@yes_option
@in_scope
async def delete(session: Session, scope: Scope, wanted: str, yes: bool) -> None:
    """Erase a file that you uploaded or, as an admin, anyone's."""
    ref = await _find(scope, wanted)
    if not yes:
        confirm(f"Erase {ref!a} for good?")
    await scope.blobs.delete(ref)
    session.report({"ref": ref}, f"Deleted {ref}")
