"""Arranging objects: `scope.spaces`, `scope.relations` and `scope.views`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from station.client.objects import QUERY, Item, Objects, Page, id_of, read_all, read_page, setting
from station.client.results import Entry, Receipt
from station.client.values import given
from station.realm import relations
from station.realm.relations import RelationKind
from station.realm.spaces import SPACE, SpaceKind
from station.realm.views import VIEW
from station.wire import schema
from station.wire.canonical import Json
from station.wire.refusal import Refusal

if TYPE_CHECKING:
    from station.client.scope import Scope

RELATIONS = "/_station/relations/query"

# An object, a message, or an actor: by its `Key.id` or as an `actor_id`.
End = str | Item | Entry | Mapping[str, Any]


class Spaces(Objects):
    noun = SPACE
    _delete = "ak.space.tombstone"

    async def create(
        self,
        title: str,
        *,
        kind: SpaceKind = "space",
        parent: str | Item | None = None,
        **members: Any,
    ) -> Item:
        """`members` are `rank` and `child_scope_policy`."""
        parent_id = parent and id_of(parent)
        return await self._create(title=title, kind=kind, parent_space_id=parent_id, **members)

    async def move(self, space: str | Item, parent: str | Item | None) -> Receipt:
        """Give a Space, with all that is under it, another parent or none."""
        current = await self.get(space)
        payload = {
            "space_id": current.id,
            "parent_space_id": parent and id_of(parent),
            "expected_parent_space_id": current.value.get("parent_space_id"),
        }
        return await self._scope.write("ak.space.parent", payload)

    async def find(self, parent: str | Item | None = None, *, archived: bool = False) -> list[Item]:
        """This scope's Spaces, or just those directly in `parent`, by rank."""
        return await self._find(space=parent, order_by="rank", archived=archived)


class Views(Objects):
    noun = VIEW
    _delete = "ak.view.tombstone"

    async def create(self, title: str, query: Mapping[str, Any], **members: Any) -> Item:
        """Store a query for every reader of this scope."""
        return await self._create(title=title, query=query, **members)

    async def find(self, *, archived: bool = False) -> list[Item]:
        """This scope's stored Views."""
        return await self._find(archived=archived)

    async def run(
        self, view: str | Item | Mapping[str, Any], *, limit: int | None = None
    ) -> list[Item]:
        """All that a stored View or a query finds, in every scope that the caller may read."""
        return await read_all(self._scope, QUERY, _selector(view), limit)

    async def page(
        self,
        view: str | Item | Mapping[str, Any],
        *,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Page:
        """One page of `run`. A cursor is `cursor_expired` once the result has changed."""
        return await read_page(self._scope, QUERY, _selector(view), limit, cursor)


def _selector(view: str | Item | Mapping[str, Any]) -> Json:
    return {"query": view} if isinstance(view, Mapping) else {"view_id": id_of(view)}


class Relations:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    async def create(
        self,
        source: End,
        kind: RelationKind,
        target: End,
        *,
        rank: str | None = None,
        fields: Mapping[str, Any] | None = None,
    ) -> Item:
        """Add an edge, which reads left to right: `create(task, "belongs_to", project)`."""
        scope = self._scope
        relation = given(
            relation_kind=kind,
            from_ref=self._ref(source),
            to_ref=self._ref(target),
            rank=rank,
            fields=fields,
            scope_circle_id=scope.ref.get("circle_id"),
        )
        payload = {"primary_conflict_domain": relations.domain_of(relation), "relation": relation}
        try:
            event = scope.sign("ak.relation.create", payload | {"expected_revision": None})
            receipt = await scope.submit(event)
        except Refusal as refusal:
            # A deleted edge is in the way: name its revision to take its place.
            if not (revision := refusal.extra.get("current_revision")):
                raise
            event = scope.sign("ak.relation.create", payload | {"expected_revision": revision})
            receipt = await scope.submit(event)
        value = relations.created(event)
        selector = {"kind": relations.RELATION, **relations.selector_of(event, value)}
        return Item(selector, scope.id, receipt.revision, value)

    async def update(
        self,
        relation: Item,
        fields: Mapping[str, Any] | None = None,
        *,
        rank: str | None = None,
        unset: Sequence[str] = (),
    ) -> Receipt:
        """Change an edge. It is a `conflict` if it has changed since `relation` was read."""
        patch = setting("fields.", fields or {}, unset) | given(rank=rank)
        return await self._change("ak.relation.update", relation, patch=patch)

    async def delete(self, relation: Item, *, reason: str | None = None) -> Receipt:
        return await self._change("ak.relation.tombstone", relation, reason=reason)

    async def find(
        self,
        either: End | None = None,
        *,
        kind: RelationKind | None = None,
        source: End | None = None,
        target: End | None = None,
        limit: int | None = None,
    ) -> list[Item]:
        """This scope's edges with these ends, by rank. `either` may be at either end."""
        ends = given(object_ref=either, from_ref=source, to_ref=target)
        query = {name: self._ref(end) for name, end in ends.items()}
        query |= given(relation_kind=kind, scope_ref=self._scope.ref)
        return await read_all(self._scope, RELATIONS, {"query": query}, limit)

    async def _change(self, kind: str, relation: Item, **members: Any) -> Receipt:
        payload = given(
            primary_conflict_domain=relations.domain_of(relation.value),
            relation_id=relation.id,
            expected_revision=relation.revision,
            **members,
        )
        return await self._scope.write(kind, payload)

    def _ref(self, end: End) -> Any:
        if isinstance(end, Entry):
            return end.message_id
        if isinstance(end, str) and end.startswith("ak:did_core:"):
            return schema.account(end, self._scope.client.station_id)
        return end.id if isinstance(end, Item) else end
