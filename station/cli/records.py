"""`station record`: an app's structured data."""

import re
from pathlib import Path
from typing import Any

import click

from station.cli import output
from station.cli.common import FILE, confirm, field_arguments, in_scope, realm_argument, yes_option
lazy from station.cli import inputs
lazy from station.cli.session import Session, is_whole, pick
lazy from station.client import Item, Scope

record_argument = click.argument("wanted", metavar="RECORD")
file_option = click.option(
    "-f", "--file", type=FILE, metavar="FILE", help="Fields, as a JSON object."
)


@click.group()
def record() -> None:
    """Keep and query structured records.

    A record has a kind of your choosing, and fields. RECORD is its ID, or the start of it.

    \b
      station record add Notes task title="Buy milk" done:=false
      station record list Notes task done:=false
    """


def _fields(pairs: tuple[str, ...], file: Path | None) -> dict[str, Any]:

    read = inputs.parse_object(inputs.read_text(file), inputs.label(file)) if file else {}
    return read | inputs.parse_fields(pairs)


async def _find(scope: Scope, wanted: str) -> Item:

    if not is_whole("morph", wanted):
        ids = [row.value["id"] for row in await scope.rows("morph") if row.stream == scope.id]
        wanted = pick("record", wanted, dict(zip(ids, ids, strict=True)), "station record list")
    return await scope.records.get(wanted)


@record.command()
@realm_argument
@click.argument("kind")
@field_arguments
@file_option
@in_scope
async def add(
    session: Session, scope: Scope, kind: str, pairs: tuple[str, ...], file: Path | None
) -> None:
    """Create a record, and print its ID."""
    if "=" in kind:
        raise click.UsageError(f"Give a KIND, such as task, before {kind!r}.")
    item = await scope.records.create(kind, _fields(pairs, file))
    session.report(item.value, item.id)


@record.command("list")
@realm_argument
@click.argument("kind", required=False)
@field_arguments
@click.option("--sort", metavar="FIELD", help="Order by this field.")
@click.option("--reverse", is_flag=True, help="Highest, or newest, first.")
@click.option("-n", "--limit", type=click.IntRange(min=1), metavar="N", help="At most N.")
@in_scope
async def list_records(
    session: Session,
    scope: Scope,
    kind: str | None,
    pairs: tuple[str, ...],
    sort: str | None,
    reverse: bool,
    limit: int | None,
) -> None:
    """List records, or those of a kind whose fields have these values."""
    if kind and "=" in kind:
        pairs, kind = (kind, *pairs), None
    order = "-" * reverse + (f"fields.{sort}" if sort else "created_at")
    fields = _fields(pairs, None)
    items = await scope.records.find(kind, fields, order_by=order, limit=limit)
    rows = [(item.id, item.value["morph_kind"], item.fields) for item in items]
    session.listing(("id", "kind", "fields"), rows)
    for name, value in fields.items():
        if not items and isinstance(value, str) and re.fullmatch(r"true|false|null|-?\d+", value):
            output.note(f'{name}={value} looks for the text "{value}". Try {name}:={value}')


@record.command()
@realm_argument
@record_argument
@in_scope
async def show(session: Session, scope: Scope, wanted: str) -> None:
    """Print a record's fields, or with --json all of it."""
    item = await _find(scope, wanted)
    output.dump(item.value if session.as_json else item.fields)


@record.command("set")
@realm_argument
@record_argument
@field_arguments
@file_option
@click.option("--unset", multiple=True, metavar="NAME", help="Drop this field.")
@in_scope
async def set_fields(
    session: Session,
    scope: Scope,
    wanted: str,
    pairs: tuple[str, ...],
    file: Path | None,
    unset: tuple[str, ...],
) -> None:
    """Change some fields, leaving the rest."""
    fields = _fields(pairs, file)
    if not fields and not unset:
        raise click.UsageError("Name a field to set or to drop.")
    item = await _find(scope, wanted)
    session.done(await scope.records.update(item, fields, unset=unset), f"Updated {item.id}")


@record.command()
@realm_argument
@record_argument
@yes_option
@in_scope
async def delete(session: Session, scope: Scope, wanted: str, yes: bool) -> None:
    """Erase a record for good."""
    item = await _find(scope, wanted)
    if not yes:
        confirm(f"Erase {item.id} for good?")
    session.done(await scope.records.delete(item), f"Deleted {item.id}")
