"""A number of bytes shared between requests."""

import asyncio
from collections import OrderedDict


class ByteBudget:
    """Shares are taken whole, since shares taken bit by bit deadlock, and in arrival order.

    A share larger than the whole budget is granted when nothing else is held.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.held = 0
        self._queue: OrderedDict[asyncio.Future[None], int] = OrderedDict()

    def take(self, share: int) -> bool:
        """Take a share if there is room for it now."""
        if self._queue or not self._fits(share):
            return False
        self.held += share
        return True

    async def acquire(self, share: int) -> None:
        """Take a share, waiting for room. If this is cancelled, nothing is held."""
        if self.take(share):
            return
        granted = asyncio.get_running_loop().create_future()
        self._queue[granted] = share
        try:
            await granted
        except asyncio.CancelledError:
            self.release(share - self._queue.pop(granted, 0))
            raise

    def release(self, share: int) -> None:
        self.held -= share
        while self._queue and self._fits(next(iter(self._queue.values()))):
            granted, wanted = self._queue.popitem(last=False)
            self.held += wanted
            if not granted.done():
                granted.set_result(None)

    def _fits(self, share: int) -> bool:
        return not self.held or self.held + share <= self.size
