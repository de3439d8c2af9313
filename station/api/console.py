"""The operator's console: its files, and the two reports that its page asks for.

Nothing is sampled or kept for it. The page turns counters into rates and holds the history, so a
console that nobody has open costs nothing.
"""

import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from functools import cache, partial
lazy from importlib.resources import files

import msgspec
from aiohttp import web

from station.api.door import Door
from station.api.meter import DURATION_BOUNDS
from station.api.operation import Reply
from station.api.router import parse_query
from station.authority.mirrors import Lag
from station.realm import snapshot
from station.registry import document
from station.store import overview
from station.store.realms import Tables
from station.wire.canonical import Json
from station.wire.schema import Closed
from station.wire.schema import Counter as Count

_ROWS = 8  # Of each table on the page.
_FILES = {
    "/": ("console.html", "text/html"),
    "/console.css": ("console.css", "text/css"),
    "/console.js": ("console.js", "text/javascript"),
    "/plot.js": ("plot.js", "text/javascript"),
    "/show.js": ("show.js", "text/javascript"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)


class _Search(Closed, frozen=True):
    search: str = ""
    skip: Count = 0


async def _file(name: str, media_type: str, door: Door, request: web.BaseRequest) -> Reply:

    body = files(__package__).joinpath("static", name).read_bytes()
    return Reply(body, 200, f"{media_type}; charset=utf-8", {"Content-Security-Policy": _POLICY})


async def pulse(door: Door, request: web.BaseRequest) -> Reply:
    """Counters since the start. It reads no table, so it answers whatever the database does."""
    outcomes = Counter[str]()
    durations = {kind: [0] * (len(DURATION_BOUNDS) + 1) for kind in ("writes", "reads")}
    for (protocol, operation, outcome), series in door.meter.series.items():
        outcomes[outcome] += sum(series.counts)
        if outcome == "ok" and (kind := _timed_as(protocol, operation)):
            durations[kind] = [a + b for a, b in zip(durations[kind], series.counts, strict=True)]
    core, slots, listener = door.authority.core, door.slots, door.listener
    report = {
        "service_id": core.key.id,
        "uptime": time.monotonic() - door.started_at,
        "trouble": "shutting down" if door.draining else core.store.fault,
        "commits": core.sequencer.commits,
        "outcomes": outcomes,
        "duration_bounds": DURATION_BOUNDS,
        "durations": durations,
        "slots": {
            "held": slots.in_flight,
            "most": slots.bound if slots.enabled else None,
            "waiting": slots.waiting,
        },
        "connections": {
            "open": len(listener.connections),
            "most": listener.cap,
            "parked": len(door.parked),
            "refused": listener.refused,
        },
        "storage": {
            "bytes": core.store.writer.database_bytes + core.store.writer.other_bytes(),
            "most": door.settings.storage.max_storage_bytes,
        },
        "refusals": [
            refusal._asdict() | {"about_limit": _about_limits().get(refusal.limit)}
            for refusal in reversed(door.meter.refusals)
        ],
    }
    return Reply(msgspec.json.encode(report))


def _timed_as(protocol: str, operation: str) -> str | None:
    """Long polls and transfers are left out: their time is the client's, not the Station's."""
    if protocol in ("msa", "msa_batch"):
        return "writes"
    return "reads" if protocol == "sca" or operation in ("scan", "get_event") else None


@cache
def _about_limits() -> Mapping[str | None, str]:
    return {
        key: entry["description"]
        for table in document()["tables"].values()
        for key, entry in table["settings"].items()
    }


async def holdings(door: Door, request: web.BaseRequest) -> Reply:
    """The fullest Realms, the largest owners and the mirrors furthest behind."""
    query: _Search = parse_query(request, _Search)

    lags = await door.authority.mirrors.lag()
    lags.sort(key=lambda lag: lag.failure is None)

    def read(tables: Tables) -> Json:
        return {
            "page_rows": _ROWS,
            "budget_bytes": snapshot.ordinary_budget(door.settings),
            "realms": overview.realms(tables, query.search, query.skip, _ROWS),
            "owners": overview.owners(tables, _ROWS),
            "mirrors": [_mirror(tables, lag) for lag in lags[:_ROWS]],
        }

    return Reply(msgspec.json.encode(await door.authority.core.read(read)))


def _mirror(tables: Tables, lag: Lag) -> Json:
    failure = lag.failure and (lag.failure.reason or lag.failure.code)
    return lag._asdict() | {"title": overview.title(tables.realm(lag.realm_id)), "failure": failure}


PAGES: dict[str, Callable[[Door, web.BaseRequest], Awaitable[Reply]]] = {
    **{path: partial(_file, *file) for path, file in _FILES.items()},
    "/ops/pulse": pulse,
    "/ops/holdings": holdings,
}
