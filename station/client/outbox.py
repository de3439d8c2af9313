"""Signed Events kept on disk until their Station is in reach.

    waiting/<number>.json   an Event's bytes, deleted only after its receipt has verified
    refused/<number>.json   an Event and the problem that it met, until the program dismisses it
    realms/<digest>.json    what it takes to sign for a Realm with no Station to ask
    station                 the Station's ID, to which a client that has no pin is then held

A crash between a Commit and the deletion sends the same bytes again, and gets the same Commit.
"""

import asyncio
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from station import files
from station.client.errors import Unreachable
from station.client.realm import Realm
from station.client.results import Receipt
from station.wire.canonical import dumps, loads
from station.wire.event import Event
from station.wire.refusal import Code, Refusal

if TYPE_CHECKING:
    from station.client.client import Client

# These say nothing about the Event itself, so it stays in line.
_PASSING = (Code.INTERNAL_ERROR, Code.UNAUTHENTICATED, Code.AUTH_EXPIRED)


@dataclass(frozen=True, slots=True)
class Refused:
    """An Event that the Station will not take: a conflict, say, or a right since lost."""

    event: Event
    refusal: Refusal


@dataclass(slots=True)
class Flushed:
    committed: list[Receipt] = field(default_factory=list)
    refused: list[Refused] = field(default_factory=list)
    waiting: int = 0
    stopped_by: Unreachable | Refusal | None = None  # Why some are still waiting.


class Outbox:
    """Get one from `Client.outbox`. One folder serves one key in one process."""

    def __init__(self, client: Client, folder: Path) -> None:
        self._client = client
        self._waiting, self._refused, self._realms = (
            folder / name for name in ("waiting", "refused", "realms")
        )
        for part in (self._waiting, self._refused, self._realms):
            files.make_folder(part)
        self._pin_path = folder / "station"
        self._pin = self._pin_path.read_text("ascii") if self._pin_path.exists() else None
        # Whoever has taken the address meanwhile must not be sent what was signed for another.
        client.connection.station_id = client.connection.station_id or self._pin
        kept = _listed(self._waiting) + _listed(self._refused)
        self._number = max((int(path.stem) for path in kept), default=0)
        self._adding, self._flushing = asyncio.Lock(), asyncio.Lock()

    async def realm(self, realm_id: str) -> Realm:
        """A handle that can `sign` and `compose` offline, once it has been got online."""
        client = self._client
        path = self._realms / f"{sha256(realm_id.encode()).hexdigest()}.json"
        if path.exists():
            kept = loads(path.read_bytes())
            realm = Realm(client, client.verifier(realm_id), kept["actor"])
            realm.strand_id = kept["strand_id"]
            return realm
        realm = await client.realm(realm_id)
        kept = {"actor": realm.actor, "strand_id": await realm.default_strand()}
        await self._keep_pin()
        await asyncio.to_thread(files.write_file, path, dumps(kept))
        return realm

    async def _keep_pin(self) -> None:
        if (pin := self._client.connection.station_id) and pin != self._pin:
            await asyncio.to_thread(files.write_file, self._pin_path, pin.encode())
            self._pin = pin

    async def add(self, event: Event) -> None:
        """Put an Event last in line. It is on the drive when this returns."""
        if not isinstance(event, Event):
            raise TypeError("an outbox takes a signed Event, as `realm.compose` returns")
        async with self._adding:
            await self._keep_pin()
            self._number += 1
            path = self._waiting / f"{self._number:016}.json"
            await asyncio.to_thread(files.write_file, path, event.raw)

    def waiting(self) -> list[Event]:
        return [_event(path) for path in _listed(self._waiting)]

    def refused(self) -> list[Refused]:
        """Every refusal not yet dismissed, from this run or an earlier one."""
        return [_refused(path) for path in _listed(self._refused)]

    def dismiss(self, refused: Refused) -> None:
        for path in _listed(self._refused):
            if _refused(path).event.id == refused.event.id:
                path.unlink()

    async def flush(self) -> Flushed:
        """Send what waits, in order. A refused Event is set aside, and the rest go on."""
        flushed = Flushed()
        async with self._flushing:
            try:
                if paths := _listed(self._waiting):
                    await self._client.connection.describe()  # Fails at once if it isn't there.
                for path in paths:
                    await self._send(path, flushed)
            except (Unreachable, Refusal) as failure:
                flushed.stopped_by = failure
            flushed.waiting = len(_listed(self._waiting))
        return flushed

    async def _send(self, path: Path, flushed: Flushed) -> None:
        event, client = _event(path), self._client
        realm = Realm(client, client.verifier(event.realm_id), event.actor)
        try:
            flushed.committed.append(await realm.submit(event))
        except Refusal as refusal:
            if refusal.retryable or refusal.code in _PASSING:
                raise
            record = dumps({"event": event.json, "problem": refusal.problem()})
            await asyncio.to_thread(files.write_file, self._refused / path.name, record)
            flushed.refused.append(Refused(event, refusal))
        path.unlink()


def _listed(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]*.json"))


def _event(path: Path) -> Event:
    data = path.read_bytes()
    return Event(loads(data), data)


def _refused(path: Path) -> Refused:
    record = loads(path.read_bytes())
    return Refused(Event(record["event"]), Refusal.from_problem(record["problem"]))
