"""Devices and their mailboxes: `client.mail`."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING
from uuid import uuid7

from station.client.errors import Unreachable, verifying
from station.client.pacing import Pacer
from station.client.values import given
from station.wire import keys, schema
from station.wire.canonical import Json, dumps
from station.wire.ids import b64, unb64
from station.wire.refusal import Refusal, too_large
from station.wire.times import timestamp

if TYPE_CHECKING:
    from station.client.client import Client

DEVICES = "/_station/devices"
SEND = "/_station/mail"
QUEUE = "/_arkret/self/device_messages"
_BATCH_FRAME = len(b'{"messages":[]}')


@dataclass(frozen=True, slots=True)
class Letter:
    """A message to send to one device of the key `to`. Text goes as UTF-8.

    `expires_in` is in seconds. Give an `id` to make sending it again harmless while it waits.
    """

    to: str
    device_id: str
    content: bytes | str
    expires_in: float | None = None
    id: str | None = None


@dataclass(frozen=True, slots=True)
class Sent:
    """What became of one Letter: it is on disk unless there is a `refusal`."""

    id: str
    duplicate: bool = False
    refusal: Refusal | None = None


@dataclass(frozen=True, slots=True)
class Delivery:
    """A device message, or a Welcome, whose `content` is the MLS message and `realm_id` is set.

    `sender` is the Station's word for a device message, which carries no signature.
    """

    id: str
    sender: str
    content: bytes
    realm_id: str | None
    json: Json

    @property
    def is_welcome(self) -> bool:
        return self.realm_id is not None

    @property
    def text(self) -> str:
        return self.content.decode()


@dataclass(frozen=True, slots=True)
class MailPage:
    """`token` acknowledges the page, or reads on after it. An empty page has none."""

    deliveries: list[Delivery]
    has_more: bool
    token: str | None


@dataclass(frozen=True, slots=True)
class Device:
    """An open mailbox. What waits in it is told only to its owner."""

    id: str
    messages: int | None = None
    welcomes: int | None = None
    bytes: int | None = None


def device_path(device_id: str) -> str:
    return f"{DEVICES}/{schema.convert(device_id, schema.DeviceId, 'device_id')}"


class Mail:
    def __init__(self, client: Client) -> None:
        self._client = client

    def mailbox(self, device_id: str) -> Mailbox:
        """A handle on the mailbox of one of this key's devices, open or not."""
        return Mailbox(self._client, device_id)

    async def open(self, device_id: str | None = None) -> Mailbox:
        """Open a device's mailbox, or a new device's. Keep its `device_id` for next time."""
        box = self.mailbox(device_id or f"ak:device:{uuid7()}")
        await self._client.call("PUT", device_path(box.device_id))
        return box

    async def devices(self, owner: str | None = None) -> list[Device]:
        """This key's devices, or those of someone who shares a Realm with it."""
        query = given(principal_id=owner and keys.core_of(owner))
        answer = await self._client.call("GET", DEVICES, params=query)
        with verifying("the list of devices"):
            return [
                Device(each["device_id"], *map(each.get, ("messages", "welcomes", "bytes")))
                for each in answer["devices"]
            ]

    async def send(
        self,
        to: str,
        device_id: str,
        content: bytes | str,
        *,
        expires_in: float | None = None,
        id: str | None = None,
    ) -> Sent:
        """Put a message in a mailbox. Returns once it is on disk, and raises a refusal."""
        await self._client.connection.meet()
        item = self._item(Letter(to, device_id, content, expires_in, id))
        if len(item["content_b64"]) * 3 // 4 > (most := self._client.limits.mail_bytes):
            raise too_large("the message", "mail_bytes", most)
        return (await self._post([item]))[0]

    async def send_batch(self, letters: Iterable[Letter]) -> list[Sent]:
        """Send any number of letters, in order. A refused one is reported, and stops no other."""
        await self._client.connection.meet()
        results: list[Sent] = []
        for batch in self._batches([self._item(letter) for letter in letters]):
            try:
                results += await self._post(batch)
            except Refusal as refusal:
                results += (Sent(item["message_id"], refusal=refusal) for item in batch)
        return results

    def _item(self, letter: Letter) -> Json:
        now, content, lifetime = self._client.clock(), letter.content, letter.expires_in
        return given(
            message_id=letter.id or f"ak:device_message:{uuid7()}",
            principal_id=keys.core_of(letter.to),
            device_id=letter.device_id,
            content_b64=b64(content.encode() if isinstance(content, str) else content),
            expires_at=None if lifetime is None else timestamp(now + int(lifetime * 1000)),
        )

    def _batches(self, items: Iterable[Json]) -> Iterator[list[Json]]:
        """Runs that each fit in one request, and in the burst of the `mta` bucket."""
        limits, description = self._client.limits, self._client.connection.description
        bucket = description.get("rate_limit_policy", {}).get("buckets", {}).get("mta.requests")
        most = min(limits.mail_batch, bucket["burst"]) if bucket else limits.mail_batch
        room = min(limits.json_body_bytes, limits.http_content_bytes) - _BATCH_FRAME
        batch: list[Json] = []
        used = 0
        for item in items:
            size = len(dumps(item)) + 1
            if batch and (len(batch) == most or used + size > room):
                yield batch
                batch, used = [], 0
            batch.append(item)
            used += size
        if batch:
            yield batch

    async def _post(self, items: list[Json]) -> list[Sent]:
        answer = await self._client.call("POST", SEND, {"messages": items})
        with verifying("the acknowledgements"):
            return [
                Sent(item["message_id"], ack["status"] == "duplicate")
                if ack["status"] in ("accepted", "duplicate")
                else Sent(item["message_id"], refusal=Refusal.from_problem(ack["problem"]))
                for item, ack in zip(items, answer["acks"], strict=True)
            ]


