"""`station recovery`: root control on a key that stays offline."""

from pathlib import Path

import click

from station.cli.common import FILE, NEW_FILE, confirm, connected, realm_argument, yes_option
lazy from station.cli.home import passphrase
lazy from station.cli.session import Session
lazy from station.client import keyfile
lazy from station.realm.actions import OWNER
lazy from station.wire.keys import Key, did_of


@click.group()
def recovery() -> None:
    """Keep a Realm safe from the loss or theft of your key.

    Root control cannot be revoked, so it is best kept on a key that you never carry. To act as
    that key for any other command, pass --key ./FILE.
    """


@recovery.command()
@realm_argument
@click.argument("file", type=NEW_FILE)
@connected
async def setup(session: Session, realm_name: str, file: Path) -> None:
    """Move root control to a recovery key in FILE.

    FILE is made under a passphrase, or is one from another Realm's set-up. Your own key stays an
    owner, by a grant that the recovery key can take away.
    """
    realm = await session.realm(realm_name)
    if await realm.admin.controller() != realm.client.key.id:
        raise ValueError("your key does not have root control of this Realm, so cannot move it")
    if file.exists():
        spare = keyfile.load(file, passphrase)
    else:  # On disk before anything depends on it.
        keyfile.save(file, spare := Key.generate(), passphrase(new=True))
    if spare.id == realm.client.key.id:
        raise ValueError(f"{file} holds your everyday key: name a new file")
    found = await realm.members.get(spare)
    if found is None or found.membership != "join":
        await realm.members.invite(spare, "reader")
        await (await session.connect(realm.client.url, key=spare)).join(realm.id)
    await realm.admin.transfer(spare, keep="owner")
    with session.home.changing() as memory:
        memory.names.setdefault("recovery", spare.id)
    session.report(
        {"realm_id": realm.id, "controller": spare.did},
        f"Root control is now on the key in {file}. Take that file off this machine.",
        "If your key is ever lost, run on the new machine:",
        f"  station recovery use {realm.id} FILE --url {realm.client.url}",
    )


@recovery.command()
@realm_argument
@click.argument("file", type=FILE)
@click.option("--lost", metavar="PERSON", help="The key to replace. [default: the one owner]")
@yes_option
@connected
async def use(session: Session, realm_name: str, file: Path, lost: str | None, yes: bool) -> None:
    """Ban your lost key, and give its rights to this machine's."""
    mine_name, mine = session.key_name, session.home.key(session.key_name)
    session.key_name = str(file.absolute())
    realm = await session.realm(realm_name)
    if lost:
        old = await session.person(realm, lost)
    else:
        owners = [
            member.id
            for member in await realm.members.all()
            if member.id != mine.id
            and any(OWNER in held.actions for held in await realm.grants.of(member))
        ]
        if len(owners) != 1:
            known = ", ".join(map(did_of, owners)) or "there is no other"
            raise ValueError(f"say which key was lost with --lost (owners: {known})")
        old = owners[0]
    if not yes:
        confirm(f"Ban {did_of(old)} and take its rights?")
    await realm.members.replace_key(old, mine)
    regained = await (await session.connect(realm.client.url, key=mine)).realm(realm.id)
    found = await realm.members.get(mine)
    if found is None or found.membership != "join":
        await regained.members.join()
    session.key_name = mine_name
    session.remember(regained, await regained.title())
    with session.home.changing() as memory:
        memory.realms[realm.id].key = session.own_key_name
    session.report({"realm_id": realm.id, "owner": mine.did}, "Your key is an owner again.")
