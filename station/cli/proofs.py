"""Commands that prove a log, or let someone else prove it."""

from collections.abc import Callable, Iterator
from pathlib import Path

import click

from station.cli import output
from station.cli.common import NEW_FILE, connected, json_option, realm_argument
from station.cli.operating import data_dir_option
lazy from station.cli.failures import UNVERIFIED, explained
lazy from station.cli.session import Session, pick
lazy from station.realm.policies import title_of
lazy from station.store.address import default_data_dir
lazy from station.store.offline import Offline, opened
lazy from station.vault import archive as archives
lazy from station.vault.archive import verify_archive
lazy from station.vault.checkpoint import Checkpoint
lazy from station.vault.findings import Demands, Erased, Fault, Finding, Proved
lazy from station.vault.verify import verify_folder
lazy from station.wire.keys import core_of

force_option = click.option("--force", is_flag=True, help="Replace the file if it exists.")
station_option = click.option(
    "--station", "station_id", metavar="ID", help="Fail unless it comes from this Station."
)
OLD_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def folder_of(data_dir: Path | None) -> Path:
    if data_dir is not None:
        return data_dir

    return default_data_dir()


def require_new(path: Path, force: bool) -> None:
    if path.exists() and not (force and path.is_file()):
        raise ValueError(f"{path} exists: choose another name, or replace a file with --force")


@click.command()
@click.argument("archive", required=False, type=click.Path(exists=True, path_type=Path))
@data_dir_option
@station_option
@click.option(
    "--since",
    multiple=True,
    type=OLD_FILE,
    metavar="CHECKPOINT",
    help="Fail unless the log extends this checkpoint. Can be repeated.",
)
@click.option("--complete", is_flag=True, help="Fail if any Event has been erased.")
@click.option(
    "--save",
    type=NEW_FILE,
    metavar="CHECKPOINT",
    help="If ARCHIVE verifies, save its heads here for the next --since.",
)
@json_option
def verify(
    archive: Path | None,
    data_dir: Path | None,
    station_id: str | None,
    since: tuple[Path, ...],
    complete: bool,
    save: Path | None,
    as_json: bool,
) -> None:
    """Prove a data folder or an ARCHIVE, with no server.

    It checks every signature and chain, replays the log, and checks Blobs. A data folder's stored
    state is held to the replay, and its Station may be running. It lists the Events that have
    been erased, and names each Realm's first bad Commit. The exit status is 0 only if all is well.
    """
    if archive and data_dir:
        raise click.UsageError("choose one of ARCHIVE and --data-dir")
    source = archive or folder_of(data_dir)
    is_folder = archive is None or archive.is_dir()
    if save and is_folder:
        raise click.UsageError("--save is for an ARCHIVE: see `station checkpoint`")
    with explained():
        if not is_folder and _is_zip(source):
            raise ValueError(f"{source} looks like a backup, which `station restore` verifies")
        expected = None if station_id is None else core_of(station_id)
        demands = Demands(expected, list(map(Checkpoint.read, since)), complete)
        check = verify_folder if is_folder else verify_archive
        realms = _report(lambda tick: check(source, demands._replace(progress=tick)), as_json)
        if realms is None:
            raise SystemExit(UNVERIFIED)
        if save:
            Checkpoint(realms[0].realm_id, realms[0].heads).write(save)


def _is_zip(path: Path) -> bool:
    """By its start, since an archive may end in a Blob that is one. A pipe is left unread."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def _report(
    run: Callable[[Callable[[int], object]], Iterator[Finding]], as_json: bool
) -> list[Proved] | None:
    """Print findings as they come. Returns the Realms, or None if anything failed."""
    realms, faults = [], 0
    with output.progress(" Commits", quiet=as_json) as tick:
        for finding in run(tick):
            faults += isinstance(finding, Fault)
            if isinstance(finding, Proved):
                realms.append(finding)
            _show(finding, as_json)
    commits = sum(realm.commits for realm in realms)
    if as_json:
        totals = {"realms": len(realms), "commits": commits, "faults": faults}
        output.dump({"type": "result", "ok": not faults, **totals})
    elif faults:
        output.note(f"Not verified: {counted(faults, 'fault')}.")
    else:
        output.say(f"Verified {counted(commits, 'Commit')} in {counted(len(realms), 'Realm')}.")
    return None if faults else realms


def _show(finding: Finding, as_json: bool) -> None:

    if as_json:
        facts = {name: value for name, value in vars(finding).items() if name != "heads"}
        output.dump({"type": type(finding).__name__.lower(), **facts})
    elif isinstance(finding, Fault):
        output.say(f"FAILED  {finding}")
        for statement in finding.evidence:
            output.dump(statement)
    elif isinstance(finding, Erased):
        output.say(
            f"erased  position {finding.position} of {finding.stream_id}: "
            f"{finding.kind}, by {finding.erased_by}"
        )
    else:
        facts = {
            counted(finding.commits, "Commit"): True,
            f"{finding.erased:,} erased": finding.erased,
            f"sealed by {finding.vouched_by}": finding.standing is None,
            f"governed by {finding.governor}": finding.governor != finding.vouched_by,
            str(finding.standing): finding.standing not in (None, "governing"),
        }
        said = ", ".join(fact for fact, holds in facts.items() if holds)
        output.say(f"ok      {finding.realm_id} {finding.title!r}: {said}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@click.command()
@realm_argument
@click.argument("archive", type=NEW_FILE)
@data_dir_option
@force_option
@json_option
def export(
    realm_name: str, archive: Path, data_dir: Path | None, force: bool, as_json: bool
) -> None:
    """Write a whole Realm to one ARCHIVE that proves itself.

    It reads the data folder, so it holds every Circle and Sidecar. The Station may be running.
    """
    with explained(), opened(folder_of(data_dir)) as offline:
        require_new(archive, force)
        realm_id = _pick(offline, realm_name)
        with output.progress(" Commits", quiet=as_json) as tick:
            done = archives.export(offline, realm_id, archive, tick)
    if as_json:
        output.dump({"realm_id": realm_id, "path": str(archive), **done._asdict()})
    else:
        contents = f"{counted(done.commits, 'Commit')} and {counted(done.blobs, 'Blob')}"
        output.say(f"Wrote {contents} to {archive}")


def _pick(offline: Offline, wanted: str) -> str:

    titles = {h.id: title_of(offline.realm(h.id)) for h in offline.tables.headers()}
    return pick("Realm", wanted, titles, "station verify")


@click.command()
@realm_argument
@click.argument("file", type=NEW_FILE)
@click.option(
    "--data-dir",
    type=click.Path(path_type=Path, readable=False),
    metavar="DIR",
    help="Read every stream's head from this data folder, and ask no Station.",
)
@force_option
@connected
async def checkpoint(
    session: Session, realm_name: str, file: Path, data_dir: Path | None, force: bool
) -> None:
    """Save a Realm's signed heads, for `station verify --since FILE`.

    Any member can, for the streams that they may read. Keep FILE where the operator can't reach.
    """
    require_new(file, force)
    if data_dir:
        with opened(data_dir) as offline:
            saved = Checkpoint.of(offline.realm(_pick(offline, realm_name)))
    else:
        saved = await Checkpoint.fetch(await session.realm(realm_name))
    saved.write(file)
    facts = {"realm_id": saved.realm_id, "path": str(file), "streams": len(saved.heads)}
    session.report(facts, f"Saved the heads of {counted(len(saved.heads), 'stream')} to {file}")
