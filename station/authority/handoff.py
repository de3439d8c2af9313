"""Handing a Realm to a peer. Each step is one transaction, and a restart goes on from the last.

Standing here   What is under way                                     Can be called off
GOVERNING       the peer checks that it has room, and mirrors         yes
MOVING          it takes the rest, and arrives at the same snapshot   yes
HANDED          this Station has signed, and asks it to countersign   no
MIRROR          the peer governs

The peer writes only once it holds this Station's signature, and that leaves here only after the
transaction that closes the Realm for good. So there are never two writers.
"""

import asyncio
import logging
import os
from functools import partial
from typing import Any

import msgspec

from station.authority import cargo, takeover
from station.authority.core import Core
from station.authority.mirrors import Mirrors
from station.authority.peers import Patience, as_refusal
from station.authority.projections import held
from station.authority.takeover import Progress
from station.realm import governance
from station.realm.replay import heads_digest
from station.store import mirroring
from station.store.mirroring import Leaving
from station.store.realms import Standing, StoredRealm, Tables
from station.store.transaction import Transaction
from station.wire import schema
from station.wire.bundle import OLD, Handoff, sign_handoff
from station.wire.canonical import Json
from station.wire.ids import b64
from station.wire.refusal import Refusal, precondition

log = logging.getLogger(__name__)

_ATTEMPT_BYTES = 16
_STEPS = {Standing.GOVERNING: "copying", Standing.MOVING: "frozen", Standing.HANDED: "signed"}


