"""From a method and path to an operation, and from a query string to its typed form."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any
from urllib.parse import unquote

import msgspec
from aiohttp import web
from msgspec import inspect

from station.api.operation import Operation
from station.wire.refusal import Code, Refusal
from station.wire.schema import convert

_NO_PARAMS: Mapping[str, str] = {}


class Router:
    """Paths are served under each prefix, and bare too, as a proxy may or may not strip it."""

    def __init__(self, operations: Iterable[Operation], prefixes: Iterable[str]) -> None:
        by_path: dict[str, dict[str, Operation]] = {}
        for operation in operations:
            by_path.setdefault(operation.path, {})[operation.method] = operation
        self._fixed: dict[str, dict[str, Operation]] = {}
        self._patterns: list[tuple[re.Pattern[str], dict[str, Operation]]] = []
        for prefix in prefixes:
            for path, methods in by_path.items():
                if "{" in path:
                    pattern = re.escape(prefix) + re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", path)
                    self._patterns.append((re.compile(pattern), methods))
                else:
                    self._fixed[prefix + path] = methods

    def find(self, target: str) -> tuple[Mapping[str, Operation], Mapping[str, str]]:
        """The operations at a path, by method, and the path's parameters."""
        if methods := self._fixed.get(target):
            return methods, _NO_PARAMS
        for pattern, methods in self._patterns:
            if target.isascii() and (match := pattern.fullmatch(target)):
                return methods, {name: unquote(text) for name, text in match.groupdict().items()}
        raise Refusal(Code.UNRECOGNIZED_ENDPOINT, "no such endpoint; /_arkret/describe lists them")


def parse_query(request: web.BaseRequest, shape: Any) -> Any:
    if not request.raw_path.isascii():
        raise Refusal(Code.PARAM_INVALID, "the query must be percent-encoded")
    fields = _fields(shape)
    values: dict[str, Any] = {}
    for name, text in request.query.items():
        kinds = fields.get(name, set())
        value: Any = text
        if inspect.IntType in kinds and re.fullmatch(r"-?[0-9]{1,18}", text):
            value = int(text)
        elif inspect.BoolType in kinds:
            value = {"true": True, "false": False}.get(text, text)
        if kinds & {inspect.ListType, inspect.VarTupleType}:
            values.setdefault(name, []).append(value)
        elif name in values:
            raise Refusal(Code.PARAM_INVALID, f"the query repeats {name[:80]!r}")
        else:
            values[name] = value
    return convert(values, shape, "query")


@cache
def _fields(shape: type[msgspec.Struct]) -> dict[str, set[type]]:
    info = inspect.type_info(shape)
    assert isinstance(info, inspect.StructType)
    return {field.encode_name: _kinds(field.type) for field in info.fields}


def _kinds(info: inspect.Type) -> set[type]:
    if isinstance(info, inspect.Metadata):
        return _kinds(info.type)
    if isinstance(info, inspect.UnionType):
        return set().union(*map(_kinds, info.types))
    return {type(info)}
