"""`station serve`: run a Station as a process of its own."""

from __future__ import annotations

from pathlib import Path

import click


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
    as_json: bool,
    exit_with_parent: bool,
) -> None:
    """Run a Station until Ctrl-C or SIGTERM."""
    from station.cli import process
    from station.config import StartupError
    from station.server import Station

    station = Station(
        data_dir,
        listen=listen,
        ops_listen=True if ops_listen is None else ops_listen,
        config=config,
        preset=preset,
    )
    try:
        process.run(station, as_json=as_json, exit_with_parent=exit_with_parent)
    except StartupError as error:
        raise click.ClickException(str(error)) from None
