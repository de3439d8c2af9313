"""Reading a stream page by page, held to one unbroken chain."""

import asyncio
from collections.abc import AsyncGenerator

from station.client.errors import Unverified, verifying
from station.client.results import Entry
from station.client.verifier import SCAN, Verifier
from station.wire.canonical import Json
from station.wire.commit import check_follows
from station.wire.refusal import Refusal, violation
from station.wire.schema import stream_of


async def read(
    verifier: Verifier,
    ref: Json,
    start: int | None,
    stop: int | None,
    reverse: bool,
    limit: int | None,
) -> AsyncGenerator[Entry]:
    """The entries between `start` and `stop`. Both are exclusive, and None is the stream's end."""
    connection, held = verifier.connection, verifier.newest.get(stream_of(ref))
    cursor = "before_position" if reverse else "after_position"

    def fetch(position: int | None, wanted: int | None) -> asyncio.Task[Json]:
        most = connection.limits.scan_page_commits
        query = {"realm_id": ref["realm_id"], "stream_ref": ref, "limit": min(wanted or most, most)}
        return asyncio.create_task(connection.call("POST", SCAN, query | {cursor: position}))

    if limit == 0:
        return
    await connection.meet()
    last: Entry | None = None
    coming = fetch(start, limit)
    try:
        while True:
            page = await coming
            with verifying("the page"):
                views = page["committed_events"][:limit]
                limit = limit and limit - len(views)
                more = page["truncated"] and limit != 0
                if more:  # The next page travels while this one is checked.
                    coming = fetch(views[-1]["commit"]["stream_position"], limit)
            entries = await verifier.entries(views)
            with verifying("the page"):
                floor = page.get("readable_floor", {}).get("oldest_position", 0)
                _check_run(entries, ref, last, start, floor, reverse)
            if held and reverse and start is None and entries and not last:
                await _check_reaches(verifier, held, entries[0].position)
            for last in entries:
                if stop is not None and (
                    last.position <= stop if reverse else last.position >= stop
                ):
                    return
                yield last
            if not more:
                break
        if limit == 0:
            return
        end = last.position if last else start
        if reverse:
            if not last:  # An empty page is right only if nothing is known to lie below `start`.
                above = held["stream_position"] + 1 if held else 0
                end = above if start is None else min(start, above)
            if end and end > floor:
                raise Unverified(f"the page stops at position {end}, above the floor")
        elif held:
            await _check_reaches(verifier, held, max(floor - 1, -1 if end is None else end))
            await verifier.confirm(stream_of(ref))  # An empty page shows no Commit to compare.
    except Refusal as refusal:
        if refusal.reason == "position_beyond_head" and held and start is not None:
            await _check_reaches(verifier, held, start - 1)
        raise
    finally:
        if not coming.cancel() and not coming.cancelled():
            coming.exception()  # A page that nobody will read may have failed.


async def _check_reaches(verifier: Verifier, held: Json, position: int) -> None:
    if position < held["stream_position"]:
        await verifier.behind(held)


def _check_run(
    entries: list[Entry],
    ref: Json,
    last: Entry | None,
    start: int | None,
    floor: int,
    reverse: bool,
) -> None:
    if entries and not last:
        first = entries[0].position
        if reverse and start is not None and first >= start:
            raise violation(f"position {first} is not before {start}")
        if not reverse and first != max(floor, 0 if start is None else start + 1):
            raise violation(f"it starts at position {first}, which was not asked for")
    for entry in entries:
        if entry.commit["stream_ref"] != ref:
            raise violation("it holds a Commit of another stream")
        if last:
            earlier, later = (entry, last) if reverse else (last, entry)
            check_follows(later.commit, earlier.position, earlier.commit_id)
        last = entry
