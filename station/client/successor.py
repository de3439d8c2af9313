"""Copying what survives of a Realm into a new one, when the old can never be written again.

Nobody can sign for another, so the root controller signs every copy and invites the members anew.
The originals, with their authors' signatures, stay readable in the old Realm.
"""

import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from station.client.people import Member
from station.client.realm import Realm
from station.client.results import Entry, Row, Snapshot
from station.client.scope import Scope
from station.realm import history, joining, messages, relations
from station.realm.encryption import GROUP
from station.realm.lifecycle import ACTIVE, TOMBSTONED
from station.realm.standing import CIRCLE, CIRCLE_MEMBER, MEMBER, SIDECAR
from station.realm.state import MESSAGE
from station.realm.strands import POSITION
from station.wire.canonical import Json, dumps, loads, without
from station.wire.refusal import Code, Refusal, denied

_ID = re.compile(rb'(?<=")ak:[a-z_]+:[A-Za-z0-9_-]{44}(?=")')
_NOUNS = ("space", "strand", "morph", "view")  # Each may name those before it.
_OWN = ("id", "state", "schema", "realm_id", "scope_circle_id", "created_by", "created_at")


@dataclass
class Succession:
    realm: Realm
    ids: dict[str, str] = field(default_factory=dict)  # Each copy's ID, by its original's.
    copied: Counter[str] = field(default_factory=Counter)
    left: dict[str, str] = field(default_factory=dict)  # What was not copied, and why.


async def succeed(
    old: Realm, *, title: str | None = None, progress: Callable[[int], object] = int
) -> Succession:
    """Copy the caller's snapshot of a Realm into a new Realm on the same Station."""
    if await old.admin.controller() != old.client.key.id:
        raise denied("only a Realm's root controller can give it a successor")
    snapshot = await old.snapshot()
    single = {row.selector["kind"]: row.value for row in snapshot.rows() if len(row.selector) == 1}
    retention = single.get(history.POLICY, {})
    new = await old.client.create_realm(
        title or single["realm_profile"]["title"],
        summary=single["realm_profile"].get("summary"),
        join_rule=single["realm_join_rule"],
        history=single["realm_history_access"],
        policy=without(single[joining.BUNDLE], "policy_revision"),
        settle_above_percent=None,
        strand=False,
    )
    if retention:
        await new.set_retention(**retention)
    copier = _Copier(old, snapshot, Succession(new, {old.id: new.id}), progress)
    await copier.run()
    return copier.done


