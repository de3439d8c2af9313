"""Who may upload, read, presign and delete a Blob."""

import asyncio
import os
from collections.abc import AsyncGenerator, Iterator

from station.authority import standing
from station.authority.core import Core
from station.authority.uploads import Uploads
from station.realm import authorization, joining
from station.realm.encryption import is_encrypted
from station.realm.standing import controller
from station.realm.visibility import Viewer, require_writable
from station.registry import KIB, MIB
from station.store import blobfiles, blobs
from station.store.blobfiles import Incoming
from station.store.blobs import Upload
from station.store.realms import Tables
from station.store.transaction import Transaction
from station.wire import presign
from station.wire.ids import b64
from station.wire.refusal import Code, Refusal, denied, not_found, too_large, too_many

PIECE = 256 * KIB
_TOLERANCE = "ak.time_tolerance.blob_presign_ttl.v1"
_NONCE_BYTES = 16


class Blobs:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._settings = core.settings
        self.uploads = Uploads(core)
        core.gauges.append(lambda tables: {"station_blob_bytes": blobs.usage(tables)})

    # Uploading

    def check_size(self, size: int) -> None:
        if size > (most := int(self._settings.storage.max_blob_mb * MIB)):
            raise too_large("the Blob", "max_blob_mb", most)

    async def foresee(self, upload: Upload) -> None:
        """Refuse what is sure to fail, before its content is read."""
        self.check_size(upload.size)
        await self._core.read(lambda tables: self._admit(tables, upload))
        self.uploads.require_room(upload.size)

    def check_progress(self, uploader: str, size: int) -> None:
        """Unfinished uploads get a quota of their own, as one may repeat what is stored."""
        self.check_size(size)
        self._check_quota("blob_quota_mb", self.uploads.arriving[uploader])

    async def keep(self, incoming: Incoming, upload: Upload) -> Upload:
        upload = upload._replace(blob_ref=incoming.blob_ref, size=incoming.size)
        self.uploads.require_room(0)
        return await self.uploads.keep(incoming, lambda txn: self._admit(txn, upload))

    def _admit(self, tables: Tables, upload: Upload) -> Upload:
        holders = {"blob_quota_mb": upload.uploader}
        if upload.realm_id:
            realm = standing.governed(tables, upload.realm_id, upload.uploader, self._settings)
            require_writable(realm, upload.uploader, upload.stream_id)
            held = realm.rows(authorization.HELD, authorization.held_key(upload.uploader, ""))
            if controller(realm) != upload.uploader and not any(row.value for row in held):
                raise denied("a member who holds no grant may not upload")
            stream = realm.stream(upload.stream_id)
            upload = upload._replace(position=stream.position + 1 if stream else 0)
            holders["realm_blob_quota_mb"] = upload.realm_id
        if not blobs.exists(tables, upload):
            for key, holder in holders.items():
                self._check_quota(key, blobs.usage(tables, holder) + max(upload.size, blobs.BLOCK))
        return upload

    def _check_quota(self, key: str, size: int) -> None:
        if size > (most := int(getattr(self._settings.storage, key) * MIB)):
            whose = "this Realm's" if key.startswith("realm") else "this key's"
            detail = f"{whose} Blobs would be over {most} bytes: delete some, or redact or prune"
            raise Refusal(Code.QUOTA_EXCEEDED, f"{detail} their messages", limit=key)

    # Reading

    async def find(self, blob_ref: str, peer: str, stream_id: str | None = None) -> Upload:
        """An upload that lets `peer` read a Blob."""
        found = await self._core.read(
            lambda tables: next(_readable(tables, blob_ref, peer, stream_id), None)
        )
        if found is None:
            raise not_found("Blob")
        return found

    async def pieces(self, blob_ref: str, start: int, stop: int) -> AsyncGenerator[bytes]:
        folder = self._core.store.folder.path
        for offset in range(start, stop, PIECE):
            count = min(PIECE, stop - offset)
            try:
                yield await asyncio.to_thread(blobfiles.read, folder, blob_ref, offset, count)
            except FileNotFoundError:
                raise not_found("Blob") from None

    async def read(self, blob_ref: str, peer: str, stream_id: str, limit: str) -> bytes:
        """A whole Blob of one scope, if it is within the limit of this key."""
        size = (await self.find(blob_ref, peer, stream_id)).size
        if size > (most := getattr(self._settings.limits, limit)):
            raise too_large(blob_ref, limit, most)
        return b"".join([piece async for piece in self.pieces(blob_ref, 0, size)])

    async def listing(
        self, realm_id: str, stream_id: str, peer: str, after: tuple[str, str], count: int
    ) -> tuple[list[Upload], Upload | None]:
        """What `peer` may read of a scope's next `count` uploads, and the last if more follow."""

        def page(tables: Tables) -> tuple[list[Upload], Upload | None]:
            realm = tables.realm(realm_id) if realm_id else None
            floor = Viewer(realm, peer).floor(stream_id) if realm else None
            if floor is None:
                raise not_found("Realm")
            found = blobs.in_realm(tables, realm_id, (stream_id, *after), count + 1)
            found = [upload for upload in found if upload.stream_id == stream_id]
            shown = [one for one in found[:count] if _shows(tables, one, peer, floor.position)]
            return shown, found[count - 1] if len(found) > count else None

        return await self._core.read(page)

    # Presigning

    async def presign(
        self, blob_ref: str, peer: str, seconds: int | None, purpose: str
    ) -> tuple[str, int]:
        """A token that lets anyone read a Blob, and when it expires."""
        most = self._settings.limits.presign_max_age_seconds
        if seconds and seconds > most:
            raise too_many("seconds in max_age_seconds", "presign_max_age_seconds", most)

        def choose(tables: Tables) -> Upload:
            readable = list(_readable(tables, blob_ref, peer, None))
            if not readable:
                raise not_found("Blob")
            for upload in readable:
                if _is_direct(tables, upload):
                    return upload
            detail = (
                "only a Blob of a Realm's own, unencrypted stream can be presigned, and only"
                " if the Realm's policy has direct_download_allowed"
            )
            raise denied(detail, "direct_download_not_allowed")

        realm_id = (await self._core.read(choose)).realm_id
        now = self._core.clock.now()
        until = now + int((seconds or min(self._settings.storage.presign_default_age, most)) * 1000)
        grant = presign.Grant(blob_ref, realm_id, purpose, now, until)
        return presign.sign(self._core.key, grant, b64(os.urandom(_NONCE_BYTES))), until

    async def find_presigned(self, blob_ref: str, token: str) -> tuple[Upload, str]:
        """The upload that a token stands for, and the token's purpose."""
        grant = presign.read(self._core.key, token)
        tolerance, now = self._settings.tolerance(_TOLERANCE), self._core.clock.now()
        if not (
            grant
            and grant.blob_ref == blob_ref
            and tolerance.accepts_start(grant.issued_at, now)
            and tolerance.accepts_expiry(grant.expires_at, now)
        ):
            raise not_found("Blob")

        def look(tables: Tables) -> Upload:
            for upload in blobs.uploads_of(tables, blob_ref, grant.realm_id):
                if _is_direct(tables, upload):
                    return upload
            raise not_found("Blob")

        return await self._core.read(look), grant.purpose

    # Deleting

    async def delete(self, blob_ref: str, realm_id: str, stream_id: str, peer: str) -> None:
        """Drop the caller's upload in a scope, or for an admin every one there."""

        def job(txn: Transaction) -> None:
            found = list(_readable(txn, blob_ref, peer, stream_id))
            if not found or found[0].realm_id != realm_id:
                raise not_found("Blob")
            realm = standing.governed(txn, realm_id, peer, self._settings) if realm_id else None
            if not (realm and authorization.is_admin(realm, peer, self._settings, txn.now)):
                found = [upload for upload in found if upload.uploader == peer]
            if not found:
                raise denied("only its uploader or an admin may delete a Blob")
            for upload in found:
                blobs.drop(txn, upload)

        await self._core.write(job)
        await self.uploads.collect()


