"""Proposals, update paths and Commits (RFC 9420 section 12)."""

from collections.abc import Callable

from msgspec import Struct

from station.mls import suite
from station.mls.codec import Reader
from station.mls.errors import malformed, unsupported
from station.mls.nodes import Extensions, KeyPackage, LeafNode, read_extensions


class Add(Struct, frozen=True):
    key_package: KeyPackage


class Update(Struct, frozen=True):
    leaf: LeafNode


class Remove(Struct, frozen=True):
    removed: int


class PreSharedKey(Struct, frozen=True):
    key_id: bytes  # The encoded type and name, without the nonce.
    nonce: bytes


class ReInit(Struct, frozen=True):
    group_id: bytes
    version: int
    cipher_suite: int
    extensions: Extensions


class ExternalInit(Struct, frozen=True):
    kem_output: bytes


class GroupContextExtensions(Struct, frozen=True):
    extensions: Extensions


Proposal = Add | Update | Remove | PreSharedKey | ReInit | ExternalInit | GroupContextExtensions


def _read_pre_shared_key(reader: Reader) -> PreSharedKey:
    start = reader.at
    match reader.u8():
        case 1:  # external
            reader.opaque()
        case 2:  # resumption: usage, group and epoch
            reader.u8()
            reader.opaque()
            reader.uint(8)
        case _:
            raise malformed("a pre-shared key's type is unknown")
    return PreSharedKey(reader.since(start), reader.opaque())


_PROPOSAL_READERS: dict[int, Callable[[Reader], Proposal]] = {
    1: lambda reader: Add(KeyPackage.read(reader)),
    2: lambda reader: Update(LeafNode.read(reader)),
    3: lambda reader: Remove(reader.uint(4)),
    4: _read_pre_shared_key,
    5: lambda reader: ReInit(
        reader.opaque(), reader.uint(2), reader.uint(2), read_extensions(reader)
    ),
    6: lambda reader: ExternalInit(reader.opaque()),
    7: lambda reader: GroupContextExtensions(read_extensions(reader)),
}


def read_proposal(reader: Reader) -> Proposal:
    kind = reader.uint(2)
    if kind not in _PROPOSAL_READERS:
        raise unsupported(f"proposal type 0x{kind:04X}")
    return _PROPOSAL_READERS[kind](reader)


def _read_proposal_or_ref(reader: Reader) -> Proposal | bytes:
    match reader.u8():
        case 1:
            return read_proposal(reader)
        case 2:
            return reader.sized(suite.HASH_SIZE, "a proposal reference")
    raise malformed("a Commit holds something that is neither a proposal nor a reference")


def read_ciphertext(reader: Reader) -> bytes:
    """An HPKECiphertext, left encoded."""
    start = reader.at
    reader.sized(suite.KEY_SIZE, "a KEM output")
    reader.opaque()
    return reader.since(start)


class PathNode(Struct, frozen=True):
    encryption_key: bytes
    ciphertexts: tuple[bytes, ...]

    @classmethod
    def read(cls, reader: Reader) -> PathNode:
        key = reader.sized(suite.KEY_SIZE, "an encryption key")
        return cls(key, reader.vector(read_ciphertext))


class UpdatePath(Struct, frozen=True):
    leaf: LeafNode
    nodes: tuple[PathNode, ...]

    @classmethod
    def read(cls, reader: Reader) -> UpdatePath:
        return cls(LeafNode.read(reader), reader.vector(PathNode.read))


class Commit(Struct, frozen=True):
    proposals: tuple[Proposal | bytes, ...]  # Bytes are a reference to an earlier proposal.
    path: UpdatePath | None

    @classmethod
    def read(cls, reader: Reader) -> Commit:
        return cls(reader.vector(_read_proposal_or_ref), reader.optional(UpdatePath.read))
