"""Where a principal stands in a Realm, answered by point reads alone.

A principal has at most one account in a Realm, so rows about people are keyed by principal.
"""

from typing import Annotated, Literal

from station.realm.kind import Write
from station.realm.state import Row, State
from station.wire.canonical import Json
from station.wire.refusal import Code, Refusal, precondition
from station.wire.schema import form, principal_of

ROOT = "realm_authority_root"
MEMBER = "member_state"
CIRCLE = "circle"
CIRCLE_MEMBER = "circle_member_state"
SIDECAR = "sidecar"
FOUNDED = "_founded"  # The position of the creator's join.
HALTED = "_halted"  # Present while the Realm takes no ordinary writes, and says why.
_COUNT = "_count"

Membership = Literal["join", "knock", "leave", "ban"]
JoinRule = Literal["public", "invite", "knock", "restricted", "knock_restricted", "closed"]
HistoryAccess = Literal["since_join", "all_history_for_current_members"]
# Randomness in a payload, which keeps a withheld Event from being guessed by its ID.
Salt = Annotated[str, form("[!-~]{1,128}", "1 to 128 ASCII characters with no spaces")]


def membership(row: Row | None) -> str:
    """The state that a Realm's or a Circle's member row records."""
    state: str = row.value["membership"] if row else "leave"
    return state


def member(state: State, principal: str) -> Row | None:
    """The member row of a principal who is in the Realm."""
    row = state.row(MEMBER, principal)
    return row if row is not None and row.json["value"]["membership"] == "join" else None


def controller(state: State) -> str:
    """The principal with root control."""
    return principal_of(state.value(ROOT)["controller_actor_id"])


def circle_key(circle_id: str, principal: str = "") -> str:
    return f"{circle_id} {principal}"


def circle_member(state: State, circle_id: str, joined: Row) -> Row | None:
    """A Realm member's row in a Circle, if it is a join made during their present stay."""
    row = state.row(CIRCLE_MEMBER, circle_key(circle_id, joined.key))
    if row is not None and row.value.get("parent_membership_revision") == joined.revision:
        return row
    return None


def entry(state: State, stream_id: str, joined: Row) -> Row | None:
    """The row by which a Realm member is in a stream."""
    if stream_id == state.realm_id:
        return joined
    if stream_id.startswith("ak:circle:"):
        return circle_member(state, stream_id, joined)
    row = state.row(SIDECAR, stream_id)
    if row is not None and row.value["controller_account_id"]["principal_id"] == joined.key:
        return row
    return None


def is_in(state: State, principal: str, stream_id: str) -> bool:
    """Whether a principal has joined a stream: the Realm, a Circle, or their own Sidecar."""
    joined = member(state, principal)
    return joined is not None and entry(state, stream_id, joined) is not None


def created(state: State, circle_id: str, principal: str) -> bool:
    circle: Json | None = state.value(CIRCLE, circle_id)
    return circle is not None and principal_of(circle["created_by"]) == principal


def require_running(state: State, *, while_frozen: bool = False) -> None:
    """Refuse if the Realm has ended, or, unless `while_frozen`, is frozen or archived."""
    halted = state.value(HALTED)
    if halted == "ended":
        raise precondition("realm_already_terminal", "this Realm has ended, and takes no writes")
    if halted and not while_frozen:
        raise Refusal(Code.REALM_FROZEN, f"this Realm is {halted}, and takes no such write")


def require_active_circle(state: State, circle_id: str) -> None:
    found = state.value(CIRCLE, circle_id)["state"]
    if found != "active":
        raise precondition("circle_not_active", f"this Circle is {found}")


def count(state: State, name: str) -> int:
    """One of the Realm's counters. Each goes by the key of the limit that it is held to."""
    counted: int = state.value(_COUNT, name, 0)
    return counted


def tally(write: Write, name: str, change: int) -> None:
    if change:
        write.put(_COUNT, name, count(write.state, name) + change)
