"""`station grant`: who may write what."""

lazy from difflib import get_close_matches

import click

from station.cli.common import connected, duration, person_argument, realm_argument
lazy from station.cli.session import Session, pick
lazy from station.client import Realm
lazy from station.client.grants import Grant
lazy from station.client.roles import ROLES
lazy from station.realm import actions
lazy from station.realm.grants import REVOKE
lazy from station.realm.kinds import KINDS


@click.group()
def grant() -> None:
    """Give, list and revoke rights. Reading needs none."""


@grant.command()
@realm_argument
@person_argument
@click.argument("rights", metavar="ROLE|ACTION...", nargs=-1, required=True)
@click.option("--expires", type=duration, help="How long it lasts, such as 30d.")
@click.option("--on", multiple=True, metavar="ID", help="Only on this Strand, Circle or object.")
@click.option("--delegable", is_flag=True, help="Let them pass it on.")
@connected
async def give(
    session: Session,
    realm_name: str,
    person: str,
    rights: tuple[str, ...],
    expires: int | None,
    on: tuple[str, ...],
    delegable: bool,
) -> None:
    """Grant a role (writer, admin or owner), or actions.

    \b
      station grant give Notes guest writer --expires 7d
      station grant give Audit script ak.message.create
    """
    realm = await session.realm(realm_name)
    receipt = await realm.grants.give(
        await session.person(realm, person),
        _checked(rights),
        on=on,
        expires_in=expires,
        delegable=delegable,
    )
    session.done(receipt, f"Granted: {receipt.object_id('grant')}")


def _checked(rights: tuple[str, ...]) -> str | tuple[str, ...]:
    """One role, or actions. A Station takes a grant of any action, so a typo would pass unseen."""
    if len(rights) == 1 and rights[0] in ROLES:
        return rights[0]
    known = {*KINDS, actions.OWNER, actions.CIRCLE_MANAGE, actions.CIRCLE_MEMBER_MANAGE}
    known = known.union(actions.AGGREGATES, *actions.AGGREGATES.values())
    for right in rights:
        if right in ROLES:
            raise ValueError(f"{right} is a role: give it in a grant of its own")
        if right not in known:
            close = get_close_matches(right, [*known, *ROLES], n=1)
            advice = f"did you mean {close[0]}?" if close else f"the roles are {', '.join(ROLES)}"
            raise ValueError(f"{right!r} is not a role or an action: {advice}")
    return rights


async def _active(realm: Realm) -> list[Grant]:

    rows = await realm.rows("capability_grant")
    return [Grant(row.value, row.revision, True) for row in rows if row.value["status"] == "active"]


def _summary(actions: list[str]) -> list[str]:
    """The actions, with the widest role among them given by its name."""
    for role, needs in reversed(ROLES.items()):
        if needs and set(needs) <= set(actions):
            return [role, *(action for action in actions if action not in (*needs, REVOKE))]
    return actions


async def rights_by_key(realm: Realm) -> dict[str, list[str]]:
    """What each holder has been given, in all."""
    held: dict[str, dict[str, None]] = {}
    for given in await _active(realm):
        held.setdefault(given.subject, {}).update(dict.fromkeys(given.actions))
    rights = {key: _summary(list(actions)) for key, actions in held.items()}
    return rights | {await realm.admin.controller(): ["root"]}


@grant.command("list")
@realm_argument
@connected
async def list_grants(session: Session, realm_name: str) -> None:
    """List the grants that have not been revoked."""
    realm = await session.realm(realm_name)
    grants = await _active(realm)
    rows = []
    for held in grants:
        ends = [c["expires_at"] for c in held.json.get("constraints", ()) if "expires_at" in c]
        people = [held.subject, held.issuer]
        if not session.as_json:
            people = [session.who(principal, realm) for principal in people]
        rights = held.actions if session.as_json else _summary(held.actions)
        narrower = [target for target in held.on if target != realm.id]
        rows.append((held.id, *people, rights, narrower, min(ends, default=None)))
    session.listing(("id", "to", "from", "rights", "only_on", "until"), rows)


@grant.command()
@realm_argument
@click.argument("wanted", metavar="GRANT")
@click.option("--reason", help="Recorded in the log.")
@connected
async def revoke(session: Session, realm_name: str, wanted: str, reason: str | None) -> None:
    """Take back a grant, and all that were passed on from it.

    GRANT is its ID from `station grant list`.
    """
    realm = await session.realm(realm_name)
    titles = {held.id: held.id for held in await _active(realm)}
    grant_id = pick("grant", wanted, titles, "station grant list")
    session.done(await realm.grants.revoke(grant_id, reason=reason), f"Revoked {grant_id}")
