"""`station realm`: creating, listing and describing Realms."""

lazy import shlex

import click

from station.cli import output
from station.cli.common import (
    confirm,
    connected,
    local,
    person_argument,
    realm_argument,
    yes_option,
)
lazy from station.cli.home import Home
lazy from station.cli.session import Session, matching, pick
lazy from station.client import Unreachable
lazy from station.client.client import ALL_HISTORY

JOIN_RULES = click.Choice(["invite", "knock", "public", "closed"])


def _title(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty")
    return text.strip()


@click.group()
def realm() -> None:
    """Create, list and change Realms.

    A Realm is a log with its members and rules. Commands take one by its title, or by its ID or
    the start of it.
    """


@realm.command()
@click.argument("title", type=_title)
@click.option(
    "--join-rule", type=JOIN_RULES, default="invite", show_default=True, help="Who may join."
)
@click.option("--since-join", is_flag=True, help="Hide from members what came before they joined.")
@connected
async def create(session: Session, title: str, join_rule: str, since_join: bool) -> None:
    """Create a Realm that you own."""
    client = await session.connect()
    known = session.home.memory.realms
    here = {id: other.title for id, other in known.items() if other.url == client.url}
    if matching(title, here):
        raise ValueError(f"you already have a Realm called {title!r} here: choose another title")
    history = "since_join" if since_join else ALL_HISTORY
    created = await client.create_realm(title, join_rule=join_rule, history=history)
    session.remember(created, title)
    session.report(
        {"realm_id": created.id, "title": title, "url": client.url},
        f"Created {title}: {created.id}",
        f"Next:  station send {shlex.quote(title)} hello",
    )


@realm.command("list")
@connected
async def list_realms(session: Session) -> None:
    """List your Realms: those at the Station, and those that you have used elsewhere."""
    known = session.home.memory.realms
    found = {id: (r.title, r.url) for id, r in known.items() if session.url in (None, r.url)}
    try:
        client = await session.connect()
        listed = await session.listed(client)
        found = {id: (title, client.url) for id, title in listed.items()} | found
        for info in await client.realms():
            if info.membership == "invite":
                output.note(f"You are invited to {info.title}:  station join {info.id}")
            elif info.membership == "knock":
                output.note(f"You have knocked at {info.id}, and wait for an admin.")
    except Unreachable:
        if session.url or not found:
            raise
    session.listing(("id", "title", "url"), [(id, *rest) for id, rest in found.items()])


@realm.command()
@realm_argument
@connected
async def show(session: Session, realm_name: str) -> None:
    """Describe a Realm."""
    found = await session.realm(realm_name)
    facts = {
        "title": await found.title(),
        "realm_id": found.id,
        "url": found.client.url,
        "governor": found.verifier.governors[-1].service_id,
        "members": len(await found.members.all()),
        "head": await found.head(),
    }
    labels = ("Title", "ID", "Station", "Governor", "Members", "Newest position")
    session.facts(facts, zip(labels, facts.values(), strict=True))


@realm.command()
@realm_argument
@click.argument("title", type=_title)
@connected
async def rename(session: Session, realm_name: str, title: str) -> None:
    """Change a Realm's title."""
    found = await session.realm(realm_name)
    profile = await found.row("realm_profile")
    receipt = await found.admin.set_profile(
        title, profile.value.get("summary") if profile else None
    )
    session.remember(found, title)
    session.done(receipt, f"Renamed to {title}")


@realm.command("set")
@realm_argument
@click.option("--join-rule", type=JOIN_RULES, help="Who may join.")
@click.option("--blob-links", type=bool, metavar="on|off", help="Allow `station blob link`.")
@click.option("--frozen", type=bool, metavar="on|off", help="Refuse all writes but removals.")
@connected
async def set_rules(
    session: Session,
    realm_name: str,
    join_rule: str | None,
    blob_links: bool | None,
    frozen: bool | None,
) -> None:
    """Change a Realm's rules."""
    if (join_rule, blob_links, frozen) == (None, None, None):
        raise click.UsageError("Name a rule to change.")
    admin = (await session.realm(realm_name)).admin
    if frozen is False:
        session.done(await admin.unfreeze(), "It takes writes again.")
    if join_rule:
        session.done(await admin.set_join_rule(join_rule), f"The join rule is {join_rule}.")
    if blob_links is not None:
        receipt = await admin.set_policy(direct_download_allowed=blob_links)
        session.done(receipt, f"Blob links are {'on' if blob_links else 'off'}.")
    if frozen:
        session.done(await admin.freeze(), "It is frozen.")


@realm.command()
@realm_argument
@person_argument
@yes_option
@connected
async def transfer(session: Session, realm_name: str, person: str, yes: bool) -> None:
    """Hand root control to a member. You stay, as a writer."""
    found = await session.realm(realm_name)
    if await found.admin.controller() != found.client.key.id:
        raise ValueError("your key does not have root control: `station member list` shows who has")
    heir = await session.person(found, person)
    name = session.who(heir, found)
    if not yes:
        confirm(f"Only {name} could give it back. Hand it over?")
    session.done(await found.admin.transfer(heir), f"Root control is now with {name}.")


@realm.command()
@realm_argument
@connected
async def snapshot(session: Session, realm_name: str) -> None:
    """Print a Realm's signed current state, verified, as JSON."""
    output.dump((await (await session.realm(realm_name)).snapshot()).json)


@realm.command()
@realm_argument
@local
def forget(home: Home, realm_name: str) -> None:
    """Drop what this machine remembers of a Realm. The Realm is untouched."""
    with home.changing() as memory:
        titles = {id: known.title for id, known in memory.realms.items()}
        gone = memory.realms.pop(pick("Realm", realm_name, titles, "station realm list"))
    output.say(f"Forgot {gone.title}")
