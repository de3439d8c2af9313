"""A checkpoint: the Commit at the head of each of a Realm's streams, as its governor signed it."""

import json
from pathlib import Path
from typing import Annotated, Literal, Self

from msgspec import Meta, Struct, to_builtins

from station import files, registry
from station.realm.record import signer_of
from station.store import replica
from station.store.realms import StoredRealm
from station.wire import schema
from station.wire.canonical import Json
from station.wire.commit import check_commit
from station.wire.refusal import Refusal, violation
lazy from station.client import Realm
lazy from station.client.scope import Scope


class Checkpoint(Struct, frozen=True, forbid_unknown_fields=True):
    realm_id: schema.RealmId
    heads: Annotated[list[Json], Meta(min_length=1)]
    format: Literal["station-checkpoint-1"] = "station-checkpoint-1"

    @classmethod
    def of(cls, realm: StoredRealm) -> Self:
        streams = [stream for stream in realm.streams() if stream.position >= 0]
        return cls(realm.realm_id, [replica.commit_at(realm, s.id, s.position) for s in streams])

    @classmethod
    async def fetch(cls, realm: Realm) -> Self:
        """From a Station, for the streams that a member may read."""
        heads = []
        for stream_id in (await realm.snapshot()).heads:
            newest = Scope(realm, stream_id).history(reverse=True, limit=1)
            heads += [entry.commit async for entry in newest]
        return cls(realm.id, heads)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Whether each Commit's signer had the right is for the log to show."""
        limit = registry.defaults().limits.http_content_bytes
        with path.open("rb") as file:
            data = file.read(limit + 1)
        try:
            if len(data) > limit:
                raise violation(f"it is over {limit} bytes")
            checkpoint = schema.convert(json.loads(data), cls)
            for commit in checkpoint.heads:
                if check_commit(commit, signer_of(commit)).realm_id != checkpoint.realm_id:
                    raise violation("one of its Commits is another Realm's")
        except RecursionError, ValueError:
            raise ValueError(f"{path} is not a checkpoint: it is not JSON") from None
        except Refusal as refusal:
            raise ValueError(f"{path} is not a valid checkpoint: {refusal.detail}") from None
        return checkpoint

    def write(self, path: Path) -> None:
        files.write_file(path, json.dumps(to_builtins(self)).encode() + b"\n")
