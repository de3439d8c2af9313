"""Creating a Realm: the unit of Events that does it, and the genesis that opens the unit."""

from typing import Annotated, Any, Literal

from msgspec import field

from station.realm import membership, standing
from station.realm.kind import Attempt, Kind, Write
from station.realm.policies import Word
from station.wire import schema
from station.wire.event import GENESIS, Event
from station.wire.refusal import precondition, violation
from station.wire.schema import Closed

_OPTIONAL = ("ak.realm.alias", "ak.realm.plaintext_visible_services")
_ORDER = (
    GENESIS,
    "ak.realm.profile",
    "ak.realm.policy_bundle",
    "ak.realm.join_rule",
    "ak.realm.history_access",
    "ak.realm.discovery",
    *_OPTIONAL,
    membership.KIND,
)


class Genesis(Closed, frozen=True):
    schema_: Literal["ak.schema.realm_genesis.v1"] = field(name="schema")
    purpose: Literal["collaboration"]
    genesis_salt: schema.Nonce
    trust_domain: Annotated[
        str, schema.form("ak:trust_domain:[!-~]{1,255}", "an ID like ak:trust_domain:<name>")
    ]
    security_class: Literal["standard"]
    governance_station_id: schema.DidCore
    initial_join_rule: standing.JoinRule
    initial_history_access: standing.HistoryAccess
    initial_discoverability: Word


class Create(Closed, frozen=True):
    object: Genesis


def check_unit(events: list[Event]) -> None:
    """Check the order and the shape of the Events that create a Realm."""
    kinds = [event.kind for event in events]
    if kinds != [kind for kind in _ORDER if kind in kinds or kind not in _OPTIONAL]:
        names = (f"{kind} (optional)" if kind in _OPTIONAL else kind for kind in _ORDER)
        raise violation(f"$.events: a Realm is created by, in order: {', '.join(names)}")
    create, join = events[0], events[-1]
    for index, event in enumerate(events[1:], 1):
        where = f"$.events[{index}].event"
        if event.stream != create.realm_id or event.realm_id != create.realm_id:
            detail = f"{where}.scope_ref: must be the new Realm, {create.realm_id}"
            raise violation(detail, "realm_id_not_event_derived")
        if event.actor != create.actor:
            raise violation(f"{where}.actor_id: one actor makes the whole unit")
        if event.json.get("authorization_ref", create.id) != create.id:
            raise violation(f"{where}.authorization_ref: must be the ID of {GENESIS}")
    if (join.payload.get("member_id"), join.payload.get("membership")) != (create.actor, "join"):
        raise violation("$.events: the last Event must be the creator's own join")


def _check_create(attempt: Attempt, payload: Create) -> None:
    if payload.object.governance_station_id != attempt.station_id:
        detail = f"governance_station_id must be this Station, {attempt.station_id}"
        raise precondition("governance_station_mismatch", detail)


def _create(write: Write, payload: Create) -> None:
    event = write.event
    root = {
        "controller_actor_id": event.actor,
        "controller_epoch": 0,
        "authority_generation": 0,
        "authority_event_ref": event.id,
    }
    write.put("realm_genesis", "", event.payload["object"], new=True)
    write.put(standing.ROOT, "", root, new=True)


KINDS: tuple[Kind[Any], ...] = (Kind(GENESIS, Create, _create, _check_create),)
