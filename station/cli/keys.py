"""`station key` and `station name`: your own keys, and what you call other people's."""

from pathlib import Path

import click

from station.cli import output
from station.cli.common import FILE, NEW_FILE, json_option, local
lazy from station.cli.home import Home, passphrase
lazy from station.client import keyfile
lazy from station.wire.keys import Key, did_of

key_option = click.option(
    "--key", "key_name", envvar="STATION_KEY", metavar="NAME", help="[default: default]"
)


@click.group()
def key() -> None:
    """Show, back up and restore your keys.

    A key is your identity. The first command that needs one makes it, in your user config folder
    or in $STATION_HOME. A passphrase is asked for, or read from $STATION_PASSPHRASE.
    """


@key.command()
@key_option
@local
def show(home: Home, key_name: str | None) -> None:
    """Print your public identity, which others need to invite you."""
    output.say(home.key(key_name).did)


@key.command("list")
@json_option
@local
def list_keys(home: Home, as_json: bool) -> None:
    """List your keys."""
    found = {name: home.key(name).did for name in home.key_names()}
    if as_json:
        output.dump(found)
    else:
        output.table(found.items())


@key.command()
@click.argument("key_name", metavar="NAME")
@local
def new(home: Home, key_name: str) -> None:
    """Make another key, to use with --key NAME."""
    made = Key.generate()
    home.add_key(key_name, made)
    output.say(made.did)


@key.command()
@click.argument("file", type=NEW_FILE)
@key_option
@local
def export(home: Home, file: Path, key_name: str | None) -> None:
    """Save your key to a new FILE, under a passphrase."""
    exported = home.key(key_name)
    keyfile.save(file, exported, passphrase(new=True))
    output.say(f"Saved {exported.did} to {file}. Keep it away from this machine.")


@key.command("import")
@click.argument("file", type=FILE)
@click.option(
    "--as", "key_name", default="default", show_default=True, metavar="NAME", help="Its name here."
)
@local
def import_key(home: Home, file: Path, key_name: str) -> None:
    """Take in a key that was exported. It never replaces another."""
    imported = keyfile.load(file, passphrase)
    if key_name not in home.key_names():
        home.add_key(key_name, imported)
    elif home.key(key_name).id != imported.id:
        raise ValueError(f"another key is named {key_name!r}: import this one with --as NAME")
    output.say(f"Imported {imported.did} as {key_name}")


@click.group()
def name() -> None:
    """Give names to people's keys.

    Names are yours alone, so nobody can take one by claiming it. Commands show them, and take
    one wherever they take a PERSON.
    """


@name.command()
@click.argument("person_name", metavar="NAME")
@click.argument("did", metavar="DID")
@local
def add(home: Home, person_name: str, did: str) -> None:
    """Call the key DID by NAME."""
    home.set_name(person_name, home.person(did))


@name.command()
@click.argument("person_name", metavar="NAME")
@local
def remove(home: Home, person_name: str) -> None:
    """Forget a name."""
    with home.changing() as memory:
        if not memory.names.pop(person_name, None):
            raise ValueError(f"you call nobody {person_name!r}: see `station name list`")


@name.command("list")
@json_option
@local
def list_names(home: Home, as_json: bool) -> None:
    """List the names."""
    found = {name: did_of(core) for name, core in sorted(home.memory.names.items())}
    if as_json:
        output.dump(found)
    else:
        output.table(found.items())
