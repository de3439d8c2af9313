"""The proof of one Realm's log, wherever its records come from."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import rfc8785

from station.realm import snapshot
from station.realm.kind import Write
from station.realm.policies import title_of
from station.realm.record import Examined, LogRecord, examine, signer_of
from station.realm.replay import Equivocation, Rebuild
from station.vault.findings import Demands, Erased, Fault, Proved
from station.wire.canonical import Json, loads
from station.wire.keys import Key
from station.wire.refusal import Refusal, violation
from station.wire.schema import stream_of

_WORKERS = 2  # Only signatures and hashes run beside the GIL, so more would just take turns.

Checked = Examined | Refusal


def examining[T](
    pages: Iterable[T], records_of: Callable[[T], Sequence[LogRecord]]
) -> Iterator[tuple[T, list[Checked]]]:
    """Each page with its records examined, a few pages ahead and on other threads.

    If `pages` raises, that comes after every page before it, which may hold an earlier fault.
    """
    workers = min(_WORKERS, os.cpu_count() or 1)
    ahead: deque[tuple[T, Future[list[Checked]]]] = deque()
    failure = None
    with ThreadPoolExecutor(workers, "station-audit") as pool:
        source = iter(pages)
        while True:
            try:
                page = next(source)
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
            ahead.append((page, pool.submit(_examine_all, records_of(page))))
            if len(ahead) > workers:
                page, results = ahead.popleft()
                yield page, results.result()
        for page, results in ahead:
            yield page, results.result()
    if failure:
        raise failure


def _examine_all(records: Sequence[LogRecord]) -> list[Checked]:
    """It stops at the first that fails."""
    checked: list[Checked] = []
    try:
        checked.extend(map(examine, records))
    except Refusal as refusal:
        checked.append(refusal)
    return checked


class Audit(Rebuild):
    """A replay that keeps count, holds the log to checkpoints, and fails with a `Fault`."""

    def __init__(
        self, realm_id: str, demands: Demands, commit_at: Callable[[str, int], Json]
    ) -> None:
        super().__init__(realm_id, commit_at)
        self.commits = self.erased = 0
        self.audience: str | None = None  # Of the last Event.
        self._demands = demands
        self._heads: dict[str, Json] = {}
        self._first_erased: Erased | None = None
        self._promised: defaultdict[tuple[str, int], list[Json]] = defaultdict(list)
        for checkpoint in demands.since:
            for commit in checkpoint.heads if checkpoint.realm_id == realm_id else ():
                self._promised[place_of(commit)].append(commit)

    def fault(
        self, problem: str | Refusal, stream_id: str | None = None, position: int | None = None
    ) -> Fault:
        evidence = (problem.held, problem.offered) if isinstance(problem, Equivocation) else ()
        detail = problem.detail if isinstance(problem, Refusal) else problem
        return Fault(detail, self.state.realm_id, stream_id, position, evidence)

    def learn(self, transitions: Sequence[Json]) -> None:
        try:
            self.expect(transitions)
        except Refusal as refusal:
            raise self.fault(refusal) from None

    def step(self, examined: Examined) -> Erased | None:
        """Take the next record. Returns its Event if that has been erased."""
        event, commit = examined.event, examined.commit
        place = event.stream, commit["stream_position"]
        try:
            if not self.take(examined):
                raise violation("the log has it twice")
        except Refusal as refusal:
            raise self.fault(refusal, *place) from None
        self.commits += 1
        self._heads[event.stream] = commit
        for promised in self._promised.pop(place, ()):
            if promised["commit_id"] != commit["commit_id"]:
                raise self._broken(promised, commit)
        if examined.record.stub is None:
            return None
        erased = Erased(event.realm_id, *place, event.id, event.kind, event.json["erased_by"])
        self.erased += 1
        self._first_erased = self._first_erased or erased
        return erased

    def keep(self, write: Write, examined: Examined) -> None:
        super().keep(write, examined)
        self.audience = write.audience

    def conclude(self, vouched_by: str, standing: str | None = None) -> Proved:
        """Check what can be judged only once the log has ended."""
        if not self.commits:
            raise self.fault("the log is empty")
        try:
            self.finish()
        except Refusal as refusal:
            place = refusal.extra.get("stream"), refusal.extra.get("position")
            raise self.fault(refusal, *place) from None
        for promised, *_ in self._promised.values():
            raise self._broken(promised, None)
        self._check_measure()
        if self._demands.complete and (first := self._first_erased):
            problem = f"its Event has been erased, with {self.erased} erased in all"
            raise self.fault(problem, first.stream_id, first.position)
        return Proved(
            self.state.realm_id,
            title_of(self.state),
            self.chain[-1].service_id,
            vouched_by,
            standing,
            self.commits,
            self.erased,
            list(self._heads.values()),
        )

    def _broken(self, promised: Json, found: Json | None) -> Fault:
        """The fault of a log that does not hold a checkpoint's Commit."""
        signer = signer_of(promised)
        if signer.generation < len(self.chain) and signer != self.chain[signer.generation]:
            return self.fault(f"the checkpoint is signed by {signer.service_id}, not the governor")
        if found is None:
            problem = "the checkpoint has it, and the log ends before it: Commits were removed"
            return self.fault(problem, *place_of(promised))
        problem = "the checkpoint has another, validly signed: history was rewritten"
        fault = self.fault(problem, *place_of(promised))
        fault.evidence = (promised, found)
        return fault

    def _check_measure(self) -> None:
        """Hold the snapshot's serializer, and the guard's running total, to RFC 8785."""
        key, generation = Key.generate(), self.chain[-1].generation  # All keys are as long.
        document = b"".join(snapshot.sign(key, self.state.maximal(generation), 0)[1])
        if rfc8785.dumps(loads(document)) != document:
            raise self.fault("its snapshot is not in the canonical form of RFC 8785")
        if (measure := snapshot.measure(self.state, generation, key.id)) != len(document):
            raise self.fault(f"the guard measures {measure} bytes, of {len(document)}")


def place_of(commit: Json) -> tuple[str, int]:
    return stream_of(commit["stream_ref"]), commit["stream_position"]


def unmet(demands: Demands, vouched_by: str, realm_ids: Sequence[str]) -> Iterator[Fault]:
    """The demands that no single Realm's audit can judge."""
    if demands.station not in (None, vouched_by):
        yield Fault(f"this comes from the Station {vouched_by}, and not from {demands.station}")
    for checkpoint in demands.since:
        if checkpoint.realm_id not in realm_ids:
            yield Fault("the checkpoint's Realm is not here", checkpoint.realm_id)
