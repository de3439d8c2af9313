"""One row for each operation. The rows feed the router, `describe`, the metrics and OpenAPI."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from station.admission.buckets import BucketName

if TYPE_CHECKING:
    from station.api.call import Call

JSON_TYPE = "application/json"


@dataclass(frozen=True, slots=True)
class Reply:
    """An answer that needs its own status, type or headers."""

    body: bytes = b""
    status: int = 200
    content_type: str = JSON_TYPE
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Stream:
    """An answer sent piece by piece, holding no slot, for as long as the client keeps reading.

    `chunks` is cancelled when the client leaves or stalls, and always closed. It is never
    started for a HEAD request or a client that has already left, so take resources inside it.
    """

    chunks: AsyncGenerator[bytes]
    content_type: str
    status: int = 200
    length: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    endless: bool = False  # A subscription: shutdown ends it rather than waiting for it.


# Bytes are canonical JSON already, a dict or list is made so, and None is 204.
Answer = bytes | dict[str, Any] | list[Any] | Reply | Stream | None


@dataclass(frozen=True, slots=True)
class Operation:
    """The handler's docstring describes the operation. It refuses by raising `Refusal`."""

    id: str  # In full, as in the Arkret-Operation header.
    method: str
    path: str  # In full. Each {name} matches one segment, and lands in `call.params`.
    handler: Callable[[Call], Awaitable[Answer]]
    bucket: BucketName | None = None  # Charged before the body is read; else see `Call.charge`.
    request: Any = None  # The JSON body's type, or None for no JSON body.
    query: Any = None  # A Struct of the query's parameters; a list field takes repeated ones.
    response: Any = None  # The JSON answer's type, for documentation only.
    body_limit: str = "json_body_bytes"  # The key of the limit on the canonical body.
    upload: bool = False  # The handler reads the body itself, from `call.request`.
    public: bool = False  # No session is needed, and `call.peer` may be empty.
    # The rest is for documentation only.
    shape: Any = None  # The body's full type (or a form's fields), if the handler checks it.
    consumes: str = JSON_TYPE
    produces: str = JSON_TYPE  # With JSON and no `response`, the answer is 204.
    statuses: tuple[int, ...] = ()  # Of success, if not just 200 or that 204.

    @property
    def name(self) -> str:
        """Its label in the metrics."""
        return self.handler.__name__.lstrip("_")
