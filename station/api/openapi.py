"""The OpenAPI document, made from the table of operations and the table of Event kinds."""

import inspect
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from http import HTTPStatus
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import UNSET, Meta, UnsetType

from station.api import sessions
from station.api.operation import JSON_TYPE, Operation
from station.api.problems import PROBLEM_TYPE
from station.realm.kinds import KINDS
from station.wire import refusal, schema
from station.wire.canonical import Json
from station.wire.event import Envelope

_ABOUT = """An Arkret v1 Station. Arkret's operations are under `/_arkret`, and this Station's own \
under `/_station`.

JSON holds only integers within ±(2^53 - 1) and text in Unicode NFC. `x-event-kinds` gives the \
payload of each kind of Event, and `describe` the limits in force."""
_SECURITY = {
    "session": {
        "type": "http",
        "scheme": "bearer",
        "description": f"A token from `POST {sessions.PATH}`, or from `station token`.",
    }
}
_PROOF = {
    "name": "DPoP",
    "in": "header",
    "description": "A proof (RFC 9449) with the nonce from an earlier answer's `DPoP-Nonce`.",
    "schema": {"type": "string"},
}
_PROBLEM_TYPES = tuple(refusal.PROBLEM_TYPE + code for code in refusal.Code)


class Problem(msgspec.Struct):
    """Why a request was refused (RFC 9457)."""

    type: Literal[_PROBLEM_TYPES]  # type: ignore[valid-type]
    title: str
    status: int
    detail: Annotated[str, Meta(description="The field at fault, or the remedy.")]
    reason_code: str | UnsetType = UNSET
    limit: Annotated[str, Meta(description="The key of the limit that was met.")] | UnsetType = (
        UNSET
    )
    retry_after_ms: schema.Counter | UnsetType = UNSET


def summary(operation: Operation) -> str:
    """The first sentence of the handler's docstring."""
    return re.split(r"(?<=\.)\s", " ".join(_about(operation).split()), maxsplit=1)[0]


@lru_cache(maxsize=1)
def document(operations: Sequence[Operation]) -> Json:
    """All but `servers`, which depends on the caller."""
    payloads = {name: kind.payload for name, kind in KINDS.items()}
    used = (shape for operation in operations for shape in _shapes(operation))
    schemas = _Schemas([Problem, Envelope, *used, *payloads.values()])
    paths: dict[str, Json] = {}
    for operation in operations:
        paths.setdefault(operation.path, {})[operation.method.lower()] = _row(operation, schemas)
    problem = {"description": "A refusal.", "content": schemas.content(PROBLEM_TYPE, Problem)}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Station", "version": "1.0", "description": _ABOUT},
        "security": [{"session": []}],
        "paths": paths,
        "components": {
            "schemas": schemas.components,
            "responses": {"Problem": problem},
            "securitySchemes": _SECURITY,
        },
        "x-event-kinds": {name: schemas.of(payload) for name, payload in payloads.items()},
    }


class _Schemas:
    """Made together, so that two types of one name get two names."""

    def __init__(self, shapes: Sequence[Any]) -> None:
        every = [one for shape in shapes for one in _alternatives(shape)]
        found = msgspec.json.schema_components(every, ref_template="#/components/schemas/{name}")
        # Only Python's `$` needs this guard, and not every reader has lookahead.
        text = msgspec.json.encode(found).replace(rb'$(?!\\n)"', b'$"')
        schemas, self.components = msgspec.json.decode(text)
        # A handler takes an Event as a plain object, so as to check its size before its shape.
        for struct in self.components.values():
            for name in struct.get("properties", {}).keys() & {"event", "commit_event"}:
                struct["properties"][name] = schemas[every.index(Envelope)]
        self._schemas: dict[Any, Json] = dict(zip(every, schemas, strict=True))

    def of(self, shape: Any) -> Json:
        schemas = [self._schemas[one] for one in _alternatives(shape)]
        return schemas[0] if len(schemas) == 1 else {"anyOf": schemas}

    def content(self, media_type: str, shape: Any) -> Json:
        return {media_type: {} if shape is None else {"schema": self.of(shape)}}

    def fields(self, shape: Any) -> Iterator[tuple[str, Json, bool]]:
        """The name and schema of each field of a Struct, and whether it is required."""
        struct = self.components[self.of(shape)["$ref"].rpartition("/")[2]]
        for name, field in struct["properties"].items():
            # A query has no null: None is only how a handler sees a parameter that was left out.
            others = [one for one in field.get("anyOf", ()) if one != {"type": "null"}]
            yield name, others[0] if len(others) == 1 else field, name in struct["required"]


def _alternatives(shape: Any) -> tuple[Any, ...]:
    """msgspec has no union of untagged Structs, which a handler may yet tell apart."""
    members = get_args(shape)
    structs = [one for one in members if isinstance(one, msgspec.StructMeta)]
    return members if len(structs) == len(members) > 1 else (shape,)


def _shapes(operation: Operation) -> Iterator[Any]:
    shapes = (operation.shape or operation.request, operation.query, operation.response)
    yield from (shape for shape in shapes if shape is not None)
    yield from _path_types(operation).values()


def _path_types(operation: Operation) -> dict[str, Any]:
    """`{event_id}` is a `schema.EventId`."""
    names = re.findall(r"\{(\w+)\}", operation.path)
    return {name: getattr(schema, name.title().replace("_", ""), str) for name in names}


def _about(operation: Operation) -> str:
    return inspect.getdoc(operation.handler) or ""


def _row(operation: Operation, schemas: _Schemas) -> Json:
    refused = {"$ref": "#/components/responses/Problem"}
    row: Json = {
        "operationId": operation.id,
        "summary": summary(operation),
        "description": _about(operation),
        "tags": [operation.handler.__module__.rpartition(".")[2]],
        "parameters": list(_parameters(operation, schemas)),
        "responses": {**_successes(operation, schemas), "4XX": refused, "5XX": refused},
    }
    if operation.request is not None or operation.upload:
        content = schemas.content(operation.consumes, operation.shape or operation.request)
        row["requestBody"] = {"required": True, "content": content}
    if operation.public:
        row["security"] = []
    if operation.bucket:
        row["x-bucket"] = operation.bucket
    return row


def _parameters(operation: Operation, schemas: _Schemas) -> Iterator[Json]:
    for name, shape in _path_types(operation).items():
        yield {"name": name, "in": "path", "required": True, "schema": schemas.of(shape)}
    if operation.query is not None:
        for name, field, required in schemas.fields(operation.query):
            yield {"name": name, "in": "query", "required": required, "schema": field}
    if operation.path == sessions.PATH:
        yield _PROOF


def _successes(operation: Operation, schemas: _Schemas) -> Json:
    empty = operation.response is None and operation.produces == JSON_TYPE
    answers: Json = {}
    for status in map(HTTPStatus, operation.statuses or (204 if empty else 200,)):
        answer: Json = {"description": status.phrase}
        if not empty and status != HTTPStatus.NO_CONTENT and operation.method != "HEAD":
            answer["content"] = schemas.content(operation.produces, operation.response)
        answers[str(status.value)] = answer
    return answers
