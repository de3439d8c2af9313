"""Listings for one caller: their Realms, a Realm's Circles, and someone's grants.

Each is in the order of its IDs, and a page goes on from the last ID that the one before it showed.
"""

from collections.abc import Callable, Iterable

from station.authority.core import Core
from station.authority.projections import open_realm
from station.realm import authorization, directory
from station.realm.standing import CIRCLE
from station.store.realms import Tables
from station.wire.canonical import Json, dumps
from station.wire.refusal import too_many

_PAGE_FRAME = 256  # More than a page's members take besides its items.


class Directory:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._limits = core.settings.limits

    async def realms(self, peer: str, only: str | None, after: str, limit: int | None) -> bytes:
        def page(tables: Tables) -> bytes:
            def describe(realm_id: str) -> Json | None:
                realm = tables.realm(realm_id)
                return directory.realm(realm, peer) if realm else None

            realm_ids = [only] if only else tables.realms_of(peer)
            return self._page("realms", realm_ids, describe, after, limit)

        return await self._core.read(page)

    async def circles(self, realm_id: str, peer: str, after: str, limit: int | None) -> bytes:
        def page(tables: Tables) -> bytes:
            realm, viewer = open_realm(tables, realm_id, peer)
            rows = {row.key: row for row in realm.rows(CIRCLE)}
            return self._page(
                "circles",
                rows,
                lambda key: directory.circle(realm, viewer, rows[key]),
                after,
                limit,
            )

        return await self._core.read(page)

    async def grants(
        self, realm_id: str, peer: str, subject: str, after: str, limit: int | None
    ) -> bytes:
        def page(tables: Tables) -> bytes:
            realm, viewer = open_realm(tables, realm_id, peer)
            held = authorization.grants_of(realm, subject)
            return self._page(
                "grants", held, lambda key: directory.grant(realm, viewer, key), after, limit
            )

        return await self._core.read(page)

    def _page(
        self,
        noun: str,
        ids: Iterable[str],
        describe: Callable[[str], Json | None],
        after: str,
        limit: int | None,
    ) -> bytes:
        """A page of what `describe` shows. It says that more follow only if more would be shown."""
        most, room = self._limits.view_page_items, self._limits.json_body_bytes - _PAGE_FRAME
        if limit and limit > most:
            raise too_many("items in a page", "view_page_items", most)
        items: list[Json] = []
        last = after
        for item_id in sorted(item_id for item_id in ids if item_id > after):
            if (item := describe(item_id)) is not None:
                room -= len(dumps(item)) + 1
                if items and (room < 0 or len(items) == (limit or most)):
                    return dumps({noun: items, "next_after": last})
                items.append(item)
                last = item_id
        return dumps({noun: items})
