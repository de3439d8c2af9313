import asyncio
import json
import os
import random

import pytest

from station.authority import Clock
from station.client import BlockingClient, Unverified
from station.client.blobs import GET, UPLOAD
from station.store import blobfiles, blobs
from tests.content.helpers import problem_of
from tests.live.helpers import blob_files, fetch, ref, until
from tests.support import refused, texts

MIB = 1 << 20
FORM = {"Content-Type": "multipart/form-data; boundary=B"}


def field(name, value, more=""):
    head = f'--B\r\nContent-Disposition: form-data; name="{name}"{more}\r\n\r\n'
    return head.encode() + (value if isinstance(value, bytes) else str(value).encode()) + b"\r\n"


async def post(client, *parts, end=b"--B--\r\n"):
    response = await fetch(UPLOAD, client, "POST", FORM, data=b"".join(parts) + end)
    return response.status, json.loads(response.data)


async def get(client, blob_ref, **headers):
    return await fetch(GET, client, headers=headers, params={"blob_ref": blob_ref})


@pytest.fixture
def stocked(make_station, connect):
    """`await stocked(key=value)` gives a Station with these storage settings, and a Realm."""

    async def stocked(**storage):
        station = await make_station({"storage": storage})
        return station, await (await connect(station, retries=0)).create_realm("Files")

    return stocked


@pytest.mark.parametrize("size", [0, 1, 256 * 1024, 700_001])
async def test_a_file_comes_back_as_it_went(station, realm, member, tmp_path, size):
    content = random.Random(size).randbytes(size)
    (source := tmp_path / "Zoë's notes; #1.png").write_bytes(content)
    blob = await realm.blobs.upload(source)
    assert (blob.ref, blob.size, blob.media_type) == (ref(content), size, "image/png")
    assert (await member.blobs.save(blob, tmp_path / "copy")).read_bytes() == content
    info = await member.blobs.info(blob.ref)
    assert (info.size, info.filename, info.media_type) == (size, source.name, "image/png")
    assert await member.blobs.list() == [blob]
    await station.close()
    await station.start()
    assert [path.read_bytes() for path in blob_files(station)] == [content]


async def test_a_form_may_come_in_any_order_and_a_byte_at_a_time(client, realm, member):
    content = b"\r\n--\r\n-B--\r\n--C\r\n"
    body = field("content", content, '; filename="a.txt"') + field("realm_id", realm.id) + b"--B--"

    async def trickle():
        for byte in body:
            yield bytes([byte])
            await asyncio.sleep(0)

    response = await fetch(UPLOAD, client, "POST", FORM, data=trickle())
    assert json.loads(response.data) == {"blob_ref": ref(content), "size_bytes": len(content)}
    assert await member.blobs.read(ref(content)) == content


async def test_a_bad_form_is_refused_and_leaves_nothing(station, client, realm):
    content, whole = field("content", b"abc"), field("realm_id", realm.id)
    other = json.dumps({"kind": "realm", "realm_id": realm.id[:-4] + "AAAA"})
    for status, parts in [
        (422, [whole]),
        (422, [content, content]),
        (422, [content, field("size_bytes", 4)]),
        (422, [field("size_bytes", -3), content]),
        (422, [content, field("content_digest", "sha256:" + "0" * 64)]),
        (422, [content, field("colour", "red")]),
        (422, [content, field("media_type", "text/plain\r\nSet-Cookie: a")]),
        (422, [content, field("filename", "a\nb")]),
        (422, [whole, field("scope_ref", other), content]),
        (400, [field("scope_ref", "{"), content]),
        (400, [field("filename", b"\xff"), content]),
        (413, [field("purpose", "x" * 9000), content]),
        (404, [content, field("scope_ref", other)]),
    ]:
        assert (await post(client, *parts))[0] == status, parts
    assert (await post(client, content, end=b""))[0] == 400
    assert (await fetch(UPLOAD, client, "POST", json={})).status == 400
    odd = {"Content-Type": "multipart/form-data; boundary*=idna''B"}
    assert (await fetch(UPLOAD, client, "POST", odd, data=content)).status == 400
    assert not blob_files(station)


async def test_the_size_cap_holds_for_a_body_with_no_length(stocked):
    station, realm = await stocked(max_blob_mb=5)
    await realm.blobs.upload(os.urandom(2 * MIB))
    await realm.blobs.upload(bytes(5 * MIB))
    with refused("payload_too_large", limit="max_blob_mb"):
        await realm.blobs.upload(bytes(5 * MIB + 1))

    async def endless():
        yield field("content", bytes(6 * MIB))
        await asyncio.Event().wait()

    response = await fetch(UPLOAD, realm.client, "POST", FORM, data=endless())
    assert (response.status, json.loads(response.data)["limit"]) == (413, "max_blob_mb")
    assert len(blob_files(station)) == 2


