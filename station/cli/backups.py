"""Commands that back up a Station, restore it, and bring its Realms back."""

from collections.abc import AsyncIterator
from pathlib import Path
lazy import asyncio

import click

from station.cli import output
from station.cli.common import confirm, connected, json_option, realm_argument, yes_option
from station.cli.operating import data_dir_option, operated
from station.cli.proofs import (
    OLD_FILE,
    counted,
    folder_of,
    force_option,
    require_new,
    station_option,
)
lazy from station import files
lazy from station.api.routes.recovery import ARCHIVES, REOPEN, RESTORED
lazy from station.cli.failures import UNVERIFIED, Failure, explained
lazy from station.cli.session import Session, pick
lazy from station.client import Client
lazy from station.client.successor import succeed
lazy from station.vault import backup as backups
lazy from station.vault.archive import verify_archive
lazy from station.vault.backup import back_up, rotate
lazy from station.vault.findings import Demands, Fault, proved
lazy from station.wire.canonical import loads
lazy from station.wire.keys import core_of
lazy from station.wire.refusal import Refusal

_PIECE_BYTES = 1 << 18


@click.command()
@click.argument("dest", type=click.Path(path_type=Path))
@data_dir_option
@click.option(
    "--config",
    type=OLD_FILE,
    metavar="FILE",
    help="The settings to include. [default: the file that the Station last started with]",
)
@click.option(
    "--keep",
    type=click.IntRange(min=1),
    metavar="N",
    help="DEST is a folder: afterwards, delete all but this Station's N newest backups in it.",
)
@force_option
@json_option
def backup(
    dest: Path,
    data_dir: Path | None,
    config: Path | None,
    keep: int | None,
    force: bool,
    as_json: bool,
) -> None:
    """Write the whole Station to one file, even while it runs.

    The file holds the database, the Blobs, the settings and the Station's private key, and is
    not encrypted. If DEST is a folder, the file goes in it under a dated name.
    """
    with explained():
        if keep:
            files.make_folder(dest)
        elif not dest.is_dir():
            require_new(dest, force)
        with output.progress("B", quiet=as_json) as tick:
            made = back_up(folder_of(data_dir), dest, config, tick)
        if made.bad_blobs:
            raise Failure(
                f"{made.path} was written, but the data folder has lost or damaged "
                f"{counted(len(made.bad_blobs), 'Blob')}, such as {made.bad_blobs[0]}",
                "No older backup was deleted. `station verify` lists them.",
                UNVERIFIED,
            )
        removed = rotate(made, keep) if keep else []
        size = made.path.stat().st_size
    if as_json:
        facts = {"path": str(made.path), "bytes": size, "service_id": made.service_id}
        output.dump(facts | {"removed": list(map(str, removed))})
        return
    output.say(f"Wrote {made.path} ({output.size(size)})", *(f"Deleted {old}" for old in removed))
    if made.config is None:
        output.note("It holds no settings: the Station has no settings file, or that is gone.")


@click.command()
@click.argument("source", type=OLD_FILE)
@data_dir_option
@click.option("--no-verify", is_flag=True, help="Restore it even if `station verify` would fail.")
@json_option
def restore(source: Path, data_dir: Path | None, no_verify: bool, as_json: bool) -> None:
    """Fill a new or empty data folder from a backup.

    The Station may have signed Commits after the backup was made, so its Realms are read-only
    until `station reopen`. Never run the original and the copy together.
    """
    folder = folder_of(data_dir)
    try:
        with explained(), output.progress("B", quiet=as_json) as tick:
            service_id = backups.restore(source, folder, check=not no_verify, progress=tick)
    except Fault as fault:
        advice = "Nothing was restored. Use another backup, or pass --no-verify."
        raise Failure(f"{source} does not verify: {fault}", advice, UNVERIFIED) from None
    if as_json:
        output.dump({"service_id": service_id, "data_dir": str(folder)})
    else:
        output.say(
            f"Restored {service_id} to {folder}",
            "Its Realms are read-only. Catch up from a mirror, or with `station import`;",
            "then `station reopen` lets them be written again.",
        )


