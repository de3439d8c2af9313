"""Signed snapshots, and the report on what fills them."""

from collections import OrderedDict
from typing import NamedTuple

from station.authority import standing
from station.authority.core import Core
from station.authority.projections import Projections, open_realm
from station.realm import authorization, snapshot
from station.realm.state import Stream
from station.realm.visibility import Viewer
from station.registry import KIB, MIB
from station.store.realms import Tables
from station.store.writer import Durable
from station.wire.canonical import Json
from station.wire.refusal import Refusal, denied, not_found, too_large

_KEPT_PER_CALLER = 2
_HIDDEN_STEPS = 100  # What an admin can't see is reported in hundredths of the budget.


class _Served(NamedTuple):
    snapshot_id: str
    cut: snapshot.Cut
    pieces: list[bytes]
    floors: list[tuple[str, int]]
    size: int


class Snapshots:
    def __init__(self, core: Core, projections: Projections) -> None:
        self._core = core
        self._settings = core.settings
        self._projections = projections
        # By Realm and caller, least recently used first; in each, the current one is last.
        self._served: OrderedDict[tuple[str, str], list[_Served]] = OrderedDict()
        self._served_bytes = 0
        self._erasures = 0
        core.sequencer.listeners.append(self._hear)

    async def current(self, realm_id: str, peer: str) -> bytes:
        """The maximal projection at the latest durable cut, less what `peer` may not see."""
        cached, viewer = await self._projections.open(realm_id, peer)
        if not standing.signs(cached.header, self._core.key.id):
            raise await self._core.read(lambda tables: self._elsewhere(tables, realm_id, peer))
        state, erasures = cached.state, self._erasures
        floors = _floors(viewer, snapshot.in_order(state.streams()))
        generation = cached.header.governor.generation
        cut = snapshot.cut_of(state, generation, viewer.filter(state.ordered()), floors)
        kept = self._served.get((realm_id, peer))
        if kept and kept[-1].cut == cut:
            return b"".join(kept[-1].pieces)

        signing = (self._core.key, cut, self._core.clock.now())
        if len(cut.rows) > self._settings.performance.small_body_kb * KIB:
            snapshot_id, pieces = await self._core.offload(snapshot.sign, *signing)
        else:
            snapshot_id, pieces = snapshot.sign(*signing)
        body, budget = b"".join(pieces), self._settings.limits.snapshot_bytes
        # The guard keeps this from happening, unless the limit has since been lowered.
        if len(body) > budget:
            refusal = too_large("the snapshot", "snapshot_bytes", budget)
            refusal.detail += "; an admin must settle or delete enough to bring it within that"
            raise refusal
        if erasures == self._erasures:
            places = [(stream.id, floor) for stream, floor in floors]
            self._keep((realm_id, peer), _Served(snapshot_id, cut, pieces, places, len(body)))
        return body

    async def by_id(self, realm_id: str, snapshot_id: str, peer: str) -> bytes:
        """One of the last two served to `peer`, who must still be allowed all that it holds."""
        _, viewer = await self._projections.open(realm_id, peer)
        for served in self._served.get((realm_id, peer), ()):
            if served.snapshot_id == snapshot_id and all(
                (floor := viewer.floor(stream_id)) and floor.position <= position
                for stream_id, position in served.floors
            ):
                return b"".join(served.pieces)
        raise not_found("snapshot")

    async def usage(self, realm_id: str, peer: str) -> Json:
        """Bytes by row kind, and the room left, for an admin."""
        cached, viewer = await self._projections.open(realm_id, peer)
        state, budget = cached.state, self._settings.limits.snapshot_bytes
        if not authorization.is_admin(state, peer, self._settings, self._core.clock.now()):
            raise denied("only an admin of the Realm may see its usage")
        by_kind: dict[str, Json] = {}
        hidden = state.weight
        for row in viewer.filter(state.ordered()):
            tally = by_kind.setdefault(row.kind, {"rows": 0, "bytes": 0})
            tally["rows"] += 1
            tally["bytes"] += row.weight
            hidden -= row.weight
        hidden -= sum(stream.frame_bytes for stream, _ in _floors(viewer, list(state.streams())))
        rounding = hidden % max(budget // _HIDDEN_STEPS, 1)
        governor = cached.header.governor
        used = snapshot.measure(state, governor.generation, governor.service_id) - rounding
        ordinary = snapshot.ordinary_budget(self._settings)
        return {
            "budget_bytes": budget,
            "reserve_bytes": budget - ordinary,
            "used_bytes": used,
            "free_bytes": max(ordinary - used, 0),
            "hidden_bytes": hidden - rounding,
            "by_kind": by_kind,
        }

    def _elsewhere(self, tables: Tables, realm_id: str, peer: str) -> Refusal:
        return standing.elsewhere(open_realm(tables, realm_id, peer)[0], self._settings)

    def _keep(self, caller: tuple[str, str], served: _Served) -> None:
        kept = [*self._drop(caller), served][-_KEPT_PER_CALLER:]
        self._served[caller] = kept
        self._served_bytes += sum(one.size for one in kept)
        budget = self._settings.database.served_snapshots_mb * MIB
        while self._served_bytes > budget and len(self._served) > 1:
            self._drop(next(iter(self._served)))

    def _drop(self, caller: tuple[str, str]) -> list[_Served]:
        kept = self._served.pop(caller, [])
        self._served_bytes -= sum(one.size for one in kept)
        return kept

    def _hear(self, durable: Durable) -> None:
        if durable.erased:
            self._erasures += 1
            realms = {draft.realm_id for draft, _ in durable.landed}
            for caller in [caller for caller in self._served if caller[0] in realms]:
                self._drop(caller)


def _floors(viewer: Viewer, streams: list[Stream]) -> list[tuple[Stream, int]]:
    return [(stream, floor.position) for stream in streams if (floor := viewer.floor(stream.id))]