def _readable(tables: Tables, blob_ref: str, peer: str, stream_id: str | None) -> Iterator[Upload]:
    """The caller's own come first, since each upload has its own name and type."""
    uploads = blobs.uploads_of(tables, blob_ref, stream_id)
    viewers: dict[str, Viewer | None] = {}
    for upload in sorted(uploads, key=lambda upload: upload.uploader != peer):
        if not upload.realm_id:
            if upload.uploader == peer:
                yield upload
            continue
        if upload.realm_id not in viewers:
            realm = tables.realm(upload.realm_id)
            viewers[upload.realm_id] = Viewer(realm, peer) if realm else None
        viewer = viewers[upload.realm_id]
        floor = viewer.floor(upload.stream_id) if viewer else None
        if floor and _shows(tables, upload, peer, floor.position):
            yield upload


def _shows(tables: Tables, upload: Upload, peer: str, floor: int) -> bool:
    return upload.uploader == peer or not blobs.is_below(tables, upload, floor)


def _is_direct(tables: Tables, upload: Upload) -> bool:
    realm = tables.realm(upload.realm_id) if upload.stream_id == upload.realm_id else None
    return (
        realm is not None
        and realm.value(joining.BUNDLE, default={}).get("direct_download_allowed", False)
        and not is_encrypted(realm, upload.stream_id)
    )