@click.command("import")
@click.argument("archive", type=OLD_FILE)
@station_option
@json_option
@operated
async def import_(client: Client, archive: Path, station_id: str | None, as_json: bool) -> None:
    """Catch up from an ARCHIVE, after verifying it.

    A restored Realm gains the Commits and Blobs that it lacks, and stays read-only. Another
    Station's Realm becomes a read-only copy. The archive must have been sealed by the Realm's
    governor, or by the Station that --station names.
    """
    sealer = None if station_id is None else core_of(station_id)
    try:
        with output.progress(" Commits", quiet=as_json) as tick:
            findings = verify_archive(archive, Demands(sealer, progress=tick))
            (realm,) = await asyncio.to_thread(proved, findings)
    except Fault as fault:
        raise Failure(fault, "Nothing was imported.", UNVERIFIED) from None

    async def pieces() -> AsyncIterator[bytes]:
        size = archive.stat().st_size
        with archive.open("rb") as file, output.progress("B", size, quiet=as_json) as sent:
            while piece := file.read(_PIECE_BYTES):
                yield piece
                sent(len(piece))

    async with client.connection.request("POST", ARCHIVES, data=pieces) as response:
        answer = loads(await response.read())
    if as_json:
        output.dump(answer)
    else:
        added, held = counted(answer["added"], "Commit"), answer["commits"]
        output.say(f"Added {added} to {realm.title!r}, which has {held:,} ({answer['standing']})")


globals()["import"] = import_  # Commands are looked up by their names.


@click.command()
@click.argument("realm_names", metavar="[REALM]...", nargs=-1)
@click.option("--all", "every", is_flag=True, help="Reopen every restored Realm.")
@yes_option
@json_option
@operated
async def reopen(
    client: Client, realm_names: tuple[str, ...], every: bool, yes: bool, as_json: bool
) -> None:
    """Let restored Realms be written again. With no REALM, list them.

    Do so only if nothing was committed after the backup, or the Realm has caught up. Otherwise
    the Station signs positions a second time, and whoever holds the first Commits can freeze the
    Realm for good. Where Commits are lost, use `station successor`.
    """
    closed = (await client.call("GET", RESTORED))["items"]
    titles = {item["realm_id"]: item["title"] for item in closed}
    chosen = [pick("restored Realm", name, titles, "station reopen") for name in realm_names]
    if not (chosen := list(titles if every else dict.fromkeys(chosen))):
        if as_json:
            output.dump(closed)
        elif closed:
            rows = [(item["realm_id"], item["commits"], item["title"]) for item in closed]
            output.table(rows, ("ID", "COMMITS", "TITLE"))
        else:
            output.note("No Realm is waiting to be reopened.")
        return
    if not yes:
        question = (
            f"A Realm that has lost Commits will fork. Reopen {counted(len(chosen), 'Realm')}?"
        )
        confirm(question)
    refused = 0
    for realm_id in chosen:
        try:
            await client.call("POST", REOPEN, {"realm_id": realm_id})
        except Refusal as refusal:
            refused += 1
            output.note(f"{realm_id} {titles[realm_id]!r}: {refusal}")
        else:
            if as_json:
                output.dump({"realm_id": realm_id, "standing": "governing"})
            else:
                output.say(f"Reopened {realm_id} {titles[realm_id]!r}")
    if refused:
        raise Failure(f"{counted(refused, 'Realm')} could not be reopened")


@click.command()
@realm_argument
@click.option("--title", help="The new Realm's title. [default: the same]")
@connected
async def successor(session: Session, realm_name: str, title: str | None) -> None:
    """Copy a Realm that has lost Commits, or has forked, into a new one.

    For its root controller, who signs the copies. Members are invited again with their grants,
    and bans are kept. The old Realm is not written to, and stays readable.
    """
    old = await session.realm(realm_name)
    with output.progress(" Events", quiet=session.as_json) as tick:
        made = await succeed(old, title=title, progress=tick)
    # The title now means the successor.
    session.remember(old, f"{await old.title()} (succeeded)")
    session.remember(made.realm, await made.realm.title())
    copied = ", ".join(counted(count, noun) for noun, count in made.copied.items())
    session.report(
        {"realm_id": made.realm.id, "copied": made.copied, "ids": made.ids, "left": made.left},
        f"Created {made.realm.id}",
        f"Copied {copied or 'its settings'}",
        *(f"Not copied: {what}: {why}" for what, why in made.left.items()),
    )
