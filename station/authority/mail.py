"""Mailboxes: sending, reading, acknowledging and expiry. Reading removes nothing."""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from station.authority.core import Core
from station.mls.credential import Endpoint
from station.registry import MIB
from station.store import keypackages, mail, push
from station.store.mail import NEVER, Address, Chunk, Letter, Mailbox
from station.store.realms import Tables
from station.store.transaction import Transaction
from station.store.writer import Durable
from station.wire.canonical import Json, compact, dumps
from station.wire.ids import unb64
from station.wire.refusal import (
    Code,
    Refusal,
    not_found,
    precondition,
    too_large,
    too_many,
    violation,
)
from station.wire.times import millis, timestamp

_DAY_MS = 86_400_000
_PAGE_FRAME = 512  # More than a page's members take besides its deliveries.
# A machine with no battery starts its clock in the past. No right one reads earlier than this.
_EARLIEST = millis("2025-01-01T00:00:00.000Z")
_INLINE_BYTES = MIB  # Checking less than this costs less than handing it to a thread.
_DEPTHS = {"0": 0, "1-9": 9, "10-99": 99, "100-999": 999, "1000+": NEVER}
_NEAR_CAPACITY = 0.9

Verdict = str | Refusal  # "accepted", "duplicate", or why not.


class _Room:
    """What the quotas leave for some mailboxes, and for their owners."""

    def __init__(self, txn: Transaction, boxes: Collection[Mailbox]) -> None:
        storage, used = txn.settings.storage, mail.bytes_of(txn, (box.principal for box in boxes))
        self._txn = txn
        self._messages = {box.num: storage.max_messages_per_mailbox - box.waiting for box in boxes}
        self._bytes = {owner: storage.mail_quota_mb * MIB - size for owner, size in used.items()}

    def holds_any(self, letters: Sequence[Letter]) -> bool:
        """Whether the letters would fit whichever of the mailboxes they were for."""
        size = sum(len(letter.data) for letter in letters)
        return all(left >= len(letters) for left in self._messages.values()) and all(
            left >= size for left in self._bytes.values()
        )

    def take(self, box: Mailbox, letter: Letter) -> None:
        detail = "the mailbox is full until its owner acknowledges some mail"
        if self._messages[box.num] <= 0:
            raise mail.full(self._txn, detail, "max_messages_per_mailbox")
        if self._bytes[box.principal] < len(letter.data):
            raise mail.full(self._txn, detail, "mail_quota_mb")
        self._messages[box.num] -= 1
        self._bytes[box.principal] -= len(letter.data)


