"""Every command, from start to exit, in the worlds of the suite `operations`.

Each runs once, in an order that lets one use what another made. Most of the time is start-up.
"""

import json
import re
import shlex
import statistics
import time
from contextlib import AsyncExitStack

import click

from bench.harness import Server
from bench.operations import World, outgrows, peers, prose
from station import Client, Key
from station.cli import main
from station.client import keyfile
from tests.support import process

PASSPHRASE = "only for a benchmark"

# A line that starts with * has ten times the work in the larger world.
RUNNING = """
  key import {tmp}/owner.key
  key new guest
  key list
  key show
  key export {tmp}/copy.key
  name add reader {stranger}
  name list
  token
  trust {station}
  status --data-dir {data}
  config check {config}
  explain {tmp}/event.json
  realm create Neu
* realm list
* realm show {realm}
  realm rename {realm} Größer
  realm set {realm} --join-rule knock
* realm snapshot {realm}
  edit {realm} {message} Grüße
  send {realm} Grüße
  send {realm} --file {tmp}/large.txt
* send {realm} --lines --file {tmp}/lines.txt
  log {realm} --last 20
* log {realm} --json
  redact {realm} {large} --yes
  record add {realm} note title=Größe
  record set {realm} {task} done:=true
  record show {realm} {task}
* record list {realm} task --sort title
  record delete {realm} {task} --yes
  blob put {realm} {tmp}/large.txt
* blob list {realm}
  blob get {realm} {blob} --output {tmp}/blob
  blob link {realm} {blob}
  blob delete {realm} {blob} --yes
  invite {realm}
  invite {realm} {guest}
  join {realm} --key {tmp}/guest.key
* member list {realm}
  grant give {realm} {guest} ak.realm.profile
* grant list {realm}
  grant revoke {realm} {grant}
  circle create {realm} Kreis
  circle add {realm} Kreis {guest}
  circle members {realm} Kreis
* circle list {realm}
  circle remove {realm} Kreis {guest}
  leave {realm} --yes --key {tmp}/guest.key
  member admit {realm} {knocker}
  member replace-key {realm} {knocker} {stranger}
  member remove {realm} {deep}
  member ban {realm} {guest}
  member unban {realm} {guest}
  name remove reader
  usage {realm}
  retention {realm} --settle-above 80
* checkpoint {realm} {tmp}/heads --data-dir {data}
* export {realm} {tmp}/archive --data-dir {data}
* verify {tmp}/archive
* verify --data-dir {data}
* backup {tmp}/backup --data-dir {data}
* restore {tmp}/backup --data-dir {tmp}/restored
* import {tmp}/archive --data-dir {tmp}/restored
* mirror add {realm} --from {station} --data-dir {other}
  mirror list --data-dir {other}
  mirror evidence {realm} --data-dir {other}
* mirror remove {realm} --yes --data-dir {other}
* successor {realm} --title Nachfolger
* settle {realm}
* prune {realm} --before {head} --yes
  handoff {realm} --cancel --data-dir {data}
* handoff {realm} --to {peer} --data-dir {data}
  realm transfer Secret {member} --yes
  recovery setup Neu {tmp}/recovery.key
  recovery use Neu {tmp}/recovery.key --yes --key guest
  realm forget Neu
"""
# The restored Station takes the place of the first.
RESTORED = """
* mirror catch-up {realm} --from {peer} --data-dir {tmp}/restored
* reopen --all --yes --data-dir {tmp}/restored
"""


def names(command=main, path=()):
    if not isinstance(command, click.Group):
        return [" ".join(path)]
    context = click.Context(command)
    below = ((name, command.get_command(context, name)) for name in command.list_commands(context))
    return [found for name, one in below for found in names(one, (*path, name))]


def check_coverage():
    lines = [line[2:] + " " for line in (RUNNING + RESTORED).splitlines()] + ["serve "]
    missing = [name for name in names() if not any(x.startswith(name + " ") for x in lines)]
    assert not missing, missing


