"""The checks of one Realm's Commits and snapshots, against its verified line of governors."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Sequence

from station.client.connection import Connection
from station.client.errors import Unverified, verifying
from station.client.results import Entry, Receipt, Snapshot
from station.registry import defaults
from station.wire import schema, signatures
from station.wire.bundle import check_bundle
from station.wire.canonical import Json
from station.wire.commit import Governor, check_commit, check_covers
from station.wire.event import Event, check_id, check_proof, read_event
from station.wire.ids import b64
from station.wire.refusal import violation

BUNDLE = "/_arkret/open/realm-authority/bundle"
_NONCE_BYTES = 32
_INLINE = 16  # More entries than this are checked in a thread, to leave the event loop free.


class Verifier:
    """Every Commit that the client believes has passed through `accept`.

    A Realm's ID is the hash of its genesis, which names the first governor, and each governor
    signs for the next. So the ID alone is enough to check everything, whoever serves it.
    """

    def __init__(self, connection: Connection, realm_id: str) -> None:
        self.connection = connection
        self.realm_id = realm_id
        self.bundle: Json = {}
        self.governors: list[Governor] = []  # By generation.
        self.newest: dict[str, Json] = {}  # The highest verified Commit of each stream.
        self.observers: list[Callable[[Json], None]] = []  # Each sees every Commit, and may raise.

    async def refresh(self) -> None:
        """Fetch and check the authority bundle."""
        nonce = b64(os.urandom(_NONCE_BYTES))
        query = {"realm_id": self.realm_id, "nonce": nonce}
        self.adopt(await self.connection.call("POST", BUNDLE, query, auth=False), nonce)

    def adopt(self, bundle: Json, nonce: str) -> None:
        """Check a bundle that was asked for with `nonce`, and take its governors."""
        with verifying("the authority bundle"):
            governors = check_bundle(bundle, self.realm_id, nonce, defaults().limits)
        if governors[: len(self.governors)] != self.governors:
            raise Unverified("the authority bundle does not extend the one seen before")
        self.bundle, self.governors = bundle, governors

    async def entries(self, views: Sequence[Json]) -> list[Entry]:
        """Check each View by itself. That they form a chain is for the caller to check."""
        with verifying("an entry"):
            generation = max((view["commit"]["governance_generation"] for view in views), default=0)
        await self._reach(generation)
        if len(views) > _INLINE:
            entries = await asyncio.to_thread(self._entries, views)
        else:
            entries = self._entries(views)
        for entry in entries:
            self.accept(entry.commit)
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
        self.accept(commit)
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

    def accept(self, commit: Json) -> None:
        """Take note of a Commit whose signature has been checked."""
        for observe in self.observers:
            observe(commit)
        stream = schema.stream_of(commit["stream_ref"])
        newest = self.newest.get(stream)
        if newest is None or newest["stream_position"] < commit["stream_position"]:
            self.newest[stream] = commit

    async def behind(self, held: Json) -> None:
        """The Station's stream ends before `held`, a Commit that was verified earlier."""
        raise Unverified(
            f"the Station's log ends before position {held['stream_position']}, for which this "
            "client holds a signed Commit: the Station has lost Commits or is hiding them"
        )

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
