"""A Realm's life and its root: freezing, archiving and ending it, and passing on control."""

from typing import Any

from msgspec import UNSET, UnsetType

from station.realm import patch, standing
from station.realm.kind import Attempt, Kind, Write, anyone
from station.realm.standing import HALTED, ROOT
from station.wire import schema
from station.wire.refusal import denied, precondition
from station.wire.schema import Closed

_ARCHIVE = ("realm_archive", "archived")
_FREEZE = ("realm_freeze", "frozen")


class Reason(Closed, frozen=True):
    reason: str | UnsetType = UNSET


class Tombstone(Closed, frozen=True):
    successor_realm_id: schema.RealmId
    reason: str | UnsetType = UNSET


class Reset(Closed, frozen=True):
    expected_state_digest: schema.Digest
    reason: str | UnsetType = UNSET


class Transfer(Closed, frozen=True):
    expected_state_digest: schema.Digest
    new_controller_actor_id: schema.ActorId
    reason: str | UnsetType = UNSET


def _switch(name: str, action: str, switch: tuple[str, str], on: bool) -> Kind[Reason]:
    row, flag = switch

    def check(attempt: Attempt, payload: Reason) -> None:
        if attempt.state.value(row, default={flag: False})[flag] == on:
            reason = "realm_not_active" if on else f"realm_not_{flag}"
            raise precondition(reason, f"this Realm is {'already' if on else 'not'} {flag}")
        attempt.reserved = True

    def apply(write: Write, payload: Reason) -> None:
        write.put(row, "", {flag: on})
        write.remove(HALTED)
        for other_row, other_flag in (_FREEZE, _ARCHIVE):
            if write.state.value(other_row, default={}).get(other_flag):
                write.put(HALTED, "", other_flag)

    return Kind(f"ak.realm.{name}", Reason, apply, check, f"ak.realm.{action}", while_frozen=True)


def _check_end(attempt: Attempt, payload: Any) -> None:
    attempt.reserved = True


def _end(write: Write, payload: Any) -> None:
    write.put(f"realm_{write.event.kind.rpartition('.')[2]}", "", write.event.payload)
    write.put(HALTED, "", "ended")


def require_controller(attempt: Attempt) -> None:
    if standing.controller(attempt.state) != attempt.event.principal:
        raise denied(f"only the Realm's root controller may send {attempt.event.kind}")


def _check_root(attempt: Attempt, payload: Reset | Transfer) -> None:
    require_controller(attempt)
    patch.check_expected(attempt.state.value(ROOT), payload.expected_state_digest)
    attempt.reserved = True


def _check_transfer(attempt: Attempt, payload: Transfer) -> None:
    _check_root(attempt, payload)
    heir = attempt.event.payload["new_controller_actor_id"]
    joined = standing.member(attempt.state, schema.principal_of(heir))
    if joined is None or joined.selector["actor_id"] != heir:
        raise precondition("controller_must_be_member", "the new controller must join first")


def _transfer(write: Write, payload: Transfer) -> None:
    root, heir = write.state.value(ROOT), write.event.payload["new_controller_actor_id"]
    epoch = root["controller_epoch"] + 1
    write.put(ROOT, "", root | {"controller_actor_id": heir, "controller_epoch": epoch})


def _reset(write: Write, payload: Reset) -> None:
    root = write.state.value(ROOT)
    write.put(ROOT, "", root | {"authority_generation": root["authority_generation"] + 1})


KINDS: tuple[Kind[Any], ...] = (
    _switch("archive", "archive", _ARCHIVE, True),
    _switch("restore", "archive", _ARCHIVE, False),
    _switch("freeze", "freeze", _FREEZE, True),
    _switch("unfreeze", "freeze", _FREEZE, False),
    Kind("ak.realm.tombstone", Tombstone, _end, _check_end, while_frozen=True),
    Kind("ak.realm.destroy", Reason, _end, _check_end, while_frozen=True),
    Kind("ak.realm.owner.transfer", Transfer, _transfer, _check_transfer, anyone),
    Kind("ak.realm.authority.reset", Reset, _reset, _check_root, anyone, while_frozen=True),
)