@pytest.mark.parametrize("key", ["blob_quota_mb", "realm_blob_quota_mb"])
async def test_a_quota_holds_at_its_value_and_is_freed_by_deleting(stocked, key):
    station, realm = await stocked(**{key: 1})
    first = await realm.blobs.upload(os.urandom(MIB - 4096))
    with refused("quota_exceeded", limit=key):
        await realm.blobs.upload(bytes(4097))
    await realm.blobs.upload(bytes(4096))
    with refused("quota_exceeded", limit=key):
        await realm.blobs.upload(b"")
    await realm.blobs.delete(first)
    await realm.blobs.upload(b"")
    assert len(blob_files(station)) == 2


async def test_blobs_count_in_the_storage_budget_also_after_a_restart(stocked, connect):
    station, realm = await stocked(max_storage_gb=8 / 1024)
    content = os.urandom(4 * MIB)
    blob = await realm.blobs.upload(content)
    await station.close()
    await station.start()
    realm = await (await connect(station, realm.client.key, retries=0)).realm(realm.id)
    for again in (content, os.urandom(4 * MIB)):
        with refused("insufficient_storage", limit="max_storage_gb"):
            await realm.blobs.upload(again)
    with refused("insufficient_storage"):
        for _ in range(30):
            await realm.send(os.urandom(100_000).hex())
    await realm.blobs.delete(blob)
    await realm.send("room again")


async def test_an_upload_holds_no_slot_and_one_that_is_abandoned_is_removed(station, client):
    async def stalling():
        yield field("content", bytes(MIB))
        await asyncio.Event().wait()

    upload = asyncio.create_task(fetch(UPLOAD, client, "POST", FORM, data=stalling()))
    await until(lambda: blob_files(station))
    assert station.door.slots.in_flight == 0
    upload.cancel()
    await until(lambda: not blob_files(station))
    assert not station.authority.blobs.uploads.arriving


async def test_what_a_crash_strands_is_removed_at_the_next_start(station):
    for placed in (True, False):
        incoming = blobfiles.Incoming(station.data_dir)
        incoming.write(b"stranded")
        if placed:
            await station.authority.core.write(lambda txn: blobs.announce(txn, ref(b"stranded"), 8))
            incoming.place()
    await station.close()
    await station.start()
    await until(lambda: not blob_files(station))


async def test_the_file_and_its_folder_are_synced_before_the_row(station, realm, monkeypatch):
    steps, add = [], blobs.add
    monkeypatch.setattr("station.files.sync", lambda fd: steps.append(os.fstat(fd).st_ino))
    monkeypatch.setattr(blobs, "add", lambda *args: (steps.append("row"), add(*args)))
    path = blobfiles.path_of(station.data_dir, (await realm.blobs.upload(b"safe")).ref)
    assert path.stat().st_ino in steps
    assert steps[-1] == "row"
    assert os.name == "nt" or steps[-2] == path.parent.stat().st_ino


async def test_deleting_races_uploading_the_same_content_safely(realm, member):
    async def churn(scope):
        for _ in range(15):
            blob = await scope.blobs.upload(b"contended")
            assert await scope.blobs.read(blob) == b"contended"
            await scope.blobs.delete(blob)

    await asyncio.gather(churn(await realm.sidecar()), churn(member))


async def test_ranges(client, realm):
    blob = await realm.blobs.upload(b"0123456789")
    for header, status, body, content_range in [
        ("bytes=2-4", 206, b"234", "bytes 2-4/10"),
        ("bytes=0-0", 206, b"0", "bytes 0-0/10"),
        ("bytes=7-", 206, b"789", "bytes 7-9/10"),
        ("bytes=-2", 206, b"89", "bytes 8-9/10"),
        ("bytes=-99", 206, b"0123456789", "bytes 0-9/10"),
        ("bytes=9-99", 206, b"9", "bytes 9-9/10"),
        ("bytes=5-2", 200, b"0123456789", None),
        ("bytes=0-1,4-5", 200, b"0123456789", None),
        ("bytes=10-", 416, None, "bytes */10"),
        ("bytes=-0", 416, None, "bytes */10"),
    ]:
        response = await get(client, blob.ref, Range=header)
        assert (response.status, response.headers.get("Content-Range")) == (status, content_range)
        assert body in (None, response.data)
    assert await realm.blobs.read(blob, 3, 6) == b"345"


