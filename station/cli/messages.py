"""Sending and changing messages."""

import sys
from collections import deque
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import click

from station.cli import blobs, output
from station.cli.common import FILE, UPLOAD, confirm, in_scope, realm_argument, yes_option
from station.cli.reading import entry_json
lazy from station.cli import inputs
lazy from station.cli.session import Session
lazy from station.client import Entry, Scope, Unreachable
lazy from station.wire.event import Event

message_argument = click.argument("message", metavar="MESSAGE")


@click.command()
@realm_argument
@click.argument("words", metavar="[TEXT]...", nargs=-1)
@click.option("-f", "--file", type=FILE, metavar="FILE", help="Read from FILE.")
@click.option("--lines", is_flag=True, help="Send each line as a message. Blank ones are skipped.")
@click.option(
    "--jsonl",
    is_flag=True,
    help='Send each line, a JSON object, as a message\'s fields. Its "text" member is the text.',
)
@click.option(
    "--field", "pairs", multiple=True, metavar="NAME=TEXT", help="Add a field. Also NAME:=JSON."
)
@click.option("--reply-to", metavar="MESSAGE", help="The position or ID of the message answered.")
@click.option("--attach", multiple=True, type=UPLOAD, metavar="FILE", help="Upload and attach it.")
@in_scope
async def send(
    session: Session,
    scope: Scope,
    words: tuple[str, ...],
    file: Path | None,
    lines: bool,
    jsonl: bool,
    pairs: tuple[str, ...],
    reply_to: str | None,
    attach: tuple[Path, ...],
) -> None:
    """Commit a message, or many in order.

    The text is the arguments, or else --file, or else standard input. Each receipt, a position
    and an Event ID, is printed once it has been verified.

    \b
      station send Notes "hello"
      station send Notes "the plan" --attach plan.pdf
      tail -f app.log | station send Audit --lines
      station send Audit --jsonl --file events.jsonl
    """
    if words and (file or lines or jsonl):
        raise click.UsageError(
            "With --file, --lines or --jsonl, give no TEXT; name a file with -f."
        )
    if lines + jsonl + bool(attach) > 1:
        raise click.UsageError("Choose one of --lines, --jsonl and --attach.")
    if attach and not file:
        words = words or (", ".join(click.format_filename(path.name) for path in attach),)
    options: dict[str, Any] = {"fields": inputs.parse_fields(pairs)}
    if reply_to:
        options["reply_to"] = await find_message(scope, reply_to)
    source = file or inputs.STDIN
    if not words and source == inputs.STDIN and sys.stdin.isatty():
        output.note("Reading from the keyboard. Ctrl-D ends (Ctrl-Z, Enter on Windows).")
    if lines or jsonl:
        await _send_lines(session, scope, source, jsonl, options)
        return
    text = " ".join(words) if words else inputs.read_text(source).rstrip()
    if not text.strip():
        raise ValueError("there is no text to send")
    attachments = [await blobs.upload(scope, path) for path in attach]
    _show_receipt(session, await scope.send(text, attachments=attachments, **options))


async def _send_lines(
    session: Session, scope: Scope, source: Path, jsonl: bool, options: dict[str, Any]
) -> None:

    unanswered: deque[int] = deque()  # Line numbers.

    async def events() -> AsyncIterator[Event]:
        async for number, line in inputs.read_lines(source):
            unanswered.append(number)
            if not jsonl:
                yield await scope.compose(line, **options)
                continue
            fields = inputs.parse_object(line, f"line {number} of {inputs.label(source)}")
            text = fields.pop("text") if isinstance(fields.get("text"), str) else ""
            yield await scope.compose(text, **options | {"fields": options["fields"] | fields})

    count = 0
    try:
        with output.progress(" lines", quiet=sys.stdout.isatty()) as advance:
            async for receipt in scope.submit_many(events()):
                _show_receipt(session, receipt, line=unanswered.popleft())
                advance(1)
                count += 1
    except Exception as error:
        if unanswered:
            known = (
                "has no receipt, yet may have landed"
                if isinstance(error, Unreachable)
                else "was not sent"
            )
            error.add_note(f"line {unanswered[0]} {known}, like those after it")
        error.add_note(f"{count} committed")
        raise


def _show_receipt(session: Session, receipt: Entry, **more: int) -> None:
    session.report(entry_json(receipt) | more, f"{receipt.position} {receipt.event_id}")


async def find_message(scope: Scope, wanted: str) -> str:
    """A message's ID, from its position in the log or from an ID."""
    if not wanted.isdecimal():
        if not wanted.startswith("ak:"):
            raise ValueError(f"{wanted!r} is not a position from `station log`, nor an ID")
        return wanted
    async for entry in scope.history(before=int(wanted) + 1, reverse=True, limit=1):
        if entry.position == int(wanted) and entry.message_id:
            return entry.message_id
    raise ValueError(f"there is no message at position {wanted}: see `station log`")


@click.command()
@realm_argument
@message_argument
@click.argument("words", metavar="TEXT...", nargs=-1, required=True)
@in_scope
async def edit(session: Session, scope: Scope, message: str, words: tuple[str, ...]) -> None:
    """Replace a message's text. The log keeps both.

    MESSAGE is its position in `station log`, or its ID.
    """
    original = await scope.get(await find_message(scope, message))
    kept = [await scope.blobs.info(ref) for ref in original.attachments]
    receipt = await scope.revise(
        original, " ".join(words), fields=original.fields, attachments=kept
    )
    _show_receipt(session, receipt)


@click.command()
@realm_argument
@message_argument
@click.option("--reason", help="Recorded with the redaction.")
@yes_option
@in_scope
async def redact(
    session: Session, scope: Scope, message: str, reason: str | None, yes: bool
) -> None:
    """Erase a message for good. Its Commit stays.

    MESSAGE is its position in `station log`, or its ID.
    """
    original = await scope.get(await find_message(scope, message))
    if not yes:
        confirm(f"Erase {(original.text or '')[:60]!a} for good?")
    _show_receipt(session, await scope.redact(original, reason=reason))
