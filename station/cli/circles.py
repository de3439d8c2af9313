"""`station circle`: private streams inside a Realm."""

from typing import TYPE_CHECKING

import click

from station.cli.common import connected, person_argument, realm_argument
from station.cli.people import MEMBER_COLUMNS, member_row

if TYPE_CHECKING:
    from station.cli.session import Session

circle_argument = click.argument("circle_name", metavar="CIRCLE")


@click.group()
def circle() -> None:
    """Keep a private stream for some of a Realm's members.

    Write to one and read it with --circle, as in `station log Notes --circle Admins`.
    """


@circle.command()
@realm_argument
@click.argument("title")
@click.argument("people", metavar="[PERSON]...", nargs=-1)
@connected
async def create(session: Session, realm_name: str, title: str, people: tuple[str, ...]) -> None:
    """Create a Circle of yourself and these members."""
    realm = await session.realm(realm_name)
    if any(info.title == title for info in await realm.circles.all()):
        raise ValueError(f"you already have a Circle called {title!r} here: choose another title")
    made = await realm.circles.create(title, [await session.person(realm, who) for who in people])
    session.report({"circle_id": made.id, "title": title}, f"Created {title}: {made.id}")


@circle.command("list")
@realm_argument
@connected
async def list_circles(session: Session, realm_name: str) -> None:
    """List the Circles that you can see."""
    found = await (await session.realm(realm_name)).circles.all()
    rows = [(info.id, info.title, info.membership == "join") for info in found]
    session.listing(("id", "title", "joined"), rows)


@circle.command()
@realm_argument
@circle_argument
@connected
async def members(session: Session, realm_name: str, circle_name: str) -> None:
    """List who can read a Circle, and who is knocking."""
    found = await session.circle(await session.realm(realm_name), circle_name)
    people = await found.members() + await found.knocks()
    session.listing(MEMBER_COLUMNS, [member_row(session, found, who) for who in people])


@circle.command()
@realm_argument
@circle_argument
@person_argument
@connected
async def add(session: Session, realm_name: str, circle_name: str, person: str) -> None:
    """Add a member of the Realm. To join an open Circle, add `you`."""
    realm = await session.realm(realm_name)
    found, principal = await session.circle(realm, circle_name), await session.person(realm, person)
    session.done(await found.add(principal), f"Added {session.who(principal, realm)}")


@circle.command()
@realm_argument
@circle_argument
@person_argument
@connected
async def remove(session: Session, realm_name: str, circle_name: str, person: str) -> None:
    """Remove someone. To leave, remove `you`."""
    realm = await session.realm(realm_name)
    found, principal = await session.circle(realm, circle_name), await session.person(realm, person)
    session.done(await found.remove(principal), f"Removed {session.who(principal, realm)}")
