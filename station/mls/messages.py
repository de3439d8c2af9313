"""MLSMessage and what it carries (RFC 9420 sections 6, 8.1 and 12.4.3)."""

from collections.abc import Callable

from msgspec import Struct

from station.mls import suite
from station.mls.codec import Reader, opaque, parse, vector
from station.mls.errors import malformed, unsupported
from station.mls.nodes import Extensions, KeyPackage, encode_extensions, read_extensions
from station.mls.proposals import Commit, Proposal, read_ciphertext, read_proposal

_PUBLIC_MESSAGE = b"\x00\x01"
_WELCOME = b"\x00\x03"
_MEMBER = 1


class GroupContext(Struct, frozen=True):
    group_id: bytes
    epoch: int
    tree_hash: bytes
    confirmed_transcript_hash: bytes
    extensions: Extensions

    @classmethod
    def read(cls, reader: Reader) -> GroupContext:
        suite.read_version(reader)
        suite.read_suite(reader)
        field = reader.opaque
        return cls(field(), reader.uint(8), field(), field(), read_extensions(reader))

    @property
    def encoded(self) -> bytes:
        return (
            suite.VERSION
            + suite.SUITE
            + opaque(self.group_id)
            + self.epoch.to_bytes(8)
            + opaque(self.tree_hash)
            + opaque(self.confirmed_transcript_hash)
            + encode_extensions(self.extensions)
        )


class GroupInfo(Struct, frozen=True):
    context: GroupContext
    extensions: Extensions
    confirmation_tag: bytes
    signer: int
    signed: bytes
    signature: bytes

    @classmethod
    def read(cls, reader: Reader) -> GroupInfo:
        start = reader.at
        return cls(
            GroupContext.read(reader),
            read_extensions(reader),
            reader.sized(suite.HASH_SIZE, "a confirmation tag"),
            reader.uint(4),
            reader.since(start),
            reader.sized(suite.SIGNATURE_SIZE, "a signature"),
        )


class PublicMessage(Struct, frozen=True):
    """A message from a member. Outsiders have no way in: they are added by a member's Commit."""

    group_id: bytes
    epoch: int
    sender: int
    authenticated_data: bytes
    content: Commit | Proposal | bytes  # Bytes are application data.
    framed: bytes  # The encoded FramedContent: all of the above.
    signature: bytes
    confirmation_tag: bytes  # Empty unless the content is a Commit.
    membership_tag: bytes

    @classmethod
    def read(cls, reader: Reader) -> PublicMessage:
        start = reader.at
        group_id, epoch = reader.opaque(), reader.uint(8)
        if reader.u8() != _MEMBER:
            raise unsupported("a sender who is not a member of the group")
        sender, authenticated_data = reader.uint(4), reader.opaque()
        content = _read_content(reader)
        is_commit = isinstance(content, Commit)
        return cls(
            group_id,
            epoch,
            sender,
            authenticated_data,
            content,
            reader.since(start),
            reader.sized(suite.SIGNATURE_SIZE, "a signature"),
            reader.sized(suite.HASH_SIZE, "a confirmation tag") if is_commit else b"",
            reader.sized(suite.HASH_SIZE, "a membership tag"),
        )

    def verify(self, key: bytes, context: GroupContext) -> None:
        signed = suite.VERSION + _PUBLIC_MESSAGE + self.framed + context.encoded
        suite.verify(key, "FramedContentTBS", signed, self.signature, "the message")

    @property
    def authenticated(self) -> bytes:
        """What the transcript hash covers of a Commit, and a reference of a proposal."""
        return _PUBLIC_MESSAGE + self.framed + opaque(self.signature)


def _read_content(reader: Reader) -> Commit | Proposal | bytes:
    match reader.u8():
        case 1:
            return reader.opaque()
        case 2:
            return read_proposal(reader)
        case 3:
            return Commit.read(reader)
    raise malformed("the content type is unknown")


class PrivateMessage(Struct, frozen=True):
    group_id: bytes
    epoch: int
    content_type: int
    authenticated_data: bytes
    encrypted_sender_data: bytes
    ciphertext: bytes

    @classmethod
    def read(cls, reader: Reader) -> PrivateMessage:
        field = reader.opaque
        return cls(field(), reader.uint(8), reader.u8(), field(), field(), field())


class Welcome(Struct, frozen=True):
    secrets: dict[bytes, bytes]  # KeyPackage reference -> the group secrets, encrypted to it.
    encrypted_group_info: bytes

    @classmethod
    def read(cls, reader: Reader) -> Welcome:
        suite.read_suite(reader)
        return cls(dict(reader.vector(_read_group_secrets)), reader.opaque())

    def message_for(self, ref: bytes) -> bytes:
        """This Welcome as an MLSMessage with one recipient's secrets, so n of them stay O(n)."""
        secrets = vector([opaque(ref), self.secrets[ref]])
        return suite.VERSION + _WELCOME + suite.SUITE + secrets + opaque(self.encrypted_group_info)


def _read_group_secrets(reader: Reader) -> tuple[bytes, bytes]:
    return reader.sized(suite.HASH_SIZE, "a KeyPackage reference"), read_ciphertext(reader)


Message = PublicMessage | PrivateMessage | Welcome | GroupInfo | KeyPackage

_WIRE_FORMATS: dict[int, Callable[[Reader], Message]] = {
    1: PublicMessage.read,
    2: PrivateMessage.read,
    3: Welcome.read,
    4: GroupInfo.read,
    5: KeyPackage.read,
}


def read_message(reader: Reader) -> Message:
    suite.read_version(reader)
    wire_format = reader.uint(2)
    if wire_format not in _WIRE_FORMATS:
        raise malformed("the wire format is unknown")
    return _WIRE_FORMATS[wire_format](reader)


def parse_message[M: Message](data: bytes, expected: type[M]) -> M:
    """Parse an MLSMessage that must carry an `expected`."""
    message = parse(data, read_message)
    if not isinstance(message, expected):
        found = type(message).__name__
        raise malformed(f"expected an MLSMessage with a {expected.__name__}, found a {found}")
    return message
