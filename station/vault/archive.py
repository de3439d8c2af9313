"""One Realm in one file, which proves itself with no server. `frames` has the format."""

import time
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from station import files, registry
from station.config import StartupError
from station.realm.record import LogRecord
from station.registry import KIB, MIB
from station.store import blobfiles, blobs, epochs, erasure
from station.store.folder import read_key
from station.store.offline import Offline
from station.vault import frames
from station.vault.audit import Audit, examining, place_of, unmet
from station.vault.findings import USUAL, Demands, Fault, Finding, Findings
from station.vault.verify import records_of
from station.wire.canonical import Json, dumps, loads
from station.wire.commit import split_entry
from station.wire.refusal import Refusal, violation
from station.wire.times import timestamp

_PIECE_BYTES = 256 * KIB
_BATCH_RECORDS = 256
_BATCH_BYTES = MIB


class Exported(NamedTuple):
    commits: int
    blobs: int


def export(
    offline: Offline, realm_id: str, path: Path, progress: Callable[[int], object] = int
) -> Exported:
    """Write all of a Realm, hidden streams included, and seal it with the Station's key."""
    key = read_key(offline.folder)
    _await_erasures(offline)
    commits = handoffs = 0
    with files.creating(path) as file:
        writer = frames.Writer(file)
        writer.write(frames.Realm(realm_id))
        for page in offline.follow(realm_id):
            for transition in page.transitions[handoffs:]:
                writer.write(frames.Handoff(dumps(transition)))
            for record in records_of(page):
                writer.write(frames.Record(*record))
            handoffs, commits = len(page.transitions), commits + len(page.entries)
            progress(len(page.entries))
        for epoch in epochs.export_realm(offline.realm(realm_id)):
            writer.write(frames.Epoch(*epoch))
        uploads = blobs.in_realm(offline.tables, realm_id)
        offline.refresh()
        written = sum(_write_blob(offline, writer, upload) for upload in uploads)
        writer.seal(key, timestamp(time.time_ns() // 1_000_000))
    return Exported(commits, written)


def _await_erasures(offline: Offline) -> None:
    """A large erasure takes several transactions, and an archive must not outlive it whole."""
    settings = registry.defaults()
    deadline = time.monotonic() + settings.performance.message_timeout_sec
    while erasure.pending(offline.tables):
        offline.refresh()
        if time.monotonic() > deadline:
            raise StartupError("an erasure is under way", "let the Station run, and try again")
        time.sleep(settings.database.busy_timeout)


def _write_blob(offline: Offline, writer: frames.Writer, upload: blobs.Upload) -> bool:
    try:
        file = blobfiles.path_of(offline.folder, upload.blob_ref).open("rb")
    except FileNotFoundError:
        if offline.still_holds(upload.blob_ref):
            raise
        return False
    with file:
        writer.write(frames.Upload.of(upload))
        while piece := file.read(_PIECE_BYTES):
            writer.write(frames.Piece(piece))
    return True


class Batch:
    """Consecutive records, with every handoff that has been read so far."""

    def __init__(self, transitions: list[Json]) -> None:
        self.transitions = transitions
        self.records: list[LogRecord] = []
        self._bytes = 0

    def add(self, frame: frames.Handoff | frames.Record) -> bool:
        """Returns whether it is now full."""
        if isinstance(frame, frames.Handoff):
            self.transitions = [*self.transitions, frame.json]
            return True
        self.records.append(frame.record)
        self._bytes += len(frame.view) + len(frame.stub or b"") + len(frame.annex or b"")
        return len(self.records) >= _BATCH_RECORDS or self._bytes >= _BATCH_BYTES


def verify_archive(path: Path, demands: Demands = USUAL) -> Findings:
    """The findings end at the first Fault in the log."""
    with path.open("rb") as file:
        reader = frames.Reader(file)
        try:
            yield from _verify(path, reader, demands)
        except Fault as fault:
            yield fault
        except Refusal as refusal:
            yield Fault(f"{path} does not verify: {refusal.detail}")


def _verify(path: Path, reader: frames.Reader, demands: Demands) -> Iterator[Finding]:
    rest = iter(reader)
    first = next(rest, None)
    if not isinstance(first, frames.Realm):
        raise violation("it does not begin by naming its Realm")
    audit = Audit(first.realm_id, demands, lambda *place: _commit_at(path, place))
    try:
        for batch, checked in examining(_batches(rest), lambda batch: batch.records):
            audit.learn(batch.transitions)
            for record, examined in zip(batch.records, checked, strict=False):
                if isinstance(examined, Refusal):
                    raise _blame(audit, record, examined)
                if erased := audit.step(examined):
                    yield erased
            demands.progress(len(checked))
    except Refusal as refusal:
        raise violation(f"after {audit.commits} good Commits, {refusal.detail}") from None
    for fault in unmet(demands, reader.sealed_by, [first.realm_id]):
        raise fault
    proved = audit.conclude(reader.sealed_by)
    # Only the seal says that the log ends here, and that its stubs and annexes are true.
    if reader.sealed_by not in (proved.governor, demands.station):
        raise audit.fault(
            "the archive was not sealed by the Realm's governor, and whoever seals one can leave "
            f"things out: if you trust its sealer, pass --station {reader.sealed_by}"
        )
    yield proved


def _batches(rest: Iterator[frames.Frame]) -> Iterator[Batch]:
    """The log. What follows it is checked before this ends."""
    batch, frame = Batch([]), None
    try:
        while isinstance(frame := next(rest, None), frames.Handoff | frames.Record):
            if batch.add(frame):
                yield batch
                batch = Batch(batch.transitions)
    except Refusal:
        yield batch
        raise
    yield batch
    while isinstance(frame, frames.Epoch):
        frame = next(rest, None)
    while isinstance(frame, frames.Upload):
        _check_blob(frame, rest)
        frame = next(rest, None)
    if frame is not None:
        raise violation("a frame is out of order")


def _check_blob(upload: frames.Upload, rest: Iterator[frames.Frame]) -> None:
    hashed, size = sha256(), 0
    while size < upload.size and isinstance(piece := next(rest, None), frames.Piece):
        hashed.update(piece.content)
        size += len(piece.content)
    if (blobfiles.PREFIX + hashed.hexdigest(), size) != (upload.blob_ref, upload.size):
        raise violation(f"it does not hold the content of {upload.blob_ref}")


def _blame(audit: Audit, record: LogRecord, refusal: Refusal) -> Fault:
    """Name a bad record by the place that it claims, if it still claims one."""
    try:
        stream_id, position = place_of(_commit_of(record.view))
        stream = audit.state.stream(stream_id)
        if position == (stream.position + 1 if stream else 0):
            return audit.fault(refusal, stream_id, position)
    except LookupError, TypeError, ValueError:
        pass
    return audit.fault(f"the record after {audit.commits} good Commits: {refusal.detail}")


def _commit_of(view: bytes) -> Json:
    commit: Json = loads(split_entry(view)[0])
    return commit


def _commit_at(path: Path, place: tuple[str, int]) -> Json:
    """Read the archive again for an earlier Commit. An honest one seldom needs this."""
    with path.open("rb") as file:
        every: Iterable[frames.Frame] = frames.Reader(file)
        commits = (_commit_of(frame.view) for frame in every if isinstance(frame, frames.Record))
        return next(commit for commit in commits if place_of(commit) == place)
