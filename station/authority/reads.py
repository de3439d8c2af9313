"""Reading a Realm's log and rows, as far as the caller may see them."""

from collections.abc import Iterable, Sequence

from station.authority import standing
from station.authority.core import Core
from station.authority.projections import Projections, open_realm
from station.realm import snapshot
from station.realm.projection import Projection
from station.realm.visibility import Floor, Viewer
from station.store.realms import Tables
from station.wire.bundle import make_bundle
from station.wire.canonical import Json, dumps, loads
from station.wire.commit import split_entry, withhold
from station.wire.refusal import not_found, precondition, too_large, too_many

_PAGE_FRAME = 256  # More than a page's members take besides its entries.


class Reads:
    def __init__(self, core: Core, projections: Projections) -> None:
        self._core = core
        self._limits = core.settings.limits
        self._projections = projections

    async def projection(self, realm_id: str, peer: str) -> tuple[Projection, Viewer]:
        """The whole current state. It moves on whenever the event loop runs."""
        cached, viewer = await self._projections.open(realm_id, peer)
        return cached.state, viewer

    async def scan(
        self, realm_id: str, stream_id: str, peer: str, edge: int | None, limit: int, *, back: bool
    ) -> bytes:
        """A page of the entries after `edge`, or with `back` of those before it, newest first."""
        most = self._limits.scan_page_commits
        if limit > most:
            raise too_many("Commits in a page", "scan_page_commits", most)

        def page(tables: Tables) -> bytes:
            realm, viewer = open_realm(tables, realm_id, peer)
            stream, floor = realm.stream(stream_id), viewer.floor(stream_id)
            if stream is None or floor is None:
                raise not_found("stream")
            number, low, high = realm.number(stream_id), floor.position, stream.position
            if edge is not None and back:
                high = min(high, edge - 1)
            elif edge is not None:
                if edge > high:
                    detail = f"the stream's head is at position {high}, before {edge}"
                    raise precondition("position_beyond_head", detail)
                low = max(low, edge + 1)
            span = (max(low, high - limit + 1), high) if back else (low, min(high, low + limit - 1))
            views = self._fill(tables.views(number, *span, newest_first=back), viewer)
            more = len(views) < high - low + 1
            rest: Json = {"truncated": more}
            if (not more if back else low == floor.position) and stream.position >= 0:
                rest["readable_floor"] = _readable_floor(tables, number, floor)
            # One join, as a page can run to megabytes.
            views = views or [b""]
            views[0] = b'{"committed_events":[' + views[0]
            views[-1] += b"]," + dumps(rest)[1:]
            return b",".join(views)

        return await self._core.read(page)

    def _fill(self, entries: Iterable[tuple[str | None, bytes]], viewer: Viewer) -> list[bytes]:
        views: list[bytes] = []
        room = self._limits.json_body_bytes - _PAGE_FRAME
        for audience, view in entries:
            if audience and not viewer.sees(audience):
                view = withhold(view)
            room -= len(view) + 1
            if room < 0:
                if not views:
                    raise too_large("one entry", "json_body_bytes", self._limits.json_body_bytes)
                break
            views.append(view)
        return views

    async def get(self, event_id: str, peer: str) -> bytes:
        def view(tables: Tables) -> bytes:
            if entry := tables.find(event_id):
                realm_id, stream_id = tables.names(entry.stream)
                realm = tables.realm(realm_id)
                assert realm
                viewer = Viewer(realm, peer)
                floor = viewer.floor(stream_id)
                if floor and entry.position >= floor.position:
                    return entry.view if viewer.sees(entry.audience) else withhold(entry.view)
            raise not_found("Event")

        return await self._core.read(view)

    async def rows(
        self, realm_id: str, stream_id: str, peer: str, kind: str, keys: Sequence[str] | None
    ) -> bytes:
        """The rows of one kind, or those with these keys, and one stream's head."""
        if keys and len(keys) > self._limits.row_keys:
            raise too_many("keys", "row_keys", self._limits.row_keys)

        def answer(tables: Tables) -> bytes:
            realm, viewer = open_realm(tables, realm_id, peer)
            stream = realm.stream(stream_id)
            if stream is None or viewer.floor(stream_id) is None:
                raise not_found("stream")
            if kind.startswith("_"):
                rows = []
            elif keys is None:
                rows = realm.rows(kind)
            else:
                rows = [row for key in dict.fromkeys(keys) if (row := realm.row(kind, key))]
            head = snapshot.head(realm_id, stream) if stream.position >= 0 else None
            shown = b",".join([row.data for row in viewer.filter(rows)])
            return b'{"head":%b,"rows":[%b]}' % (dumps(head), shown)

        return await self._core.read(answer)

    async def bundle(self, realm_id: str, nonce: str) -> Json:
        core = self._core

        def make(tables: Tables) -> Json:
            realm = tables.realm(realm_id)
            if realm is None:
                raise not_found("Realm")
            if not standing.signs(realm.header, core.key.id):
                raise standing.elsewhere(realm, core.settings)
            genesis, stream = tables.entry(realm.number(realm_id), 0), realm.stream(realm_id)
            assert genesis and stream
            now = max(core.clock.now(), tables.last()[1])
            until = now + int(core.settings.realms.bundle_lifetime * 1000)
            head = snapshot.head(realm_id, stream)
            return make_bundle(
                core.key, loads(genesis.view), realm.transitions(), head, nonce, now, until
            )

        return await core.read(make)


def _readable_floor(tables: Tables, number: int, floor: Floor) -> Json:
    entry = tables.entry(number, floor.position)
    assert entry
    return {
        "oldest_position": floor.position,
        "floor_commit_id": loads(split_entry(entry.view)[0])["commit_id"],
        "floor_reason": floor.reason,
    }
