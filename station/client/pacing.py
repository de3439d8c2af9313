"""When to try again, and how long to wait first."""

import asyncio
import logging
import random

from station.client.errors import Unreachable
from station.registry import ClientDefaults
from station.wire.refusal import Code, Refusal

log = logging.getLogger("station.client")


def rate_limited(failure: Exception) -> bool:
    return isinstance(failure, Refusal) and failure.code is Code.RATE_LIMITED


class Pacer:
    """The patience of one request.

    A rate limit is waited out however long it takes, since the Station is well and has said when
    to come back. Other failures use up `retries`, and `timeout` seconds of pauses in all.
    """

    def __init__(self, options: ClientDefaults) -> None:
        self._options = options
        self._failures = 0
        self._waited = 0.0

    def pause(self, failure: Refusal | Unreachable) -> float:
        """The seconds to wait before trying again. Raises `failure` if that is not to be."""
        options = self._options
        if not options.retries or (isinstance(failure, Refusal) and not failure.retryable):
            raise failure
        hint = failure.retry_after_ms if isinstance(failure, Refusal) else None
        if isinstance(hint, int) and hint > 0:
            pause = hint / 1000
        else:
            ceiling = min(options.backoff * 2**self._failures, options.max_backoff)
            pause = random.uniform(ceiling / 2, ceiling)
        if not rate_limited(failure):
            # A handoff's freeze is no failure, so only the time that it takes counts.
            self._failures += getattr(failure, "reason", None) != "realm_moving"
            self._waited += pause
            if self._failures > options.retries or self._waited > options.timeout:
                raise failure
        log.info("trying again in %.2f s: %s", pause, failure)
        return pause

    async def wait(self, failure: Refusal | Unreachable) -> None:
        await asyncio.sleep(self.pause(failure))