@pytest.mark.parametrize("kind", ["text/html", "image/svg+xml", "text/javascript", "TEXT/XML; a=b"])
async def test_a_download_is_never_a_page(realm, kind):
    await realm.admin.set_policy(direct_download_allowed=True)
    blob = await realm.blobs.upload(b"<script>1</script>", media_type=kind, filename='a";b.html')
    headers = (await fetch(await realm.blobs.presign(blob, purpose="media_inline"))).headers
    assert headers["Content-Type"] == "application/octet-stream"
    assert headers["Content-Disposition"] == "attachment; filename*=UTF-8''a%22%3Bb.html"
    assert headers["X-Content-Type-Options"] == "nosniff"
    assert "sandbox" in headers["Content-Security-Policy"]


async def test_a_hidden_blob_is_like_a_missing_one(realm, member, circle, guest, client):
    missing = await problem_of(member.blobs.read(ref(b"nothing")))
    await post(client, field("content", b"personal"))
    await circle.blobs.upload(b"circle", filename="secret plans")
    await (await realm.sidecar()).blobs.upload(b"sidecar")
    for content in (b"personal", b"circle", b"sidecar"):
        assert await realm.blobs.read(ref(content)) == content
        for attempt in (member.blobs.read, member.blobs.presign, member.blobs.delete):
            assert await problem_of(attempt(ref(content))) == missing
    await member.send("naming it opens nothing", blob_refs=[ref(b"circle")])
    assert await problem_of(member.blobs.read(ref(b"circle"))) == missing
    assert await member.blobs.list() == []

    inside = field("scope_ref", json.dumps(circle.ref))
    assert (await post(member.client, inside, field("content", b"x")))[0] == 404
    assert (await post(guest, field("realm_id", realm.id), field("content", b"x")))[0] == 404
    assert (await fetch(client.url + GET, params={"blob_ref": ref(b"circle")})).status == 401
    answer = await post(member.client, field("content", b"circle"))
    assert answer == (200, {"blob_ref": ref(b"circle"), "size_bytes": 6})
    assert (await member.blobs.info(ref(b"circle"))).filename is None


async def test_who_may_upload_and_delete(station, realm, member, join):
    reader = await join(realm, "reader")
    with refused("capability_denied"):
        await reader.blobs.upload(b"x")
    blob = await member.blobs.upload(b"theirs")
    with refused("capability_denied"):
        await reader.blobs.delete(blob)
    await realm.members.remove(member.client.key)
    with refused("not_found"):
        await member.blobs.read(blob)
    await realm.blobs.delete(blob)
    assert not blob_files(station)


async def test_a_stranger_may_not_take_up_storage(make_station, connect):
    stranger = await connect(await make_station({"access": {"creators": []}}))
    status, problem = await post(stranger, field("content", b"x"))
    assert status == 403, problem


async def test_a_late_joiner_cannot_read_attachments_below_the_floor(realm, join):
    await realm.admin.set_history("since_join")
    await realm.send("early", attachments=[b"early"])
    await realm.records.create("photo", {"file": (await realm.blobs.upload(b"record's")).ref})
    late = await join(realm)
    await late.send("guess", blob_refs=[ref(b"early")])
    with refused("not_found"):
        await late.blobs.read(ref(b"early"))
    assert [blob.ref for blob in await late.blobs.list()] == [ref(b"record's")]
    await realm.send("again", blob_refs=[ref(b"early")])
    assert await late.blobs.read(ref(b"early")) == b"early"


async def test_a_listing_pages_within_its_scope(make_station, connect):
    client = await connect(await make_station({"limits": {"view_page_items": 2}}))
    realm = await client.create_realm("Files")
    circle = await realm.circles.create("Private")
    for scope, count in ((realm, 5), (circle, 4)):
        stored = {await scope.blobs.upload(bytes([count, n])) for n in range(count)}
        assert await scope.blobs.list() == sorted(stored, key=lambda blob: blob.ref)


async def test_a_presigned_url_holds_to_the_millisecond(make_station, connect):
    clock = Clock()
    clock.set(now := clock.now())
    realm = await (await connect(await make_station(clock=clock))).create_realm("Files")
    blob = await realm.blobs.upload(b"picture", media_type="image/png")
    await realm.admin.set_policy(direct_download_allowed=True)
    with refused("limit_exceeded", limit="presign_max_age_seconds"):
        await realm.blobs.presign(blob, seconds=3601)
    url = await realm.blobs.presign(blob, seconds=3600, purpose="media_inline")
    first, last = now - 30_000, now + 3_600_000 + 30_000
    for moment in (first - 1, first, first + 1, last - 1, last, last + 1):
        clock.set(moment)
        assert (await fetch(url)).status == (200 if first <= moment <= last else 404)
    clock.set(now)
    response = await fetch(url)
    assert (response.data, response.content_type) == (b"picture", "image/png")
    assert response.headers["Content-Disposition"] == "inline"


