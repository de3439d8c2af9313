"""A Station to develop and test against, which keeps nothing."""

import secrets
import shutil
import tempfile
from contextlib import AsyncExitStack
from hashlib import sha256
from pathlib import Path
from typing import Any

from station.api.rehearsal import Rehearsal
from station.server import Station

ANY_PORT = "127.0.0.1:0"


class EphemeralStation(Station):
    """On a free port and a folder that `close` removes, with a settable clock and faults.

    The same `seed` gives the same identity, to anyone. Other options are those of `Station`.
    """

    def __init__(self, *, seed: int | None = None, listen: str | None = None, **options: Any):
        super().__init__(
            Path(tempfile.gettempdir(), f"station-{secrets.token_hex(8)}"),
            listen=listen or ANY_PORT,
            seed=None if seed is None else sha256(b"station seed %d" % seed).digest(),
            **options,
        )

    async def _open(self, stack: AsyncExitStack) -> None:
        stack.callback(shutil.rmtree, self.data_dir, ignore_errors=True)
        self._operations = Rehearsal(Station._operations).operations
        await super()._open(stack)
