"""Reactions to messages.

The protocol's row only grows: each add and each remove is an element of it. A private row beside
it holds the outcome, which is who stands behind each key.
"""

from typing import Any

from msgspec import UNSET, UnsetType

from station.realm import messages
from station.realm.content import Name
from station.realm.encryption import EncryptedContent, check_content
from station.realm.kind import ANY_STREAM, Attempt, Kind, Need, Write
from station.realm.messages import REACTIONS, REACTORS
from station.realm.state import MESSAGE, State
from station.wire.canonical import dumps
from station.wire.refusal import too_large
from station.wire.schema import Closed, MessageId

ADD = "ak.reaction.add"
REMOVE = "ak.reaction.remove"


class Reaction(Closed, frozen=True):
    target_ref: MessageId
    key: Name
    annotation: str | UnsetType = UNSET
    encrypted_payload: EncryptedContent | UnsetType = UNSET


def standing(state: State, message_id: str) -> dict[str, list[str]]:
    """The principals behind each key, in the order that they reacted."""
    reactors: dict[str, list[str]] = state.value(REACTORS, message_id, {})
    return reactors


def _need(attempt: Attempt, payload: Reaction) -> Need:
    return messages.find(attempt, payload.target_ref).need(attempt.event.kind)


def _check(attempt: Attempt, payload: Reaction) -> None:
    state, event = attempt.state, attempt.event
    messages.check_current(attempt, payload.target_ref)
    if payload.annotation is not UNSET:
        check_content(attempt, None)
    if payload.encrypted_payload is not UNSET:
        check_content(attempt, payload.encrypted_payload)
    elif payload.annotation is UNSET:
        if event.kind == ADD:
            check_content(attempt, None)
        elif event.principal in standing(state, payload.target_ref).get(payload.key, ()):
            return  # Taking a reaction back is never refused for size.
    row, limit = state.row(REACTIONS, payload.target_ref), attempt.settings.limits.reaction_bytes
    if (len(row.data) if row else 0) + len(dumps(event.payload)) > limit:
        raise too_large("the set of this message's reactions", "reaction_bytes", limit)


def _react(write: Write, payload: Reaction) -> None:
    state, event = write.state, write.event
    write.subject = target = payload.target_ref
    if (message := state.row(MESSAGE, target)) is None:
        return
    element = {"tag_id": f"{event.id}:0", "value": event.payload}
    elements = [*state.value(REACTIONS, target, ()), element]
    write.put(REACTIONS, target, elements, {"target_ref": target}, settles=message.settles)

    reactors = dict(standing(state, target))
    behind = [who for who in reactors.pop(payload.key, ()) if who != event.principal]
    if event.kind == ADD:
        behind.append(event.principal)
    if behind:
        reactors[payload.key] = behind
    write.put(REACTORS, target, reactors, settles=message.settles)


KINDS: tuple[Kind[Any], ...] = tuple(
    Kind(name, Reaction, _react, _check, _need, ANY_STREAM, stub=("target_ref",))
    for name in (ADD, REMOVE)
)
