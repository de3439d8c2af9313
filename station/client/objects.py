"""What records, Strands, Spaces and Views have in common, on the client's side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from station.client.errors import verifying
from station.client.results import Receipt, Row
from station.client.values import clean, given
from station.realm.lifecycle import ACTIVE
from station.realm.patch import OP, state_digest
from station.wire.canonical import Json
from station.wire.refusal import Code, Refusal, not_found

if TYPE_CHECKING:
    from station.client.scope import Scope

QUERY = "/_station/views/query"

Filters = Sequence[Mapping[str, Any]]


class Item(Row):
    """A record, Strand, Space, View or Relation, as it was when it was read."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<Item {self.id} {self.title or self.fields!r}>"

    @property
    def id(self) -> str:
        return str(self.value["id"])

    @property
    def state(self) -> str:
        return str(self.value["state"])

    @property
    def title(self) -> str | None:
        title: str | None = self.value.get("title") or self.value.get("metadata", {}).get("title")
        return title

    @property
    def fields(self) -> Json:
        """The app's own data."""
        holder = self.value["metadata"] if self.selector["kind"] == "strand" else self.value
        fields: Json = holder.get("fields", {})
        return fields


@dataclass(frozen=True, slots=True)
class Page:
    """Part of a result of `total` items. `cursor` leads to the next part, if there is one."""

    items: list[Item]
    total: int
    cursor: str | None


def id_of(item: str | Item) -> str:
    return item if isinstance(item, str) else item.id


def setting(prefix: str, values: Mapping[str, Any], unset: Sequence[str] = ()) -> Json:
    """A patch that sets and drops members under `prefix`. No value is taken for an operation."""
    if isinstance(unset, str):
        unset = [unset]
    patch = {
        prefix + name: {OP: "set", "value": value} if isinstance(value, Mapping) else value
        for name, value in values.items()
    }
    return patch | {prefix + name: {OP: "unset"} for name in unset}


def ordering(order_by: str | Sequence[str]) -> list[Json]:
    """Sort keys from paths, such as "fields.due" or, for descending, "-created_at"."""
    return [
        {"field": path.removeprefix("-"), "direction": "desc" if path.startswith("-") else "asc"}
        for path in ([order_by] if isinstance(order_by, str) else order_by)
    ]


async def read_page(
    scope: Scope, path: str, selector: Json, limit: int | None, cursor: str | None
) -> Page:
    body = selector | given(realm_id=scope.realm.id, limit=limit, cursor=cursor)
    answer = await scope.client.call("POST", path, clean(body, "query"))
    with verifying("the page"):
        items = [Item.of(row) for row in answer["items"]]
        return Page(items, answer["total"], answer.get("next_cursor"))


async def read_all(scope: Scope, path: str, selector: Json, limit: int | None) -> list[Item]:
    """One revision of a whole result, or of its first `limit` items.

    A result that changes between two pages is read again from the start.
    """
    client, items, cursor = scope.client, list[Item](), None
    restarts = client.connection.options.retries
    while limit is None or len(items) < limit:
        size = client.limits.view_page_items
        try:
            wanted = size if limit is None else min(size, limit - len(items))
            page = await read_page(scope, path, selector, wanted, cursor)
        except Refusal as refusal:
            if refusal.code != Code.CURSOR_EXPIRED or not restarts:
                raise
            items, cursor, restarts = [], None, restarts - 1
            continue
        items += page.items
        if (cursor := page.cursor) is None:
            break
    return items


class Objects:
    """The objects of one sort in one scope. Methods take an object's ID, or its Item."""

    noun: ClassVar[str]
    _delete: ClassVar[str]

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    async def get(self, item: str | Item) -> Item:
        """The object as it is now."""
        row = await self._scope.row(self.noun, id_of(item))
        if row is None:
            raise not_found(self.noun)
        return Item(row.selector, row.stream, row.revision, row.value)

    async def patch(
        self, item: str | Item, patch: Mapping[str, Any], *, expect: Item | None = None
    ) -> Receipt:
        """Change members by path. With `expect`, it is a `conflict` unless nothing has changed."""
        expected = state_digest(expect.value) if expect else None
        payload = given(target_ref=id_of(item), patch=patch, expected_state_digest=expected)
        return await self._scope.write(f"ak.{self.noun}.update", payload)

    async def archive(self, item: str | Item, *, reason: str | None = None) -> Receipt:
        """Make it read-only, and leave it out of queries that don't ask for archived objects."""
        return await self._target(f"ak.{self.noun}.archive", item, reason)

    async def restore(self, item: str | Item, *, reason: str | None = None) -> Receipt:
        return await self._target(f"ak.{self.noun}.restore", item, reason)

    async def delete(self, item: str | Item, *, reason: str | None = None) -> Receipt:
        """End it for good. A record or a Strand is also erased from the log."""
        return await self._target(self._delete, item, reason)

    async def _target(self, kind: str, item: str | Item, reason: str | None) -> Receipt:
        return await self._scope.write(kind, given(target_ref=id_of(item), reason=reason))

    async def _create(self, **members: Any) -> Item:
        receipt = await self._scope.submit(self._scope.sign_object(self.noun, **members))
        object_id = receipt.object_id(self.noun)
        selector = {"kind": self.noun, f"{self.noun}_id": object_id}
        value = receipt.payload["object"] | {"id": object_id, "state": ACTIVE}
        return Item(selector, receipt.stream, receipt.revision, value)

    async def _find(
        self,
        *,
        space: str | Item | None = None,
        archived: bool = False,
        order_by: str | Sequence[str] = (),
        limit: int | None = None,
        **members: Any,
    ) -> list[Item]:
        query = given(
            object_types=[self.noun],
            scope_ref=self._scope.ref,
            states=["archived" if archived else ACTIVE],
            space_id=space and id_of(space),
            order_by=ordering(order_by),
            **members,
        )
        return await read_all(self._scope, QUERY, {"query": query}, limit)
