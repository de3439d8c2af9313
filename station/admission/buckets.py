"""Token buckets, one for each peer and kind of request."""

import time
from typing import Literal

from station.registry import Settings
from station.wire.refusal import Code, Refusal

BucketName = Literal[
    "msa",
    "msa_batch",
    "mta",
    "maa",
    "mma",
    "sda.read",
    "sda.write",
    "sfa.read",
    "sfa.write",
    "sca.read",
    "sca.write",
]

_FIRST_PRUNE = 1024


class Bucket:
    """One budget, for every peer.

    A peer's whole state is the moment at which its bucket will be full again. Once that has
    passed the peer is the same as a new one, and can be forgotten.
    """

    def __init__(self, limit: str, rate: int, burst: int, window: float, max_peers: int) -> None:
        self._limit = limit
        self._burst = burst or rate
        self._token_ns = max(1, int(window * 1e9 / rate))
        self._max_peers = max_peers
        self._prune_at = min(_FIRST_PRUNE, max_peers)
        self._full_at: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._full_at)

    def charge(self, peer: str, cost: int = 1) -> None:
        """Take `cost` tokens, or none."""
        now = time.monotonic_ns()
        full_at = max(now, self._full_at.get(peer, now)) + cost * self._token_ns
        short_ns = full_at - now - self._burst * self._token_ns
        if short_ns > 0:
            raise self._refusal(cost, short_ns)
        self._full_at[peer] = full_at
        if len(self._full_at) > self._prune_at:
            self._prune(now)

    def _refusal(self, cost: int, short_ns: int) -> Refusal:
        if cost > self._burst:
            detail = f"this request costs {cost} tokens and the burst is {self._burst}: split it"
            return Refusal(Code.LIMIT_EXCEEDED, detail, limit=self._limit)
        # The spare millisecond covers a client whose timer rounds down.
        hint = -(-short_ns // 1_000_000) + 1
        detail = f"the rate of {self._limit} is used up; try again in {hint} ms"
        return Refusal(Code.RATE_LIMITED, detail, limit=self._limit, retry_after_ms=hint)

    def _prune(self, now: int) -> None:
        # Among too many peers, forgive those who owe least: new keys are free anyway.
        keep = self._max_peers // 2
        if len(self._full_at) > keep:
            now = max(now, sorted(self._full_at.values())[-keep - 1])
        self._full_at = {peer: at for peer, at in self._full_at.items() if at > now}
        self._prune_at = min(max(_FIRST_PRUNE, 2 * len(self._full_at)), self._max_peers)


def configured(settings: Settings) -> dict[str, Bucket]:
    """The buckets that are on, by `BucketName`."""
    rates = settings.rate_limiting
    return {
        family if kind == "requests" else f"{family}.{kind}": Bucket(
            f"{family}.{kind}", rate.rate, rate.burst, rates.window, rates.max_tracked_peers
        )
        for family, kinds in rates.protocols.items()
        for kind, rate in kinds.items()
        if rate.rate > 0
    }


def anonymous(settings: Settings) -> Bucket | None:
    """The budget of each address for requests without a session."""
    if rate := settings.admission_control.anonymous_per_second:
        return Bucket("anonymous_per_second", rate, 0, 1, settings.rate_limiting.max_tracked_peers)
    return None
