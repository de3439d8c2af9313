"""What a Station promises the program that it lives in."""

import asyncio
import socket
import subprocess
import sys
import threading

import pytest

from station import StartupError, Station
from tests.door.rig import Line
from tests.support import texts
from tests.support.process import environment

ANY = "127.0.0.1:0"

HOST_PROGRAM = """
import sys
import station
assert not {"aiohttp", "asyncio", "msgspec", "nacl"} & set(sys.modules)

import asyncio, gc, logging, signal, warnings
from station import Client, Key, Station

warnings.filterwarnings("ignore", ".*get_event_loop_policy", module="__main__")

def host():
    return (
        signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM),
        list(logging.root.handlers), logging.root.level, logging.getLogger("station").level,
        asyncio.get_event_loop_policy(), gc.get_threshold(), gc.get_freeze_count(),
    )

before = host()
with Station.background("data", listen="127.0.0.1:0") as running:
    assert host() == before and running.ops_url is None

async def main():
    async with Station("data", listen="127.0.0.1:0") as running:
        async with Client(running.url, Key.generate()) as client:
            await (await client.create_realm("Notes")).send("hello")
            assert "prometheus_client" not in sys.modules
            raise LookupError("the host's own fault")

asyncio.run(main())
"""


def test_it_leaves_its_host_alone_and_lets_it_exit_on_an_error(tmp_path):
    command = [sys.executable, "-X", "dev", "-c", HOST_PROGRAM]
    done = subprocess.run(
        command, cwd=tmp_path, env=environment(), capture_output=True, text=True, timeout=60
    )
    assert done.stderr.endswith("LookupError: the host's own fault\n"), done.stderr
    assert (done.returncode, done.stdout, "Warning" in done.stderr) == (1, "", False)


async def test_making_one_opens_nothing_and_closing_leaves_nothing(tmp_path, connect):
    station = Station(tmp_path / "Zoë 数据 #1 50%BD", listen=ANY, ops_listen=ANY)
    await station.close()
    assert not list(tmp_path.iterdir())
    tasks = asyncio.all_tasks()
    await station.start()
    with pytest.raises(RuntimeError, match="already running"):
        await station.start()
    line = await Line.open(station.ops_url)
    pool = (await line.ask("/readyz")).json["details"]["databasePool"]
    assert pool["maxConns"] == station.settings.database.pool_size
    assert b"\nricochet_database_bytes " in (await line.ask("/metrics")).body
    await asyncio.gather(station.close(), station.close())
    assert await line.ended() == b""
    assert asyncio.all_tasks() == tasks
    line.close()


async def test_a_quick_restart_keeps_the_port_the_identity_and_the_client(
    station, make_station, realm
):
    await realm.send("before")
    await station.close()
    again = await make_station(
        data_dir=station.data_dir, listen=station.url.removeprefix("http://")
    )
    assert (again.url, again.service_id) == (station.url, station.service_id)
    await realm.send("after")
    assert await texts(realm) == ["before", "after"]


@pytest.mark.parametrize("option", ["listen", "ops_listen"])
def test_a_taken_port_is_named_and_nothing_stays_open(tmp_path, option):
    threads = set(threading.enumerate())
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        options = {"listen": ANY, option: address}
        with (
            pytest.raises(StartupError, match=f"cannot listen on {address}"),
            Station.background(tmp_path / "data", **options),
        ):
            pass
    assert not list(tmp_path.iterdir())
    with Station.background(tmp_path / "data", **options) as station:
        assert f"http://{address}" in (station.url, station.ops_url)
    assert set(threading.enumerate()) <= threads


async def test_a_locked_folder_releases_the_port(station, make_station):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with pytest.raises(StartupError):
        await make_station(data_dir=station.data_dir, listen=address)
    assert (await make_station(listen=address)).url == f"http://{address}"


async def test_a_cancelled_close_still_closes(make_station):
    station = await make_station({"ops": {"drain_delay": 0.05}})
    closing = asyncio.create_task(station.close())
    await asyncio.sleep(0)
    closing.cancel()
    await asyncio.wait([closing])
    assert closing.cancelled()
    assert (await make_station(data_dir=station.data_dir)).service_id == station.service_id
