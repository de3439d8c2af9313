"""Leaf nodes, parent nodes and KeyPackages (RFC 9420 sections 7 and 10)."""

import struct
from collections.abc import Iterable, Mapping
from enum import IntEnum

from msgspec import Struct

from station.mls import suite
from station.mls.codec import Reader, opaque, parse, vector
from station.mls.errors import malformed, unsupported
from station.wire.refusal import precondition

Extensions = Mapping[int, bytes]

REQUIRED_CAPABILITIES = 3
GOVERNANCE_BINDING = 0xF1C0
# Every client supports these, so none lists them among its capabilities.
_DEFAULT_EXTENSIONS = frozenset(range(1, 6))
_DEFAULT_PROPOSALS = frozenset(range(1, 8))
_BASIC_CREDENTIAL = 1


def read_extensions(reader: Reader) -> Extensions:
    pairs = reader.vector(_read_extension)
    extensions = dict(pairs)
    if len(extensions) != len(pairs):
        raise malformed("an extension type appears twice")
    return extensions


def _read_extension(reader: Reader) -> tuple[int, bytes]:
    return reader.uint(2), reader.opaque()


def encode_extensions(extensions: Extensions) -> bytes:
    return vector(kind.to_bytes(2) + opaque(data) for kind, data in extensions.items())


def _codes(packed: bytes) -> frozenset[int]:
    if len(packed) % 2:
        raise malformed("a list of 16-bit codes has an odd length")
    return frozenset(struct.unpack(f">{len(packed) // 2}H", packed))


class Requirements(Struct, frozen=True):
    """What a group's extensions ask of every member's capabilities."""

    extensions: frozenset[int] = frozenset()
    proposals: frozenset[int] = frozenset()
    credentials: frozenset[int] = frozenset({_BASIC_CREDENTIAL})

    @classmethod
    def of(cls, extensions: Extensions) -> Requirements:
        wanted, proposals, credentials = parse(
            extensions.get(REQUIRED_CAPABILITIES, bytes(3)),
            lambda reader: [_codes(reader.opaque()) for _ in range(3)],
        )
        return cls(
            wanted.union(extensions) - _DEFAULT_EXTENSIONS,
            proposals - _DEFAULT_PROPOSALS,
            credentials | {_BASIC_CREDENTIAL},
        )


class Source(IntEnum):
    KEY_PACKAGE = 1
    UPDATE = 2
    COMMIT = 3


class LeafNode(Struct, frozen=True):
    encryption_key: bytes
    signature_key: bytes
    identity: bytes
    # Versions, suites, extensions, proposals and credentials, packed: a Commit reads few of them.
    capabilities: tuple[bytes, bytes, bytes, bytes, bytes]
    source: int
    lifetime: tuple[int, int] | None
    parent_hash: bytes | None
    extensions: Extensions
    signature: bytes
    encoded: bytes

    @classmethod
    def read(cls, reader: Reader) -> LeafNode:
        start, field = reader.at, reader.opaque
        encryption_key = reader.sized(suite.KEY_SIZE, "an encryption key")
        signature_key = reader.sized(suite.KEY_SIZE, "a signature key")
        if reader.uint(2) != _BASIC_CREDENTIAL:
            raise unsupported("a credential that is not basic")
        identity = field()
        capabilities = field(), field(), field(), field(), field()
        source = reader.u8()
        if not Source.KEY_PACKAGE <= source <= Source.COMMIT:
            raise malformed("a leaf's source is unknown")
        return cls(
            encryption_key,
            signature_key,
            identity,
            capabilities,
            source,
            (reader.uint(8), reader.uint(8)) if source == Source.KEY_PACKAGE else None,
            field() if source == Source.COMMIT else None,
            read_extensions(reader),
            reader.sized(suite.SIGNATURE_SIZE, "a signature"),
            reader.since(start),
        )

    def verify(self, group_id: bytes = b"", index: int = 0) -> None:
        """Check the signature, which outside a KeyPackage also covers the leaf's place."""
        signed = self.encoded.removesuffix(opaque(self.signature))
        if self.source != Source.KEY_PACKAGE:
            signed += opaque(group_id) + index.to_bytes(4)
        suite.verify(self.signature_key, "LeafNodeTBS", signed, self.signature, "a leaf")

    def check_capabilities(self, required: Requirements) -> None:
        _, _, extensions, proposals, credentials = map(_codes, self.capabilities)
        own = self.extensions.keys() - _DEFAULT_EXTENSIONS
        for kind, missing in (
            ("extension", required.extensions.union(own) - extensions),
            ("proposal", required.proposals - proposals),
            ("credential", required.credentials - credentials),
        ):
            if missing:
                raise precondition(
                    "mls_capability_missing",
                    f"a leaf's capabilities must list {kind} type 0x{min(missing):04X}",
                )


class ParentNode(Struct, frozen=True):
    encryption_key: bytes
    parent_hash: bytes
    unmerged_leaves: tuple[int, ...] = ()

    @classmethod
    def read(cls, reader: Reader) -> ParentNode:
        return cls(
            reader.sized(suite.KEY_SIZE, "an encryption key"),
            reader.opaque(),
            reader.vector(lambda inner: inner.uint(4)),
        )

    @property
    def encoded(self) -> bytes:
        unmerged = vector(leaf.to_bytes(4) for leaf in self.unmerged_leaves)
        return opaque(self.encryption_key) + opaque(self.parent_hash) + unmerged

    def with_unmerged(self, leaves: Iterable[int]) -> ParentNode:
        return ParentNode(self.encryption_key, self.parent_hash, tuple(leaves))


class KeyPackage(Struct, frozen=True):
    init_key: bytes
    leaf: LeafNode
    extensions: Extensions
    signature: bytes
    encoded: bytes

    @classmethod
    def read(cls, reader: Reader) -> KeyPackage:
        start = reader.at
        suite.read_version(reader)
        suite.read_suite(reader)
        return cls(
            reader.sized(suite.KEY_SIZE, "an init key"),
            LeafNode.read(reader),
            read_extensions(reader),
            reader.sized(suite.SIGNATURE_SIZE, "a signature"),
            reader.since(start),
        )

    @property
    def ref(self) -> bytes:
        return suite.ref_hash(b"MLS 1.0 KeyPackage Reference", self.encoded)

    def verify(self) -> None:
        """Check all but the lifetime, which needs a clock."""
        if self.leaf.source != Source.KEY_PACKAGE:
            raise precondition(
                "mls_leaf_invalid", "a KeyPackage's leaf must have source key_package"
            )
        if self.init_key == self.leaf.encryption_key:
            raise precondition("mls_key_reused", "a KeyPackage's init key is also its leaf's key")
        signed = self.encoded.removesuffix(opaque(self.signature))
        key = self.leaf.signature_key
        suite.verify(key, "KeyPackageTBS", signed, self.signature, "a KeyPackage")
        self.leaf.verify()
