"""The options that commands share, and the wrappers that run them."""

import functools
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any
lazy import asyncio

import click

lazy from station import trust
lazy from station.cli.failures import explained
lazy from station.cli.home import Home
lazy from station.cli.session import Session
lazy from station.registry import parse_duration

Command = Callable[..., Any]

FILE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
UPLOAD = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)

realm_argument = click.argument("realm_name", metavar="REALM")
person_argument = click.argument("person")
field_arguments = click.argument("pairs", metavar="[NAME=TEXT | NAME:=JSON]...", nargs=-1)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
_url_option = click.option(
    "--url",
    envvar="STATION_URL",
    metavar="URL",
    help="The Station. [default: $STATION_URL, else where the Realm was last seen, else the "
    "local one]",
)
_key_option = click.option(
    "--key",
    "key_name",
    envvar="STATION_KEY",
    metavar="NAME",
    help="Act as this key of yours, or as the one exported to ./FILE. [default: $STATION_KEY, "
    "else the first that used the Realm]",
)


def local(command: Command) -> Command:
    """For a command that needs no Station. It is called with a `Home` first."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        with explained():
            command(Home.find(), **arguments)

    return run


def connected(command: Callable[..., Awaitable[None]]) -> Command:
    """For an async command that talks to a Station. It is called with a `Session` first."""

    @_url_option
    @_key_option
    @json_option
    def run(url: str | None, key_name: str | None, as_json: bool, **arguments: Any) -> None:
        trust.import_aiohttp()

        async def main() -> None:
            async with Session(Home.find(), url, key_name, as_json) as session:
                await command(session, **arguments)

        with explained():
            asyncio.run(main())

    return functools.update_wrapper(run, command)


def in_scope(command: Callable[..., Awaitable[None]]) -> Command:
    """For a command on REALM or on a part of it. It is called with a `Session` and a `Scope`."""

    @click.option("--circle", metavar="CIRCLE", help="Act in this Circle of the Realm.")
    @click.option("--sidecar", is_flag=True, help="Act in your private Sidecar in the Realm.")
    @connected
    @functools.wraps(command)
    async def run(
        session: Any, realm_name: str, circle: str | None, sidecar: bool, **arguments: Any
    ) -> None:
        await command(session, await session.scope(realm_name, circle, sidecar), **arguments)

    return run


def confirm(question: str) -> None:
    """Go on only if the person says yes."""
    try:
        agreed = click.confirm(question, err=True)
    except click.Abort:
        if sys.stdin.isatty():
            raise
        click.echo(err=True)
        raise click.ClickException("there is nobody to ask: pass --yes to go on") from None
    if not agreed:
        raise click.Abort


def duration(text: str) -> int:
    """The type of an option such as 90s or 30d, as seconds."""
    try:
        return round(parse_duration(text))
    except ValueError:
        raise ValueError(f"{text!r} is not a duration such as 90s, 15m, 12h or 30d") from None
