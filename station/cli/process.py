"""What a Station does only when the process is its own: loop, collector, GIL, signals and logs."""

import asyncio
import gc
import json
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

import click

from station.admission import descriptors
from station.cli import output
from station.registry import defaults
from station.server import Station

log = logging.getLogger("station")

# A request makes hundreds of objects and almost no cycles, so frequent collections find nothing.
_GC_THRESHOLDS = (20_000, 10, 50)
# A write lets go of the GIL dozens of times, and each time waits this long for a busy thread.
_SWITCH_SECONDS = 0.001


def run(station: Station, *, as_json: bool, exit_with_parent: bool) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(station.load_settings().server.log_level.upper())
    descriptors.raise_limit()
    sys.setswitchinterval(_SWITCH_SECONDS)
    with asyncio.Runner(loop_factory=_loop_factory()) as runner:
        runner.run(_serve(station, as_json, exit_with_parent))


def _loop_factory() -> Callable[[], asyncio.AbstractEventLoop]:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop
    return uvloop.new_event_loop


async def _serve(station: Station, as_json: bool, exit_with_parent: bool) -> None:
    loop = asyncio.get_running_loop()
    stopped = asyncio.Event()

    def stop(*_: object) -> None:
        with suppress(RuntimeError):  # The loop has closed already.
            loop.call_soon_threadsafe(stopped.set)

    for name in ("SIGINT", "SIGTERM", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), stop)
    if exit_with_parent:
        threading.Thread(target=_await_end_of_input, args=(stop,), daemon=True).start()
    async with station:
        gc.freeze()
        gc.set_threshold(*_GC_THRESHOLDS)
        output.write(_ready_line(station) if as_json else _greeting(station))
        _warn_of_no_creators(station)
        _notify_systemd("READY=1")
        await stopped.wait()
        _notify_systemd("STOPPING=1")
        log.info("shutting down")


def _await_end_of_input(stop: Callable[[], None]) -> None:
    with suppress(OSError):
        while os.read(0, 4096):
            pass
    stop()


def _ready_line(station: Station) -> str:
    return json.dumps(
        {
            "url": station.url,
            "ops_url": station.ops_url,
            "service_id": station.service_id,
            "data_dir": str(station.data_dir),
        }
    )


def _greeting(station: Station) -> str:
    url = next(iter(station.settings.server.public_urls), station.url)
    usual = url == f"http://{defaults().server.listen}"
    rows = {
        "ID": station.service_id,
        "Data": click.format_filename(station.data_dir),
        "Ops": station.ops_url,
        "Public": ", ".join(station.settings.server.public_urls),
    }
    lines = [f"Station is ready at {click.style(station.url, bold=True)}"]
    lines += [f"  {name:<7}{value}" for name, value in rows.items() if value]
    option = "" if usual else f" --url {url}"
    lines += ["", f"Try, in another terminal:  station realm create Notes{option}"]
    return "\n".join(lines)


def _warn_of_no_creators(station: Station) -> None:
    if station.settings.access.creators == "local" and not station.door.local:
        log.warning(
            "this Station can be reached from other machines, so nobody may create Realms yet; "
            'to allow a key, add under [access] in station.toml: creators = ["did:key:..."]'
        )


def _notify_systemd(state: str) -> None:
    if sys.platform == "linux" and (address := os.environ.get("NOTIFY_SOCKET")):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)