class Mailbox:
    """`async for delivery in mailbox` is `mailbox.receive()`."""

    def __init__(self, client: Client, device_id: str) -> None:
        self._client = client
        self.device_id = device_id

    def __repr__(self) -> str:
        return f"<Mailbox {self.device_id}>"

    def __aiter__(self) -> AsyncIterator[Delivery]:
        return self.receive()

    async def read(
        self, *, after: MailPage | str | None = None, limit: int | None = None, wait: int = 0
    ) -> MailPage:
        """The oldest deliveries, which stay until acknowledged. `wait` is in seconds."""
        cursor = after.token if isinstance(after, MailPage) else after
        query = given(device_id=self.device_id, after=cursor, limit=limit, wait=wait or None)
        page = await self._client.call("GET", QUEUE, params=query)
        with verifying("the mailbox's page"):
            deliveries = [_delivery(each) for each in page["deliveries"]]
            # An empty page keeps the place, so that reading on from it doesn't start over.
            token = page["ack_token"] if deliveries else cursor
            return MailPage(deliveries, page["has_more"], token)

    async def acknowledge(self, page: MailPage | str) -> int:
        """Remove a page's deliveries and all before them. Returns how many were still there."""
        token = page.token if isinstance(page, MailPage) else page
        if token is None:
            return 0
        body, query = {"ack_token": token}, {"device_id": self.device_id}
        return _pruned(await self._client.call("POST", f"{QUEUE}/ack", body, params=query))

    async def receive(
        self, *, follow: bool = True, limit: int | None = None
    ) -> AsyncIterator[Delivery]:
        """Each delivery in order; with `follow`, waiting for more, through outages as well.

        A page of up to `limit` is acknowledged when the loop comes back after its last delivery.
        So leaving the loop loses nothing, and the unfinished page comes again next time.
        """
        options = self._client.connection.options
        wait = int(options.timeout / 2) if follow else 0
        handled: MailPage | None = None
        while True:
            try:
                if handled:
                    await self.acknowledge(handled)
                    handled = None
                page = await self.read(limit=limit, wait=wait)
            except (Refusal, Unreachable) as failure:
                if not follow:
                    raise
                await Pacer(options).wait(failure)
                continue
            for delivery in page.deliveries:
                yield delivery
            if page.deliveries:
                handled = page
            elif not follow:
                return
            elif not wait:
                await asyncio.sleep(options.timeout)

    async def close(self) -> int:
        """Remove the device, with its mail, KeyPackages and push routes. Counts the mail lost."""
        return _pruned(await self._client.call("DELETE", device_path(self.device_id)))


def _pruned(answer: Json) -> int:
    with verifying("the count of removed mail"):
        return int(answer["pruned_count"])


def _delivery(json: Json) -> Delivery:
    body = json[json["delivery_kind"]]
    if json["delivery_kind"] == "mls_welcome":
        sender = keys.core_of(body["producer_proof"]["verification_method"].partition("#")[0])
        content = unb64(body["ciphertext_b64"])
        return Delivery(body["welcome_id"], sender, content, body["realm_id"], body)
    return Delivery(body["message_id"], body["sender_id"], unb64(body["content_b64"]), None, body)
