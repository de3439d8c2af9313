"""The KeyPackage ledger. Claims are made by the one writer, so no package goes out twice."""

from collections.abc import Sequence
from uuid import uuid7

from station.authority.core import Core
from station.authority.standing import read_only
from station.mls import ledger
from station.mls.credential import Endpoint
from station.mls.ledger import ClaimRequest, Package, Upload
from station.realm import standing
from station.store import keypackages, mail
from station.store.keypackages import Claim, Suitable
from station.store.realms import Standing, StoredRealm, Tables
from station.store.transaction import Transaction, out_of_room
from station.wire.canonical import Json, dumps
from station.wire.ids import b64, digest
from station.wire.refusal import Code, Refusal, denied, too_many, violation
from station.wire.times import millis, timestamp

_Claimed = list[tuple[Claim, Package]]


def _failed(detail: str) -> Refusal:
    return Refusal(Code.CLAIM_FAILED, detail)


def _shared_realm(tables: Tables, request: ClaimRequest, peer: str) -> StoredRealm | None:
    """The Realm, if the requester and the target have both joined the scope."""
    realm = tables.realm(request.intended_realm_id)
    both = peer, request.target_account_id.principal_id
    joined = realm and all(standing.is_in(realm, each, request.mls_group_id) for each in both)
    return realm if joined else None


