"""Commands about a Station as a whole, as a user sees it."""

from contextlib import suppress
from pathlib import Path
lazy import time

import click

from station.cli import output
from station.cli.common import connected
from station.cli.operating import data_dir_option, operator
lazy from station.cli.failures import UNREACHABLE, Failure
lazy from station.cli.session import Session
lazy from station.store import address
lazy from station.store.folder import DATABASE, last_backup, read_key
lazy from station.wire.keys import core_of


@click.command()
@data_dir_option
@connected
async def status(session: Session, data_dir: Path | None) -> None:
    """Check that a Station is up, and when it was last backed up.

    The size and the backup show for a Station on this machine. Its exit status is 0 only if the
    Station answers, and is the one that you know.
    """
    folder = data_dir or address.default_data_dir()
    running = address.find(folder)
    if data_dir or (running and session.url in (None, running.url)):
        await _folder_status(session, folder)
        return
    client = await session.connect()
    await client.connection.token()
    facts = {"url": client.url, "service_id": client.station_id, "you": client.key.did}
    session.facts(facts, zip(("Station", "ID", "You"), facts.values(), strict=True))


async def _folder_status(session: Session, folder: Path) -> None:

    if not (folder / DATABASE).exists():
        raise ValueError(f"{folder} is not a Station's data folder")
    if running := address.find(folder):
        async with operator(folder, start=False) as client:
            await client.connection.token()
    backup = last_backup(folder)
    age = None if backup is None else max(0, round(time.time() - backup / 1000))
    url, service_id, size = running and running.url, read_key(folder).id, _size(folder)
    session.facts(
        {
            "url": url,
            "service_id": service_id,
            "data_dir": str(folder),
            "data_bytes": size,
            "backup_age_seconds": age,
        },
        [
            ("Station", url or "stopped"),
            ("ID", service_id),
            ("Data", f"{output.size(size)} in {folder}"),
            ("Backup", "never: run `station backup`" if age is None else f"{output.span(age)} ago"),
        ],
    )
    if not running:
        advice = "Start it with `station serve`."
        raise Failure(f"no Station is running on {folder}", advice, UNREACHABLE)


def _size(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # A running Station's files come and go.
            total += path.stat().st_size if path.is_file() else 0
    return total


@click.command()
@click.argument("station_id", metavar="ID")
@connected
async def trust(session: Session, station_id: str) -> None:
    """Pin the Station at a URL to ID.

    A Station is pinned when it is first met, and another at the same URL is then refused. Pin
    one beforehand to leave nothing to chance, or afterwards if it really was replaced.
    """
    url, pin = session.default_url, core_of(station_id)
    with session.home.changing() as memory:
        if memory.pins.get(url, pin) != pin:  # The Realms that were there went with it.
            memory.realms = {id: known for id, known in memory.realms.items() if known.url != url}
        memory.pins[url] = pin
    session.report({"url": url, "service_id": pin}, f"Pinned {url} to {pin}")


@click.command()
@connected
async def token(session: Session) -> None:
    """Print a session token, for curl.

    \b
      curl -H "Authorization: Bearer $(station token)" URL
    """
    bearer = await (await session.connect()).connection.token()
    session.report({"token": bearer}, bearer)
