"""Carrying out Realms' standing policies, and finishing erasures too large for one transaction."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial

from station.authority.core import Core
from station.realm import history, standing
from station.realm.state import State, Stream
from station.store import ageing, erasure
from station.store.realms import Tables
from station.store.transaction import Transaction
from station.store.writer import Durable
from station.wire.canonical import Json
from station.wire.refusal import Refusal
from station.wire.times import timestamp

log = logging.getLogger(__name__)

_POSITIONS = 512  # Looked at in one read.


@dataclass(slots=True)
class _Tally:
    """A stream has `count` messages from `start` to `stop`, and none unpruned before them.

    Keeping it means that each entry is read once as it comes and once as it goes.
    """

    start: int
    stop: int
    count: int = 0
    oldest: str = ""  # No counted message was committed before this.


def _policy(realm: State | None) -> Json:
    """The policy in force. A Realm that takes no prune from an admin takes none from this."""
    return history.policy(realm) if realm and not realm.value(standing.HALTED) else {}


class Retention:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._tallies: dict[str, dict[int, _Tally]] = {}  # By Realm, then by stream's number.
        self._enforcing = asyncio.Lock()
        self._changed: set[str] = set()  # Realms with a new policy.
        self._wake = asyncio.Event()
        core.sequencer.listeners.append(self._hear)
        core.sweeps.append(self.sweep)
        core.spawn(self._serve())

    async def sweep(self) -> None:
        realm_ids = await self._core.read(ageing.pruning_realms)
        self._tallies = {realm_id: self._tallies.get(realm_id, {}) for realm_id in realm_ids}
        for realm_id in realm_ids:
            await self._enforce(realm_id)
        await self.finish_erasing()

    async def finish_erasing(self) -> None:
        """Other writes get their turn between the steps."""
        more = await self._core.read(erasure.pending)
        while more:
            more = await self._core.write(erasure.resume)

    def _hear(self, durable: Durable) -> None:
        for draft, _ in durable.landed:
            if (history.POLICY, "") in draft.changed:
                self._changed.add(draft.realm_id)
        if durable.erased or self._changed:
            self._wake.set()

    async def _serve(self) -> None:
        work = self.sweep
        while True:
            try:
                await work()
            except Refusal as refusal:
                log.warning("erasing will go on at the next sweep: %s", refusal)
            await self._wake.wait()
            self._wake.clear()
            work = self._catch_up

    async def _catch_up(self) -> None:
        while self._changed:
            await self._enforce(self._changed.pop())
        await self.finish_erasing()

    async def _enforce(self, realm_id: str) -> None:
        def look(tables: Tables) -> tuple[Json, list[tuple[int, Stream]]]:
            realm = tables.realm(realm_id)
            policy = _policy(realm)
            if not realm or not policy.keys() & {"max_age_seconds", "max_messages"}:
                return {}, []
            return policy, [(realm.number(stream.id), stream) for stream in realm.streams()]

        def prune(stream_id: str, before: int, txn: Transaction) -> bool:
            realm = txn.realm(realm_id)
            if not realm or _policy(realm) != policy:
                return False
            order = (history.PRUNE, stream_id, {"before_position": before})
            return self._core.ledger.order(txn, realm, [order])

        async with self._enforcing:
            policy, streams = await self._core.read(look)
            for number, stream in streams:
                tallies = self._tallies.setdefault(realm_id, {})
                # It is put back only once it is true again.
                tally = tallies.pop(number, None) or _Tally(stream.pruned, stream.pruned)
                before = await self._plan(number, stream, policy, tally)
                if before and not await self._core.write(partial(prune, stream.id, before)):
                    return
                tallies[number] = tally

    async def _plan(self, number: int, stream: Stream, policy: Json, tally: _Tally) -> int:
        """The position to prune before, or 0. The tally is left as it will be after that."""
        async for _ in self._messages(number, tally.stop, stream.position + 1):
            tally.count += 1
        tally.stop = stream.position + 1
        most = policy.get("max_messages", tally.count)
        born = self._core.clock.now() - policy.get("max_age_seconds", 0) * 1000
        expired = timestamp(born) if "max_age_seconds" in policy and born > 0 else ""
        before = 0
        if not tally.count:
            tally.start = tally.stop
        elif tally.count > most or tally.oldest < expired:
            async with aclosing(self._messages(number, tally.start, tally.stop)) as messages:
                async for position, tally.oldest in messages:
                    if position >= stream.pruned:
                        if tally.count <= most and tally.oldest >= expired:
                            tally.start = position
                            break
                        before = position + 1
                    tally.start, tally.count = position + 1, tally.count - 1
        return before

    async def _messages(
        self, number: int, start: int, stop: int
    ) -> AsyncGenerator[tuple[int, str]]:
        for low in range(start, stop, _POSITIONS):
            high = min(low + _POSITIONS, stop)
            look = partial(ageing.messages, stream=number, start=low, stop=high)
            for message in await self._core.read(look):
                yield message
