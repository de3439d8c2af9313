"""Comparing and ordering JSON objects by their members, as a View asks.

Values of different types are never equal, nor less than one another: `true` is not 1, and "2"
is not above 1. Text compares by code point.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

from msgspec import UNSET, UnsetType, field

from station.wire.canonical import Json, compact, dumps
from station.wire.refusal import violation
from station.wire.schema import Closed, form

Test = Callable[[Any], bool]

Path = Annotated[str, form("[^.]+(?:\\.[^.]+)*", "a path like fields.due", max_length=256)]
Op = Literal[
    "eq", "neq", "in", "not_in", "lt", "lte", "gt", "gte",
    "contains", "exists", "prefix", "full_text",
]  # fmt: skip

_COMPARISONS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}
_TYPE_ORDER = (bool, int, str, list, dict)


class Filter(Closed, frozen=True):
    """`{field, op, value}`, or one of `and`, `or` and `not`."""

    path: Path | UnsetType = field(default=UNSET, name="field")
    op: Op | UnsetType = UNSET
    value: Any = UNSET
    all_of: list[Filter] | UnsetType = field(default=UNSET, name="and")
    any_of: list[Filter] | UnsetType = field(default=UNSET, name="or")
    negated: Filter | UnsetType = field(default=UNSET, name="not")


class Order(Closed, frozen=True):
    path: Path = field(name="field")
    direction: Literal["asc", "desc"] = "asc"
    nulls: Literal["first", "last"] = "last"


def terms(node: Filter) -> int:
    """How many passes over the objects a filter may take."""
    if node.op == "full_text" and isinstance(node.value, str):
        return max(1, len(node.value.split()))
    inner = [*(node.all_of or ()), *(node.any_of or ()), *([node.negated] if node.negated else ())]
    return 1 + sum(map(terms, inner))


def compile_filter(node: Filter) -> Test:
    """A test of an object. A filter that makes no sense is refused."""
    forms = (node.path, node.all_of, node.any_of, node.negated)
    compares = node.op is not UNSET or node.value is not UNSET
    if sum(form is not UNSET for form in forms) != 1 or compares != (node.path is not UNSET):
        raise violation('a filter is {field, op, value}, or has just one of "and", "or" and "not"')
    if node.path is not UNSET:
        read, test = _reader(node.path), _comparison(node.op or "eq", node.value)
        return lambda item: test(read(item))
    if node.negated is not UNSET:
        inner = compile_filter(node.negated)
        return lambda item: not inner(item)
    tests = [compile_filter(part) for part in node.all_of or node.any_of or ()]
    combine = any if node.all_of is UNSET else all
    return lambda item: combine(test(item) for test in tests)


def ordered[T](items: list[T], value_of: Callable[[T], Json], orders: Sequence[Order]) -> list[T]:
    """Sort by each Order in turn. Items that tie keep their places."""
    for order in reversed(orders):
        read = _reader(order.path)
        nulls: list[T] = []
        by_type: dict[type, list[tuple[Any, T]]] = {kind: [] for kind in _TYPE_ORDER}
        for item in items:
            value = read(value_of(item))
            if value is None or value is UNSET:
                nulls.append(item)
            else:
                by_type[type(value)].append((value, item))
        descending = order.direction == "desc"
        items = []
        for kind in reversed(_TYPE_ORDER) if descending else _TYPE_ORDER:
            pairs = by_type[kind]
            if kind not in (list, dict):
                pairs.sort(key=operator.itemgetter(0), reverse=descending)
            items += [item for _, item in pairs]
        items = nulls + items if order.nulls == "first" else items + nulls
    return items


def _reader(path: str) -> Callable[[Json], Any]:
    names = path.split(".")

    def read(value: Any) -> Any:
        try:
            for name in names:
                value = value[name]
        except KeyError, TypeError:
            return UNSET
        return value

    return read


def _comparison(op: Op, operand: Any) -> Test:
    if op == "exists":
        _expect(op, operand, "true or false", bool, UnsetType)
        wanted = operand is not False
        return lambda value: (value is not UNSET) is wanted
    if operand is UNSET:
        raise violation(f"the filter op {op} needs a value")
    if op in ("eq", "neq", "in", "not_in"):
        if op in ("in", "not_in"):
            _expect(op, operand, "a list", list)
        among = _among([operand] if op in ("eq", "neq") else operand)
        return among if op in ("eq", "in") else lambda value: not among(value)
    if op == "contains":
        return _containing(operand)
    if op in _COMPARISONS:
        _expect(op, operand, "an integer or a string", int, str)
        kind, compare = type(operand), _COMPARISONS[op]
        return lambda value: type(value) is kind and compare(value, operand)
    _expect(op, operand, "a string", str)
    if op == "prefix":
        return lambda value: type(value) is str and value.startswith(operand)
    words = operand.casefold().split()
    return lambda value: type(value) is str and all(map(value.casefold().__contains__, words))


def _among(options: list[Any]) -> Test:
    simple = {(type(option), option) for option in options if not isinstance(option, list | dict)}
    nested = {compact(dumps(option)) for option in options if isinstance(option, list | dict)}

    def test(value: Any) -> bool:
        kind = type(value)
        if kind is list or kind is dict:
            return bool(nested) and dumps(value) in nested
        return (kind, value) in simple

    return test


def _containing(operand: Any) -> Test:
    equal = _among([operand])

    def test(value: Any) -> bool:
        if type(value) is list:
            return operand in value and any(map(equal, value))
        return type(value) is str and type(operand) is str and operand in value

    return test


def _expect(op: str, operand: Any, description: str, *kinds: type) -> None:
    if type(operand) not in kinds:
        raise violation(f"the value of the filter op {op} is {description}")