def milliseconds(*args, env=None):
    started = time.perf_counter()
    result = process.run(*args, env=env, timeout=600)
    assert result.returncode == 0, (args, result.stderr)
    return (time.perf_counter() - started) * 1000


async def prepare(served, other, n):
    """The files that the commands read, and the values of their blanks."""
    tmp, guest, knocker = served.data_dir.parent, Key.generate(), Key.generate()
    async with AsyncExitStack() as stack:
        world = await World().build(stack, served, other, n)
        realm = world.realm
        await realm.admin.set_join_rule("knock")
        client = await stack.enter_async_context(Client(served.url, knocker))
        await client.knock(realm.members.link())
        others = await world.seat.scope.members.all()
        member = next(one for one in others if one.id != world.client.key.id)
        grant = await realm.grants.give(world.deep.client.key, "ak.realm.profile")
    keyfile.save(tmp / "owner.key", world.client.key, PASSPHRASE)
    keyfile.save(tmp / "guest.key", guest, PASSPHRASE)
    (tmp / "event.json").write_text(json.dumps(world.message.view["event"]))
    (tmp / "large.txt").write_text(prose(256 * 1024))
    (tmp / "lines.txt").write_text("\n".join(prose() for _ in range(10 * n)))
    return {
        "tmp": tmp,
        "data": served.data_dir,
        "config": served.config,
        "station": served.service_id,
        "other": other.data_dir,
        "peer": other.service_id,
        "realm": realm.id,
        "message": world.message.message_id,
        "large": world.large.message_id,
        "head": world.large.position,
        "task": world.task.id,
        "blob": world.blob.ref,
        "grant": grant.object_id("grant"),
        "deep": world.deep.client.key.did,
        "member": member.id,
        "guest": guest.did,
        "knocker": knocker.did,
        "stranger": Key.generate().did,
    }


async def measure(n):
    with peers() as (served, other):
        blanks, figures = await prepare(served, other, n), {}
        env = {
            "STATION_HOME": blanks["tmp"] / "home",
            "STATION_URL": served.url,
            "STATION_PASSPHRASE": PASSPHRASE,
        }

        def time_all(script):
            for line in filter(None, script.splitlines()):
                words = [word.format(**blanks) for word in shlex.split(line[2:])]
                figures[line] = milliseconds(*words, env=env)

        time_all(RUNNING)
        served.stop()
        flags = ("--config", served.config)
        with Server(blanks["tmp"] / "restored", *flags, listen=served.listen) as restored:
            figures["  serve, until it is ready"] = restored.ready_seconds * 1000
            time_all(RESTORED)
    return figures


async def run(run):
    check_coverage()
    usual = await measure(1 if run.quick else 10)
    large = usual if run.quick else await measure(100)
    print(f"  {'ms':<46} {'usual':>7} {'x10':>7}  growth  job")
    flagged = 0
    for line, taken in usual.items():
        job = 10 if line.startswith("*") else 1
        flagged += (flag := outgrows(job, taken, large[line]))
        shown = re.sub(r"\{tmp\}/| \{realm\}| --data-dir \S+| --yes", "", line[2:])
        figures = f"{taken:7.0f} {large[line]:7.0f} {large[line] / taken:7.1f} {job:4}"
        print(f"  {shown:<46.46} {figures}{' OUTGROWS IT' * flag}")
    run.report("Commands that grow faster than their job", flagged, under=1)

    helps = {
        name: statistics.median(milliseconds(*name.split(), "--help") for _ in range(3))
        for name in ["", *(["send"] if run.quick else sorted({x.split()[0] for x in names()}))]
    }
    run.report("`--help`", helps[""], "ms", under=150)
    slowest = max(helps, key=helps.get)
    run.report("The slowest `--help`", helps[slowest], "ms", under=150, note=slowest)