class _Copier:
    def __init__(
        self, old: Realm, snapshot: Snapshot, done: Succession, progress: Callable[[int], object]
    ) -> None:
        self.done = done
        self._old = old
        self._new = done.realm
        self._rows = snapshot.rows
        self._progress = progress
        self._scopes: dict[str, Scope] = {old.id: done.realm}  # By the original's ID.

    async def run(self) -> None:
        # Bans come first, as the Realm may be open to all, and invitations last, so that a copy
        # which is cut short has no members.
        people = list(map(Member.of, self._rows(MEMBER)))
        for member in people:
            if member.membership == "ban":
                with self._copying("ban", member.id):
                    await self._new.members.ban(member.id)
        await self._open_scopes()
        await self._objects()
        for stream_id in self._scopes:
            await self._blobs(stream_id)
            await self._messages(stream_id)
        await self._edges()
        await self._archive()
        for member in people:
            if member.membership == "join" and member.id != self._old.client.key.id:
                await self._invite(member)

    @contextmanager
    def _copying(self, noun: str, name: str) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            if refusal.retryable:
                raise
            self.done.left[name] = refusal.detail
        else:
            self.done.copied[noun] += 1
            self._progress(1)

    def _renamed(self, value: Any) -> Any:
        """A value with the IDs of what has been copied in place of the originals'."""

        def rename(found: re.Match[bytes]) -> bytes:
            return self.done.ids.get(name := found[0].decode(), name).encode()

        return loads(_ID.sub(rename, dumps(value)))

    def _live(self, kind: str) -> list[Row]:
        rows = [row for row in self._rows(kind) if row.stream in self._scopes]
        live = [row for row in rows if row.value.get("state") != TOMBSTONED]
        return sorted(live, key=lambda row: row.value.get("created_at", ""))

    async def _open_scopes(self) -> None:
        left, me = self.done.left, self._old.client.key.id
        joined = {c.id for c in await self._old.circles.all() if c.membership == "join"}
        for row in self._rows(CIRCLE):
            circle = row.value
            if circle["id"] in joined and circle["state"] != TOMBSTONED:
                with self._copying("Circle", circle["id"]):
                    self._scopes[circle["id"]] = await self._new.circles.create(
                        circle["title"],
                        summary=circle.get("summary"),
                        join_rule=circle["join_rule"],
                        history=circle["history_access"],
                    )
        for row in self._rows(CIRCLE_MEMBER):
            if Member.of(row).id != me:
                left[f"the members of {row.stream}"] = "add or ban them once they have joined"
        for row in self._rows(SIDECAR):
            self._scopes[row.value["id"]] = await self._new.sidecar()
        for row in self._rows(GROUP):
            left[f"the MLS group of {row.stream}"] = "the copy is unencrypted until it has its own"
        self.done.ids |= {old_id: scope.id for old_id, scope in self._scopes.items()}

    async def _objects(self) -> None:
        parents = {row.value["id"]: row.value.get("parent_space_id") for row in self._rows("space")}

        def depth(object_id: str | None) -> int:
            return 1 + depth(parents[object_id]) if object_id in parents else 0

        for noun in _NOUNS:
            for row in sorted(self._live(noun), key=lambda row: depth(row.value["id"])):
                scope, members = self._scopes[row.stream], without(row.value, *_OWN)
                with self._copying(noun, row.value["id"]):
                    receipt = await scope.submit(scope.sign_object(noun, **self._renamed(members)))
                    self.done.ids[row.value["id"]] = receipt.object_id(noun)

    async def _blobs(self, stream_id: str) -> None:
        source = Scope(self._old, stream_id).blobs
        for blob in {blob.ref: blob for blob in await source.list()}.values():
            with self._copying("Blob", blob.ref), tempfile.TemporaryDirectory() as folder:
                path = await source.save(blob, Path(folder, "blob"))
                await self._scopes[stream_id].blobs.upload(
                    path, media_type=blob.media_type, filename=blob.filename
                )

    async def _messages(self, stream_id: str) -> None:
        rows = [row for row in self._rows(MESSAGE) if row.stream == stream_id]
        bodies = {row.selector["message_id"]: row.value for row in rows}
        for message_id, origin in await self._origins(stream_id, set(bodies)):
            placed = {name: origin.payload[name] for name in ("strand_id", "track_name")}
            if origin.payload.get("reply_to_id") in self.done.ids:
                placed["reply_to_id"] = origin.payload["reply_to_id"]
            body = without(bodies[message_id], "message_id", "reason", "reply_to_id")
            payload = self._renamed(body | placed)
            source = {"id": message_id, "author": origin.author, "at": origin.committed_at}
            payload.setdefault("metadata", {}).setdefault("fields", {})["copied_from"] = source
            with self._copying("message", message_id):
                if "content" not in body or "encrypted_metadata" in body:
                    raise Refusal(Code.FAILED_PRECONDITION, "it is encrypted")
                receipt = await self._scopes[stream_id].write(messages.CREATE, payload)
                self.done.ids[message_id] = receipt.object_id("message")

    async def _origins(self, stream_id: str, wanted: set[str]) -> list[tuple[str, Entry]]:
        """The Events that created these messages, oldest first."""
        found: list[tuple[str, Entry]] = []
        if wanted:
            async with aclosing(Scope(self._old, stream_id).history(reverse=True)) as entries:
                async for entry in entries:
                    if entry.kind == messages.CREATE and entry.message_id in wanted:
                        found.append((entry.object_id("message"), entry))
                    if len(found) == len(wanted):
                        break
        return found[::-1]

    async def _edges(self) -> None:
        for row in self._live(relations.RELATION):
            edge: Json = self._renamed(row.value)
            with self._copying("Relation", row.value["id"]):
                await self._scopes[row.stream].relations.create(
                    edge["from_ref"],
                    edge["relation_kind"],
                    edge["to_ref"],
                    rank=edge.get("rank"),
                    fields=edge.get("fields"),
                )
        for row in self._live(POSITION):
            place = {"target_space_id": row.value["list_space_id"], "rank": row.value["rank"]}
            move = self._renamed(without(row.selector, "kind") | place)
            with self._copying("board position", f"the place of {row.selector['strand_id']}"):
                await self._scopes[row.stream].write("ak.strand.move", move)

    async def _archive(self) -> None:
        """Last, since what is archived takes nothing new."""
        for noun in (*reversed(_NOUNS), CIRCLE):
            for row in self._live(noun):
                if row.value["state"] != ACTIVE and (copy := self.done.ids.get(row.value["id"])):
                    with self._copying("archived state", f"the archiving of {row.value['id']}"):
                        await self._scopes[row.stream].write(
                            f"ak.{noun}.archive", {"target_ref": copy}
                        )

    async def _invite(self, member: Member) -> None:
        old, new = self._old, self._new
        with self._copying("invitation", member.id):
            await new.members.invite(member.id, "reader")
        for grant in await old.grants.of(member.id):
            if grant.standing:
                with self._copying("grant", grant.id):
                    if missing := set(grant.on) - set(self.done.ids):
                        raise Refusal(Code.NOT_FOUND, f"it is over {min(missing)}, not copied")
                    await new.grants.give(
                        member.id,
                        grant.actions,
                        on=self._renamed(grant.on),
                        constraints=self._renamed(await old.grants.terms_of(grant)),
                    )
