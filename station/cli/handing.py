"""`station handoff`: moving a Realm to another Station for good."""

from pathlib import Path
lazy import asyncio

import click

from station.cli import output
from station.cli.common import connected, realm_argument
from station.cli.mirroring import POLL_SECONDS, find_here
from station.cli.operating import data_dir_option, operator
lazy from station.cli.session import Session
lazy from station.client import Client, Realm
lazy from station.wire.canonical import Json
lazy from station.wire.refusal import Refusal

HANDOFF = "/_station/operator/handoff"
_STEPS = {
    "copying": "Copying it. Writes go on meanwhile.",
    "frozen": "Writes are held while the rest goes over.",
    "signed": "Signed here, so it can no longer be called off.",
}


@click.command()
@realm_argument
@click.option("--to", "peer", metavar="PEER", help="The ID or URL of one of access.peers.")
@click.option("--cancel", is_flag=True, help="Call it off, unless this Station has signed.")
@click.option(
    "--agree",
    is_flag=True,
    help="As the Realm's owner, only agree to a move to the Station with the ID in --to, for its "
    "operator to carry out.",
)
@data_dir_option
@connected
async def handoff(
    session: Session,
    realm_name: str,
    peer: str | None,
    cancel: bool,
    agree: bool,
    data_dir: Path | None,
) -> None:
    """Hand a Realm to another Station.

    Run it beside the old Station. It needs the key of the Realm's owner, unless they have used
    --agree. The two Stations carry on by themselves, across restarts, if it is interrupted; run
    it again to see them finish.
    """
    if cancel == bool(peer) or (cancel and agree):
        raise click.UsageError("Give either --to PEER or --cancel.")
    if agree and peer:
        receipt = await (await session.realm(realm_name)).allow_handoff(peer)
        session.done(receipt, f"The operator may now hand it to {peer}")
        return
    async with operator(data_dir, start=cancel) as station:
        realm_id, title = await find_here(station, realm_name)
        if peer is None:
            await station.call("DELETE", HANDOFF, params={"realm_id": realm_id})
            session.report({"realm_id": realm_id}, f"{title} stays on this Station")
            return
        status = await _finish(station, realm_id, await _start(session, station, realm_id, peer))
        if realm_id in session.home.memory.realms:
            await _open(session, station, realm_id)  # Which follows it, and remembers where to.
        lines = (f"{title} is now governed by {status['governor']}", "This Station mirrors it.")
        session.report(status, *lines)


async def _start(session: Session, station: Client, realm_id: str, peer: str) -> Json:

    asked = {"realm_id": realm_id, "peer": peer}
    try:
        return dict(await station.call("POST", HANDOFF, asked))
    except Refusal as refusal:
        if refusal.reason != "handoff_not_agreed":
            raise
        new = refusal.extra["station_id"]
    try:
        await (await _open(session, station, realm_id)).allow_handoff(new)
    except Refusal as refusal:
        refusal.add_note(
            f"give the owner's key with --key, or have them run: "
            f"station handoff {realm_id} --agree --to {new}"
        )
        raise
    return dict(await station.call("POST", HANDOFF, asked))


async def _open(session: Session, station: Client, realm_id: str) -> Realm:
    """The Realm as the user, at the address that they know it by, or else at the local one."""
    if realm_id not in session.home.memory.realms:
        session.url = session.url or station.url
    return await session.realm(realm_id)


async def _finish(station: Client, realm_id: str, status: Json) -> Json:

    said, copied = set[str](), 0
    with output.progress(" Commits", status["commits"]) as advance:
        while status["to"]:
            problem = status["problem"]
            news = f"Waiting: {problem['detail']}" if problem else _STEPS.get(status["step"])
            if news and news not in said:
                said.add(news)
                output.note(news)
            advance(max(status["copied"] - copied, 0))
            copied = max(status["copied"], copied)
            await asyncio.sleep(POLL_SECONDS)
            status = await station.call("GET", HANDOFF, params={"realm_id": realm_id})
    if status["governor"] != station.station_id:
        return status
    if not status["problem"]:
        raise ValueError("the handoff was called off")
    refusal = Refusal.from_problem(status["problem"])
    refusal.add_note("the handoff was called off, and the Realm stays here")
    raise refusal
