"""Strands: the threads that messages belong to."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType

from station.realm.content import Fields, Name, Title
from station.realm.kind import Attempt, Kind
from station.realm.objects import Carrier, Family, check_carried
from station.wire.canonical import Json
from station.wire.schema import Closed

STRAND = "strand"
POSITION = "strand_position"  # By Strand, then board.


class Metadata(Closed, frozen=True):
    title: Title
    summary: str | UnsetType = UNSET
    fields: Fields | UnsetType = UNSET


class Track(Closed, frozen=True):
    is_primary: bool = False


class Strand(Carrier, frozen=True):
    schema: Literal["ak.schema.strand.v1"]
    metadata: Metadata
    tracks: Annotated[dict[Name, Track], Meta(min_length=1)]


class Create(Closed, frozen=True):
    object: Strand


def _check(attempt: Attempt, strand: Strand, written: Json) -> None:
    # Every Strand has a title, so that stays readable even in an encrypted scope.
    plaintext = bool(written.get("metadata", {}).keys() - {"title"})
    check_carried(attempt, strand, written, plaintext)


_WRITABLE = ("metadata", "tracks", "content", "encrypted_content")
FAMILY = Family(STRAND, Strand, _WRITABLE, _check, erasable=True)

KINDS: tuple[Kind[Any], ...] = (
    FAMILY.creating(Create),
    FAMILY.updating(),
    FAMILY.transition("archive"),
    FAMILY.transition("restore"),
)
