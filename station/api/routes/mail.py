"""Devices and their mailboxes."""

import time
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType

from station.api.call import Call
from station.api.operation import Operation
from station.api.residency import require_resident
from station.store.mail import Address, Mailbox
from station.wire import schema
from station.wire.canonical import Json
from station.wire.refusal import Refusal, too_many
from station.wire.schema import Closed

_EMPTY = b'{"deliveries":[],"has_more":false}'


class Message(Closed, frozen=True):
    message_id: Annotated[str, schema.form("[!-~]{1,128}", "1 to 128 ASCII characters, no spaces")]
    principal_id: schema.DidCore
    device_id: schema.DeviceId
    content_b64: str  # Checked for each message by itself.
    expires_at: schema.Timestamp | UnsetType = UNSET


class Batch(Closed, frozen=True):
    messages: Annotated[list[Message], Meta(min_length=1)]


class Ack(Closed, frozen=True):
    message_id: str
    status: Literal["accepted", "duplicate", "refused"]
    problem: dict[str, Any] | UnsetType = UNSET


class Sent(Closed, frozen=True):
    acks: list[Ack]
    accepted: int
    total: int


class ReadQuery(Closed, frozen=True):
    device_id: schema.DeviceId
    after: str | None = None
    limit: Annotated[int, Meta(ge=1)] | None = None
    wait: schema.Counter = 0  # Seconds.


class Deliveries(Closed, frozen=True):
    deliveries: list[dict[str, Any]]
    has_more: bool
    ack_token: str | UnsetType = UNSET
    next_cursor: str | UnsetType = UNSET


class Acknowledgement(Closed, frozen=True):
    ack_token: str


class DeviceQuery(Closed, frozen=True):
    device_id: schema.DeviceId | None = None


class Pruned(Closed, frozen=True):
    pruned_count: int


class OwnerQuery(Closed, frozen=True):
    principal_id: schema.DidCore | None = None


class Device(Closed, frozen=True):
    """The counts are for its owner alone."""

    device_id: schema.DeviceId
    messages: int | UnsetType = UNSET
    welcomes: int | UnsetType = UNSET
    bytes: int | UnsetType = UNSET


class Devices(Closed, frozen=True):
    devices: list[Device]


async def open_device(call: Call) -> Json:
    """Open the mailbox of one of the caller's devices. Doing so again changes nothing."""
    address = own_device(call)
    await require_resident(call)
    return _described(await call.authority.mail.open(address), call.peer)


async def close_device(call: Call) -> Json:
    """Remove a device's mailbox, with its mail, its KeyPackages and its push routes."""
    return {"pruned_count": await call.authority.mail.close(own_device(call))}


async def list_devices(call: Call) -> Json:
    """The caller's devices, or those of someone who shares a Realm with the caller."""
    boxes = await call.authority.mail.devices(call.query.principal_id or call.peer, call.peer)
    return {"devices": [_described(box, call.peer) for box in boxes]}


async def send_mail(call: Call) -> Json:
    """Queue device messages. Each of a batch gets an ack; a lone one's refusal is the answer."""
    items, most = call.json["messages"], call.settings.limits.mail_batch
    call.charge("msa" if len(items) == 1 else "msa_batch")
    if len(items) > most:
        raise too_many("messages in a batch", "mail_batch", most)
    call.charge("mta", len(items))
    verdicts = await call.authority.mail.send(items, call.peer, call.size)
    acks, accepted = [], 0
    for item, verdict in zip(items, verdicts, strict=True):
        if isinstance(verdict, str):
            acks.append({"message_id": item["message_id"], "status": verdict})
            accepted += 1
        elif len(items) == 1:
            raise verdict
        else:
            acks.append(_refused(item, verdict))
    return {"acks": acks, "accepted": accepted, "total": len(items)}


async def read_mail(call: Call) -> bytes:
    """A page of a device's mailbox. With `wait`, an empty one is held until mail comes."""
    query, mail = call.query, call.authority.mail
    address = call.peer, query.device_id
    deadline = time.monotonic() + min(query.wait, call.settings.subscriptions.heartbeat)
    # Watching begins before the first read, or mail could come unnoticed between the two.
    with mail.watching(address) as arrived:
        while not (page := await mail.page(address, query.after, query.limit)):
            left = deadline - time.monotonic()
            if left <= 0 or not await call.park(arrived.wait(), left):
                return _EMPTY
            await call.admit()
            arrived.clear()
    return page


async def acknowledge_mail(call: Call) -> Json:
    """Remove the deliveries of a page, and all before them."""
    mail, token = call.authority.mail, call.body.ack_token
    return {"pruned_count": await mail.acknowledge(token, call.peer, call.query.device_id)}


def own_device(call: Call) -> Address:
    """The caller's device that the path names."""
    return call.peer, schema.convert(call.params["device_id"], schema.DeviceId, "device_id")


def _described(box: Mailbox, peer: str) -> Json:
    counts = {"messages": box.waiting, "welcomes": box.welcomes, "bytes": box.bytes}
    return {"device_id": box.device_id, **(counts if box.principal == peer else {})}


def _refused(item: Json, refusal: Refusal) -> Json:
    return {"message_id": item["message_id"], "status": "refused", "problem": refusal.problem()}


OPERATIONS = (
    Operation(
        "ak.x_station.devices.open.v1",
        "PUT",
        "/_station/devices/{device_id}",
        open_device,
        "mma",
        response=Device,
    ),
    Operation(
        "ak.x_station.devices.close.v1",
        "DELETE",
        "/_station/devices/{device_id}",
        close_device,
        "mma",
        response=Pruned,
    ),
    Operation(
        "ak.x_station.devices.list.v1",
        "GET",
        "/_station/devices",
        list_devices,
        "mma",
        query=OwnerQuery,
        response=Devices,
    ),
    Operation(
        "ak.x_station.mail.send.v1",
        "POST",
        "/_station/mail",
        send_mail,
        request=Batch,
        response=Sent,
    ),
    Operation(
        "ak.self.device_messages.read.list.v1",
        "GET",
        "/_arkret/self/device_messages",
        read_mail,
        "maa",
        query=ReadQuery,
        response=Deliveries,
    ),
    Operation(
        "ak.self.device_messages.command.ack.v1",
        "POST",
        "/_arkret/self/device_messages/ack",
        acknowledge_mail,
        "maa",
        request=Acknowledgement,
        query=DeviceQuery,
        response=Pruned,
    ),
)
