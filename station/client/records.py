"""An app's own data: `scope.records` and `scope.strands`."""

from collections.abc import Mapping, Sequence
from typing import Any

from station.client.objects import Filters, Item, Objects, id_of, setting
from station.client.results import Receipt
from station.client.values import given
from station.realm.morphs import DELETE, MORPH, Morph
from station.realm.strands import STRAND


def _sort_path(path: str) -> str:
    """A name that is no member of a record is one of its fields, as it is in `where`."""
    name = path.removeprefix("-")
    if name.partition(".")[0] in ("id", *Morph.__struct_fields__):
        return path
    return f"{path.removesuffix(name)}fields.{name}"


class Records(Objects):
    noun = MORPH
    _delete = DELETE

    async def create(
        self,
        kind: str,
        fields: Mapping[str, Any] | None = None,
        *,
        schemas: Sequence[str] | None = None,
        **members: Any,
    ) -> Item:
        """Make a record of a `kind` that the app names. `members` are such as `content`."""
        refs = [kind] if schemas is None else schemas
        return await self._create(morph_kind=kind, schema_refs=refs, fields=fields, **members)

    async def update(
        self,
        record: str | Item,
        fields: Mapping[str, Any] | None = None,
        *,
        unset: Sequence[str] = (),
        expect: Item | None = None,
    ) -> Receipt:
        """Set some fields and drop others, leaving the rest. A dot in a name goes a level down."""
        return await self.patch(record, setting("fields.", fields or {}, unset), expect=expect)

    async def find(
        self,
        kind: str | None = None,
        where: Mapping[str, Any] | None = None,
        *,
        filters: Filters = (),
        space: str | Item | None = None,
        relation: Mapping[str, Any] | None = None,
        order_by: str | Sequence[str] = (),
        archived: bool = False,
        limit: int | None = None,
    ) -> list[Item]:
        """This scope's records whose fields equal those in `where`, and that pass `filters`."""
        equal = [
            {"field": f"fields.{name}", "op": "eq", "value": value}
            for name, value in (where or {}).items()
        ]
        return await self._find(
            morph_kinds=None if kind is None else [kind],
            filters=[*equal, *filters],
            space=space,
            relation=relation,
            order_by=list(map(_sort_path, [order_by] if isinstance(order_by, str) else order_by)),
            archived=archived,
            limit=limit,
        )


class Strands(Objects):
    noun = STRAND
    _delete = DELETE

    async def create(
        self, title: str, fields: Mapping[str, Any] | None = None, **members: Any
    ) -> Item:
        """Start a thread. Pass its `id` to `send` as `strand`."""
        members.setdefault("tracks", {"discussion": {"is_primary": True}})
        return await self._create(metadata=given(title=title, fields=fields), **members)

    async def update(
        self,
        strand: str | Item,
        fields: Mapping[str, Any] | None = None,
        *,
        title: str | None = None,
        unset: Sequence[str] = (),
        expect: Item | None = None,
    ) -> Receipt:
        patch = setting("metadata.fields.", fields or {}, unset)
        return await self.patch(
            strand, patch | setting("metadata.", given(title=title)), expect=expect
        )

    async def move(self, strand: str | Item, to: Item, rank: str) -> Receipt:
        """Put a Strand in a list of a board. Ranks order as text."""
        if (board := to.value.get("parent_space_id")) is None:
            raise ValueError("`to` must be a Space of kind list, inside a board")
        payload = given(
            strand_id=id_of(strand), board_space_id=board, target_space_id=to.id, rank=rank
        )
        return await self._scope.write("ak.strand.move", payload)

    async def find(
        self,
        *,
        filters: Filters = (),
        space: str | Item | None = None,
        order_by: str | Sequence[str] = (),
        archived: bool = False,
    ) -> list[Item]:
        return await self._find(filters=filters, space=space, order_by=order_by, archived=archived)
