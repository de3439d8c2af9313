"""Weighing Commits and handoffs that are shown to this Station against its own log.

What is shown proves itself or is refused, so it doesn't matter who shows it.
"""

import logging
from collections.abc import Iterator, Sequence

from station import registry
from station.authority.core import Core
from station.authority.projections import held, open_realm
from station.store import evidence
from station.store.evidence import Finding
from station.store.realms import Standing, StoredRealm, Tables
from station.store.replica import commit_at
from station.store.transaction import Transaction
from station.wire.bundle import check_transition, governor_before
from station.wire.canonical import Json
from station.wire.commit import Governor, check_commit
from station.wire.refusal import Code, Refusal, violation
from station.wire.schema import stream_of

log = logging.getLogger(__name__)


class Evidence:
    def __init__(self, core: Core) -> None:
        self._core = core

    async def weigh(
        self, realm_id: str, commits: Sequence[Json], transitions: Sequence[Json] = ()
    ) -> list[Finding]:
        """Stop writing the Realm if these, of the right shape, contradict its log here.

        `transitions` run from the first on. If anything fails to verify, nothing changes.
        """

        def compare(tables: Tables) -> list[Finding]:
            return list(_findings(held(tables, realm_id), commits, transitions, self._core.key.id))

        if findings := await self._core.read(compare):
            await self.keep(realm_id, findings)
        return findings

    async def keep(self, realm_id: str, findings: Sequence[Finding]) -> None:
        def job(txn: Transaction) -> Standing | None:
            realm = held(txn, realm_id)
            for finding in findings:
                evidence.keep(txn, realm, finding)
            before = after = realm.header.standing
            # A signed handoff is final, and its Realm is already closed to writes for good.
            if before is not Standing.HANDED and any(finding.held for finding in findings):
                after = Standing.FORKED
            elif before in (Standing.GOVERNING, Standing.MOVING):
                after = Standing.RESTORED
            if after is before:
                return None
            txn.set_standing(realm, after)
            return after

        match await self._core.write(job):
            case Standing.FORKED:
                log.error("%s is frozen: its log has a validly signed rival", realm_id)
            case Standing.RESTORED:
                log.error("%s is read-only: this Station has lost what it once signed", realm_id)

    async def forks(self, realm_id: str, peer: str | None) -> list[Finding]:
        """The forks on the streams that `peer` may read. None stands for the operator."""

        def visible(tables: Tables) -> list[Finding]:
            if peer is None:
                return evidence.forks(held(tables, realm_id))
            realm, viewer = open_realm(tables, realm_id, peer)
            return [f for f in evidence.forks(realm) if not f.stream or viewer.floor(f.stream)]

        return await self._core.read(visible)


def _findings(
    realm: StoredRealm, commits: Sequence[Json], transitions: Sequence[Json], station_id: str
) -> Iterator[Finding]:
    ours = realm.transitions()
    chain = [*map(governor_before, ours), realm.header.governor]
    shown, limits = chain[:1], registry.defaults().limits
    for generation, transition in enumerate(transitions):
        shown.append(check_transition(transition, realm.realm_id, shown[-1], limits))
        if generation < len(ours):
            if shown[-1] != chain[generation + 1]:
                yield Finding(None, ours[generation], transition)
                return
        elif shown[-2] == chain[-1] and chain[-1].service_id == station_id:
            yield Finding(None, None, transition)
    yield from _among_commits(realm, commits, max(chain, shown, key=len), station_id)


def _among_commits(
    realm: StoredRealm, commits: Sequence[Json], chain: Sequence[Governor], station_id: str
) -> Iterator[Finding]:
    beyond: dict[tuple[str, int], Json] = {}  # Those that the log here has not reached.
    for commit in commits:
        generation, position = commit["governance_generation"], commit["stream_position"]
        if generation >= len(chain):
            detail = f"send the transitions that lead to generation {generation} as well"
            raise Refusal(Code.DEPENDENCY_MISSING, detail)
        if check_commit(commit, chain[generation]).realm_id != realm.realm_id:
            raise violation("the Commit is another Realm's")
        stream_id = stream_of(commit["stream_ref"])
        stream = realm.stream(stream_id)
        if stream and position <= stream.position:
            rival = commit_at(realm, stream_id, position)
        elif generation < realm.header.governor.generation:
            continue  # The handoff fixed the heads at which that generation ended.
        else:
            rival = beyond.setdefault((stream_id, position), commit)
            if chain[generation].service_id == station_id:
                yield Finding(stream_id, None, commit)
        if rival["governance_generation"] == generation and (
            rival["commit_id"] != commit["commit_id"]
        ):
            yield Finding(stream_id, rival, commit)
