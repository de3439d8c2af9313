"""A log line that a flood can't multiply."""

import asyncio
import logging


class FloodLog:
    """Logs the first of a run of like messages, and then how many followed in each interval."""

    def __init__(self, logger: logging.Logger, summary: str, interval: float) -> None:
        self._logger = logger
        self._summary = summary
        self._interval = interval
        self._timer: asyncio.TimerHandle | None = None
        self._held = 0

    def report(self, message: str, *args: object, error: BaseException | None = None) -> None:
        if self._timer:
            self._held += 1
        else:
            level = logging.ERROR if error else logging.WARNING
            self._logger.log(level, f"{self._summary}: {message}", *args, exc_info=error)
            self._timer = asyncio.get_running_loop().call_later(self._interval, self._summarise)

    def _summarise(self) -> None:
        self._timer = None
        if self._held:
            self._logger.warning(
                "%s: %d more in the last %g s", self._summary, self._held, self._interval
            )
            self._held = 0
            self._timer = asyncio.get_running_loop().call_later(self._interval, self._summarise)
