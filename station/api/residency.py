"""Who may keep things of their own here: Blobs, KeyPackages, mailboxes and push routes."""

from station.api.call import Call
from station.realm import invites, standing
from station.store.realms import Tables
from station.wire.times import millis


async def require_resident(call: Call) -> None:
    """Refuse unless the caller is a creator, or is a member of or invited to a Realm here."""
    if call.is_creator:
        return
    core = call.authority.core
    now = core.clock.now()
    if not await core.read(lambda tables: _belongs(tables, call.peer, now)):
        call.require_creator()


def _belongs(tables: Tables, principal: str, now: int) -> bool:
    for realm in filter(None, map(tables.realm, tables.realms_of(principal))):
        membership = standing.membership(realm.row(standing.MEMBER, principal))
        if membership == "join":
            return True
        invite = None if membership == "ban" else invites.live(realm, principal)
        if invite and millis(invite["expires_at"]) >= now:
            return True
    return False
