"""`scope.mls`: the Arkret side of a scope's MLS group.

It takes and returns MLSMessages as bytes, so any RFC 9420 library can hold the secrets.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from uuid import uuid7

from station.client.errors import Unverified, verifying
from station.client.results import MESSAGE, Entry, Receipt
from station.client.values import given
from station.mls import credential, ledger, suite
from station.mls.codec import parse
from station.mls.credential import Endpoint
from station.mls.group import Group
from station.mls.messages import PrivateMessage, Welcome, parse_message
from station.mls.submission import WELCOME_SIGNATURE
from station.realm import encryption, groups
from station.registry import defaults
from station.wire import cbor, keys, schema, signatures
from station.wire.canonical import Json, without
from station.wire.event import Event
from station.wire.ids import b64, unb64
from station.wire.refusal import Code, Refusal, violation
from station.wire.times import timestamp

if TYPE_CHECKING:
    from station.client.client import Client
    from station.client.mail import Delivery
    from station.client.scope import Scope

CLAIM = "/_arkret/self/keys/keypackages/claim"
EVENTS = "/_arkret/self/events"
GROUPS = "/_station/mls"


@dataclass(frozen=True, slots=True)
class Binding:
    """What the next epoch is tied to."""

    json: Json

    @property
    def extension(self) -> bytes:
        """The data of GroupContext extension 0xF1C0."""
        return cbor.dumps(self.json)


@dataclass(frozen=True, slots=True)
class Claim:
    """One device's KeyPackage, checked to be that device's, and reserved for one Commit."""

    id: str
    principal: str
    device_id: str
    keypackage: bytes
    ref: bytes


@dataclass(frozen=True, slots=True)
class Arrival:
    """A Welcome, with the epoch that it opens and the position of that epoch's Commit."""

    message: bytes
    epoch: int
    position: int


@dataclass(frozen=True, slots=True)
class PublicState:
    """One epoch as the Station holds it, with every leaf's signature and credential checked."""

    epoch: int
    tree: bytes  # In the form of the ratchet_tree extension.
    tree_hash: bytes
    transcript_hash: bytes
    leaves: dict[int, Endpoint]


def message_of(entry: Entry) -> bytes | None:
    """The MLSMessage in an entry, if it is an MLS Commit or an encrypted message."""
    if entry.kind == groups.COMMIT:
        return unb64(entry.payload["commit_bytes_b64"])
    encrypted = entry.payload.get("encrypted_content")
    return unb64(encrypted["ciphertext"]) if encrypted else None


