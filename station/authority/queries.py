"""Views, Relation listings and reactions, as far as the caller may see them."""

from station.authority.core import Core
from station.authority.projections import open_realm
from station.authority.reads import Reads
from station.realm import listing, reactions
from station.realm.listing import Edges, Place, Search
from station.realm.state import MESSAGE
from station.realm.views import Query
from station.store.realms import Tables
from station.wire.canonical import Json, dumps, without
from station.wire.refusal import too_large

_PAGE_FRAME = 512  # More than a page's members take besides its items.


class Queries:
    """A `request` is the JSON body: `realm_id`, a selector, and perhaps `limit` and `cursor`."""

    def __init__(self, core: Core, reads: Reads) -> None:
        self._core = core
        self._reads = reads
        self._limits = core.settings.limits

    async def view(self, peer: str, request: Json, view: Query | str) -> bytes:
        """A page of a query, or of the stored View with this ID."""
        projection, viewer = await self._reads.projection(request["realm_id"], peer)
        query = listing.stored_query(projection, viewer, view) if isinstance(view, str) else view
        search = listing.objects(projection, viewer, query, self._limits)
        return await self._core.offload(self._page, search, "view", peer, request)

    async def relations(self, peer: str, request: Json, wanted: Edges) -> bytes:
        projection, viewer = await self._reads.projection(request["realm_id"], peer)
        search = listing.relations(projection, viewer, wanted)
        return await self._core.offload(self._page, search, "relations", peer, request)

    async def reactions(self, peer: str, realm_id: str, message_id: str) -> dict[str, list[str]]:
        """A message that is hidden, missing or no longer current has none."""

        def read(tables: Tables) -> dict[str, list[str]]:
            realm, viewer = open_realm(tables, realm_id, peer)
            row = realm.row(MESSAGE, message_id)
            return reactions.standing(realm, message_id) if row and viewer.shows(row) else {}

        return await self._core.read(read)

    def _page(self, search: Search, operation: str, peer: str, request: Json) -> bytes:
        core, limits = self._core, self._limits
        limit = listing.page_size(request.get("limit"), limits)
        binding = [operation, peer, without(request, "limit", "cursor")]
        at = None
        if "cursor" in request:
            at = Place(*core.cursors.open(request["cursor"], binding, core.clock.now()))
        found = search()
        rows, after = listing.page(found, at, limit, limits.json_body_bytes - _PAGE_FRAME)
        rest: Json = {"total": len(found)}
        if after:
            rest["next_cursor"] = core.seal(list(after), binding)
        items = b",".join([row.data for row in rows])
        body = b'{"has_more":%b,"items":[%b],%b' % (dumps(bool(after)), items, dumps(rest)[1:])
        if len(body) > limits.json_body_bytes:
            raise too_large("one item", "json_body_bytes", limits.json_body_bytes)
        return body
