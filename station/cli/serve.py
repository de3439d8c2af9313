"""`station serve`: run a Station as a process of its own."""

import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import click

lazy from station.cli import process
lazy from station.config import StartupError
lazy from station.ephemeral import ANY_PORT, EphemeralStation
lazy from station.server import Station


@click.command()
@click.option(
    "--data-dir",
    type=click.Path(path_type=Path, readable=False),
    metavar="DIR",
    help="Where the key and the database are kept. [default: your user data folder]",
)
@click.option(
    "--config",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="Settings. [default: station.toml in the data folder, if it is there]",
)
@click.option("--preset", metavar="NAME", help="development, production, high-capacity or small.")
@click.option("--listen", metavar="HOST:PORT", help="Address for clients. Port 0 picks a free one.")
@click.option(
    "--ops-listen", metavar="HOST:PORT", help='Address for health and metrics; "" opens none.'
)
@click.option(
    "--ephemeral",
    is_flag=True,
    help="For tests: free ports, throwaway data, and a clock and faults that they can set.",
)
@click.option("--seed", type=int, metavar="N", help="With --ephemeral, a fixed identity.")
@click.option("--json", "as_json", is_flag=True, help="Once ready, print one line of JSON.")
@click.option(
    "--exit-with-parent",
    is_flag=True,
    help="Shut down when standard input closes, as it does when the parent process ends.",
)
def serve(
    data_dir: Path | None,
    config: Path | None,
    preset: str | None,
    listen: str | None,
    ops_listen: str | None,
    ephemeral: bool,
    seed: int | None,
    as_json: bool,
    exit_with_parent: bool,
) -> None:
    """Run a Station until Ctrl-C or SIGTERM."""
    if ephemeral and data_dir:
        raise click.UsageError("--ephemeral keeps no data, so it takes no --data-dir")
    if seed is not None and not ephemeral:
        raise click.UsageError("--seed makes a key that anyone can know, so it needs --ephemeral")

    _import_sparingly("aiohttp.web", "filelock")
    options: dict[str, Any] = {"listen": listen, "config": config, "preset": preset}
    station: Station
    if ephemeral:
        ops = ANY_PORT if ops_listen is None else ops_listen
        station = EphemeralStation(seed=seed, ops_listen=ops, **options)
    else:
        station = Station(data_dir, ops_listen=ops_listen is None or ops_listen, **options)
    try:
        process.run(station, as_json=as_json, exit_with_parent=exit_with_parent)
    except StartupError as error:
        raise click.ClickException(str(error)) from None


def _import_sparingly(*packages: str) -> None:
    """Load of these only what gets used: a Station has no need of most, and that saves 6 MB."""
    mode = sys.get_lazy_imports()
    sys.set_lazy_imports("all")
    try:
        for package in packages:
            import_module(package)
    finally:
        sys.set_lazy_imports(mode)
