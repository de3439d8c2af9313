"""Showing a Station that its log has a rival or has lost Commits, and reading such evidence."""

from typing import Any

from station.api.call import Call
from station.api.operation import Operation
from station.api.routes.state import OfRealm
from station.wire.bundle import EVIDENCE, Transition
from station.wire.canonical import Json
from station.wire.commit import Commit
from station.wire.refusal import too_many
from station.wire.schema import Closed


class Shown(OfRealm, frozen=True):
    commits: tuple[Commit, ...] = ()
    transitions: tuple[Transition, ...] = ()  # From the first on.


class Verdict(Closed, frozen=True):
    forked: bool  # Something shown is a valid rival to what the Station holds.
    lacking: bool  # The Station signed something shown, and does not hold it.


class Fork(Closed, frozen=True):
    """Two Commits at one position of `stream`, or with no stream two transitions."""

    stream: str | None
    held: dict[str, Any]
    offered: dict[str, Any]


class Forks(Closed, frozen=True):
    forks: list[Fork]


async def show_evidence(call: Call) -> Json:
    """Show the Station signed Commits or handoffs. If they contradict its log, it stops writing."""
    commits, transitions = (call.json.get(name, ()) for name in ("commits", "transitions"))
    if len(commits) + len(transitions) > (most := call.settings.limits.evidence_commits):
        raise too_many("Commits and transitions", "evidence_commits", most)
    findings = await call.authority.mirrors.evidence.weigh(call.body.realm_id, commits, transitions)
    return {
        "forked": any(finding.held for finding in findings),
        "lacking": any(not finding.held for finding in findings),
    }


async def read_evidence(call: Call) -> Json:
    """The forks that the Station has seen in a Realm, on the streams that the caller may read."""
    reader = None if call.peer == call.authority.key.id else call.peer
    forks = await call.authority.mirrors.evidence.forks(call.query.realm_id, reader)
    return {"forks": [fork._asdict() for fork in forks]}


OPERATIONS = (
    Operation(
        "ak.x_station.evidence.show.v1",
        "POST",
        EVIDENCE,
        show_evidence,
        "sfa.write",
        request=Shown,
        response=Verdict,
    ),
    Operation(
        "ak.x_station.evidence.read.v1",
        "GET",
        EVIDENCE,
        read_evidence,
        "sfa.read",
        query=OfRealm,
        response=Forks,
    ),
)
