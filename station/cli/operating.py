"""How a command reaches the Station of a data folder, as its operator."""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any
lazy import asyncio
lazy import ssl

import click

from station.cli.common import Command
lazy from station.cli.failures import explained
lazy from station.client import Client
lazy from station.server import Station
lazy from station.store import address
lazy from station.store.folder import DATABASE, read_key

data_dir_option = click.option(
    "--data-dir",
    type=click.Path(path_type=Path, readable=False),
    metavar="DIR",
    help="The Station's data folder. [default: your user data folder]",
)
_config_option = click.option(
    "--config",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="Its settings, if it is not running. [default: station.toml in the data folder]",
)


def operated(command: Callable[..., Awaitable[None]]) -> Command:
    """For an async command of the operator's. It is called with the operator's `Client` first."""

    @data_dir_option
    @_config_option
    def run(data_dir: Path | None, config: Path | None, **arguments: Any) -> None:
        async def main() -> None:
            async with operator(data_dir, config) as client:
                await command(client, **arguments)

        with explained():
            asyncio.run(main())

    return functools.update_wrapper(run, command)


@asynccontextmanager
async def operator(
    data_dir: Path | None, config: Path | None = None, *, start: bool = True
) -> AsyncIterator[Client]:
    """A client with the Station's own key.

    If no Station is running on the folder, `start` runs one on a private port meanwhile.
    """
    folder = data_dir or address.default_data_dir()
    if not (folder / DATABASE).exists():
        raise ValueError(f"{folder} is not a Station's data folder: name one with --data-dir")
    key = read_key(folder)
    async with AsyncExitStack() as stack:
        found = address.find(folder)
        if found is None:
            if not start:
                raise ValueError(f"no Station is running on {folder}: run `station serve` first")
            plain = {"server": {"tls_cert": "", "tls_key": ""}}
            station = Station(folder, listen="127.0.0.1:0", config=config, overrides=plain)
            found = address.Address((await stack.enter_async_context(station)).url)
        tls = _trusting(found.certificate) if found.certificate else None
        yield await stack.enter_async_context(Client(found.url, key, station_id=key.id, tls=tls))


def _trusting(certificate: str) -> ssl.SSLContext:
    """The certificate names the Station as the world knows it, and not its local address."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(certificate)
    return context