class Handoffs:
    def __init__(self, core: Core, mirrors: Mirrors) -> None:
        self._core = core
        self._mirrors = mirrors
        self._peers = mirrors.peers
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._patience: dict[str, Patience] = {}  # With the failure that last held or ended each.
        self._copied: dict[str, int] = {}
        self._changing = asyncio.Lock()
        core.sweeps.append(self._resume)
        core.spawn(self._resume())

    async def start(self, realm_id: str, peer: str) -> None:
        """Begin, or do nothing if this very handoff is under way or done."""

        def job(txn: Transaction) -> None:
            realm, leaving = held(txn, realm_id), mirroring.handoff(txn, realm_id)
            governor = realm.header.governor
            if leaving and leaving.peer != peer:
                detail = f"the Realm is already being handed to {leaving.peer}"
                raise precondition("handoff_under_way", detail)
            if leaving is None and governor.service_id != peer:
                _require(realm, Standing.GOVERNING)
                governance.consent(realm, governor.generation, peer)
                mirroring.keep_handoff(txn, realm_id, Leaving(peer, None))

        async with self._changing:
            if not await self._core.read(partial(mirroring.handoff, realm_id=realm_id)):
                await self._stop(realm_id)  # That of an earlier handoff may be just ending.
            try:
                await self._core.write(job)
            finally:  # A write whose outcome is unknown may still land.
                self._drive(realm_id)

    async def call_off(self, realm_id: str) -> None:
        async with self._changing:
            await self._core.write(partial(_call_off, realm_id))
            await self._stop(realm_id)

    async def status(self, realm_id: str) -> Json:
        def read(tables: Tables) -> Json:
            header, leaving = held(tables, realm_id).header, mirroring.handoff(tables, realm_id)
            return {
                "step": _STEPS.get(header.standing) if leaving else None,
                "to": leaving and leaving.peer,
                "governor": header.governor.service_id,
                "generation": header.governor.generation,
                "commits": mirroring.commits(tables, realm_id),
            }

        status, patience = await self._core.read(read), self._patience.get(realm_id)
        problem = patience and patience.failure and patience.failure.problem()
        return status | {"copied": self._copied.get(realm_id, 0), "problem": problem}

    async def _stop(self, realm_id: str) -> None:
        if task := self._tasks.pop(realm_id, None):
            task.cancel()
            await asyncio.wait([task])
        self._patience.pop(realm_id, None)

    async def _resume(self) -> None:
        for realm_id in await self._core.read(mirroring.leaving):
            self._drive(realm_id)

    def _drive(self, realm_id: str) -> None:
        running = self._tasks.get(realm_id)
        if running is None or running.done():
            self._copied[realm_id] = 0
            self._patience[realm_id] = patience = Patience(self._core, f"handing over {realm_id}")
            self._tasks[realm_id] = self._core.spawn(self._persist(realm_id, patience))

    async def _persist(self, realm_id: str, patience: Patience) -> None:
        while True:
            try:
                while await self._step(realm_id, patience):
                    patience.succeeded()
                return
            except Exception as error:
                failure = as_refusal(error)
            if not failure.retryable:
                patience.failure = failure
                try:
                    await self._core.write(partial(_call_off, realm_id))
                except Refusal:
                    pass  # It is signed, or the disk is failing. Either way, go on.
                else:
                    log.warning("the handoff of %s is called off: %r", realm_id, str(failure))
                    return
            await patience.failed(failure)

    async def _step(self, realm_id: str, patience: Patience) -> bool:
        """Take the handoff one step on. Returns False once there is none left."""
        core = self._core

        def state(txn: Transaction) -> tuple[Standing | None, Leaving | None]:
            leaving = mirroring.handoff(txn, realm_id)
            return leaving and held(txn, realm_id).header.standing, leaving

        # On the writer, so that it follows any step whose outcome was not heard.
        standing, leaving = await core.write(state)
        if leaving is None:
            await self._mirrors.resume()
            return False
        peer, offer = leaving
        if offer:
            await self._finish(realm_id, peer, offer, patience)
        elif standing is Standing.MOVING:
            terms = await core.read(lambda t: takeover.terms_of(held(t, realm_id), peer, core.key))
            await self._prepare(realm_id, peer, terms, patience)
            await core.write(partial(self._sign, terms))
        else:
            await core.read(lambda tables: _require(held(tables, realm_id), Standing.GOVERNING))
            await self._prepare(realm_id, peer, None, patience)
            await core.write(partial(_freeze, realm_id, peer))
        return True

    async def _prepare(
        self, realm_id: str, peer: str, handoff: Json | None, patience: Patience
    ) -> None:
        """Wait until the peer has everything. Given a handoff, it has checked that too."""
        needs = await self._core.read(lambda tables: takeover.needs_of(held(tables, realm_id)))
        acks = await self._core.read(self._mirrors.feed.acks)
        transitions = await self._core.read(lambda tables: held(tables, realm_id).transitions())
        asked = {
            "realm_id": realm_id,
            "attempt": b64(os.urandom(_ATTEMPT_BYTES)),
            "needs": msgspec.to_builtins(needs),
            "handoff": handoff,
            "transitions": transitions,
            "mirrors": {name[1]: ack.commits for name, ack in acks.items() if name[0] == realm_id},
        }
        while True:
            try:
                progress = await self._peers.call(peer, takeover.PREPARE, asked, Progress)
            except ConnectionError as error:  # The peer may be working on, so keep the attempt.
                await patience.failed(as_refusal(error))
                continue
            self._copied[realm_id] = progress.commits
            if progress.ready:
                return
            patience.succeeded()

    def _sign(self, terms: Json, txn: Transaction) -> None:
        realm, peer = held(txn, terms["realm_id"]), terms["to_service_id"]
        _require(realm, Standing.MOVING)
        if mirroring.handoff(txn, realm.realm_id) != Leaving(peer, None) or (
            heads_digest(realm) != terms["final_stream_heads_digest"]
        ):
            raise precondition("handoff_called_off", "the handoff was called off meanwhile")
        offer = sign_handoff(self._core.key, terms, OLD, txn.now)
        mirroring.keep_handoff(txn, realm.realm_id, Leaving(peer, offer))
        txn.set_standing(realm, Standing.HANDED)

    async def _finish(self, realm_id: str, peer: str, offer: Json, patience: Patience) -> None:
        accept = partial(
            self._peers.call, peer, takeover.ACCEPT, {"handoff": offer}, dict[str, Any]
        )
        try:
            handoff = await accept()
        except Refusal as refusal:
            if refusal.reason != takeover.UNPREPARED:
                raise
            await self._prepare(realm_id, peer, offer, patience)
            handoff = await accept()
        schema.convert(handoff, Handoff, "handoff")

        def job(txn: Transaction) -> None:
            if handoff["handoff_id"] != offer["handoff_id"]:
                raise precondition("peer_unverified", "the peer answered with another handoff")
            realm = held(txn, realm_id)
            takeover.pass_handoff(txn, realm, handoff)
            cargo.drop_private(txn, realm)
            mirroring.keep_handoff(txn, realm_id, None)
            mirroring.follow(txn, realm_id, peer)

        await self._core.write(job)
        log.info("%s is now governed by %s", realm_id, peer)
        await self._mirrors.feed.acknowledge(realm_id, peer, None)


def _freeze(realm_id: str, peer: str, txn: Transaction) -> None:
    realm = held(txn, realm_id)
    _require(realm, Standing.GOVERNING)
    governance.consent(realm, realm.header.governor.generation, peer)
    if mirroring.handoff(txn, realm_id) == Leaving(peer, None):
        txn.set_standing(realm, Standing.MOVING)


def _call_off(realm_id: str, txn: Transaction) -> None:
    realm, leaving = held(txn, realm_id), mirroring.handoff(txn, realm_id)
    if (leaving and leaving.offer) or realm.header.standing is Standing.MIRROR:
        detail = "it is too late: this Station has signed the Realm over, and never writes it again"
        raise precondition("handoff_signed", detail)
    mirroring.keep_handoff(txn, realm_id, None)
    if realm.header.standing is Standing.MOVING:
        txn.set_standing(realm, Standing.GOVERNING)


def _require(realm: StoredRealm, standing: Standing) -> None:
    if realm.header.standing is not standing:
        detail = f"the Realm is {realm.header.standing} here, so it cannot be handed over"
        raise precondition("realm_read_only", detail)