class KeyPackages:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._settings = core.settings
        core.sweeps.append(self._sweep)

    async def publish(self, upload: Upload, json: Json, peer: str) -> Json:
        """Put a device's packages on offer. Each is accepted or rejected by itself."""
        self._check_batch(upload.keypackages)
        if upload.principal_id != peer:
            raise denied("a session may publish KeyPackages only for its own key")
        endpoint, most = Endpoint(peer, upload.device_id), self._settings.storage
        packages, rejections = await self._core.offload(self._examine, upload, json, endpoint)

        def job(txn: Transaction) -> None:
            known = keypackages.known(txn, list(packages))
            new = [package for ref, package in packages.items() if ref not in known]
            if not new:
                return
            txn.require_room()
            if keypackages.count(txn, peer, txn.now) + len(new) > most.max_keypackages_per_owner:
                cause = "this key has too many unexpired KeyPackages"
                raise out_of_room(cause, self._settings, "max_keypackages_per_owner")
            mail.open_mailbox(txn, *endpoint)  # So that a Welcome has somewhere to go.
            keypackages.publish(txn, endpoint, new)

        await self._core.write(job)
        answer = {"accepted": len(packages), "keypackage_refs": list(packages)}
        return answer | {"rejections": rejections} if rejections else answer

    def _examine(
        self, upload: Upload, json: Json, endpoint: Endpoint
    ) -> tuple[dict[str, Package], list[Json]]:
        ledger.check_signed(json, "endpoint_signature", endpoint.principal)
        packages, rejections, now = {}, [], self._core.clock.now()
        for offer in upload.keypackages:
            ref = offer.keypackage_ref
            try:
                packages[ref] = ledger.check_offer(offer, endpoint, self._settings, now)
            except Refusal as refusal:
                why = {"reason_code": refusal.reason or refusal.code, "detail": refusal.detail}
                rejections.append({"keypackage_ref": ref, **why})
        return packages, rejections

    async def stock(self, peer: str) -> Json:
        now = self._core.clock.now()
        found = await self._core.read(lambda tables: keypackages.stock(tables, peer, now))
        names = "device_id", "available", "last_resort"
        return {"devices": [dict(zip(names, row, strict=True)) for row in found]}

    async def revoke(self, endpoint: Endpoint, refs: Sequence[str] | None) -> int:
        self._check_batch(refs or ())
        return await self._core.write(lambda txn: keypackages.revoke(txn, endpoint, refs))

    async def claim(self, request: ClaimRequest, json: Json, peer: str) -> Json:
        """Reserve one package for each of a member's devices: for all of them, or for none."""
        devices, most = request.target_device_ids, self._settings.limits.keypackage_claim_batch
        if len(devices) > most:
            raise too_many("devices in a claim", "keypackage_claim_batch", most)
        if len(set(devices)) < len(devices):
            raise violation("$.target_device_ids: a device is named twice")
        if request.requester_account_id.principal_id != peer:
            raise denied("a session may claim KeyPackages only for its own key")
        ledger.check_signed(json, "requester_authorization", peer)
        whole = digest(dumps(json))
        among = None
        if request.required_capabilities:
            among = await self._core.read(lambda tables: self._suitable(tables, request, peer))
        claimed = await self._core.write(lambda txn: self._claim(txn, request, peer, whole, among))
        return self._answer(claimed, json)

    def _suitable(self, tables: Tables, request: ClaimRequest, peer: str) -> Suitable:
        if not _shared_realm(tables, request, peer):
            return {}
        target, now = request.target_account_id.principal_id, self._core.clock.now()
        return keypackages.suitable(tables, target, request.required_capabilities, now)

    def _claim(
        self, txn: Transaction, request: ClaimRequest, peer: str, whole: str, among: Suitable | None
    ) -> _Claimed:
        if earlier := keypackages.requested(txn, peer, request.claim_request_id, txn.now):
            if earlier[0].request_digest != whole:
                raise Refusal(
                    Code.DUPLICATE_CONFLICT, "claim_request_id was used for another claim"
                )
            kept = [(claim, keypackages.package(txn, claim.ref)) for claim in earlier]
            if again := [(claim, package) for claim, package in kept if package]:
                return again
        target, stream = request.target_account_id.principal_id, request.mls_group_id
        if not (realm := _shared_realm(txn, request, peer)):
            raise _failed("the requester and the target must both have joined the scope")
        if realm.header.standing is not Standing.GOVERNING:
            raise read_only(realm, peer, self._settings)
        if request.service_binding.destination_id != self._core.key.id:
            raise _failed("a claim goes to the Realm's governor, and names it as destination_id")
        longest = txn.now + int(self._settings.storage.claim_lifetime * 1000)
        until = min(millis(request.expires_at), longest)
        if until <= txn.now:
            raise _failed(f"expires_at has passed: the Station's time is {timestamp(txn.now)}")
        txn.require_room()
        terms = realm.realm_id, stream, peer, request.claim_request_id, whole, target
        claimed = []
        for device, package in self._choose(txn, request, among):
            times = txn.now, min(until, package.expires_at)
            claim_id = f"ak:keypackage_claim:{uuid7()}"
            claimed.append((Claim(claim_id, *terms, device, package.ref, *times), package))
        keypackages.reserve(txn, [claim for claim, _ in claimed])
        return claimed

    def _choose(
        self, txn: Transaction, request: ClaimRequest, among: Suitable | None
    ) -> list[tuple[str, Package]]:
        target, named = request.target_account_id.principal_id, request.target_device_ids
        chosen = []
        for device in named or [row[0] for row in keypackages.stock(txn, target, txn.now)]:
            endpoint = Endpoint(target, device)
            if package := keypackages.best(txn, endpoint, among, txn.now):
                chosen.append((device, package))
            elif named:
                raise _failed(f"{device} has no suitable KeyPackage on offer")
        if not chosen:
            raise _failed("the target has no suitable KeyPackage on offer")
        if len(chosen) > (most := self._settings.limits.keypackage_claim_batch):
            raise too_many("devices: name some of them", "keypackage_claim_batch", most)
        return chosen

    def _answer(self, claimed: _Claimed, request: Json) -> Json:
        claims = [
            {
                "claim_id": claim.id,
                "keypackage_ref": claim.ref,
                "principal_id": claim.principal,
                "device_id": claim.device_id,
                "keypackage": b64(package.message),
                "capabilities": package.capabilities,
                "expires_at": timestamp(claim.expires_at),
            }
            for claim, package in claimed
        ]
        first = claimed[0][0]
        receipt = {
            "claim_request_id": first.request_id,
            "request_digest": first.request_digest,
            "claims_digest": digest(dumps(claims)),
            **request["service_binding"],
            "request": request,
            "claimed_at": timestamp(first.claimed_at),
            "expires_at": timestamp(min(claim.expires_at for claim, _ in claimed)),
        }
        return {
            "claim_request_id": first.request_id,
            "claims": claims,
            "claim_receipt": ledger.signed(self._core.key, "signature", receipt),
        }

    def _check_batch(self, items: Sequence[object]) -> None:
        if len(items) > (most := self._settings.limits.keypackage_upload_batch):
            raise too_many("KeyPackages in a request", "keypackage_upload_batch", most)

    async def _sweep(self) -> None:
        while await self._core.write(keypackages.sweep):
            pass
