"""Seeing how full a Realm is, and making room in it."""

import click

from station.cli import output
from station.cli.common import confirm, connected, duration, in_scope, realm_argument, yes_option
lazy from station.cli.session import Session
lazy from station.client import Scope
lazy from station.client.values import given

POSITION = click.IntRange(min=0)


@click.command()
@realm_argument
@connected
async def usage(session: Session, realm_name: str) -> None:
    """Show how full a Realm's current state is, and with what."""
    found = await (await session.realm(realm_name)).usage()
    if session.as_json:
        output.dump(found)
        return
    used, budget = found["used_bytes"], found["budget_bytes"]
    output.say(f"{output.size(used)} of {output.size(budget)} used ({used / budget:.1%})", "")
    kinds = sorted(found["by_kind"].items(), key=lambda item: -item[1]["bytes"])
    rows = [(kind, f"{of['rows']:,}", output.size(of["bytes"])) for kind, of in kinds]
    if found["hidden_bytes"]:
        rows.append(("(hidden from you)", "", f"about {output.size(found['hidden_bytes'])}"))
    output.table(rows, ("Kind", "Rows", "Size"))


@click.command()
@realm_argument
@click.option("--before", type=POSITION, metavar="POSITION", help="[default: every message so far]")
@in_scope
async def settle(session: Session, scope: Scope, before: int | None) -> None:
    """Make room without losing history.

    Settled messages leave the current state and stay in the log. They can still be read and
    redacted, but no longer edited or reacted to.
    """
    receipt = await scope.settle(before)
    session.done(receipt, f"Settled before position {receipt.payload['before_position']}")


@click.command()
@realm_argument
@click.option(
    "--before", type=POSITION, metavar="POSITION", required=True, help="The first to keep."
)
@yes_option
@in_scope
async def prune(session: Session, scope: Scope, before: int, yes: bool) -> None:
    """Erase old messages for good."""
    if not yes:
        confirm(f"Erase every message before position {before}?")
    session.done(await scope.prune(before), f"Erased the messages before position {before}")


@click.command()
@realm_argument
@click.option(
    "--settle-above",
    type=click.IntRange(1, 100),
    metavar="PERCENT",
    help="Settle old messages whenever the Realm is this full.",
)
@click.option("--max-age", type=duration, help="Erase messages older than this, such as 90d.")
@click.option("--max-messages", type=click.IntRange(min=1), metavar="N", help="Erase all but N.")
@click.option("--keep-all", is_flag=True, help="Stop erasing: drop both maximums.")
@click.option("--no-settle", is_flag=True, help="Stop settling.")
@yes_option
@connected
async def retention(
    session: Session,
    realm_name: str,
    settle_above: int | None,
    max_age: int | None,
    max_messages: int | None,
    keep_all: bool,
    no_settle: bool,
    yes: bool,
) -> None:
    """Show or change a Realm's standing policy for making room.

    What you do not name stays as it is.
    """
    erasing = given(max_age_seconds=max_age, max_messages=max_messages)
    if (keep_all and erasing) or (no_settle and settle_above):
        raise click.UsageError("These options contradict each other.")
    realm = await session.realm(realm_name)
    current = await realm.retention()
    dropped = ["max_age_seconds", "max_messages"] * keep_all + ["settle_above_percent"] * no_settle
    policy = {name: value for name, value in current.items() if name not in dropped}
    policy |= erasing | given(settle_above_percent=settle_above)
    if policy != current:
        if erasing and not yes:
            confirm("This erases messages for good. Go on?")
        await realm.set_retention(**policy)
    percent, age, most = map(
        policy.get, ("settle_above_percent", "max_age_seconds", "max_messages")
    )
    lines = [
        f"Old messages are settled above {percent}% full." if percent else "Nothing is settled.",
        age and f"Messages older than {output.span(age)} are erased.",
        most and f"All but the newest {most:,} messages are erased.",
        not (age or most) and "Nothing is erased.",
    ]
    session.report(policy, *filter(None, lines))
