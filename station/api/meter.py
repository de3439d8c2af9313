"""Counts of requests, kept as plain numbers until someone asks, and the latest refusals."""

import time
from bisect import bisect_left
from collections import defaultdict, deque
from typing import NamedTuple

from station.wire.refusal import Refusal

DURATION_BOUNDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


def outcome_of(status: int) -> str:
    if status < 400:
        return "ok"
    otherwise = "client_error" if status < 500 else "server_error"
    return {429: "rate_limited", 503: "overloaded"}.get(status, otherwise)


class Series:
    def __init__(self) -> None:
        self.counts = [0] * (len(DURATION_BOUNDS) + 1)  # Between bounds, not cumulative.
        self.seconds = 0.0


class RecentRefusal(NamedTuple):
    """A refusal without its detail, which may quote what the caller sent."""

    at: int  # Unix milliseconds.
    operation: str
    peer: str
    status: int
    code: str
    reason: str | None
    limit: str | None


class Meter:
    def __init__(self, remembered: int) -> None:
        # By protocol, operation and outcome.
        self.series: defaultdict[tuple[str, str, str], Series] = defaultdict(Series)
        self.refusals: deque[RecentRefusal] = deque(maxlen=remembered)

    def count(self, labels: tuple[str, str, str], seconds: float) -> None:
        series = self.series[labels]
        series.counts[bisect_left(DURATION_BOUNDS, seconds)] += 1
        series.seconds += seconds

    def remember(self, operation: str, peer: str, refusal: Refusal) -> None:
        cause = (refusal.status, refusal.code.value, refusal.reason, refusal.limit)
        self.refusals.append(RecentRefusal(time.time_ns() // 1_000_000, operation, peer, *cause))
