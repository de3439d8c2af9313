"""The format of an archive: a line that names it, and then frames.

A frame is a 32-bit big-endian length and that many bytes of deterministic CBOR: an array of a tag
and the fields below. They come in this order:

    realm (handoff | record)* epoch* (upload piece*)* seal
"""

from collections.abc import Iterator
from hashlib import sha256
from typing import BinaryIO, Self

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, astuple

from station import registry
from station.realm.record import LogRecord
from station.store import blobs
from station.wire import cbor, schema, signatures
from station.wire.bundle import Transition
from station.wire.canonical import Json, dumps, parse, without
from station.wire.keys import Key
from station.wire.refusal import Code, Refusal, violation
from station.wire.schema import Closed

MAGIC = b"station archive 1\n"
LENGTH_BYTES = 4
_SEAL = "x_station_archive"


class _Frame(Struct, array_like=True, forbid_unknown_fields=True, tag=str.lower, gc=False):
    pass


class Realm(_Frame):
    realm_id: schema.RealmId


class Handoff(_Frame):
    """It comes before the first record that the next governor signed."""

    transition: bytes  # As in an authority bundle.

    @property
    def json(self) -> Json:
        transition: Json = parse(self.transition, registry.defaults().limits)
        schema.convert(transition, Transition, "$.handoff")
        return transition


class Record(_Frame):
    view: bytes
    stub: bytes | None
    annex: bytes | None

    @property
    def record(self) -> LogRecord:
        return LogRecord(self.view, self.stub, self.annex)


class Epoch(_Frame):
    """An MLS group's public state."""

    stream_id: str
    number: schema.Counter
    position: schema.Counter
    welcomed: bool
    state: bytes | None


class Upload(_Frame):
    """A Blob in one scope. Its content follows, in pieces."""

    blob_ref: schema.BlobRef
    stream_id: str
    uploader: schema.DidCore
    size: schema.Counter
    media_type: str
    filename: str
    position: schema.Counter

    @classmethod
    def of(cls, upload: blobs.Upload) -> Self:
        return cls(*(getattr(upload, name) for name in cls.__struct_fields__))

    def within(self, realm_id: str) -> blobs.Upload:
        return blobs.Upload(realm_id=realm_id, **asdict(self))


class Piece(_Frame):
    content: bytes


class Seal(_Frame):
    """A Station's signature over all the bytes before this frame."""

    statement: bytes


class _Statement(Closed, frozen=True):
    service_id: schema.DidCore
    digest: schema.Digest
    signature: signatures.Signature


Frame = Realm | Handoff | Record | Epoch | Upload | Piece | Seal


def check_magic(start: bytes) -> None:
    if start != MAGIC:
        newer = start.startswith(MAGIC.rstrip(b"1\n"))
        raise violation("it has a newer format" if newer else "it is not a Station's archive")


def length_of(prefix: bytes) -> int:
    length = int.from_bytes(prefix)
    if length > registry.defaults().limits.http_content_bytes:
        raise violation(f"a frame claims to be {length} bytes long")
    return length


def decode(data: bytes) -> Frame:
    most = registry.defaults().limits.cbor_container_items
    value = cbor.loads(data, max_bytes=len(data), max_depth=1, max_items=most)
    try:
        if value[0] == "record":  # Nearly all are, and this is quicker than the union.
            return Record(*LogRecord.of(value[1:]))
        frame: Frame = msgspec.convert(value, Frame, builtin_types=(bytes,))
    except (LookupError, TypeError, msgspec.ValidationError) as error:
        raise violation(f"a frame is malformed: {str(error)[:200]}") from None
    return frame


def cut_short() -> Refusal:
    return violation("it is cut short")


class Writer:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._hash = sha256(MAGIC)
        file.write(MAGIC)

    def write(self, frame: Frame) -> None:
        data = cbor.dumps([frame.__struct_config__.tag, *astuple(frame)])
        for part in (len(data).to_bytes(LENGTH_BYTES), data):
            self._hash.update(part)
            self._file.write(part)

    def seal(self, key: Key, created_at: str) -> None:
        statement: Json = {"service_id": key.id, "digest": f"sha256:{self._hash.hexdigest()}"}
        statement["signature"] = signatures.sign(key, _SEAL, statement, created_at)
        self.write(Seal(dumps(statement)))


class Reader:
    """Gives the frames before the seal. Once they end, `sealed_by` is who sealed them."""

    sealed_by: str

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._hash = sha256(MAGIC)

    def __iter__(self) -> Iterator[Frame]:
        check_magic(self._file.read(len(MAGIC)))
        while True:
            prefix = self._read(LENGTH_BYTES)
            data = self._read(length_of(prefix))
            frame = decode(data)
            if isinstance(frame, Seal):
                self._check(parse(frame.statement, registry.defaults().limits))
                return
            self._hash.update(prefix)
            self._hash.update(data)
            yield frame

    def _read(self, count: int) -> bytes:
        data = self._file.read(count)
        if len(data) < count:
            raise cut_short()
        return data

    def _check(self, json: Json) -> None:
        statement = schema.convert(json, _Statement, "$.seal")
        signatures.check(json["signature"], _SEAL, without(json, "signature"), statement.service_id)
        if statement.digest != f"sha256:{self._hash.hexdigest()}":
            raise Refusal(Code.DIGEST_MISMATCH, "it was changed after it was sealed")
        if self._file.read(1):
            raise violation("bytes follow its seal")
        self.sealed_by = statement.service_id
