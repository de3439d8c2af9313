"""Records, which the protocol calls Morphs, and the deletion of a record or a Strand."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType

from station.realm import objects, strands
from station.realm.content import Fields, Name
from station.realm.kind import ANY_STREAM, Attempt, Kind, Need, Write
from station.realm.objects import Carrier, Family
from station.wire.canonical import Json
from station.wire.ids import kind_of
from station.wire.schema import Closed, token_form

MORPH = "morph"
DELETE = "ak.redaction"


class Morph(Carrier, frozen=True):
    schema: Literal["ak.schema.morph.v1"]
    schema_refs: Annotated[list[Annotated[str, Meta(min_length=1)]], Meta(min_length=1)]
    morph_kind: Name
    fields: Fields | UnsetType = UNSET
    metadata: Fields | UnsetType = UNSET


class Create(Closed, frozen=True):
    object: Morph


class Delete(Closed, frozen=True):
    target_ref: Annotated[str, token_form(MORPH, strands.STRAND)]
    reason: str | UnsetType = UNSET


def _check(attempt: Attempt, morph: Morph, written: Json) -> None:
    plaintext = bool(written.get("fields") or written.get("metadata"))
    objects.check_carried(attempt, morph, written, plaintext)


def _need_delete(attempt: Attempt, payload: Delete) -> Need:
    noun = kind_of(payload.target_ref)
    objects.find(attempt, noun, payload.target_ref)
    return Need((DELETE,), (payload.target_ref,), object_kind=noun)


def _check_delete(attempt: Attempt, payload: Delete) -> None:
    objects.claim_reserve(attempt)


def _delete(write: Write, payload: Delete) -> None:
    target = payload.target_ref
    noun = kind_of(target)
    write.remove(noun, target)
    if noun == strands.STRAND:
        for row in write.state.rows(strands.POSITION, target):
            write.remove(row.kind, row.key)
    objects.put_redaction(write, target, write.position)


_WRITABLE = ("fields", "metadata", "content", "encrypted_content")
FAMILY = Family(MORPH, Morph, _WRITABLE, _check, erasable=True)

KINDS: tuple[Kind[Any], ...] = (
    FAMILY.creating(Create),
    FAMILY.updating(),
    FAMILY.transition("archive"),
    FAMILY.transition("restore"),
    Kind(DELETE, Delete, _delete, _check_delete, _need_delete, ANY_STREAM),
)
