"""`station config`: checking a station.toml without starting anything."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
lazy from msgspec import to_builtins

from station.cli import output
from station.cli.common import json_option
lazy from station.cli.failures import explained
lazy from station.config import load
lazy from station.registry import defaults


@click.group()
def config() -> None:
    """Check a station.toml."""


@config.command()
@click.argument("file", type=click.Path(path_type=Path), default="station.toml")
@click.option("--preset", metavar="NAME", help="Lay it over this preset, as `serve` would.")
@json_option
def check(file: Path, preset: str | None, as_json: bool) -> None:
    """Load FILE as `serve` would, and list what differs from the defaults."""
    with explained():
        settings = load(file, preset=preset)
    usual = dict(_flat(to_builtins(defaults())))
    changed = {key: value for key, value in _flat(to_builtins(settings)) if usual.get(key) != value}
    if as_json:
        output.dump(changed)
    else:
        output.say(f"{file} is valid" + (". It sets:" if changed else ", and changes nothing."))
        output.table(changed.items())


def _flat(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, list(value) if isinstance(value, tuple) else value
