"""Save a small data folder of the current format: `python -m tests.vault.make_format`.

Run it when a format is added. The folder of a format that has been released is never made again.
"""

import asyncio
import shutil
import tempfile
from pathlib import Path

from station import Client, Station
from station.store import schema
from tests.vault.helpers import GUEST, OWNER, lived_in

FORMATS = Path(__file__).with_name("formats")


async def fill(folder):
    async with (
        Station(folder, listen="127.0.0.1:0", seed=b"s" * 32) as station,
        Client(station.url, OWNER) as owner,
        Client(station.url, GUEST) as guest,
    ):
        return (await lived_in(owner, guest)).id


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(fill(folder))
        print(shutil.make_archive(str(FORMATS / str(schema.VERSION)), "zip", folder))
