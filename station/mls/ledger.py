"""The KeyPackage ledger's requests, and the checks on them that need no stored state."""

from typing import Annotated, Literal, NamedTuple

from msgspec import UNSET, Meta, UnsetType

from station.mls import credential, suite
from station.mls.credential import Endpoint
from station.mls.errors import malformed
from station.mls.messages import parse_message
from station.mls.nodes import GOVERNANCE_BINDING, KeyPackage, Requirements
from station.registry import Settings
from station.wire import keys, schema
from station.wire.canonical import Json, dumps, without
from station.wire.ids import b64, unb64
from station.wire.keys import Key
from station.wire.refusal import Code, Refusal, precondition, too_large, violation
from station.wire.schema import AccountId, Closed, DeviceId, DidCore, Digest, Timestamp
from station.wire.signatures import check_bytes
from station.wire.times import millis

ClaimId = Annotated[str, schema.allocated_form("keypackage_claim")]
_Name = Annotated[str, Meta(min_length=1, max_length=128)]
_Names = Annotated[list[_Name], Meta(max_length=64)]

# The member that holds an object's signature -> the signature's context.
_CONTEXTS = {
    "endpoint_signature": "ak.keypackage_upload_signature.v1",
    "requester_authorization": "ak.keypackage_claim_signature.v1",
    "signature": "ak.keypackage_claim_receipt_signature.v1",
}
_REQUIRED = Requirements(extensions=frozenset({GOVERNANCE_BINDING}))


class Signature(Closed, frozen=True):
    kid: schema.Method
    sig: schema.Base64
    signature_algorithm: Literal["Ed25519"] | UnsetType = UNSET


class Offer(Closed, frozen=True):
    keypackage_id: Annotated[str, schema.allocated_form("mls:kp")]
    keypackage_ref: Digest
    keypackage: schema.Base64
    cipher_suites: _Names
    capabilities: _Names
    created_at: Timestamp
    expires_at: Timestamp
    last_resort: bool = False


class Upload(Closed, frozen=True):
    principal_id: DidCore
    device_id: DeviceId
    keypackages: Annotated[list[Offer], Meta(min_length=1)]
    endpoint_signature: Signature


class Rejection(Closed, frozen=True):
    reason_code: str
    keypackage_ref: Digest
    detail: str


class Uploaded(Closed, frozen=True):
    accepted: int
    keypackage_refs: list[Digest]
    rejections: list[Rejection] | UnsetType = UNSET


class ServiceBinding(Closed, frozen=True):
    source_id: DidCore
    destination_id: DidCore


class ClaimRequest(Closed, frozen=True):
    claim_request_id: _Name
    target_account_id: AccountId
    target_device_ids: list[DeviceId]  # None named: every device that has a KeyPackage.
    requester_account_id: AccountId
    intended_realm_id: schema.RealmId
    mls_group_id: schema.StreamId
    claim_purpose: Literal["realm_membership"]
    required_capabilities: _Names
    expires_at: Timestamp
    service_binding: ServiceBinding
    requester_authorization: Signature


class Claim(Closed, frozen=True):
    claim_id: ClaimId
    keypackage_ref: Digest
    principal_id: DidCore
    device_id: DeviceId
    keypackage: schema.Base64
    capabilities: list[str]
    expires_at: Timestamp


class Receipt(Closed, frozen=True):
    claim_request_id: str
    request_digest: Digest
    claims_digest: Digest
    source_id: DidCore
    destination_id: DidCore
    request: ClaimRequest
    claimed_at: Timestamp
    expires_at: Timestamp
    signature: Signature


class Claimed(Closed, frozen=True):
    claim_request_id: str
    claims: list[Claim]
    claim_receipt: Receipt


class Revoke(Closed, frozen=True):
    device_id: DeviceId
    keypackage_refs: list[Digest] | UnsetType = UNSET  # Left out: all of the device's.


class Package(NamedTuple):
    """A KeyPackage that has passed its checks."""

    ref: str
    message: bytes
    capabilities: list[str]
    expires_at: int
    last_resort: bool


def ref_of(package: KeyPackage) -> str:
    """RFC 9420's KeyPackageRef, as it is written in JSON."""
    return "sha256:" + package.ref.hex()


def decode(text: str) -> bytes:
    try:
        return unb64(text)
    except ValueError:
        raise malformed("it is not unpadded base64url") from None


def signed(key: Key, member: str, host: Json) -> Json:
    """`host` with `key`'s signature over it as `member`."""
    return host | {member: {"kid": key.method, "sig": b64(key.sign(_signing_input(member, host)))}}


def check_signed(json: Json, member: str, signer: str) -> None:
    if json[member]["kid"] != keys.method_of(signer):
        raise Refusal(Code.SIGNATURE_INVALID, f"{member}.kid must be {keys.method_of(signer)}")
    check_bytes(signer, _signing_input(member, without(json, member)), json[member]["sig"], member)


def _signing_input(member: str, host: Json) -> bytes:
    return f"{_CONTEXTS[member]}\n".encode() + dumps(host)


def open_package(message: bytes, endpoint: Endpoint) -> KeyPackage:
    """Parse a KeyPackage, and check that it is this endpoint's and fit for an Arkret group."""
    package = parse_message(message, KeyPackage)
    package.verify()
    package.leaf.check_capabilities(_REQUIRED)
    if credential.verify(package.leaf) != endpoint:
        raise precondition("mls_credential_invalid", "the credential names another key or device")
    return package


def check_offer(offer: Offer, endpoint: Endpoint, settings: Settings, now: int) -> Package:
    message, most = decode(offer.keypackage), settings.limits.keypackage_bytes
    if len(message) > most:
        raise too_large("the KeyPackage", "keypackage_bytes", most)
    package = open_package(message, endpoint)
    if offer.keypackage_ref != ref_of(package):
        raise Refusal(Code.DIGEST_MISMATCH, f"keypackage_ref must be {ref_of(package)}")
    if suite.NAME not in offer.cipher_suites:
        raise violation(f"cipher_suites must name {suite.NAME}")
    assert package.leaf.lifetime is not None, "a verified KeyPackage's leaf has one"
    not_before, not_after = (seconds * 1000 for seconds in package.leaf.lifetime)
    longest = now + int(settings.storage.keypackage_lifetime * 1000)
    expires_at = min(millis(offer.expires_at), not_after, longest)
    tolerance = settings.tolerance("ak.time_tolerance.temporal_constraint.v1")
    if expires_at <= now or not tolerance.accepts_start(not_before, now):
        raise precondition("keypackage_expired", "the KeyPackage has expired or is not valid yet")
    return Package(offer.keypackage_ref, message, offer.capabilities, expires_at, offer.last_resort)
