"""`station explain`: where an Event made elsewhere goes wrong."""

from pathlib import Path

import click

from station.cli import output
from station.cli.common import FILE, json_option
lazy from station.cli import inputs
lazy from station.cli.failures import REFUSED, explained
lazy from station.realm.diagnosis import Diagnosis, diagnose
lazy from station.registry import defaults
lazy from station.wire.schema import plain


@click.command()
@click.argument("file", type=FILE)
@json_option
def explain(file: Path, as_json: bool) -> None:
    """Show where an Event fails, and the bytes to hash and sign.

    FILE (- for standard input) holds an Event, a request that submits some, or a scanned page,
    or one of those a line, as from `station log --json`. No Station is asked, so what depends on a
    Realm's state, such as grants, is not checked. The exit status is 1 if any Event fails.
    """
    with explained():
        diagnoses = diagnose(_as_one(inputs.read_text(file)).encode(), defaults().limits)
    for number, diagnosis in enumerate(diagnoses):
        if as_json:
            output.dump(plain(diagnosis))
        else:
            output.say(*[""] * bool(number), *_lines(diagnosis))
    if any(diagnosis.failed_at for diagnosis in diagnoses):
        raise click.exceptions.Exit(REFUSED)


def _as_one(text: str) -> str:
    """JSON Lines as one array, and any other text as it is."""
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if len(lines) > 1 and all(line[0] + line[-1] == "{}" for line in lines):
        return "[" + ",\n".join(lines) + "]"
    return text


def _lines(diagnosis: Diagnosis) -> list[str]:
    place = "" if diagnosis.where == "$" else f" at {diagnosis.where}"
    verdict = f"fails at the stage {diagnosis.failed_at!r}" if diagnosis.failed_at else "is valid"
    lines = [f"The Event{place} {verdict}.", ""]
    for stage in diagnosis.stages:
        lines.append(f"  {stage.name:<10}{stage.outcome}")
        if problem := stage.problem:
            lines[-1] += f"  {problem['type'].rpartition('/')[2]}: {problem['detail']}"
        if stage.hint:
            lines.append(f"  {'':<10}hint    {stage.hint}")
    expected = {
        "Canonical bytes, without event_id and producer_proof": diagnosis.canonical,
        "Expected event_id": diagnosis.event_id,
        "Expected event_digest": diagnosis.event_digest,
        "Expected binding": diagnosis.binding,
        "Expected signing input": diagnosis.signing_input,
    }
    for title, text in expected.items():
        if text is not None:
            escaped = " (control characters are escaped here; --json has them exactly)"
            lines += ["", f"{title}{escaped * (output.plain(text) != text)}:", text]
    return lines
