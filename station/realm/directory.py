"""What a principal is told of their Realms, of a Realm's Circles, and of someone's grants."""

from station.realm import authorization, grants, invites, lifecycle, policies, standing, visibility
from station.realm.state import Row, State
from station.realm.visibility import Viewer
from station.wire import ids
from station.wire.canonical import Json, dumps

_LAST_BUCKET = 128


def realm(state: State, principal: str) -> Json | None:
    """A Realm that the principal is in, is invited to or has knocked at. Any other is None."""
    row = state.row(standing.MEMBER, principal)
    membership = standing.membership(row)
    invite = invites.live(state, principal) if membership in ("leave", "knock") else None
    if invite:
        actor = {"kind": "account", "account_id": invite["invitee_account_id"]}
        own: Json = {"membership": "invite", "actor_id": actor, "invite": invite}
    elif row and membership in ("join", "knock"):
        own = {"membership": membership, "actor_id": row.selector["actor_id"]}
    else:
        return None
    # Nobody has agreed to a knock yet, so it earns no title.
    title = "" if own["membership"] == "knock" else policies.title_of(state)
    return own | {
        "realm_id": state.realm_id,
        "title": title,
        "state": state.value(standing.HALTED, default=lifecycle.ACTIVE),
    }


def circle(state: State, viewer: Viewer, row: Row) -> Json | None:
    """A Circle in full if it may be seen, else its preview if it offers one, else None."""
    found = row.value
    own = state.row(standing.CIRCLE_MEMBER, standing.circle_key(row.key, viewer.principal))
    joined = viewer.floor(row.key) is not None
    membership = standing.membership(own)
    item = {"circle_id": row.key, "membership": membership}
    if membership == "join" and not joined:
        item["membership"] = "lapsed"
    if viewer.sees(row.key):
        return item | {"circle": found}
    if found["directory_visibility"] != "realm_members" or found["state"] != lifecycle.ACTIVE:
        return None
    preview = {
        "circle_id": row.key,
        "realm_id": state.realm_id,
        "visibility": found["directory_visibility"],
        "color_token": found["display"]["color_token"],
        "symbol": found["display"]["symbol"],
        "join_rule": found["join_rule"],
        "member_count_bucket": bucket(len(visibility.readers(state, row.key))),
    }
    # It covers only what is shown, or it would let a title be tested by guessing.
    return item | {"preview": preview | {"opaque_commitment": ids.digest(dumps(preview))}}


def bucket(count: int) -> str:
    """0, 1, 2-3, 4-7 and so on."""
    if count >= _LAST_BUCKET:
        return f"{_LAST_BUCKET}+"
    if count < 2:
        return str(count)
    low = 1 << count.bit_length() - 1
    return f"{low}-{2 * low - 1}"


def grant(state: State, viewer: Viewer, grant_id: str) -> Json | None:
    """A grant that the viewer may see, holds or issued, and whether its authority still stands."""
    row = state.row(authorization.GRANT, grant_id)
    if row is None or not grants.is_known(viewer, row):
        return None
    standing_now = authorization.lineage(state, row.value) is not None
    return {"grant": row.value, "revision": row.revision, "standing": standing_now}
