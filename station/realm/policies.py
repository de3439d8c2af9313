"""A Realm's profile and policies. Each is one row, restated whole."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType, field

from station.realm import joining, standing
from station.realm.kind import Attempt, Kind, Write
from station.realm.state import State
from station.wire import schema
from station.wire.refusal import precondition, stale
from station.wire.schema import Closed

PROFILE = "realm_profile"
HISTORY_ACCESS = "realm_history_access"

Title = Annotated[str, Meta(min_length=1)]
Word = Annotated[str, schema.form("[a-z][a-z0-9_]{0,63}", "a lowercase word like invite_only")]


class Profile(Closed, frozen=True):
    schema_: Literal["ak.schema.realm_profile.v1"] = field(name="schema")
    title: Title
    summary: str | UnsetType = UNSET


class Bundle(Closed, frozen=True):
    policy_revision: schema.Counter
    federation_policy: Word
    join_policy: joining.JoinPolicy | UnsetType = UNSET
    direct_download_allowed: bool | UnsetType = UNSET


class Rule(Closed, frozen=True):
    value: standing.JoinRule


class HistoryChange(Closed, frozen=True):
    before: standing.HistoryAccess | None = field(name="from")
    to: standing.HistoryAccess


class Discoverability(Closed, frozen=True):
    discoverability: Word


class Discovery(Closed, frozen=True):
    value: Discoverability


class Alias(Closed, frozen=True):
    alias: Title


class Services(Closed, frozen=True):
    services: list[Any]


def title_of(state: State) -> str:
    return str(state.value(PROFILE, default={}).get("title", ""))


def _check_bundle(attempt: Attempt, payload: Bundle) -> None:
    bundle = attempt.event.payload
    if "join_policy" in bundle:
        joining.check_policy(bundle["join_policy"], attempt.settings.limits)
    following = attempt.state.value(joining.BUNDLE, default={}).get("policy_revision", 0) + 1
    if payload.policy_revision != following:
        fault = "gap" if payload.policy_revision > following else "rollback"
        raise precondition(f"policy_revision_{fault}", f"policy_revision must be {following}")
    joining.check_pairing(joining.rule(attempt.state), bundle)


def _check_rule(attempt: Attempt, payload: Rule) -> None:
    joining.check_pairing(payload.value, attempt.state.value(joining.BUNDLE))


def _check_history(attempt: Attempt, payload: HistoryChange) -> None:
    current = attempt.state.value(HISTORY_ACCESS)
    if payload.before != current:
        raise stale(f"from must be the current history access, {current or 'null'}")


def _set_history(write: Write, payload: HistoryChange) -> None:
    write.put(HISTORY_ACCESS, "", payload.to)
    write.state.edit(write.event.realm_id).since_join = payload.to == "since_join"


def _restated(
    name: str,
    shape: type[Any],
    check: Callable[[Attempt, Any], None] | None = None,
    member: str | None = None,
) -> Kind[Any]:
    """The kind whose row holds its payload, or one member of it."""

    def apply(write: Write, payload: Any) -> None:
        stated = write.event.payload
        write.put(f"realm_{name}", "", stated[member] if member else stated)

    return Kind(f"ak.realm.{name}", shape, apply, check, governance=True)


KINDS: tuple[Kind[Any], ...] = (
    _restated("profile", Profile),
    _restated("policy_bundle", Bundle, _check_bundle),
    _restated("join_rule", Rule, _check_rule, "value"),
    _restated("discovery", Discovery, member="value"),
    _restated("alias", Alias),
    _restated("plaintext_visible_services", Services),
    Kind("ak.realm.history_access", HistoryChange, _set_history, _check_history, governance=True),
)
