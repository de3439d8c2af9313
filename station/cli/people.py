"""Letting people in and out of a Realm."""

lazy import shlex

import click

from station.cli import output
from station.cli.common import (
    confirm,
    connected,
    duration,
    person_argument,
    realm_argument,
    yes_option,
)
from station.cli.grants import rights_by_key
lazy from station.cli.session import Session, is_whole, pick
lazy from station.client import Link, Scope
lazy from station.client.connection import station_url
lazy from station.client.people import Member
lazy from station.client.values import given
lazy from station.wire.keys import did_of

MEMBER_COLUMNS = ("name", "state", "key")

role_option = click.option(
    "--role",
    type=click.Choice(["reader", "writer", "admin", "owner"]),
    default="writer",
    show_default=True,
    help="What they may do.",
)
name_option = click.option("--name", "call", metavar="NAME", help="What you will call them.")
reason_option = click.option("--reason", help="Recorded in the log.")


@click.command()
@realm_argument
@click.argument("person", required=False)
@role_option
@name_option
@click.option("--expires", type=duration, help="How long it stays good, such as 12h.")
@click.option("--public-url", metavar="URL", help="The Station's address as they will reach it.")
@connected
async def invite(
    session: Session,
    realm_name: str,
    person: str | None,
    role: str,
    call: str | None,
    expires: int | None,
    public_url: str | None,
) -> None:
    """Print a link to a Realm, for `station join`.

    With PERSON (a name, or the did:key from their `station key show`) that key is invited, and
    the link takes it straight in. Anyone else who has the link can only knock, and waits for
    `station member admit`.
    """
    source = click.get_current_context().get_parameter_source("role")
    if not person and (call or source is click.core.ParameterSource.COMMANDLINE):
        raise click.UsageError("Without PERSON, give --role and --name to `station member admit`.")
    realm = await session.realm(realm_name)
    lifetime = given(expires_in=expires)
    link = realm.members.link(url=public_url and station_url(public_url), **lifetime)
    if person:
        principal = await session.person(realm, person)
        if call:
            session.home.set_name(call, principal)
        await realm.members.invite(principal, role, **lifetime)
        output.note(
            f"Invited {session.who(principal, realm)} as {role}. To get in: station join LINK"
        )
    else:
        await realm.head()  # Only a member's link is worth passing on.
        output.note("Whoever runs `station join LINK` will show in `station member list`.")
    session.report({"link": str(link)}, link)


@click.command()
@click.argument("where", metavar="LINK|REALM")
@connected
async def join(session: Session, where: str) -> None:
    """Join a Realm by a link, or by an invitation."""
    link = Link.parse(where) if "://" in where else None
    url, pin = (link.url, link.station_id) if link else (None, None)
    client = await session.connect(url, station_id=pin)
    mine = {info.id: info for info in await client.realms()}
    realm_id = link.realm_id if link else where
    if not is_whole("realm", realm_id):
        titles = {info.id: info.title for info in mine.values()}
        realm_id = pick("Realm", where, titles, "station realm list")
    standing = mine[realm_id].membership if realm_id in mine else None
    realm = await client.realm(realm_id)
    if standing == "knock" or (link and not standing):
        if not standing:
            await realm.members.knock(link)
        session.report(
            {"realm_id": realm_id, "membership": "knock"},
            "You have knocked, and are in once an admin has run:",
            f"  station member admit {realm_id} {client.key.did}",
        )
        return
    if standing != "join":
        await realm.members.join()
    title = await realm.title()
    session.remember(realm, title)
    key_name = session.own_key_name
    as_key = "" if session.home.memory.realms[realm_id].key == key_name else f" --key {key_name}"
    session.report(
        {"realm_id": realm_id, "membership": "join", "title": title},
        f"You are in {title}.",
        f"Next:  station log {shlex.quote(title)}{as_key}",
    )


@click.command()
@realm_argument
@yes_option
@connected
async def leave(session: Session, realm_name: str, yes: bool) -> None:
    """Leave a Realm and all its Circles."""
    realm = await session.realm(realm_name)
    if not yes:
        confirm("You may need a new invitation to return. Leave?")
    receipt = await realm.members.leave()
    with session.home.changing() as memory:
        if realm.id in memory.realms and memory.realms[realm.id].key == session.own_key_name:
            del memory.realms[realm.id]
    session.done(receipt, "You have left.")


