"""One run of a command: its key, its Station, and the names that people use for things."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from difflib import get_close_matches
from functools import cached_property
from typing import Any, Self

from station.cli import output
from station.cli.home import DEFAULT_KEY, Home, KnownRealm, short_key
from station.client import Circle, Client, Entry, Realm, Scope, WrongStation
from station.client.connection import station_url
from station.client.people import Member
from station.client.values import clean_text
from station.registry import defaults
from station.wire.ids import TOKEN_CHARS
from station.wire.keys import Key
lazy from station.store import address

SHORT_ID = 10  # The characters of a token that are shown.
_SHORTEST_PREFIX = 4


def _token(typed_id: str) -> str:
    return typed_id.rpartition(":")[2]


def short(typed_id: str) -> str:
    return _token(typed_id)[:SHORT_ID]


def is_whole(kind: str, text: str) -> bool:
    return text[:-TOKEN_CHARS] == f"ak:{kind}:"


def matching(wanted: str, titles: Mapping[str, str]) -> list[str]:
    """The IDs that `wanted` could mean: by title, or else by the start of the ID or its token."""
    wanted = clean_text(wanted)
    start = _token(wanted)
    tests: list[Callable[[str], bool]] = [
        lambda found: found == wanted,
        lambda found: titles[found] == wanted,
        lambda found: titles[found].casefold() == wanted.casefold(),
        lambda found: len(start) >= _SHORTEST_PREFIX and _token(found).startswith(start),
    ]
    return next((ids for test in tests if (ids := list(filter(test, titles)))), [])


def pick(noun: str, wanted: str, titles: Mapping[str, str], listing: str) -> str:
    """The one ID that `wanted` means. `listing` is the command that shows them all."""
    found = matching(wanted, titles)
    if not found:
        close = get_close_matches(wanted, [titles[id] for id in titles if titles[id] != id], n=1)
        advice = f"did you mean {close[0]!r}?" if close else f"see `{listing}`"
        raise ValueError(f"no {noun} matches {wanted!r}: {advice}")
    if len(found) > 1:
        raise ValueError(f"{wanted!r} could be any of {', '.join(map(short, found))}: use its ID")
    return found[0]


class Session:
    def __init__(self, home: Home, url: str | None, key_name: str | None, as_json: bool) -> None:
        self.home = home
        self.url = url and station_url(url)
        self.key_name = key_name
        self.as_json = as_json
        self._opened = AsyncExitStack()
        self._realms: list[Realm] = []

    @cached_property
    def default_url(self) -> str:
        """The one asked for, or else that of this user's own Station, whatever its port."""
        if self.url:
            return self.url

        running = address.find(address.default_data_dir())
        if running and not running.certificate:  # A certificate is for a name, not this address.
            return running.url
        return f"http://{defaults().server.listen}"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._opened.aclose()
        if self._realms:
            self._keep_heads()

    async def connect(
        self, url: str | None = None, *, key: Key | None = None, station_id: str | None = None
    ) -> Client:
        """A client of the Station at `url`, held to its pin, or pinned now on first meeting."""
        url = self.url or url or self.default_url
        pin = self.home.memory.pins.get(url)
        client = Client(url, key or self.home.key(self.key_name), station_id=station_id or pin)
        await self._opened.enter_async_context(client)
        if pin != client.station_id:
            with self.home.changing() as memory:
                pin = memory.pins.setdefault(url, client.station_id)
            if pin != client.station_id:
                raise WrongStation(url, pin, client.station_id)
        return client

    async def realm(self, wanted: str) -> Realm:
        """A Realm by title or ID. Those used before come first, so no newcomer takes a title."""
        known = self.home.memory.realms
        titles = {id: realm.title for id, realm in known.items()}
        here = {id: titles[id] for id in titles if self.url in (None, known[id].url)}
        if matching(wanted, here):
            realm_id = pick("Realm", wanted, here, "station realm list")
            self.key_name = self.key_name or known[realm_id].key
            return await self._open(await self.connect(known[realm_id].url), realm_id)
        client = await self.connect()
        if not is_whole("realm", wanted):
            wanted = pick("Realm", wanted, await self.listed(client), "station realm list")
        realm = await self._open(client, wanted)
        moved_here = realm.verifier.governors[-1].service_id == client.station_id
        if wanted not in known or moved_here:
            self.remember(realm, await realm.title())
        return realm

    async def listed(self, client: Client) -> dict[str, str]:
        """The titles of the Realms that the Station says this key has joined."""
        return {info.id: info.title for info in await client.realms() if info.membership == "join"}

    async def _open(self, client: Client, realm_id: str) -> Realm:
        realm = await client.realm(realm_id)
        known = self.home.memory.realms.get(realm_id)
        if known and known.url == client.url:
            # What an earlier run verified, so that a log that has gone backwards is noticed.
            for commit in known.newest.values():
                realm.verifier.accept(commit)
        self._realms.append(realm)
        return realm

    async def scope(self, realm_name: str, circle: str | None, sidecar: bool) -> Scope:
        if circle and sidecar:
            raise ValueError("choose one of --circle and --sidecar")
        realm = await self.realm(realm_name)
        if circle is not None:
            return await self.circle(realm, circle)
        return await realm.sidecar() if sidecar else realm

    async def circle(self, realm: Realm, wanted: str) -> Circle:
        titles = {info.id: info.title or "" for info in await realm.circles.all()}
        return await realm.circles.get(pick("Circle", wanted, titles, "station circle list"))

    async def person(self, realm: Realm, who: str) -> str:
        """The ID of someone given by name, by key, or as a Realm's listings shorten it."""
        if who == "you":
            return realm.client.key.id
        if who not in self.home.memory.names and who.startswith("z6Mk"):
            present = [Member.of(row).id for row in await realm.rows("member_state")]
            found = [core for core in present if short_key(core) == who]
            if len(found) == 1:
                return found[0]
        return self.home.person(who)

    def remember(self, realm: Realm, title: str) -> None:
        """Let later runs find a Realm by its title, and act as the key that first used it."""
        with self.home.changing() as memory:
            first = KnownRealm(title, realm.client.url, self.own_key_name)
            known = memory.realms.setdefault(realm.id, first)
            known.title, known.url = clean_text(title), realm.client.url
        self._realms.append(realm)

    @property
    def own_key_name(self) -> str:
        """The name of the key in use. A key in a file has none, and is never remembered."""
        return self.key_name if self.key_name in self.home.key_names() else DEFAULT_KEY

    def _keep_heads(self) -> None:
        with self.home.changing() as memory:
            for realm in self._realms:
                if known := memory.realms.get(realm.id):
                    if successor := realm.verifier.successor:  # It proved who it is.
                        known.url = successor.url
                        memory.pins[successor.url] = successor.station_id
                    for stream, commit in realm.verifier.newest.items():
                        kept = known.newest.setdefault(stream, commit)
                        if kept["stream_position"] < commit["stream_position"]:
                            known.newest[stream] = commit

    def who(self, principal: str | None, scope: Scope) -> str:
        if principal == scope.client.key.id:
            return "you"
        if any(principal == governor.service_id for governor in scope.verifier.governors):
            return "station"
        return self.home.name_of(principal) if principal else "-"

    def report(self, value: Any, *lines: object) -> None:
        """A command's result, in whichever form was asked for."""
        if self.as_json:
            output.dump(value)
        else:
            output.say(*lines)

    def done(self, receipt: Entry, *lines: object) -> None:
        """The result of a command that commits one Event."""
        self.report(receipt.view, *lines)

    def facts(self, value: Any, rows: Iterable[Sequence[object]]) -> None:
        """A description: for people, rows of a label and its value."""
        if self.as_json:
            output.dump(value)
        else:
            output.table(rows)

    def listing(self, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        """A table for people, with its IDs cut short, or a JSON array of objects."""
        if self.as_json:
            output.dump([dict(zip(columns, row, strict=True)) for row in rows])
        elif shown := [list(map(_cell, columns, row, strict=False)) for row in rows]:
            output.table(shown, [name.replace("_", " ").upper() for name in columns])
        else:
            output.note("None.")


def _cell(column: str, value: Any) -> str:
    if column == "id":
        return short(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return ", ".join(value) if isinstance(value, list) else "" if value is None else str(value)
