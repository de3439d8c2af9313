"""Commands about a Station as a whole, as a user sees it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from station.cli import output
from station.cli.common import connected

if TYPE_CHECKING:
    from station.cli.session import Session


@click.command()
@connected
async def status(session: Session) -> None:
    """Check that the Station is up, and is the one that you know."""
    client = await session.connect()
    await client.connection.token()
    facts = {"url": client.url, "service_id": client.station_id, "you": client.key.did}
    if session.as_json:
        output.dump(facts)
    else:
        output.table(zip(("Station", "ID", "You"), facts.values(), strict=True))


@click.command()
@click.argument("station_id", metavar="ID")
@connected
async def trust(session: Session, station_id: str) -> None:
    """Pin the Station at a URL to ID.

    A Station is pinned when it is first met, and another at the same URL is then refused. Pin
    one beforehand to leave nothing to chance, or afterwards if it really was replaced.
    """
    from station.wire.keys import core_of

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
