"""Taking in Events: the checks that need no state, and then the wait for the sequencer."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial

from station.authority.core import Core
from station.authority.ledger import Candidate, Outcome
from station.realm import founding, kinds
from station.registry import KIB
from station.store.transaction import Transaction
from station.wire.canonical import Json
from station.wire.event import check_id, check_proof, read_event
from station.wire.ids import digest
from station.wire.refusal import Refusal, denied

_TURN_SECONDS = 0.02  # Of the writer's CPU, after which a pipeline lets other writes go first.


def _proved(candidate: Candidate, peer: str) -> Candidate:
    check_proof(candidate.event)
    if candidate.event.signer != peer:
        raise denied("a session may submit only Events that its own key has signed")
    return candidate


class Intake:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._limits = core.settings.limits
        self._small = core.settings.performance.small_body_kb * KIB

    def check(self, submission: Json, peer: str, where: str = "$") -> Candidate:
        """Check `{event, approval_signatures?}` from the session of `peer`.

        The order is the protocol's: size, schema, ID, proof.
        """
        return _proved(self._read(submission, where), peer)

    async def checked(self, submission: Json, peer: str, size: int) -> Candidate:
        """As `check`, but off the event loop if the request's `size` is large."""
        if size > self._small:
            return await self._core.offload(self.check, submission, peer)
        # Requests that arrived together take each step together, while its code is in the CPU's
        # caches. That is a tenth more Commits a second.
        await asyncio.sleep(0)
        candidate = self._read(submission, "$")
        await asyncio.sleep(0)
        return _proved(candidate, peer)

    def _read(self, submission: Json, where: str) -> Candidate:
        event = read_event(submission["event"], self._limits, f"{where}.event")
        payload = kinds.read_payload(event, f"{where}.event")
        check_id(event)
        return Candidate(event, payload, submission.get("approval_signatures", ()))

    async def commit(self, candidate: Candidate) -> Outcome:
        ledger = self._core.ledger
        return await self._core.write(
            lambda txn: ledger.commit(txn, candidate), (candidate.event.id,)
        )

    async def found(self, submissions: Sequence[Json], key: str, peer: str) -> Outcome:
        """Create a Realm: all of its first Events, or none."""

        def check_all() -> list[Candidate]:
            unit = [self.check(one, peer, f"$.events[{n}]") for n, one in enumerate(submissions)]
            founding.check_unit([candidate.event for candidate in unit])
            return unit

        unit = await self._core.offload(check_all)
        whole = digest(b"".join(candidate.event.raw for candidate in unit))
        return await self._core.write(lambda txn: self._core.ledger.found(txn, unit, key, whole))

    def check_run(
        self, submissions: Sequence[Json], peer: str
    ) -> tuple[list[Candidate], Refusal | None]:
        """Check submissions in order, as far as the first refusal, a step at a time."""
        read, proved, stop = [], [], None
        try:
            for number, submission in enumerate(submissions):
                read.append(self._read(submission, f"$.events[{number}]"))
        except Refusal as refusal:
            stop = refusal
        try:
            for candidate in read:
                proved.append(_proved(candidate, peer))
        except Refusal as refusal:
            stop = refusal
        return proved, stop

    async def commit_run(self, run: Sequence[Candidate]) -> tuple[list[Outcome], Refusal | None]:
        """Commit Events in order, each by itself, as far as the first refusal."""
        outcomes: list[Outcome] = []
        refusal = None
        while refusal is None and (rest := run[len(outcomes) :]):
            event_ids = [candidate.event.id for candidate in rest]
            try:
                more, refusal = await self._core.write(partial(self._commit_some, rest), event_ids)
            except Refusal as failure:
                if not outcomes:
                    raise
                return outcomes, failure
            outcomes += more
        return outcomes, refusal

    def _commit_some(
        self, run: Sequence[Candidate], txn: Transaction
    ) -> tuple[list[Outcome], Refusal | None]:
        """At least one, and no more than other writers can be asked to wait for."""
        outcomes, size, deadline = [], 0, time.thread_time() + _TURN_SECONDS
        for candidate in run:
            try:
                outcomes.append(self._core.ledger.commit(txn, candidate))
            except Refusal as refusal:
                return outcomes, refusal
            size += len(candidate.event.raw)
            if (
                size > self._limits.event_bytes
                or txn.erasable <= 0
                or time.thread_time() > deadline
            ):
                break
        return outcomes, None
