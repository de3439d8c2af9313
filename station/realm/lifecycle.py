"""The life of a Circle, Strand, record, Space or View: active, archived, and gone for good."""

from msgspec import UnsetType

from station.registry import Limits
from station.wire.refusal import precondition, too_many

ACTIVE = "active"
ARCHIVED = "archived"
TOMBSTONED = "tombstoned"

# A verb, the states that it starts from, and the state that it leads to.
_TRANSITIONS = {
    "archive": ((ACTIVE,), ARCHIVED),
    "restore": ((ARCHIVED,), ACTIVE),
    "tombstone": ((ACTIVE, ARCHIVED), TOMBSTONED),
    "update": ((ACTIVE,), ACTIVE),
}


def verb_of(event_kind: str) -> str:
    """`archive` for `ak.circle.archive`."""
    return event_kind.rpartition(".")[2]


def after(verb: str) -> str:
    return _TRANSITIONS[verb][1]


def check(noun: str, state: str, verb: str = "update") -> None:
    """Refuse a verb that an object's state doesn't allow."""
    starts = _TRANSITIONS[verb][0]
    if state in starts:
        return
    if state == TOMBSTONED and verb != "update":
        raise precondition(f"{noun}_already_terminal", f"the {noun} has been deleted for good")
    raise precondition(f"{noun}_not_{starts[0]}", f"the {noun} is {state}, not {starts[0]}")


def check_reason(reason: str | UnsetType, limits: Limits) -> None:
    if reason and len(reason) > limits.reason_chars:
        raise too_many("characters in a reason", "reason_chars", limits.reason_chars)
