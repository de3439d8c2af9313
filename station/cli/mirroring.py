"""`station mirror`: keeping copies of a peer's Realms, and catching up from them."""

from typing import Any
lazy import asyncio
lazy from collections.abc import Collection

import click

from station.cli import output
from station.cli.common import confirm, json_option, yes_option
from station.cli.operating import operated
from station.cli.proofs import counted
lazy from station.cli.session import pick, short
lazy from station.client import Client
lazy from station.wire.bundle import EVIDENCE
lazy from station.wire.refusal import Refusal

MIRRORS = "/_station/operator/mirrors"
POLL_SECONDS = 0.2

_realms_argument = click.argument("names", metavar="[REALM]...", nargs=-1)
_peer_option = click.option(
    "--from", "peer", metavar="PEER", required=True, help="The ID or URL of one of access.peers."
)


@click.group()
def mirror() -> None:
    """Keep verified copies of another Station's Realms."""


@mirror.command()
@_realms_argument
@_peer_option
@operated
async def add(client: Client, names: tuple[str, ...], peer: str) -> None:
    """Mirror Realms of a peer from now on: all that it has, unless some are named."""
    here = await _held(client)
    titles = await _offered(client, peer)
    own = {id for id in here if here[id]["standing"] != "mirror"}
    chosen = [find(name, titles) for name in names] or [id for id in titles if id not in own]
    await _follow(client, chosen, peer)
    here = await _held(client)
    for realm_id in chosen:
        output.say(f"Mirroring {titles[realm_id]}: {here[realm_id]['commits']:,} Commits")
    if not chosen:
        output.say("That peer has no Realm to mirror.")


@mirror.command("catch-up")
@_realms_argument
@_peer_option
@operated
async def catch_up(client: Client, names: tuple[str, ...], peer: str) -> None:
    """After a restore, take back from a mirror what the backup lacked.

    It does so for every restored Realm that the mirror has, unless some are named. Name one
    that is newer than the backup to get it back too. They stay read-only until `station reopen`.
    """
    before, titles = await _held(client), await _offered(client, peer)
    restored = [id for id in before if before[id]["standing"] == "restored"]
    chosen = [find(name, titles) for name in names] or [id for id in restored if id in titles]
    await _follow(client, chosen, peer)
    after = await _held(client)
    for realm_id in chosen:
        gained = after[realm_id]["commits"] - before.get(realm_id, {}).get("commits", 0)
        standing = after[realm_id]["standing"]
        output.say(f"{titles[realm_id]}: {counted(gained, 'Commit')} recovered ({standing})")
    if not names:
        for realm_id in set(restored) - titles.keys():
            output.note(f"{before[realm_id]['title']}: that peer has no copy of it")
        for realm_id in titles.keys() - before.keys():
            output.note(f"{titles[realm_id]}: only that peer has it; name it to get it back")
    if chosen:
        output.note("If no copy anywhere has more, run `station reopen`.")
    else:
        output.say("There is no restored Realm to catch up from that peer.")


@mirror.command("list")
@json_option
@operated
async def list_(client: Client, as_json: bool) -> None:
    """Show what this Station mirrors, who mirrors it, and how far behind each is."""
    found = await client.call("GET", MIRRORS)
    if as_json:
        output.dump(found)
        return
    realms = {realm["realm_id"]: realm for realm in found["realms"]}
    rows = [
        (
            realms.get(lag["realm_id"], {}).get("title", ""),
            short(lag["realm_id"]),
            "to" if lag["role"] == "mirror" else "from",
            lag["peer"].rpartition(":")[2],
            f"{lag['behind']:,}",
            "never" if lag["silent_ms"] is None else f"{output.span(lag['silent_ms'] / 1000)} ago",
            lag["failure"]["detail"] if lag["failure"] else "",
        )
        for lag in found["mirrors"]
    ]
    if rows:
        output.table(rows, ("Realm", "ID", "", "Peer", "Behind", "Heard", ""))
    else:
        output.say("Nothing is mirrored to or from this Station.")
    for realm in realms.values():
        if realm["standing"] == "forked":
            output.say(f"{realm['title']} is frozen by a fork: see `station mirror evidence`")


@mirror.command()
@click.argument("name", metavar="REALM")
@yes_option
@operated
async def remove(client: Client, name: str, yes: bool) -> None:
    """Stop mirroring a Realm, and delete this Station's copy."""
    found = await client.call("GET", MIRRORS)
    titles = {lag["realm_id"]: "" for lag in found["mirrors"]}
    titles |= {realm["realm_id"]: realm["title"] for realm in found["realms"]}
    realm_id = find(name, titles)
    title = output.plain(titles[realm_id] or realm_id)
    if not yes:
        confirm(f"Delete this Station's copy of {title}?")
    await client.call("DELETE", MIRRORS, params={"realm_id": realm_id}, retry=False)
    output.say(f"Removed {title}")


@mirror.command()
@click.argument("name", metavar="REALM")
@operated
async def evidence(client: Client, name: str) -> None:
    """Print, as JSON, the signed pairs that prove a Realm's log to have forked."""
    realm_id, _ = await find_here(client, name)
    output.dump(await client.call("GET", EVIDENCE, params={"realm_id": realm_id}))


def find(name: str, titles: dict[str, str]) -> str:

    return pick("Realm", name, titles, "station mirror list --json")


async def find_here(client: Client, name: str) -> tuple[str, str]:
    """The ID and the title of a Realm on the operator's Station."""
    titles = {id: realm["title"] for id, realm in (await _held(client)).items()}
    realm_id = find(name, titles)
    return realm_id, titles[realm_id]


async def _held(client: Client) -> dict[str, Any]:
    return {realm["realm_id"]: realm for realm in (await client.call("GET", MIRRORS))["realms"]}


async def _offered(client: Client, peer: str) -> dict[str, str]:
    answer = await client.call(
        "POST", "/_station/operator/peer-realms", {"peer": peer}, retry=False
    )
    return dict(answer["realms"])


async def _follow(client: Client, realm_ids: Collection[str], peer: str) -> None:
    """Start following, and wait until each is level. The Station goes on if this is interrupted."""
    for realm_id in realm_ids:
        await client.call("POST", MIRRORS, {"realm_id": realm_id, "peer": peer})
    wanted, shown, reported = set(realm_ids), None, set[str]()
    with output.progress(" Commits") as advance:
        while True:
            found = await client.call("GET", MIRRORS)
            here = sum(realm["commits"] for realm in found["realms"] if realm["realm_id"] in wanted)
            advance(0 if shown is None else here - shown)
            shown = here
            lags = [
                x for x in found["mirrors"] if x["role"] == "source" and x["realm_id"] in wanted
            ]
            for failure in (Refusal.from_problem(x["failure"]) for x in lags if x["failure"]):
                if not failure.retryable:
                    raise failure
                if failure.detail not in reported:
                    reported.add(failure.detail)
                    output.note(f"Waiting: {failure.detail}")
            if all(lag["level"] for lag in lags):
                return
            await asyncio.sleep(POLL_SECONDS)
