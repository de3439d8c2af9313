"""Kills, power cuts, and slow, full and failing disks: no receipt is ever lost."""

import asyncio
import multiprocessing
import random
import shutil
import subprocess

import aiohttp
import pytest

from station.client import Unreachable
from tests.support import refused, texts
from tests.support.process import COMMAND, environment
from tests.vault.helpers import OWNER, assert_kept, commits_in, run_station, until

KILLS = 20


@pytest.fixture
def start_process():
    """Starts Stations by forking where it can, which spares each one its imports."""
    forks = "forkserver" in multiprocessing.get_all_start_methods()
    context = multiprocessing.get_context("forkserver" if forks else "spawn")
    if forks:
        context.set_forkserver_preload(["station.server", "tests.vault.helpers"])
    started = []

    def start(folder, listen):
        reader, ready = context.Pipe(duplex=False)
        started.append(context.Process(target=run_station, args=(folder, listen, ready)))
        started[-1].start()
        ready.close()
        return started[-1], reader.recv()

    yield start
    for process in started:
        process.kill()
        process.join()


async def write_until_cut_off(realm, receipts, unanswered):
    while True:
        event = await realm.compose("x" * 1000)
        try:
            receipts.append(await realm.submit(event))
        except Unreachable:
            unanswered.append(event)
            return


async def kill_during_writes(realm, process, receipts, count):
    """Returns the Events whose fate is unknown."""
    unanswered, enough = [], len(receipts) + count
    writers = asyncio.gather(*(write_until_cut_off(realm, receipts, unanswered) for _ in range(8)))
    await until(lambda: len(receipts) >= enough or writers.done())
    process.kill()
    await writers
    return unanswered


async def ready(served):
    async with aiohttp.ClientSession() as http, http.get(served.ops_url + "/readyz") as answer:
        return answer.status == 200


async def test_twenty_kills_lose_nothing_and_sign_nothing_twice(start_process, connect, tmp_path):
    folder, rng, receipts = tmp_path / "data", random.Random(5), []
    process, url = start_process(folder, "127.0.0.1:0")
    realm = await (await connect(url, retries=0)).create_realm("Notes")
    for _ in range(KILLS):
        unanswered = await kill_during_writes(realm, process, receipts, rng.randrange(1, 25))
        process.join()
        process, _ = await asyncio.to_thread(start_process, folder, url.removeprefix("http://"))
        receipts += [await realm.submit(event) for event in unanswered]
    assert_kept(folder, receipts)
    assert len(await texts(realm)) == len({r.position for r in receipts}) == len(receipts)


async def test_every_retry_gets_the_first_receipt(make_station, connect):
    station = await make_station()
    realm = await (await connect(station)).create_realm("Notes")
    x = await realm.compose("X")
    receipts = await asyncio.gather(*(realm.submit(x) for _ in range(8)))
    await realm.send("Y")
    await station.close()
    await make_station(data_dir=station.data_dir, listen=station.url.removeprefix("http://"))
    receipts += await asyncio.gather(*(realm.submit(x) for _ in range(8)))
    assert all(receipt.commit == receipts[0].commit for receipt in receipts)
    assert sum(not receipt.duplicate for receipt in receipts) == 1
    assert await texts(realm) == ["X", "Y"]


async def test_nothing_gets_ahead_of_a_sync(make_disk, serve, connect):
    disk = make_disk()
    served = serve(data_dir=disk.root / "data", env=disk.env)
    realm = await (await connect(served, OWNER)).create_realm("Notes")
    reader = await (await connect(served, OWNER)).realm(realm.id)
    first, event = await realm.send("first"), await realm.compose("not yet durable")
    live = reader.subscribe(after=first.position - 1)
    assert (await anext(live)).text == "first"
    with disk.fault("hold"):
        waiting = [asyncio.ensure_future(anext(live)), asyncio.create_task(realm.submit(event))]
        await until(lambda: disk.holding)
        waiting.append(asyncio.create_task(realm.submit(event)))
        assert await texts(reader) == ["first"]
        assert (await reader.snapshot()).heads[realm.id]["stream_position"] == first.position
        assert await reader.head() == first.position
        with refused("not_found"):
            await reader.get(event.id)
        assert not any(task.done() for task in waiting)
    assert {entry.position for entry in await asyncio.gather(*waiting)} == {first.position + 1}
    await live.aclose()


