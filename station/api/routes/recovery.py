"""The operator's ways to bring back a restored Realm."""

from asyncio import IncompleteReadError
from collections.abc import AsyncIterator
from typing import Any

from aiohttp import StreamReader

from station.api.call import Call
from station.api.callers import require_operator
from station.api.operation import Operation
from station.vault import frames
from station.wire import schema
from station.wire.canonical import Json
from station.wire.schema import Closed

RESTORED = "/_station/operator/restored"
REOPEN = "/_station/operator/reopen"
ARCHIVES = "/_station/operator/archives"


class Reopen(Closed, frozen=True):
    realm_id: schema.RealmId


async def restored(call: Call) -> Json:
    """The Realms that are read-only after a restore. For the operator."""
    require_operator(call)
    return {"items": await call.authority.recovery.restored()}


async def reopen(call: Call) -> None:
    """Let a restored Realm be written again. For the operator."""
    require_operator(call)
    await call.authority.recovery.reopen(call.body.realm_id)


async def import_archive(call: Call) -> Json:
    """Add the Commits and Blobs of an archive that this Station lacks. For the operator."""
    require_operator(call)
    call.release()
    return await call.authority.recovery.take_archive(_frames(call.request.content))


async def _frames(body: StreamReader) -> AsyncIterator[frames.Frame]:
    try:
        frames.check_magic(await body.readexactly(len(frames.MAGIC)))
        while True:
            length = frames.length_of(await body.readexactly(frames.LENGTH_BYTES))
            frame = frames.decode(await body.readexactly(length))
            if isinstance(frame, frames.Seal):
                return
            yield frame
    except IncompleteReadError:
        raise frames.cut_short() from None


OPERATIONS = (
    Operation("ak.x_station.restored.list.v1", "GET", RESTORED, restored, response=dict[str, Any]),
    Operation("ak.x_station.restored.reopen.v1", "POST", REOPEN, reopen, request=Reopen),
    Operation(
        "ak.x_station.archive.import.v1",
        "POST",
        ARCHIVES,
        import_archive,
        response=dict[str, Any],
        upload=True,
        consumes="application/octet-stream",
    ),
)
