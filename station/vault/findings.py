"""What a verification is asked for, and what it finds."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple

from station.vault.checkpoint import Checkpoint
from station.wire.canonical import Json


class Demands(NamedTuple):
    """What must hold, besides every signature and chain."""

    station: str | None = None  # The Station whose folder it is, or that sealed the archive.
    since: Sequence[Checkpoint] = ()  # The logs must extend these.
    complete: bool = False  # No Event may have been erased.
    progress: Callable[[int], object] = int  # Told of Commits as they are checked.


USUAL = Demands()


@dataclass(frozen=True)
class Erased:
    """An Event of which only the Commit and a stub are left."""

    realm_id: str
    stream_id: str
    position: int
    event_id: str
    kind: str
    erased_by: str


@dataclass(frozen=True)
class Proved:
    """A Realm whose whole log verifies."""

    realm_id: str
    title: str
    governor: str
    vouched_by: str  # The Station whose folder it is in, or that sealed the archive.
    standing: str | None  # In a folder.
    commits: int
    erased: int
    heads: list[Json] = field(repr=False)  # Each stream's last Commit.


@dataclass
class Fault(Exception):
    """Something that does not verify. With a `position`, that is the log's first bad Commit."""

    problem: str
    realm_id: str | None = None
    stream_id: str | None = None
    position: int | None = None
    evidence: Sequence[Json] = ()  # Two signed statements that can't both be honest.

    def __str__(self) -> str:
        if self.position is None:
            return f"{self.realm_id}: {self.problem}" if self.realm_id else self.problem
        within = "" if self.realm_id in (None, self.stream_id) else f" in {self.realm_id}"
        return f"the Commit at position {self.position} of {self.stream_id}{within}: {self.problem}"


Finding = Erased | Proved | Fault
Findings = Generator[Finding]


def proved(findings: Findings) -> list[Proved]:
    """Run a verification to its end, or raise its first Fault."""
    realms = []
    with closing(findings):
        for finding in findings:
            if isinstance(finding, Fault):
                raise finding
            if isinstance(finding, Proved):
                realms.append(finding)
    return realms
