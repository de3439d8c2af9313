"""`station serve` as the operating system sees it: signals, descriptors, parents and addresses."""

import asyncio
import json
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.door.rig import Line, until
from tests.support import texts
from tests.support.process import COMMAND, environment, run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's process controls")


async def ops(served, path):
    line = await Line.open(served.ops_url)
    with closing(line):
        return (await line.ask(path)).json


async def test_sigterm_lets_a_write_finish_and_systemd_hears_of_both(serve, connect, make_station):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("")
        systemd.settimeout(20)
        served = serve(env={"NOTIFY_SOCKET": "@" + systemd.getsockname()[1:].decode()})
        assert systemd.recv(64) == b"READY=1"
        client = await connect(served, retries=0)
        realm = await client.create_realm("Notes")
        with closing(sqlite3.connect(served.data_dir / "station.db")) as outsider:
            outsider.execute("BEGIN IMMEDIATE")
            write = asyncio.create_task(realm.send("under way"))
            while not (await ops(served, "/readyz"))["details"]["admission"]["inFlight"]:
                pass
            served.process.terminate()
            assert systemd.recv(64) == b"STOPPING=1"
            assert (await ops(served, "/readyz"))["draining"]
    await write
    assert (served.process.wait(20), served.process.stdout.read()) == (0, b"")
    again = await connect(await make_station(data_dir=served.data_dir), client.key)
    assert await texts(await again.realm(realm.id)) == ["under way"]


def test_the_greeting_says_what_to_do_and_ctrl_c_exits_cleanly(tmp_path):
    (tmp_path / "station.toml").write_text('[server]\npublic_urls = ["https://a.example"]')
    flags = ["--data-dir", tmp_path, "--listen", "127.0.0.1:0", "--ops-listen", ""]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, "serve", *flags], env=environment(), **pipes) as process:
        assert process.stdout.readline().startswith("Station is ready at http://127.0.0.1:")
        process.send_signal(signal.SIGINT)
        greeting, log = process.stdout.read(), process.stderr.read()
    assert process.returncode == 0 and "Traceback" not in log
    assert str(tmp_path) in greeting and "ak:did_core:key:" in greeting and "Try" in greeting
    assert "creators = [" in log


def test_a_bad_config_is_one_line_and_no_data_folder(tmp_path):
    (config := tmp_path / "bad.toml").write_text("[limits]\nevent_byte = 1")
    done = run("serve", "--data-dir", tmp_path / "data", "--config", config)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "limits.event_bytes" in done.stderr and not (tmp_path / "data").exists()


async def test_few_descriptors_lower_the_cap_and_a_closed_input_ends_it(serve, connect):
    import resource

    def restrict():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    served = serve("--exit-with-parent", preexec_fn=restrict, stdin=subprocess.PIPE)
    cap = (await ops(served, "/ops/limits"))["settings"]["performance"][
        "max_concurrent_connections"
    ]
    assert cap < 256 and f"connection cap lowered from 10000 to {cap}" in served.log
    realm = await (await connect(served, retries=0)).create_realm("Notes")
    lines = [await Line.open(served.url) for _ in range(400)]
    assert (await lines[-1].read()).problem[::2] == (503, "max_concurrent_connections")
    await realm.send("x" * 200_000)
    assert len(await texts(realm)) == 1
    for line in lines:
        line.close()
    assert await (await connect(served)).create_realm("Recovered")
    assert served.log.count("connection refused") <= 2
    served.process.stdin.close()
    await until(lambda: served.process.poll() == 0)


IN_NAMESPACE = """
import asyncio, json, subprocess, sys
from station import Station

SOURCES = ["192.0.2.1"] * 3 + ["192.0.2.2"] + ["127.0.0.1"] * 3
SOURCES += ["2001:db8:0:100::1", "2001:db8:0:101::1", "2001:db8:0:1ff::1", "2001:db8:0:200::1"]
commands = [f"address replace {at} dev lo" for at in SOURCES if at != "127.0.0.1"]
commands.insert(0, "link set lo up")
subprocess.run(["ip", "-batch", "-"], input="\\n".join(commands), text=True, check=True)

async def main():
    overrides = {"performance": {"max_connections_per_ip": 2}}
    async with Station(sys.argv[1], listen="[::]:0", overrides=overrides) as station:
        port, statuses, kept = station.url.rpartition(":")[2], [], []
        for n, source in enumerate(SOURCES):
            reader, writer = await asyncio.open_connection(source, port, local_addr=(source, 0))
            host = f"[{source}]" if ":" in source else source
            headers = f"Host: {host}\\r\\nX-Forwarded-For: 198.51.100.{n}"
            writer.write(f"GET /_arkret/describe HTTP/1.1\\r\\n{headers}\\r\\n\\r\\n".encode())
            statuses.append(int((await reader.readline()).split()[1]))
            kept.append(writer)
        print(json.dumps([statuses, station.door.local]))

asyncio.run(main())
"""


def test_the_address_cap_in_a_network_of_its_own(tmp_path):
    isolated = ["unshare", "--map-root-user", "--net"]
    trial = [*isolated, "ip", "address", "add", "2001:db8::1", "dev", "lo"]
    if not shutil.which("unshare") or subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("needs unprivileged network namespaces with IPv6")
    command = [*isolated, sys.executable, "-c", IN_NAMESPACE, tmp_path]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    statuses, local = json.loads(done.stdout)
    assert statuses == [200, 200, 503, 200, 200, 200, 200, 200, 200, 503, 200]
    assert not local