class Mls:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._group: Json | None = None  # The row as last read.
        self.group_id = scope.id.encode()
        self.genesis_binding = Binding(groups.binding_after(scope.ref, None))

    @property
    def _client(self) -> Client:
        return self._scope.client

    async def status(self) -> Json | None:
        """The scope's `mls_group` row, or None while it is plaintext."""
        row = await self._scope.row(encryption.GROUP, self._scope.id)
        self._group = row.value if row else None
        return self._group

    async def create(self, group_info: bytes, tree: bytes) -> Receipt:
        """Encrypt the scope for good, with a group made under `group_id` and `genesis_binding`."""
        scope, now = self._scope, self._client.stamp()
        payload = {
            "cipher_suite": suite.NAME,
            "group_info_ref": (await scope.blobs.upload(group_info)).ref,
            "ratchet_tree_ref": (await scope.blobs.upload(tree)).ref,
            "governance_binding": self.genesis_binding.json,
            "created_at": now,
        }
        return await scope.write(groups.GENESIS, payload, created_at=now)

    async def binding(self, epoch: int) -> Binding:
        """The binding for a Commit on `epoch`. It raises if the group has moved on."""
        await self.status()
        return Binding(groups.binding_after(self._scope.ref, self._at(epoch)))

    async def claim(
        self, principal: str, devices: Sequence[str] = (), *, capabilities: Sequence[str] = ()
    ) -> list[Claim]:
        """Reserve a KeyPackage for each device named, or else for each that has one."""
        client, scope, principal = self._client, self._scope, keys.core_of(principal)
        now, station = client.clock(), client.station_id
        request = {
            "claim_request_id": f"ak:request:{uuid7()}",
            "target_account_id": schema.account(principal, station)["account_id"],
            "target_device_ids": list(devices),
            "requester_account_id": scope.realm.actor["account_id"],
            "intended_realm_id": scope.realm.id,
            "mls_group_id": scope.id,
            "claim_purpose": "realm_membership",
            "required_capabilities": list(capabilities),
            "expires_at": timestamp(now + int(defaults().storage.claim_lifetime * 1000)),
            "service_binding": {"source_id": station, "destination_id": station},
        }
        signed = ledger.signed(client.key, "requester_authorization", request)
        try:
            answer = await client.call("POST", CLAIM, signed, follow=False)
        except Refusal as refusal:
            # The request names its Station, so a Realm that has moved needs another.
            await client.connection.successor(refusal)
            return await self.claim(principal, devices, capabilities=capabilities)
        claims = []
        with verifying("a claimed KeyPackage"):
            for claim in answer["claims"]:
                message, device = unb64(claim["keypackage"]), claim["device_id"]
                ref = ledger.open_package(message, Endpoint(principal, device)).ref
                claims.append(Claim(claim["claim_id"], principal, device, message, ref))
        if devices and [claim.device_id for claim in claims] != list(devices):
            raise Unverified("the Station answered with KeyPackages of other devices")
        return claims

    async def commit(
        self,
        binding: Binding,
        commit: bytes,
        welcome: bytes | None = None,
        claims: Sequence[Claim] = (),
    ) -> Receipt:
        """Submit a Commit, and the Welcome for the claims that it adds. Merge it only on return."""
        return await self.submit(self.sign_commit(binding, commit, welcome, claims))

    def sign_commit(
        self,
        binding: Binding,
        commit: bytes,
        welcome: bytes | None = None,
        claims: Sequence[Claim] = (),
    ) -> Json:
        """Make the submission without sending it, to keep it until its outcome is known."""
        if (welcome is None) != (not claims):
            raise ValueError("give a Welcome together with the claims that it is for, or neither")
        payload = groups.commit_payload(binding.json) | {"commit_bytes_b64": b64(commit)}
        event = self._scope.sign(groups.COMMIT, payload)
        whole = parse_message(welcome, Welcome) if welcome else Welcome({}, b"")
        return {
            "commit_event": event.json,
            "welcomes": [self._deliver(event, whole, claim) for claim in claims],
            "idempotency_key": str(uuid7()),
        }

    async def submit(self, submission: Json) -> Receipt:
        """Send what `sign_commit` made. Sending it again is safe, and gives the same Commit."""
        answer = await self._client.call("POST", EVENTS, submission)
        return await self._scope.verifier.receipt(Event(submission["commit_event"]), answer)

    def is_welcome(self, delivery: Delivery) -> bool:
        """Whether something from a mailbox is a Welcome to this scope's group."""
        return delivery.is_welcome and delivery.json.get("effective_scope") == self._scope.ref

    async def open_welcome(self, delivery: Delivery) -> Arrival:
        """Check a Welcome against the Commit that it came with."""
        if not self.is_welcome(delivery):
            raise ValueError(f"the delivery is not a Welcome to {self._scope.id}")
        event_id = delivery.json.get("commit_event_ref", "")
        entry = await self._find_commit(event_id)
        with verifying("the Welcome"):
            expected = event_id, groups.COMMIT, self._scope.id
            if (entry.event_id, entry.kind, entry.stream) != expected:
                raise violation("it names no MLS Commit of this scope")
            proof, host = delivery.json["producer_proof"], without(delivery.json, "producer_proof")
            signatures.check(proof, WELCOME_SIGNATURE, host, Event(entry.event or {}).signer)
            return Arrival(delivery.content, entry.payload["next_epoch"], entry.position)

    async def _find_commit(self, event_id: str) -> Entry:
        try:
            return await self._scope.get(event_id)
        except Refusal as refusal:
            if refusal.code is not Code.NOT_FOUND:
                raise
        # The stream may have been pruned while the device was away.
        query = self._query(from_event=event_id)
        page = await self._client.call("GET", f"{GROUPS}/commits", params=query)
        with verifying("the MLS Commits"):
            view = page["commits"][0]
        return await self._scope.verifier.entry(view)

    async def send(
        self,
        message: bytes,
        *,
        content_type: str = "text/plain",
        strand: str | None = None,
        **members: Any,
    ) -> Receipt:
        """Commit a PrivateMessage. `members`, such as `reply_to_id`, go in its payload in clear."""
        payload = {
            "encrypted_content": await self.content(message, content_type=content_type),
            "strand_id": strand or await self._scope.default_strand(),
            "track_name": "discussion",
        }
        return await self._scope.write(MESSAGE, payload | members)

    async def content(self, message: bytes, *, content_type: str = "text/plain") -> Json:
        """A PrivateMessage as the `encrypted_content` of a message, a Strand or a record."""
        epoch = parse_message(message, PrivateMessage).epoch
        if self._group is None or self._group["epoch"] != epoch:
            await self.status()
        state_ref = self._at(epoch)["current_mls_commit_event_ref"]
        return {
            "version": "1.0",
            "content_type": content_type,
            "encryption_context": {"epoch": epoch, "group_state_ref": state_ref},
            "ciphertext": b64(message),
        }

    async def catch_up(self, epoch: int) -> list[Entry]:
        """The MLS Commits that follow `epoch`, without the messages between them."""
        entries: list[Entry] = []
        while True:
            query = self._query(after_epoch=epoch + len(entries))
            page = await self._client.call("GET", f"{GROUPS}/commits", params=query)
            with verifying("the MLS Commits"):
                views, more = list(page["commits"]), page["truncated"]
            for entry in await self._scope.verifier.entries(views):
                expected = groups.COMMIT, self._scope.id, epoch + len(entries)
                if (entry.kind, entry.stream, entry.payload.get("previous_epoch")) != expected:
                    raise Unverified("the MLS Commits do not follow one another")
                entries.append(entry)
            if not more or not views:
                return entries

    async def public_state(self, epoch: int | None = None) -> PublicState:
        """The current epoch, or a recent one that welcomed someone."""
        query = self._query(epoch=epoch)
        async with self._client.request("GET", f"{GROUPS}/state", params=query) as response:
            data = await response.read()
        return await asyncio.to_thread(self._read_state, data, epoch)

    def _read_state(self, data: bytes, epoch: int | None) -> PublicState:
        with verifying("the group's public state"):
            group = parse(data, Group.read)
            context, tree = group.context, group.tree
            if context.group_id != self.group_id or epoch not in (None, context.epoch):
                raise violation("it is of another group or epoch")
            group.verify()
            leaves = {index: credential.verify(leaf) for index, leaf in tree.leaves()}
        hashes = context.tree_hash, context.confirmed_transcript_hash
        return PublicState(context.epoch, tree.encoded, *hashes, leaves)

    def _at(self, epoch: int) -> Json:
        if self._group is None:
            raise encryption.no_group()
        if self._group["epoch"] != epoch:
            detail = f"the group is at epoch {self._group['epoch']}: catch up and try again"
            raise Refusal(Code.EPOCH_MISMATCH, detail)
        return self._group

    def _query(self, **members: int | str | None) -> Json:
        return given(realm_id=self._scope.realm.id, scope_id=self._scope.id, **members)

    def _deliver(self, event: Event, welcome: Welcome, claim: Claim) -> Json:
        if claim.ref not in welcome.secrets:
            raise ValueError(f"the Welcome holds nothing for the KeyPackage of {claim.device_id}")
        client = self._client
        delivery = {
            "welcome_id": f"ak:mls_welcome_delivery:{uuid7()}",
            "realm_id": event.realm_id,
            "effective_scope": self._scope.ref,
            "commit_event_ref": event.id,
            "recipient_actor_id": schema.account(claim.principal, client.station_id),
            "recipient_endpoint": {"kind": "device", "device_id": claim.device_id},
            "keypackage_claim_ref": claim.id,
            "ciphertext_b64": b64(welcome.message_for(claim.ref)),
        }
        proof = signatures.sign(client.key, WELCOME_SIGNATURE, delivery, event.json["created_at"])
        return delivery | {"producer_proof": proof}
