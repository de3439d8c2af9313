"""The Station's time of day. Timeouts and buckets use the monotonic clock instead."""

import time


class Clock:
    """The system's clock, until a test or a development peer stops it at a moment."""

    def __init__(self, fixed: int | None = None) -> None:
        self._fixed = fixed

    def now(self) -> int:
        """Milliseconds since the epoch."""
        return time.time_ns() // 1_000_000 if self._fixed is None else self._fixed

    def set(self, fixed: int | None) -> None:
        """Stop the clock at a moment, or with None let it follow the system's again."""
        self._fixed = fixed