async def test_what_cannot_be_presigned(client, realm, circle):
    message = await realm.send("see", attachments=[b"shared"])
    with refused("capability_denied", "direct_download_not_allowed"):
        await realm.blobs.presign(ref(b"shared"))
    await realm.admin.set_policy(direct_download_allowed=True)
    with refused("capability_denied", "direct_download_not_allowed"):
        await circle.blobs.presign(await circle.blobs.upload(b"private"))
    url, other = await realm.blobs.presign(ref(b"shared")), await realm.blobs.upload(b"other")
    assert (await fetch(url, method="HEAD")).headers["Content-Length"] == "6"
    assert (await fetch(url.removeprefix(client.url), client)).status == 400
    for forged in (
        url[:-4] + "AAAA",
        url + ".é",
        url.replace(ref(b"shared")[-64:], other.ref[-64:]),
    ):
        assert (await fetch(forged)).status == 404
    await realm.admin.set_policy(direct_download_allowed=False)
    assert (await fetch(url)).status == 404
    await realm.admin.set_policy(direct_download_allowed=True)
    await realm.redact(message)
    assert (await fetch(url)).status == 404


async def test_the_client_refuses_damaged_content_and_resumes_a_broken_download(
    station, realm, tmp_path
):
    content = os.urandom(24 * MIB)
    blob, pieces = await realm.blobs.upload(content), []
    async for piece in realm.blobs.stream(blob):
        if not pieces:
            for connection in list(station.door.listener.connections):
                connection.abort()
        pieces.append(piece)
    assert b"".join(pieces) == content
    blob = await realm.blobs.upload(b"sound")
    blobfiles.path_of(station.data_dir, blob.ref).write_bytes(b"wound")
    (folder := tmp_path / "downloads").mkdir()
    with pytest.raises(Unverified):
        await realm.blobs.save(blob, folder / "copy")
    assert not list(folder.iterdir())


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("a" * 262144, "ak.content.text"),
        ("a" * 262145, "ak.content.long_text"),
        ("数" * 100_000, "ak.content.long_text"),
        ("\x01" * 200_000, "ak.content.long_text"),
    ],
    ids=["at the limit", "past it", "wide", "escaped"],
)
async def test_long_text_travels_as_a_blob_unasked(realm, member, text, kind):
    receipt = await realm.send(text)
    assert receipt.payload["content"]["kind"] == kind
    assert await texts(member) == [text]
    assert (await member.get(receipt.event_id)).text == text


async def test_long_text_whose_blob_is_gone_reads_as_its_start(realm):
    receipt = await realm.send("a" * 300_000)
    await realm.blobs.delete(receipt.payload["content"]["blob_ref"])
    entry = await realm.get(receipt.event_id)
    assert (entry.abridged, entry.text) == (True, "a" * 4096)


async def test_attachments_at_the_limit_and_past_it(station, realm):
    contents = [bytes([n]) for n in range(33)]
    with refused("limit_exceeded", limit="message_attachments"):
        await realm.send("too many", attachments=contents)
    assert not blob_files(station)
    receipt = await realm.send("just enough", attachments=contents[:32])
    assert receipt.attachments == [ref(content) for content in contents[:32]]


async def test_blobs_through_the_blocking_client(client, realm):
    def work():
        with BlockingClient(client.url, client.key) as blocking:
            files = blocking.realm(realm.id).blobs
            blob = files.upload(b"plain")
            return files.read(blob), b"".join(files.stream(blob)), files.list() == [blob]

    assert await asyncio.to_thread(work) == (b"plain", b"plain", True)


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ('filename="a; \\"b\\".txt"', 'a; "b".txt'),
        ("FILENAME=plain.txt", "plain.txt"),
        ("filename=fallback; filename*=UTF-8''caf%C3%A9", "café"),
        ('filename="\ufeffcafe\u0301"', "café"),
        ("filename*=idna''x", None),
        ("filename*=unicode_escape''%5Cud800", None),
        ("filename*0=a; filename*=b", None),
    ],
)
async def test_a_parts_filename_however_it_is_spelt(client, realm, given, kept):
    status, _ = await post(client, field("realm_id", realm.id), field("content", "", f"; {given}"))
    assert status == 200
    assert [blob.filename for blob in await realm.blobs.list()] == [kept]
