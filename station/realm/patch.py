"""Patches: changes to some members of an object.

A patch maps a dotted path to a new value, or to `{"$op": ..., "value": ...}`. `set` and `unset`
write or drop a member, and `add` and `remove` treat a list as a set. No path may lie inside
another, so the order of a patch's members never matters.
"""

from collections.abc import Collection
from itertools import pairwise
from typing import Annotated, Any

from msgspec import Meta, UnsetType

from station.registry import Limits
from station.wire.canonical import Json, dumps, loads, too_nested
from station.wire.ids import digest
from station.wire.refusal import precondition, stale, too_deep, too_many, violation

Patch = Annotated[dict[str, Any], Meta(min_length=1)]

OP = "$op"
_MEMBERS = {
    "set": {OP, "value"},
    "unset": {OP},
    "add": {OP, "value"},
    "remove": {OP, "value"},
}
_ENVELOPE_DEPTH = 2  # An Event and its payload lie around an object.


def state_digest(value: Any) -> str:
    """What a writer names in `expected_state_digest`."""
    return digest(dumps(value))


def check_expected(value: Any, expected: str | UnsetType) -> None:
    if expected and expected != state_digest(value):
        raise stale("expected_state_digest is out of date: read the current value and try again")


def checked(value: Json, patch: Json, writable: Collection[str], limits: Limits) -> Json:
    """The patched value, if the patch is well formed and stays within the `writable` members."""
    if len(patch) > limits.patch_paths:
        raise too_many("paths in a patch", "patch_paths", limits.patch_paths)
    depth = limits.event_depth - _ENVELOPE_DEPTH
    for path, change in patch.items():
        if path.count(".") >= depth:
            raise too_deep("the patched object", "event_depth", depth)
        _check_change(path, change, writable)
    for outer, inner in pairwise(sorted(f"{path}." for path in patch)):
        if inner.startswith(outer):
            raise violation(f"{_where(inner[:-1])}: lies inside another path of the patch")
    result = apply(value, patch)
    if too_nested(dumps(result), depth):
        raise too_deep("the patched object", "event_depth", depth)
    return result


def apply(value: Json, patch: Json) -> Json:
    """A patched copy of `value`. It never refuses a patch that has been `checked` against it."""
    result: Json = loads(dumps(value))
    for path, change in patch.items():
        op, operand = (change[OP], change.get("value")) if _is_op(change) else ("set", change)
        *parents, name = path.split(".")
        holder = result
        for parent in parents:
            holder = (
                holder.setdefault(parent, {}) if op in ("set", "add") else holder.get(parent, {})
            )
            if not isinstance(holder, dict):
                raise precondition("patch_type_mismatch", f"{_where(path)}: is not in an object")
        if op == "set":
            holder[name] = operand
        elif op == "unset":
            holder.pop(name, None)
        elif op == "add" or name in holder:
            holder[name] = _changed_set(holder.get(name, []), operand, op, path)
    return result


def _changed_set(items: Any, item: Any, op: str, path: str) -> list[Any]:
    if not isinstance(items, list):
        raise precondition("patch_type_mismatch", f"{_where(path)}: {op} needs a list")
    encoded = dumps(item)  # To Python, True equals 1.
    others = [other for other in items if other != item or dumps(other) != encoded]
    if op == "remove":
        return others
    return items if len(others) < len(items) else [*items, item]


def _check_change(path: str, change: Any, writable: Collection[str]) -> None:
    names = path.split(".")
    if "" in names:
        raise violation(f"{_where(path)}: a path is names joined by dots")
    if names[0] == "scope_circle_id" and names[0] not in writable:
        raise precondition("scope_rebind_forbidden", "an object stays in the scope it was made in")
    if names[0] not in writable:
        raise violation(f"{_where(path)}: a patch may change only {', '.join(sorted(writable))}")
    if _is_op(change):
        op = change[OP]
        if not isinstance(op, str) or change.keys() != _MEMBERS.get(op):
            raise violation(f"{_where(path)}: $op is set, add or remove with a value, or unset")


def _is_op(change: Any) -> bool:
    return isinstance(change, dict) and OP in change


def _where(path: str) -> str:
    return f"$.event.payload.patch[{path[:100]!r}]"