@click.group()
def member() -> None:
    """List, admit, remove and ban members.

    PERSON is a name from `station name`, a did:key, or a key as these commands shorten it.
    """


def member_row(session: Session, scope: Scope, who: Member) -> tuple[str, str, str]:

    states = {"join": "member", "knock": "knocking", "ban": "banned"}
    return session.who(who.id, scope), states[who.membership], did_of(who.id)


@member.command("list")
@realm_argument
@connected
async def list_members(session: Session, realm_name: str) -> None:
    """List the members, those who are knocking, and the banned.

    `station grant list` shows where and until when what they were granted holds.
    """
    realm = await session.realm(realm_name)
    found = [who for state in ("join", "knock", "ban") for who in await realm.members.all(state)]
    rights = await rights_by_key(realm)
    rows = []
    for who in found:
        held = rights.get(who.id, ["reader"]) if who.membership == "join" else []
        rows.append((*member_row(session, realm, who), held))
    session.listing((*MEMBER_COLUMNS, "granted"), rows)


@member.command()
@realm_argument
@person_argument
@role_option
@name_option
@connected
async def admit(
    session: Session, realm_name: str, person: str, role: str, call: str | None
) -> None:
    """Let in someone who has knocked."""
    realm = await session.realm(realm_name)
    principal = await session.person(realm, person)
    found = await realm.members.get(principal)
    if found and found.membership == "join":
        raise ValueError(f"{person} is a member already: add rights with `station grant give`")
    if not found or found.membership != "knock":
        raise ValueError(f"{person} is not knocking: see `station member list`, or invite them")
    if call:
        session.home.set_name(call, principal)
    receipt = await realm.members.admit(principal, role)
    session.done(receipt, f"Admitted {session.who(principal, realm)} as {role}")


@member.command()
@realm_argument
@person_argument
@reason_option
@connected
async def remove(session: Session, realm_name: str, person: str, reason: str | None) -> None:
    """Remove a member, turn down a knock, or withdraw an invitation."""
    realm = await session.realm(realm_name)
    principal = await session.person(realm, person)
    found = await realm.members.get(principal)
    if found and found.membership == "ban":
        raise ValueError(f"{person} is banned, and so is out already")
    if found and found.membership != "leave":
        receipt = await realm.members.remove(principal, reason=reason)
    else:
        receipt = await realm.members.withdraw(principal)
    session.done(receipt, f"Removed {session.who(principal, realm)}")


@member.command()
@realm_argument
@person_argument
@reason_option
@connected
async def ban(session: Session, realm_name: str, person: str, reason: str | None) -> None:
    """Remove someone, and keep their key out."""
    realm = await session.realm(realm_name)
    principal = await session.person(realm, person)
    receipt = await realm.members.ban(principal, reason=reason)
    session.done(receipt, f"Banned {session.who(principal, realm)}")


@member.command()
@realm_argument
@person_argument
@connected
async def unban(session: Session, realm_name: str, person: str) -> None:
    """Lift a ban. They still need a way in."""
    realm = await session.realm(realm_name)
    principal = await session.person(realm, person)
    session.done(await realm.members.unban(principal), f"Unbanned {session.who(principal, realm)}")


@member.command("replace-key")
@realm_argument
@click.argument("old")
@click.argument("new")
@click.option(
    "--keep-issued",
    is_flag=True,
    help="Issue again the grants that OLD passed on. Right if it was lost, wrong if stolen.",
)
@connected
async def replace_key(
    session: Session, realm_name: str, old: str, new: str, keep_issued: bool
) -> None:
    """Ban a member's lost key, and give NEW its rights.

    NEW is invited if it is still outside. It also takes OLD's place in the Circles that you
    share, and OLD's name.
    """
    realm = await session.realm(realm_name)
    old_id, new_id = await session.person(realm, old), await session.person(realm, new)
    left = await realm.members.replace_key(old_id, new_id, keep_issued=keep_issued)
    with session.home.changing() as memory:
        memory.names = {n: new_id if core == old_id else core for n, core in memory.names.items()}
    lines, link = ["The old key is banned, and the new one has its rights."], None
    successor = await realm.members.get(new_id)
    if successor is None or successor.membership != "join":
        link = str(realm.members.link())
        lines.append(f"To get in, they run:  station join {link}")
    if left:
        again = f"station member replace-key {realm.id} {did_of(old_id)} {did_of(new_id)}"
        lines.append(f"Then, to move their Circles, run:  {again}")
    session.report({"link": link, "circles_left": left}, *lines)
