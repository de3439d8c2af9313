"""Fixtures that give tests a real Station. pytest finds them once the package is installed.

Every run of pytest imports this module, so the Station itself is imported at first use.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from typing import Any
lazy from http.client import HTTPConnection

import pytest

lazy from station.ephemeral import EphemeralStation
lazy from station.server import Station
lazy from station.wire.refusal import Refusal


class Peer:
    """An ephemeral Station on a thread of its own, so plain and async tests can both call it."""

    def __init__(self, station: Station) -> None:
        self.url = station.url
        self.ops_url = station.ops_url
        self.service_id = station.service_id

    def inject(self, kind: str, **options: Any) -> None:
        """Add a fault, such as `inject("rate_limited", count=2, retry_after_ms=10)`."""
        self._call("PUT", "faults", {"faults": [*self.pending_faults(), {"kind": kind, **options}]})

    def pending_faults(self) -> list[dict[str, Any]]:
        """The faults that have yet to happen."""
        return list(self._call("GET", "faults")["faults"])

    def clear_faults(self) -> None:
        self._call("PUT", "faults", {"faults": []})

    def set_clock(self, now: datetime | str | None) -> None:
        """Stop the clock at a time, by default in UTC, or with None let it run."""
        if now is not None:
            moment = datetime.fromisoformat(now) if isinstance(now, str) else now
            moment = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
            now = moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        self._call("PUT", "clock", {"now": now})

    def advance_clock(self, seconds: float) -> None:
        """Move the clock ahead, and stop it there."""
        self._call("PUT", "clock", {"advance_ms": round(seconds * 1000)})

    def _call(self, method: str, name: str, body: object = None) -> Any:
        with closing(HTTPConnection(self.url.removeprefix("http://"))) as connection:
            data = None if body is None else json.dumps(body)
            connection.request(method, f"/_station/dev/{name}", data)
            response = connection.getresponse()
            answer = json.load(response)
        if response.status != 200:
            raise Refusal.from_problem(answer)
        return answer


@pytest.fixture
def make_ephemeral_station() -> Iterator[Callable[..., Peer]]:
    """`make_ephemeral_station(seed=1, overrides={"limits": {...}})` starts one for this test."""
    with ExitStack() as stack:
        yield lambda **options: Peer(stack.enter_context(EphemeralStation.background(**options)))


@pytest.fixture
def ephemeral_station(make_ephemeral_station: Callable[..., Peer]) -> Peer:
    """A new, empty Station with the default settings, whose clock and faults the test controls."""
    return make_ephemeral_station()