async def test_a_power_cut_keeps_every_receipt(make_disk, serve, connect, make_station, tmp_path):
    disk = make_disk(fragile=True)
    options = {"data_dir": disk.root / "new" / "data", "env": disk.env}
    (tmp_path / "often.toml").write_text("[database]\nwal_mb = 1")  # So that it checkpoints.
    served = serve("--config", tmp_path / "often.toml", **options)
    unused = disk.after_power_cut(tmp_path / "unused") / "new" / "data"
    assert (await make_station(data_dir=unused)).service_id == served.service_id

    realm = await (await connect(served, OWNER, retries=0)).create_realm("Notes")
    receipts = []
    blob = await realm.blobs.upload(b"durable" * 1000)
    await kill_during_writes(realm, served, receipts, 100)
    assert_kept(disk.after_power_cut(tmp_path / "first") / "new" / "data", receipts)

    # A kill between a write and its sync, and a power cut once the restart has answered for it.
    served = await asyncio.to_thread(serve, listen=served.listen, **options)
    await realm.send("so that the next sync is a transaction's")
    event = await realm.compose("written, and not synced")
    with disk.fault("hold"):
        sending = asyncio.create_task(realm.submit(event))
        await until(lambda: disk.holding)
        served.kill()
    with pytest.raises(Unreachable):
        await sending
    served = await asyncio.to_thread(serve, listen=served.listen, **options)
    receipts.append(await realm.submit(event))
    assert receipts[-1].duplicate
    served.kill()
    survivor = disk.after_power_cut(tmp_path / "second") / "new" / "data"
    assert_kept(survivor, receipts)
    station = await make_station(data_dir=survivor)
    again = await (await connect(station, OWNER)).realm(realm.id)
    assert station.service_id == served.service_id
    assert await again.blobs.read(blob) == b"durable" * 1000
    await again.send("a power cut is not a restore")


async def test_a_kill_during_the_first_start_is_harmless(make_disk, make_station, tmp_path):
    """It is let through one sync at a time, and each state that it passes is started on."""
    disk, states = make_disk(), []
    arguments = ("--data-dir", disk.root / "data", "--listen", "127.0.0.1:0", "--ops-listen", "")
    with (
        disk.fault("hold"),
        subprocess.Popen(
            [*COMMAND, "serve", *arguments], env=environment(**disk.env), stdout=subprocess.DEVNULL
        ) as process,
    ):
        try:
            while not (disk.root / "data" / "address.json").exists():
                await until(lambda: disk.holding or (disk.root / "data/address.json").exists())
                states.append(shutil.copytree(disk.root, tmp_path / f"state-{len(states)}"))
                disk.let_one_pass()
        finally:
            process.kill()
    assert len(states) > 5
    for state in states:
        await (await make_station(data_dir=state / "data")).close()
        assert commits_in(state / "data") == {}


@pytest.fixture
async def failing(make_disk, serve, connect):
    disk = make_disk()
    config = '[storage]\nretry_after = "10ms"'
    served = serve(data_dir=disk.root / "data", env=disk.env, config=config)
    return disk, served, await (await connect(served, retries=0)).create_realm("Notes")


async def test_a_full_or_failing_disk_refuses_and_recovers(failing):
    disk, served, realm = failing
    receipts = [await realm.send("first")]
    live = realm.subscribe(after=receipts[0].position)
    for fault, code in (
        ("full", "insufficient_storage"),
        ("writes-fail", "temporarily_unavailable"),
        ("syncs-fail", "temporarily_unavailable"),
    ):
        before, logged = await texts(realm), served.log.count("\n")
        heard = asyncio.ensure_future(anext(live))
        with disk.fault(fault):
            for _ in range(10):
                with refused(code) as caught:
                    await realm.send("refused " * 20_000)
                assert caught.value.retry_after_ms
            with refused(code):
                await realm.blobs.upload(b"refused")
            assert await texts(realm) == before
            assert not await ready(served)
            assert not heard.done()
        await until(lambda: ready(served))
        receipts.append(await realm.send(f"after {fault}"))
        assert (await heard).commit == receipts[-1].commit
        assert served.log.count("\n") - logged <= 3
    await live.aclose()
    served.kill()
    assert_kept(served.data_dir, receipts)


async def test_a_full_temp_folder_stops_nothing(make_disk, serve, connect):
    disk = make_disk()
    with disk.fault("full"):
        served = serve(env=disk.env | {"TMPDIR": disk.root, "SQLITE_TMPDIR": disk.root})
        realm = await (await connect(served, retries=0)).create_realm("Notes")
        blob = await realm.blobs.upload(b"x" * 3_000_000)
        await realm.redact(await realm.send("x" * 250_000, blob_refs=[blob.ref]))