class Mail:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._limits = core.settings.limits
        self._storage = core.settings.storage
        self._readers: dict[Address, set[asyncio.Event]] = {}
        core.sequencer.listeners.append(self._wake)
        core.sweeps.append(self._sweep)
        core.gauges.append(self._gauges)

    async def open(self, address: Address) -> Mailbox:
        return await self._core.write(lambda txn: mail.open_mailbox(txn, *address))

    async def close(self, address: Address) -> int:
        """Remove a device, with everything that is kept for it. Counts the deliveries removed."""

        def step(txn: Transaction) -> Chunk:
            box = mail.mailbox(txn, *address)
            if box is None:
                return Chunk(0, more=False)
            chunk = mail.remove_through(txn, box, box.last)
            if not chunk.more:
                mail.close_mailbox(txn, box)
                push.drop_device(txn, address)
                keypackages.revoke(txn, Endpoint(*address))
            return chunk

        return await self._repeat(step)

    async def devices(self, owner: str, peer: str) -> list[Mailbox]:
        """The mailboxes of `owner` that `peer` may send to."""

        def read(tables: Tables) -> list[Mailbox]:
            addresses = [(owner, box.device_id) for box in mail.mailboxes(tables, owner)]
            return sorted(mail.reachable(tables, peer, addresses).values())

        return await self._core.read(read)

    async def send(self, items: Sequence[Json], sender: str, size: int) -> list[Verdict]:
        """Queue each message by itself, in one transaction. `size` is that of the request."""
        core = self._core
        if size > _INLINE_BYTES:
            letters = await core.offload(self._examine, items, sender)
        else:
            letters = self._examine(items, sender)
        deliver = partial(self._deliver, letters=letters, sender=sender)
        while (verdicts := await core.write(deliver)) is None:
            pass
        return verdicts

    def _examine(self, items: Sequence[Json], sender: str) -> list[Letter | Refusal]:
        letters: list[Letter | Refusal] = []
        for item in items:
            try:
                letters.append(self._letter(item, sender))
            except Refusal as refusal:
                letters.append(refusal.with_traceback(None))
        return letters

    def _letter(self, item: Json, sender: str) -> Letter:
        limits = self._limits
        if len(item["content_b64"]) * 3 // 4 > limits.mail_bytes:
            raise too_large("the message", "mail_bytes", limits.mail_bytes)
        try:
            unb64(item["content_b64"])
        except ValueError:
            raise violation("content_b64: Expected unpadded base64url") from None
        message = item | {"sender_id": sender}
        data = compact(dumps({"delivery_kind": "device_message", "device_message": message}))
        if len(data) + _PAGE_FRAME > limits.json_body_bytes:
            raise too_large("a page with this message", "json_body_bytes", limits.json_body_bytes)
        expires_at = millis(item["expires_at"]) if "expires_at" in item else NEVER
        address = item["principal_id"], item["device_id"]
        return Letter(address, mail.tag_of(sender, item["message_id"]), data, expires_at)

    def _deliver(
        self, txn: Transaction, letters: Sequence[Letter | Refusal], sender: str
    ) -> list[Verdict] | None:
        """None if this turn went on removing expired mail that may have been in the way."""
        sound = [letter for letter in letters if isinstance(letter, Letter)]
        boxes = mail.reachable(txn, sender, (letter.address for letter in sound))
        room = _Room(txn, boxes.values())
        if not room.holds_any(sound) and (expired := mail.expire(txn)).rows:
            return None if expired.more else self._deliver(txn, letters, sender)
        held = mail.held(txn, ((boxes[one.address], one) for one in sound if one.address in boxes))
        accepted: list[tuple[Mailbox, Letter]] = []

        def place(letter: Letter) -> str:
            box = boxes.get(letter.address)
            if box is None:
                raise not_found("mailbox")
            if (earlier := held.get((box.num, letter.tag))) is not None:
                if earlier != letter.data:
                    detail = "message_id was used for another message to this mailbox"
                    raise Refusal(Code.DUPLICATE_CONFLICT, detail)
                return "duplicate"
            if letter.expires_at <= txn.now:
                detail = f"expires_at has passed: the Station's time is {timestamp(txn.now)}"
                raise precondition("message_expired", detail)
            txn.require_room()
            room.take(box, letter)
            held[box.num, letter.tag] = letter.data
            accepted.append((box, letter))
            return "accepted"

        verdicts: list[Verdict] = []
        for letter in letters:
            try:
                verdicts.append(place(letter) if isinstance(letter, Letter) else letter)
            except Refusal as refusal:
                verdicts.append(refusal.with_traceback(None))
        if accepted:
            mail.append(txn, accepted, self._kept_until(txn))
        return verdicts

    def _kept_until(self, txn: Transaction) -> int | None:
        """When the retention of new mail ends, unless the clock is known to be wrong."""
        if self._core.clock.now() < txn.now or txn.now < _EARLIEST:
            return None
        return txn.now + int(self._storage.retention_days * _DAY_MS)

    async def page(self, address: Address, after: str | None, limit: int | None) -> bytes | None:
        """The oldest deliveries, or those after a cursor. None if there are none."""
        limits, (peer, device_id) = self._limits, address
        if limit and limit > limits.welcome_page_max:
            raise too_many("deliveries in a page", "welcome_page_max", limits.welcome_page_max)
        count = limit or min(limits.welcome_page_default, limits.welcome_page_max)
        room = min(limits.mail_page_bytes, limits.json_body_bytes - _PAGE_FRAME)
        _, number, seq = self._unseal(after, *address) if after else (device_id, 0, 0)

        def read(tables: Tables) -> bytes | None:
            box = mail.mailbox(tables, *address)
            if box is None:
                return None
            start, now = seq if box.num == number else 0, self._core.clock.now()
            deliveries, last, more = mail.page(tables, box, start, now, count, room)
            if not deliveries:
                return None
            token = dumps(
                self._core.cursors.seal([device_id, box.num, last], ["mail", peer], NEVER)
            )
            frame = b'{"ack_token":%b,"deliveries":[%b],"has_more":%b,"next_cursor":%b}'
            return frame % (token, b",".join(deliveries), dumps(more), token)

        return await self._core.read(read)

    async def acknowledge(self, token: str, peer: str, device_id: str | None) -> int:
        """Remove a page and everything before it. Counts the deliveries really removed."""
        device_id, number, seq = self._unseal(token, peer, device_id)

        def step(txn: Transaction) -> Chunk:
            box = mail.mailbox(txn, peer, device_id)
            # A mailbox that was closed and opened again is another one.
            if box is None or box.num != number:
                return Chunk(0, more=False)
            return mail.remove_through(txn, box, seq)

        return await self._repeat(step)

    def _unseal(self, token: str, peer: str, device_id: str | None) -> tuple[str, int, int]:
        device, number, seq = self._core.cursors.open(token, ["mail", peer], now=0)
        if device_id not in (None, device):
            raise Refusal(Code.CURSOR_INTEGRITY_INVALID, "the token is for another device")
        return device, number, seq

    @contextmanager
    def watching(self, address: Address) -> Iterator[asyncio.Event]:
        """An event that is set once new mail for the address is durable."""
        arrived = asyncio.Event()
        readers = self._readers.setdefault(address, set())
        readers.add(arrived)
        try:
            yield arrived
        finally:
            readers.remove(arrived)
            if not readers:
                del self._readers[address]

    def stats(self) -> dict[str, int]:
        """Mailboxes are read from the database, so memory holds only those being waited on."""
        return {"enabled": False, "watchedMailboxes": len(self._readers)}

    def _wake(self, _: Durable) -> None:
        for address in self._core.store.writer.txn.mailed:
            for arrived in self._readers.get(address, ()):
                arrived.set()

    async def _repeat(self, step: Callable[[Transaction], Chunk]) -> int:
        total, more = 0, True
        while more:
            rows, more = await self._core.write(step)
            total += rows
        return total

    async def _sweep(self) -> None:
        def date(txn: Transaction) -> Chunk:
            until = self._kept_until(txn)
            return mail.date(txn, until) if until else Chunk(0, more=False)

        await self._repeat(date)
        await self._repeat(mail.expire)

    def _gauges(self, tables: Tables) -> dict[str, float]:
        nearly = self._storage.max_messages_per_mailbox * _NEAR_CAPACITY
        totals = Counter({f'mailbox_depth{{bucket="{name}"}}': 0 for name in _DEPTHS})
        for waiting, boxes, welcomes, size in mail.census(tables) or [(0, 0, 0, 0)]:
            depth = next(name for name, most in _DEPTHS.items() if waiting <= most)
            totals[f'mailbox_depth{{bucket="{depth}"}}'] += boxes
            totals["mailboxes"] += boxes
            totals["mailboxes_near_capacity"] += boxes if waiting >= nearly else 0
            totals["messages_stored"] += waiting * boxes + welcomes
            totals["message_bytes"] += size
        totals["stats_age_seconds"] = 0  # They are sampled for each scrape.
        return {f"ricochet_{name}": value for name, value in totals.items()}
