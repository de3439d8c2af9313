"""What the command keeps between runs: keys, pins, known Realms and names for people."""

import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from getpass import GetPassWarning
from pathlib import Path
from typing import Any

import click
import msgspec
from filelock import FileLock
from platformdirs import user_config_path

from station import files
from station.cli import output
from station.client import keyfile
from station.client.values import clean_text
from station.wire import keys
from station.wire.keys import Key

DEFAULT_KEY = "default"
_SHORT_CHARS = 18  # Some 80 bits after the fixed "z6Mk": too many to find a look-alike.


def short_key(principal: str) -> str:
    return principal.removeprefix(keys.CORE_PREFIX)[:_SHORT_CHARS]


def passphrase(*, new: bool = False) -> str:
    """From $STATION_PASSPHRASE, or else from the person."""
    if preset := os.environ.get("STATION_PASSPHRASE"):
        return preset
    try:
        with warnings.catch_warnings(action="ignore", category=GetPassWarning):
            return str(
                click.prompt("Passphrase", hide_input=True, confirmation_prompt=new, err=True)
            )
    except click.Abort:
        if sys.stdin.isatty():
            raise
        raise ValueError("there is nobody to ask: set STATION_PASSPHRASE") from None


class KnownRealm(msgspec.Struct):
    title: str
    url: str
    key: str = DEFAULT_KEY  # The one that created or joined it.
    newest: dict[str, dict[str, Any]] = {}  # Each stream's highest verified Commit.


class Memory(msgspec.Struct):
    pins: dict[str, str] = {}  # URL -> the Station's ID.
    realms: dict[str, KnownRealm] = {}
    names: dict[str, str] = {}  # A person's name -> their key's ID.


class Home:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._path = folder / "known.json"
        self.memory = self._read()

    @classmethod
    def find(cls) -> Home:
        chosen = os.environ.get("STATION_HOME")
        return cls(Path(chosen) if chosen else user_config_path("station-client", appauthor=False))

    @contextmanager
    def changing(self) -> Iterator[Memory]:
        """Read, change and save the memory, safely beside other runs of the command."""
        with self._locked():
            self.memory = self._read()
            before = msgspec.json.encode(self.memory)
            yield self.memory
            if (after := msgspec.json.encode(self.memory)) != before:
                files.write_file(self._path, msgspec.json.format(after))

    def _read(self) -> Memory:
        try:
            return msgspec.json.decode(self._path.read_text("utf-8-sig"), type=Memory)
        except FileNotFoundError:
            return Memory()
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            remedy = "correct it, or delete it to forget every pin, Realm and name"
            raise ValueError(f"{self._path} is damaged ({error}): {remedy}") from None

    def _locked(self) -> FileLock:
        files.make_folder(self.folder)
        return FileLock(self.folder / "lock")

    # Keys

    def key_path(self, name: str) -> Path:
        if not re.fullmatch(r"\w[\w.-]{0,63}", name):
            raise ValueError(f"{name!r} cannot name a key: use letters, digits, '.', '-' and '_'")
        return self.folder / "keys" / f"{name}.key"

    def key_names(self) -> list[str]:
        return sorted(path.stem for path in (self.folder / "keys").glob("*.key"))

    def key(self, name: str | None = None) -> Key:
        """A key by name, or in an exported file. The default one is made on first use."""
        if name and Path(name).name != name:
            return keyfile.load(name, passphrase)
        path = self.key_path(name or DEFAULT_KEY)
        if not path.exists():
            if path.stem != DEFAULT_KEY:
                raise ValueError(f"you have no key {name!r}: see `station key list`")
            with self._locked():
                if not path.exists():
                    keyfile.save(path, Key.generate())
                    output.note(f"Made your key in {path}. Back it up: station key export FILE")
        return keyfile.load(path)

    def add_key(self, name: str, key: Key) -> None:
        path = self.key_path(name)
        with self._locked():
            if path.exists():
                raise ValueError(f"you already have a key named {name!r}: choose another name")
            keyfile.save(path, key)

    # People

    def person(self, who: str) -> str:
        """The ID of someone given by name or by key."""
        if known := self.memory.names.get(clean_text(who)):
            return known
        try:
            return keys.core_of(who.strip())
        except ValueError:
            raise ValueError(
                f"{who!r} is neither a name in `station name list` nor a whole did:key "
                "(`station key show` prints one's own)"
            ) from None

    def set_name(self, name: str, principal: str) -> None:
        name = clean_text(name)
        if not re.fullmatch(r"\w[\w .@'-]{0,63}", name) or name in ("you", "station"):
            raise ValueError(f"{name!r} cannot be a name: use a word or two of your own choosing")
        with self.changing() as memory:
            if memory.names.setdefault(name, principal) != principal:
                raise ValueError(f"{name!r} is another key's name: `station name remove` it first")

    def name_of(self, principal: str) -> str:
        named = (name for name, known in self.memory.names.items() if known == principal)
        return next(named, short_key(principal))
