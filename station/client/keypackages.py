"""`client.keypackages`: what lets others add this key's devices to their MLS groups."""

from collections.abc import Sequence
from typing import TYPE_CHECKING
from uuid import uuid7

from station.client.errors import verifying
from station.client.values import given
from station.mls import credential, ledger, suite
from station.mls.messages import parse_message
from station.mls.nodes import KeyPackage
from station.registry import defaults
from station.wire.canonical import Json
from station.wire.ids import b64
from station.wire.refusal import Code, Refusal
from station.wire.times import timestamp

if TYPE_CHECKING:
    from station.client.client import Client

UPLOAD = "/_arkret/self/keys/keypackages/upload"
LEDGER = "/_station/keypackages"


class KeyPackages:
    """A KeyPackage is given and returned as the bytes of its MLSMessage."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def identity(self, device_id: str, signature_key: bytes) -> bytes:
        """The identity for the basic credential of a device that signs with `signature_key`."""
        return credential.identity(self._client.key, device_id, signature_key)

    async def publish(
        self,
        device_id: str,
        packages: Sequence[bytes],
        *,
        lifetime: float = defaults().storage.keypackage_lifetime,
        capabilities: Sequence[str] = (),
        last_resort: bool = False,
    ) -> list[str]:
        """Offer packages for `lifetime` seconds at most, and return their references.

        It raises at the first one that the Station rejects. Publishing again is safe.
        """
        client, now = self._client, self._client.clock()
        terms = {
            "cipher_suites": [suite.NAME],
            "capabilities": list(capabilities),
            "created_at": timestamp(now),
            "expires_at": timestamp(now + int(lifetime * 1000)),
            "last_resort": last_resort,
        }
        offers: list[Json] = [
            {
                "keypackage_id": f"ak:mls:kp:{uuid7()}",
                "keypackage_ref": ledger.ref_of(parse_message(package, KeyPackage)),
                "keypackage": b64(package),
                **terms,
            }
            for package in packages
        ]
        batch = client.limits.keypackage_upload_batch
        for start in range(0, len(offers), batch):
            upload = {
                "principal_id": client.key.id,
                "device_id": device_id,
                "keypackages": offers[start : start + batch],
            }
            signed = ledger.signed(client.key, "endpoint_signature", upload)
            for rejection in (await client.call("POST", UPLOAD, signed)).get("rejections", ()):
                detail = f"{rejection.get('keypackage_ref')}: {rejection.get('detail')}"
                raise Refusal(Code.FAILED_PRECONDITION, detail, reason=rejection["reason_code"])
        return [offer["keypackage_ref"] for offer in offers]

    async def available(self) -> dict[str, int]:
        """How many single-use packages each device still has on offer."""
        answer = await self._client.call("GET", LEDGER)
        with verifying("the stock of KeyPackages"):
            return {device["device_id"]: device["available"] for device in answer["devices"]}

    async def revoke(self, device_id: str, refs: Sequence[str] | None = None) -> int:
        """Withdraw a device's packages (all, by default), claimed or not, and count them."""
        body = given(device_id=device_id, keypackage_refs=None if refs is None else list(refs))
        return int((await self._client.call("POST", f"{LEDGER}/revoke", body))["revoked"])
