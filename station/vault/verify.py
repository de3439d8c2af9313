"""Verifying a data folder: each log, and then all that is stored beside it against the replay."""

from collections.abc import Iterator
from hashlib import file_digest
from pathlib import Path

from station.config import StartupError
from station.realm.projection import Projection
from station.realm.record import LogRecord
from station.realm.state import Row, RowId
from station.store import blobfiles, blobs, epochs, replica
from station.store.folder import KEY, read_key, read_mark
from station.store.offline import Damage, Offline, Page, Unreadable
from station.store.realms import Standing, StoredRealm
from station.vault.audit import Audit, examining, place_of, unmet
from station.vault.findings import USUAL, Demands, Fault, Finding, Findings, Proved
from station.wire.refusal import Refusal

# What reading a row can raise once its bytes have been overwritten.
_GARBLED = (AssertionError, AttributeError, LookupError, TypeError, ValueError)


def verify_folder(folder: Path, demands: Demands = USUAL) -> Findings:
    """A Realm's findings end at its first Fault, and the other Realms are still checked."""
    mark = read_mark(folder)  # Before the database, which a running Station keeps ahead of it.
    try:
        with Offline(folder) as offline:
            yield from _check_key(folder, offline.service_id)
            if mark and mark.exceeds(offline.reached()):
                yield Fault(f"{offline.path} is an old copy: this Station has signed more since")
            realm_ids = [header.id for header in offline.tables.headers()]
            yield from unmet(demands, offline.service_id, realm_ids)
            for realm_id in realm_ids:
                yield from _verify_realm(offline, realm_id, demands)
            yield from _check_blobs(offline)
            if damage := offline.damage():
                raise Damage(damage)
    except (Damage, *_GARBLED) as error:
        yield Fault(f"the database in {folder} is damaged: {error}")


def _check_key(folder: Path, service_id: str) -> Iterator[Fault]:
    try:
        if read_key(folder).id != service_id:
            yield Fault(f"{folder / KEY} is not the key of {service_id}, whose data this is")
    except StartupError as error:
        yield Fault(str(error))


def _check_blobs(offline: Offline) -> Iterator[Fault]:
    held = blobs.held_files(offline.tables)
    offline.refresh()
    for blob_ref, size in held:
        path = blobfiles.path_of(offline.folder, blob_ref)
        try:
            with path.open("rb") as file:
                found = blobfiles.PREFIX + file_digest(file, "sha256").hexdigest(), file.tell()
        except OSError as error:
            if offline.still_holds(blob_ref):
                yield Fault(f"{blob_ref} cannot be read from {path}: {error.strerror}")
        else:
            if found != (blob_ref, size):
                yield Fault(f"{path} does not hold the content of {blob_ref}")


def _verify_realm(offline: Offline, realm_id: str, demands: Demands) -> Iterator[Finding]:
    audit = Audit(realm_id, demands, lambda *at: replica.commit_at(offline.realm(realm_id), *at))
    try:
        for page, checked in examining(offline.follow(realm_id), records_of):
            audit.learn(page.transitions)
            events = []
            for stored, examined in zip(page.entries, checked, strict=False):
                place = stored.stream_id, stored.entry.position
                if isinstance(examined, Refusal):
                    raise audit.fault(examined, *place)
                if place_of(examined.commit) != place:
                    raise audit.fault("another position's Commit is stored there", *place)
                if erased := audit.step(examined):
                    yield erased
                if audit.audience != stored.entry.audience:
                    raise audit.fault("it is stored as visible to the wrong readers", *place)
                events.append((examined.event.id, stored))
            if lost := offline.unindexed(events):
                problem = "the index of Event IDs lacks it"
                raise audit.fault(problem, lost.stream_id, lost.entry.position)
            demands.progress(len(events))
        yield _conclude(offline, audit, offline.realm(realm_id))
    except Fault as fault:
        yield fault
    except Unreadable as error:
        yield audit.fault(f"it cannot be read: {error}", error.stream_id, error.position)
    except (Damage, StartupError, *_GARBLED) as error:
        yield audit.fault(f"it cannot be read after {audit.commits} good Commits: {error}")


def records_of(page: Page) -> list[LogRecord]:
    return [LogRecord(entry.view, entry.stub, entry.annex) for _, _, entry in page.entries]


def _conclude(offline: Offline, audit: Audit, realm: StoredRealm) -> Proved:
    header = realm.header
    for stream in realm.streams():
        replayed = audit.state.stream(stream.id)
        following = replayed.position + 1 if replayed else 0
        if max(stream.position, offline.last_position(realm.number(stream.id))) >= following:
            raise audit.fault("the order of the log leaves it out", stream.id, following)
    proved = audit.conclude(offline.service_id, header.standing.value)
    _compare(audit, realm.project())
    if header.governor != audit.chain[-1]:
        raise audit.fault(f"its stored governor is not {proved.governor}, whom the log names")
    if header.standing is Standing.FORKED:
        raise audit.fault("it is frozen, because its governor signed two histories")
    if header.standing is Standing.GOVERNING:
        try:
            epochs.check_current(realm)
        except Refusal as refusal:
            raise audit.fault(refusal) from None
    return proved


def _compare(audit: Audit, stored: Projection) -> None:
    replayed = audit.state
    wanted, found = _rows(replayed), _rows(stored)
    if wrong := [name for name in wanted | found if wanted.get(name) != found.get(name)]:
        if written := [wanted[name] for name in wrong if name in wanted]:
            row = min(written, key=lambda row: row.revision["stream_position"])
            problem = f"its {row.kind} row {row.key!a} is not stored as it wrote it"
            raise audit.fault(problem, row.stream, row.revision["stream_position"])
        raise audit.fault("no Commit wrote the stored {} row {!a}".format(*wrong[0]))
    for stream in (*replayed.streams(), *stored.streams()):
        if replayed.stream(stream.id) != stored.stream(stream.id):
            raise audit.fault(f"the stored head, floor or size of {stream.id} is not the log's")


def _rows(state: Projection) -> dict[RowId, Row]:
    """Without what has been parsed, so that they compare."""
    return {
        (row.kind, row.key): Row(row.kind, row.key, row.stream, row.audience, row.settles, row.data)
        for row in state.every_row()
    }
