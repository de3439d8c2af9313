"""TLS, and a real reverse proxy configured as the example is."""

import asyncio
import shutil
import socket
import ssl
import subprocess
from contextlib import suppress

import aiohttp
import pytest

from station import Key, StartupError, Unreachable, Unverified
from tests.door.rig import Line, sign_in, until
from tests.support import refused, texts
from tests.support.process import ROOT, run

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    server { listen 127.0.0.1:%d; %s }
}
"""


@pytest.fixture
def certificate(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem "
        "-out cert.pem -subj /CN=station -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    return ssl.create_default_context(cafile=tmp_path / "cert.pem")


async def test_tls_with_files_beside_the_config(certificate, serve, connect):
    served = serve(config='[server]\ntls_cert = "cert.pem"\ntls_key = "key.pem"')
    assert served.url.startswith("https://")
    realm = await (await connect(served, tls=certificate)).create_realm("Secure")
    for _ in range(3):
        await realm.send("x" * 200_000)
    assert await texts(realm) == ["x" * 200_000] * 3
    with pytest.raises(Unverified):
        await connect(served)
    with pytest.raises(Unreachable):
        await connect(served.url.replace("https", "http"))
    assert served.stop() == 0 and "Traceback" not in served.log


def test_a_command_trusts_the_systems_authorities_and_no_others(certificate, serve, tmp_path):
    served = serve(config='[server]\ntls_cert = "cert.pem"\ntls_key = "key.pem"')
    env = {"STATION_HOME": tmp_path / "home", "STATION_URL": served.url}
    assert "not trusted" in run("token", env=env).stderr
    assert run("token", env=env | {"SSL_CERT_FILE": tmp_path / "cert.pem"}).returncode == 0


async def test_a_silent_handshake_counts_and_is_dropped(certificate, tmp_path, make_station):
    files = {"tls_cert": tmp_path / "cert.pem", "tls_key": tmp_path / "key.pem"}
    station = await make_station({"server": files, "performance": {"connection_timeout_sec": 0.3}})
    line = await Line.open(station.url)
    await until(lambda: station.door.listener.connections)
    assert await line.ended() == b""
    await until(lambda: not station.door.listener.connections)
    line.close()


async def test_an_unusable_certificate_is_named(make_station, tmp_path):
    (tmp_path / "cert.pem").write_text("not a certificate")
    for name in ("cert.pem", "absent.pem"):
        with pytest.raises(StartupError, match=name):
            await make_station({"server": {"tls_cert": tmp_path / name}})


@pytest.fixture
async def nginx(stack, tmp_path):
    """The proxy's URL, and a function that starts it in front of a Station."""
    if not (program := shutil.which("nginx")):
        pytest.skip("needs nginx")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    async def start(upstream):
        location = (ROOT / "examples" / "nginx.conf").read_text()
        location = location.replace("http://127.0.0.1:7420", upstream)
        (tmp_path / "nginx.conf").write_text(NGINX % (port, location))
        command = [program, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
        process = stack.enter_context(subprocess.Popen(command))
        stack.callback(process.kill)
        while process.poll() is None:
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                return
            await asyncio.sleep(0.01)

    return f"http://127.0.0.1:{port}/station", start


@pytest.mark.parametrize("strips_prefix", [False, True])
async def test_behind_nginx_under_a_prefix(nginx, make_station, connect, strips_prefix):
    (url, start), owner = nginx, Key.generate()
    server = {"public_urls": [url], "trusted_proxies": ["127.0.0.1"]}
    station = await make_station({"server": server, "access": {"creators": [owner.did]}})
    await start(station.url + "/" * strips_prefix)
    client = await connect(url, owner)
    realm = await client.create_realm("Proxied")
    receipt = await realm.send("x" * 200_000)
    assert (await realm.get(receipt.event_id)).text == "x" * 200_000
    described = await client.call("GET", "/_arkret/describe")
    assert described["transport_bindings"][0]["base_url"] == url
    with refused("capability_denied", "not_a_creator"):
        await (await connect(url)).create_realm("Uninvited")


async def test_nginx_passes_each_frame_on_at_once(nginx, rig):
    url, start = nginx
    await rig.start(server={"public_urls": [url]})
    await start(rig.url)
    headers = {"Authorization": f"Bearer {await sign_in(rig.url)}"}
    async with (
        aiohttp.ClientSession() as http,
        http.get(f"{url}/subscribe", headers=headers) as feed,
    ):
        for _ in range(2):
            assert await asyncio.wait_for(feed.content.readline(), 20) == b"frame\n"
            rig.open_gate()
    await until(lambda: rig.streams == 0)
