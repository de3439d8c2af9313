"""Commit a git repository's log to a Realm, read it back verified, and compare it with git's.

    python examples/git_history.py PATH/TO/REPOSITORY [--url URL]

Each author gets a key of their own, and signs their own commits. With no --url it runs a Station
of its own in a temporary folder.
"""

import argparse
import asyncio
import base64
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import AsyncExitStack
from itertools import groupby
from typing import NamedTuple

from tqdm import tqdm

from station import Client, Key, Station
from station.client import Realm
from station.client.values import clean_text


class Commit(NamedTuple):
    """As git prints it: bytes, since an old repository may hold anything."""

    hash: bytes
    author: bytes
    date: bytes
    message: bytes


def git_log(repository: str) -> list[Commit]:
    command = ["git", "-C", repository, "log", "--reverse", "-z", "--no-show-signature"]
    command += ["--encoding=UTF-8", "--format=%H%x00%an <%ae>%x00%aI%x00%B"]
    done = subprocess.run(command, stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(done.returncode)  # git has said why.
    parts = done.stdout.split(b"\0")[:-1]
    return [Commit(*parts[start : start + 4]) for start in range(0, len(parts), 4)]


def encode(commit: Commit) -> tuple[str, dict[str, str]]:
    """A message's text and fields. Signed text is NFC, so what is not travels as bytes too."""
    fields = {}
    for name, data in commit._asdict().items():
        fields[name] = clean_text(data.decode(errors="replace"))
        if fields[name].encode() != data:
            fields[f"{name}_base64"] = base64.b64encode(data).decode()
    return fields.pop("message"), fields


def decode(text: str, fields: dict[str, str]) -> Commit:
    def exact(name: str) -> bytes:
        packed = fields.get(f"{name}_base64")
        return base64.b64decode(packed) if packed else (fields | {"message": text})[name].encode()

    return Commit(*map(exact, Commit._fields))


async def store(realm: Realm, commits: list[Commit]) -> dict[bytes, Key]:
    """Send the commits in order, and return each author's key."""
    owner, strand = realm.client, await realm.default_strand()
    keys: dict[bytes, Key] = defaultdict(Key.generate)
    with tqdm(total=len(commits), unit=" commits", disable=None, leave=False) as bar:
        for author, run in groupby(commits, key=lambda commit: commit.author):
            newcomer = author not in keys
            async with Client(owner.url, keys[author], station_id=owner.station_id) as client:
                theirs = await client.realm(realm.id)
                if newcomer:
                    await realm.members.invite(client.key, "reader")
                    await realm.grants.give(client.key, "ak.message.create")
                    await theirs.members.join()
                events = [
                    await theirs.compose(text, fields=fields, strand=strand)
                    for text, fields in map(encode, run)
                ]
                async for _ in theirs.submit_many(events):
                    bar.update()
    return keys


async def load(realm: Realm, keys: dict[bytes, Key]) -> list[Commit]:
    commits = []
    async for entry in realm.history():
        if entry.text is not None:
            commits.append(commit := decode(entry.text, entry.fields))
            if entry.author != keys[commit.author].id:
                sys.exit(f"{commit.hash.decode()} is not signed by its author")
    return commits


async def main(repository: str, url: str | None) -> None:
    commits = git_log(repository)
    async with AsyncExitStack() as stack:
        if url is None:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            url = (await stack.enter_async_context(Station(folder, listen="127.0.0.1:0"))).url
        owner = await stack.enter_async_context(Client(url, Key.generate()))
        realm = await owner.create_realm("Git history")

        started = time.monotonic()
        keys = await store(realm, commits)
        stored = time.monotonic()
        print(f"Stored {len(commits)} commits by {len(keys)} authors in {stored - started:.1f} s")
        if await load(realm, keys) != commits:
            sys.exit("What came back differs from git's log")
        print(f"Read and verified in {time.monotonic() - stored:.1f} s: identical to git's log")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("repository")
    parser.add_argument("--url", help="a running Station to use")
    arguments = parser.parse_args()
    asyncio.run(main(arguments.repository, arguments.url))
