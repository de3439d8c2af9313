"""The checks of one Realm's Commits and snapshots, against its verified line of governors."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

from station.client.connection import Connection
from station.client.errors import Forked, RolledBack, Unreachable, Unverified, verifying
from station.client.results import Entry, Receipt, Snapshot
from station.client.witness import Witness, continues
from station.registry import defaults
from station.wire import schema, signatures
from station.wire.bundle import EVIDENCE, Chain, check_bundle, check_chain, check_transition
from station.wire.canonical import Json
from station.wire.commit import Governor, check_commit, check_covers
from station.wire.event import Event, check_id, check_proof, read_event
from station.wire.ids import b64
from station.wire.refusal import Code, Refusal, violation

if TYPE_CHECKING:
    from station.client.client import Client

SCAN = "/_arkret/self/streams/scan"
BUNDLE = "/_arkret/open/realm-authority/bundle"
_NONCE_BYTES = 32
_INLINE = 16  # More entries than this are checked in a thread, to leave the event loop free.


def _threads() -> int:
    """Only the signatures are checked beside the GIL, so more than two would take turns."""
    affinity = getattr(os, "sched_getaffinity", None)
    return min(len(affinity(0)) if affinity else os.cpu_count() or 1, 2)


class Verifier:
    """Every Commit that the client believes has passed through `accept`.

    A Realm's ID is the hash of its genesis, which names the first governor, and each governor
    signs for the next. So the ID alone is enough to check everything, whoever serves it.
    """

    def __init__(self, connection: Connection, realm_id: str) -> None:
        self.connection = connection
        self.realm_id = realm_id
        self.successor: Client | None = None  # At the Station that the Realm was followed to.
        self.bundle: Json = {}
        self.governors: list[Governor] = []  # By generation.
        self.transitions: list[Json] = []  # The handoffs between them.
        self.witness = Witness()
        self.newest = self.witness.newest
        self.accept = self.witness.take
        # The session in which each stream was last seen to hold its newest Commit. A Station
        # can go back in time only by restarting, and that ends every session.
        self._confirmed: dict[str, str] = {}
        self._confirming = asyncio.Lock()

    async def refresh(self) -> None:
        """Fetch and check the authority bundle, or from a mirror the chain of governors."""
        try:
            await self._challenge(self.connection, follow=True)
        except Refusal as refusal:
            if "authority" not in refusal.extra:
                raise
            await self.learn(refusal.extra["authority"])

    async def move(self, successor: Client) -> None:
        """Go on at another Station, once it has proved that it governs the Realm."""
        await self._challenge(successor.connection, follow=False)
        if self.governors[-1].service_id != successor.station_id:
            raise Unverified(f"the Station at {successor.url} answered for another")
        self.successor, self.connection = successor, successor.connection

    async def _challenge(self, connection: Connection, *, follow: bool) -> None:
        nonce = b64(os.urandom(_NONCE_BYTES))
        query, known = {"realm_id": self.realm_id, "nonce": nonce}, len(self.governors)
        bundle = await connection.call("POST", BUNDLE, query, auth=False, follow=follow)
        with verifying("the authority bundle"):
            governors = check_bundle(bundle, self.realm_id, nonce, defaults().limits)
        await self._extend(governors, bundle["authority_transitions"])
        if len(governors) < known:
            await self._show([])
            detail = "the Station says that it governs the Realm, which it has already handed over"
            raise RolledBack(detail, self.transitions[len(governors) - 1])
        self.bundle = bundle

    async def learn(self, chain: Json) -> None:
        """Check a chain of governors that anyone may have passed on, and may be out of date."""
        with verifying("the chain of governors"):
            schema.convert(chain, Chain)
            governors = check_chain(chain, self.realm_id, defaults().limits)
        await self._extend(governors, chain["authority_transitions"])

    async def _extend(self, governors: list[Governor], transitions: list[Json]) -> None:
        for held, offered in zip(self.transitions, transitions, strict=False):
            if held["handoff"]["handoff_id"] != offered["handoff"]["handoff_id"]:
                await self._forked(self.witness.freeze(None, held, offered))
        if len(governors) > len(self.governors):
            self.governors, self.transitions = governors, transitions

    async def entries(self, views: Sequence[Json]) -> list[Entry]:
        """Check each View by itself. That they form a chain is for the caller to check."""
        with verifying("an entry"):
            generation = max((view["commit"]["governance_generation"] for view in views), default=0)
        await self._reach(generation)
        if len(views) > _INLINE:
            share = -(-len(views) // _threads())
            runs = (views[start : start + share] for start in range(0, len(views), share))
            checked = await asyncio.gather(*(asyncio.to_thread(self._entries, run) for run in runs))
            entries = [entry for run in checked for entry in run]
        else:
            entries = self._entries(views)
        await self._believe([entry.commit for entry in entries])
        return entries

    async def entry(self, view: Json) -> Entry:
        return (await self.entries([view]))[0]

    async def receipt(self, event: Event, answer: Json) -> Receipt:
        """Check the `{status, commit}` that answers the submission of `event`."""
        with verifying("the receipt"):
            commit, duplicate = answer["commit"], answer["status"] == "duplicate"
            generation = commit["governance_generation"]
        await self._reach(generation)
        with verifying("the receipt"):
            self._check_commit(commit)
            check_covers(commit, event)
        await self._believe([commit])
        return Receipt(commit, event.json, duplicate)

    async def snapshot(self, json: Json) -> Snapshot:
        with verifying("the snapshot"):
            generation = json["governance_generation"]
        await self._reach(generation)
        with verifying("the snapshot"):
            if json["realm_id"] != self.realm_id or generation != len(self.governors) - 1:
                raise violation("it is not this Realm's, from its current governor")
            signer = self.governors[-1].service_id
            await asyncio.to_thread(
                signatures.check_identified, json, "realm_snapshot", "snapshot_id", signer
            )
        return Snapshot(json)

    async def evidence(self) -> list[Forked]:
        """The forks that this client has seen, with those that the Station can prove."""
        answer = await self.connection.call("GET", EVIDENCE, params={"realm_id": self.realm_id})
        await self.refresh()
        with verifying("the evidence"):
            for fork in answer["forks"]:
                self._check_fork(fork["stream"], fork["held"], fork["offered"])
                self.witness.freeze(fork["stream"], fork["held"], fork["offered"])
        return list(self.witness.forks.values())

    async def behind(self, held: Json) -> NoReturn:
        """The Station's stream ends before `held`, a Commit that was verified earlier."""
        await self._show([held])
        cause = "has lost Commits or is hiding them" if self._governs else "is a mirror that lags"
        raise RolledBack(
            f"the Station's log ends before position {held['stream_position']}, for which this "
            f"client holds a signed Commit: the Station {cause}",
            held,
        )

    @property
    def _governs(self) -> bool:
        return not self.governors or self.governors[-1].service_id == self.connection.station_id

    async def confirm(self, stream: str, *, doubted: bool = False) -> None:
        """Make sure that the Station still has the newest Commit that was seen on a stream."""
        self.witness.check(stream)
        async with self._confirming:
            held, session = self.newest.get(stream), await self.connection.token()
            if held is None or (self._confirmed.get(stream) == session and not doubted):
                return
            position = held["stream_position"]
            for entry in await self._last_through(held["stream_ref"], position):
                await self._take(entry.commit)
                if entry.position < position and self._governs:
                    await self.behind(held)
            if doubted:
                await self._show([held])
                raise Unverified(f"a Commit of {stream} is not on the chain that was seen before")
            self._confirmed[stream] = session

    async def _last_through(self, ref: Json, position: int) -> list[Entry]:
        """The entry at a position, or else the head. Empty if this key may no longer read it."""
        query = {"realm_id": self.realm_id, "stream_ref": ref, "limit": 1}
        try:
            page = await self.connection.call(
                "POST", SCAN, query | {"before_position": position + 1}
            )
        except Refusal as refusal:
            if refusal.code is not Code.NOT_FOUND:
                raise
            return []
        with verifying("the page"):
            views = page["committed_events"][:1]
        return self._entries(views)

    async def _believe(self, commits: Sequence[Json]) -> None:
        """Take Commits whose signatures are good, unless they contradict those taken before."""
        session = await self.connection.token() if commits else ""
        for commit in commits:
            stream = schema.stream_of(commit["stream_ref"])
            if self.witness.extend(stream, commit):
                self._confirmed[stream] = session
                continue
            if (held := self.newest.get(stream)) is not None:
                linked = continues(held, commit)
                if linked is False or (not linked and self._confirmed.get(stream) != session):
                    if commit["stream_position"] <= held["stream_position"]:
                        await self._take(commit)  # Its rival may be at hand.
                    await self.confirm(stream, doubted=linked is False)
            await self._take(commit)
            self._confirmed[stream] = session

    async def _take(self, commit: Json) -> None:
        try:
            self.accept(commit)
        except Forked as fork:
            await self._forked(fork)

    async def _forked(self, fork: Forked) -> NoReturn:
        await self._show([fork.held, fork.offered] if fork.stream else [])
        raise fork

    async def _show(self, commits: list[Json]) -> None:
        """An honest Station stops writing when it sees what it has lost."""
        shown = {"realm_id": self.realm_id, "commits": commits, "transitions": self.transitions}
        with suppress(Refusal, Unreachable, Unverified):
            await self.connection.call("POST", EVIDENCE, shown)

    def _check_fork(self, stream: str | None, *rivals: Json) -> None:
        if stream is None:
            governor, limits = (
                self.governors[rivals[0]["handoff"]["from_generation"]],
                defaults().limits,
            )
            names = {check_transition(one, self.realm_id, governor, limits) for one in rivals}
        else:
            position = rivals[0]["stream_position"]
            for commit in rivals:
                self._check_commit(commit)
                if (schema.stream_of(commit["stream_ref"]), commit["stream_position"]) != (
                    stream,
                    position,
                ):
                    raise violation("the two Commits are not at one position")
            names = {commit["commit_id"] for commit in rivals}
        if len(names) != len(rivals):
            raise violation("the two are the same")

    async def _reach(self, generation: object) -> None:
        if not self.governors or (
            isinstance(generation, int) and generation >= len(self.governors)
        ):
            await self.refresh()

    def _entries(self, views: Sequence[Json]) -> list[Entry]:
        limits, entries = defaults().limits, []
        with verifying("an entry"):
            for view in views:
                commit, json = view["commit"], view.get("event")
                self._check_commit(commit)
                if json is not None:
                    event = read_event(json, limits)
                    check_id(event)
                    check_proof(event)
                    check_covers(commit, event)
                entries.append(Entry(commit, json))
        return entries

    def _check_commit(self, commit: Json) -> None:
        generation = commit["governance_generation"]
        if generation not in range(len(self.governors)):
            raise violation("the Commit is of a generation that the Realm has not had")
        if check_commit(commit, self.governors[generation]).realm_id != self.realm_id:
            raise violation("the Commit is another Realm's")
