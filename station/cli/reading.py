"""`station log`: reading a stream, for people and for programs."""

import sys
from contextlib import aclosing, suppress
from typing import Any
lazy import json

import click

from station.cli import output
from station.cli.common import in_scope, realm_argument
lazy from station.cli.session import Session, short
lazy from station.client import Entry, Scope
lazy from station.wire.refusal import Refusal

_INDENT = "\n" + " " * 8 + "| "  # No line of a message can pass for an entry of its own.
_VERBS: dict[str | None, str] = {"ak.message.revise": "edits", "ak.message.redact": "redacts"}


@click.command()
@realm_argument
@click.option("-n", "--last", type=click.IntRange(min=0), metavar="N", help="Only the newest N.")
@click.option(
    "--after", type=click.IntRange(min=0), metavar="POSITION", help="Only what follows it."
)
@click.option("-a", "--all", "everything", is_flag=True, help="Every Event, not only messages.")
@click.option("-f", "--follow", is_flag=True, help="Go on printing as they come, until Ctrl-C.")
@in_scope
async def log(
    session: Session,
    scope: Scope,
    last: int | None,
    after: int | None,
    everything: bool,
    follow: bool,
) -> None:
    """Print a Realm's messages, verifying each.

    Every signature and every link of the chain is checked on the way. With --json each line is
    one entry, with its signed Commit and Event. --follow outlasts a restart of the Station.
    """

    def wanted(entry: Entry) -> bool:
        return everything or (entry.kind or "").startswith("ak.message.")

    if last is None:
        with output.progress(" entries", quiet=sys.stdout.isatty()) as advance:
            async for entry in scope.history(after=after):
                advance(1)
                after = entry.position
                if wanted(entry):
                    await _show_entry(session, scope, entry)
    else:
        newest: list[Entry] = []
        async with aclosing(scope.history(after=after, reverse=True)) as entries:
            async for entry in entries:
                after = max(after or 0, entry.position)
                if wanted(entry) and last:
                    newest.append(entry)
                if len(newest) == last:
                    break
        for entry in reversed(newest):
            await _show_entry(session, scope, entry)
    if follow:
        async for entry in scope.subscribe(after=-1 if after is None else after):
            if wanted(entry):
                await _show_entry(session, scope, entry)


def entry_json(entry: Entry) -> dict[str, Any]:
    summary = {
        "position": entry.position,
        "event_id": entry.event_id,
        "kind": entry.kind,
        "author": entry.author,
        "committed_at": entry.committed_at,
        "text": entry.text,
        "fields": entry.fields,
    }
    return summary | entry.view


async def _show_entry(session: Session, scope: Scope, entry: Entry) -> None:
    if session.as_json:
        output.dump(entry_json(entry))
        return
    head = click.style(f"{entry.position:>6}  {output.local_time(entry.committed_at)}", dim=True)
    author = click.style(output.plain(session.who(entry.author, scope)), bold=True)
    body = _INDENT.join(map(output.plain, (entry.text or "").replace("\r\n", "\n").split("\n")))
    remarks = [
        click.style(output.plain(remark), dim=True) for remark in await _remarks(scope, entry)
    ]
    output.write("  ".join(filter(None, [head, author, body, *remarks])))


async def _remarks(scope: Scope, entry: Entry) -> list[str]:

    remarks = [json.dumps(entry.fields, ensure_ascii=False)] if entry.fields else []
    if answered := entry.payload.get("reply_to_id"):
        remarks.append(f"(answers {await _position(scope, answered)})")
    elif verb := _VERBS.get(entry.kind):
        remarks.append(f"({verb} {await _position(scope, str(entry.message_id))})")
    elif entry.kind != "ak.message.create":
        remarks.append(f"({entry.kind or 'withheld'})")
    if "encrypted_content" in entry.payload:
        remarks.append("(encrypted)")
    if entry.abridged:
        remarks.append("(only the start of a long text)")
    return remarks + [f"(attached: {short(ref)})" for ref in entry.attachments]


async def _position(scope: Scope, message_id: str) -> int | str:
    """What people know a message by: its position, if they can still read it on this stream."""
    with suppress(Refusal):
        if (found := await scope.get(message_id)).stream == scope.id:
            return found.position
    return message_id
